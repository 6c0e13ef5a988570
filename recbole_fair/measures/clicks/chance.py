"""The chance of a click, fitted on the entries that a log showed.

    log chance = the rank's term + the terms of the item's groups + a function of the score

Every rank has a term of its own, so attention need not fall. The function of the score has one of the
shapes of `shapes.py`. Several are fitted, and each counts by its evidence.
If the log shows that people click less once they have clicked, that is a further term.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack

from recbole_fair.core.exposure import Membership
from recbole_fair.core.slots import Slots
from recbole_fair.measures.clicks.regression import Design, PoissonFit
from recbole_fair.measures.clicks.scales import RELATIVES, ScoreReading, UserScales
from recbole_fair.measures.clicks.shapes import BENDS, GroupShift, ScoreCurve, ScoreShape

MOST_GROUP_TERMS = 100
_RANKS_APART = 32  # later ranks share a term with their neighbours, eight terms to each doubling
_MOST_TO_BEND, _MOST_TO_SHIFT, _SHIFT_ROUNDS = 2, 2, 3
_BENT_ODDS = 0.2  # of each bent shape against a straight one, before any data
# Among more terms, one group that matters would be outvoted by the many that do not.
_MOST_GROUP_TERMS_TO_DOUBT = 4
_STRONG_EVIDENCE = 3.0  # odds of 20 to 1
_LEAST_WEIGHT = 0.02
_TANGLED = 0.01  # the share of the scores' variance that the rank must leave unexplained
_EDGE = 0.005  # the share of the logged scores that lies beyond each end of the range that the log knows

_SLOPE_DOUBT = 0.25  # beyond that range, the standard deviation of the slope as a share of itself
_RANK_PRIOR, _GROUP_PRIOR, _NO_EFFECT = 3.0, 0.5, 1e-3  # standard deviations, in the chance's logarithm


@dataclass(frozen=True, eq=False)
class ScoredLists:
    """Lists with what the chance of a click is read from.

    Attributes:
        slots: The lists, with a finite score for each entry. A log's have clicks too.
        scales: Where the scores of each list's user lie.
        users: (lists,) a number for each list's user.
    """

    slots: Slots
    scales: UserScales
    users: np.ndarray

    def take(self, lists: np.ndarray) -> "ScoredLists":
        """The lists with these numbers, in this order."""
        return ScoredLists(self.slots.take(lists), self.scales.take(lists), self.users[lists])

    @cached_property
    def clicks(self) -> np.ndarray:
        """(entries,): a log's clicks."""
        assert self.slots.clicks is not None
        return self.slots.clicks.astype(float)

    @cached_property
    def after_click(self) -> np.ndarray:
        """(entries,): whether an entry higher in the same list was clicked."""
        before = np.append(0, np.cumsum(self.clicks > 0))
        return before[:-1] > before[self.slots.starts[self.slots.rows]]


def rank_terms(ranks: np.ndarray) -> np.ndarray:
    """The number of the term of each of `ranks`, which count from 0."""
    doublings = np.log2(np.maximum(ranks, _RANKS_APART) / _RANKS_APART)
    return np.minimum(ranks, _RANKS_APART) + (8 * doublings).astype(int)


def range_of(values: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest of a log's `values`, without the few that lie furthest out."""
    low, high = np.quantile(values, [_EDGE, 1 - _EDGE])
    return float(low), float(high)


def group_terms(memberships: Sequence[Membership], shown: np.ndarray) -> csr_array:
    """(items, terms): which items are in each group that gets a term. `shown` counts each item's entries.

    Groupings with few groups come first. Of one with too many, those that the log shows most are taken.
    """
    blocks, room = [csr_array((len(shown), 0))], MOST_GROUP_TERMS
    for place, membership in enumerate(sorted(memberships, key=lambda one: one.n_groups)):
        items, slots = np.nonzero(membership.groups >= 0)
        pairs = items, membership.groups[items, slots]
        members = csr_array((np.ones(len(items)), pairs), shape=(len(shown), membership.n_groups))
        taken = np.argsort(-(shown @ members), kind="stable")[: room // (len(memberships) - place)]
        blocks.append(members[:, taken])
        room -= len(taken)
    return csr_array(hstack(blocks))


@dataclass(frozen=True, eq=False)
class SharedTerms:
    """The terms that every shape has.

    Attributes:
        groups: (items, terms), from `group_terms`.
        by_rank: (ranks,) the part of the chance's logarithm that is taken as known.
        fits_ranks: Whether each rank has a term. Otherwise all share one, and `by_rank` holds the attention.
        tires: Whether there is a term for the entries below a click.
    """

    groups: csr_array
    by_rank: np.ndarray
    fits_ranks: bool
    tires: bool

    @classmethod
    def of(cls, log: ScoredLists, groups: csr_array, k: int, attention: np.ndarray | None) -> Self:
        """The terms for the `log` and for lists of `k` ranks. `attention` has each rank's, if it is known."""
        ranks, after = log.slots.ranks, log.after_click
        relative = np.ones(max(k, ranks.max() + 1)) if attention is None else attention
        by_rank = np.log(relative * log.clicks.sum() / relative[ranks].sum())
        rates = np.bincount(ranks, log.clicks) / np.maximum(np.bincount(ranks), 1)
        expected = rates[ranks[after]].sum()
        return cls(groups, by_rank, attention is None, log.clicks[after].sum() < expected - 3 * expected**0.5)

    @cached_property
    def n_rank_terms(self) -> int:
        """How many coefficients the ranks have."""
        return int(rank_terms(np.array(len(self.by_rank) - 1))) + 1 if self.fits_ranks else 1

    def design(self, slots: Slots) -> Design:
        """The terms of the ranks and the groups for the entries of `slots`. It has no numbers yet."""
        count = self.n_rank_terms
        keys = slots.items.astype(np.int64) * count + np.minimum(rank_terms(slots.ranks), count - 1)
        distinct, cells = np.unique(keys, return_inverse=True)
        items, ranks = np.divmod(distinct, count)
        of_ranks = eye_array(count, format="csr")[ranks]
        return Design(cells, of_ranks, self.groups[items], np.empty(0), 1.0, self.by_rank[slots.ranks])


@dataclass(frozen=True, eq=False)
class ClickChance:
    """The chance of a click under one shape.

    Attributes:
        shared: The terms of the ranks and the groups.
        shape: The terms of the score.
        fit: The coefficients: of the ranks, the groups, the shape, and last that for an earlier click.
        known_range: The lowest and the highest value of the score's term that the log knows.
        tangled: Whether the logged scores follow from their ranks, so that the two cannot be told apart.
    """

    shared: SharedTerms
    shape: ScoreShape
    fit: PoissonFit
    known_range: tuple[float, float]
    tangled: bool

    @classmethod
    def of(
        cls, shared: SharedTerms, shape: ScoreShape, log: ScoredLists, base: Design, start: np.ndarray
    ) -> Self:
        """Fit on the `log`, whose `shared.design` is `base`, from the guess `start` for the first terms."""
        design, ranks = _with_shape(base, shared, shape, log), log.slots.ranks
        of_groups = [_GROUP_PRIOR if shape.groups_matter else _NO_EFFECT] * shared.groups.shape[1]
        priors = [_RANK_PRIOR] * shared.n_rank_terms + of_groups + shape.priors
        if shared.tires:
            priors.append(_RANK_PRIOR)
        fit = PoissonFit.of(
            design, log.clicks, np.array(priors), np.pad(start, (0, len(priors) - len(start)))
        )
        if not shape.groups_matter:  # that they do not is a guess, which must not narrow the interval
            at = shared.n_rank_terms + np.arange(len(of_groups))
            fit.precision[at, at] += _GROUP_PRIOR**-2 - _NO_EFFECT**-2
        values = design.numbers[0]
        usual = np.bincount(ranks, values) / np.maximum(np.bincount(ranks), 1)
        tangled = shared.fits_ranks and (values - usual[ranks]).var() <= _TANGLED * values.var() + 1e-12
        return cls(shared, shape, fit, range_of(values), bool(tangled))

    @property
    def first_of_shape(self) -> int:
        """The place of the score's own coefficient."""
        return self.shared.n_rank_terms + self.shared.groups.shape[1]

    @property
    def of_shape(self) -> np.ndarray:
        """The coefficients of the shape's terms."""
        return self.fit.coefficients[self.first_of_shape :][: len(self.shape.priors)]

    @cached_property
    def of_items(self) -> np.ndarray:
        """(items,): the sum of the coefficients of each one's groups."""
        return self.shared.groups @ self.fit.coefficients[self.shared.n_rank_terms : self.first_of_shape]

    @property
    def attention(self) -> np.ndarray:
        """(ranks,): each one's factor on the chance."""
        shared = self.shared
        terms = np.minimum(rank_terms(np.arange(len(shared.by_rank))), shared.n_rank_terms - 1)
        return np.exp(shared.by_rank + self.fit.coefficients[terms])

    @property
    def after_click(self) -> float:
        """The factor on the chance of an entry below a click."""
        return float(np.exp(self.fit.coefficients[-1])) if self.shared.tires else 1.0

    @property
    def curve(self) -> ScoreCurve:
        """The chance's logarithm as a function of the score."""
        return ScoreCurve(self.of_shape[0], self.shape.bend, self.of_shape[-1] if self.shape.bend else 0.0)

    def doubt(self, values: np.ndarray) -> np.ndarray:
        """How far off the chance's logarithm may be where the score's term has `values` beyond the log's."""
        (low, high), slope_at = self.known_range, self.curve.slope_at
        below, above = np.maximum(low - values, 0), np.maximum(values - high, 0)
        return _SLOPE_DOUBT * (abs(slope_at(low)) * below + abs(slope_at(high)) * above)

    def chances(self, lists: ScoredLists, base: Design) -> tuple[np.ndarray, Design]:
        """Each entry's chance, and its terms. `base` is the `shared.design` of the `lists`.

        In a log's lists it is the chance after the clicks above the entry, and elsewhere that before any.
        """
        design = _with_shape(base, self.shared, self.shape, lists)
        return np.exp(design.times(self.fit.coefficients)), design

    def appeal(
        self, scores: np.ndarray, items: np.ndarray, lists: np.ndarray, scales: UserScales
    ) -> np.ndarray:
        """The chance of each candidate, up to the factor of the rank. `lists` has its place in `scales`.

        Beyond the logged scores it is taken at the low end, so that a reranker is not drawn there by luck.
        """
        terms, factor, offset = self.shape.terms(scores, items, lists, scales)
        logs = offset + factor * self.of_items[items] + self.of_shape @ terms
        return np.exp(logs - 2 * self.doubt(terms[0]))


def _with_shape(base: Design, shared: SharedTerms, shape: ScoreShape, lists: ScoredLists) -> Design:
    """The design `base`, with the terms that `shape` makes of the scores of `lists`."""
    slots = lists.slots
    assert slots.scores is not None
    terms, factor, offset = shape.terms(slots.scores, slots.items, slots.rows, lists.scales)
    if shared.tires:
        terms.append(np.zeros(len(slots.items)) if slots.clicks is None else lists.after_click)
    return replace(base, numbers=np.array(terms), group_factor=factor, offset=base.offset + offset)


def fit_shapes(log: ScoredLists, shared: SharedTerms) -> list[ClickChance]:
    """The chance under each shape that is worth trying, the likeliest first.

    Every reading is tried straight, and the best readings with a gentle bend. The best of those gets the
    other bends, and the best bent lines get groups that shift the score. Last, the best are tried as if
    the scores rated every group rightly.
    """
    base = shared.design(log.slots)

    def refit(earlier: ClickChance, shape: ScoreShape) -> ClickChance:
        start = earlier.fit.coefficients[: earlier.first_of_shape + len(earlier.of_shape)]
        return ClickChance.of(shared, shape, log, base, start)

    straight, start = [], np.empty(0)
    for link, relative in product(log.scales.means, RELATIVES):
        shape = ScoreShape(ScoreReading.of(link, relative, log.slots, log.scales))
        plain = ClickChance.of(shared, shape, log, base, start)
        straight += [plain, refit(plain, replace(shape, by_user=True))]
        start = plain.fit.coefficients
    readings = list(dict.fromkeys(one.shape.reading for one in _likeliest_first(straight)))[:_MOST_TO_BEND]
    to_bend = [one for one in straight if one.shape.reading in readings]
    bent = [refit(one, one.shape.bent(BENDS[0], one.curve.slope)) for one in to_bend]
    best = to_bend[bent.index(_likeliest_first(bent)[0])]
    bent += [refit(best, best.shape.bent(bend, best.curve.slope)) for bend in BENDS[1:]]
    shifted = []
    for one in _likeliest_first(bent)[:_MOST_TO_SHIFT]:
        if one.fit.evidence > max(other.fit.evidence for other in straight) and one.of_items.any():
            for _ in range(_SHIFT_ROUNDS):
                one = refit(one, replace(one.shape, shift=GroupShift(one.of_items, one.curve)))
            shifted.append(one)
    fitted = straight + bent + shifted
    if 0 < shared.groups.shape[1] <= _MOST_GROUP_TERMS_TO_DOUBT:
        for one in [*_likeliest_first(straight)[:3], *_likeliest_first(bent)[:2]]:
            fitted.append(refit(one, replace(one.shape, groups_matter=False)))
    return _likeliest_first(fitted)


def weigh_shapes(fitted: list[ClickChance]) -> dict[ClickChance, float]:
    """The shapes that count, of those `fitted`, with weights that sum to 1. The likeliest comes first.

    No shape is quite true, so the evidence counts at half its strength. That keeps rivals in the interval.
    """
    odds = np.exp((np.array([one.fit.evidence for one in fitted]) - fitted[0].fit.evidence) / 2)
    odds *= [_BENT_ODDS if one.shape.bend else 1 for one in fitted]
    odds[odds < _LEAST_WEIGHT * odds.sum()] = 0
    return {fitted[at]: float(odds[at] / odds.sum()) for at in np.argsort(-odds, kind="stable") if odds[at]}


def _likeliest_first(fitted: list[ClickChance]) -> list[ClickChance]:
    return sorted(fitted, key=lambda one: -one.fit.evidence)


def fit_aim(log: ScoredLists, shared: SharedTerms) -> ClickChance | None:
    """A chance that is safe to maximise, or None if the `log` does not show that clicks rise with the score.

    It rises with the score everywhere, and it has the groups' terms only if the evidence for them is strong.
    Otherwise a reranker would chase noise among items that were never shown.
    """
    rising = [one for one in fit_shapes(log, shared) if one.curve.rises and not one.tangled]
    if not rising:
        return None
    best, no_groups = rising[0], replace(shared, groups=shared.groups[:, :0])

    def refit(terms: SharedTerms, **changes: Any) -> ClickChance:
        shape = replace(best.shape, shift=None, **changes)
        return ClickChance.of(terms, shape, log, terms.design(log.slots), np.empty(0))

    flat = refit(shared, slope_prior=_NO_EFFECT, bend=None)
    if best.fit.evidence < flat.fit.evidence + _STRONG_EVIDENCE:
        return None
    plain = refit(no_groups)
    return plain if plain.curve.rises and best.fit.evidence < plain.fit.evidence + _STRONG_EVIDENCE else best
