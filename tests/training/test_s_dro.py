import numpy as np
import pytest
import torch

from recbole_fair.plugin.training.s_dro import GroupWeights, SDROOptions
from tests.training.rig import rig


def test_training_follows_the_definition(tiny):
    sgd = {"learner": "sgd", "learning_rate": 2.0, "train_neg_sample_args": {"sample_num": 2}}
    run = rig(tiny, "BPR", "s_dro", {"step_size": 3.0, "smoothing": 0.5}, **sgd).fit()

    plain = rig(tiny, "BPR", **sgd)
    running, weights, curve = np.zeros(2), np.full(2, 0.5), []
    for _ in range(2):
        for batch in plain.loader:
            advantaged = torch.from_numpy(plain.context.advantaged)[batch["user_id"]]
            losses = {
                group: plain.model.calculate_loss(batch[rows])
                for group, rows in enumerate([advantaged, ~advantaged])
                if rows.any()
            }
            for group, loss in losses.items():
                running[group] = 0.5 * running[group] + 0.5 * loss.item()
            weights = weights * np.exp(3.0 * running)
            weights /= weights.sum()
            plain.model.zero_grad()
            sum(weights[group] * loss for group, loss in losses.items()).backward()
            plain.trainer.optimizer.step()
        curve.append(weights[0])
    assert run.trainer.curves["advantaged_weight"] == pytest.approx(curve, rel=1e-4)
    torch.testing.assert_close(run.weights(), plain.weights())


def test_an_absent_group_keeps_its_running_loss(tiny):
    weights = GroupWeights(rig(tiny).context, SDROOptions(step_size=1, smoothing=0.5))
    weights.update(torch.tensor([2.0, 4.0]).double(), torch.tensor([True, True]))
    weights.update(torch.tensor([np.nan, 4.0]).double(), torch.tensor([False, True]))
    assert weights.running.tolist() == [1, 3]
    assert weights.readings()["advantaged_weight"] == pytest.approx(1 / (1 + np.exp(3)))


def test_a_summed_loss_is_compared_per_user(tiny):
    # Nine in ten users are disadvantaged, but the advantaged have more items, and so the larger mean loss.
    settings = {"loss_type": "MSE", "out_activation": "relu", "reg_weight_1": 1.0, "epochs": 1}
    run = rig(tiny, "CDAE", "s_dro", {"step_size": 0.01, "smoothing": 1}, **settings).fit()
    assert run.trainer.curves["advantaged_weight"][0] > 0.5


def test_annealing_counts_steps_not_groups(tiny):
    run = rig(tiny, "MultiVAE", "s_dro", train_batch_size=16).fit()
    assert run.model.update == 2 * len(run.loader)
