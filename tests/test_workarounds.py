import re
import subprocess
import sys

import numpy as np
import pytest

import recbole_fair as rf
from recbole_fair.plugin.models import RECBOLE


def test_numpy_has_every_name_that_recbole_uses():
    """NumPy 1.26 and 2 lack different ones, so this matters under both."""
    rf.install()
    files = [file for file in RECBOLE.rglob("*.py") if file.name != "configurator.py"]  # its use is replaced
    used = {name for file in files for name in re.findall(r"\bnp\.(\w+)", file.read_text(encoding="utf-8"))}
    assert {"long", "bool"} < used
    assert [name for name in sorted(used) if not hasattr(np, name)] == []


@pytest.mark.slow
def test_a_sequential_model_does_not_turn_on_anomaly_detection():
    plan = "from recbole_fair.experiment.plan import plan_jobs; plan_jobs({'model': 'SASRec'})[0].config"
    code = f"{plan}; import torch; print(torch.is_anomaly_enabled())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False"]
