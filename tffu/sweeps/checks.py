"""Names in a grid that only the models, the methods or the data can confirm."""

import pkgutil
from collections.abc import Iterable
from typing import Any

from tffu.data import federate
from tffu.errors import unknown
from tffu.options.forgetting import Request
from tffu.options.reading import Splitting
from tffu.sweeps.cells import Stages
from tffu.sweeps.inputs import Shared

# Where each option's names are listed, and its names that are not in those lists.
_REGISTERS = {
    ("train", "model"): (("models.builtin:BUILDERS",), ()),
    ("train", "privacy"): (("privacy.terms:KINDS", "privacy.terms:VERTICAL_KINDS"), ()),
    ("forget", "method"): (("unlearning.methods:METHODS",), ()),
}


def check_names(cells: Iterable[Stages], values: dict[str, Any]) -> None:
    """Refuse a mistyped model, mechanism, method, client, class or column before anything is trained."""
    asked: dict[tuple[Shared, Splitting], dict[tuple[str, Any], None]] = {}
    for stages in (stages for stages in cells if "train" in stages):
        for (stage, option), (homes, others) in _REGISTERS.items():
            if isinstance(name := stages.get(stage, {}).get(option), str):
                known = [*others, *(own for home in homes for own in pkgutil.resolve_name(f"tffu.{home}"))]
                if name not in known:
                    raise unknown(option, name, known)
        train, forget = stages["train"], stages.get("forget", {})
        splitting = Splitting(**{name: train[name] for name in vars(Splitting()) if name in train})
        names = asked.setdefault((train["data"], splitting), {})
        for option in forget.keys() & {"client", "class_"}:
            given = values[forget[option].key] if isinstance(forget[option], Shared) else forget[option]
            if given is not None:
                names |= dict.fromkeys((option, name) for name in getattr(Request(**{option: given}), option))

    for (data, splitting), names in asked.items():
        if names or (splitting.partition or "").startswith(("feature", "mixed")):
            federation = federate(values[data.key], splitting)
            for option, name in names:
                (federation.client_index if option == "client" else federation.class_index)(name)
