"""Results that release 0.2.0 stored open whole, and give its tables. The release comes from git."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.report import write_report
from recbole_fair.report.blocks import gather

ROOT = Path(__file__).parents[2]
RELEASE = "671fe99"
STORING = """
import runpy, sys
import recbole_fair as rf

fair = {
    "item_groups": {"field": "kind"}, "target": {"fake": {"max": 0.1}},
    "rules": [{"field": "brand", "max": 0.3}],
    "user_groups": [{"activity": 3}, {"field": "region", "advantaged": "south"}],
    "rerank": ["optimal", "calibrated"], "calibrated": {"weight": [0.1, 1]},
    "cost_curve": [0.1], "frontier": "E_m",
}
rf.compare(**runpy.run_path(sys.argv[1])["shop"](), fair=fair, k=5, output="out")
"""


def as_far_as(old, new):
    """What `new` holds under the keys that `old` has, at any depth."""
    if isinstance(old, dict):
        return {key: as_far_as(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [as_far_as(*pair) for pair in zip(old, new, strict=True)]
    return new


@pytest.mark.slow
def test_format_2_opens_whole(tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE, "recbole_fair"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "-x"], cwd=tmp_path, input=archive.stdout, check=True)
    (tmp_path / "recbole_fair-0.2.0.dist-info").mkdir()
    (tmp_path / "recbole_fair-0.2.0.dist-info/METADATA").write_text("Name: recbole-fair\nVersion: 0.2.0\n")
    command = [sys.executable, "-c", STORING, Path(__file__).with_name("shop.py")]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path)}, check=True)

    out = tmp_path / "out"
    then, results = json.loads((out / "results.json").read_text()), rf.Results.load(out)
    assert then.pop("format") == 2 and all(
        then[key] for key in ("cost_curve", "rule_costs", "frontier", "trials")
    )
    assert then.pop("smaller_is_better") == sorted(
        k for k, info in results.metrics.items() if info.direction < 0
    )
    then["metrics"]["cov_m@5"]["direction"] = 0  # the minority is capped
    assert as_far_as(then, results.model_dump(mode="json")) == then
    (block,) = gather(results)
    assert block.main_grouping == "region = south" and block.base.status.startswith("target missed")
    assert results.cost_curve[0].bound == "at least"

    before = {name: pd.read_csv(out / f"{name}.csv") for name in ("table", "significance", "gaps")}
    write_report(out)
    for name, old in before.items():
        new, old = pd.read_csv(out / f"{name}.csv"), old.drop(columns="status")
        if name == "gaps":  # a reversed gap is now judged by its size
            old = old.drop(columns=["adjusted_p", "outcome"]).query("quantity == 'mean'")
        elif name == "significance":  # which leaves one test fewer in the gaps' family
            old = old[~old.metric.str.contains("uof")]
        pd.testing.assert_frame_equal(new.loc[old.index, old.columns], old)
    assert pd.read_csv(out / "equal_fairness.csv").reached.any()
