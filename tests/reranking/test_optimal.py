"""`optimal` against enumeration and integer programs that share none of its code."""

import itertools
import json

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, linprog, milp

from recbole_fair.core.exposure import rank_weights
from recbole_fair.core.rules import Bounds
from recbole_fair.reranking.api import rerank
from tests.definitions import kl_divergence


def make(seed, n_users, n_items, n_groups):
    """Scores that favour the low groups, and short histories, which repeat and have zeros."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.arange(n_items) % n_groups)
    scores = 3 + rng.normal(size=(n_users, n_items)) - groups / n_groups
    taste = np.linspace(3, 1, n_groups)
    return scores, groups, rng.multinomial(5, taste / taste.sum(), n_users) / 5


def score_of(result):
    return float((np.where(result.items >= 0, result.scores, 0) @ rank_weights(result.items.shape[1])).mean())


def all_lists(scores, mix, history, k, in_full=None):
    """The score, exposure and KL of every ordered choice of k items, for each user."""
    lists, weights = np.array(list(itertools.permutations(range(len(mix)), k))), rank_weights(k)
    both = np.hstack([mix, mix if in_full is None else in_full])
    exposure = np.einsum("k,lkg->lg", weights / weights.sum(), both[lists])
    exposure, pattern = np.unique(exposure.round(13), axis=0, return_inverse=True)
    values = np.full((len(exposure), len(scores)), -np.inf)
    np.maximum.at(values, pattern.ravel(), (scores[:, lists] @ weights).T)
    split, counted = np.hsplit(exposure, 2)
    return values.T, counted, kl_divergence(history[:, None], split[None])


def program(values, exposure, kl, low, high, budget):
    """The greatest mean value, by integer programming."""
    n = len(values)
    constraints = [
        LinearConstraint(np.kron(np.eye(n), np.ones(len(exposure))), 1, 1),
        LinearConstraint(1e3 * np.tile(exposure.T, n), 1e3 * n * low - 1e-6, 1e3 * n * high + 1e-6),
        LinearConstraint(1e3 * kl.ravel(), ub=1e3 * n * budget + 1e-6),
    ]
    return -milp(-values.ravel() / n, constraints=constraints, integrality=1, bounds=(0, 1)).fun


@pytest.mark.parametrize(
    ("seed", "n_users", "n_groups", "k"),
    [(0, 1, 2, 4), (1, 3, 2, 4), (2, 6, 2, 3), (3, 3, 3, 3), (4, 5, 3, 3)],
)
def test_small_cases_match_an_integer_program_and_beat_pct(seed, n_users, n_groups, k):
    scores, groups, history = make(seed, n_users, 9, n_groups)
    pct = rerank(scores, groups, history, np.full(n_groups, 1 / n_groups), "pct", k)
    result = rerank(scores, groups, history, pct.exposure, "optimal", k, max_c_kl=pct.c_kl)
    lists = all_lists(scores, np.eye(n_groups)[groups], history, k)
    best = program(*lists, pct.exposure - 0.00099, pct.exposure + 0.00099, pct.c_kl)
    assert result.feasible
    assert result.c_kl <= pct.c_kl + 1e-9
    assert result.exposure == pytest.approx(pct.exposure, abs=0.001)
    assert score_of(result) >= max(0.995 * best, score_of(pct) - 1e-9)
    assert result.details["score"] == pytest.approx(score_of(result))
    assert score_of(result) + result.gap >= program(*lists, result.exposure, result.exposure, pct.c_kl) - 1e-9


@pytest.mark.parametrize(("seed", "n_users"), [(0, 4), (1, 12), (2, 30)])
def test_overlapping_groups_with_bounds_match_an_integer_program(seed, n_users):
    scores, _, history = make(seed, n_users, 6, 3)
    member = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 0]])
    low, high = np.array([0, 0, 0.35]), np.array([0.4, 1, 1])
    result = rerank(scores, member, history, Bounds(low, high), "optimal", 2, max_c_kl=1.5)
    values, exposure, kl = all_lists(
        scores, member / member.sum(axis=1, keepdims=True), history, 2, in_full=member
    )
    best = program(values, exposure, kl, low, np.where(high < 1, high, 9), 1.5)
    assert np.all((result.exposure >= low - 1e-9) & (result.exposure <= high + 1e-9))
    assert result.c_kl <= 1.5 + 1e-9
    assert 0.995 * best <= score_of(result) <= best * 1.0002
    assert score_of(result) + result.gap >= best - 1e-9


@pytest.mark.parametrize("n_groups", [2, 3])
def test_the_least_budget_and_the_score_match_linear_programs(n_groups):
    scores, groups, history = make(0, 300, 9, n_groups)
    target = np.full(n_groups, 1 / n_groups)
    values, exposure, kl = all_lists(scores, np.eye(n_groups)[groups], history, 3)
    rows = np.vstack([np.kron(np.eye(300), np.ones(len(exposure))), np.tile(exposure.T, 300) / 300])
    shares = {"A_eq": rows, "b_eq": np.append(np.ones(300), target)}
    result = rerank(scores, groups, history, target, "optimal", 3, max_c_kl="least")
    budget = result.details["max_c_kl"]
    assert budget == pytest.approx(linprog(kl.ravel() / 300, **shares).fun + 0.005, abs=0.002)
    best = -linprog(-values.ravel() / 300, [kl.ravel() / 300], [budget], **shares).fun
    assert score_of(result) == pytest.approx(best, rel=0.002 if n_groups == 2 else 0.005)  # local search
    assert score_of(result) + result.gap >= best - 1e-3


@pytest.mark.parametrize(
    ("n_users", "n_groups", "k"), [(5000, 2, 10), (400, 2, 25), (600, 6, 10), (110, 50, 100)]
)
def test_lands_on_the_target_within_the_budget(n_users, n_groups, k):
    scores, groups, history = make(0, n_users, 50 * n_groups, n_groups)
    history[::7] = 0
    scores[::11, 6:] = -np.inf
    scores[5] = -np.inf
    target = np.full(n_groups, 1 / n_groups)
    result = rerank(scores, groups, history, target, "optimal", k, max_c_kl="least")
    assert result.feasible
    assert result.exposure == pytest.approx(target, abs=0.001)
    assert result.c_kl <= result.details["max_c_kl"] + 1e-9
    assert result.details["max_c_kl"] == pytest.approx(result.details["least_c_kl"] + 0.005)
    assert json.loads(json.dumps(result.details, allow_nan=False)) == result.details
    if (n_groups, k) == (2, 10):
        assert result.gap < 3e-4 * score_of(result)


@pytest.mark.parametrize("n_groups", [2, 4])
def test_identical_users_are_split(n_groups):
    scores, groups, history = make(0, 1, 60, n_groups)
    target = np.linspace(1, 2, n_groups) / np.linspace(1, 2, n_groups).sum()
    scores, history = np.tile(scores, (900, 1)), np.tile(history, (900, 1))
    result = rerank(scores, groups, history, target, "optimal", 3, weighting="uniform")
    assert result.exposure == pytest.approx(target, abs=0.001)


def test_bounds_that_hold_leave_the_lists_alone():
    scores, groups, history = make(0, 200, 40, 2)
    scores = scores.round()
    result = rerank(scores, groups, history, Bounds([0, 0.1], [1, 1]), "optimal")
    assert np.array_equal(result.items, np.argsort(-scores, axis=1, kind="stable")[:, :10])
    assert (result.gap, result.prices.tolist()) == (0, [0, 0])
    assert result.details["max_c_kl"] == pytest.approx(result.c_kl)


def test_shares_that_count_as_met_change_no_list():
    inputs = make(0, 200, 40, 2)
    own = rerank(*inputs, None, "none")
    assert np.array_equal(
        rerank(*inputs, own.exposure + np.array([0.005, -0.005]), "optimal").items, own.items
    )


def test_under_its_own_budget_c_kl_does_not_rise_unless_the_target_forces_it():
    inputs = make(0, 500, 60, 2)
    own, mild = rerank(*inputs, None, "none"), rerank(*inputs, [0.55, 0.45], "optimal", max_c_kl="own")
    assert mild.feasible and own.c_kl - 0.01 < mild.c_kl <= own.c_kl + 1e-9
    assert rerank(*inputs, [0.55, 0.45], "optimal", max_c_kl=50).c_kl > own.c_kl
    harsh = rerank(*inputs, [0.2, 0.8], "optimal")
    assert harsh.feasible and own.c_kl < harsh.c_kl <= harsh.details["least_c_kl"] + 0.005 + 1e-9


def test_only_a_bound_that_binds_has_a_price():
    scores, groups, history = make(0, 500, 60, 3)
    result = rerank(
        scores, groups, history, Bounds([0.05, 0.05, 0.4], [0.9, 0.9, 0.9]), "optimal", max_c_kl="own"
    )
    assert 0.4 - 1e-9 <= result.exposure[2] <= 0.401
    assert result.prices[:2].tolist() == [0, 0]
    assert result.prices[2] > 0
    assert result.gap < 1e-4 * score_of(result)


@pytest.mark.parametrize("target", [[1, 0], [0.5, 0, 0.5]])
def test_a_share_of_zero_gets_nothing(target):
    scores, groups, history = make(0, 200, 60, len(target))
    result = rerank(scores, groups, history, target, "optimal")
    assert result.feasible
    assert result.exposure[1] == 0
    assert result.exposure == pytest.approx(target, abs=0.001)


def test_a_budget_out_of_reach_is_flagged_and_the_target_still_met():
    scores, groups, history = make(0, 200, 40, 2)
    result = rerank(scores, groups, history, [0.2, 0.8], "optimal", max_c_kl=0.01)
    assert (result.feasible, result.target_met) == (False, True)
    assert 0.01 < result.c_kl <= result.details["least_c_kl"] + 0.005 + 1e-9


@pytest.mark.parametrize("target", [[0.1, 0.9], Bounds([0, 0.9], [1, 1])])
def test_a_target_out_of_reach_is_flagged_and_approached(target):
    scores, _, history = make(0, 200, 40, 2)
    result = rerank(scores, np.arange(40) < 2, history, target, "optimal")
    assert (result.feasible, result.target_met) == (False, False)
    assert result.exposure[1] == pytest.approx(rank_weights(10)[:2].sum() / rank_weights(10).sum(), abs=1e-3)


def test_the_unit_of_the_scores_does_not_matter():
    scores, groups, history = make(0, 300, 40, 2)
    plain = rerank(scores, groups, history, [0.5, 0.5], "optimal")
    tiny = rerank((scores - 50) * 1e-9, groups, history, [0.5, 0.5], "optimal")
    assert np.mean(plain.items == tiny.items) > 0.98
    assert tiny.prices == pytest.approx(plain.prices * 1e-9, rel=0.02, abs=0)


def test_scale_range_ignores_each_user_s_own_unit():
    scores, groups, history = make(0, 300, 40, 2)
    units = 2.0 ** np.random.default_rng(0).integers(-5, 5, (300, 1))
    lists = {
        scale: [
            rerank(s, groups, history, [0.5, 0.5], "optimal", scale=scale).items
            for s in (scores, scores * units)
        ]
        for scale in ("none", "range")
    }
    assert np.array_equal(*lists["range"])
    assert not np.array_equal(*lists["none"])


def test_a_floor_missed_by_a_little_is_flagged():
    scores, _, history = make(0, 200, 40, 2)
    most = rank_weights(10)[:2].sum() / rank_weights(10).sum()
    assert not rerank(
        scores, np.arange(40) < 2, history, Bounds([0, most + 0.003], [1, 1]), "optimal"
    ).feasible


@pytest.mark.parametrize(
    ("n_users", "low", "high"),
    [
        (500, [0.5, 0.5], [1, 1]),
        (500, [0, 0], [0.3, 0.7]),
        (300, [0.2, 0.3, 0.5], [1, 1, 1]),
        (300, [0, 0, 0], [0.2, 0.3, 0.5]),
    ],
)
def test_bounds_that_sum_to_one_are_exact_shares(n_users, low, high):
    inputs, shares = make(0, n_users, 60, len(low)), low if any(low) else high
    result = rerank(*inputs, Bounds(low, high), "optimal", max_c_kl=50)
    assert result.feasible and result.target_met
    assert result.exposure == pytest.approx(shares, abs=0.001)
    assert score_of(result) == pytest.approx(
        score_of(rerank(*inputs, shares, "optimal", max_c_kl=50)), rel=1e-3
    )


def test_a_floor_finer_than_the_lists_is_kept_strictly():
    # Exposure moves in steps of 1/30 here.
    result = rerank(*make(0, 3, 60, 2), Bounds([0, 0.505], [1, 1]), "optimal", weighting="uniform")
    assert result.feasible and result.exposure[1] == pytest.approx(16 / 30)
