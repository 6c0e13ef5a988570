"""From a score to the chance of a hit, fitted on validation data. The map keeps each user's order.

A point of score that is lost at the top of a list costs more hits than one lost further down, and more for
a user whose best scores are high. The logarithm of the chance is linear in three features:

    lead     the score less the user's tenth best
    level    that tenth best less the usual one
    length   the logarithm of the length of the user's history

The first two count in usual spreads, and grow only logarithmically far from 0. A hit weighs what it adds to
NDCG, so that the users with many held-out items do not outweigh the rest.

Under some models the users with low scores are also those whose scores lie close together, and who lose most
for each point. Comparing users' losses must allow for that, so there the slope of the lead may
change with the level.
"""

from typing import Literal, Self, get_args

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from recbole_fair.compiled import kernel
from recbole_fair.core.exposure import NO_ITEM, rank_weights
from recbole_fair.parallel import map_blocks
from recbole_fair.registry import Options
from recbole_fair.remembering import remembered
from recbole_fair.reranking.problem import Labelled

# Scores are taken as they are, or as the exponentials or probabilities of such scores, whichever fits best.
Link = Literal["identity", "log", "logit"]
LINKS = get_args(Link)

TOP = 10  # of each user's best scores, the map reads this many
LEAST_HITS = 50
LINEAR_RANGE = 7.0  # in spreads
PINNED = 30.0  # spreads of lead. Such a score was set by hand, and says nothing about hits.
FITTED_MISSES = 40_000
LEAST_EVIDENCE = 4.0  # for a slope that changes: a gain in log-likelihood that chance gives once in 200 times
LEAST_SLOPE = 0.2  # of the usual one, so that every user's order is kept
TINY = 1e-30


def poisson_fit(features: np.ndarray, hits: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
    """The coefficients b of the mean exp(features·b + offset), for features of a size near 1.

    A slight pull towards 0 keeps them finite where hits are few.
    """
    from scipy.optimize import minimize  # slow to import

    scale = max(float(hits.sum()), 1.0)

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logs = np.minimum(features @ coefficients + offset, 50)
        means = np.exp(logs)
        value = means.sum() - hits @ logs + coefficients @ coefficients / 200
        return value / scale, ((means - hits) @ features + coefficients / 100) / scale

    with threadpool_limits(1, "blas"):  # waking threads costs more than these products
        return minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x


def _possible_links(scores: np.ndarray) -> tuple[Link, ...]:
    """The links that are defined for all of `scores`."""
    if scores.min() < 0:
        return ("identity",)
    return ("identity", "log", "logit") if scores.max() <= 1 else ("identity", "log")


class HitChance(Options):
    """A fitted map. `model_dump` gives it as plain JSON values."""

    link: Link = Field(description="How scores are transformed first.")
    usual_level: float = Field(description="The median of the users' tenth best scores.")
    usual_spread: float = Field(gt=0, description="The median distance from the fifth best to the tenth.")
    usual_length: float = Field(description="The mean of log(1 + history length).")
    intercept: float = Field(description="The logarithm of the chance where all features are 0.")
    lead: float = Field(gt=0, description="The coefficient of the score's lead over the tenth best.")
    level: float = Field(description="The coefficient of the tenth best.")
    length: float = Field(description="The coefficient of the history's length.")
    lead_by_level: float = Field(0, description="What a unit of level adds to the coefficient of the lead.")

    @classmethod
    def fit(cls, labelled: Labelled, *, compares_users: bool = False) -> Self | None:
        """The map for the hits of `labelled`. None if they are too few, or do not rise with the score.

        If it `compares_users` by their losses, the slope may change with the level where the hits show that.
        """
        return remembered(labelled, "hit chance", compares_users, lambda: cls._fit(labelled, compares_users))

    @classmethod
    def _fit(cls, labelled: Labelled, compares_users: bool) -> Self | None:
        scores = labelled.candidates.scores
        usable = (labelled.candidates.items != NO_ITEM) & (labelled.n_relevant > 0)[:, None]
        hit_cells, n_usable = np.flatnonzero(labelled.hits & usable), np.count_nonzero(usable)
        if len(hit_cells) < LEAST_HITS:
            return None
        # All hits count, and a sample of all cells stands for the chances' sum.
        share, random = min(FITTED_MISSES / n_usable, 1), np.random.default_rng(0)
        drawn = (
            np.arange(usable.size)
            if share == 1
            else random.integers(usable.size, size=int(share * usable.size))
        )
        drawn = drawn[usable.ravel()[drawn]]
        rows, columns = np.divmod(np.append(hit_cells, drawn), scores.shape[1])
        ideal = np.cumsum(rank_weights(TOP))[np.minimum(labelled.n_relevant[rows], TOP) - 1]
        hits = (np.arange(len(rows)) < len(hit_cells)) / ideal

        given = labelled.audience.history_length
        lengths = np.zeros(len(scores)) if given is None else np.log1p(given)
        last = np.minimum(np.count_nonzero(scores[:, :TOP] > -np.inf, axis=1), TOP)[rows] - 1
        read = np.array([scores[rows, columns], scores[rows, last], scores[rows, last // 2]], dtype=float)
        # For each link: the usual level and spread, and the cells' leads and levels in those spreads.
        tried: dict[Link, tuple[float, float, np.ndarray]] = {}
        for link in _possible_links(read):
            own, tenth, fifth = linked(read.ravel(), LINKS.index(link)).reshape(read.shape)
            spreads = fifth - tenth if (fifth > tenth).any() else np.abs(own - tenth)
            if spreads.any():
                level, spread = float(np.median(tenth)), float(np.median(spreads[spreads > 0]))
                tried[link] = level, spread, np.array([own - tenth, tenth - level]) / spread
        if not tried:
            return None
        kept = np.min([leads for *_, (leads, _) in tried.values()], axis=0) < PINNED
        rows, hits = rows[kept], hits[kept]
        rate = np.log(hits.sum() / n_usable + TINY)
        # A hit's own cell adds nothing to the chances' sum, for which the sample stands.
        offset = np.where(hits > 0, np.log(TINY), rate - np.log(share))

        def fitted(features: np.ndarray) -> tuple[np.ndarray, float]:
            """The likeliest coefficients, and the logarithm of their likelihood."""
            found = poisson_fit(features, hits, offset)
            return found, hits @ features @ found - np.exp(features @ found + offset).sum()

        best, highest = None, -np.inf
        for link, (level, spread, distances) in tried.items():
            leads, levels = np.arcsinh(distances[:, kept] / LINEAR_RANGE)
            features = np.column_stack([np.ones(len(rows)), leads, levels, lengths[rows] - lengths.mean()])
            found, likelihood = fitted(features)
            if compares_users:
                finer, finer_likelihood = fitted(np.column_stack([features, leads * levels]))
                if finer_likelihood - LEAST_EVIDENCE > likelihood:
                    found, likelihood = finer, finer_likelihood - LEAST_EVIDENCE
            if found[1] > 0 and likelihood > highest:
                usual = {"usual_level": level, "usual_spread": spread, "usual_length": lengths.mean()}
                slopes = dict(zip(("lead", "level", "length", "lead_by_level"), found[1:], strict=False))
                best, highest = cls(link=link, **usual, intercept=found[0] + rate, **slopes), likelihood
        return best

    @property
    def coefficients(self) -> np.ndarray:
        """The map in the form that `request_chances` takes."""
        usual = self.usual_level, self.usual_spread, self.usual_length
        slopes = self.lead, self.level, self.length, self.lead_by_level
        return np.array([LINKS.index(self.link), *usual, self.intercept, *slopes])

    def of(self, scores: np.ndarray, history_length: np.ndarray | None) -> np.ndarray:
        """The chance of each of `scores` (users × width), with -inf for padding.

        `history_length` has each user's number of past items, if those are known.
        """
        chances = np.empty(scores.shape)
        lengths = np.full(len(scores), np.nan) if history_length is None else history_length.astype(float)

        def fill(rows: slice) -> None:
            chances[rows] = scores[rows]
            _by_row(chances[rows], self.coefficients, lengths[rows])

        map_blocks(fill, len(scores), 20 * scores.shape[1])
        return chances


@kernel
def request_chances(scores: np.ndarray, coefficients: np.ndarray, history_length: float) -> np.ndarray:
    """One user's chances of a hit.

    Args:
        scores: the candidates' scores, in any order. One of -inf gets -inf.
        coefficients: a map's `HitChance.coefficients`.
        history_length: the user's number of past items, or NaN if it is not known.
    """
    link, usual_level = coefficients[0], coefficients[1]
    usual_spread, usual_length = coefficients[2], coefficients[3]
    intercept, lead, level, length = coefficients[4], coefficients[5], coefficients[6], coefficients[7]
    lead_by_level = coefficients[8]
    chances, best, n_best = linked(scores, int(link)), np.empty(TOP), 0
    for score in chances:
        if score > -np.inf and (n_best < TOP or score > best[TOP - 1]):
            hole, n_best = min(n_best, TOP - 1), min(n_best + 1, TOP)
            while hole > 0 and best[hole - 1] < score:
                best[hole] = best[hole - 1]
                hole -= 1
            best[hole] = score
    if n_best:
        tenth, per_range = best[n_best - 1], 1 / (usual_spread * LINEAR_RANGE)
        own_level = np.arcsinh((tenth - usual_level) * per_range)
        own, slope = intercept + level * own_level, max(lead + lead_by_level * own_level, LEAST_SLOPE * lead)
        own += 0.0 if np.isnan(history_length) else length * (np.log1p(history_length) - usual_length)
        for at in range(len(chances)):
            if chances[at] > -np.inf:
                ahead = (chances[at] - tenth) * per_range
                softened = np.log(abs(ahead) + np.sqrt(ahead * ahead + 1))  # arcsinh, in half the time
                chances[at] = np.exp(min(own + slope * np.copysign(softened, ahead), 100.0))
    return chances


@kernel
def linked(scores: np.ndarray, link: int) -> np.ndarray:
    """The scores under `LINKS[link]`. They keep their order outside the link's range too."""
    result = np.empty(len(scores))
    for at in range(len(scores)):
        score = result[at] = scores[at]
        if link and score > -np.inf:
            result[at] = np.log(max(score, TINY) / (max(1 - score, 1e-8) if link == 2 else 1)) + min(score, 0)
    return result


@kernel
def _by_row(scores: np.ndarray, coefficients: np.ndarray, history_lengths: np.ndarray) -> None:
    """Replace each row of `scores` with its chances."""
    for row in range(len(scores)):
        chances = request_chances(scores[row], coefficients, history_lengths[row])
        for column in range(len(chances)):
            scores[row, column] = chances[column]
