"""Reading a table so that its header and the schema decide its columns, and not what the rows hold."""

from typing import Any

from tffu.data import Dataset, load, values
from tffu.data.loading import read
from tffu.options.reading import Reading
from tffu.privacy.schema import read_schema


def load_steadily(data: Any, reading: Reading, schema: Any) -> Dataset:
    """Like `load`, but keeps empty columns and those that the schema lists: one row could tip either."""
    dataset = load(data, **reading.given())
    if dataset.kind != "table" or isinstance(data, Dataset):
        return dataset
    layout, key = dataset.layout, values.column_key
    listed = () if schema is None else read_schema(schema).columns
    kinds = {key(column.name): "category" if column.categories else "number" for column in listed}
    if schema is None:
        kinds = dict.fromkeys(map(key, layout.get("empty", ())), "number")
    spoken_for = {
        key(name) for name in (*(reading.ignore or ()), reading.id, layout["label"], layout["client"])
    }
    kept = {name: kinds[key(name)] for name in layout["order"] if key(name) in kinds.keys() - spoken_for}
    if kept.keys() <= layout["columns"].keys():
        return dataset
    columns = kept | layout["columns"]
    again = read(
        data,
        reading,
        {**layout, "columns": {name: columns[name] for name in layout["order"] if name in columns}},
    )
    return again.noting(*(note for note in dataset.notes if not any(repr(name) in note for name in kept)))
