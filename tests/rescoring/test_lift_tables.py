import subprocess
import sys

import pytest

SCRIPT = """
import sys
import numpy as np, pandas as pd, recbole_fair as rf

rng = np.random.default_rng(0)
shelves = [user % 5 * 8 + rng.permutation(8) for user in range(100)]

def table(picks):
    rows = [(user, item) for user, shelf in enumerate(shelves) for item in picks(shelf)]
    return pd.DataFrame(rows, columns=["user_id", "item_id"])

scores = table(lambda shelf: [*shelf[4:6], *(shelf + 8) % 40])  # shelf[6:] fits too, but is no candidate
scores["score"] = rng.random(len(scores))
results = rf.compare(
    scores, pd.DataFrame({"item_id": range(40)}), k=2, fair={"rescore": ["lift"]},
    history=table(lambda s: s[:4]), validation=table(lambda s: s[4:5]), held_out=table(lambda s: s[5:6]),
)
plain, lifted = (row for row in results.rows if row.rerank == "none")
assert plain.metrics["hit@2"] < 0.4 and lifted.metrics["hit@2"] == 1
shown = results.lists(lifted)[["user_id", "item_id"]].astype(int)
assert len(shown.merge(scores)) == len(shown) == 200
assert not {"torch", "recbole"} & set(sys.modules)
"""


@pytest.mark.slow
def test_compare_lifts_only_the_given_candidates_and_loads_neither_torch_nor_recbole():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
