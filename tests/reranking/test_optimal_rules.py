"""`optimal` under several rules. What it calls met is counted again from the lists."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.sparse import csr_array, eye, kron

from recbole_fair.core.exposure import Membership, rank_weights
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.core.rules import Bounds, Rule
from recbole_fair.core.scores import DenseScores, SparseScores
from recbole_fair.reranking.api import rerank, rule
from recbole_fair.reranking.building import ScoredSplit
from recbole_fair.reranking.methods.optimal import OptimalOptions
from recbole_fair.reranking.solving import solve
from tests.reranking.cases import BUMPY, Batched, make_case


def popular(users, items, seed=0):
    """Scores that favour the low items for everyone, two groups, and histories."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(users, items)) - 4 * np.arange(items) / items
    return scores, np.arange(items) % 2, rng.multinomial(4, [0.5, 0.5], users) / 4


def item_exposure(result, n_items, weights=None, traffic=None):
    weights = rank_weights(result.items.shape[1]) if weights is None else np.array(weights)
    traffic = np.ones(len(result.items)) if traffic is None else traffic
    exposure = np.zeros(n_items)
    for row, visits in zip(result.items, traffic, strict=True):
        exposure[row[row >= 0]] += visits * weights[row >= 0] / weights[row >= 0].sum()
    return exposure / exposure.sum()


def test_rules_on_three_groupings_match_a_linear_program_with_traffic_and_measured_weights():
    scores, groups, history = popular(400, 8)
    weights, traffic = np.array(BUMPY[:2]), np.random.default_rng(1).integers(1, 6, 400)
    late, brands = np.arange(8) >= 5, np.array([0, 0, 1, 2, 1, 3, 3, 2])
    options = {"traffic": traffic, "weighting": weights, "max_c_kl": 50}
    rules = [rule(late, min=0.3), rule(brands, max=0.3)]
    result = rerank(scores, groups, history, Bounds([0, 0.55], [1, 1]), "optimal", 2, rules=rules, **options)

    limited = np.vstack([-1.0 * late, -1.0 * groups, np.eye(4)[brands].T])
    limits = np.array([-0.3, -0.55, 0.3, 0.3, 0.3, 0.3])
    assert result.feasible and np.all(limited @ item_exposure(result, 8, weights, traffic) <= limits + 1e-9)
    lists = np.array(list(itertools.permutations(range(8), 2)))
    by_user = np.kron(traffic / traffic.sum(), limited[:, lists] @ weights / weights.sum())
    one_each = kron(eye(400), np.ones((1, len(lists))))
    best = -linprog(-(scores[:, lists] @ weights).ravel() / 400, by_user, limits, one_each, np.ones(400)).fun
    assert best - 0.005 <= (result.scores @ weights).mean() <= best + 1e-9
    assert result.details["score"] + result.gap >= best - 1e-6
    assert json.loads(json.dumps(result.details, allow_nan=False)) == result.details


@pytest.mark.parametrize(("low", "high"), [(0.0005, 1), (0, 0.0013), (0.0005, 0.002)])
def test_a_bound_on_each_of_many_providers_reaches_past_the_best_candidates(low, high):
    scores, groups, history = popular(600, 2000)
    scores[:, 1500:] -= 3  # in nobody's best 200
    providers = np.arange(2000) // 2
    result = rerank(scores, groups, history, None, "optimal", rules=[rule(providers, min=low, max=high)])
    shares = np.bincount(providers, item_exposure(result, 2000))
    assert result.feasible and low - 1e-9 <= shares.min() and shares.max() <= high + 1e-9
    assert result.c_kl <= rerank(scores, groups, history, None, "none").c_kl + 1e-9


def test_thousands_of_main_groups_with_a_sparse_history():
    scores = popular(400, 3000)[0]
    groups = Grouping.numbered(Membership.from_labels(np.arange(3000), 3000))
    history = csr_array((np.ones(400), (np.arange(400), scores.argmax(axis=1))), shape=scores.shape)
    policy = Policy(groups, rank_weights(10)).with_target(
        Rule("target", groups, np.zeros(3000), np.full(3000, 0.002))
    )
    result = solve("optimal", OptimalOptions(), policy, ScoredSplit(DenseScores(scores), Audience(history)))
    assert result.feasible and item_exposure(result, 3000).max() <= 0.002 + 1e-9


def test_two_floors_that_only_items_in_both_groups_can_meet():
    scores, groups, history = popular(300, 2000)
    first, second = np.arange(2000) % 4 < 2, np.arange(2000) % 5 == 0
    scores[:, first & second] -= 6
    rules = [rule(first, min=0.9), rule(second, min=0.9)]
    exposure = item_exposure(rerank(scores, groups, history, None, "optimal", rules=rules), 2000)
    assert min(exposure[first].sum(), exposure[second].sum()) >= 0.9 - 1e-9


@pytest.mark.parametrize("share", [0.5, 1])
def test_coverage_leaves_the_target_and_the_calibration_as_they_were(share):
    scores, groups, history = popular(400, 1000)
    scores[::2, 900:] = -1e9  # masks, deeper than any candidate
    about = np.arange(1000) >= 400
    plain = rerank(scores, groups, history, [0.3, 0.7], "optimal")
    result = rerank(scores, groups, history, [0.3, 0.7], "optimal", rules=[rule(about, coverage=share)])
    shown = [np.isin(np.flatnonzero(about), each.items).mean() for each in (plain, result)]
    assert result.feasible and shown[0] < share == shown[1]
    assert result.exposure == pytest.approx([0.3, 0.7], abs=0.001)
    assert result.c_kl <= result.details["max_c_kl"] + 1e-9
    assert result.scores.min() > -100


def test_coverage_and_a_ceiling_on_each_brand_hold_together():
    scores, groups, history = popular(200, 1200)
    brands = np.arange(1200) // 4
    rules = [rule(np.ones(1200, bool), coverage=1), rule(brands, max=0.006)]
    exposure = item_exposure(rerank(scores, groups, history, None, "optimal", rules=rules), 1200)
    assert exposure.min() > 0 and np.bincount(brands, exposure).max() <= 0.006 + 1e-9


@pytest.mark.parametrize("source", [lambda s: Batched(s, 7), lambda s: SparseScores(csr_array(s))])
def test_the_source_of_the_scores_does_not_matter(source):
    case = make_case(users=60, items=300)
    policy = Policy(case.policy().groups, rank_weights(10), (rule(np.ones(300, bool), coverage=1),))
    whole, parts = (
        solve("optimal", OptimalOptions(), policy, case.scored(scores))
        for scores in (None, source(case.scores))
    )
    assert whole.feasible and np.array_equal(whole.items, parts.items)


def test_rules_that_cannot_hold_together_are_named_and_the_others_kept():
    scores, groups, history = popular(400, 90)
    third = np.arange(90) // 30
    rules = [rule(third == 1, min=0.6, label="B"), rule(third == 2, min=0.6, label="C")]
    result = rerank(scores, groups, history, Bounds([0, 0.6], [1, 1]), "optimal", rules=rules)
    conflicts, shares = result.details["conflicts"], np.bincount(third, item_exposure(result, 90))
    assert not result.feasible and result.target_met
    assert [(each["rule"], each["met_alone"]) for each in conflicts] == [("B", True), ("C", True)]
    assert [each["reached"] for each in conflicts] == pytest.approx(shares[1:])
    assert [each["alone"] for each in conflicts] == pytest.approx([0.6, 0.6], abs=0.002)
    assert shares[0] < 0.002


def test_a_rule_that_is_only_in_the_way_is_said_to_be_met():
    scores, groups, history = popular(400, 90)
    fifth = np.arange(90) % 5 == 0
    rules = [rule(fifth, min=0.6), rule(fifth, max=0.3)]
    result = rerank(scores, groups, history, None, "optimal", rules=rules)
    assert [each["met"] for each in result.details["conflicts"]] == [False, True]
    assert item_exposure(result, 90)[fifth].sum() <= 0.3


def test_a_rule_out_of_reach_is_named_alone():
    scores, groups, history = popular(400, 90)
    rules = [rule(np.arange(90) == 89, min=0.5, label="one item"), rule(np.arange(90) < 9, max=0.1)]
    result = rerank(scores, groups, history, None, "optimal", rules=rules)
    (conflict,), top_rank = result.details["conflicts"], 1 / rank_weights(10).sum()
    assert (conflict["rule"], conflict["met_alone"], result.rules[1].met) == ("one item", False, True)
    assert (conflict["reached"], conflict["alone"]) == pytest.approx((top_rank, top_rank), abs=0.001)


def test_a_rule_on_many_groups_is_told_by_its_worst_group_when_alone_too():
    scores, groups, history = popular(400, 90)
    brands = np.arange(90) // 10
    rules = [rule(brands, max=0.2, label="brands"), rule(brands == 8, min=0.5)]
    conflicts = rerank(scores, groups, history, None, "optimal", rules=rules).details["conflicts"]
    assert (conflicts[0]["rule"], conflicts[0]["alone"]) == ("brands", pytest.approx(0.2, abs=0.002))


def test_coverage_is_made_up_from_items_that_may_be_shown():
    scores, groups, history = popular(400, 500)
    banned = np.arange(500) % 5 == 0
    rules = [rule(banned, max=0), rule(np.ones(500, bool), coverage=0.7)]
    shown = item_exposure(rerank(scores, groups, history, None, "optimal", rules=rules), 500) > 0
    assert shown.mean() >= 0.7 and not shown[banned].any()


@pytest.mark.slow
def test_ceilings_out_of_reach_are_levelled_and_a_floor_beside_them_holds():
    scores, groups, history = popular(600, 300)
    scores[:200, 12:] = -np.inf  # these users have three brands only
    brands, late = np.arange(300) // 4, np.arange(300) >= 150
    rules = [rule(brands, max=0.015), rule(late, min=0.3)]
    exposure = item_exposure(rerank(scores, groups, history, None, "optimal", rules=rules), 300)
    assert np.bincount(brands, exposure).max() == pytest.approx(1 / 9, abs=0.003)
    assert exposure[late].sum() >= 0.3 - 1e-9


def test_a_floor_holds_beside_coverage_that_is_out_of_reach():
    scores, groups, history = popular(310, 800)
    early = np.arange(800) < 40
    rules = [rule(np.ones(800, bool), coverage=1), rule(early, min=0.5)]
    result = rerank(scores, groups, history, None, "optimal", 2, rules=rules)
    assert not result.feasible and item_exposure(result, 800)[early].sum() >= 0.5 - 1e-9


def test_another_target_does_not_score_again():
    case = make_case(users=60, items=300)
    policy = replace(case.policy(), all_rules=(case.policy().target, rule(np.ones(300, bool), coverage=0.9)))
    split = case.scored(Batched(case.scores, 7))
    for target in (policy.target, None):
        assert solve("optimal", OptimalOptions(), policy.with_target(target), split).feasible
        assert split.scores.passes == 2
