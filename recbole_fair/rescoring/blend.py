"""Weighs a model's score together with `lift`'s own chances, by a softmax fitted on validation data."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from recbole_fair.compiled import kernel
from recbole_fair.core.scores import HIGHEST_MASK, find_masks
from recbole_fair.registry import Options

# The penalty on each standardised weight's distance from the model's own order. With few hits it stays there.
PRIOR = 10.0


class ScoreScale(Options):
    """A way to put a model's scores on the scale of logits, which keeps their order."""

    name: Literal["as given", "log", "log odds"] = Field(
        default="as given", description="The transformation."
    )
    above_zero: float = Field(
        default=0.0, description="Added before a logarithm is taken, so that 0 has one."
    )
    below_one: float = Field(default=0.0, description="The same for the distance from 1, in the log odds.")

    @classmethod
    def possible(cls, scores: np.ndarray) -> list[Self]:
        """The scales that these finite `scores` allow. Without a negative one, they may be counts or odds."""
        if scores.min() < 0 or scores.min() == scores.max():
            return [cls()]
        above_zero = float(scores[scores > 0].min())
        if scores.max() > 1:
            return [cls(), cls(name="log", above_zero=above_zero)]
        below_one = float(1 - scores[scores < 1].max())
        return [cls(), cls(name="log odds", above_zero=above_zero, below_one=below_one)]

    def of(self, scores: np.ndarray) -> np.ndarray:
        """`scores` on this scale. The result means nothing where a score is not finite."""
        if self.name == "as given":
            return scores
        odds = np.maximum(scores, 0, dtype=float)
        odds += self.above_zero
        if self.name == "log odds":
            odds /= 1 - np.clip(scores, 0, 1, dtype=float) + self.below_one
        return np.log(odds, out=odds)


@dataclass(frozen=True, eq=False)
class BlendTerms:
    """What a blend weighs, each as lists × candidates.

    Attributes:
        scores: The model's. Those that are not finite are no candidates.
        log_chances: `lift`'s own.
        popularity: Each item's standardised log popularity. A single row stands for all lists.
        seen: Whether the list's history holds the item.
        added: Whether `lift` added the candidate, which then has the lowest of the list's given scores.
    """

    scores: np.ndarray
    log_chances: np.ndarray
    popularity: np.ndarray
    seen: np.ndarray
    added: np.ndarray


class Blend(Options):
    """A lifted score is `intercept` plus the weighted terms. By default it is the log chance alone."""

    scale: ScoreScale = Field(default=ScoreScale(), description="How the model's score is read.")
    score: float = Field(default=0.0, ge=0, description="The weight of the model's score.")
    log_chance: float = Field(default=1.0, ge=0, description="The weight of lift's own log chance.")
    popularity: float = Field(default=0.0, description="The weight of popularity, which both of those count.")
    seen: float = Field(default=0.0, description="Added for an item of the user's history.")
    added: float = Field(default=0.0, description="Added for a candidate that lift brought in.")
    intercept: float = Field(default=0.0, description="Brings the result to the level of the model's scores.")

    @classmethod
    def fit(cls, terms: BlendTerms, gains: np.ndarray) -> Self:
        """The blend that best predicts `gains`: what each candidate earns. Every list must earn something.

        Rerankers compare scores across users and with penalties, so the result has the level and the spread
        of the model's scores.
        """
        real = np.isfinite(terms.scores)
        sizes = real.sum(axis=1)
        others = [terms.log_chances, terms.popularity, terms.seen, terms.added]
        fits = []
        for scale in ScoreScale.possible(terms.scores[real]):
            values = np.array([scale.of(terms.scores[real]), *(term[real] for term in others)], float)
            fits.append((*_fit_softmax(values, gains[real], sizes), scale, values))
        _, weights, scale, values = min(fits, key=lambda fit: fit[0])

        given, logits = terms.scores[real].astype(float), weights @ values
        stretch = _spread(given, sizes) / _spread(logits, sizes)
        names = ("score", "log_chance", "popularity", "seen", "added")
        named = dict(zip(names, (weights * stretch).tolist(), strict=True))
        return cls(scale=scale, **named, intercept=float(given.mean() - logits.mean() * stretch))

    def of(self, terms: BlendTerms) -> np.ndarray:
        """The lifted scores, like `terms.scores`. One that is not finite or was set by hand stays."""
        scores, lifted = terms.scores, np.empty(terms.scores.shape, terms.scores.dtype)
        weights = self.score, self.log_chance, self.popularity, self.seen, self.added, self.intercept
        others = terms.log_chances, terms.popularity, terms.seen, terms.added
        if _fill_blend(lifted, weights, scores, self.scale.of(scores), *others):
            np.copyto(lifted, scores, where=set_by_hand(scores))
        return lifted


def set_by_hand(scores: np.ndarray) -> np.ndarray:
    """Which `scores` are masks, or their mirror images that pin an item. Neither is on the model's scale."""
    masks = find_masks(scores)
    return masks | find_masks(np.where(np.isfinite(scores) & ~masks, -scores, -np.inf))


def _fit_softmax(values: np.ndarray, gains: np.ndarray, sizes: np.ndarray) -> tuple[float, np.ndarray]:
    """The least loss, and the weights of the rows of `values` that reach it.

    Each run of `sizes` columns is one list. The first two weights may not be negative, or the blend would
    bring up what the model or the evidence likes least.
    """
    from scipy.optimize import minimize  # slow to import, and most commands do not need it

    firsts = sizes.cumsum() - sizes
    spreads = np.array([_spread(term, sizes) for term in values])
    spreads[3:] = 1  # a flag that is seldom set would get a huge weight from a small standardised one
    terms = np.array([_centred(term, sizes) for term in values]) / spreads[:, None]
    earned, start = np.add.reduceat(gains, firsts), np.zeros(len(terms))
    if np.ptp(values[0]) > 0:  # scores that are all the same have no order to start from
        start[0] = 1

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = weights @ terms
        logits -= np.maximum.reduceat(logits, firsts).repeat(sizes)
        odds = np.exp(logits)
        totals, change = np.add.reduceat(odds, firsts), weights - start
        value = earned @ np.log(totals) - gains @ logits + PRIOR / 2 * change @ change
        return value, terms @ (odds * (earned / totals).repeat(sizes) - gains) + PRIOR * change

    bounds = [(0, None), (0, None), *[(None, None)] * (len(terms) - 2)]
    with threadpool_limits(1, "blas"):  # it rounds differently for each number of threads
        found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return float(found.fun), found.x / spreads


def _centred(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`values` less their list's mean, where each run of `sizes` values is one list."""
    return values - (np.add.reduceat(values, sizes.cumsum() - sizes) / sizes).repeat(sizes)


def _spread(values: np.ndarray, sizes: np.ndarray) -> float:
    """The standard deviation of `values` within their lists, or 1 if there is none beyond rounding."""
    spread = float(_centred(values, sizes).std())
    return spread if spread > 1e-12 * np.abs(values).max() else 1.0


@kernel
def _fill_blend(
    out: np.ndarray,
    weights: tuple,
    scores: np.ndarray,
    scaled: np.ndarray,
    log_chances: np.ndarray,
    popularity: np.ndarray,
    seen: np.ndarray,
    added: np.ndarray,
) -> bool:
    """Fill `out` with the weighted sums, and tell whether any score is large enough to be set by hand."""
    by_score, by_chance, by_popularity, by_seen, by_added, intercept = weights
    any_large = False
    for row in range(len(out)):
        own_popularity = popularity[row if len(popularity) > 1 else 0]
        for at in range(out.shape[1]):
            total = intercept + by_score * scaled[row, at] + by_chance * log_chances[row, at]
            total += by_popularity * own_popularity[at] + by_seen * seen[row, at] + by_added * added[row, at]
            size = abs(scores[row, at])
            out[row, at] = total if size < np.inf else scores[row, at]
            any_large |= (size >= -HIGHEST_MASK) & (size < np.inf)
    return any_large
