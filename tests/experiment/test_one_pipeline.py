"""The same scores give the same lists and metrics through a RecBole run, `compare` and `rf.rerank`."""

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.experiment.plan import plan_jobs
from recbole_fair.pipeline import length_classes
from recbole_fair.plugin.checkpoints import Checkpoint
from recbole_fair.reranking.problem import rerankers
from tests.experiment.helpers import run
from tests.synthetic import KINDS

FAIR = {"item_groups": {"field": "kind"}, "target": "equal", "user_groups": {"top": 0.2}, "cost_curve": []}
BUILT_IN = sorted(rerankers.built_in)


@pytest.fixture(scope="module")
def doors(data_path, tmp_path_factory):
    output = tmp_path_factory.mktemp("out")
    fair = FAIR | {"rerank": BUILT_IN}
    in_run = run(data_path, output, fair=fair, valid_metric="NDCG@10")
    weights = Checkpoint.load(output / in_run.rows[0].checkpoint).state["state_dict"]
    scores = (weights["user_embedding.weight"] @ weights["item_embedding.weight"].T).numpy()[1:, 1:]
    splits = plan_jobs({"dataset": "tiny", "data_path": data_path})[0].load()[0].splits
    # Ids in RecBole's order, so that ties and arrivals fall alike.
    train, valid, test = (
        pd.DataFrame(part.inter_feat.numpy())[["user_id", "item_id"]] - 1
        for part in (splits.train, *splits.parts.values())
    )
    kinds = [KINDS[int(item[1:]) % 3] for item in splits.item_ids[1:]]
    users, items = np.indices(scores.shape).reshape(2, -1)
    long = pd.DataFrame({"user_id": users, "item_id": items, "score": scores.ravel()})
    catalogue = pd.DataFrame({"item_id": range(len(kinds)), "kind": kinds})
    in_compare = rf.compare(long, catalogue, history=train, validation=valid, held_out=test, fair=fair)
    return in_run, in_compare, splits, scores, np.unique(kinds, return_inverse=True)[1], train, valid


@pytest.mark.parametrize("method", BUILT_IN)
def test_every_door_gives_the_same_lists_and_metrics(method, doors):
    in_run, in_compare, splits, scores, groups, train, valid = doors
    one, other = (
        next(row for row in results.rows if row.rerank == method) for results in (in_run, in_compare)
    )
    listed = in_compare.lists(other).item_id.astype(int).to_numpy()
    assert list(in_run.lists(one).item_id) == list(splits.item_ids[listed + 1])
    assert one.metrics == pytest.approx(other.metrics, abs=1e-6)
    if rerankers[method].needs_advantaged or method == "cpfair":  # arrays name no groups of users
        return

    seen, chosen = np.zeros((2, *scores.shape))
    seen[train.user_id, train.item_id] = chosen[valid.user_id, valid.item_id] = 1
    history = seen @ np.eye(3)[groups] / seen.sum(axis=1, keepdims=True)
    earlier = np.where(seen, -np.inf, scores)
    out = rf.rerank(
        np.where(chosen, -np.inf, earlier), groups, history, np.full(3, 1 / 3), method,
        validation=(earlier, chosen), history_length=seen.sum(axis=1),
    )  # fmt: skip
    assert out.items.ravel().tolist() == listed.tolist()
    assert out.c_kl == pytest.approx(one.metrics["c_kl@10"])


@pytest.mark.parametrize(
    ("method", "wish"),
    [
        ("boosting", {"target": {"a": 0.6, "b": 0.4}}),
        ("optimal", {"rules": [{"field": "group", "contains": "b", "min": 0.4}]}),
    ],
)
def test_long_lists_make_up_for_short_ones_when_they_are_reranked_apart(method, wish, monkeypatch):
    monkeypatch.setattr(length_classes, "ALWAYS_FITS", 0)
    lengths = np.repeat([1, 60], [100, 300])  # the users with one candidate have only group a
    scores = pd.DataFrame({"user_id": np.repeat(np.arange(400), lengths)})
    scores["item_id"] = scores.groupby("user_id").cumcount()
    scores["score"] = np.random.default_rng(0).normal(size=len(scores)) - 2 * (scores.item_id % 2)
    items = pd.DataFrame({"item_id": range(60), "group": ["a", "b"] * 30})
    results = rf.compare(scores, items, fair={"rerank": [method], "cost_curve": [], **wish}, k=1000)
    before, after = results.rows
    assert any("like length" in note for note in results.notes)
    assert len(results.lists(after)) == len(scores)
    assert before.exposure[1].exposure < 0.35 and after.exposure[1].exposure == pytest.approx(0.4, abs=0.01)
    assert after.complies and after.details["feasible"] and "prices" not in after.details
