"""Test rows reach no fitted map. There are enough users here for each map to be fitted at all."""

import numpy as np

from tests.experiment.helpers import read, run
from tests.rescoring.shop import brief_training
from tests.synthetic import interactions, write_dataset

LAST_IS_TEST = {"split": {"LS": "valid_and_test"}, "order": "TO"}
FAIR = {"rescore": ["lift"], "rerank": ["optimal", "cpfair", "ufr"]}


def fitted(folder, valid_seed, test_seed):
    """The training rows are the same for any seeds. Held-out rows differ in item and time, and may repeat."""
    rows = interactions(n_users=250)
    liked = [np.array([item for user, item, _ in rows if int(user[1:]) % 3 == kind]) for kind in range(3)]
    for start, seed in ((1000, valid_seed), (2000, test_seed)):
        rng = np.random.default_rng([start, seed])
        rows += [(f"u{user}", rng.choice(liked[user % 3]), start + rng.integers(1000)) for user in range(250)]
    with brief_training():
        results = run(write_dataset(folder / "data", rows=rows), folder, "BPR", FAIR, eval_args=LAST_IS_TEST)
    by_steps = {(row.rescore, row.rerank): row for row in results.rows}
    for rescore in ("none", "lift"):
        assert by_steps[rescore, "optimal"].details["aim"] == "hits"
        assert by_steps[rescore, "cpfair"].details["user_side"] == "on"
    return by_steps


def test_the_maps_follow_validation_rows_and_no_test_row(tmp_path):
    first, other_test, other_validation = (
        fitted(tmp_path / name, *seeds) for name, seeds in {"a": (0, 0), "b": (0, 1), "c": (1, 0)}.items()
    )
    for steps, one in first.items():
        other = other_test[steps]
        assert one.metrics != other.metrics
        assert (one.details, one.rescore_details) == (other.details, other.rescore_details)
        assert read(tmp_path / "a", one.recommendations).equals(read(tmp_path / "b", other.recommendations))
    maps = (rows["none", "optimal"].details["hit_chance"] for rows in (first, other_validation))
    assert next(maps) != next(maps)
