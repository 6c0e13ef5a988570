"""Who pays under `optimal`: the even cost, rules on users' loss, and the default budget for C_KL."""

import itertools
import json
import logging

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.sparse import eye, kron

from recbole_fair.core.exposure import rank_weights
from recbole_fair.core.rules import Bounds
from recbole_fair.errors import InputError
from recbole_fair.reranking.api import rerank, rule
from recbole_fair.reranking.hit_chance import request_chances
from tests.definitions import kl_divergence

FLOOR = Bounds([0, 0.5], [1, 1])


def uneven(n_users, n_items=60, seed=0):
    """Positive scores that neglect group 1, and grow with a user's quartile of activity."""
    rng = np.random.default_rng(seed)
    groups, quartile = np.arange(n_items) % 2, np.arange(n_users) % 4
    scores = np.exp(0.4 * rng.normal(size=(n_users, n_items)) - 0.8 * groups) * 1.6 ** quartile[:, None]
    return (scores, groups, rng.multinomial(5, [0.6, 0.4], n_users) / 5), quartile


def losses(values, result, labels):
    """What each group loses of Σ attention × value, counted again from the lists."""
    weights = rank_weights(result.items.shape[1])
    own = -np.sort(-values, axis=1)[:, : len(weights)] @ weights
    kept = np.take_along_axis(values, result.items, axis=1) @ weights
    return 1 - np.bincount(labels, kept) / np.bincount(labels, own)


def linear_program(scores, groups, history, labels, k, budget, ceilings=None):
    """Over mixtures of all lists under `FLOOR`: the most value within `ceilings`, or the least worst loss."""
    n, weights = len(scores), rank_weights(k)
    lists = np.array(list(itertools.permutations(range(len(groups)), k)))
    values, share = scores[:, lists] @ weights, groups[lists] @ weights / weights.sum()
    kl = kl_divergence(history[:, None], np.column_stack([1 - share, share])[None])
    members = np.eye(labels.max() + 1)[labels].T
    kept = (members[:, :, None] * values).reshape(len(members), -1) / (members @ values.max(axis=1))[:, None]
    # The last variable is a loss that every group is allowed on top of its ceiling.
    rows = np.vstack([-np.tile(share, n) / n, kl.ravel() / n, -kept])
    rows = np.column_stack([rows, [0, 0, *-np.ones(len(members))]])
    one_each = np.column_stack([kron(eye(n), np.ones((1, len(lists)))).toarray(), np.zeros(n)])
    if ceilings is None:
        aim, ceilings, extra = np.append(np.zeros(values.size), 1), np.zeros(len(members)), 1
    else:
        aim, extra = np.append(-values.ravel() / n, 0), 0
    bounds = [(0, 1)] * values.size + [(0, extra)]
    return abs(linprog(aim, rows, [-0.5, budget, *(ceilings - 1)], one_each, np.ones(n), bounds).fun)


@pytest.mark.parametrize(
    ("n_users", "budget", "within"), [(200, 50, 0.002), (200, 1.5, 0.004), (24, 50, 0.01)]
)
def test_a_rule_on_users_matches_a_linear_program(n_users, budget, within):
    inputs, quartile = uneven(n_users, 6)
    options = {"cost": "least_total", "max_c_kl": budget}
    unruled = losses(inputs[0], rerank(*inputs, FLOOR, "optimal", 2, **options), quartile)
    ceiling = (unruled.max() + unruled.mean()) / 2
    result = rerank(*inputs, FLOOR, "optimal", 2, rules=[rule(users=quartile, max_loss=ceiling)], **options)

    best, lost = linear_program(*inputs, quartile, 2, budget, np.full(4, ceiling)), result.rules[0].values
    value = (result.scores @ rank_weights(2)).mean()
    assert result.complies and result.c_kl <= budget + 1e-9 and result.exposure[1] >= 0.5 - 1e-9
    assert lost == pytest.approx(losses(inputs[0], result, quartile)) and lost.max() <= ceiling + 1e-9
    assert (1 - within) * best <= value <= best + 1e-9 <= value + result.gap + 1e-6
    assert json.loads(json.dumps(result.details, allow_nan=False)) == result.details


def test_the_even_cost_comes_near_the_least_worst_loss_of_a_linear_program():
    inputs, quartile = uneven(200, 6)
    result = rerank(*inputs, FLOOR, "optimal", 2, history_length=quartile + 1, max_c_kl=50)
    least = linear_program(*inputs, quartile, 2, 50)
    assert least - 1e-9 <= losses(inputs[0], result, quartile).max() <= least + 0.015


@pytest.mark.parametrize("n_users", [400, 6000])  # the latter on a sample
def test_quartiles_and_user_groups_lose_like_shares(n_users):
    (scores, groups, history), quartile = uneven(n_users)
    country = np.arange(n_users) // 4 % 3
    scores[country == 2] *= 0.4
    even, plain = (
        rerank(
            scores, groups, history, FLOOR, "optimal", history_length=quartile, user_groups=country, cost=cost
        )
        for cost in ("even", "least_total")
    )
    assert even.complies and (even.fit.cost, plain.fit.cost) == ("even", "least_total")
    for labels, fitted in zip((quartile, country), even.fit.group_weights, strict=True):
        assert np.ptp(losses(scores, even, labels)) < 0.03 < 0.08 < np.ptp(losses(scores, plain, labels))
        assert fitted.losses == pytest.approx(losses(scores, even, labels), abs=1e-5)
    assert even.fit.group_weights[0].longest == [0, 1, 2, 3]


def test_the_fit_has_the_weights_at_which_the_lists_are_best():
    (scores, groups, history), quartile = uneven(400)
    guarded = np.arange(400) < 100
    options = {"history_length": quartile, "rules": [rule(users=guarded, max_loss=0.03)]}
    result = rerank(scores, groups, 0 * history, FLOOR, "optimal", **options)
    by_activity, by_rule = (np.array(one.weights) for one in result.fit.group_weights)
    weights = 1 + by_activity[quartile] + by_rule[1 - guarded]
    worth = weights[:, None] * scores + result.prices[groups] / rank_weights(10).sum()
    assert by_rule[0] > 0 == by_rule[1]
    assert np.mean(np.argsort(-worth)[:, :10] == result.items) > 0.95


def test_a_group_that_cannot_be_helped_leaves_the_others_even():
    (scores, groups, history), quartile = uneven(800)
    stuck, banned = np.arange(800) < 12, np.arange(60) >= 48
    scores[np.ix_(stuck, ~banned)] /= 20
    options = {"history_length": quartile, "rules": [rule(banned, max=0)], "max_c_kl": "own"}
    told, untold = (
        rerank(scores, groups, history, FLOOR, "optimal", user_groups=labels, **options)
        for labels in (stuck, None)
    )
    assert told.complies and losses(scores, told, stuck)[1] > 0.8
    assert losses(scores, told, quartile) == pytest.approx(losses(scores, untold, quartile), abs=0.01)


def test_a_target_that_is_met_changes_no_list():
    inputs, quartile = uneven(200)
    options = {"history_length": quartile, "rules": [rule(users=quartile, max_loss=0)]}
    result = rerank(*inputs, Bounds([0.5, 0], [1, 1]), "optimal", **options)
    assert result.complies and np.array_equal(result.items, np.argsort(-inputs[0])[:, :10])


@pytest.mark.parametrize("n_users", [12, 1000])
def test_a_loss_of_zero_leaves_those_users_their_own_lists(n_users):
    inputs, quartile = uneven(n_users)
    result = rerank(*inputs, FLOOR, "optimal", rules=[rule(users=quartile == 0, max_loss=0)])
    assert result.complies and np.array_equal(result.items[::4], np.argsort(-inputs[0])[::4, :10])


def test_a_rule_on_users_is_named_in_a_conflict():
    inputs, quartile = uneven(400)
    result = rerank(*inputs, FLOOR, "optimal", rules=[rule(users=quartile, max_loss=0.01, label="users")])
    assert not result.feasible
    assert [(one.rule, one.met_alone) for one in result.fit.conflicts] == [("target", True), ("users", True)]


@pytest.mark.parametrize(("method", "k"), [("optimal", 10), ("optimal", 3), ("pct", 3), ("none", 10)])
def test_with_validation_every_method_is_judged_on_the_same_expected_hits(method, k):
    (scores, groups, history), quartile = uneven(600)
    scores = np.log(scores)
    chosen = (
        scores - scores.mean(axis=1, keepdims=True) + np.random.default_rng(1).gumbel(size=scores.shape) > 3
    )
    options = {"validation": (scores, chosen), "history_length": quartile}
    options["rules"] = [rule(users=quartile == 0, max_loss=0.05)]
    result = rerank(scores, groups, history, [0.5, 0.5], method, k, **options)
    chance = rerank(scores, groups, history, [0.5, 0.5], "optimal", k, **options).fit.hit_chance
    values = [
        request_chances(row, chance.coefficients, float(n)) for row, n in zip(scores, quartile, strict=True)
    ]
    lost = losses(np.array(values), result, quartile)[0]
    assert result.rules[0].values[0] == pytest.approx(lost, abs=1e-9)
    assert result.rules[0].met is (method != "pct")


def test_labels_of_users_go_by_index_and_leave_the_unlabelled_alone():
    (scores, groups, history), quartile = uneven(200)
    names = pd.Series(np.array(["a", "b", "b", None])[quartile], index=[f"u{user}" for user in range(200)])
    ruled = [rule(users=names[::-1], max_loss=[0.02, 0.2])]
    result = rerank(pd.DataFrame(scores, names.index), groups, history, FLOOR, "optimal", rules=ruled)
    lost = losses(scores, result, np.array([0, 1, 1, 2])[quartile])
    assert result.complies and result.rules[0].values == pytest.approx(lost)
    assert lost[0] == pytest.approx(0.02, abs=0.002) and result.rules[0].summary.groups == 2


def test_signed_scores_or_no_groups_keep_the_plain_aim_and_say_so(caplog):
    (scores, groups, history), quartile = uneven(200)
    signed = np.where(scores < np.quantile(scores, 0.2, axis=1, keepdims=True), -scores, scores)
    for given, lengths, cause in [(signed, quartile, "negative"), (scores, None, "no groups")]:
        caplog.clear()
        with caplog.at_level(logging.INFO, "recbole_fair"):
            even, plain = (
                rerank(given, groups, history, FLOOR, "optimal", history_length=lengths, cost=cost)
                for cost in ("even", "least_total")
            )
        assert even.fit.cost == "least_total" and np.array_equal(even.items, plain.items)
        assert caplog.text.count("kept the plain aim") == 1 and cause in caplog.text
    with pytest.raises(InputError, match="some scores are negative"):
        rerank(signed, groups, history, FLOOR, "optimal", rules=[rule(users=quartile, max_loss=0.1)])


def test_groups_that_signed_scores_leave_unguarded_get_a_warning(caplog):
    (scores, groups, history), quartile = uneven(200)
    with caplog.at_level(logging.WARNING, "recbole_fair"):
        rerank(scores - np.median(scores), groups, history, FLOOR, "optimal", user_groups=quartile)
    assert "kept the plain aim" in caplog.text


def test_a_mask_is_no_negative_score():
    (scores, groups, history), quartile = uneven(200)
    scores[:, :5] = -1e9
    assert rerank(scores, groups, history, FLOOR, "optimal", history_length=quartile).fit.cost == "even"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"users": [0, 1]}, "takes `users` and `max_loss`"),
        ({"users": [0, 1], "max_loss": 0.1, "min": 0.2}, "nothing about items"),
        ({"users": [0, 1], "max_loss": 2}, "share under 1"),
        ({"users": [False, False], "max_loss": 0.1}, "about no user"),
        ({"users": [0, 1], "max_loss": 0.1}, "has 2 users"),
    ],
)
def test_a_faulty_rule_on_users_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        rerank(*uneven(8)[0], FLOOR, "optimal", rules=[rule(**given)])


@pytest.mark.parametrize("n_users", [500, 6000])
def test_the_default_budget_is_tight_at_next_to_no_cost(n_users):
    inputs, _ = uneven(n_users)
    own, loose, tight = (
        rerank(*inputs, FLOOR, method, **options)
        for method, options in [("none", {}), ("optimal", {"max_c_kl": "own"}), ("optimal", {})]
    )
    own_value, loose_value, value = ((one.scores @ rank_weights(10)).mean() for one in (own, loose, tight))
    assert tight.complies and tight.c_kl < loose.c_kl / 2
    assert tight.fit.max_c_kl == pytest.approx(tight.c_kl)
    assert loose_value - value < 0.07 * (own_value - loose_value)
    assert tight.gap < 1e-3 * value
