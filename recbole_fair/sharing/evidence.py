"""What the other users' training histories say about each user and item."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from recbole_fair.core.users_and_items import Events
from recbole_fair.sharing.history import inverse_norms, lengths, popularity
from recbole_fair.sharing.neighbours import NeighbourSearch
from recbole_fair.sharing.order import Timeline
from recbole_fair.sharing.products import compact, from_table, scale_rows, top_of_product, with_row_sums

LENDERS = 50
LONGEST_LOAN = 200  # a longer history lends a random sample of this size, which bounds the work
RELATED_ITEMS = 200
VISITS = 100  # users looked at, per item of the history
SHARPNESS = 6  # a lender's vote is their cosine to this power
LEADERS = 20
ITEM_TRAITS = ("popularity", "short_histories", "inflow")


@dataclass(frozen=True, eq=False)
class Path:
    """One way from users to items. Its strength, `first @ second`, is only ever made for a few users."""

    first: csr_array
    second: csr_array


@dataclass(frozen=True, eq=False)
class Evidence:
    paths: dict[str, Path]
    item_traits: np.ndarray  # `ITEM_TRAITS` × items, as standardised logarithms
    activity: np.ndarray  # the same for the length of each user's history
    seen: csr_array
    vote: Path  # proposes candidates

    def most_voted(self, users: np.ndarray, k: int) -> np.ndarray:
        """Users × `k`: the unseen items that are most related to the user's own, padded with -1."""
        votes = top_of_product(self.vote.first[users], self.vote.second, k, self.seen[users])
        items = np.full((len(users), k), -1, np.int32)
        items[np.arange(k) < lengths(votes)[:, None]] = votes.indices
        return items


def gather_evidence(
    history: csr_array, seen: csr_array, events: Events | None = None, n_lenders: int = LENDERS
) -> Evidence:
    """`history` is binary and holds what the users liked; `seen` also holds what they did not."""
    holders = popularity(history)
    rarity = np.maximum(holders, 1).astype(np.float32) ** -0.25
    discount, itself = diags_array(rarity), eye_array(len(rarity), format="csr")
    loans = scale_rows(_capped(history), inverse_norms(history)) @ discount
    own = compact(scale_rows(history, inverse_norms(history)) @ discount)
    closest = related = top_of_product(history.T.tocsr(), loans, RELATED_ITEMS, itself)
    paths = {"similar_users": (_lenders(history, n_lenders), loans), "related_items": (own, related)}

    if events is not None and events.times is not None:
        timeline = Timeline.of(history, events)
        closest = timeline.nearby(rarity, RELATED_ITEMS)
        paths["nearby_items"] = (own, closest)
        paths["recent_items"] = (timeline.recency(history.shape[0]) @ discount, closest)
    steps = with_row_sums(closest, 1.0)
    paths["one_step"] = (own, steps)
    paths["two_steps"] = (with_row_sums(top_of_product(history, steps, LEADERS, seen), 1.0), steps)
    paths["seen_before"] = (seen, itself)

    # Means over an item's holders, drawn towards the mean of all where they are few.
    sums = [inverse_norms(history) @ history, own.sum(axis=0) @ closest]
    means = [(total + total.sum() / max(history.nnz, 1)) / (holders + 1) for total in sums]
    return Evidence(
        {name: Path(compact(first), compact(second)) for name, (first, second) in paths.items()},
        np.stack([_standard_logs(trait, holders) for trait in (holders, *means)]),
        _standard_logs(lengths(history), lengths(history) > 0),
        seen,
        Path(own, compact(related + closest)),
    )


def _lenders(history: csr_array, n_lenders: int) -> csr_array:
    """Users × users: the say that each user's most similar users have. It sums to 1."""
    search = NeighbourSearch(history, history)
    found, cosines = search.best(n_lenders + 1, VISITS)
    found = search.column_order.astype(np.int32)[found]
    cosines *= found != search.row_order[:, None]
    cosines /= np.maximum(cosines.max(axis=1, keepdims=True), 1e-30)
    lenders = from_table(found, cosines**SHARPNESS, history.shape[0])
    return with_row_sums(lenders, 1.0)[np.argsort(search.row_order)]


def _standard_logs(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What has no weight, such as an item that nobody holds, is kept within the range of the rest."""
    usable = (weights > 0) & (values > 0)
    if not usable.any():
        return np.zeros(len(values), np.float32)
    logs = np.log(np.clip(values, values[usable].min(), values[usable].max()), dtype=float)
    logs -= np.average(logs, weights=weights)
    return (logs / (np.sqrt(np.average(logs**2, weights=weights)) + 0.01)).astype(np.float32)


def _capped(history: csr_array) -> csr_array:
    capped, rng = history.copy(), np.random.default_rng(0)
    for user in np.flatnonzero(lengths(history) > LONGEST_LOAN):
        row = capped.data[capped.indptr[user] : capped.indptr[user + 1]]
        row[rng.permutation(len(row))[LONGEST_LOAN:]] = 0
    capped.eliminate_zeros()
    return capped
