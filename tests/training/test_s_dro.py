from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch

from recbole_fair.core.exposure import Membership
from recbole_fair.core.grouping import Grouping
from recbole_fair.plugin.training.hooked_loss import HookedLoss
from recbole_fair.plugin.training.s_dro import RobustLoss, SDROOptions
from tests.training.rig import rig
from tests.training.zoo import small_settings


@pytest.mark.parametrize(
    ("names", "advantaged", "first_curve"),
    [(None, None, "advantaged"), (("rest", "active"), 1, "advantaged"), (("a", "b", "c", "d"), None, "a")],
)
def test_training_follows_the_definition(tiny, names, advantaged, first_curve):
    sgd = {"learner": "sgd", "learning_rate": 2.0, "train_neg_sample_args": {"sample_num": 2}}
    run = rig(tiny, "BPR", **sgd)
    mask = run.context.advantaged
    labels = np.arange(len(mask)) % 4 if first_curve == "a" else (~mask).astype(int)
    given = np.append(-1, (labels if first_curve == "a" else 1 - labels)[1:])
    groups = names and Grouping("", names, Membership.from_labels(given, len(names)), advantaged=advantaged)
    options = SDROOptions(step_size=3.0, smoothing=0.5)
    run.trainer.use_method("s_dro", options, replace(run.context, user_groups=groups))
    run.fit()

    plain, count = rig(tiny, "BPR", **sgd), labels.max() + 1
    running, weights, curve = np.zeros(count), np.full(count, 1 / count), []
    for _ in range(2):
        for batch in plain.loader:
            of_row = torch.from_numpy(labels)[batch["user_id"]]
            losses = {g: plain.model.calculate_loss(batch[of_row == g]) for g in of_row.unique().tolist()}
            for group, loss in losses.items():
                running[group] = 0.5 * running[group] + 0.5 * loss.item()
            weights = weights * np.exp(3.0 * running)
            weights /= weights.sum()
            plain.model.zero_grad()
            sum(weights[group] * loss for group, loss in losses.items()).backward()
            plain.trainer.optimizer.step()
        curve.append(weights[0])
    assert run.trainer.curves[f"{first_curve}_weight"] == pytest.approx(curve, rel=1e-4)
    torch.testing.assert_close(run.weights(), plain.weights())


def test_an_absent_group_keeps_its_running_loss(tiny):
    weights = RobustLoss(rig(tiny).context, SDROOptions(step_size=1, smoothing=0.5))
    weights.update(torch.tensor([2.0, 4.0]).double(), torch.tensor([True, True]))
    weights.update(torch.tensor([np.nan, 4.0]).double(), torch.tensor([False, True]))
    assert weights.running.tolist() == [1, 3]
    assert weights.readings()["advantaged_weight"] == pytest.approx(1 / (1 + np.exp(3)))


@pytest.mark.parametrize(
    ("model", "settings"),
    [("MultiDAE", {"dropout_prob": 0.0, "mlp_hidden_size": [8]}), ("ENMF", {"dropout_prob": 0.0})],
)
def test_whole_users_are_compared_per_interaction(tiny, model, settings):
    settings = {"epochs": 1, "reg_weight": 0.0, **settings}
    run, start = rig(tiny, model, "s_dro", {"smoothing": 1}, **settings).fit(), rig(tiny, model, **settings)
    expected = []
    for members in (start.context.advantaged, start.context.disadvantaged):
        users = np.flatnonzero(members)
        loss = start.model.calculate_loss({"user_id": torch.tensor(users)}).item()
        expected.append(loss * (1 if model == "ENMF" else len(users)) / start.context.history[users].sum())
    assert run.trainer._recipe.objective.running.tolist() == pytest.approx(expected, rel=1e-4)


def test_a_lopsided_weight_is_announced_once(tiny, caplog):
    weights = RobustLoss(rig(tiny).context, SDROOptions(step_size=1, smoothing=1))
    for expected in (0, 0, 1, 1):  # the weights are 0.88, 0.98, 0.998, ...
        weights.update(torch.tensor([0.0, 2.0]).double(), torch.tensor([True, True]))
        assert caplog.text.count("over 0.99 of the weight on the disadvantaged") == expected


@pytest.mark.parametrize(
    ("model", "column", "nothing"), [("BERT4Rec", "MASK_INDEX", 0), ("DIEN", "ITEM_SEQ_LEN", 1)]
)
@pytest.mark.parametrize("whole_batch", [False, True])
def test_rows_that_carry_no_loss_are_absent(tiny, model, column, nothing, whole_batch):
    run = rig(tiny, model, "s_dro", **small_settings(model) | {"train_batch_size": 256})
    batch = next(iter(run.loader))
    advantaged = torch.from_numpy(run.context.advantaged)[batch["user_id"]]
    assert advantaged.any()
    batch[getattr(run.model, column)][advantaged | whole_batch] = nothing
    with ExitStack() as stack:
        HookedLoss(run.model, run.trainer._adapter, run.trainer._recipe, run.loader, None, False).install(
            stack
        )
        loss = run.model.calculate_loss(batch)
    loss.backward()
    assert all(p.grad.isfinite().all() for p in run.model.parameters() if p.grad is not None)
    assert loss == 0 if whole_batch else loss > 0
    assert (run.trainer._recipe.objective.running != 0).tolist() == [False, not whole_batch]


def test_annealing_counts_steps_not_groups(tiny):
    run = rig(tiny, "MultiVAE", "s_dro", train_batch_size=16).fit()
    assert run.model.update == 2 * len(run.loader)
