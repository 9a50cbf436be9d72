"""Tables as people save them."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from tffu.data import federate, join_parties, limits, load, read_table, write_csv
from tffu.errors import InputError
from tffu.workflows.inspecting import inspect

PLAIN = "age,weight,city,label\n31,70.5,Oslo,well\n45,1082.25,Köln,ill\n27,,Oslo,well\n63,-64.75,,ill\n"
FRAME = pd.DataFrame(
    {
        "age": [31, 45, 27, 63],
        "weight": [70.5, 1082.25, np.nan, -64.75],
        "city": ["Oslo", "Köln", "Oslo", None],
        "label": ["well", "ill", "well", "ill"],
    }
)
SEMICOLONS = PLAIN.replace(",", ";").replace(".", ",")
SPELLINGS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1082", "1.082"),
    "thousands commas": PLAIN.replace("1082.25", '"1,082.25"'),
    "byte order mark and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "title": "Clinic export\n\n" + PLAIN,
    "padded title": "Clinic export,,,\n,,,\n" + PLAIN,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "empty rows": PLAIN.replace("ill\n", "ill\n\n,,,\n  \n"),
    "spaces": PLAIN.replace(",", ", "),
    "missing markers": PLAIN.replace("27,,", "27,?,").replace("75,,", "75,NA,"),
    "trailing delimiters": PLAIN.replace("\n", ",\n"),
    "accountant's minus": PLAIN.replace("-64.75", "(64.75)"),
    "decomposed accents": PLAIN.replace("ö", "o\u0308"),
    "repeated header": PLAIN.replace("27,", "age,weight,city,label\n27,"),
    "total": PLAIN + "Total,1088,,\n",
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def assert_is_the_table(dataset):
    np.testing.assert_array_equal(dataset.features.iloc[:, :2], FRAME[["age", "weight"]])
    assert dataset.features.iloc[:, 2].astype(object).fillna("-").tolist() == ["Oslo", "Köln", "Oslo", "-"]
    assert dataset.rows["label"].tolist() == ["well", "ill", "well", "ill"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_rows(saved, spelling):
    dataset = load(saved(SPELLINGS[spelling]))
    assert_is_the_table(dataset)
    assert dataset.rows["id"].equals(load(FRAME).rows["id"])


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.zip", "t.parquet", "t.xlsx"])
def test_formats(tmp_path, name):
    path = tmp_path / name
    if name == "t.zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("t.csv", PLAIN)
            archive.writestr("__MACOSX/._t.csv", b"\0")
    elif name == "t.xlsx":
        FRAME.to_excel(path, index=False, startrow=2, startcol=1)
    else:
        (FRAME.to_parquet if name == "t.parquet" else FRAME.to_csv)(path, index=False)
    assert_is_the_table(load(path))


def test_rs_row_names_and_aligned_columns(saved):
    dataset = load(saved('"x"   "label"\n "1"  1.5 "a b"\n "2" 12.5 "c" \n', "t.txt"))
    assert dataset.features.to_dict("list") == {"x": [1.5, 12.5]} and dataset.classes == ("a b", "c")


def test_a_workbooks_largest_sheet_is_read_with_numbers_typed_as_text(tmp_path):
    typed = FRAME.assign(weight=["70,5", "1.082,25", None, "-64,75"])
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["An export"]}).to_excel(book, sheet_name="Cover", index=False)
        typed.to_excel(book, sheet_name="Rows", index=False)
    assert_is_the_table(load(tmp_path / "t.xlsx"))


def test_no_header(saved):
    dataset = load(saved(PLAIN.split("\n", 1)[1]))
    assert_is_the_table(dataset)
    assert dataset.columns == ("column1", "column2", "column3")


def test_another_encoding_is_asked_for_by_name(saved):
    path = saved(PLAIN.encode("cp1252"))
    with pytest.raises(InputError, match=r"table.csv, line 3: .*--encoding cp1252"):
        load(path)
    assert_is_the_table(load(path, encoding="cp1252"))


def test_labels_that_differ_in_case_or_spaces_are_one(saved):
    dataset = load(saved("x,label\n1.5,Yes\n2.5, yes \n3.5,Yes\n4.5,NO.\n5.5,no\n6.5,no\n7.5,\n"))
    assert inspect(dataset).summary()["classes"] == {"no": 3, "Yes": 3}
    assert "line 8" in " ".join(dataset.notes)


def test_an_open_comma_is_refused_until_settled(saved):
    path = saved('x,label\n"1,234",a\n"2,500",b\n')
    with pytest.raises(InputError, match="--decimal"):
        load(path)
    assert load(path, decimal="point").features["x"].tolist() == [1234, 2500]
    assert load(path, decimal="comma").features["x"].tolist() == [1.234, 2.5]


def people(count=40):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"score": rng.normal(size=count), "label": rng.choice(["a", "b"], count)})


def test_ids_counters_and_free_text_are_named_and_are_no_features(tmp_path):
    frame = people().assign(
        patientId=np.random.default_rng(1).permutation(40) * 7,
        remark=[f"seen on ward {n}" for n in range(40)],
        seen=pd.date_range("2024-01-01", periods=40),
        nothing=np.nan,
    )
    frame.to_csv(tmp_path / "t.csv")
    dataset = load(tmp_path / "t.csv")
    assert dataset.columns == ("score",)
    assert all(
        name in " ".join(dataset.notes) for name in ("column1", "patientId", "remark", "seen", "nothing")
    )
    assert dataset.layout["id"] == "patientId"
    assert (dataset.rows["start"] >= dataset.moment("2024-02-01")).sum() == 9


def test_a_rare_class_beside_a_time_column_is_still_a_table():
    frame = people(2000).assign(Time=np.arange(2000) // 2, label=np.arange(2000) % 250 == 7)
    assert load(frame).kind == "table"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (PLAIN, {"label": "lable"}, "table.csv: Unknown column 'lable'. Did you mean 'label'"),
        (PLAIN, {"lable": "label"}, "Did you mean 'label'"),
        (PLAIN, {"label": "age", "ignore": ["age"]}, "two purposes"),
        (PLAIN.replace("Köln", "Köln,DE"), {}, "line 3: 5 cells where other rows have 4"),
        (people().to_csv(index=False) + "about 3,a\n", {}, "line 42, column 'score': 'about 3'"),
        ("x,x,label\n1,2,a\n", {}, "two columns named 'x'"),
        ("x,who,label\n1.5,ann,a\n2.5,,b\n", {"client": "who"}, "line 3, column 'who'"),
        (PLAIN.replace("Köln,ill", 'Köln,"ill'), {}, "line 3: a quotation mark is never closed"),
        ("x,label\n", {}, "has no rows"),
        ("", {}, "is empty"),
        (",".join("x" * (limits.COLUMNS + 1)), {}, "the limit is 20,000"),
    ],
    ids=range(11),
)
def test_messages_name_the_cause(saved, content, options, message):
    with pytest.raises(InputError, match=message):
        load(saved(content), **options)


def test_unpacked_size_is_limited(saved, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 10_000)
    with pytest.raises(InputError, match="unpacks to over"):
        load(saved(gzip.compress(b"1,a\n" * 10_000), "t.csv.gz"))


def test_memory_is_estimated_before_it_is_spent(monkeypatch):
    federation = federate(load(people()))
    monkeypatch.setattr(limits, "memory", lambda: 100)
    with pytest.raises(InputError, match="over half of this machine's"):
        federation.x  # noqa: B018


def test_a_folder_has_a_client_per_file_with_columns_in_any_order(saved, tmp_path):
    saved(PLAIN, "sites/north.csv")
    saved(
        FRAME.iloc[:, ::-1].rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False),
        "sites/south.csv",
    )
    saved("About this export.", "sites/README.txt")
    dataset = load(tmp_path / "sites")
    assert dataset.clients == ("north", "south")
    assert_is_the_table(dataset.take(dataset.rows["client"] == "south"))
    assert dataset.find_rows(["south.csv:3"]).tolist() == [5]
    assert dataset.find_rows([3], among=np.arange(4, 8)).tolist() == [5]
    with pytest.raises(InputError, match="several files"):
        dataset.find_rows([3])


def test_rows_go_by_the_numbers_and_ids_in_the_file(saved):
    numbered = load(saved("Title\n\n" + PLAIN.replace("27,", "\n27,")))
    assert numbered.rows["name"].tolist() == ["4", "5", "7", "8"]
    named = load(saved("code,x,label\n007,1.5,a\n7,2.5,b\n", "ids.csv"), id="code")
    assert named.find_rows(["007"]).tolist() == [0]
    with pytest.raises(InputError, match="no row '2'"):
        named.find_rows([2])


def test_parties_are_joined_on_the_id_and_unmatched_rows_reported():
    bank = pd.DataFrame({"key": ["a", "b", "c"], "size": [1.5, 2.5, 3.5], "label": ["x", "y", "x"]})
    shop = pd.DataFrame({"size": [30.5, 10.5, 40.5], "key": ["c", "a", "d"]})
    dataset = join_parties({"bank": bank, "shop": shop}, id="key", label="label")
    assert dataset.parties == {"bank": ("bank.size",), "shop": ("shop.size",)}
    assert dataset.features.to_numpy().tolist() == [[1.5, 10.5], [3.5, 30.5]]
    assert "(key b)" in dataset.notes[0] and "(key d)" in dataset.notes[1]
    with pytest.raises(InputError, match="'c' occurs twice"):
        join_parties({"bank": bank, "shop": pd.concat([shop, shop])}, id="key", label="label")


def test_written_text_stays_text_and_nothing_is_overwritten(tmp_path):
    path = tmp_path / "out.csv"
    write_csv(pd.DataFrame({"=h": ["=1+1", "@cmd", "-5", "<=50K"], "n": [-1, 2, 3, 4]}), path)
    assert read_table(path)["'=h"].tolist() == ["'=1+1", "'@cmd", "-5", "<=50K"]
    with pytest.raises(InputError, match="already exists"):
        write_csv(FRAME, path)
    assert list(tmp_path.iterdir()) == [path] and len(read_table(path)) == 4


def test_dates_saved_as_day_numbers_read_as_the_dates():
    days = [45300, 45310.5, 44000, 45301]
    dates = ["2024-01-09 00:00", "2024-01-19 12:00", "2020-06-18 00:00", "2024-01-10 00:00"]
    found, clean = (load(FRAME.assign(visit_date=own, salary=days), label="label") for own in (days, dates))
    assert found.columns == ("age", "weight", "city", "salary")
    assert found.notes == clean.notes
    assert found.rows["start"].tolist() == clean.rows["start"].tolist()
    assert found.clock.moment("2024-01-10") == found.clock.moment(45301) == found.rows["start"].iloc[3]


@pytest.mark.parametrize("mark", ["NA", "?", "-"])
@pytest.mark.parametrize("missing", [[3], [60], list(range(25))])
def test_a_date_marked_missing_leaves_the_other_dates(mark, missing):
    days = pd.date_range("1970-01-01", periods=100)
    frame = pd.DataFrame({"age": np.arange(100) % 7, "date": days.strftime("%Y-%m-%d"), "label": [0, 1] * 50})
    frame.loc[missing, "date"] = mark
    expected = np.arange(100) * 86_400.0
    expected[missing] = np.nan
    np.testing.assert_array_equal(load(frame, label="label").rows["start"], expected)
