"""The item–item tables: for each item, the items that it leads to, and how strongly in each of several ways.

All the tables share one set of links, so that reading a history takes a single pass over its items' links.
docs/lift.md says what each table and trait is, and what it adds.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from recbole_fair.compiled import kernel
from recbole_fair.core.histories import Histories
from recbole_fair.sharing.products import (
    from_table,
    keep_largest,
    strongest_entries,
    top_of_product,
    values_at,
    with_row_sums,
)

TABLES = ("vote", "follows_closely", "follows", "precedes", "together", "two_steps", "neighbours", "alike")
TRAITS = ("popularity", "lateness", "short_histories", "focus")
VOTERS = ("follows", "precedes", "together", "two_steps", "neighbours")

ORDER_REACH = 12  # places in a history
TOGETHER_REACH = 100
FROM_POWER, TO_POWER = 0.5, 0.3  # a count is divided by each end's popularity to this power
STEP_LINKS = 48
VOTE_UNIT = 1 / 256  # an item's votes sum to 1 / this, which makes them as large as the other strengths
LINKS, SMALL_CATALOGUE = 128, 5000  # a smaller catalogue can afford twice the links for each item
MOST_CELLS = 2**25  # items × links or dimensions. Only catalogues of over 130,000 items are cut by it.
MOST_DIMENSIONS, ITEMS_PER_DIMENSION = 256, 32


class Links(NamedTuple):
    """The tables. Their last item is a blank one that nobody took, and stands for any unknown item.

    Attributes:
        starts: (items + 1,) item i has the links from `starts[i]` up to `starts[i + 1]`.
        targets: (links,) the item that each link leads to.
        strengths: (links, `TABLES`) none is negative.
        traits: (items, `TRAITS`) standardised over the interactions.
        shares: (items,) each item's share of the interactions, with one added to each count.
    """

    starts: np.ndarray
    targets: np.ndarray
    strengths: np.ndarray
    traits: np.ndarray
    shares: np.ndarray

    def votes(self) -> csr_array:
        """Items × items: the table `vote`, whose rows sum to 1 or are empty."""
        parts = self.strengths[:, 0] * np.float32(VOTE_UNIT), self.targets, self.starts
        return csr_array(parts, shape=(len(self.shares),) * 2)


def link_items(histories: Histories, n_items: int, timed: bool) -> Links:
    """Count the tables in the users' `histories`, whose items are below `n_items`.

    Unless the histories are `timed`, their order is arbitrary, and the tables of order stay empty.
    """
    users, items = histories.pairs()
    n_items += 1
    n_links = min(2 * LINKS if n_items <= SMALL_CATALOGUE else LINKS, MOST_CELLS // n_items, n_items)
    popularity = np.bincount(items, minlength=n_items)
    holders = np.maximum(popularity, 1).astype(np.float32)
    occurrences = np.append(0, popularity.cumsum()), np.argsort(items, kind="stable")

    def count(before: np.ndarray, after: np.ndarray, by_user: np.ndarray) -> csr_array:
        """A table in which an item counts by its distance `before` or `after` the other, and `by_user`."""
        weights = tuple(part.astype(np.float32) for part in (before, after, by_user, holders**-TO_POWER))
        targets, sums = _count_nearby(users, items, occurrences, weights, n_links)
        return from_table(targets, sums * holders[:, None] ** -FROM_POWER, n_items)

    never, always, evenly = np.empty(0), np.ones(TOGETHER_REACH), np.ones(len(histories))
    gaps = np.arange(ORDER_REACH if timed else 0)
    tables = {
        "follows_closely": count(never, np.exp(-gaps / 0.7), evenly),
        "follows": count(never, np.exp(-gaps / 3), evenly),
        "precedes": count(np.exp(-gaps / 3), never, evenly),
        "together": count(always, always, np.maximum(histories.lengths, 1) ** -0.5),
    }
    near = tables["follows"] + tables["precedes"] + tables["together"]
    tables["two_steps"] = _walk_twice(tables["follows"], n_links)
    tables["neighbours"] = _walk_twice(near, n_links)

    voters = [with_row_sums(tables[name], 1.0) for name in VOTERS]
    votes = with_row_sums(strongest_entries(sum(voters[1:], voters[0]), n_links), 1 / VOTE_UNIT)
    starts, targets = votes.indptr.astype(np.uint32), votes.indices.astype(np.uint32)
    strengths = {name: values_at(table, votes) / _mean_size(table.data) for name, table in tables.items()}

    counts = diags_array(holders**FROM_POWER) @ near @ diags_array(holders**TO_POWER)
    alike = _cosines(_item_vectors(counts), starts, targets).clip(0) ** 2
    strengths |= {"vote": votes.data, "alike": alike / _mean_size(alike)}

    focus = np.log1p(tables["together"].power(2).sum(axis=1) / _mean_size(tables["together"].data) ** 2)
    lateness = _lateness(histories, n_items) if timed else np.zeros(n_items)
    shortness = histories.lengths[users] ** -0.5
    short_histories = np.log(
        (np.bincount(items, shortness, n_items) + _mean_size(shortness)) / (popularity + 1)
    )
    traits = np.column_stack([np.log1p(popularity), lateness, short_histories, focus])
    if len(items):
        traits -= np.average(traits, axis=0, weights=popularity)
        traits /= np.sqrt(np.average(traits**2, axis=0, weights=popularity)) + 0.01
    return Links(
        starts,
        targets,
        np.column_stack([strengths[name] for name in TABLES]).astype(np.float32, copy=False),
        traits.astype(np.float32),
        ((popularity + 1) / (len(items) + n_items)).astype(np.float32),
    )


def _walk_twice(table: csr_array, k: int) -> csr_array:
    """Each item's `k` likeliest ends, other than itself, of two random steps along the strongest links."""
    steps = with_row_sums(strongest_entries(table, STEP_LINKS), 1.0)
    return top_of_product(steps, steps, k, without=eye_array(table.shape[0], format="csr"))


def _mean_size(values: np.ndarray) -> np.float32:
    """The mean of `values`, or 1 if that is not above 0."""
    return np.float32(values.mean(dtype=float) if values.any() else 1)


def _lateness(histories: Histories, n_items: int) -> np.ndarray:
    """How late each item stands in its users' histories, allowing for how late their other items are."""
    users, items = histories.pairs()
    lengths, popularity = histories.lengths, np.bincount(items, minlength=n_items)
    places = np.arange(len(items)) - (lengths.cumsum() - lengths)[users]
    from_middle = (places + 0.5) / lengths[users] - 0.5
    of_users = np.zeros(len(histories))
    for _ in range(10):
        of_items = np.bincount(items, from_middle + of_users[users], n_items) / (popularity + 1)
        of_users = np.bincount(users, of_items[items], len(histories)) / (lengths + 0.5)
    return of_items


def _item_vectors(counts: csr_array) -> np.ndarray:
    """Items × dimensions: unit vectors in about the leading eigenvectors of the normalised `counts`.

    Three rounds of subspace iteration are enough, as cosines need the subspace and not each eigenvector.
    An eigensolver takes ten times as long.
    """
    n_items, shift = counts.shape[0], np.float32(0.3)
    rank = min(max(n_items // ITEMS_PER_DIMENSION, 16), MOST_DIMENSIONS, MOST_CELLS // n_items, n_items)
    scale = diags_array((counts.sum(axis=1) + 1) ** -0.5)
    normalised = scale @ counts @ scale
    # The shift makes the highest eigenvalues grow faster than the most negative ones.
    shifted = csr_array((normalised + normalised.T) / 2 + shift * eye_array(n_items), dtype=np.float32)
    basis = np.random.default_rng(0).standard_normal((n_items, rank), dtype=np.float32)
    for _ in range(3):
        basis = shifted @ (shifted @ basis)
        squares, directions = np.linalg.eigh((basis.T @ basis).astype(float))
        basis = basis @ (directions / np.sqrt(np.maximum(squares, squares[-1] * 1e-7))).astype(np.float32)
    vectors = shifted @ basis - shift * basis  # weighs each direction by its eigenvalue
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-9))


def _cosines(vectors: np.ndarray, starts: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each link, the product of its two items' unit `vectors`."""
    by_item = np.split(targets, starts[1:-1])
    return np.concatenate([vectors[own] @ vector for own, vector in zip(by_item, vectors, strict=True)])


@kernel
def _count_nearby(
    users: np.ndarray, items: np.ndarray, occurrences: tuple, weights: tuple, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Items × `k`, twice: the other items with the largest weighted counts near each item, and those counts.

    `users` and `items` are the histories, one after another. `occurrences` lists each item's places in them.
    """
    starts, places = occurrences
    before, after, by_user, by_target = weights
    n_items = len(by_target)
    targets, counts = np.zeros((n_items, k), np.int32), np.zeros((n_items, k), np.float32)
    sums, met = np.zeros(n_items, np.float32), np.empty(n_items, np.uint32)
    totals = np.empty(n_items, np.float32)
    for item in range(n_items):
        n_met = 0
        for place in places[starts[item] : starts[item + 1]]:
            user = users[place]
            for step, by_gap in ((-1, before), (1, after)):
                for gap in range(len(by_gap)):
                    other = place + step * (gap + 1)
                    if not 0 <= other < len(items) or users[other] != user:
                        break
                    target = items[other]
                    if target == item:
                        continue
                    if sums[target] == 0:
                        met[n_met] = target
                        n_met += 1
                    sums[target] += by_gap[gap] * by_user[user]
        for at in range(n_met):
            totals[at], sums[met[at]] = sums[met[at]] * by_target[met[at]], 0
        keep_largest(met, totals[:n_met], targets[item], counts[item])
    return targets, counts
