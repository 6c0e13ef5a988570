"""Test labels reach nothing but the metrics."""

import numpy as np
import pandas as pd
import pytest
import torch

from recbole_fair.experiment.plan import plan_jobs
from recbole_fair.plugin.checkpoints import Checkpoint
from recbole_fair.plugin.training import training_methods
from recbole_fair.reranking.problem import rerankers
from tests.experiment.helpers import by_method, read, run
from tests.synthetic import interactions, write_dataset

LAST_IS_TEST = {"split": {"LS": "valid_and_test"}, "order": "TO"}


def with_test_items(folder, seed):
    """The same training and validation rows, and test items from `seed`; some repeat a training item."""
    rows, rng = interactions(), np.random.default_rng(seed)
    items = sorted({item for _, item, _ in rows})
    tests = [(user, rng.choice(items), 1000) for user in dict.fromkeys(user for user, _, _ in rows)]
    return write_dataset(folder, rows=rows + tests)


@pytest.mark.parametrize(
    ("model", "combine"),
    [
        ("BPR", False),
        ("SASRec", False),
        *(pytest.param(m, True, marks=pytest.mark.slow) for m in ["BPR", "NeuMF", "LightGCN", "MultiVAE"]),
    ],
)
def test_other_test_items_change_no_group_plan_weight_or_list(model, combine, tmp_path):
    fair = {"train": list(training_methods), "rerank": list(rerankers), "pct": {"tradeoff": [0.1, 0.9]}}
    fair["combine"] = combine
    settings = {"eval_args": LAST_IS_TEST, "valid_metric": "XiUOF@10", "epochs": 2}
    if model == "BPR":
        settings["train_neg_sample_args"] = {"distribution": "popularity"}
    outputs = tmp_path / "a", tmp_path / "b"
    first, second = (
        run(with_test_items(output / "data", seed), output, model, fair, **settings)
        for seed, output in enumerate(outputs)
    )
    assert first.groups == second.groups
    assert first.trials == second.trials
    assert [row.metrics for row in first.rows] != [row.metrics for row in second.rows]

    def same(*paths):
        return len({(output / path).read_bytes() for output, path in zip(outputs, paths, strict=True)}) == 1

    oracle_differs = False
    for one, other in zip(first.rows, second.rows, strict=True):
        if one.reads_test_labels:
            oracle_differs |= not same(one.recommendations, other.recommendations)
        else:
            assert same(one.recommendations, other.recommendations), (one.train, one.rerank)
        if one.rerank == "none":
            assert all(same(one.plans[kind], other.plans[kind]) for kind in one.plans)
            weights = [
                Checkpoint.load(o / r.checkpoint).state["state_dict"]
                for o, r in zip(outputs, (one, other), strict=True)
            ]
            torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert oracle_differs
    assert len(by_method(first)["ii_goot", "none"].plans) >= 2


def test_sampled_validation_does_not_depend_on_test_items(tmp_path):
    def validation(seed):
        settings = {"dataset": "tiny", "data_path": with_test_items(tmp_path / str(seed), seed)}
        (job,) = plan_jobs({**settings, "eval_args": {**LAST_IS_TEST, "mode": "pop10"}})
        return job.load()[0].splits.valid.sampled.toarray()

    assert np.array_equal(validation(0), validation(1))


def test_every_method_ranks_the_same_sampled_candidates(data_path, tmp_path):
    fair = {"train": ["intra"], "rerank": ["pct"]}
    results = run(data_path, tmp_path, ["BPR", "NeuMF"], fair, eval_args={**LAST_IS_TEST, "mode": "uni9"})
    lists = [read(tmp_path, row.recommendations) for row in results.rows]
    assert len({frozenset(zip(one.user_id, one.item_id, strict=True)) for one in lists}) == 1
    assert len(lists[0]) == 60 * 10


def test_a_borrowed_item_can_be_recommended_to_its_borrower(data_path, tmp_path):
    results = run(data_path, tmp_path, fair={"train": ["soft_sharing", "intra"]}, epochs=10, eval_step=0)
    base, soft, intra = results.rows
    splits = plan_jobs({"dataset": "tiny", "data_path": data_path})[0].load()[0].splits
    users, items = splits.history.nonzero()
    owned = pd.DataFrame({"partner_id": splits.user_ids[users], "item_id": splits.item_ids[items]})
    from_partners = read(tmp_path, intra.plans["pairs"]).merge(owned)
    for row, borrowed in [(soft, read(tmp_path, soft.plans["borrowed"])), (intra, from_partners)]:
        with_sharing, without = (
            len(borrowed.merge(read(tmp_path, one.recommendations), on=["user_id", "item_id"]))
            for one in (row, base)
        )
        assert with_sharing > without
