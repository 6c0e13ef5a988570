"""The shapes that the logarithm of a click's chance may have as a function of the score.

It is a straight line, or a line with one bend, as where clicks saturate. A group of items that the scores
underrate may multiply the chance, or it may shift the score. Along a bent line these are not the same.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from recbole_fair.measures.clicks.scales import ScoreReading, UserScales

# The priors' standard deviations, in the logarithm of the chance. That of a bend is a share of the slope.
_SLOPE_PRIOR, _USER_PRIOR, _BEND_PRIOR = 1.0, 0.1, 2.0
_LEAST_SLOPE = 0.02


@dataclass(frozen=True)
class Bend:
    """A term that is 0 for high scores, and falls along a straight line for low ones.

    Attributes:
        middle: Where it turns, in spreads of the logged scores from their median.
        width: About how far the turn reaches to each side.
    """

    middle: float
    width: float

    def term(self, values: np.ndarray) -> np.ndarray:
        """The term at each of `values`."""
        return -np.logaddexp(0, (self.middle - values) / self.width) * self.width * self.size

    def slope(self, values: np.ndarray | float) -> np.ndarray:
        """Its derivative at each of `values`."""
        return scipy.special.expit((self.middle - values) / self.width) * self.size

    @property
    def size(self) -> float:
        """How much steeper it ends than it starts. A turn far below the median needs more to be seen."""
        return 1 - self.middle


BENDS = Bend(-1.0, 1.2), Bend(0.0, 0.5), Bend(-1.0, 0.3), Bend(-3.0, 0.7)  # the gentlest first


@dataclass(frozen=True)
class ScoreCurve:
    """A fitted line.

    Attributes:
        slope: The coefficient of the score.
        bend: Its bend, if it has one.
        bend_by: The coefficient of that.
    """

    slope: float
    bend: Bend | None
    bend_by: float

    def slope_at(self, values: np.ndarray | float) -> np.ndarray | float:
        """The rise for each spread of the score, at each of `values`."""
        return self.slope + (self.bend_by * self.bend.slope(values) if self.bend else 0.0)

    @property
    def rises(self) -> bool:
        """Whether a higher score always has a higher chance."""
        return bool(self.slope_at(-np.inf) > 0 and self.slope_at(np.inf) > 0)


@dataclass(frozen=True, eq=False)
class GroupShift:
    """An earlier fit, around which groups that shift the score are linear terms (a Gauss-Newton step).

    Attributes:
        of_items: (items,) the sum of the coefficients of each one's groups. It is the shift, multiplied by
            the slope at the median score.
        curve: The line.
    """

    of_items: np.ndarray
    curve: ScoreCurve


@dataclass(frozen=True, eq=False)
class ScoreShape:
    """The terms by which the chance depends on the score.

    Attributes:
        reading: How the score is read.
        by_user: Whether the level and the spread of a user's scores have terms too.
        slope_prior: The prior of the score's own term.
        bend: The line's bend, if it has one.
        bend_prior: The prior of that.
        shift: Given if the groups shift the score. Otherwise they multiply the chance.
        groups_matter: False holds the groups' terms at 0.
    """

    reading: ScoreReading
    by_user: bool = False
    slope_prior: float = _SLOPE_PRIOR
    bend: Bend | None = None
    bend_prior: float = 0.0
    shift: GroupShift | None = None
    groups_matter: bool = True

    def bent(self, bend: Bend, slope: float) -> "ScoreShape":
        """This shape with the `bend`, where a straight line has the `slope`."""
        return replace(self, bend=bend, bend_prior=_BEND_PRIOR * max(abs(slope), _LEAST_SLOPE))

    @property
    def priors(self) -> list[float]:
        """The prior of each of the `terms`."""
        of_users = [_USER_PRIOR] * 3 if self.by_user else []
        return [self.slope_prior, *of_users, *([self.bend_prior] if self.bend else [])]

    def terms(
        self, scores: np.ndarray, items: np.ndarray, lists: np.ndarray, scales: UserScales
    ) -> tuple[list[np.ndarray], np.ndarray | float, np.ndarray | float]:
        """The terms of some entries, the factor on their groups' terms, and their offset.

        The first term is the score as it is read, and the last is the bend.

        Args:
            scores: (entries,).
            items: (entries,).
            lists: (entries,) each one's place in the `scales`.
            scales: Where each user's scores lie.
        """
        values, factor, offset = self.reading.values(scores, lists, scales), 1.0, 0.0
        if self.shift:
            usual = max(float(self.shift.curve.slope_at(0.0)), _LEAST_SLOPE)
            values = values + self.shift.of_items[items] / usual
            factor = self.shift.curve.slope_at(values) / usual
            offset = -factor * self.shift.of_items[items]
        terms = [values]
        if self.by_user:
            terms += list(self.reading.user_terms(scales)[:, lists])
        if self.bend:
            terms.append(self.bend.term(values))
        return terms, factor, offset
