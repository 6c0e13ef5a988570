"""The clicks that some lists would get, from the chance that was fitted on a log.

The uncertainty of an estimate is kept as its `errors`: how far it moves with one standard deviation of each
independent source of error. Estimates from one log share those sources, so the standard error of a difference
is the length of the difference of their errors.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.click_estimate import STANDARD_ERRORS
from recbole_fair.core.slots import Slots
from recbole_fair.measures.clicks.chance import ClickChance, ScoredLists, range_of
from recbole_fair.measures.clicks.regression import Design
from recbole_fair.measures.resampling import FOLDS

_FEWEST_ENTRIES = 20
_PRECISE = 0.01  # a standard error, as a share of the clicks, at which propensities are believed in full
_LEAST_EXPLORED = 0.8  # see `_is_explored`


@dataclass(frozen=True, eq=False)
class ExpectedClicks:
    """What some lists are expected to get.

    Attributes:
        clicks: The clicks per list.
        noise: The errors that come from the log's size.
        guesses: The errors that come from the choice of shape and from scores that the log never showed.
        unknown: The share of the entries that the log says nothing about: it never showed their item, or
            hardly ever a score so low or so high.
        in_unseen_groups: The share of the entries that are of a group which the log hardly ever showed.
        corrections: (FOLDS,) what each fold of users adds to the clicks if the logged residuals are weighted
            by their propensities. Zeros without propensities.
        matched: (entries of the log,) those weights, times the attention. None without propensities.
        any_rank: Whether those weights match an item at any rank.
        corrected: How much of that has been added to `clicks`.
        unbiased: Whether the correction has been made in full, from a log that tried what the lists show.
    """

    clicks: float
    noise: np.ndarray
    guesses: np.ndarray
    unknown: float
    in_unseen_groups: float
    corrections: np.ndarray
    matched: np.ndarray | None = None
    any_rank: bool = False
    corrected: float = 0.0
    unbiased: bool = False

    @property
    def errors(self) -> np.ndarray:
        return np.append(self.noise, self.guesses)


@dataclass(frozen=True, eq=False)
class ClickJudge:
    """Says what lists would get in clicks.

    Attributes:
        log: The lists that it was fitted on. Their `users` are numbered as those of the lists to be judged.
        folds: (lists of the log,) the fold of each one's user.
        shapes: The fitted chances, with their weights.
        directions: For each of them, its coefficients' `error_directions`.
        residuals: (entries of the log,) the clicks less the weighted chance.
    """

    log: ScoredLists
    folds: np.ndarray
    shapes: dict[ClickChance, float]
    directions: list[np.ndarray]
    residuals: np.ndarray

    @classmethod
    def of(cls, log: ScoredLists, folds: np.ndarray, shapes: dict[ClickChance, float]) -> Self:
        """The judge with these `shapes`. A user's entries may err together, and so may an item's."""
        base = next(iter(shapes)).shared.design(log.slots)
        clusters = log.users[log.slots.rows], log.slots.items
        directions, residuals = [], np.zeros(len(log.clicks))
        for shape, weight in shapes.items():
            chances, design = shape.chances(log, base)
            own = log.clicks - chances
            directions.append(shape.fit.error_directions([design.cluster_products(own, c) for c in clusters]))
            residuals += weight * own
        return cls(log, folds, shapes, directions, residuals)

    @property
    def best(self) -> ClickChance:
        return next(iter(self.shapes))

    def expect(self, lists: ScoredLists, traffic: np.ndarray, own: ExpectedClicks | None) -> ExpectedClicks:
        """What the `lists` would get. List j is that of user j.

        Args:
            lists: The lists.
            traffic: (lists,) how much each counts. They sum to 1.
            own: What the scores' own lists would get; None if these are they.
        """
        base, weights = self.best.shared.design(lists.slots), np.array(list(self.shapes.values()))
        totals, gradients, doubts = zip(
            *(_under_one_shape(shape, lists, base, traffic) for shape in self.shapes), strict=True
        )
        clicks = float(weights @ totals)
        noise = [w**0.5 * g @ d for w, g, d in zip(weights, gradients, self.directions, strict=True)]
        guesses = np.append(weights**0.5 * (np.array(totals) - clicks), weights @ doubts)
        unknown, unseen = (
            float(np.average(mask, weights=traffic[lists.slots.rows]))
            for mask in (self._is_unknown(lists), self._in_unseen_group[lists.slots.items])
        )
        found = ExpectedClicks(clicks, np.concatenate(noise), guesses, unknown, unseen, np.zeros(FOLDS))
        if self.log.slots.propensities is None:
            return found
        any_rank = own.any_rank if own else self._is_better_at_any_rank(lists.slots, traffic)
        of_entries = self._weights(lists.slots, traffic, any_rank)
        by_fold = np.bincount(self.folds[self.log.slots.rows], of_entries * self.residuals, FOLDS)
        matched = of_entries * self.best.attention[self.log.slots.ranks]
        return _corrected(replace(found, corrections=by_fold, matched=matched, any_rank=any_rank), own)

    @cached_property
    def _known(self) -> tuple[np.ndarray, float, float]:
        """A mask of the items that the log showed, and the range of its scores as they are read."""
        shown = np.bincount(self.log.slots.items, minlength=self.best.shared.groups.shape[0]) > 0
        return shown, *range_of(self._values(self.log))

    @cached_property
    def _in_unseen_group(self) -> np.ndarray:
        """A mask of the items in a group that has a term, and that the log hardly ever showed."""
        groups = self.best.shared.groups
        entries = np.bincount(self.log.slots.items, minlength=groups.shape[0]) @ groups
        return groups @ (entries < _FEWEST_ENTRIES) > 0

    def _values(self, lists: ScoredLists) -> np.ndarray:
        assert lists.slots.scores is not None
        return self.best.shape.reading.values(lists.slots.scores, lists.slots.rows, lists.scales)

    def _is_unknown(self, lists: ScoredLists) -> np.ndarray:
        """A mask of the entries of `lists` that the log says nothing about."""
        (shown, low, high), values = self._known, self._values(lists)
        return ~shown[lists.slots.items] | (values < low) | (values > high)

    def _weights(self, slots: Slots, traffic: np.ndarray, any_rank: bool) -> np.ndarray:
        """(entries of the log,): the inverse-propensity weights that turn the log into the lists `slots`.

        An entry counts if its user's list has its item at the same rank. With `any_rank` it counts wherever
        that list has the item, by the attention there. That needs a log that may show any item at any rank.
        """
        log, k = self.log.slots, int(slots.ranks.max()) + 1
        assert log.propensities is not None
        weights, users = np.zeros(len(log.items)), self.log.users[log.rows]
        usable = np.flatnonzero((users < len(slots)) & (log.ranks < k))
        users, ranks = users[usable], log.ranks[usable]
        if not traffic[users].any():
            return weights
        shape, attention = (len(slots), self.best.shared.groups.shape[0]), self.best.attention[:k]
        listed_at = csr_array((slots.ranks + 1, slots.items, slots.starts), shape)[users, log.items[usable]]
        counts = np.append(0, attention / attention.sum())[listed_at] if any_rank else listed_at == ranks + 1
        # A user's logged lists share that user's traffic. One counts even if none of its entries has a score.
        visits = np.bincount(self.log.users, minlength=len(slots))[: len(slots)]
        shares = traffic[users] / traffic[visits > 0].sum() / visits[users]
        weights[usable] = counts * shares / log.propensities[usable]
        return weights

    def _is_better_at_any_rank(self, slots: Slots, traffic: np.ndarray) -> bool:
        """Whether weights at any rank reach as much of `slots` as at the same rank, with less noise."""
        attention = self.best.attention[self.log.slots.ranks]
        same, any_rank = (self._weights(slots, traffic, choice) for choice in (False, True))
        return bool(
            any_rank @ attention > 0.9 * same @ attention and any_rank**2 @ attention < same**2 @ attention
        )


def _under_one_shape(
    shape: ClickChance, lists: ScoredLists, base: Design, traffic: np.ndarray
) -> tuple[float, np.ndarray, float]:
    """The clicks per list, their gradient, and their error from scores that the log does not know."""
    slots = lists.slots
    chances, design = shape.chances(lists, base)
    clicks, pull = _down_the_lists(slots, chances, shape.after_click)
    pull = pull * traffic[slots.rows]
    return clicks @ traffic[slots.rows], design.totals(pull), pull @ shape.doubt(design.numbers[0])


def _down_the_lists(slots: Slots, chances: np.ndarray, after_click: float) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's expected clicks, and the derivative of its list's clicks by the logarithm of its chance.

    The `chances` hold until the first click in a list. Below it, they are multiplied by `after_click`.
    """
    if after_click == 1:
        return chances, chances

    def sums_above(values: np.ndarray) -> np.ndarray:
        running = np.append(0, values.cumsum())
        return running[:-1] - running[slots.starts[slots.rows]]

    chances = np.minimum(chances, 0.99)
    first = chances * np.exp(sums_above(np.log1p(-chances)))  # the chance of being the first click
    first_below = slots.sums(first)[slots.rows] - sums_above(first) - first
    clicks = after_click * chances + (1 - after_click) * first
    return clicks, clicks - (1 - after_click) * chances / (1 - chances) * first_below


def _corrected(found: ExpectedClicks, own: ExpectedClicks | None) -> ExpectedClicks:
    """`found` with its `corrections` made, as far as they can be believed.

    The correction removes any bias of the fitted chance, but few logged entries match a list, so it is often
    far noisier than that bias is large. It is made in full if it is precise or clearly not 0. Otherwise it is
    made in part, and the interval is widened to reach the unbiased one. Other lists are corrected by their
    difference from the scores' `own`, whose noise they then share.
    """
    by_fold = found.corrections - (own.corrections if own else 0)
    total, spread = by_fold.sum(), (by_fold - by_fold.mean()) * (FOLDS / (FOLDS - 1)) ** 0.5
    error, precise = np.linalg.norm(spread), _PRECISE * found.clicks
    believed = 1.0 if error <= precise or abs(total) > 3 * error else (precise / error) ** 2
    beyond_noise = max(abs(total) / STANDARD_ERRORS - error, 0)
    errors = np.append(believed * spread, (1 - believed) * beyond_noise)
    corrected = believed * total
    if own:
        errors += own.noise[-len(errors) :]
        corrected += own.corrected
    noise = np.append(found.noise, errors)
    unbiased = bool(believed == 1 and error > 0 and own and _is_explored(found, own))
    return replace(
        found, clicks=found.clicks + corrected, noise=noise, corrected=corrected, unbiased=unbiased
    )


def _is_explored(found: ExpectedClicks, own: ExpectedClicks) -> bool:
    """Whether the log tried the entries that some lists put in the place of the scores' `own`.

    If it did, the logged entries that match those weigh as much as the ones that match what they replace.
    """
    assert found.matched is not None and own.matched is not None
    moved = found.matched - own.matched
    return bool(moved[moved > 0].sum() >= _LEAST_EXPLORED * -moved[moved < 0].sum())
