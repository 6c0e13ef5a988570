import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

from recbole_fair.core.exposure import Membership, rank_weights
from recbole_fair.core.grouping import UNLABELLED, Grouping
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.core.rules import Rule
from recbole_fair.core.slots import Slots
from recbole_fair.measures.lists import Lists
from recbole_fair.measures.measuring import GroupMeans, measure
from recbole_fair.measures.metric import columns_for, metrics
from tests.definitions import kl_divergence

UOF_TABLE = Path(__file__).parents[3] / "shared" / "reference" / "uof-table.csv"


def lists_of(items, labels, weights, history=None, relevant=None, ranking=None, target=None, **audience):
    items, labels = np.array(items), np.array(labels)
    groups = Grouping.numbered(Membership.from_labels(labels, labels.max() + 1), minority=1)
    history = np.zeros((len(items), len(groups.names))) if history is None else np.array(history)
    return Lists(
        Slots.of(items),
        Policy(groups, np.array(weights, float)).with_target(target and target(groups)),
        Audience(history, **audience),
        None if relevant is None else csr_array(np.array(relevant, bool)),
        None if ranking is None else Slots.of(ranking),
    )


def value(name, lists):
    return metrics[name.lower()].function(lists)


def test_worked_example():
    # Items 0 and 1 are in group 0; items 2, 3 and 4 in group 1. The last user has no history.
    lists = lists_of(
        [[0, 2], [3, -1], [0, 1]], [0, 0, 1, 1, 1], [3, 1], [[0.5, 0.5], [0, 1], [0, 0]],
        [[0, 0, 1, 0, 1], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]],
    )  # fmt: skip
    second = 1 / np.log2(3)
    assert value("NDCG", lists) == pytest.approx([second / (1 + second), 1, 0])
    assert value("Recall", lists) == pytest.approx([0.5, 1, 0])
    assert value("E_m", lists) == pytest.approx([0.25, 1, 0])
    assert value("COV_m", lists) == pytest.approx(2 / 3)
    assert value("COV_m", lists.prefix(1)) == pytest.approx(1 / 3)
    for name, first in [
        ("C_KL", 0.5 * np.log(0.5 / 0.75) + 0.5 * np.log(0.5 / 0.25)),
        ("C_KL_Eq9", 0.75 * np.log(0.75 / 0.5) + 0.25 * np.log(0.25 / 0.5)),
        ("Hellinger", np.sqrt(1 - np.sqrt(0.375) - np.sqrt(0.125))),
    ]:
        assert value(name, lists) == pytest.approx([first, 0, np.nan], nan_ok=True)


def test_provider_metrics_on_a_worked_example():
    # Exposure is 5/8, 3/8 and 0, for groups with 1/4, 1/4 and 1/2 of the catalogue.
    def ceiling(groups):
        return Rule("", groups, np.array([0, 0, 0.05]), np.array([0.5, 1, 1]))

    lists = lists_of([[0, 1], [1, 0]], [0, 1, 2, 2], [3, 1], target=ceiling, traffic=np.array([3.0, 1.0]))
    assert value("E_m", lists).mean() == pytest.approx(3 / 8)
    assert value("GroupGini", lists) == pytest.approx(2 * 5 / 8 / 3)
    assert value("GroupEntropy", lists) == pytest.approx(-5 / 8 * np.log2(5 / 8) - 3 / 8 * np.log2(3 / 8))
    assert value("MMF", lists) == value("MinMaxRatio", lists) == 0
    assert value("TargetDistance", lists) == pytest.approx(1 / 8)

    lists = lists_of([[0, 1], [2, 0]], [0, 1, 2, 2], [3, 1])  # 4/8, 1/8 and 3/8
    assert value("MMF", lists) == pytest.approx(0.5)
    assert value("MinMaxRatio", lists) == pytest.approx(0.25)


def test_a_gap_in_the_ranks_stays_and_a_repeated_item_is_one_hit():
    lists = lists_of([[0, -1, 1, 1]], [0, 1], [8, 4, 2, 1], relevant=[[0, 1]])
    assert value("E_m", lists) == pytest.approx([3 / 11])
    assert [value(name, lists)[0] for name in ("NDCG", "Recall", "MRR")] == pytest.approx([0.5, 1, 1 / 3])


@pytest.mark.parametrize("seed", range(5))
def test_sparse_metrics_match_slow_definitions(seed):
    rng, k, n_items, n_groups = np.random.default_rng(seed), 4, 12, 5
    labels, weights = np.arange(n_items) % n_groups, rng.random(k) + 0.1
    ranking = np.array([rng.permutation(n_items) for _ in range(30)])
    items = np.array([rng.permutation(row[:8])[:k] for row in ranking])
    relevant = rng.random((30, n_items)) < 0.4
    history = rng.multinomial(2, np.full(n_groups, 0.2), 30) / 2
    shares = rng.dirichlet(np.ones(n_groups))
    lists = lists_of(
        items, labels, weights, history, relevant, ranking, lambda g: Rule.of_shares("", g, shares)
    )

    each, ndkl = [], []
    for listed, ranked, held in zip(items, ranking, relevant, strict=True):
        gains = []
        for item in np.flatnonzero(held):
            alone = [
                i for i in [*listed, *(i for i in ranked if i not in listed)] if i == item or not held[i]
            ]
            gains.append(1 / np.log2(alone.index(item) + 2) if alone.index(item) < k else 0)
        each.append(np.mean(gains) if gains else np.nan)
        mixes = [np.bincount(labels[listed[:n]], minlength=n_groups) / n for n in range(1, k + 1)]
        divergences = [sum(d * np.log(d / p) for d, p in zip(mix, shares, strict=True) if d) for mix in mixes]
        ndkl.append(np.average(divergences, weights=weights))
    assert value("NDCG_each", lists) == pytest.approx(each, nan_ok=True)
    assert value("NDKL", lists) == pytest.approx(ndkl)
    assert value("C_KL", lists) == pytest.approx(kl_divergence(history, lists.exposure))


def test_a_prefix_goes_on_with_the_rest_of_its_list():
    # Without item 0, item 1 is first and item 2 second. The model would have gone on with item 3.
    for ranking in (None, np.array([[3, 0, 1, 2]])):
        lists = lists_of([[0, 1, 2]], [0, 0, 1, 1], [3, 2, 1], relevant=[[1, 0, 1, 0]], ranking=ranking)
        assert value("NDCG_each", lists.prefix(2)) == pytest.approx([(1 + 1 / np.log2(3)) / 2])
        assert value("NDCG_each", lists.prefix(1)) == pytest.approx([1 / 2])


def test_a_random_ranking_has_a_gap_under_ndcg_and_none_under_ndcg_each():
    rng, n_users, n_items = np.random.default_rng(0), 4000, 200
    active = np.arange(n_users) < 1000
    ranking = rng.random((n_users, n_items)).argsort(axis=1)
    relevant = rng.random((n_users, n_items)).argsort(axis=1) < np.where(active, 15, 2)[:, None]
    users = Grouping("", ("a", "d"), Membership.from_labels(~active, 2), advantaged=0)
    lists = lists_of(
        ranking[:, :10], np.arange(n_items) % 2, rank_weights(10), None, relevant, ranking, groupings=(users,)
    )
    found = measure(lists, columns_for(["NDCG", "NDCG_each", "UOF"], metrics), [10], None).metrics
    assert found["ndcg_adv@10"] > 2 * found["ndcg_dis@10"] and found["uof_ndcg@10"] > 0.04
    assert found["uof_ndcg_each@10"] < 0.004


def test_gaps():
    means = GroupMeans.of(np.array([0.6, 0.1, 0.2, 0.3]), np.array([True, False, False, False]))
    assert means.uof == pytest.approx(0.4)
    assert means.xi_uof(0.8) == pytest.approx(0.25 * 0.2 + 0.75 * 0.6)
    assert means.xi_uof(0.5) == pytest.approx(0.75 * 0.3)
    assert means.xi_uof(0.1) == 0


@pytest.mark.skipif(not UOF_TABLE.exists(), reason="needs the II-GOOT paper's table")
def test_xi_uof_gives_every_cell_of_the_papers_table():
    cells = list(csv.DictReader(UOF_TABLE.read_text().splitlines()))
    original = {(c["dataset"], c["backbone"], c["metric"]): c for c in cells if c["method"] == "original"}
    assert len(cells) == 96
    for cell in cells:
        reference = float(original[cell["dataset"], cell["backbone"], cell["metric"]]["advantaged"])
        means = GroupMeans(float(cell["advantaged"]), float(cell["disadvantaged"]), 0.05)
        assert means.xi_uof(reference) == pytest.approx(float(cell["xi_uof"]), abs=0.0015)


def test_intra_list_diversity_is_the_mean_distance_between_the_groups_of_two_items():
    # Item 2 is in both groups, and item 3 has no label.
    membership = Membership.from_pairs(np.array([0, 1, 2, 2, 3, 4]), np.array([0, 1, 0, 1, 2, 0]), 5, 3)
    lists = lists_of([[0, 1, 3], [0, 4, -1], [0, 1, 2], [0, 3, -1]], [0, 1, 0, 1, 0], [3, 2, 1])
    lists = replace(
        lists, policy=replace(lists.policy, groups=Grouping("", ("a", "b", UNLABELLED), membership))
    )
    assert value("ILD", lists) == pytest.approx([1, 0, (1 + 2 * (1 - 0.5**0.5)) / 3, np.nan], nan_ok=True)


def test_item_entropy_is_in_bits():
    assert value("ItemEntropy", lists_of([[0, 1], [0, 2]], [0, 1, 1, 1], [1, 1])) == pytest.approx(1.5)
