"""Items that are no candidates, and would enter a list at the current prices.

Each user keeps their overall best items and the best of each queue. So an outsider's value is at most that of
the last candidate kept, and its price at most the highest in its class. That bounds its worth without any
scoring. Only where the bound beats what the user already has are the scores read again.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import LOG_FLOOR, NO_ITEM, Membership
from recbole_fair.core.scores import BATCH_CELLS, Batch
from recbole_fair.reranking.building import without_masks
from recbole_fair.reranking.candidates import group_quota, top_k
from recbole_fair.reranking.methods.optimal.list_maker import ListMaker, Pricing
from recbole_fair.reranking.methods.optimal.list_rules.tables import (
    HELD,
    UNLIMITED,
    ListRules,
    count_item,
    new_tally,
)
from recbole_fair.reranking.methods.optimal.rule_candidates import Entrants, distinct_rows, queues_for
from recbole_fair.reranking.methods.optimal.task import OptimalTask

FETCHED = 3  # times K: the most new candidates that a user gets at a time


@dataclass(frozen=True, eq=False)
class Outsiders:
    """What the items beyond a task's candidates could do for its users.

    Items are of one class if they are in the same queues and count for the same floors in a list. An outsider
    enters only if it beats the user's bar for its class.

    Attributes:
        task: the task.
        maker: makes its lists.
        pricing: the prices.
        columns: users × K, everyone's best list at those prices.
    """

    task: OptimalTask
    maker: ListMaker
    pricing: Pricing
    columns: np.ndarray

    @cached_property
    def gains_at_most(self) -> np.ndarray:
        """For each of the task's users, a bound on what outsiders can add to their best list's worth.

        It is inf where they might fill a short list or meet a floor.
        """
        gains, width = np.empty(len(self.task.users)), len(self._examples) + self.task.users.items.shape[1]
        for users in np.array_split(self.task.users.everyone, len(gains) * width // BATCH_CELLS + 1):
            bars, ceilings = self._bars(users), self._ceilings(users)
            with np.errstate(invalid="ignore"):  # both may be -inf
                gains[users] = np.where(ceilings > bars, ceilings - bars, 0).max(axis=1)
        return gains

    def entrants(self) -> tuple[Entrants, np.ndarray]:
        """Read the scores again. Returns the best outsiders that would enter, and closer `gains_at_most`."""
        task, gains = self.task, np.zeros(len(self.task.users))
        user_of_row = np.full(len(task.counts), -1)
        user_of_row[task.rows] = np.where(self.gains_at_most > 0, task.users.everyone, -1)
        found = [Entrants(np.empty(0, int), np.empty(0, np.int32), task.candidates.scores[:0, 0])]
        for batch in task.problem.scores:
            doubtful = np.flatnonzero(user_of_row[batch.rows] >= 0)
            step = BATCH_CELLS // max(batch.scores.shape[1], len(self._examples)) + 1
            for part in (doubtful[first : first + step] for first in range(0, len(doubtful), step)):
                rows, users = batch.rows[part], user_of_row[batch.rows[part]]
                scores = without_masks(Batch(rows, batch.scores[part]))
                items = np.arange(scores.shape[1])[None] if batch.items is None else batch.items[part]
                items = np.broadcast_to(items, scores.shape)
                worth, gains[users] = self._entering(users, rows, items, scores)
                columns = top_k(worth, FETCHED * task.problem.k).items
                at, turns = np.nonzero(columns != NO_ITEM)
                found.append(
                    Entrants(rows[at], items[at, columns[at, turns]], scores[at, columns[at, turns]])
                )
        return Entrants(*map(np.concatenate, zip(*found, strict=True))), gains

    def _entering(
        self, users: np.ndarray, rows: np.ndarray, items: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The worth of each of `items` (users × columns), or -inf if it stays out; and each user's gain."""
        task, each = self.task, np.arange(len(users))[:, None]
        is_outsider = np.tile(np.append(task.users.main.labels >= 0, False), (len(users), 1))
        is_outsider[each, task.users.items[users]] = False
        with np.errstate(invalid="ignore"):  # for a score of -inf
            worth = self._worth(users, items, task.values.rescaled(task.valued(scores, rows), users))
        bars = self._bars(users)[each, self._class_of_item[items]]
        enters = is_outsider[each, items] & (scores > -np.inf) & (worth > bars)

        if (rules := self.maker.list_rules) is not None:
            # A cap that is full admits only an item which is better than one that it holds.
            columns = self.columns[users]
            listed = np.where(columns == NO_ITEM, NO_ITEM, task.users.items[users[:, None], columns])
            listed_worth = self._worth(users, listed, task.users.values[users[:, None], columns])
            places, shape = (each[..., None], rules.counters[listed]), (len(users), len(rules.most) + 1)
            held, weakest = np.zeros(shape, int), np.full(shape, np.inf)
            np.add.at(held, places, 1)
            np.minimum.at(weakest, places, listed_worth[..., None])
            is_full = held >= np.append(np.where(rules.within == UNLIMITED, rules.most, UNLIMITED), UNLIMITED)
            needed = np.where(is_full, weakest, -np.inf)
            for counters in rules.counters.T:
                enters &= worth > needed[each, counters[items]]
        gains = np.subtract(worth, bars, out=np.zeros(worth.shape), where=enters).max(axis=1)
        return np.where(enters, worth, -np.inf), gains

    def _worth(self, users: np.ndarray, items: np.ndarray, values: np.ndarray) -> np.ndarray:
        """What `items` (users × columns) with these `values` are worth at the prices."""
        effects, (value_weights, _, factors) = self.maker.effects, self._user_weights
        prices = self._kind_prices[effects.kind_of_item[items] + effects.first_kind[users, None]]
        return value_weights[users, None] * values + factors[users, None] * prices

    def _ceilings(self, users: np.ndarray) -> np.ndarray:
        """Users × classes: the most that an outsider can be worth, or -inf if there is none."""
        own, effects, queues = self.task.users, self.maker.effects, self._queues
        last = np.full((len(users), queues.n_groups + 1), np.inf)  # the last column is for the padding, -1
        candidates = own.values[users], own.items[users], self._ranks[users]
        _last_values(*candidates, queues.groups, queues.sizes, group_quota(queues, own.k), last)
        values = last[:, queues.groups[self._examples]].min(axis=2)
        prices = self._highest_prices[effects.first_kind[users] // effects.n_item_kinds]
        value_weights, _, factors = (array[users, None] for array in self._user_weights)
        with np.errstate(invalid="ignore"):
            return np.where(prices > -np.inf, value_weights * values + factors * prices, -np.inf)

    def _bars(self, users: np.ndarray) -> np.ndarray:
        """Users × classes: the worth that an outsider must beat.

        It must beat the best candidate of its class that the list could take and does not. It must also beat
        the least item in the list, with the pull of KL added to both.
        """
        own, rules, each = self.task.users, self.maker.list_rules, np.arange(len(users))[:, None]
        items, columns = own.items[users], self.columns[users]
        worth, bars = (
            self._worth(users, items, own.values[users]),
            np.empty((len(users), len(self._examples))),
        )
        _best_spares(worth, items, columns, self._class_of_item, rules, bars)

        pulls = self._pulls(users, items[each, columns])
        pulled = worth[each, columns] + pulls[each, self._class_of_item[items[each, columns]]]
        least = np.where(columns == NO_ITEM, -np.inf, pulled).min(axis=1, keepdims=True)
        entry = least - pulls
        if rules is not None:
            helps = np.append(rules.least > 0, False)[rules.counters[self._examples]].any(axis=1)
            entry[np.ix_(self.maker.faults(users, columns) > 0, helps)] = -np.inf
        return np.maximum(bars, entry)

    def _pulls(self, users: np.ndarray, listed: np.ndarray) -> np.ndarray:
        """Users × classes: the most that KL gains for each unit of attention that a class is given.

        Where a class spans several main groups it is 0, and outsiders are fetched for their worth alone.
        """
        own, kl_weights = self.task.users, self._user_weights[1][users, None]
        group_of_class = own.main.labels[self._examples]
        spans = own.main.overlapping or np.any(group_of_class[self._class_of_item] != own.main.labels)
        if spans or not kl_weights.any():
            return np.zeros((len(users), len(group_of_class)))
        rows = np.repeat(np.arange(len(users)), own.k)
        mix = own.main.distribute(rows, listed.ravel(), np.tile(own.weights, len(users)), len(users))
        entry_slope = (np.log(own.weights.min()) - LOG_FLOOR) / own.weights.min()
        slopes = np.divide(1, mix, out=np.full(mix.shape, entry_slope), where=mix > 0)
        return (kl_weights * own.history[users].toarray() * slopes)[:, group_of_class]

    @cached_property
    def _ranks(self) -> np.ndarray:
        return self.task.candidates.ranks[self.task.rows]

    @cached_property
    def _user_weights(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each user: the weight on values, that on KL, and that on prices."""
        users = self.task.users
        attention = np.cumsum(users.weights)[np.minimum(users.counts, users.k) - 1]
        return *self.maker.user_weights(self.pricing.prices), users.traffic / attention

    @cached_property
    def _kind_prices(self) -> np.ndarray:
        return self.maker.kind_prices(self.pricing.prices)

    @cached_property
    def _queues(self) -> Membership:
        """The groups of which each user keeps the best. Without any, all items form one."""
        queues, main = queues_for(self.task.problem.policy)[0], self.task.users.main
        return queues or Membership.from_labels(np.minimum(main.labels, 0), 1)

    @cached_property
    def _classes(self) -> tuple[np.ndarray, np.ndarray]:
        tables = [self._queues.groups]
        if (rules := self.maker.list_rules) is not None:
            counters = rules.counters[:-1]
            tables.append(-np.sort(-np.where(np.append(rules.least > 0, False)[counters], counters, -1)))
        return distinct_rows(tables)

    @property
    def _examples(self) -> np.ndarray:
        """An item of each class."""
        return self._classes[0]

    @property
    def _class_of_item(self) -> np.ndarray:
        return self._classes[1]

    @cached_property
    def _highest_prices(self) -> np.ndarray:
        """Combinations of segments × classes: the highest price of an item that may be shown."""
        effects, may_be_shown = self.maker.effects, self.task.users.main.labels >= 0
        if (rules := self.maker.list_rules) is not None:
            may_be_shown = may_be_shown & ~rules.never_shown
        by_kind = self._kind_prices.reshape(-1, effects.n_item_kinds)
        highest = np.full((len(self._examples), len(by_kind)), -np.inf)
        np.maximum.at(
            highest, self._class_of_item[may_be_shown], by_kind.T[effects.kind_of_item[may_be_shown]]
        )
        return highest.T


@kernel
def _last_values(
    values: np.ndarray,
    items: np.ndarray,
    ranks: np.ndarray,
    queues: np.ndarray,
    sizes: np.ndarray,
    quota: int,
    out: np.ndarray,
) -> None:
    """Write to `out` (users × queues) the most value that an outsider has, or -inf if there is none.

    `queues` has each item's queues, of which each kept its best `quota`. Fetched candidates have the rank 0.
    """
    counts = np.empty(len(sizes), np.int64)
    for user in range(len(values)):
        for queue in range(len(sizes)):
            counts[queue], out[user, queue] = 0, -np.inf
        n_kept, last_of_all = 0, np.inf
        for column in range(values.shape[1]):
            if ranks[user, column] > 0:
                n_kept += 1
                if ranks[user, column] == n_kept:
                    last_of_all = values[user, column]
                for slot in range(queues.shape[1]):
                    queue = queues[items[user, column], slot]
                    if queue >= 0:
                        counts[queue] += 1
                        if counts[queue] == quota:
                            out[user, queue] = values[user, column]
        for queue in range(len(sizes)):
            out[user, queue] = min(out[user, queue], last_of_all) if counts[queue] < sizes[queue] else -np.inf


@kernel
def _best_spares(
    worth: np.ndarray,
    items: np.ndarray,
    columns: np.ndarray,
    class_of_item: np.ndarray,
    rules: ListRules | None,
    out: np.ndarray,
) -> None:
    """Write to `out` (users × classes) the most worth of a candidate neither listed nor capped."""
    is_listed = np.zeros(items.shape[1] + 1, np.bool_)  # the last entry is for an empty rank
    if rules is not None:
        tally = new_tally(rules)
    for user in range(len(items)):
        for own in range(out.shape[1]):
            out[user, own] = -np.inf
        for change in (1, -1):  # count the list, look at the other candidates, and take the list away again
            for rank in range(columns.shape[1]):
                column = columns[user, rank]
                is_listed[column] = change > 0
                if rules is not None:
                    count_item(rules, tally, items[user, column] if column >= 0 else NO_ITEM, rank, change)
            for column in range(items.shape[1] if change > 0 else 0):
                item = items[user, column]
                is_spare = (
                    item >= 0
                    and not is_listed[column]
                    and worth[user, column] > out[user, class_of_item[item]]
                )
                if rules is not None:
                    for slot in range(rules.counters.shape[1] if is_spare else 0):
                        counter = rules.counters[item, slot]
                        is_spare &= counter < 0 or tally[HELD, counter] < rules.most[counter]
                if is_spare:
                    out[user, class_of_item[item]] = worth[user, column]
