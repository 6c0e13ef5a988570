"""Validation labels set `lift`'s weights, and test labels reach nothing but the metrics."""

from itertools import groupby

import numpy as np
import pytest

import recbole_fair as rf
from recbole_fair.rescoring.rescorer import Rescorer, rescorers
from tests.experiment.helpers import read, run
from tests.rescoring.shop import brief_training
from tests.synthetic import interactions, write_dataset

LAST_IS_TEST = {"split": {"LS": "valid_and_test"}, "order": "TO"}


def lifted_run(folder, model, mode, valid_seed, test_seed):
    """The training rows are the same for any seeds."""
    rows = interactions()
    items, users = sorted({row[1] for row in rows}), dict.fromkeys(row[0] for row in rows)
    for time, seed in ((1000, valid_seed), (1001, test_seed)):
        rng = np.random.default_rng([time, seed])
        rows += [(user, rng.choice(items), time) for user in users]
    fair = {"rescore": ["lift"], "rerank": ["pct", "optimal"]}
    settings = {"eval_args": {**LAST_IS_TEST, "mode": mode}, "epochs": 1}
    with brief_training():
        results = run(write_dataset(folder / "data", rows=rows), folder, model, fair, **settings)
    return [row for row in results.rows if row.rescore == "lift"]


@pytest.mark.parametrize(
    ("model", "mode"),
    [("BPR", "full"), ("Pop", "uni9"), pytest.param("SASRec", "full", marks=pytest.mark.slow)],
)
def test_other_test_items_change_no_weight_fitted_map_or_list(model, mode, tmp_path):
    first, second = (lifted_run(tmp_path / str(seed), model, mode, 0, seed) for seed in (0, 1))
    assert [row.rerank for row in first] == ["none", "pct", "optimal"]
    assert [row.metrics for row in first] != [row.metrics for row in second]
    for one, other in zip(first, second, strict=True):
        assert one.rescore_details == other.rescore_details
        assert one.rescore_details["lists"] > 20
        if mode == "full":  # sampled candidates include the test item
            assert one.details == other.details
            assert read(tmp_path / "0", one.recommendations).equals(
                read(tmp_path / "1", other.recommendations)
            )


def test_other_validation_items_do_change_the_weights(tmp_path):
    first, second = (lifted_run(tmp_path / str(seed), "BPR", "full", seed, 0)[0] for seed in (0, 1))
    assert first.rescore_details["weights"] != second.rescore_details["weights"]


def histories_at_requests(tmp_path, model, eval_args, monkeypatch, **fair):
    """Each test list's user and history as a rescorer is given them, and the results."""
    given = []

    def recording(context, options):
        users, items = context.known.user_ids, context.known.item_ids

        def apply(batch, rows_users):
            for row, user in enumerate(rows_users):
                given.append((batch.rows[row], users[user], items[batch.histories[row]].tolist()))
            return batch.scores

        return rf.Rescoring(apply)

    monkeypatch.setitem(rescorers, "recording", Rescorer(recording))
    shuffled = sorted(interactions(), key=lambda row: (row[1], row[0]))
    fair["rescore"] = ["recording"]
    results = run(
        write_dataset(tmp_path / "data", rows=shuffled), tmp_path, model, fair, eval_args=eval_args, epochs=1
    )
    return [(user, history) for _, user, history in sorted(given)], results


TAKEN = {user: [row[1] for row in rows] for user, rows in groupby(interactions(), key=lambda row: row[0])}


def test_by_time_a_history_holds_all_but_the_test_item(tmp_path, monkeypatch):
    given, results = histories_at_requests(tmp_path, "Pop", LAST_IS_TEST, monkeypatch)
    assert dict(given) == {user: items[:-1] for user, items in TAKEN.items()}
    assert any("includes the validation items" in note for note in results.notes)


def test_on_a_random_split_a_history_holds_the_training_items_alone(tmp_path, monkeypatch):
    given, results = histories_at_requests(tmp_path, "Pop", {**LAST_IS_TEST, "order": "RO"}, monkeypatch)
    for user, history in given:
        assert len(history) == len(TAKEN[user]) - 2
        assert history == [item for item in TAKEN[user] if item in history]
    assert any("training items alone" in note for note in results.notes)


@pytest.mark.parametrize("group_by", ["user", "none"])
def test_each_list_of_a_sequential_model_has_its_own_past_which_can_be_hidden(
    group_by, tmp_path, monkeypatch
):
    split = {"split": {"RS": [0.5, 0.2, 0.3]}, "order": "TO", "group_by": group_by}
    given, results = histories_at_requests(tmp_path, "GRU4Rec", split, monkeypatch, hide_seen=True)
    assert max(len(history) for _, history in given) > 6  # the model itself reads no more
    for user in {user for user, _ in given}:
        own, items = [history for whose, history in given if whose == user], TAKEN[user]
        assert own == [items[:length] for length in range(len(items) - len(own), len(items))]

    row = results.rows[0]
    assert "seen items allowed" not in row.protocol
    shown = results.lists(row).item_id.to_numpy().reshape(len(given), -1)
    assert not any(set(history) & set(items) for (_, history), items in zip(given, shown, strict=True))
