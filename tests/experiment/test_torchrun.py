"""Two gloo ranks on loopback."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import recbole_fair as rf
from recbole_fair.results import Results
from tests.experiment.helpers import read, run
from tests.synthetic import write_dataset

pytestmark = pytest.mark.slow
SCRIPT = Path(__file__).parents[2] / "run_recbole_fair.py"


def torchrun(*flags, program=(SCRIPT,)):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    return [*launcher, "--master-addr=127.0.0.1", f"--master-port={port}", *program, *flags]


def test_one_rank_and_two_give_the_same_lists_and_metrics(tmp_path):
    # Enough items for the odd number of users to fill three batches.
    data_path = write_dataset(tmp_path / "data", n_users=2501, n_items=4000)
    checkpoint = tmp_path / "trained" / run(data_path, tmp_path / "trained", epochs=1).rows[0].checkpoint
    one = rf.run(
        config_dict={"fair.rerank": "[pct,optimal,tfrom,ufr]"},
        checkpoint=checkpoint,
        output="one",
        quiet=True,
    )
    flags = [f"--checkpoint={checkpoint}", "--fair.rerank=[pct,optimal,tfrom,ufr]", "--output=two"]
    installed = ("--no-python", Path(sys.executable).with_name("recbole-fair"))
    subprocess.run(torchrun(*flags, program=installed), check=True, timeout=300)
    two = Results.load("two/results.json")
    assert [folder.name for folder in Path("two/runs").glob("[0-9]*")] == ["001"]
    for single, double in zip(one.rows, two.rows, strict=True):
        assert single.metrics == double.metrics
        assert read("one", single.recommendations).equals(read("two", double.recommendations))


def test_training_on_two_ranks_follows_one_rank(data_path):
    flags = ["--dataset=tiny", f"--data_path={data_path}", "--epochs=3", "--valid_metric=XiUOF@10"]
    flags += ["--fair.train=[ii_goot,s_dro,soft_sharing]", "--fair.rerank=[pct]", "--fair.cost_curve=[]"]
    finished = subprocess.run(
        torchrun(*flags, "--output=two"), check=True, timeout=300, capture_output=True, text=True
    )
    subprocess.run([sys.executable, SCRIPT, *flags, "--output=one"], check=True, timeout=300)
    assert finished.stdout.count("Results:") == 1
    for single, double in zip(
        *(Results.load(f"{name}/results.json").rows for name in ("one", "two")), strict=True
    ):
        assert double.curves["loss"] == pytest.approx(single.curves["loss"], rel=1e-3)


def test_a_rank_that_dies_ends_the_job_with_an_error(data_path):
    flags = ["--dataset=tiny", f"--data_path={data_path}", "--epochs=100000", "--stopping_step=100000"]
    with subprocess.Popen(torchrun(*flags), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        log = Path("fair_output/runs/001/run.log")
        while job.poll() is None and not (log.exists() and "epoch 2" in log.read_text()):
            time.sleep(0.1)
        (second,) = [rank for rank in psutil.Process(job.pid).children() if rank.environ().get("RANK") == "1"]
        second.kill()
        assert job.wait(timeout=90) != 0
    assert not Path("fair_output/results.json").exists()
