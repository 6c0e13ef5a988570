"""From lists that nearly keep to the limits to lists that do.

Users are offered other lists, and take one only if it brings the totals nearer. So no more lists change than
must, the cheapest first. The offers are their best lists at prices pushed a little further, and then their
own with one item replaced.
"""

from typing import NamedTuple

import numpy as np

from recbole_fair.compiled import inlined, kernel
from recbole_fair.reranking.methods.optimal.limits.effects import EffectTable
from recbole_fair.reranking.methods.optimal.limits.limit import SLACK
from recbole_fair.reranking.methods.optimal.limits.limit_set import LimitSet
from recbole_fair.reranking.methods.optimal.list_maker import ListBatch, Pricing
from recbole_fair.reranking.methods.optimal.users import SAMPLE

MAX_ROUNDS = 40
PATIENCE = 12  # rounds in a row in which no list is taken
FIRST_PUSH = 2e-3
FEW_MISSES = SAMPLE / 20  # rows, which a part of the users can make up
OFFERED_RANKS = 4_000_000  # in a round of single items
MARGIN = 0.05  # of a rank


class RunningSums(NamedTuple):
    """The limits' rows as sums over the users, which kernels keep up to date while lists change.

    Attributes:
        sums: each row's sum.
        low: the least that each sum may be.
        high: the most that each sum may be.
        floors: a little above `low`. Searches aim at these, so that they cross `low` in time.
        ceilings: a little below `high`, likewise.
        by_kind: what a unit of exposure of each kind of item adds.
        by_value: what a unit of the value of each user's list adds.
        by_kl: what a nat of the KL of each user's list adds.
    """

    sums: np.ndarray
    low: np.ndarray
    high: np.ndarray
    floors: np.ndarray
    ceilings: np.ndarray
    by_kind: EffectTable
    by_value: EffectTable
    by_kl: EffectTable

    @classmethod
    def of(cls, limits: LimitSet, lists: ListBatch) -> "RunningSums":
        """The sums of everyone's `lists`."""
        counts, room = limits.by_row("counts"), limits.by_row("room") + SLACK / 2
        low, high = (limits.by_row("low") - room) * counts, (limits.by_row("high") + room) * counts
        narrowest = np.min([np.abs(low), np.abs(high), high - low], axis=0)
        margins, effects = np.minimum(narrowest / 8, MARGIN / limits.users.k), limits.maker.effects
        tables = EffectTable.of(effects.by_kind), effects.by_value, effects.by_kl
        return cls(limits.totals(lists).by_row * counts, low, high, low + margins, high - margins, *tables)


@inlined
def outside(total: float, low: float, high: float) -> float:
    """How far `total` is outside its bounds; 0 within them."""
    return max(low - total, total - high, 0.0)


class Rounding:
    """Changes everyone's `lists`, which are about the best at `pricing`, towards `limits`.

    Attributes:
        lists: the users' lists so far.
        sizes: for each row, what its squared miss is divided by. A caller may lower it to protect the row.
    """

    def __init__(self, limits: LimitSet, pricing: Pricing, lists: ListBatch) -> None:
        self.limits, self.pricing, self.lists = limits, pricing, lists.take(limits.users.everyone)
        self.running = RunningSums.of(limits, lists)
        # A miss counts for more in a small group, so that a large one does not use it up.
        sizes = limits.by_row("sizes")
        self._scales = np.where(sizes > 0, sizes, 0.1 / lists.columns.size) * len(limits.users)
        self.sizes = self._scales * limits.by_row("lenience")

    @property
    def lacking(self) -> np.ndarray:
        """What each row's sum lacks, or minus what it has too much."""
        return np.clip(self.running.sums, self.running.low, self.running.high) - self.running.sums

    def offer_lists(self) -> None:
        """Offer users their best lists at prices that are pushed against the misses, further each round."""
        limits, users = self.limits, self.limits.users
        point, pace = limits.point(self.pricing), limits.by_row("usual_push")
        pushes, steps = self.lacking / self._scales, np.full(len(point), FIRST_PUSH)
        parts = np.array_split(users.shuffled, max(len(users) // SAMPLE, 1))
        last, idle = np.zeros(len(point)), 0
        for done in range(MAX_ROUNDS):
            if not (lacking := self.lacking).any() or idle == PATIENCE:
                break
            steps *= np.where(lacking * last > 0, 1.6, np.where(lacking * last < 0, 0.5, 1))
            pushes, last = pushes + np.sign(lacking) * steps, lacking
            asked = parts[done % len(parts)] if np.count_nonzero(lacking) < FEW_MISSES else users.shuffled
            pushed = limits.pricing_at(point + pace * pushes, self.pricing.tie_width)
            idle = 0 if self._offer(limits.maker.best_lists(pushed, asked)) else idle + 1

    def offer_items(self) -> None:
        """Offer each item that the missed limits favour in place of each that they favour less."""
        by_kind, random = self.limits.maker.effects.by_kind, np.random.default_rng(0)
        for _ in range(MAX_ROUNDS):
            favour = by_kind @ (self.lacking / self.sizes)
            if not (favour.any() and self._offer(self._cheapest_first(*self._replacements(favour, random)))):
                break

    def _replacements(self, favour: np.ndarray, random: np.random.Generator) -> tuple[ListBatch, np.ndarray]:
        """Lists with one item replaced by one whose kind has more `favour`, and the rank that changed."""
        users, lists, maker = self.limits.users, self.lists, self.limits.maker
        held = np.where(lists.columns >= 0, favour[lists.kinds], np.inf)
        offered = np.append(favour, -np.inf)[maker.effects.kinds(users.items)]
        # What a list has already is not offered. An empty rank's -1 wraps to the user's last candidate.
        offered[users.everyone[:, None], lists.columns % users.counts[:, None]] = -np.inf
        favoured = np.argwhere(offered > held.min(axis=1, keepdims=True))
        rows, columns = random.permutation(favoured)[: OFFERED_RANKS // users.k**2 + 1].T
        pairs, ranks = np.nonzero(held[rows] < offered[rows, columns, None])
        rows, changed = rows[pairs], lists.columns[rows[pairs]]
        changed[np.arange(len(rows)), ranks] = columns[pairs]
        if maker.list_rules is not None:
            keeps = maker.faults(rows, changed) <= maker.faults(users.everyone, lists.columns)[rows]
            rows, changed, ranks = rows[keeps], changed[keeps], ranks[keeps]
        return maker.describe(rows, changed), ranks

    def _cheapest_first(self, offers: ListBatch, ranks: np.ndarray) -> ListBatch:
        """Sort offers, which differ from their users' lists at `ranks`, by what they cost at the prices."""
        lists, maker, users = self.lists, self.limits.maker, offers.users
        prices, places = maker.effects.by_kind @ self.pricing.prices, (np.arange(len(users)), ranks)
        paid = offers.exposure[places] * (prices[offers.kinds[places]] - prices[lists.kinds[users, ranks]])
        value_weights, kl_weights = maker.user_weights(self.pricing.prices)
        more_kl = offers.kl - lists.kl[users]
        costs = value_weights[users] * (lists.values[users] - offers.values) - paid
        # An item of the same main groups leaves C_KL and the target as they are, so those come first.
        return offers.take(np.lexsort((costs + kl_weights[users] * more_kl, np.abs(more_kl) > SLACK)))

    def _offer(self, offers: ListBatch) -> bool:
        """Let the users take offers, in their order. Returns whether any did."""
        taken, served = np.zeros(len(offers.users), bool), np.zeros(len(self.limits.users), bool)
        _take(self.running, self.sizes, self.lists, offers, np.count_nonzero(self.lacking), served, taken)
        for own, offered in zip(self.lists, offers.take(taken), strict=True):
            own[offers.users[taken]] = offered
        return bool(taken.any())


@kernel
def _take(
    running: RunningSums,
    sizes: np.ndarray,
    held: ListBatch,
    offers: ListBatch,
    n_missed: int,
    served: np.ndarray,
    taken: np.ndarray,
) -> None:
    """Each user takes the first offer that lowers the weighted squares of the misses, until none is left.

    `n_missed` counts the rows outside their bounds. The masks of `served` users and `taken` offers start
    empty.
    """
    sums, low, high, floors, ceilings, by_kind, by_value, by_kl = running
    changes, touched, seen_by = np.empty(len(sums)), np.empty(len(sums), np.int32), np.empty(len(sums))
    for row in range(len(sums)):
        seen_by[row] = -1

    def note(table: EffectTable, line: int, change: float, offer: int, n_touched: int) -> int:
        """Add the effect of one change to `changes`. Returns how many rows this offer has now touched."""
        for entry in range(table.starts[line], table.starts[line + 1]):
            row = table.rows[entry]
            if seen_by[row] != offer:
                seen_by[row], changes[row], touched[n_touched] = offer, 0.0, row
                n_touched += 1
            changes[row] += table.amounts[entry] * change
        return n_touched

    for offer in range(len(taken)):
        user = offers.users[offer]
        if served[user] or n_missed == 0:
            continue
        n_touched = note(by_kl, user, offers.kl[offer] - held.kl[user], offer, 0)
        n_touched = note(by_value, user, offers.values[offer] - held.values[user], offer, n_touched)
        for rank in range(held.kinds.shape[1]):
            old, new = held.kinds[user, rank], offers.kinds[offer, rank]
            if old != new or held.exposure[user, rank] != offers.exposure[offer, rank]:
                n_touched = note(by_kind, old, -held.exposure[user, rank], offer, n_touched)
                n_touched = note(by_kind, new, offers.exposure[offer, rank], offer, n_touched)
        gain = 0.0
        for row in touched[:n_touched]:
            was = outside(sums[row], floors[row], ceilings[row])
            now = outside(sums[row] + changes[row], floors[row], ceilings[row])
            gain += (was**2 - now**2) / sizes[row]
        if gain > 1e-18:
            taken[offer] = served[user] = True
            for row in touched[:n_touched]:
                n_missed -= not low[row] <= sums[row] <= high[row]
                sums[row] += changes[row]
                n_missed += not low[row] <= sums[row] <= high[row]
