"""The ways in which a score may be read.

A score may mean the same for all users, or only beside the same user's other scores. It may also be a
probability, whose logarithm matters. Nobody says which, so each reading is fitted and the clicks decide.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.slots import Slots

ScoreLink = Literal["identity", "log", "logit"]
Relative = Literal["as it is", "less the user's mean", "in the user's spreads"]
RELATIVES: tuple[Relative, ...] = ("as it is", "less the user's mean", "in the user's spreads")

_SMALLEST = 1e-12
_LINEAR_RANGE = 10.0  # in usual spreads. Further out, a value grows only logarithmically.
_MOST_SAMPLED = 100_000


def possible_links(*scores: np.ndarray) -> list[ScoreLink]:
    """The links that are defined for all the finite `scores`."""
    lowest = min(part.min(initial=np.inf, where=np.isfinite(part)) for part in scores)
    if lowest < 0:
        return ["identity"]
    return ["identity", "log", "logit"] if max(part.max() for part in scores) <= 1 else ["identity", "log"]


def with_link(scores: np.ndarray, link: ScoreLink) -> np.ndarray:
    """`scores` as they are, or their logarithms, or their log-odds."""
    scores = scores.astype(float)
    if link == "identity":
        return scores
    logs = np.log(np.maximum(scores, _SMALLEST))
    return logs if link == "log" else logs - np.log(np.maximum(1 - scores, _SMALLEST))


@dataclass(frozen=True, eq=False)
class UserScales:
    """Where the scores of each list's user lie.

    Attributes:
        means: For each link, (lists,) the mean of the user's scores under it.
        spreads: Likewise their standard deviation, or the typical one where that is 0.
    """

    means: dict[ScoreLink, np.ndarray]
    spreads: dict[ScoreLink, np.ndarray]

    @classmethod
    def of(cls, scores: csr_array | Slots, links: Sequence[ScoreLink]) -> Self:
        """From each row's finite `scores`, which are all of a user's candidates or else a list's own."""
        starts, values = (
            (scores.starts, scores.scores) if isinstance(scores, Slots) else (scores.indptr, scores.data)
        )
        assert values is not None
        n_rows, finite = len(starts) - 1, np.isfinite(values)
        rows, values = np.repeat(np.arange(n_rows), np.diff(starts))[finite], values[finite]
        counts, means, spreads = np.maximum(np.bincount(rows, minlength=n_rows), 1), {}, {}
        for link in links:
            linked = with_link(values, link)
            means[link] = np.bincount(rows, linked, n_rows) / counts
            own = np.sqrt(np.bincount(rows, (linked - means[link][rows]) ** 2, n_rows) / counts)
            varies = own > _SMALLEST * np.abs(means[link])
            spreads[link] = np.where(varies, own, np.median(own[varies]) if varies.any() else 1.0)
        return cls(means, spreads)

    def take(self, lists: np.ndarray) -> "UserScales":
        """The scales of these lists, in this order."""
        return UserScales(
            {link: means[lists] for link, means in self.means.items()},
            {link: spreads[lists] for link, spreads in self.spreads.items()},
        )


@dataclass(frozen=True)
class Standardiser:
    """Brings values near 0 and to a spread near 1, and keeps their order.

    Attributes:
        centre: What becomes 0.
        spread: The distance that becomes 1.
    """

    centre: float
    spread: float

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """From the quantiles of `values`, so that a few scores which were set by hand change nothing."""
        low, centre, high = np.quantile(values[:: len(values) // _MOST_SAMPLED | 1], [0.16, 0.5, 0.84])
        noise = 1e-9 * max(abs(centre), _SMALLEST)
        spread = next((one for one in ((high - low) / 2, values.std()) if one > noise), 1.0)
        return cls(float(centre), float(spread))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return _LINEAR_RANGE * np.arcsinh((values - self.centre) / (self.spread * _LINEAR_RANGE))


@dataclass(frozen=True, eq=False)
class ScoreReading:
    """One way to read the scores, scaled so that those in the log have a spread near 1.

    Attributes:
        link: What is done to each score first.
        relative: How it is then set against its user's other scores.
        of_scores: Scales the result.
        of_users: Scales each of the `user_terms`.
    """

    link: ScoreLink
    relative: Relative
    of_scores: Standardiser
    of_users: list[Standardiser]

    @classmethod
    def of(cls, link: ScoreLink, relative: Relative, shown: Slots, scales: UserScales) -> Self:
        """The reading that is scaled to the lists `shown`, whose users have the `scales`."""
        assert shown.scores is not None
        values = _relative_scores(shown.scores, shown.rows, scales, link, relative)
        return cls(link, relative, Standardiser.of(values), list(map(Standardiser.of, _about(scales, link))))

    def values(self, scores: np.ndarray, lists: np.ndarray, scales: UserScales) -> np.ndarray:
        """The `scores` as they are read. `lists` has each one's place in the `scales`."""
        return self.of_scores(_relative_scores(scores, lists, scales, self.link, self.relative))

    def user_terms(self, scales: UserScales) -> np.ndarray:
        """(3, lists): what may tell the users who click much from those who click little."""
        about = _about(scales, self.link)
        return np.array([scale(values) for scale, values in zip(self.of_users, about, strict=True)])


def _relative_scores(
    scores: np.ndarray, lists: np.ndarray, scales: UserScales, link: ScoreLink, relative: Relative
) -> np.ndarray:
    """`scores` under `link`, less their user's mean and over their spread if `relative` asks for that."""
    values = with_link(scores, link)
    if relative != "as it is":
        values -= scales.means[link][lists]
    if relative == "in the user's spreads":
        values /= scales.spreads[link][lists]
    return values


def _about(scales: UserScales, link: ScoreLink) -> list[np.ndarray]:
    """Each user's mean score, the logarithm of their spread, and the mean in spreads."""
    means, spreads = scales.means[link], scales.spreads[link]
    return [means, np.log(spreads), means / spreads]
