"""Many users' best lists at given prices, and what any lists give."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import KL_FLOOR, LOG_FLOOR, NO_ITEM
from recbole_fair.parallel import map_blocks
from recbole_fair.reranking.methods.optimal.limits.effects import Effects, EffectTable, earnings
from recbole_fair.reranking.methods.optimal.list_rules.keeping import STEPS, count_faults, keeps, mend
from recbole_fair.reranking.methods.optimal.list_rules.tables import ListRules, new_tally
from recbole_fair.reranking.methods.optimal.lists import choose
from recbole_fair.reranking.methods.optimal.two_groups import MAX_RANKS, choose_exactly, pattern_logs
from recbole_fair.reranking.methods.optimal.users import UserCandidates

TIE_WIDTH = 1e-3
THOROUGH = 20  # times the usual steps of the search under list rules
BANNED = 1e20  # taken off the price of an item that the list rules never allow


class Pricing(NamedTuple):
    """A list is worth its value, plus each row's price times what the list adds to that row.

    Attributes:
        prices: one for each row of the limits.
        tie_width: a hash moves each user's prices by up to this, so that identical users can differ.
    """

    prices: np.ndarray
    tie_width: float = TIE_WIDTH


class ListBatch(NamedTuple):
    """Some lists, and what each gives. A user may have several, as offers to choose from.

    Attributes:
        users: each list's user.
        columns: lists × K, indices into the user's candidates, with -1 for an empty rank.
        kinds: lists × K, the kind of the item at each rank.
        exposure: lists × K. A list's exposure sums to its user's traffic, and an empty rank has none.
        values: each list's value.
        kl: each list's KL from its user's history, or 0 without a history.
    """

    users: np.ndarray
    columns: np.ndarray
    kinds: np.ndarray
    exposure: np.ndarray
    values: np.ndarray
    kl: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        """Each list's number of items."""
        return np.count_nonzero(self.columns != NO_ITEM, axis=1)

    def take(self, which: np.ndarray | slice) -> "ListBatch":
        """The lists that an index, a mask or a slice selects."""
        return ListBatch(*(array[which] for array in self))


@dataclass(frozen=True, eq=False)
class ListMaker:
    """Runs the kernels for one user's list over many users.

    Attributes:
        users: their candidates.
        effects: what their lists add to the limits' rows.
        list_rules: what each list keeps to, whatever the prices.
    """

    users: UserCandidates
    effects: Effects
    list_rules: ListRules | None = None

    @property
    def exact(self) -> bool:
        """Whether `best_lists` is sure to find the best under a KL weight, as it always is without one."""
        return self._tries_every_pattern and self.list_rules is None

    @property
    def _tries_every_pattern(self) -> bool:
        main = self.users.main
        return main.n_groups == 2 and not main.overlapping and self.users.k <= MAX_RANKS

    def top_lists(self) -> ListBatch:
        """The model's own lists, for everyone."""
        ranks = np.arange(self.users.k, dtype=np.int32)
        columns = np.where(ranks < self.users.counts[:, None], ranks, np.int32(NO_ITEM))
        return self.describe(self.users.everyone, columns)

    def best_lists(self, pricing: Pricing, users: np.ndarray, *, bounding: bool = False) -> ListBatch:
        """The list that is worth most at `pricing`, for each of the row numbers `users`.

        With `bounding`, the search under the list rules goes on for longer. Where it still is not sure of the
        best, the list is the best without those rules, so that no list that keeps them is worth more.
        """
        lists = _blank(users, np.full((len(users), self.users.k), NO_ITEM, np.int32))
        effects, n_groups = self.effects, self.users.main.n_groups
        logs = pattern_logs(tuple(self.users.weights)) if self._tries_every_pattern else None
        priced = self.kind_prices(pricing.prices), effects.by_value, effects.by_kl, *pricing

        def fill(block: slice) -> None:
            places = np.full(n_groups, -1, np.int32) if logs is None else None
            _best_lists(
                self._arrays,
                users[block],
                priced,
                logs,
                places,
                self.list_rules,
                bounding,
                lists.columns[block],
            )
            _describe(self._arrays, lists.take(block), np.zeros(n_groups))

        map_blocks(fill, len(users), 3 * self.users.values.shape[1] + 100 * self.users.k)
        return lists

    def describe(self, users: np.ndarray, columns: np.ndarray) -> ListBatch:
        """What the lists `columns` (lists × K) give, where `users` holds each list's user."""
        lists, n_groups = _blank(users, columns), self.users.main.n_groups

        def fill(block: slice) -> None:
            _describe(self._arrays, lists.take(block), np.zeros(n_groups))

        map_blocks(fill, len(users), 100 * self.users.k)
        return lists

    def faults(self, users: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """How badly each of the lists `columns` of these `users` breaks the list rules; 0 if it does not."""
        items = np.where(columns == NO_ITEM, NO_ITEM, self.users.items[users[:, None], columns])
        return count_faults(items.astype(np.int32), self.list_rules)

    def kind_prices(self, prices: np.ndarray) -> np.ndarray:
        """What a unit of exposure earns each kind of item at `prices`."""
        return self.effects.by_kind @ prices - self._bans

    @cached_property
    def _bans(self) -> np.ndarray | float:
        """For each kind, what keeps it out of a list from the start. The list rules would do so later."""
        if self.list_rules is None:
            return 0.0
        return np.where(self.list_rules.never_shown[self.effects.examples], BANNED, 0)

    def user_weights(self, prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each user at `prices`: what a unit of value counts for, and what a nat of KL costs."""
        return 1 + self.effects.by_value.times(prices), -self.effects.by_kl.times(prices)

    def sums(self, lists: ListBatch) -> tuple[np.ndarray, float]:
        """What `lists` together add to each row of the limits, and all the exposure that they give."""
        effects = self.effects
        by_kind = np.bincount(lists.kinds.ravel(), lists.exposure.ravel(), len(effects.kind_groups))
        sums = effects.rows_by_kind @ by_kind
        _add_users(effects.by_value, lists.users, lists.values, sums)
        _add_users(effects.by_kl, lists.users, lists.kl, sums)
        return sums, float(by_kind.sum())

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        """All that the kernels read about users and items."""
        users, history = self.users, self.users.history
        items = np.require(users.items, np.int32, ["C", "W"])  # as in serving, or all is compiled twice
        by_user = users.values, items, users.counts, users.traffic, users.empty_values
        histories = history.indptr.astype(int), history.indices.astype(np.int32), history.data
        kinds = self.effects.kind_of_item, self.effects.first_kind, self.effects.kind_groups
        return *by_user, *histories, *kinds, users.weights


def _blank(users: np.ndarray, columns: np.ndarray) -> ListBatch:
    """A batch for `_describe` to fill in."""
    kinds, exposure = np.zeros(columns.shape, np.int32), np.zeros(columns.shape)
    return ListBatch(users, columns, kinds, exposure, np.empty(len(users)), np.empty(len(users)))


@kernel
def _add_users(table: EffectTable, users: np.ndarray, quantities: np.ndarray, sums: np.ndarray) -> None:
    """Add to `sums` the effect of each user's quantity."""
    for at in range(len(users)):
        for entry in range(table.starts[users[at]], table.starts[users[at] + 1]):
            sums[table.rows[entry]] += table.amounts[entry] * quantities[at]


@kernel
def _best_lists(
    arrays: tuple[np.ndarray, ...],
    users: np.ndarray,
    priced: tuple[np.ndarray, EffectTable, EffectTable, np.ndarray, float],
    logs: np.ndarray | None,
    places: np.ndarray | None,
    rules: ListRules | None,
    bounding: bool,
    out: np.ndarray,
) -> None:
    """Write each user's best columns to `out`. One of `logs` and `places` is None, which picks the solver."""
    values, items, counts, traffic, _, starts, interests, history, kind_of, first_kind, groups, weights = (
        arrays
    )
    kind_prices, by_value, by_kl, prices, tie_width = priced
    worth, kinds = np.empty(values.shape[1]), np.empty(values.shape[1], np.int32)
    if rules is not None:
        tally, kept = new_tally(rules), np.empty(len(weights), np.int32)
        steps = STEPS * THOROUGH if bounding else STEPS
    for row in range(len(users)):
        user = users[row]
        value_weight, kl_weight = 1 + earnings(by_value, user, prices), -earnings(by_kl, user, prices)
        count, own, total = counts[user], slice(starts[user], starts[user + 1]), 0.0
        for weight in weights[:count]:
            total += weight
        salt, factor = np.uint64(user + 1) * np.uint64(0x9E3779B97F4A7C15), traffic[user] / total
        for column in range(count):
            kind = kinds[column] = kind_of[np.uint32(items[user, column])] + first_kind[user]
            hashed = (salt ^ np.uint64(kind) * np.uint64(0xBF58476D1CE4E5B9)) * np.uint64(0x94D049BB133111EB)
            shift = np.int64(hashed) * (tie_width / 2.0**63)
            price = factor * kind_prices[np.uint32(kind)]
            worth[column] = value_weight * values[user, column] + price + shift
        request = worth[:count], kinds, groups, interests[own], history[own], kl_weight, weights[:count]
        if places is not None:  # two tests, so that Numba compiles only the solver that is used
            choose(*request, places, out[row])
        if logs is not None:
            choose_exactly(*request, logs, out[row])
        if rules is not None:  # noqa: SIM102 (Numba drops this branch only if the test stands alone)
            if not keeps(out[row, :count], items[user], rules, tally, 0):
                for rank in range(len(weights)):
                    kept[rank] = out[row, rank]
                length, is_best = mend(*request, items[user], rules, tally, 0, steps, kept[:count])
                if is_best or not bounding:
                    for rank in range(len(weights)):
                        out[row, rank] = kept[rank] if rank < length else NO_ITEM


@kernel
def _describe(arrays: tuple[np.ndarray, ...], lists: ListBatch, shown: np.ndarray) -> None:
    """Fill in all but the users and columns of `lists`. `shown` is scratch space: a zero for each group.

    This inlines `Membership.distribute` and `exposure.sparse_kl`.
    """
    (
        values,
        items,
        counts,
        traffic,
        empty,
        starts,
        interests,
        history,
        kind_of,
        first_kind,
        groups,
        weights,
    ) = arrays
    users, columns, kinds, exposure, worth, kl = lists
    for row in range(len(users)):
        user, total, value, divergence = users[row], 0.0, 0.0, 0.0
        length = min(counts[user], len(weights))
        while length and columns[row, length - 1] == NO_ITEM:  # the caps have cut the list short
            length -= 1
            value += weights[length] * empty[user]
        for rank in range(length):
            total += weights[rank]
        for rank in range(length):
            column, share, n_groups = np.uint32(columns[row, rank]), weights[rank] / total, 1
            kind = kinds[row, rank] = kind_of[items[user, column]] + first_kind[user]
            exposure[row, rank] = traffic[user] * share
            value += weights[rank] * values[user, column]
            while n_groups < groups.shape[1] and groups[kind, n_groups] >= 0:
                n_groups += 1
            for slot in range(n_groups):
                shown[groups[kind, slot]] += share / n_groups
        # The groups in the user's history, and then those that only the list has.
        for at in range(starts[user], starts[user + 1]):
            wish = max(history[at], KL_FLOOR)
            divergence += wish * np.log(wish / max(shown[interests[at]], KL_FLOOR))
            shown[interests[at]] = 0.0
        for rank in range(length):
            for slot in range(groups.shape[1]):
                group = groups[kinds[row, rank], slot]
                if group >= 0 and shown[group] > 0:
                    divergence += KL_FLOOR * (LOG_FLOOR - np.log(max(shown[group], KL_FLOOR)))
                    shown[group] = 0.0
        worth[row] = value
        kl[row] = divergence if length and starts[user + 1] > starts[user] else 0.0
