"""Caps and floors in each list, against trying every list."""

from itertools import permutations

import numpy as np
import pytest

import recbole_fair as rf
from recbole_fair.core.exposure import rank_weights
from recbole_fair.reranking.methods.optimal.list_rules import ListRules, broken_counters, keep_list_rules
from recbole_fair.reranking.methods.optimal.lists import best_list


def counts_of(lists, rule):
    """Lists × bounded groups: the items of each that count for the rule. -1 is an empty rank."""
    member = np.vstack([rule.grouping.membership.matrix(split=False).toarray(), np.zeros(len(rule.low))])
    return member[np.asarray(lists)[:, : rule.per_list.within]].sum(axis=1)[:, rule.bounded]


def over_and_lacking(lists, rules):
    over = lacking = np.zeros(len(lists))
    for rule in rules:
        counts, asked = counts_of(lists, rule), rule.per_list
        over = over + (counts > (np.inf if asked.max is None else asked.max)).sum(axis=1)
        lacking = lacking + (asked.min - counts).clip(min=0).sum(axis=1)
    return over, lacking


def every_list(n_items, k):
    lengths = range(k, -1, -1)
    return np.array([[*one, *[-1] * (k - n)] for n in lengths for one in permutations(range(n_items), n)])


def standing(lists, worth, weights, rules):
    """How the kernel compares lists: by what the floors lack, then by length, then by value."""
    over, lacking = over_and_lacking(lists, rules)
    value = np.append(worth, 0)[lists] @ weights
    return np.column_stack([np.where(over, -np.inf, -lacking), (lists >= 0).sum(axis=1), value])


def served(worth, rules, weights, shown=(), groups=None, history=(0.0,), kl_weight=0.0):
    groups = np.zeros((len(worth), 1), np.int32) if groups is None else groups.astype(np.int32)[:, None]
    request = groups, np.array(history), kl_weight, weights
    items, shown = np.arange(len(worth), dtype=np.int32), np.array(shown, np.int32)
    free = best_list(worth, *request, None)
    chosen = keep_list_rules(free, worth, items, shown, ListRules.of(rules), *request)
    return np.pad(chosen, (0, len(weights) - len(chosen)), constant_values=-1)


def random_rule(random, n_items, k):
    within = [None, None, int(random.integers(1, k + 1))][random.integers(3)]
    kind = random.integers(5)
    if kind == 0:
        mask = np.arange(n_items) == random.integers(n_items)
        least = int(random.integers(1, min(within or k, 2) + 1))
        return rf.rule(mask | (random.random(n_items) < 0.3), per_list={"min": least, "within": within})
    if kind == 1:
        overlapping = np.vstack([np.ones(3), random.random((n_items - 1, 3)) < 0.4])
        return rf.rule(overlapping, per_list={"max": int(random.integers(1, 3)), "within": within})
    labels = random.permutation(n_items) % random.integers(2, 6)
    least = int(kind == 2 and labels.max() < (within or k))
    return rf.rule(labels, per_list={"min": least, "max": int(random.integers(1, 3)), "within": within})


@pytest.mark.parametrize("n_rules", [1, 2, 3])
def test_a_list_is_the_best_of_all_that_keep_the_rules(n_rules):
    random, n_items, k = np.random.default_rng(n_rules), 8, 4
    lists, weights = every_list(n_items, k), rank_weights(k)
    for _ in range(300):
        worth, rules = random.normal(size=n_items), [random_rule(random, n_items, k) for _ in range(n_rules)]
        best = max(standing(lists, worth, weights, rules).tolist())
        assert standing(served(worth, rules, weights)[None], worth, weights, rules)[0] == pytest.approx(best)


def test_attention_that_does_not_fall_gets_the_best_items_where_it_is_highest():
    worth, weights = np.array([5.0, 4, 3, 2, 1]), np.array([0.2, 1, 0.5])
    assert served(worth, [rf.rule([0, 0, 1, 1, 2], per_list={"max": 1})], weights).tolist() == [4, 0, 2]


def test_under_a_weight_on_kl_lists_are_near_the_best():
    random, n_items, k = np.random.default_rng(0), 9, 4
    lists, weights, losses = np.array(list(permutations(range(n_items), k))), rank_weights(k), []
    for _ in range(200):
        worth, groups = random.random(n_items), random.permutation(n_items) % 3
        history, kl_weight = random.dirichlet(np.ones(3)), 10 ** random.uniform(-2, 0.5)
        rules = [rf.rule(random.permutation(n_items) % 4, per_list={"max": int(random.integers(1, 3))})]
        chosen = served(worth, rules, weights, (), groups, history, kl_weight)
        tried = np.vstack([chosen, lists[over_and_lacking(lists, rules)[0] == 0]])
        mix = np.einsum("lkg,k->lg", np.eye(3)[groups[tried]], weights / weights.sum()).clip(min=1e-6)
        aims = worth[tried] @ weights + kl_weight * np.log(mix) @ history
        assert not over_and_lacking(tried, rules)[0].any()
        losses.append((aims.max() - aims[0]) / (worth[tried[0]] @ weights))
    assert np.mean(losses) < 0.01


def test_a_later_page_goes_on_from_the_ranks_and_counts_of_the_earlier_ones():
    brand, is_ad, is_indie = np.arange(8) // 3, np.isin(np.arange(8), [0, 3]), np.arange(8) == 7
    rules = [
        rf.rule(brand, per_list={"max": 2}),
        rf.rule(is_ad, per_list={"max": 1, "within": 3}),
        rf.rule(is_indie, per_list={"min": 1, "within": 3}),
    ]
    worth = np.array([-np.inf, -np.inf, 6, 5, 4, 3, 2, 1])
    page = served(worth, rules, np.array([0.5, 0.4, 0.3]), shown=[0, 1])
    assert page.tolist() == [7, 3, 4]

    tables, shown = ListRules.of(rules), np.array([0, 1], np.int32)
    assert not len(broken_counters(page, shown, tables))
    assert tables.rule[broken_counters(np.array([3, 2], np.int32), shown, tables)].tolist() == [1, 0, 2]


def rerank(scores, rules, k, history=None, **options):
    history = np.zeros((len(scores), 2)) if history is None else history
    groups = np.arange(scores.shape[1]) % 2
    return rf.rerank(scores, groups, history, None, "optimal", k, rules=rules, **options)


def test_a_batch_with_caps_on_one_grouping_matches_brute_force():
    random = np.random.default_rng(0)
    scores, rules = random.normal(size=(40, 9)), [rf.rule(np.arange(9) // 3, per_list={"max": 2})]
    result, lists = rerank(scores, rules, 5), np.array(list(permutations(range(9), 5)))
    allowed = lists[over_and_lacking(lists, rules)[0] == 0]
    assert np.array_equal(result.items, allowed[(scores[:, allowed] @ rank_weights(5)).argmax(axis=1)])
    assert result.complies
    assert result.gap == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("n_users", [30, 400])
def test_list_rules_hold_with_shares_users_coverage_and_a_budget(n_users):
    random, numbers = np.random.default_rng(1), np.arange(120)
    brand, is_indie, is_out = numbers // 10, numbers % 7 == 3, numbers % 11 == 0
    scores = np.exp(0.3 * (random.normal(size=(n_users, 120)) + 2 * (brand == 0) - is_indie - numbers % 2))
    in_lists = [rf.rule(brand, per_list={"max": 2}), rf.rule(is_indie, per_list={"min": 1, "within": 3})]
    others = [
        rf.rule(numbers % 2 == 1, min=0.45),
        rf.rule(brand, max=0.15),
        rf.rule(is_out, max=0),
        rf.rule(~is_out, coverage=0.8),
        rf.rule(users=np.arange(n_users) % 3, max_loss=0.3),
    ]
    history = random.dirichlet([2, 2], n_users)
    result = rerank(scores, in_lists + others, 8, history, max_c_kl=0.03)
    assert result.items.min() >= 0
    assert not np.any(over_and_lacking(result.items, in_lists))
    assert not is_out[result.items].any()
    assert result.c_kl <= 0.03
    assert result.complies


def test_without_the_candidates_a_list_is_short_or_misses_its_floor_and_is_counted(caplog):
    scores = np.array([[6.0, 5, 4, 3, 2, 1]] * 4)
    scores[0, 3:] = scores[1, 5] = -np.inf
    rules = [
        rf.rule([0, 0, 0, 1, 1, 2], per_list={"max": 2}),
        rf.rule(np.arange(6) == 5, per_list={"min": 1, "within": 1}),
    ]
    result = rerank(scores, rules, 3)
    assert result.items.tolist() == [[0, 1, -1], [0, 1, 3], [5, 0, 1], [5, 0, 1]]
    assert [verdict.summary.value for verdict in result.rules] == [0, 0.5]
    assert (result.fit.short_lists, result.complies) == (1, False)
    assert result.fit.score == pytest.approx(np.mean(result.scores.clip(min=0) @ rank_weights(3)))
    assert "left short" in caplog.text


def test_a_floor_is_never_filled_with_a_banned_item():
    rules = [rf.rule(np.arange(4) == 3, per_list={"min": 1}), rf.rule(np.arange(4) >= 2, max=0)]
    assert rerank(np.array([[1.0, 2, 3, 4]]), rules, 3).items.tolist() == [[1, 0, -1]]


def test_any_rerankers_lists_are_judged_by_the_share_that_break_the_rule():
    scores = np.array([[4.0, 3, 2, 1], [1, 2, 3, 4], [4, 1, 3, 2], [4, 3, 1, 2]])
    rule = rf.rule([0, 0, 1, 1], per_list={"max": 1}, label="one of each")
    (verdict,) = rf.rerank(scores, [0, 1, 0, 1], np.zeros((4, 2)), None, "none", 2, rules=[rule]).rules
    assert verdict.values.tolist() == [0.5, 0.25]
    assert verdict.summary.value == 0.75
    assert (
        verdict.summary.sentence
        == "“one of each” is MISSED: 75.0% of the lists break it, most often with “0”."
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"per_list": {}}, "give `max`"),
        ({"per_list": {"max": 0.2}}, "per_list.max"),
        ({"per_list": {"max": True}}, "whole number"),
        ({"per_list": {"min": 3, "max": 2}}, "above"),
        ({"per_list": {"min": 2, "within": 1}}, "do not fit"),
        ({"per_list": {"most": 2}}, "Unknown key"),
        ({"per_list": 2}, "block of keys"),
        ({"per_list": {"max": 2}, "max": 0.5}, "a rule of its own"),
        ({"per_list": {"min": 1}}, "needs 4 ranks"),
    ],
)
def test_a_list_rule_that_means_nothing_is_refused(arguments, message):
    with pytest.raises(rf.InputError, match=message):
        rerank(np.ones((1, 4)), [rf.rule(np.arange(4), **arguments)], 2)


def test_lists_that_keep_the_rules_stay_as_they_are_even_among_ties():
    result = rerank(np.ones((3, 8)), [rf.rule(np.arange(8) % 4, per_list={"max": 1})], 3)
    assert result.items.tolist() == [[0, 1, 2]] * 3


@pytest.mark.parametrize("by", [None, np.arange(100) % 2])
def test_a_ban_leaves_a_list_short_rather_than_fill_it(by):
    numbers = np.arange(60)
    is_out, brands = numbers % 7 == 0, numbers // 6
    scores = np.random.default_rng(0).normal(size=(100, 60)) + (brands == 0)
    scores[:5, ~is_out] = -np.inf
    scores[5, 4:] = -np.inf
    rules = [rf.rule(is_out, max=0, by=by), rf.rule(brands, max=0.12, by=by)]
    out = rf.rerank(scores, numbers % 2, np.zeros((100, 2)), [0.4, 0.6], "optimal", rules=rules)
    assert not is_out[out.items[out.items >= 0]].any()
    assert out.slots.lengths.tolist() == [0] * 5 + [3] + [10] * 94
    assert out.complies and out.fit.short_lists == 6
