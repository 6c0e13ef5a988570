"""The tables, the evidence and the chances, against slow and obvious versions."""

from itertools import permutations

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array

from recbole_fair.core.histories import Histories
from recbole_fair.core.users_and_items import Events
from recbole_fair.sharing.chances import ItemChances
from recbole_fair.sharing.evidence import N_OF_CANDIDATE, N_TRAITS, gather_evidence
from recbole_fair.sharing.links import TABLES, link_items
from recbole_fair.sharing.products import top_of_product, values_at

N_ITEMS = 60


def histories_of(lists):
    return Histories.of_lengths(
        np.array([item for one in lists for item in one]), np.array(list(map(len, lists)))
    )


def walks(n_users, length, seed=0):
    """Each step goes 1, 2 or 3 items onwards round a ring, with the chances 0.6, 0.3 and 0.1."""
    rng = np.random.default_rng(seed)
    steps = rng.choice([1, 2, 3], (n_users, length), p=[0.6, 0.3, 0.1])
    return (rng.integers(N_ITEMS, size=(n_users, 1)) + steps.cumsum(axis=1)) % N_ITEMS


def dense(links, table):
    parts = links.strengths[:, TABLES.index(table)], links.targets, links.starts
    return csr_array(parts, shape=(len(links.shares),) * 2).toarray()


@pytest.fixture(scope="module")
def model():
    return ItemChances.fit(histories_of(walks(2500, 12)), N_ITEMS, timed=True, next_item=True)


def test_histories_go_by_time_and_ties_keep_their_order():
    events = Events(np.array([1, 0, 1, 1]), np.array([7, 8, 9, 5]), np.array([2, 9, 1, 1]))
    histories = Histories.of_users(events, 3)
    assert [histories[user].tolist() for user in range(3)] == [[8], [9, 5, 7], []]
    assert np.array(histories.take([1, 2, 0]).pairs()).tolist() == [[0, 0, 0, 2], [9, 5, 7, 8]]


@pytest.mark.parametrize(
    ("times", "expected"), [([3, 5], True), ([2, 5], True), ([2, 4], False), ([1.5, 9], False), (None, False)]
)
def test_events_precede_others_only_if_every_users_times_show_it(times, expected):
    earlier = Events(np.array([0, 0, 1]), np.zeros(3, int), np.array([1, 2, 4]))
    assert earlier.precede(Events(np.array([0, 1]), np.zeros(2, int), times and np.array(times))) is expected


def test_sparse_products_agree_with_dense_ones():
    rng = np.random.default_rng(0)
    left, right, without = (
        csr_array(random_array(shape, density=0.3, random_state=rng))
        for shape in ((12, 9), (9, 15), (12, 15))
    )
    product = (left @ right).toarray()
    allowed = product * (without.toarray() == 0)
    top = top_of_product(left, right, 4, without)
    assert top.toarray() == pytest.approx(allowed * (allowed >= np.sort(allowed)[:, [-4]]), abs=1e-6)
    assert values_at(left @ right, without) == pytest.approx(product[without.nonzero()], abs=1e-6)


def test_the_tables_match_a_count_over_all_pairs():
    rng = np.random.default_rng(0)
    lists = [rng.integers(30, size=size) for size in rng.integers(20, size=40)]
    names = ("follows_closely", "follows", "precedes", "together")
    expected = {name: np.zeros((31, 31)) for name in names}
    for one in lists:
        for (here, item), (there, other) in permutations(enumerate(one), 2):
            if item == other:
                continue
            expected["together"][item, other] += len(one) ** -0.5
            if 0 < there - here <= 12:
                expected["follows_closely"][item, other] += np.exp(-(there - here - 1) / 0.7)
                expected["follows"][item, other] += np.exp(-(there - here - 1) / 3)
                expected["precedes"][other, item] += np.exp(-(there - here - 1) / 3)
    popularity = np.maximum(np.bincount(np.concatenate(lists), minlength=31), 1)
    links = link_items(histories_of(lists), 30, timed=True)
    for name, counts in expected.items():
        scaled = counts * popularity[:, None] ** -0.5 * popularity**-0.3
        assert dense(links, name) == pytest.approx(scaled / scaled[scaled > 0].mean(), rel=1e-4), name
    assert links.votes().sum(axis=1) == pytest.approx([1] * 30 + [0], abs=1e-5)


def test_the_compiled_chances_are_the_first_guess_times_the_networks_correction(model):
    history, items = [3, 20, 4, 6], np.arange(N_ITEMS, dtype=np.int32)
    asked = histories_of([history])
    arrays = asked.items, asked.starts, asked.ends
    (inputs,), (guesses,), (seen,) = gather_evidence(model.links, model.by_age, arrays, items[None])

    weights = np.exp(-np.arange(4)[::-1] / np.array([[2], [np.inf], [4]]))
    tables = np.array([dense(model.links, name)[history, :N_ITEMS] for name in TABLES])
    sums = np.einsum("wh,thi->iwt", weights / np.sqrt(weights.sum(axis=1, keepdims=True)), tables)
    sums[:, 2] = (weights[2, :, None] * tables).max(axis=1).T
    assert inputs[:, N_TRAITS:N_OF_CANDIDATE] == pytest.approx(
        (1 + sums.reshape(N_ITEMS, -1)) ** 0.25 - 1, abs=1e-5
    )
    assert guesses.sum() + 0.25 * model.links.shares[-1] == pytest.approx(1, abs=1e-4)
    assert np.flatnonzero(seen).tolist() == sorted(history)

    network = model.network
    units = np.maximum(inputs @ np.vstack([network.by_candidate, network.by_user]) + network.biases, 0)
    expected, linked = np.log(guesses) + units @ network.by_unit + network.offset, sums.any(axis=(1, 2))
    assert model.of(asked)[0][0, linked & ~seen] == pytest.approx(expected[linked & ~seen], abs=1e-3)


def test_it_learns_the_chances_that_made_the_data(model):
    asked = walks(200, 11, seed=1)
    chances = np.exp(model.of(histories_of(asked))[0])
    onwards = np.take_along_axis(chances, (asked[:, -1:] + [1, 2, 3, 4, 20]) % N_ITEMS, axis=1)
    assert onwards.mean(axis=0) == pytest.approx([0.6, 0.3, 0.1, 0, 0], abs=0.07)


def test_a_candidates_chance_is_the_very_same_whatever_else_is_asked(model):
    asked = histories_of([[], [5], *walks(20, 7), list(range(N_ITEMS)) * 10])
    everything = model.of(asked)
    items = np.random.default_rng(0).integers(N_ITEMS, size=(len(asked), 37))
    for whole, part in zip(everything, model.of(asked, items), strict=True):
        assert np.array_equal(np.take_along_axis(whole, items, axis=1), part)
    assert np.isfinite(everything[0]).all()


def test_it_learns_whether_users_return_to_their_items(model):
    returning = walks(300, 5)
    returning[:, -1] = returning[:, -2]
    again = ItemChances.fit(histories_of(returning), N_ITEMS, timed=True, next_item=True)
    asked = histories_of([[10, 11, 13]])
    assert again.of(asked)[0].argmax() == 13
    assert model.of(asked)[0].argmax() == 14


def test_without_times_the_order_of_the_histories_has_no_effect():
    lists = walks(300, 5)
    forwards, backwards = (
        ItemChances.fit(histories_of(one), N_ITEMS, timed=False, next_item=False)
        for one in (lists, lists[:, ::-1])
    )
    chances, seen = forwards.of(histories_of([[10, 11, 30]]))
    assert backwards.of(histories_of([[30, 11, 10]]))[0][~seen] == pytest.approx(chances[~seen], abs=1e-4)


def test_the_most_voted_items_are_new_to_the_user(model):
    hidden = csr_array(np.eye(N_ITEMS)[[12, 0]])
    voted = model.most_voted(histories_of([[9, 10], []]), 3, without=hidden)
    assert voted[0, 0] == 11
    assert not {9, 10, 12} & set(voted[0])
    assert voted[1].tolist() == [-1] * 3
