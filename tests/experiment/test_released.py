"""What release 0.1.0 stored opens whole, and its manual's examples run. The release comes from git."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.cli.main import main
from recbole_fair.experiment.plan import plan_jobs
from recbole_fair.settings.sources import gather_settings
from tests.pipeline.test_older_results import as_far_as
from tests.synthetic import write_dataset

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
RELEASE = "ba4854e"
STORING = """
import json
import numpy as np
import recbole_fair as rf

fair = {
    "item_groups": {"field": "kind"}, "user_groups": {"top": 0.2}, "train": ["ii_goot"],
    "rerank": ["pct", "tfrom", "ufr"], "seeds": [1, 2], "cost_curve": [0.2],
}
settings = {"data_path": "data", "epochs": 3, "learning_rate": 0.05, "embedding_size": 8, "fair": fair}
rf.run("BPR", "tiny", config_dict=settings, output="out", quiet=True)

rng = np.random.default_rng(0)
groups, history = np.arange(40) % 2, rng.dirichlet([3, 1], size=300)
scores = rng.normal(size=(300, 40)) - groups
prices = rf.Prices.fit(scores, groups, history, [0.5, 0.5], k=5, group_names=["major", "indie"])
prices.save("prices.json")
served = [prices.rerank(scores[u], groups, history[u], key=u) for u in range(300)]
np.savez("requests.npz", scores=scores, groups=groups, history=history, served=served)
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="module")
def stored(release):
    write_dataset(release / "data")
    environment = {**os.environ, "PYTHONPATH": str(release)}
    subprocess.run([sys.executable, "-c", STORING], cwd=release, env=environment, check=True)
    return release


def test_results_open_whole_and_give_the_same_table(stored):
    then = json.loads((stored / "out/results.json").read_text())
    results = rf.Results.load(stored / "out")
    now = results.model_dump(mode="json")
    assert then.pop("format") == 1
    assert then.pop("smaller_is_better") == sorted(
        k for k, info in results.metrics.items() if info.direction < 0
    )
    assert as_far_as(then, now) == then
    assert len(results.to_frame()) == 16 and len(results.lists(1)) == 600

    before = pd.read_csv(stored / "out/table.csv")
    assert main(["report", str(stored / "out")]) == 0
    after = pd.read_csv(stored / "out/table.csv")
    filled = before.filter(like="@").dropna(axis=1, how="all").columns  # gaps had no intervals
    pd.testing.assert_frame_equal(
        *(t.set_index(["train", "rerank"]).sort_index()[filled] for t in (before, after))
    )


@pytest.mark.parametrize("first", [0, 4])
def test_checkpoints_give_the_same_numbers_and_lists(first, stored, tmp_path):
    then = rf.Results.load(stored / "out")
    rows = then.rows[first : first + 4]
    settings = {"fair.rerank": ["pct", "tfrom", "ufr"], "fair.cost_curve": []}
    now = rf.run(
        config_dict=settings, checkpoint=stored / "out" / rows[0].checkpoint, output=tmp_path, quiet=True
    )
    for old, new in zip(rows, now.rows, strict=True):
        assert (new.train, new.rerank) == (old.train, old.rerank)
        assert {key: new.metrics[key] for key in old.metrics} == pytest.approx(old.metrics)
        pd.testing.assert_frame_equal(now.lists(new), then.lists(old))


def test_prices_serve_the_same_lists_but_for_the_order_of_near_ties(stored):
    prices, requests = rf.Prices.load(stored / "prices.json"), dict(np.load(stored / "requests.npz"))
    reordered = []
    for user, served in enumerate(requests["served"]):
        positions = prices.rerank(
            requests["scores"][user], requests["groups"], requests["history"][user], key=user
        )
        assert sorted(positions) == sorted(served)
        reordered.append(positions.tolist() != served.tolist())
    assert np.mean(reordered) <= 0.01


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_the_released_manuals_examples_run(release, tmp_path):
    pages = [release / "README.md", *sorted(release.glob("docs/*.md"))]
    scripts = []
    for page in pages:
        if code := blocks(page, "python"):
            scripts.append(tmp_path / f"{page.stem}_example.py")
            scripts[-1].write_text("\n".join(code))
        for block in blocks(page, "yaml"):
            (tmp_path / "example.yaml").write_text(block)
            assert plan_jobs(gather_settings([tmp_path / "example.yaml"], {}))
    for config in release.glob("configs/*.yaml"):
        assert plan_jobs(gather_settings([config], {}))
    assert len(scripts) >= 5
    each = f"import runpy\nfor path in {list(map(str, scripts))}: runpy.run_path(path, run_name='example')"
    subprocess.run([sys.executable, "-c", each], cwd=tmp_path, check=True)
