import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.util import run_sync

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One for all the notebooks, since importing TensorFlow takes longer than any of them."""
    folder = tmp_path_factory.mktemp("kernel")
    manager = AsyncKernelManager(
        transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "kernel.json")
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFFU_QUICK", "1")
        patch.setenv("TFFU_DATA", str(folder / "data"))
        patch.setenv("IPYTHONDIR", str(folder / "ipython"))
        run_sync(manager.start_kernel)(cwd=folder)
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)
    assert not (folder / "data").exists(), "a small run tried to download"


def kinds(notebook):
    """For each code cell, the kinds of output that it has."""
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return [{kind for out in cell.outputs for kind in out.get("data", [out.get("name")])} for cell in cells]


@each_notebook
def test_a_small_run_shows_the_same_kinds_of_output_as_were_saved(path, kernel):
    saved, notebook = nbformat.read(path, 4), nbformat.read(path, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = NotebookClient(notebook, km=kernel, timeout=600, startup_timeout=300)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    assert [own - {"stderr"} for own in kinds(notebook)[1:]] == kinds(saved)


@each_notebook
def test_saved_outputs_hold_a_figure_and_no_path(path):
    assert any("image/png" in own for own in kinds(nbformat.read(path, 4)))
    text = re.sub(r'"image/png": ".*"', "", path.read_text("utf-8"))
    assert not re.search(r"/(home|root|tmp|work|Users)/|site-packages", text)
