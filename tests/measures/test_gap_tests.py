import numpy as np
import pytest
from scipy import stats

from recbole_fair.measures.gap_tests import spread_change, xi_uof, xi_uof_change
from recbole_fair.measures.measuring import GroupMeans
from recbole_fair.measures.significance import GroupedLists

PAIR = np.array([1.0, -1])


def grouped(*sizes, seeds=1):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return GroupedLists([np.arange(len(groups))] * seeds, [groups] * seeds, len(sizes))


def samples(*sizes):
    rng = np.random.default_rng(0)
    return [rng.normal(0.1 * place, 1 + place, size) for place, size in enumerate(sizes)]


def test_two_groups_give_welchs_test():
    a, b = samples(30, 80)
    found = grouped(30, 80).means(np.append(a, b)).contrast(PAIR)
    expected = stats.ttest_ind(a, b, equal_var=False)
    assert found.p == pytest.approx(expected.pvalue)
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx(
        expected.confidence_interval()
    )


def test_more_groups_give_welchs_analysis_of_variance():
    parts = samples(60, 80, 45, 140)
    k, n = len(parts), np.array([len(part) for part in parts])
    means, w = np.array([part.mean() for part in parts]), n / [part.var(ddof=1) for part in parts]
    h = ((1 - w / w.sum()) ** 2 / (n - 1)).sum()
    f = w @ (means - w @ means / w.sum()) ** 2 / (k - 1) / (1 + 2 * (k - 2) / (k**2 - 1) * h)
    spread = grouped(*n).means(np.concatenate(parts)).spread(np.arange(k))
    assert spread.p == pytest.approx(stats.f.sf(f, k - 1, (k**2 - 1) / 3 / h))
    assert spread.mean == pytest.approx(np.ptp(means))


def test_a_change_of_the_gap_is_welchs_test_on_each_users_difference():
    lists, (a, b) = grouped(30, 80), samples(30, 80)
    before = np.random.default_rng(1).normal(size=110) + 9 * (lists.groups == 0)
    found = spread_change(lists.means(before + np.append(a, b)), lists.means(before), np.arange(2))
    assert found.mean == pytest.approx(a.mean() - b.mean())
    assert found.p == pytest.approx(stats.ttest_ind(a, b, equal_var=False).pvalue)


def test_repeating_a_seed_or_a_list_adds_no_evidence():
    values, users, groups = np.concatenate(samples(30, 80)), np.arange(110), grouped(30, 80).groups
    once = grouped(30, 80).means(values).contrast(PAIR)
    by_seed = grouped(30, 80, seeds=3).means(np.tile(values, 3))
    by_list = GroupedLists([users.repeat(4)], [groups.repeat(4)], 2).means(values.repeat(4))
    for found in by_seed.contrast(PAIR), by_list.contrast(PAIR):
        assert (found.p, found.margin, found.users) == pytest.approx((once.p, once.margin, 110))


def test_a_user_in_both_groups_is_paired_with_themself():
    a, noise = samples(500, 500)
    b, users = a + noise / 10, np.arange(500)
    found = GroupedLists([users, users], [users * 0, users * 0 + 1], 2).means(np.append(a, b)).contrast(PAIR)
    assert found.p == pytest.approx(stats.ttest_rel(a, b).pvalue, rel=0.02)


@pytest.mark.filterwarnings("error")
def test_a_few_alike_users_prove_nothing():
    assert grouped(2, 2).means(np.array([0.5, 0.5, 0.1, 0.1])).contrast(PAIR).p > 0.1
    assert grouped(1, 1, 1).means(np.array([1.0, 0, 0])).spread(np.arange(3)).p > 0.1
    assert grouped(3, 3, 3).means(np.zeros(9)).spread(np.arange(3)).p == 1
    # Ten users without a hit are to be expected where one user in twenty has one.
    assert grouped(10, 2000).means(np.append(np.zeros(10), np.arange(2000) % 20 == 0)).contrast(PAIR).p > 0.3


@pytest.mark.parametrize("gains", [(0, 0), (-0.1, 0.05), (0.1, 0.1), (-0.1, 0.5), (0.1, 0.5)])
def test_xi_uof_is_the_tables(gains):
    lists = grouped(40, 160)
    before = np.random.default_rng(0).random(200) + 0.3 * (lists.groups == 0)
    after = before + np.array(gains)[lists.groups]
    old, new = (GroupMeans.of(x, lists.groups == 0).xi_uof(before[:40].mean()) for x in (before, after))
    base, ours = lists.means(before), lists.means(after)
    assert xi_uof(ours, base).mean == pytest.approx(new)
    assert xi_uof_change(ours, base, base).mean == pytest.approx(new - old)


def ndcg_like(rng, chance):
    """Mostly zeros, as accuracy is."""
    return (rng.random(len(chance)) < chance) / np.log2(rng.integers(2, 12, len(chance)))


@pytest.mark.parametrize(
    ("sizes", "lists_each", "seeds", "fewest"),
    [
        ((150, 250), 3, 2, 0.025),
        ((25, 475), 1, 1, 0),
        pytest.param((300, 500), 1, 1, 0.025, marks=pytest.mark.slow),
        pytest.param((150,) * 20, 1, 1, 0, marks=pytest.mark.slow),
    ],
)
def test_false_alarms_stay_near_the_level(sizes, lists_each, seeds, fewest):
    """No group differs from another, and the method changes lists but not their quality."""
    rng, runs, among = np.random.default_rng(0), 400, np.arange(len(sizes))
    users = np.repeat(np.arange(sum(sizes)), rng.integers(1, 2 * lists_each, sum(sizes)))
    lists = GroupedLists([users] * seeds, [grouped(*sizes).groups[users]] * seeds, len(sizes))
    found = []
    for _ in range(runs):
        chance = np.tile(rng.beta(0.5, 2.5, sum(sizes))[users], seeds)
        before = ndcg_like(rng, chance)
        after = np.where(rng.random(len(chance)) < 0.5, before, ndcg_like(rng, chance))
        base, ours = lists.means(before), lists.means(after)
        tests = [base.spread(among), (ours - base).spread(among), spread_change(ours, base, among)]
        tests += [xi_uof(ours, base), xi_uof_change(ours, base, base)] if len(sizes) == 2 else []
        found.append([test.p < 0.05 for test in tests] + [tests[0].mean > tests[0].margin])
    rates = np.mean(found, axis=0)
    assert rates.max() < 0.08
    assert rates[:2].min() >= fewest


def test_the_interval_of_xi_uof_covers_the_truth():
    rng, lists = np.random.default_rng(0), grouped(200, 600)
    chance = np.array([0.4, 0.2])[lists.groups]
    covered = []
    for _ in range(300):
        base, ours = (lists.means((rng.random(800) < chance + gain) * 1.0) for gain in (0, 0.05))
        found = xi_uof(ours, base)
        covered.append(abs(found.mean - 0.75 * 0.15) <= found.margin)
    assert 0.92 < np.mean(covered) < 0.995
