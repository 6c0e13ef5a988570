"""What `compare`, `rerank` and a run measure is what their saved files serve."""

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.cli.main import main
from tests.experiment.helpers import run
from tests.rescoring.shop import (
    HELD_OUT,
    HISTORY,
    ITEMS,
    N_USERS,
    SCORES,
    VALIDATION,
    brief_training,
    request,
)
from tests.synthetic import interactions, write_dataset


@pytest.fixture(autouse=True)
def lift_trains_briefly():
    with brief_training():
        yield


def compare(output, validation=VALIDATION, held_out=HELD_OUT, **fair):
    fair = {"rescore": ["lift"], "save_for_serving": True, "cost_curve": [], **fair}
    tables = {"history": HISTORY, "validation": validation, "held_out": held_out}
    return rf.compare(SCORES, ITEMS, **tables, fair=fair, k=5, output=output)


def row_of(results, rerank="none"):
    return next(row for row in results.rows if (row.rescore, row.rerank) == ("lift", rerank))


def by_user(lists):
    return lists.astype({"item_id": str, "user_id": str}).groupby("user_id").item_id.agg(list).to_dict()


def best(ids, scores, k):
    return [str(ids[place]) for place in np.argsort(-scores, kind="stable")[:k]]


@pytest.mark.parametrize("options", [{}, {"candidates": 10}, {"candidates": 10, "groups": "disadvantaged"}])
def test_a_saved_lift_is_that_of_lift_fit_and_gives_the_lists_that_compare_measured(options, tmp_path):
    results = compare(tmp_path, lift=options)
    row = row_of(results)
    lift, measured = rf.Lift.load(tmp_path / row.lift), by_user(results.lists(row))
    for user in range(N_USERS):
        ids, scores = lift.apply(*request(user, HISTORY, VALIDATION), user_id=user)
        assert best(ids, scores, 5) == measured[str(user)]
    assert any("includes the validation items" in note for note in results.notes)
    # The table lacks half of the items, and so half of the hits.
    assert row.metrics["hit@5"] > 0.8 if options else 0.4 < row.metrics["hit@5"] < 0.55
    if not options:
        asked = request(7, HISTORY, VALIDATION)
        assert np.array_equal(rf.Lift.fit(HISTORY, SCORES, VALIDATION).rescore(*asked), lift.rescore(*asked))


@pytest.mark.parametrize(
    "tables",
    [
        {"validation": VALIDATION.drop(columns="timestamp")},
        {"validation": VALIDATION.assign(timestamp=3.5)},
        {"held_out": HELD_OUT.assign(timestamp=4.5)},
        {"held_out": HELD_OUT.drop(columns="timestamp")},
    ],
    ids=["no times", "amid the history", "after the test", "no times for the test"],
)
def test_validation_items_that_are_not_known_to_be_earlier_stay_out_of_the_history(tables, tmp_path):
    results = compare(tmp_path, **tables, lift={"candidates": 10})
    row = row_of(results)
    lift, measured = rf.Lift.load(tmp_path / row.lift), by_user(results.lists(row))
    for user, hidden in VALIDATION[["user_id", "item_id"]].to_numpy()[:100]:
        ids, scores, past = request(user, HISTORY, VALIDATION)
        assert best(*lift.apply([*ids, hidden], [*scores, -np.inf], past[:-1]), 5) == measured[str(user)]
    assert any("training items alone" in note for note in results.notes)


def served_alike(prices, measured):
    """The share of the users to whom the prices give the list that was measured."""
    same = []
    for user in range(N_USERS):
        ids, scores, past = request(user, HISTORY, VALIDATION)
        served = prices.recommend(ids, scores, history=past, key=user)
        same.append(list(map(str, served)) == measured[str(user)])
    return np.mean(same)


def test_prices_bring_the_lift_along_from_compare_and_from_rerank(tmp_path):
    results = compare(tmp_path, target="equal", rerank=["optimal"], lift={"candidates": 10})
    row = row_of(results, "optimal")
    # The fit may change a list or two from the best at its prices, to meet the target exactly.
    assert served_alike(rf.Prices.load(tmp_path / row.prices), by_user(results.lists(row))) >= 0.99

    flags = ["rerank", "--target=equal", "--k=5", "--method=optimal", "--fair.rescore=lift"]
    for name, table in {
        "scores": SCORES,
        "items": ITEMS,
        "history": HISTORY,
        "validation": VALIDATION,
    }.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        flags.append(f"--{name}={tmp_path / name}.csv")
    assert main([*flags, f"--output={tmp_path}/lists.csv", f"--save-prices={tmp_path}/prices.json"]) == 0
    assert (
        served_alike(rf.Prices.load(tmp_path / "prices.json"), by_user(pd.read_csv(tmp_path / "lists.csv")))
        >= 0.99
    )


def test_a_saved_lift_gives_the_lists_of_a_run(tmp_path):
    fair = {"rescore": ["lift"], "save_for_serving": True}
    by_time = {"split": {"LS": "valid_and_test"}, "order": "TO"}
    results = run(write_dataset(tmp_path / "data"), tmp_path, fair=fair, eval_args=by_time, topk=[45])
    plain, row = (results.lists(one) for one in results.rows)
    lift, measured = rf.Lift.load(tmp_path / row_of(results).lift), by_user(row)
    taken = by_user(pd.DataFrame(interactions(), columns=["user_id", "item_id", "time"]))
    whole = plain.groupby("user_id").filter(lambda own: len(own) < 45)  # these lists hold every candidate
    assert whole.user_id.nunique() > 40
    for user, own in whole.groupby("user_id"):
        ids = own.item_id.tolist()
        assert best(ids, lift.rescore(ids, own.score, taken[user][:-1]), 5) == measured[user][:5]
