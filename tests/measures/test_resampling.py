"""Intervals and tests for numbers of the whole catalogue."""

from dataclasses import replace

import numpy as np
import pytest

from recbole_fair.core.rules import Rule
from recbole_fair.measures import resampling
from recbole_fair.measures.measuring import measure
from recbole_fair.measures.metric import columns_for, metrics
from tests.measures.test_measures import lists_of

COLUMNS = columns_for(["GroupGini", "MMF", "COV_m", "ItemEntropy"], metrics)


def resampled(lists, folds, columns=COLUMNS):
    """The pseudo-values of each metric, and of a ceiling on every group."""
    groups, measured = lists.policy.groups, measure(lists, columns, [lists.k], None)
    verdict = Rule("cap", groups, np.zeros(len(groups.names)), np.full(len(groups.names), 0.01)).judge(
        lists.reach
    )
    values = measured.metrics | {resampling.rule_key("cap"): verdict.summary.value}
    left_out = resampling.without_each_fold(lists, folds, columns, measured, [verdict])
    return {key: resampling.pseudo_values(values[key], one) for key, one in left_out.items()}


def test_the_quick_way_equals_leaving_the_lists_out():
    rng = np.random.default_rng(0)
    items, traffic = rng.integers(-1, 200, (90, 3)), rng.integers(0, 3, 90).astype(float)
    lists, folds = lists_of(items, np.arange(200) % 4, [3, 2, 1], traffic=traffic), rng.integers(30, size=90)
    measured = measure(lists, COLUMNS, [2, 3], None)
    slow = [replace(column, metric=replace(column.metric, of_reach=False)) for column in COLUMNS]
    for columns in COLUMNS, slow:
        found = resampling.without_each_fold(lists, folds, columns, measured)
        for fold in np.unique(folds):
            rest = lists_of(
                items[folds != fold], np.arange(200) % 4, [3, 2, 1], traffic=traffic[folds != fold]
            )
            expected = measure(rest, COLUMNS, [2, 3], None).metrics
            assert {key: values[fold] for key, values in found.items()} == pytest.approx(expected)
        assert np.isnan(found["mmf@3"][30:]).all()


def test_a_fold_follows_from_the_id_and_ids_in_sequence_spread_evenly():
    def folds(ids):
        text = np.frombuffer("".join(ids).encode(), np.uint8)
        return resampling.folds_of(
            resampling.hashes_of(text, np.append(0, np.cumsum([len(one) for one in ids])))
        )

    ids = list(map(str, range(32_000)))
    assert np.array_equal(folds(ids), folds(ids[::-1])[::-1])
    assert np.ptp(np.bincount(folds(ids), minlength=resampling.FOLDS)) < 200


def simulate(rng, n_users, n_items, n_groups, skew, k=4):
    """Two methods that share each user's first two items, and draw the others alike."""
    chances = np.arange(1, n_items + 1) ** -float(skew)
    first, second = rng.choice(n_items, (2, n_users, k), p=chances / chances.sum())
    second[:, :2] = first[:, :2]
    return [lists_of(items, np.arange(n_items) % n_groups, np.ones(k)) for items in (first, second)]


@pytest.mark.parametrize(("n_users", "n_items", "n_groups", "skew"), [(300, 1000, 20, 1), (100, 80, 4, 0)])
def test_no_effect_raises_few_alarms(n_users, n_items, n_groups, skew):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(60):
        folds = rng.integers(resampling.FOLDS, size=n_users)
        ours, theirs = (resampled(lists, folds) for lists in simulate(rng, n_users, n_items, n_groups, skew))
        tests = [resampling.test({0: ours[key]}, {0: theirs[key]}) for key in ours]
        alarms.append([test is not None and test.p < 0.05 for test in tests])
    assert np.mean(alarms) < 0.05 and np.mean(alarms, axis=0).max() <= 0.1


def test_an_effect_is_found_and_the_estimate_is_the_measured_one():
    rng = np.random.default_rng(0)
    skewed, even = (simulate(rng, 400, 1000, 20, skew)[0] for skew in (1.3, 0.3))
    folds = rng.integers(resampling.FOLDS, size=400)
    ours, theirs = resampled(even, folds), resampled(skewed, folds)
    p_values = {key: resampling.test({0: ours[key]}, {0: theirs[key]}).p for key in ours}
    assert max(p_values.values()) < 0.01, p_values
    assert ours["cov_m@4"].mean() == pytest.approx(metrics["cov_m"].function(even))
    assert resampling.margin({0: ours["cov_m@4"], 1: ours["cov_m@4"]}) == pytest.approx(
        resampling.margin({0: ours["cov_m@4"]})
    )
