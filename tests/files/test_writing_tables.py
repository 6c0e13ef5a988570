import csv
import hashlib
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from recbole_fair.core.slots import Slots
from recbole_fair.files.writing import ledger, recommendations, tables
from recbole_fair.files.writing.recommendations import read_lists, write_lists
from recbole_fair.files.writing.safely import replacing, write_text
from recbole_fair.files.writing.tables import write_table


def test_recommendations_keep_ids_ranks_and_every_digit(tmp_path, monkeypatch):
    monkeypatch.setattr(recommendations, "BATCH_ROWS", 2)
    lists = np.array([[2, 0], [-1, -1], [1, -1]])
    scores = np.array([[0.1 + 0.2, -1e-300], [-np.inf, -np.inf], [3, -np.inf]])
    labels = np.array(["x", 'say "y"', "x|z"], dtype=object)
    users = np.array(["007", "7", "NA"])
    write_lists(tmp_path / "r.csv", Slots.of(lists, scores), users, ["a", "b,c", "1e3"], labels)
    assert (tmp_path / "r.csv").read_text().splitlines() == [
        "user_id,rank,item_id,score,group",
        "007,1,1e3,0.30000000000000004,x|z",
        "007,2,a,-1e-300,x",
        'NA,1,"b,c",3,"say ""y"""',
    ]


def test_a_table_comes_back_as_written_with_nan_as_empty(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_ROWS", 2)
    columns = {"id": np.array(["a", "two\nlines", "é"]), "x,y": np.array([1.5, np.nan, 2]), "n": [1, None, 3]}
    for name, separator in (("t.csv", ","), ("t.tsv", "\t")):
        write_table(tmp_path / name, columns)
        with (tmp_path / name).open(newline="", encoding="utf-8") as stream:
            rows = list(csv.reader(stream, delimiter=separator))
        assert rows == [["id", "x,y", "n"], ["a", "1.5", "1"], ["two\nlines", "", ""], ["é", "2", "3"]]
    write_table(tmp_path / "t.parquet", columns)
    assert pq.read_table(tmp_path / "t.parquet")["x,y"].to_pylist() == [1.5, None, 2]
    assert len(list(tmp_path.iterdir())) == 3


def test_lists_keep_their_gaps_and_requests(tmp_path):
    slots = Slots(np.array([0, 2, 3]), np.array([0, 4, 1]), np.array([1, 0, 1]))
    assert not write_lists(tmp_path / "r.csv", slots, ["u", "u"], ["a", "b"], ["x", "y"], ["r1", "r2"])
    assert (tmp_path / "r.csv").read_text().splitlines() == [
        "user_id,rank,item_id,score,group,request_id",
        "u,1,b,,y,r1",
        "u,5,a,,x,r1",
        "u,2,b,,y,r2",
    ]


@pytest.mark.parametrize("name", ["r.csv", "r.tsv", "r.parquet"])
def test_lists_are_read_back_with_their_own_ids(tmp_path, name):
    slots = Slots(np.array([0, 2]), np.array([0, 4]), np.array([1, 0]), np.array([0.1 + 0.2, 2]))
    write_lists(tmp_path / name, slots, ["007"], ["=1+1", "NA"], ["x,y", ""])
    if name.endswith("parquet"):
        assert pq.read_schema(tmp_path / name).field("item_id").type == "string"
    assert read_lists(tmp_path / name).to_dict("split")["data"] == [
        ["007", 1, "NA", 0.1 + 0.2, ""],
        ["007", 5, "=1+1", 2, "x,y"],
    ]


FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@SUM(1)", "-cmd|' /C calc'!A0", "'=1+1", "=A1"]
PLAIN = ["-5", "@ann", "007", "-1.5e+3", "+44", "--9e1ON_x-Y", "'tis", "a=b", "-", "@zoë"]


def test_formulas_stay_text_and_plain_ids_stay_exact(tmp_path):
    (note,) = write_table(tmp_path / "t.csv", {"id": FORMULAS + PLAIN})
    assert "apostrophe" in note
    assert (tmp_path / "t.csv").read_text().splitlines()[1:] == [f"'{cell}" for cell in FORMULAS] + PLAIN
    assert not write_table(tmp_path / "t.parquet", {"id": FORMULAS})
    assert pq.read_table(tmp_path / "t.parquet")["id"].to_pylist() == FORMULAS


def test_a_killed_writers_file_is_removed_by_the_next_and_a_living_writers_is_not(tmp_path):
    script = (
        "import os, pathlib, sys; from recbole_fair.files.writing.safely import replacing\n"
        "with replacing(pathlib.Path(sys.argv[1])) as partial: partial.write_text('half'); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.csv"], check=False)
    (left,) = tmp_path.glob(".*.partial.csv")
    with replacing(tmp_path / "a.csv") as partial:
        assert not left.exists()
        partial.write_text("whole")
        write_text(tmp_path / "b.csv", "other")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "a.csv": "whole",
        "b.csv": "other",
    }


def test_the_ledger_tells_our_files_from_the_users(tmp_path):
    ledger.write_recorded(tmp_path, {"a": b"1", "b": b"2", "sub/c": b"3", "sub/d": b"4"})
    for name, content in {"b": b"changed", "sub/d": b"changed", "sub/copy": b"3", "old": b"5"}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/.shown").write_text(hashlib.sha256(b"5").hexdigest())  # as release 0.2.0 wrote it
    new = dict.fromkeys(["a", "b", "old", "absent", "sub/c"], b"new")
    assert ledger.users_files(tmp_path, new) == [tmp_path / "b"]
    ledger.remove_recorded(tmp_path / "sub")
    assert {path.name for path in (tmp_path / "sub").iterdir()} == {"d", "copy"}
