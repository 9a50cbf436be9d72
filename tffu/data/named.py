"""The data sets known by name. docs/data.md credits their makers."""

import dataclasses
import hashlib
import importlib.util
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

from tffu.data import downloads, files, recordings, tabular
from tffu.data.dataset import Dataset
from tffu.data.files import File
from tffu.data.recordings import Trace
from tffu.data.sheets import Sheet
from tffu.data.tables import read_cells
from tffu.data.times import Clock
from tffu.data.windows import Stream
from tffu.errors import InputError
from tffu.options.reading import Reading

RATE = 50.0
UCI = "https://archive.ics.uci.edu/static/public/"
MNIST_MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
MNIST = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
ADULT = {
    "adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    "adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
}
ADULT_COLUMNS = (
    "age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation",
    "relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country",
    "income",
)  # fmt: skip
HAPT_ACTIVITIES = ("walking", "upstairs", "downstairs", "sitting", "standing", "laying")
HARTH_CHANNELS = ("back_x", "back_y", "back_z", "thigh_x", "thigh_y", "thigh_z")
HARTH_ACTIVITIES = {
    1: "walking", 2: "running", 3: "shuffling", 4: "stairs-up", 5: "stairs-down", 6: "standing",
    7: "sitting", 8: "lying", 13: "cycling-sit", 14: "cycling-stand", 130: "cycling-sit-inactive",
    140: "cycling-stand-inactive",
}  # fmt: skip
HARTH_LAYOUT = {
    "kind": "recording",
    "label": "label",
    "time": "timestamp",
    "columns": dict.fromkeys(HARTH_CHANNELS, "number"),
    "label_names": {str(code): name for code, name in HARTH_ACTIVITIES.items()},
}
PEOPLE = {
    "harth": tuple(f"S{number:03}" for number in (6, 8, 9, 10, *range(12, 30))),
    "har70plus": tuple(map(str, range(501, 519))),
}
ARCHIVES = {"harth": "779/harth.zip", "har70plus": "780/har70.zip"}


def _traces(streams: list[Stream]) -> list[Trace]:
    return [Trace(stream, RATE, Clock(), []) for stream in recordings.one_after_another(streams, 1 / RATE)]


def _stream(client: str, name: str, samples: np.ndarray, segments: pd.DataFrame) -> Stream:
    lines = np.arange(1, len(samples) + 1, dtype=np.int32)
    return Stream(client, name, samples.astype(np.float32), lines / RATE, lines, segments)


def watch() -> tuple[list[Trace], tuple[str, ...]]:
    package = importlib.util.find_spec("seglearn")  # found, not imported: that would load scikit-learn
    if package is None or package.origin is None:
        raise InputError("The watch data comes with seglearn: pip install seglearn.")
    saved = np.load(Path(package.origin).parent / "data" / "watch_dataset.npy", allow_pickle=True).item()
    streams = []
    for at in np.argsort(saved["subject"], kind="stable"):
        samples, label = saved["X"][at], saved["y_labels"][saved["y"][at]]
        whole = pd.DataFrame({"first": [0], "stop": [len(samples)], "label": [label]})
        streams.append(_stream(str(saved["subject"][at]), f"take{at}", samples, whole))
    return _traces(streams), tuple(saved["X_labels"])


def hapt() -> tuple[list[Trace], tuple[str, ...]]:
    url = UCI + "341/smartphone+based+recognition+of+human+activities+and+postural+transitions.zip"
    archive = downloads.fetch(url, downloads.home() / "hapt" / "hapt_rawdata.zip")
    held = {Path(file.name).name: file for file in files.members(archive)}

    def numbers(name: str) -> np.ndarray:
        if name not in held:
            raise InputError(f"{archive} lacks RawData/{name}. Delete it to download it again.")
        names = pyarrow.csv.ReadOptions(use_threads=False, autogenerate_column_names=True)
        return (
            pyarrow.csv.read_csv(
                io.BytesIO(held[name].read()), names, pyarrow.csv.ParseOptions(delimiter=" ")
            )
            .to_pandas()
            .to_numpy()
        )

    spans = pd.DataFrame(numbers("labels.txt"), columns=["take", "user", "activity", "first", "stop"])
    spans = spans[spans["activity"] <= len(HAPT_ACTIVITIES)]
    spans = spans.assign(first=spans["first"] - 1, label=np.array(HAPT_ACTIVITIES)[spans["activity"] - 1])
    streams = []
    for (take, user), own in spans.groupby(["take", "user"]):
        name = f"exp{take:02}_user{user:02}"
        samples = np.hstack([numbers(f"{sensor}_{name}.txt") for sensor in ("acc", "gyro")])
        streams.append(_stream(str(user), name, samples, own[["first", "stop", "label"]]))
    return _traces(streams), tuple(f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz")


def harth_files(name: str) -> list[File]:
    """Everyone's file, loose or in the published zip. A few people's files never pass for the set."""
    folder = downloads.home() / name
    found = [File(path, path.name) for path in sorted(folder.glob("*.csv"))]
    if not set(PEOPLE[name]) <= {file.unpacked_name.stem for file in found}:
        archive = downloads.fetch(UCI + ARCHIVES[name], folder / Path(ARCHIVES[name]).name)
        found = [file for file in files.members(archive) if file.format == ".csv"]
        for person in sorted(set(PEOPLE[name]) - {file.unpacked_name.stem for file in found}):
            raise InputError(
                f"{archive} lacks {person}.csv, so it is not the whole set. Give its path to read it anyway."
            )
    return [dataclasses.replace(file, client=file.unpacked_name.stem) for file in found]


def mend_harth(trace: Trace) -> Trace:
    """UCI's S006 was recorded at 50 Hz like the others, but stamped every 10 ms."""
    if trace.stream.client == "S006" and trace.rate and round(trace.rate) == 2 * RATE:
        return trace._replace(
            rate=RATE,
            notes=[*trace.notes, "S006 is stamped at 100 Hz but was recorded at 50 Hz; read as 50 Hz."],
        )
    return trace


def mnist() -> Dataset:
    def unpack(name: str, header: int) -> np.ndarray:
        path = downloads.fetch(MNIST_MIRROR + name, downloads.home() / "mnist" / name, MNIST[name])
        return np.frombuffer(File(path, name).read(), np.uint8, offset=header)

    images = [unpack(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1) for part in ("train", "t10k")]
    labels = [unpack(f"{part}-labels-idx1-ubyte.gz", 8) for part in ("train", "t10k")]
    dataset = tabular.arrays(np.concatenate(images), np.concatenate(labels))
    return dataclasses.replace(
        dataset, rows=dataset.rows.assign(is_test=np.arange(len(dataset)) >= len(labels[0]))
    )


def adult_sheets() -> list[Sheet]:
    """The training rows and the test rows."""
    folder = downloads.home() / "adult"
    found = [File(folder / name, name) for name in ADULT]
    if not all(file.path.exists() for file in found):
        archive = downloads.fetch(UCI + "2/adult.zip", folder / "adult.zip")
        found = [File(archive, name, name) for name in ADULT]
    sheets = []
    for file in found:
        if hashlib.sha256(file.read()).hexdigest() != ADULT[file.name]:
            raise InputError(
                f"{file.path} is not the published {file.name}. Give its path to read it as it is."
            )
        cells = read_cells(file, Reading()).set_axis(ADULT_COLUMNS, axis=1)
        cells.attrs = {}
        sheets.append(Sheet(cells, file.name))
    return sheets
