"""What the solver must know about a limit of any kind.

A limit has one or more rows, such as one for each brand, and each row bounds a mean over users. A list adds
to a row in up to three ways: through the exposure of its items, through its value, and through its KL. A
subclass says how much, with `by_item`, `by_value` and `by_kl`, and the solver derives the rest from these:
what a price does to a user's choice, and what a changed list does to the totals.

A row's price is what a user earns for each unit that their list adds to it. So a floor has a price above 0,
and a ceiling a price below 0.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.rules import ROUNDING
from recbole_fair.reranking.methods.optimal.users import UserCandidates

SLACK = ROUNDING / 10  # a miss this small is floating point's
PRECISION = 3e-4  # to which the search brings a total near 1
SHARE_ROOM = 0.000999  # by how much an exact share may be missed, unless its rule allows less
CLEAR_MISS = 0.005  # as a part of the row's size


@dataclass(frozen=True, eq=False)
class Limit:
    """Bounds on some totals of the lists. The defaults suit totals that are shares, from 0 to 1.

    All arguments named `prices`, `totals` or `point` have one number for each row.

    Attributes:
        users: whose lists are limited.
        low: each row's floor, or -inf.
        high: each row's ceiling, or inf.
        room: by how much each row may miss. It is for exact shares, which whole lists cannot hit.
    """

    users: UserCandidates
    low: np.ndarray
    high: np.ndarray
    room: np.ndarray

    is_rule: ClassVar[bool] = True  # any other limit gives way before a rule does
    follows_level: ClassVar[bool] = True  # its prices must grow with the level: see `LimitSet.level`
    lenience: ClassVar[float] = 1.0  # rounding divides its squared misses by this
    usual_push: ClassVar[float] = 1.0  # how far rounding pushes its point, against that of a share

    def __len__(self) -> int:
        return len(self.low)

    # What a list adds to the rows.

    def by_item(self) -> csr_array | None:
        """Items × rows: what a unit of an item's exposure adds. A list's exposure is its user's traffic."""
        return None

    def item_classes(self) -> np.ndarray:
        """Items × any number of columns, of integers from -1. Equal rows must be equal in `by_item` too."""
        return np.empty((len(self.users.main.groups), 0), np.int64)

    def by_segment(self) -> csr_array:
        """Users × segments, for a limit that repeats the rows of `by_item` for each segment of the users.

        It holds the factor with which a user's list adds to each segment's rows.
        """
        return csr_array(np.ones((len(self.users), 1)))

    def user_classes(self) -> np.ndarray:
        """Users × any number of columns, of integers from -1. Equal rows are equal in `by_segment` too."""
        return np.zeros((len(self.users), 0), np.int64)

    def by_value(self) -> csr_array | None:
        """Users × rows: what a unit of the value of a user's list adds."""
        return None

    def by_kl(self) -> csr_array | None:
        """Users × rows: what a nat of the KL of a user's list adds."""
        return None

    @cached_property
    def counts(self) -> np.ndarray:
        """For each row, the number of users that it is a mean over."""
        return np.full(len(self), len(self.users))

    def totals(self, sums: np.ndarray, users: np.ndarray, exposure: float) -> np.ndarray:
        """Everyone's totals, estimated from the `sums` that the lists of these `users` add to the rows.

        `exposure` is all that those lists give together.
        """
        return sums / self.counts * (len(self.users) / len(users))

    # Whether it holds.

    @cached_property
    def sizes(self) -> np.ndarray:
        """How large a total each row is about. Misses are compared as parts of it."""
        return np.where(self.low > 0, self.low, self.high)

    @cached_property
    def parts_of_all(self) -> np.ndarray:
        """About what part of everyone's ranks each row concerns. A sample must be large enough to show it."""
        return self.sizes

    @cached_property
    def bounded(self) -> np.ndarray:
        """A mask of the rows that have a bound. The price of any other row is part of the aim."""
        return (self.low > -np.inf) | (self.high < np.inf)

    def shortfall(self, totals: np.ndarray) -> np.ndarray:
        """What each row lacks beyond its room, or minus what it has too much."""
        room = self.room + SLACK
        return np.clip(totals, self.low - room, self.high + room) - totals

    def counts_as_met(self, totals: np.ndarray) -> bool:
        """Whether lists with these totals would be judged to comply, so that they need not change."""
        return not self.shortfall(totals).any()

    def out_of_reach(self, prices: np.ndarray, totals: np.ndarray, level: float) -> np.ndarray:
        """A mask of the rows that are clearly missed at about the highest price."""
        dear = np.abs(prices) / level > self.users.highest_price / 2
        return dear & (np.abs(self.shortfall(totals)) / (self.sizes + 1e-6) > CLEAR_MISS)

    def stretched(self, totals: np.ndarray, which: np.ndarray) -> Self:
        """Widen the rows in the mask `which` a little past `totals`, so that other lists fit them too."""
        shortfall = np.where(which, self.shortfall(totals), 0)
        edge = totals - np.clip(shortfall / 50, -SHARE_ROOM / 2, SHARE_ROOM / 2)
        lacks, exceeds = shortfall > 0, shortfall < 0
        # A stretched row is no exact share any more, so its room moves into its other bound.
        low = np.select([lacks, exceeds], [edge, self.low - self.room], self.low)
        high = np.select([exceeds, lacks], [edge, self.high + self.room], self.high)
        high = np.where((low <= 0) & (high == np.inf), 1, high)  # or the row would have no size
        return replace(self, low=low, high=high, room=np.where(lacks | exceeds, 0, self.room))

    # What its prices are worth.

    def wanted(self, prices: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """The totals at which `prices` would be right: a row with a price sits on its bound."""
        unpriced = np.clip(totals, self.low, self.high)
        return np.where(prices > 0, self.low, np.where(prices < 0, self.high, unpriced))

    def surplus(self, prices: np.ndarray, totals: np.ndarray) -> float:
        """What the prices pay the mean user for keeping further within the bounds than is asked."""
        spare = totals - self.wanted(prices, totals)
        return float(prices @ (spare * (self.counts / len(self.users))))

    def added_level(self, prices: np.ndarray) -> float:
        """By how much these prices raise `LimitSet.level`."""
        return 0.0

    # How the search moves its prices. It works on a point, in which equal steps have like effects.

    def held(self) -> Self:
        """The limit for a search that only asks what the rules allow. A mere aim then keeps its prices."""
        return self

    def point(self, prices: np.ndarray) -> np.ndarray:
        """The point of these prices. It must rise with them."""
        return prices

    def prices(self, point: np.ndarray) -> np.ndarray:
        """The inverse of `point`."""
        return point

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest point and the highest."""
        highest = self.users.highest_price
        return np.where(self.high < np.inf, -highest, 0), np.where(self.low > 0, highest, 0)

    def misses(self, prices: np.ndarray, totals: np.ndarray, owed: float) -> np.ndarray:
        """How far each row is from where its price would be right; positive if its point should rise.

        `owed` is what it will cost the mean user to make up all the rules' misses, divided by the level.
        """
        return self.wanted(prices, totals) - totals

    def first_steps(self, misses: np.ndarray) -> np.ndarray:
        """The sizes of the search's first steps. A unit of price changes a share by about its own size."""
        return np.clip(np.abs(misses) / (self.sizes + 1e-9), 0.01, 1)

    def precision(self, prices: np.ndarray, n_lists: int) -> np.ndarray:
        """The misses that are small enough: they cost next to nothing, or are finer than `n_lists` lists."""
        three_ranks = 3 / (n_lists * self.users.k)
        coarse = np.maximum(PRECISION * np.sqrt(self.sizes), min(three_ranks, PRECISION))
        return np.minimum(coarse, self.sizes / 4) + 1e-12
