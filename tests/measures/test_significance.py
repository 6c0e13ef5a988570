import numpy as np
import pytest
from scipy import stats

from recbole_fair.measures.significance import (
    Difference,
    GroupedLists,
    correct,
    margin,
    normal_test,
    paired_test,
)


def clustered(by_seed, users):
    return paired_test(np.concatenate(by_seed), GroupedLists(users))


def test_one_seed_gives_the_ordinary_paired_test():
    a, b = np.random.default_rng(0).random((2, 40))
    found, expected = paired_test(a - b), stats.ttest_rel(a, b)
    assert found.p == pytest.approx(expected.pvalue)
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx(
        expected.confidence_interval()
    )


def test_repeating_a_seed_or_a_row_adds_no_evidence():
    values, users = np.random.default_rng(0).normal(0.2, 1, 30), np.arange(30)
    once = paired_test(values)
    by_seed = clustered([values, values[::-1]], [users, users[::-1]])
    for found in by_seed, clustered([values.repeat(3)], [users.repeat(3)]):
        assert (found.p, found.margin, found.users) == pytest.approx((once.p, once.margin, 30))


def test_unequal_rows_keep_the_mean_of_the_table():
    first, second = np.array([1, 0, 0, np.nan]), np.array([1.0, 0.5])
    found = clustered([first, second], [np.array([0, 1, 1, 2]), np.array([0, 3])])
    assert (found.users, found.mean) == pytest.approx((3, (1 / 3 + 3 / 4) / 2))


def test_false_alarms_stay_near_the_level_when_users_recur():
    rng, alarms = np.random.default_rng(1), 0
    users = np.repeat(np.arange(150), rng.integers(1, 6, 150))
    for _ in range(400):
        taste = rng.normal(size=150)[users]
        seeds = [taste + rng.normal(0, 0.3, len(users)) for _ in range(3)]
        alarms += clustered(seeds, [users] * 3).p < 0.05
    assert 8 <= alarms <= 34


@pytest.mark.filterwarnings("error")
def test_degenerate_samples():
    assert paired_test(np.zeros(5)).p == 1
    assert paired_test(np.full(5, 1e-17)).p == 1
    assert paired_test(np.full(50, 0.1)).p > 0
    assert paired_test(np.ones(1)) is None
    assert paired_test(np.full(3, np.nan)) is None
    assert paired_test(np.zeros(0)) is None
    assert np.isnan(margin(np.ones(1)))


@pytest.mark.parametrize("differences", [[0.1, 0.1], [0.1, 0.1000001], [0.3] * 5, [0.2, 0.21, 0.2, 0.19]])
def test_a_few_alike_users_prove_no_more_than_their_signs(differences):
    found = paired_test(np.array(differences))
    assert found.p == pytest.approx(stats.binomtest(0, len(differences)).pvalue)
    assert found.margin != 0


@pytest.mark.parametrize(
    ("by_seed", "sign"), [([], 1), ([1, 1, -1], 1), ([3, -1, -1], 0), ([2, -1], 0), ([1, 0, 0], 0)]
)
def test_no_sign_unless_most_seeds_agree(by_seed, sign):
    assert Difference(0.3, 0.1, 1e-9, 100, by_seed, adjusted_p=1e-8).sign == sign


def test_interval_of_three_seeds():
    assert margin(np.array([1.0, 2, 3])) == pytest.approx(4.302653 / np.sqrt(3))


def corrected(*p_values):
    tests = [Difference(1, 0.1, p, 100) for p in p_values]
    correct(tests)
    return tests


def test_adjustment():
    assert corrected() == []
    assert corrected(0.03)[0].adjusted_p == 0.03
    found = [test.adjusted_p for test in corrected(0.04, 0.01, 0.9)]
    assert found == pytest.approx([0.04 * 1.5 * 11 / 6, 0.01 * 3 * 11 / 6, 1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("infinite", [[np.inf], [np.inf, -np.inf]])
def test_a_test_without_a_p_value_is_no_part_of_its_family(infinite):
    broken, family = paired_test(np.append(np.zeros(199), infinite)), corrected(0.5, 0.001)
    expected = [test.adjusted_p for test in family]
    correct([broken, *family])
    assert [test.adjusted_p for test in family] == expected
    assert [test.sign for test in (broken, *family)] == [0, 0, 1]


def test_an_estimate_whose_interval_ends_at_zero_has_a_p_of_five_percent():
    assert normal_test(-0.3, 0.3).p == pytest.approx(0.05)
    assert normal_test(0.3, 0.0).p == 1
