from itertools import combinations

import numpy as np
import ot
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from recbole_fair.errors import InputError
from recbole_fair.sharing import (
    Matching,
    TransportOptions,
    check_clustering,
    check_pairing,
    cluster_users,
    pair_users,
    shared_samples,
)
from recbole_fair.sharing.assignment import entropic_plan
from recbole_fair.sharing.neighbours import NeighbourSearch, _advance
from recbole_fair.sharing.similarity import as_binary
from tests.sharing.histories import cosines, first, from_lists, random_history

EXACT = TransportOptions()
ROUTES = {
    "exact": EXACT,
    "approximate": TransportOptions(max_exact_pairs=0),
    "sinkhorn": TransportOptions(transport="sinkhorn"),
    "sharp sinkhorn": TransportOptions(transport="sinkhorn", epsilon=1e-4, max_iterations=200),
}
every_route = pytest.mark.parametrize("options", ROUTES.values(), ids=ROUTES)


def best_total(similarity):
    """Try every choice of the larger clusters."""
    n_rows, n_columns = similarity.shape
    low, n_larger = divmod(n_rows, n_columns)
    totals = []
    for larger in combinations(range(n_columns), n_larger):
        seats = similarity[:, [*np.repeat(np.arange(n_columns), low), *larger]]
        totals.append(seats[linear_sum_assignment(seats, maximize=True)].sum())
    return max(totals)


def test_pairs_join_the_less_active_half_with_the_most_alike_of_the_other():
    history = from_lists([range(8), [0, 1, 2, 3], [4], [4, 5, 6, 7], [0]], 8)
    pairs = pair_users(history, first(1, 5), EXACT)
    assert (pairs.users.tolist(), pairs.partners.tolist(), pairs.exact) == ([2, 4], [3, 1], True)
    assert pairs.similarity.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("seed", range(12))
def test_exact_plans_are_optimal(seed):
    n_users, n_advantaged = (30 + seed, 4) if seed % 3 else (11, 7)
    history, advantaged = random_history(seed, n_users, 30, shortest=1), first(n_advantaged, n_users)
    similarity = cosines(history)
    clusters = cluster_users(history, advantaged, EXACT)
    assert clusters.similarity.sum() == pytest.approx(best_total(similarity[~advantaged][:, advantaged]))
    pairs = pair_users(history, advantaged, EXACT)
    active = np.setdiff1d(np.flatnonzero(~advantaged), pairs.users)
    assert pairs.similarity.sum() == pytest.approx(best_total(similarity[pairs.users][:, active]))


@every_route
@pytest.mark.parametrize(
    ("n_users", "n_advantaged", "length"), [(3, 1, 4), (12, 1, 4), (19, 15, 4), (9, 2, 0), (200, 11, 4)]
)
def test_plans_are_valid_and_repeatable(options, n_users, n_advantaged, length):
    history, advantaged = random_history(1, n_users, length=length, shortest=1), first(n_advantaged, n_users)
    pairs, clusters = pair_users(history, advantaged, options), cluster_users(history, advantaged, options)

    paired = np.concatenate([pairs.users, pairs.partners])
    assert len(set(paired)) == len(paired) == (n_users - n_advantaged) // 2 * 2
    assert not advantaged[paired].any()
    assert history[pairs.users].sum(axis=1).max() <= history[pairs.partners].sum(axis=1).min()
    assert clusters.users.tolist() == list(range(n_advantaged, n_users))
    assert advantaged[clusters.partners].all()
    assert np.ptp(np.bincount(clusters.partners, minlength=n_advantaged)) <= 1
    for match, plan in ((pair_users, pairs), (cluster_users, clusters)):
        assert plan.similarity == pytest.approx(cosines(history)[plan.users, plan.partners])
        assert np.array_equal(plan.partners, match(history, advantaged, options).partners)


@pytest.mark.parametrize("match", [pair_users, cluster_users])
@pytest.mark.parametrize(
    ("route", "share"), [("approximate", 0.98), ("sinkhorn", 0.93), ("sharp sinkhorn", 0.95)]
)
def test_other_routes_come_close_and_say_that_they_are_not_exact(match, route, share):
    history, advantaged = random_history(2, 800, 400, 6), first(45, 800)
    plan, best = match(history, advantaged, ROUTES[route]), match(history, advantaged, EXACT)
    assert best.exact and not plan.exact
    assert share <= plan.similarity.sum() / best.similarity.sum() <= 1 + 1e-9


@every_route
@pytest.mark.parametrize("match", [pair_users, cluster_users])
def test_users_without_a_history_change_nothing(match, options):
    history, advantaged = random_history(7, 40, shortest=1), first(6, 40)
    padded = np.zeros((120, 100))
    padded[::3] = history.toarray()
    plan, among_empty = match(history, advantaged, options), match(csr_array(padded), first(18, 120), options)
    assert np.array_equal(among_empty.users, 3 * plan.users)
    assert np.array_equal(among_empty.partners, 3 * plan.partners)


def test_an_unbounded_search_finds_the_nearest_users():
    history = as_binary(random_history(3, 120, 200, 8))
    search = NeighbourSearch(history[:50], history[50:])
    _, found = search.best(5, visits=10_000)
    nearest = -np.sort(-cosines(history)[:50, 50:], axis=1)[:, :5]
    assert found == pytest.approx(nearest[search.row_order], abs=1e-6)


def test_advancing_agrees_with_a_binary_search():
    users = np.arange(1, 40, 2, dtype=np.uint32)
    for place in range(42):
        expected = users.searchsorted(place)
        assert {_advance(users, np.int32(start), place) for start in range(expected + 1)} == {expected}


@pytest.mark.parametrize("epsilon", [2.0, 0.1, 0.03])
def test_sparse_sinkhorn_gives_the_dense_plan(epsilon):
    similarity = cosines(random_history(4, 40, 30))[:30, 30:]
    found = entropic_plan(csr_array(similarity), epsilon, 5000)
    plan = np.exp((similarity + found.row_potential[:, None] + found.column_potential) / epsilon)
    dense = ot.sinkhorn(np.ones(30), np.full(10, 3.0), 1 - similarity, epsilon, numItermax=50_000)
    assert plan == pytest.approx(dense, abs=0.01)


@pytest.mark.parametrize("epsilon", [1e-4, 1e-6])
@pytest.mark.parametrize("max_iterations", [1, 300])
def test_sinkhorn_stays_finite_at_a_tiny_epsilon(epsilon, max_iterations):
    similarity = cosines(random_history(5, 200))[:100, 100:]
    with np.errstate(over="raise", divide="raise", invalid="raise"):
        found = entropic_plan(csr_array(similarity), epsilon, max_iterations)
    plan = np.exp((similarity + found.row_potential[:, None] + found.column_potential) / epsilon)
    assert plan.sum(axis=1) == pytest.approx(1)


def test_sinkhorn_warns_when_it_stops_early(caplog):
    options = TransportOptions(transport="sinkhorn", epsilon=1e-4, max_iterations=1)
    pair_users(random_history(5, 200), first(10, 200), options)
    assert "raise max_iterations" in caplog.text


@pytest.mark.parametrize(
    ("pair", "cluster"), [(pair_users, cluster_users), (check_pairing, check_clustering)]
)
def test_unusable_problems_are_refused(pair, cluster):
    history = random_history(6, 200)
    for match in (pair, cluster):
        with pytest.raises(InputError, match="max_memory_gb"):
            match(history, first(10, 200), TransportOptions(transport="sinkhorn", max_memory_gb=1e-6))
        with pytest.raises(InputError, match="with a training history"):
            match(from_lists([[0], [], []], 1), first(1, 3), EXACT)
    with pytest.raises(InputError, match="at least 2 disadvantaged"):
        pair(history, first(199, 200), EXACT)
    for count in (0, 200):
        with pytest.raises(InputError, match="both groups"):
            cluster(history, first(count, 200), EXACT)
    with pytest.raises(InputError, match="True or False"):
        cluster(history, np.arange(200), EXACT)


def test_partners_share_what_the_other_lacks_unless_they_have_nothing_in_common():
    history = from_lists([[0, 1], [1, 2, 3], [0], [3], [2]], 4)
    pairs = Matching(np.array([0, 2]), np.array([1, 3]), np.array([6**-0.5, 0]), exact=True)
    shared = shared_samples(history, pairs, 0.5)
    assert shared.toarray().tolist() == [[0, 0, 0.5, 0.5], [0.5, 0, 0, 0], [0] * 4, [0] * 4, [0] * 4]
    assert shared.nnz == 3
    disliked = from_lists([[2], [], [], [], []], 4)
    assert dict(shared_samples(history, pairs, 0.5, disliked).todok()) == {(0, 3): 0.5, (1, 0): 0.5}
