import gzip
import json
from pathlib import Path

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
        ("a.jsonl", saved('{"user_id":18446744073709551000,"item_id":1,"score":1}'), "lost digits"),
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
        ("a", lambda name: (Path(name).mkdir(), FRAME.to_csv("a/part.csv")), "Parquet files alone"),
        ("a", lambda name: Path(name).mkdir(), "without Parquet files"),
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
    "cell", ["['A b', 'C']", '["A b","C"]', "['A b' 'C']", "[A b, C]", '{"A b",C}', "[['A b'], ['C', 'A b']]"]
)
def test_lists_as_programs_write_them(cell):
    assert split_cells([cell, "", "[]"], ",") == [("A b", "C"), (), ()]


def test_brackets_alone_make_no_list():
    assert split_cells(["[low]", "[high]"]) == [("[low]",), ("[high]",)]
    assert split_cells(["[a, b]", "c"]) == [("[a, b]",), ("c",)]
