"""Every command with its output redirected: to strict cp1252, as on Windows, and to a closed pipe."""

import io
import os
import sys
from pathlib import Path

import pytest

import recbole_fair as rf
from recbole_fair.cli.main import COMMANDS, main
from tests.synthetic import write_dataset

FILES = {
    "scores": "user_id,item_id,score\nu,a,4\nu,b,3\nu,c,2\nv,a,1\nv,b,2\nv,c,3\n",
    "items": "item_id,group\na,書\nb,書\nc,ξ\n",
    "served": "user_id,item_id,rank\nu,a,1\nv,c,1\n",
    "履歴": "user_id,item_id\nu,a\nv,c\n",
}


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(f"{name}.csv").write_text(text, encoding="utf-8")

    def command(line, status=0):
        out, err = (
            io.TextIOWrapper(io.BytesIO(), "cp1252", errors) for errors in ("strict", "backslashreplace")
        )
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", out)
            patch.setattr(sys, "stderr", err)
            try:
                found = main(line.split())
            except SystemExit as stop:
                found = stop.code
        for stream in (out, err):
            stream.flush()
        text = (out.buffer.getvalue() + err.buffer.getvalue()).decode("cp1252")
        assert found == status, text
        return text

    return command


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_and_refusals(command, name):
    assert "usage: recbole-fair" in command(f"{name} --help")
    assert "recbole-fair" in command(f"{name} 書", 2)


def test_a_run_and_its_report(command):
    write_dataset(".", "書")
    command("-d 書 --data_path=. --epochs=1 --fair.cost_curve=[] --output=ξ")
    assert Path("ξ/report.html").is_file()
    assert "NDCG" in command("report ξ")


def test_the_commands_on_tables(command):
    command("convert 履歴.csv -d 書")
    assert Path("dataset/書/書.inter").is_file()
    assert "?" in command("audit --lists=served.csv --items=items.csv --output=ξ")
    scored = "--scores=scores.csv --items=items.csv"
    assert "?" in command(f"compare {scored} --k=1 --fair.rerank=[boosting] --fair.cost_curve=[] --output=ξ")
    assert "Wrote ?.json" in command(f"rerank {scored} --k=1 --output=ξ.csv --save-prices=書.json")
    assert "Wrote ?.csv" in command("rerank --scores=scores.csv --prices=書.json --output=書.csv")


@pytest.fixture
def close_pipes(command, monkeypatch):
    def close_pipes():
        for name in ("stdout", "stderr"):
            reader, writer = os.pipe()
            os.close(reader)
            monkeypatch.setattr(sys, name, os.fdopen(writer, "w", buffering=1))

    return close_pipes


def test_a_closed_pipe_loses_no_file_and_changes_no_status(close_pipes):
    write_dataset(".", "tiny")
    scored = "--scores=scores.csv --items=items.csv --k=1"
    for line, status, written in [
        ("-d tiny --data_path=. --epochs=1 --fair.cost_curve=[] --output=r", 0, "r/report.html"),
        ("audit --lists=served.csv --items=items.csv --rule=group<=1% --output=a", 3, "a/report.html"),
        (f"compare {scored} --method=boosting --fair.cost_curve=[] --output=c", 0, "c/report.html"),
        ("report c --output=again", 0, "again/report.html"),
        ("report a c", 0, "side-by-side.html"),
        (f"rerank {scored} --output=l.csv --save-prices=p.json", 0, "p.json"),
        ("rerank --scores=scores.csv --prices=p.json --output=s.csv", 0, "s.csv"),
        ("convert 履歴.csv -d x", 0, "dataset/x/x.inter"),
        ("convert 履歴.csv -d x", 2, "dataset/x/x.inter"),
    ]:
        close_pipes()
        assert main(line.split()) == status, line
        assert Path(written).is_file(), line
    close_pipes()
    rf.audit("served.csv", "items.csv", output="python")
    assert Path("python/report.html").is_file()
