"""What `optimal` says about feasibility and about its distance from the best, against integer programs."""

import numpy as np
import pytest
from scipy.optimize import milp
from scipy.sparse import csr_array, eye_array, kron

import recbole_fair as rf
from recbole_fair.core.exposure import rank_weights


def rerank(scores, rules, k, **options):
    groups = np.arange(scores.shape[1]) % 2
    return rf.rerank(scores, groups, np.zeros((len(scores), 2)), None, "optimal", k, rules=rules, **options)


def best_score(scores, rules, k, whole=True):
    """The optimum, with a choice for each user, item and rank. Unless `whole`, choices may be parts."""
    (n_users, n_items), weights = scores.shape, rank_weights(k)
    each_user = eye_array(n_users)
    rows = [
        (kron(each_user, kron(np.ones((1, n_items)), eye_array(k))), 1, 1),
        (kron(each_user, kron(eye_array(n_items), np.ones((1, k)))), 0, 1),
    ]
    for rule in rules:
        members = csr_array(rule.grouping.membership.matrix(split=False).T)
        if asked := rule.per_list:
            window = np.arange(k)[None] < (asked.within or k)
            rows.append((kron(each_user, kron(members, 1.0 * window)), asked.min, asked.max or k))
        else:
            by_user = kron(members, weights[None] / weights.sum())
            rows.append((kron(np.ones((1, n_users)) / n_users, by_user), rule.low, rule.high))
    values = (scores[:, :, None] * weights).ravel() / n_users
    found = milp(-values, constraints=rows, integrality=whole, bounds=(0, 1), options={"mip_rel_gap": 1e-3})
    return -found.fun


@pytest.mark.parametrize("seed", range(4))
def test_several_list_rules_and_a_share_are_within_one_percent_of_the_optimum(seed):
    random, numbers = np.random.default_rng(seed), np.arange(30)
    brand, kind, is_indie = random.permutation(numbers % 8), random.permutation(numbers % 4), numbers % 5 == 0
    scores = random.random((12, 30)) + random.random(8)[brand] + random.random(4)[kind] - 0.7 * is_indie
    rules = [
        rf.rule(brand, per_list={"max": 1}),
        rf.rule(kind, per_list={"max": 2}),
        rf.rule(is_indie, per_list={"min": 1, "within": 3}),
    ]
    for asked in (rules, [*rules, rf.rule(numbers % 3 == 1, min=0.5)]):
        result, best = rerank(scores, asked, 6), best_score(scores, asked, 6)
        assert result.complies
        assert result.fit.score >= 0.99 * best
        assert result.fit.score + result.gap >= best - 1e-5


def test_lists_crowded_by_a_few_brands_are_filled_from_far_down():
    numbers = np.arange(900)
    brand = np.where(numbers < 600, numbers // 200, numbers // 5)
    scores = np.random.default_rng(0).random((50, 900)) + np.maximum(3 - brand, 0)
    result = rerank(scores, [rf.rule(brand, per_list={"max": 1})], 6)
    for row, found in zip(scores, result.items, strict=True):
        ranking = np.argsort(-row)
        firsts = np.sort(np.unique(brand[ranking], return_index=True)[1])
        assert found.tolist() == ranking[firsts[:6]].tolist()
    assert result.gap < 1e-6


def test_the_gap_bounds_lists_of_all_items_where_one_brand_fills_the_top():
    numbers = np.arange(560)
    brand = np.where(numbers < 260, 0, numbers - 259)
    scores = np.random.default_rng(0).random((20, 560)) + 2 * (brand == 0)
    rules = [rf.rule(brand, max=0.2)]
    result, bound = rerank(scores, rules, 2), best_score(scores, rules, 2, whole=False)
    assert result.complies
    assert result.fit.score >= 0.98 * bound
    assert result.fit.score + result.gap >= bound - 1e-5


@pytest.mark.slow
def test_compatible_rules_over_many_combinations_are_no_conflict():
    random, brand = np.random.default_rng(0), np.arange(1200) % 600
    scores = 0.2 * random.normal(size=(300, 1200)) + random.normal(size=1200)
    assert rerank(scores, [rf.rule(brand, max=0.03), rf.rule(brand < 50, min=0.9)], 5).complies


def small_feasible_problem(seed):
    """The arguments of `rerank`, with bounds drawn around lists that are known."""
    random = np.random.default_rng(seed)
    n_users, n_items, k = (int(random.choice(sizes)) for sizes in ([4, 16, 50], [12, 24], [1, 2, 3, 5]))
    groupings = [random.permutation(n_items) % count for count in (random.choice([2, 3, 6]), 4)]
    scores = random.normal(size=(n_users, n_items)) + sum(random.normal(size=6)[one] for one in groupings)
    traffic = random.pareto(0.8, n_users) + 0.01 if random.random() < 0.5 else np.ones(n_users)
    known = np.array([random.permutation(n_items)[:k] for _ in range(n_users)])
    exposure = np.outer(traffic / traffic.sum(), rank_weights(k) / rank_weights(k).sum())
    room, rules = random.choice([0.001, 0.01, 0.05]), []
    for labels in groupings:
        shares = np.bincount(labels[known].ravel(), exposure.ravel(), labels.max() + 1)
        low, high = (shares - room).clip(min=0), (shares + room).clip(max=1)
        rules.append(rf.rule(labels, **[{"min": low}, {"max": high}, {"min": low, "max": high}][seed % 3]))
    return {
        "scores": np.exp(3 * scores - 30) if seed % 2 else scores,
        "rules": rules,
        "k": k,
        "traffic": traffic,
    }


# Seeds 37, 89 and 157 leave shares 0.001 of room, and the integer program runs out of nodes on them.
@pytest.mark.parametrize(("count", "allowed"), [(6, 0), pytest.param(200, 3, marks=pytest.mark.slow)])
def test_small_feasible_problems_are_not_called_infeasible(count, allowed):
    assert sum(not rerank(**small_feasible_problem(seed)).complies for seed in range(count)) <= allowed


@pytest.fixture
def top_third():
    """Scores for the best 20 of 60 items, of which the last 20 are rarely any."""
    scores = np.random.default_rng(0).normal(size=(400, 60)) - 2 * (np.arange(60) >= 40)
    return np.where(scores >= np.sort(scores)[:, [-20]], scores, -np.inf)


@pytest.mark.parametrize("asked", [{"min": 0.6}, {"per_list": {"min": 2}}])
def test_a_table_with_too_few_candidates_is_told_so(top_third, asked):
    rules = [rf.rule(np.arange(60) >= 40, **asked), rf.rule(np.arange(60) // 5, max=0.3)]
    (conflict,) = rerank(top_third, rules, 5).fit.conflicts
    assert conflict.too_few_candidates
    assert "too few candidates" in conflict.sentence("optimal")
    assert "conflict" not in conflict.sentence("optimal")


def test_rules_that_no_catalogue_could_meet_conflict_however_few_the_candidates(top_third):
    is_early = np.arange(60) < 10
    rules = [rf.rule(is_early, min=0.4, label="floor"), rf.rule(is_early, per_list={"max": 1}, label="cap")]
    floor, cap = rerank(top_third, rules, 5).fit.conflicts
    assert (floor.met, floor.met_alone, floor.too_few_candidates) == (False, True, False)
    assert (cap.rule, cap.met) == ("cap", True)
