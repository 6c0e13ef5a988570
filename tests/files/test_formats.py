import gzip
import json
import uuid
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recbole_fair.errors import InputError
from recbole_fair.files.reading import formats, text, typed
from recbole_fair.files.reading.columns import USUAL
from recbole_fair.files.reading.list_cells import split_cells
from recbole_fair.files.reading.source import PLACE, Source
from recbole_fair.files.writing.tables import write_table

ROWS = [("007", "1", 0.9), ("007", "2", 0.5), ("2024-01-31", "2", 0.25)]
FRAME = pd.DataFrame(
    {"user_id": ["007", "007", "2024-01-31"], "item_id": [1, 2, 2], "score": [0.9, 0.5, 0.25]}
)
LISTS = FRAME.groupby("user_id", as_index=False).agg(list).rename(columns={"item_id": "items"})
RECORDS = [
    {"user_id": user, "recs": rows[["item_id", "score"]].to_dict("records")}
    for user, rows in FRAME.groupby("user_id")
]


@pytest.fixture(autouse=True, params=[1, 1 << 18])
def scratch(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(typed, "BATCH_VALUES", request.param)
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", request.param)


def request_of(source):
    header = source.header_with(["user_id", "item_id", "score"])
    ids = {name: source.position(header, name) for name in ("user_id", "item_id")}
    unnest = "item_id" if source.holds_lists(header, ids["item_id"]) else None
    return header, ids, {"score": source.position(header, "score")}, unnest


def read(name, **options):
    source = Source(Path(name), spellings=USUAL, **options)
    table = source.read_columns(*request_of(source))
    users, items = (table.text[name] for name in ("user_id", "item_id"))
    return [(users[row], items[row], table.complete_numbers("score")[row]) for row in range(len(table))]


def workbook(name):
    book = openpyxl.Workbook()
    for row in [["Scores for March"], [], ["User ID", "Item ID", "Score"], *FRAME.itertuples(index=False)]:
        book.active.append(list(row))
    book.save(name)


def parts(name):
    Path(name).mkdir()
    Path(name, "_SUCCESS").touch()
    FRAME[:1].to_parquet(Path(name, "part-0.snappy.parquet"))
    FRAME[1:].astype({"item_id": "int32"}).to_parquet(Path(name, "part-1.snappy.parquet"))


def csv_parts(name):
    Path(name).mkdir()
    Path(name, "part-0.csv").touch()
    Path(name, "part-0.csv.gz").write_bytes(gzip.compress(b""))
    FRAME[:0].to_csv(Path(name, "part-1.csv"), index=False)
    FRAME[:1].to_csv(Path(name, "part-2.csv.gz"), index=False)
    FRAME[1:][["score", "item_id", "user_id"]].to_csv(Path(name, "part-3"), index=False)


def json_parts(name):
    for user, rows in FRAME.groupby("user_id"):
        Path(name, f"user_id={user}").mkdir(parents=True)
        part = Path(name, f"user_id={user}", "part-0.json")
        rows.drop(columns="user_id").to_json(part, orient="records", lines=True)


def saved(content):
    return lambda name: Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


WRITERS = {
    "parts.parquet": parts,
    "hive": lambda name: FRAME.to_parquet(name, partition_cols=["user_id"]),
    "lists.parquet": LISTS.to_parquet,
    "records.parquet": lambda name: pq.write_table(pa.Table.from_pylist(RECORDS), name),
    "flat.jsonl": lambda name: FRAME.to_json(name, orient="records", lines=True),
    "lists.jsonl.gz": lambda name: LISTS.to_json(name, orient="records", lines=True),
    "records.json": saved("\n\n".join(map(json.dumps, RECORDS))),
    "loose.jsonl": saved(
        "\n".join(
            json.dumps({"user_id": u, "item_id": i if s > 0.3 else int(i), "score": s, "x": -float("inf")})
            for u, i, s in ROWS
        )
    ),
    "lists.csv": LISTS.to_csv,
    "run.txt": saved("".join(f"{u}\tQ0 {i}  1 {s} mine\n" for u, i, s in ROWS)),
    "book.xlsx": workbook,
    "csv parts": csv_parts,
    "json parts": json_parts,
    "parquet without a suffix": FRAME.to_parquet,
    "events.log": lambda name: FRAME.to_json(name, orient="records", lines=True),
    "numpy.csv": saved(
        'user_id,items,score\n007,"[np.int32(1), np.str_(\'2\')]","[np.float32(0.9), np.float64(0.5)]"\n'
        "2024-01-31,[np.int64(2)],[tensor(0.25)]\n"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows_whole_and_in_batches(name):
    WRITERS[name](name)
    assert read(name) == ROWS
    source = Source(Path(name), spellings=USUAL)
    batches = [batch for batch, _ in source.batches(*request_of(source))]
    assert [tuple(row.values())[:3] for batch in batches for row in batch.to_pylist()] == ROWS


@pytest.mark.parametrize(
    "data",
    [
        FRAME,
        FRAME.set_index(["user_id", "item_id"])["score"],
        FRAME.astype({"user_id": pd.CategoricalDtype(["x", "2024-01-31", "007"]), "item_id": float}),
        FRAME.assign(item_id=[1, "2", 2], other=[{}, 1, "a"]),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        LISTS,
        RECORDS,
        pd.DataFrame(RECORDS),
        pa.table(FRAME).to_reader(),
        FRAME.to_dict("list"),
        LISTS.assign(items=[[1, "2"], np.array([2])]),
        pa.table(  # as Polars hands over a categorical column and a list of strings
            {
                "user_id": pa.DictionaryArray.from_arrays(
                    pa.array([0, 1], pa.uint32()), pa.array(LISTS["user_id"].tolist(), pa.string_view())
                ),
                "items": pa.array([["1", "2"], ["2"]], pa.large_list(pa.string_view())),
                "score": LISTS["score"],
            }
        ),
    ],
)
def test_tables_in_memory(data):
    source_data = pa.table(FRAME).to_reader() if isinstance(data, pa.RecordBatchReader) else data
    assert read("scores", data=source_data) == ROWS


@pytest.mark.parametrize("kind", [str, int])
def test_ids_that_come_in_runs_are_coded_in_order_of_appearance(kind, monkeypatch):
    monkeypatch.setattr(typed, "BATCH_VALUES", 50)
    ids = [kind(n) for n in [*[9] * 60, *[3] * 30, *range(40), *[3] * 70]]
    source = Source(Path("t"), data={"id": ids})
    coded = source.read_columns(source.header_with(["id"]), {"id": 0}, {}).text["id"]
    assert coded.values.to_pylist() == list(dict.fromkeys(map(str, ids)))
    assert coded.values.take(coded.codes).to_pylist() == list(map(str, ids))


def test_entries_of_a_list_know_their_place_and_their_line():
    Path("l.csv").write_text("user_id,item_id\nu,a b\nv,\nw,c\n")
    source = Source(Path("l.csv"), list_separator=" ")
    table = source.read_columns(source.header_with(["item_id"]), {"item_id": 1}, {}, "item_id")
    assert [(table.text["item_id"][row], table.line(row)) for row in range(4)] == [
        *(("a", "line 2"), ("b", "line 2"), ("", "line 3"), ("c", "line 4"))
    ]
    assert table.numbers[PLACE].tolist() == [1, 2, 1, 1]


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.parquet", LISTS.assign(score=[[1.0], [1.0]]).to_parquet, "row 1: 'items' and 'score' differ"),
        (
            "a.jsonl",
            saved('{"user_id":1,"item_id":1,"score":1}\n\n{"user_id":1,"item_id":2}'),
            "line 3: 'score'",
        ),
        ("a.jsonl", saved('{"user_id":1.8446744073709551e19,"item_id":1,"score":1}'), "lost digits"),
        (
            "a.jsonl",
            saved('{"user_id":1,"item_id":1,"score":1}\n\n{"user_id":1,}'),
            "line 3: this is not JSON",
        ),
        ("a.json", lambda name: FRAME.to_json(name, orient="records"), "not JSON lines"),
        ("a.csv", saved('user_id,items,score\nu,"[(1, 0.5)]",1'), "in two columns"),
        (
            "a",
            lambda name: (parts(name), FRAME.assign(score=None).to_parquet("a/z.parquet")),
            "z.parquet, row 1",
        ),
        ("a", lambda name: (parts(name), FRAME.to_csv("a/part.csv")), "differ in format"),
        (
            "a",
            lambda name: (csv_parts(name), saved("v,3,1")("a/rest.csv")),
            "rest.csv has no column 'user_id'",
        ),
        ("a", lambda name: (csv_parts(name), saved("user_id,item_id,score\nv,3,x")("a/z")), "z, line 2"),
        ("a", lambda name: (parts(name), Path("a/again").symlink_to(".")), "a second time"),
        ("a.csv", saved("user_id,items,score\nu,[1 2 3 ... 8 9],1"), "line 2.*middle of this list"),
        ("a", lambda name: Path(name).mkdir(), "without Parquet, CSV"),
    ],
)
def test_faults(name, write, message):
    write(name)
    with pytest.raises(InputError, match=message):
        read(name)


@pytest.mark.parametrize("name", ["parts.parquet", "lists.parquet", "flat.jsonl", "lists.csv", "run.txt"])
def test_too_many_rows_are_refused_but_can_be_streamed(name, monkeypatch):
    WRITERS[name](name)
    monkeypatch.setattr(formats, "BYTES_PER_ROW", 10_000)
    monkeypatch.setenv(formats.ROWS_VARIABLE, "1")
    with pytest.raises(InputError, match="more than 1 rows"):
        read(name)
    source = Source(Path(name), spellings=USUAL)
    assert sum(len(batch) for batch, _ in source.batches(*request_of(source))) == 3


@pytest.mark.parametrize(
    ("body", "message"),
    [("x" * 4_000_001, "a line of more than"), ("\r" * 200, "100 rows"), ("u,a," + "1" * 9000, "unpacks to")],
    ids=["line", "blank lines", "size"],
)
def test_other_limits(body, message, monkeypatch):
    monkeypatch.setenv(formats.ROWS_VARIABLE, "100")
    Path("a.csv.gz").write_bytes(gzip.compress(f"user_id,item_id,score\n{body}".encode()))
    with pytest.raises(InputError, match=message):
        read("a.csv.gz")


def test_our_own_output_reads_back_as_the_original_ids():
    ids = ["=1+1", "'=1+1", "''=1", "-5", "@ann", "007", "'tis", '=A1&"x,y"', "+a b"]
    write_table(Path("t.csv"), {"user_id": ids, "item_id": ids, "score": [1] * len(ids)})
    assert read("t.csv") == [(value, value, 1) for value in ids]


@pytest.mark.parametrize(
    "cell",
    [
        "['A b', 'C']",
        '["A b","C"]',
        "['A b' 'C']",
        "[A b, C]",
        '{"A b",C}',
        "[['A b'], ['C', 'A b']]",
        "[np.str_('A b'), np.str_('C')]",
    ],
)
def test_lists_as_programs_write_them(cell):
    assert split_cells([cell, "", "[]"], ",") == [("A b", "C"), (), ()]


def test_brackets_alone_make_no_list():
    assert split_cells(["[low]", "[high]"]) == [("[low]",), ("[high]",)]
    assert split_cells(["[a, b]", "c"]) == [("[a, b]",), ("c",)]
    assert split_cells(["['np.float32(1)']"]) == [("np.float32(1)",)]


def column(source, name, unnest=None):
    header = source.header_with([name])
    coded = source.read_columns(header, {name: header.position(name)}, {}, unnest).text[name]
    return coded.values.take(coded.codes).to_pylist()


UUIDS = [uuid.UUID(int=2**127 + n) for n in (1, 2)]


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.arrays.IntervalArray.from_tuples([(0.5, 1.0), None]), ["(0.5, 1.0]", ""]),
        (pd.PeriodIndex(["2023-01", None], freq="M"), ["2023-01", ""]),
        ([value.bytes for value in UUIDS], list(map(str, UUIDS))),
    ],
)
def test_special_types_read_as_they_print(values, expected, stored):
    is_uuid = isinstance(values, list)
    data = pa.table({"x": pa.array(values, pa.binary(16))}) if is_uuid else pd.DataFrame({"x": values})
    pq.write_table(pa.table(data), "t.parquet")
    assert column(Source(Path("t.parquet"), data=None if stored else data), "x") == expected


def test_bins_and_uuid_objects_read_as_they_print():
    source = Source(Path("t"), data=pd.DataFrame({"bin": pd.cut([1, 4], [0, 2, 4]), "id": UUIDS}))
    assert column(source, "bin") == ["(0, 2]", "(2, 4]"]
    assert column(source, "id") == list(map(str, UUIDS))


def test_keys_and_columns_that_come_late_are_read():
    records = [{"user_id": 1, "recs": []}, {"user_id": 2, "recs": [{"item_id": 5}], "label": 0}]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, records)))
    Path("folder").mkdir()
    for number, record in enumerate(records):
        Path("folder", f"{number}.json").write_text(json.dumps(record))
    for source in (Source(Path("t.jsonl")), Source(Path("folder")), Source(Path("t"), data=records)):
        assert column(source, "label") == ["", "0"]
        assert column(source, "item_id", "item_id") == ["", "5"]


def test_a_late_key_in_a_file_too_large_to_search_is_refused(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 1)
    monkeypatch.setenv(formats.ROWS_VARIABLE, "1")
    Path("t.jsonl").write_text('{"a":1}\n{"a":1}\n{"a":1,"label":0}\n')
    source = Source(Path("t.jsonl"))
    with pytest.raises(InputError, match="'label' first appears near line 3"):
        list(source.batches(source.header_with(["a"]), {"a": 0}, {}))


def test_long_whole_numbers_in_json_stay_exact():
    ids = [2**63 + 5, 2**63 + 6]
    Path("t.jsonl").write_text("".join(f'{{"user_id":{n},"recs":[{{"item_id":{n}}}]}}\n' for n in ids))
    source = Source(Path("t.jsonl"))
    assert column(source, "user_id") == column(source, "item_id", "item_id") == list(map(str, ids))


@pytest.mark.parametrize(
    "ids",
    [
        ["7", "1.23457E+11"],
        ["1.2345678901234568e+18"],
        ["1.2345678901234568E18"],
        ["9007199254740994.0"],
        ["1234567890123450000", "7", "9876543210987650000"],
    ],
)
def test_ids_that_were_rounded_are_refused(ids, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 1000)
    Path("t.csv").write_text("\n".join(["user_id", *ids]))
    with pytest.raises(InputError, match="lost digits"):
        column(Source(Path("t.csv")), "user_id")


def test_long_ids_in_a_workbook_must_be_text():
    ids = ["1234567890123456", "1234567890123450", "1e3", "12e45", "1.5"]
    pd.DataFrame({"user_id": ids, "item_id": 1234567890123456, "ns": 1.7e18}).to_excel("t.xlsx", index=False)
    source = Source(Path("t.xlsx"))
    assert column(source, "user_id") == ids
    assert source.read_columns(source.header_with(["ns"]), {}, {"ns": 2}).numbers["ns"][0] == 1.7e18
    with pytest.raises(InputError, match=r"row 2: 'item_id' .* lost digits"):
        column(source, "item_id")


@pytest.mark.parametrize("given", ["lake", "lake/table", "lake/table/data", "lake/table/data/day=1"])
@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v2.metadata.json", "Iceberg"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
def test_folders_that_keep_overwritten_files_are_refused_at_any_level(given, log, kind):
    for folder in (Path("lake/table", log).parent, Path("lake/table/data/day=1")):
        folder.mkdir(parents=True)
    Path("lake/table", log).write_text("{}")
    FRAME.to_parquet("lake/table/data/day=1/0.parquet")
    with pytest.raises(InputError, match=kind):
        read(given)


@pytest.mark.parametrize(("between", "given"), [(" ", " "), ("\t", " "), (",", ","), ("::", "::")])
@pytest.mark.parametrize("header", [False, True])
def test_a_user_followed_by_their_items(between, given, header):
    lines = ["7 1 3 4 ", "8", "9 2 5"]
    if header:
        lines.insert(0, "user_id item_id")
    Path("t.txt").write_text("\n".join(lines).replace(" ", between))
    options = {"table": "history", "names": None if header else ("user_id", "item_id")}
    source = Source(Path("t.txt"), list_separator=given, **options)
    found = source.header_with(["user_id", "item_id"])
    assert source.holds_lists(found, 1)
    (users, items) = source.read_columns(found, {"user_id": 0, "item_id": 1}, {}, "item_id").text.values()
    assert [users[row] + items[row] for row in range(6)] == ["71", "73", "74", "8", "92", "95"]
    with pytest.raises(InputError, match="--history-list-separator"):
        source = Source(Path("t.txt"), **options)
        source.read_columns(source.header_with(["user_id", "item_id"]), {"item_id": 1}, {})


def test_a_list_separator_splits_labels_beside_the_items_and_nothing_else():
    Path("t.csv").write_text(
        "item_id,label,time,page\na,1,2024-01-31 10:00,home\nb c,0 1,2024-02-01 09:00,my page"
    )
    source = Source(Path("t.csv"), list_separator=" ")
    header = source.header_with(["item_id"])
    assert source.holds_lists(header, 0)
    table = source.read_columns(header, {name: at for at, name in enumerate(header.names)}, {}, "item_id")
    assert [cells[2] for cells in table.text.values()] == ["c", "1", "2024-02-01 09:00", "my page"]

    FRAME.to_csv("rows.csv", index=False)
    source = Source(Path("rows.csv"), list_separator=" ")
    assert not source.holds_lists(source.header_with(["item_id"]), 1)


@pytest.mark.parametrize("row", ["\n", ",,\n", '"","",""\n'])
def test_endless_blank_rows_are_refused_even_in_a_stream(row, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(text, "MAX_BLANK_CHARACTERS", 2000)
    Path("t.csv").write_text("user_id,item_id,score\n" + row * 5000)
    source = Source(Path("t.csv"))
    with pytest.raises(InputError, match="in blank rows"):
        list(source.batches(*request_of(source)))
