PYTHON ?= $(shell for python in python3.11 python3 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin
# TensorFlow Federated has a wheel for Linux on x86-64 only. Elsewhere tffu uses its direct engine.
ifeq ($(shell uname -sm),Linux x86_64)
INSTALL := --no-deps -r requirements.lock tensorflow-federated==0.87.0 -e .
else
INSTALL := -e '.[dask,lab,test]'
endif

.PHONY: setup demo test lab

setup: .venv/ready

.venv/ready: requirements.lock setup.cfg
	@test -n "$(PYTHON)" || { echo "tffu needs Python 3.11, the newest that TensorFlow Federated supports, and it is not on the PATH."; \
		echo "Install it (for example: uv python install 3.11), then run make again, or make PYTHON=/path/to/it."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check $(INSTALL)
	touch $@

demo: setup
	$(BIN)/tffu demo

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

lab: setup
	$(BIN)/jupyter lab notebooks
