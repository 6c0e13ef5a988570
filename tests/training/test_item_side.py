"""`ips`, `pop_reg` and `fair_dual` against their definitions, and plain functions as losses."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch.nn import functional

from recbole_fair.core.rules import Rule
from recbole_fair.errors import InputError
from recbole_fair.plugin.training import Recipe, training_methods
from recbole_fair.plugin.training.fair_dual import FairDualOptions, GroupPrices
from recbole_fair.plugin.training.hooked_loss import HookedLoss
from recbole_fair.plugin.training.ips import IpsOptions, inverse_propensities
from tests.training.rig import rig
from tests.training.zoo import small_settings

SGD = {"learner": "sgd", "learning_rate": 1.0}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attn_dropout_prob": 0.0}


def hooked_losses(run, batch, times=1):
    with ExitStack() as stack:
        HookedLoss(run.model, run.trainer._adapter, run.trainer._recipe, run.loader, None, False).install(
            stack
        )
        return [run.model.calculate_loss(batch).item() for _ in range(times)]


def ips_weights(run):
    counts = run.context.history.toarray().sum(axis=0)
    return torch.tensor(1 / np.maximum(counts / counts.max(), 0.01), dtype=torch.float32)


def test_propensities_of_a_worked_example(tiny):
    context = rig(tiny).context
    counts, groups = context.history.toarray().sum(axis=0), context.item_groups.membership.labels
    by_item = inverse_propensities(IpsOptions(power=0.5, floor=0.3), context)
    assert by_item == pytest.approx([1 / max((count / counts.max()) ** 0.5, 0.3) for count in counts])
    totals = np.array([counts[groups == group].sum() for group in range(3)])
    by_group = inverse_propensities(IpsOptions(power=1, by="group"), context)
    assert by_group[1:] == pytest.approx((totals.max() / totals)[groups[1:]])


@pytest.mark.parametrize(("model", "copies"), [("BPR", 2), ("NeuMF", 3)])
def test_ips_draws_each_row_its_weights_worth(tiny, model, copies):
    run = rig(tiny, model, "ips", {"power": 1}, train_neg_sample_args={"sample_num": 2})
    batch = next(iter(run.loader))
    count, seen = len(batch) // copies, run.watch()
    batch["row"] = torch.arange(len(batch))
    hooked_losses(run, batch, 200)
    weights = ips_weights(run)[batch["item_id"][:count]]
    due = (weights / weights.mean()).repeat(copies)
    drawn = torch.stack([rows["row"].bincount(minlength=len(batch)) for rows in seen]).float()
    assert ((drawn - due).abs() < 1).all()
    torch.testing.assert_close(drawn.mean(dim=0), due, atol=0.12, rtol=0)


def test_ips_weighs_each_masked_item_of_bert4rec(tiny):
    run = rig(tiny, "BERT4Rec", "ips", {"power": 1}, mask_ratio=0.5, train_batch_size=16)
    batch, seen = next(iter(run.loader)), []
    run.model.calculate_loss = lambda rows: seen.append(rows) or torch.zeros(())
    hooked_losses(run, batch, 300)
    targets = [rows[run.model.POS_ITEMS][rows[run.model.MASK_INDEX] > 0] for rows in [batch, *seen]]
    due = targets[0].bincount(minlength=run.model.n_items) * ips_weights(run)
    drawn = torch.cat(targets[1:]).bincount(minlength=run.model.n_items)
    torch.testing.assert_close(drawn / drawn.sum(), due / due.sum(), atol=0.01, rtol=0)


@pytest.mark.parametrize("model", ["MultiDAE", "CDAE", "ENMF"])
def test_ips_weighs_the_items_of_whole_users_exactly(tiny, model):
    settings = {"dropout_prob": 0.0, "corruption_ratio": 0.0, "mlp_hidden_size": [8]}
    run = rig(tiny, model, "ips", {"power": 1}, **settings)
    batch = next(iter(run.loader))
    users = batch["user_id"]
    own = torch.tensor(run.context.history.toarray())[users]
    extra = own * (ips_weights(run) / (own * ips_weights(run)).sum() * own.sum() - 1)
    if model == "MultiDAE":
        added = -(run.model.forward(own).log_softmax(1) * extra).sum() / len(users)
    elif model == "CDAE":
        added = -(functional.logsigmoid(run.model.forward(own, users)) * extra).sum()
    else:
        added = ((1 - run.model.full_sort_predict(batch).view_as(own)).square() * extra).sum()
    plain = run.model.calculate_loss(batch).item()
    assert hooked_losses(run, batch)[0] - plain == pytest.approx(added.item(), rel=0.02, abs=1e-3)


@pytest.mark.parametrize("method", ["ips", "pop_reg", "fair_dual"])
@pytest.mark.parametrize("model", ["BPR", "MultiVAE"])
def test_the_first_value_of_a_knob_trains_as_base_does(tiny, model, method):
    knob = training_methods[method].knob
    run = rig(tiny, model, method, {knob.option: knob.values[0]}).fit()
    torch.testing.assert_close(run.weights(), rig(tiny, model).fit().weights())


def test_pop_reg_follows_its_definition(tiny):
    run, plain = rig(tiny, "BPR", "pop_reg", {"weight": 3}, **SGD).fit(), rig(tiny, "BPR", **SGD)
    counts = torch.tensor(plain.context.history.sum(axis=0))
    for _ in range(2):
        for batch in plain.loader:
            pair = torch.stack([plain.model.predict(batch), counts[batch["item_id"]]])
            plain.model.zero_grad()
            (plain.model.calculate_loss(batch) + 3 * torch.corrcoef(pair)[0, 1] ** 2).backward()
            plain.trainer.optimizer.step()
    torch.testing.assert_close(run.weights(), plain.weights(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("NeuMF", {}),
        ("FM", {"load_col": {"inter": ["user_id", "item_id", "timestamp"]}, "threshold": {"timestamp": 3}}),
        ("SASRec", NO_DROPOUT),
        ("MultiDAE", {"dropout_prob": 0.0, "mlp_hidden_size": [8]}),
        ("ENMF", {"dropout_prob": 0.0}),
    ],
)
def test_positives_are_the_liked_rows_with_the_models_own_scores(tiny, model, settings):
    run, found = rig(tiny, model, **settings), []
    run.trainer._recipe = Recipe(terms=lambda step: found.extend(step.positives()) or torch.zeros(()))
    batch = next(iter(run.loader))
    hooked_losses(run, batch)
    if "item_id" not in batch:
        rows, items = torch.tensor(run.context.history.toarray())[batch["user_id"]].nonzero().T
        batch = {"user_id": batch["user_id"][rows], "item_id": items}
    elif "label" in batch:
        assert 0 < batch["label"].sum() < len(batch)
        batch = batch[batch["label"] > 0]
    assert torch.equal(found[0], batch["item_id"]) and found[1].requires_grad
    torch.testing.assert_close(found[1], run.model.predict(batch))


@pytest.mark.parametrize(("model", "method"), [("SGL", "pop_reg"), ("LightGCN", "fair_dual")])
def test_no_embeddings_of_a_training_step_are_left_for_evaluation(tiny, model, method):
    run = rig(tiny, model, method, **small_settings(model)).fit()
    assert run.model.restore_user_e is None and run.model.training


def test_prices_follow_the_dual_step():
    random, due = np.random.default_rng(0), np.array([0.5, 0.3, 0.15, 0.05])
    prices = GroupPrices(due, FairDualOptions(fairness=0.4, step_size=24, momentum=0.3))
    worth, drift, sums = np.zeros(4), np.zeros(4), []
    limits = {"bounds": [(None, 0)] * 4, "constraints": {"type": "ineq", "fun": lambda y: y.sum() + 0.4}}
    for _ in range(16):
        shown = random.dirichlet([6, 1, 1, 0.3])
        prices.update(shown, 1 / 8)
        drift = 0.3 * (due - shown) + 0.7 * drift
        free = worth - 24 * 0.4 / 8 / 4 * drift / due
        worth = minimize(lambda y, free=free: ((y - free) ** 2).sum(), worth, tol=1e-13, **limits).x
        assert prices.values == pytest.approx(worth / due, abs=1e-4)
        sums.append(worth.sum())
    assert min(sums) == pytest.approx(-0.4) and sums[0] > -0.39


@pytest.mark.parametrize("model", ["BPR", "NeuMF"])  # NeuMF scores pair by pair
def test_fair_dual_counts_the_groups_in_unseen_top_lists(tiny, model):
    run = rig(tiny, model, "fair_dual", {"k": 3, "sampled_users": 1})
    objective, shown = run.trainer._recipe.objective, []
    objective.learners, objective.prices.update = np.array([7]), lambda shares, _: shown.append(shares)
    hooked_losses(run, next(iter(run.loader)))
    items = torch.arange(1, run.model.n_items)
    scores = run.model.predict({"user_id": torch.full_like(items, 7), "item_id": items}).detach().numpy()
    best = 1 + np.argsort(run.context.history.toarray()[7, 1:] * 1e9 - scores)[:3]
    assert shown[0] == pytest.approx(
        np.bincount(run.context.item_groups.membership.labels[best], None, 3) / 3
    )


@pytest.mark.parametrize("favoured", [0, 2])
def test_fair_dual_moves_exposure_to_the_group_that_the_target_favours(tiny, favoured):
    def share(fairness):
        run = rig(tiny, epochs=6, learning_rate=0.05)
        groups = run.context.item_groups
        target = Rule.of_shares("target", groups, np.where(np.arange(3) == favoured, 0.8, 0.1))
        options = FairDualOptions(fairness=fairness, step_size=3)
        run.trainer.use_method("fair_dual", options, replace(run.context, target=target))
        scores = run.fit().model.full_sort_predict({"user_id": torch.arange(1, 61)}).view(60, -1)[:, 1:]
        return np.mean(groups.membership.labels[1 + scores.topk(5).indices.numpy()] == favoured)

    assert share(3) > share(0) + 0.1


def test_plain_functions_are_losses(tiny):
    def shrink(step):
        return step.model.item_embedding.weight.square().mean()

    run = rig(tiny, **SGD)
    run.trainer._recipe = Recipe(
        terms=[shrink, lambda step: shrink(step)[None]], objective=lambda step: step.loss(step.batch)
    )
    run.fit()
    plain = rig(tiny, **SGD)
    for _ in range(2):
        for batch in plain.loader:
            plain.model.zero_grad()
            (plain.model.calculate_loss(batch) + 2 * shrink(plain)).backward()
            plain.trainer.optimizer.step()
    torch.testing.assert_close(run.weights(), plain.weights())
    assert set(run.trainer.curves) == {"loss", "shrink", "term_2"}


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda step: step.positives()[1], r"shape \[128\]"),
        (lambda step: None, "returned None"),
        (3, "a function"),
    ],
)
def test_a_loss_that_is_not_one_number_is_refused(tiny, term, message):
    run = rig(tiny)
    with pytest.raises(InputError, match=message):
        run.trainer._recipe = Recipe(terms=[term])
        run.fit()
