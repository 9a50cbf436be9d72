"""The `export` verb."""

import json
import os
import zipfile
from pathlib import Path

from tffu.errors import InputError
from tffu.outputs import check_free, staged
from tffu.runs.saving import RunLike, open_run


def export(run: RunLike, out: str | os.PathLike) -> Path:
    """Write a Keras file, preprocessing included, that loads without tffu and gives probabilities.

    The class names, in order, are in the archive's `classes.json`.
    """
    path = Path(out)
    if path.suffix != ".keras":
        raise InputError(f"The export's name must end in .keras, which {path} does not.")
    check_free(path)
    model = open_run(run).model
    with staged(path) as draft:
        model.to_keras().save(draft)
        with zipfile.ZipFile(draft, "a") as archive:
            archive.writestr("classes.json", json.dumps(model.classes))
    return path
