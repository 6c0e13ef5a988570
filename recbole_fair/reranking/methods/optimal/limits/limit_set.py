"""All limits of a problem as one. The solver sees their rows one after another, and no kind of limit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from recbole_fair.reranking.methods.optimal.limits.effects import Effects
from recbole_fair.reranking.methods.optimal.limits.limit import Limit
from recbole_fair.reranking.methods.optimal.list_maker import ListBatch, ListMaker, Pricing
from recbole_fair.reranking.methods.optimal.list_rules import ListRules
from recbole_fair.reranking.methods.optimal.users import UserCandidates


class Totals(NamedTuple):
    """What lists give, as means over their users.

    Attributes:
        by_row: the total of each row of the limits.
        value: the lists' value.
    """

    by_row: np.ndarray
    value: float


@dataclass(frozen=True, eq=False)
class LimitSet:
    """Most methods here give the `Limit` method of the same name for all limits, joined into one array.

    Attributes:
        limits: the limits, in the order of their rows.
        maker: makes the users' lists at prices on those rows.
    """

    limits: tuple[Limit, ...]
    maker: ListMaker

    @classmethod
    def of(cls, limits: Sequence[Limit], users: UserCandidates, list_rules: ListRules | None = None) -> Self:
        """The set of `limits`, at least one, on lists of `users` that keep `list_rules`."""
        return cls(tuple(limits), ListMaker(users, Effects.of(limits, users, list_rules), list_rules))

    @property
    def users(self) -> UserCandidates:
        """Whose lists are limited."""
        return self.maker.users

    @cached_property
    def slices(self) -> list[slice]:
        """Each limit's rows."""
        return [slice(*ends) for ends in pairwise(accumulate(map(len, self.limits), initial=0))]

    def rows_of(self, limit: Limit) -> slice:
        """The rows of one of the limits."""
        return self.slices[self.limits.index(limit)]

    def each(self, *arrays: np.ndarray) -> Iterator[tuple[Any, ...]]:
        """Each limit, with its own part of each of `arrays`, which have a number for each row."""
        for limit, rows in zip(self.limits, self.slices, strict=True):
            yield limit, *(array[rows] for array in arrays)

    def by_row(self, attribute: str) -> np.ndarray:
        """An attribute of the limits, such as `low`, with one value for each row."""
        return np.concatenate([np.full(len(one), getattr(one, attribute)) for one in self.limits])

    def replacing(self, old: Limit, new: Limit) -> Self:
        """The set with other bounds for one limit. `new` must have the rows and the effects of `old`."""
        return replace(self, limits=tuple(new if limit is old else limit for limit in self.limits))

    def unpriced(self) -> Pricing:
        """A price of 0 for every row."""
        return Pricing(np.zeros(self.slices[-1].stop))

    def totals(self, lists: ListBatch) -> Totals:
        """Everyone's totals, estimated from `lists` if those are a sample."""
        sums, exposure = self.maker.sums(lists)
        by_limit = [limit.totals(own, lists.users, exposure) for limit, own in self.each(sums)]
        return Totals(np.concatenate(by_limit), float(lists.values.mean()))

    def shortfall(self, totals: Totals) -> np.ndarray:
        """(rows,): what each row of `totals` lacks beyond its room, or minus what it has too much."""
        return np.concatenate([limit.shortfall(own) for limit, own in self.each(totals.by_row)])

    def hold(self, totals: Totals) -> bool:
        """Whether `totals` are within every limit."""
        return not self.shortfall(totals).any()

    def out_of_reach(self, pricing: Pricing, totals: Totals) -> np.ndarray:
        """A mask of the rows that `totals` clearly miss, though `pricing` has about the highest price."""
        level, parts = self.level(pricing), self.each(pricing.prices, totals.by_row)
        return np.concatenate([limit.out_of_reach(prices, own, level) for limit, prices, own in parts])

    def stretched(self, totals: Totals, which: np.ndarray | None = None) -> Self:
        """Widen the rules' rows in the mask `which`, or all of them, to take in `totals`."""
        parts = self.each(totals.by_row, np.ones(len(totals.by_row), bool) if which is None else which)
        limits = [limit.stretched(own, mask) if limit.is_rule else limit for limit, own, mask in parts]
        return replace(self, limits=tuple(limits))

    def dual(self, pricing: Pricing, totals: Totals) -> float:
        """The value, plus what the prices pay for keeping further within the limits than is asked.

        For the best lists at `pricing`, this bounds the `aim` of any lists within the limits. The right
        prices minimise it.
        """
        parts = self.each(pricing.prices, totals.by_row)
        return totals.value + sum(limit.surplus(prices, own) for limit, prices, own in parts)

    def aim(self, pricing: Pricing, totals: Totals) -> float:
        """What is maximised: the value, plus what the limits that have prices but no bounds pay."""
        parts = self.each(pricing.prices, totals.by_row)
        paid = [limit.surplus(prices, own) for limit, prices, own in parts if not limit.bounded.any()]
        return totals.value + sum(paid)

    def level(self, pricing: Pricing) -> float:
        """How much is at stake in a list, against its value alone: 1, plus the weight on KL.

        Under a heavy weight, the rules' prices must be that much higher to move anything. Dividing them by
        the level makes the search well conditioned.
        """
        return 1 + sum(limit.added_level(prices) for limit, prices in self.each(pricing.prices))

    def point(self, pricing: Pricing) -> np.ndarray:
        """The coordinates in which the search moves `pricing`."""
        prices = np.where(self._follows_level, pricing.prices / self.level(pricing), pricing.prices)
        return np.concatenate([limit.point(own) for limit, own in self.each(prices)])

    def pricing_at(self, point: np.ndarray, tie_width: float) -> Pricing:
        """The inverse of `point`."""
        prices = np.concatenate([limit.prices(own) for limit, own in self.each(point)])
        return Pricing(np.where(self._follows_level, prices * self.level(Pricing(prices)), prices), tie_width)

    @cached_property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest point of the search and the highest, each (rows,)."""
        lowest, highest = zip(*(limit.ends() for limit in self.limits), strict=True)
        return np.concatenate(lowest), np.concatenate(highest)

    def misses(self, pricing: Pricing, totals: Totals) -> np.ndarray:
        """(rows,): how far `totals` are from where `pricing` would be right. See `Limit.misses`."""
        parts = list(self.each(pricing.prices, totals.by_row))
        owed = -sum(limit.surplus(prices, own) for limit, prices, own in parts if limit.is_rule)
        owed /= self.level(pricing)
        return np.concatenate([limit.misses(prices, own, owed) for limit, prices, own in parts])

    def first_steps(self, misses: np.ndarray) -> np.ndarray:
        """(rows,): the sizes of the search's first steps against these `misses`."""
        return np.concatenate([limit.first_steps(own) for limit, own in self.each(misses)])

    def precision(self, pricing: Pricing, n_lists: int) -> np.ndarray:
        """(rows,): the misses that are small enough at `pricing`, in a sample of `n_lists` lists."""
        return np.concatenate([limit.precision(own, n_lists) for limit, own in self.each(pricing.prices)])

    def level_ran_away(self, pricing: Pricing) -> bool:
        """Whether some bound has driven the level to about the highest price."""
        return any(
            limit.bounded.any() and limit.added_level(prices) > self.users.highest_price / 2
            for limit, prices in self.each(pricing.prices)
        )

    @cached_property
    def _follows_level(self) -> np.ndarray:
        return self.by_row("follows_level")
