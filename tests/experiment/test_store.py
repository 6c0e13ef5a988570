"""Runs survive, reuse what still holds, and never cost an earlier result."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from recbole_fair.cli.main import main
from recbole_fair.results import Results
from tests.experiment.helpers import read, run
from tests.synthetic import write_dataset


def checkpoints(results):
    return [row.checkpoint for row in results.rows if row.rerank == "none"]


def test_only_what_shapes_a_model_retrains_it(tmp_path):
    data_path, output = write_dataset(tmp_path / "data"), tmp_path / "out"

    def kept(fair=None, **settings):
        again = checkpoints(run(data_path, output, fair={"train": ["inter"], **(fair or {})}, **settings))
        return [path in first and (output / path).stat().st_mtime_ns == first[path] for path in again]

    first = checkpoints(run(data_path, output, fair={"train": ["inter"]}))
    first = {path: (output / path).stat().st_mtime_ns for path in first}
    measuring = {"rerank": ["pct"], "target": "avg_equal", "item_groups": {"field": "kind"}}
    assert kept(measuring, topk=[5], metrics=["Recall"]) == [True, True]
    assert kept({"inter": {"inter_weight": 0.5}}) == [True, False]
    assert kept({"user_groups": {"top": 0.4}}) == [True, False]
    for changed in ({"epochs": 2}, {"seed": 1}, {"valid_metric": "Hit@10"}, {"eval_args": {"mode": "uni9"}}):
        assert kept(**changed) == [False, False]
    write_dataset(data_path, seed=1)
    assert kept() == [False, False]


def test_adding_a_reranker_with_its_default_target_retrains_nothing(data_path, tmp_path):
    without, beside = (
        run(
            data_path,
            tmp_path,
            fair={"train": ["fair_dual"], "rerank": rerank},
            valid_metric="E_m@10",
            epochs=1,
        )
        for rerank in ([], ["boosting"])
    )
    assert beside.rows[0].target == "equal" and checkpoints(beside) == checkpoints(without)


def test_a_second_run_leaves_the_first_whole(data_path, tmp_path):
    first = run(data_path, tmp_path, fair={"rerank": ["pct"]})
    lists = read(tmp_path, first.rows[1].recommendations)
    second = run(data_path, tmp_path, fair={"rerank": ["pct"], "target": "avg_equal"})
    kept = Results.load(tmp_path / "runs/001/results.json")
    assert [row.metrics for row in kept.rows] == [row.metrics for row in first.rows]
    assert read(tmp_path / "runs/001", kept.rows[1].recommendations).equals(lists)
    assert (
        Results.load(tmp_path / "results.json").rows[1].metrics
        == second.rows[1].metrics
        != first.rows[1].metrics
    )
    assert main(["report", str(tmp_path / "runs/001")]) == 0


def test_files_that_no_run_wrote_are_kept(data_path, tmp_path):
    for name in ("table.tex", "results.json"):
        (tmp_path / name).write_text("mine")
        run(data_path, tmp_path)
    kept = {path.relative_to(tmp_path).as_posix(): path.read_text() for path in tmp_path.rglob("replaced-*")}
    assert kept == {"runs/001/replaced-table.tex": "mine", "runs/002/replaced-results.json": "mine"}


NOTEBOOK = """
from recbole.model.general_recommender import BPR

SCALE = {scale}
target = "{target}"

def adjust(loss):
    return SCALE * loss {offset}

class Mine(BPR):
    def calculate_loss(self, batch):
        return adjust(super().calculate_loss(batch))
"""


def test_an_edit_to_what_an_own_model_uses_retrains_it(data_path, tmp_path):
    def checkpoint(scale=1, offset="", target="equal"):
        cells = {"__name__": "notebook"}
        exec(NOTEBOOK.format(scale=scale, offset=offset, target=target), cells)
        return run(data_path, tmp_path, cells["Mine"], epochs=1).rows[0].checkpoint

    assert checkpoint() == checkpoint(target="avg_equal")
    assert len({checkpoint(), checkpoint(scale=2), checkpoint(offset="+ 1")}) == 3


@pytest.mark.parametrize(
    ("failure", "status"), [(OSError(errno.ENOSPC, "No space"), 1), (KeyboardInterrupt(), 130)]
)
@pytest.mark.parametrize("writes_before", [0, 2, 4])
def test_a_failed_write_leaves_stored_results_whole(
    failure, status, writes_before, data_path, tmp_path, monkeypatch
):
    run(data_path, tmp_path / "out")
    stored = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    writes = iter(range(writes_before))

    def fsync(_):
        if next(writes, None) is None:
            raise failure

    monkeypatch.setattr(os, "fsync", fsync)
    assert (
        main(["-d", "tiny", f"--data_path={data_path}", "--epochs=1", f"--output={tmp_path / 'out'}"])
        == status
    )
    assert all(path.read_bytes() == content for path, content in stored.items())
    assert not list(tmp_path.rglob("*.partial*"))


@pytest.mark.slow
def test_a_killed_comparison_resumes_to_the_same_results(data_path, tmp_path):
    flags = [
        "-d",
        "tiny",
        f"--data_path={data_path}",
        "--epochs=4",
        "--fair.seeds=[1,2]",
    ]
    flags += ["--fair.train=[ii_goot,s_dro]", "--fair.rerank=[pct]", "--fair.cost_curve=[]"]
    assert main([*flags, "--output=whole"]) == 0

    command = [sys.executable, "-m", "recbole_fair", *flags, "--output=broken"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while len(list(Path("broken").glob("models/[!.]*.pth"))) < 2 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    survivors = {path: path.stat().st_mtime_ns for path in Path("broken").glob("models/[!.]*.pth")}
    assert 2 <= len(survivors) < 6

    assert main([*flags, "--output=broken"]) == 0
    assert all(path.stat().st_mtime_ns == written for path, written in survivors.items())
    whole, resumed = (
        json.loads(Path(folder, "results.json").read_text())["rows"] for folder in ("whole", "broken")
    )
    for one, other in zip(whole, resumed, strict=True):
        assert (one["metrics"], one["curves"]) == (other["metrics"], other["curves"])
        assert read("whole", one["recommendations"]).equals(read("broken", other["recommendations"]))


def test_a_rebuilt_report_is_not_taken_for_the_users_own(data_path, tmp_path):
    run(data_path, tmp_path / "out")
    assert main(["report", str(tmp_path / "out"), "--table=Hit"]) == 0
    run(data_path, tmp_path / "out")
    assert not list(tmp_path.glob("out/runs/*/replaced-*"))
