"""The methods' accuracy at equal fairness. No held-out item of the reported split enters any choice."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import floor, log10
from pathlib import Path

import numpy as np

from recbole_fair.measures import significance
from recbole_fair.measures.measuring import LIKE_FAIRNESS
from recbole_fair.measures.significance import Difference
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.entries import mean_of
from recbole_fair.report.frontier import Curve, Frontier, undominated, value_of
from recbole_fair.report.per_user import Seeds, UserReader, UserValues
from recbole_fair.results import SweepPoint

PARTS = (0.1, 0.3, 0.6, 0.9)  # of the way from the base to the fairest that any method gets

# Settings, each with its weight. No grid of settings lands on a level, and the first one past it would charge
# a method for fairness that its rivals do not deliver.
Blend = list[tuple[SweepPoint, float]]


@dataclass(eq=False)
class AccuracyAtLevel:
    """One method at one level of fairness, on the reported split.

    Attributes:
        blends: by seed, the settings that bring it to the level.
        accuracy: its accuracy there, as a mean over the seeds.
        fairness: the fairness that it has there.
        strays: whether that is off the level, as it can be for a metric that is matched on validation data.
        against_ours: its accuracy less that of our method. It is tested only if the two are equally fair.
    """

    blends: dict[int, Blend]
    accuracy: float
    fairness: float
    strays: bool
    against_ours: Difference | None = None


@dataclass(frozen=True, eq=False)
class Level:
    """One column of the table.

    Attributes:
        value: the fairness.
        standings: of the methods that reach it in every seed.
    """

    value: float
    standings: dict[Curve, AccuracyAtLevel]


@dataclass(frozen=True, eq=False)
class EqualFairness:
    """Every method of a frontier at a few levels of fairness.

    Attributes:
        frontier: the points.
        base: the untouched lists.
        ours: the proposed method, or else the one of the highest tier.
        levels: from the least fair to the fairest.
        places: the levels' decimals.
        leeway: by how much the fairness of two cells may differ, and still count as equal.
    """

    frontier: Frontier
    base: Curve
    ours: Curve | None
    levels: list[Level]
    places: int
    leeway: float

    @classmethod
    def of(cls, frontier: Frontier, folder: Path) -> "EqualFairness | None":
        """The table for `frontier`, whose paths start at `folder`.

        It is None without validation data, or if no method is fairer than the base.
        """
        base = next(filter(frontier.is_base, frontier.curves), None)
        if base is None or not base.first.validation:
            return None
        start, fairest = frontier.span
        way = fairest - start
        if not abs(way) > significance.ROUNDING:
            return None
        methods = [curve for curve in frontier.curves if curve is not base]

        def rank(curve: Curve) -> tuple[int, float]:
            """Within a tier, the one that gets furthest: it can be tested at the most levels."""
            reached = frontier.sign * curve.band(frontier.fairness, validation=True).mean
            return frontier.tier(curve), np.fmax.reduce(reached, initial=-np.inf)

        ours = max(filter(frontier.tier, methods), key=rank, default=None)
        table = cls(frontier, base, ours, [], max(1 - floor(log10(abs(way))), 0), LIKE_FAIRNESS * abs(way))
        reader = UserReader(folder, frontier.block)
        for value in (round(start + part * way, table.places) for part in PARTS):
            found = {curve: table._standing(curve, value) for curve in methods}
            table.levels.append(Level(value, {curve: one for curve, one in found.items() if one}))
            table._compare_users(table.levels[-1], reader)
        significance.correct(one.against_ours for level in table.levels for one in level.standings.values())
        return table

    @property
    def methods(self) -> list[Curve]:
        """The table's rows: every curve but the base, and ours last."""
        others = [curve for curve in self.frontier.curves if curve not in (self.base, self.ours)]
        return [*others, self.ours] if self.ours else others

    def best(self, level: Level, *, baselines: bool = False) -> Curve | None:
        """The most accurate method at least as fair as `level`; with `baselines`, of the lower tiers."""
        frontier, field = self.frontier, {}
        for curve, one in level.standings.items():
            is_less_fair = one.strays and frontier.sign * (one.fairness - level.value) < 0
            is_too_high = baselines and self.ours and frontier.tier(curve) >= frontier.tier(self.ours)
            if not (is_less_fair or is_too_high or curve.oracle):
                field[curve] = frontier.accuracy.direction * one.accuracy
        return max(field, key=field.__getitem__, default=None)

    def furthest(self, curve: Curve) -> float:
        """The fairness of the fairest setting of `curve`, on the reported split."""
        sign = self.frontier.sign
        return sign * float(np.fmax.reduce(sign * curve.band(self.frontier.fairness).mean))

    def _standing(self, curve: Curve, level: float) -> AccuracyAtLevel | None:
        """The method at `level`, by its most accurate blend on validation data. None if out of reach."""
        accuracy, blends = self.frontier.accuracy, {}
        for start in next(iter(self.base.settings.values())):
            points = [p for seeds in curve.settings.values() for p in seeds if p.seed == start.seed]
            blends[start.seed] = max(
                self._blends(start, points, level),
                key=lambda blend: accuracy.direction * _blended(blend, accuracy, validation=True),
                default=[],
            )
        if not all(blends.values()):
            return None
        fairness = float(np.mean([_blended(blend, self.frontier.fairness) for blend in blends.values()]))
        reached = float(np.mean([_blended(blend, accuracy) for blend in blends.values()]))
        return AccuracyAtLevel(blends, reached, fairness, abs(fairness - level) > self.leeway / 2)

    def _blends(self, start: SweepPoint, points: list[SweepPoint], level: float) -> Iterator[Blend]:
        """Every way to reach `level` with two of the undominated `points`, or with one and the base `start`.

        Fairness that reads no labels is matched on the reported split itself, which makes the cells equal.
        """
        fairness, accuracy, sign = self.frontier.fairness, self.frontier.accuracy, self.frontier.sign

        def past_level(point: SweepPoint) -> float:
            return sign * (value_of(point, fairness, validation=not fairness.label_free) - level)

        merits = [accuracy.direction * value_of(point, accuracy, validation=True) for point in points]
        kept = undominated(np.array(list(map(past_level, points))), np.array(merits))
        points = [point for point, keep in zip(points, kept, strict=True) if keep and point.validation]
        if points and past_level(start) >= 0:
            yield [(start, 1.0)]
            return
        for short, past in product([start, *points], points):
            below, above = past_level(short), past_level(past)
            if below < 0 <= above:
                pair = [(short, above / (above - below)), (past, below / (below - above))]
                yield [(point, weight) for point, weight in pair if weight]

    def _compare_users(self, level: Level, reader: UserReader) -> None:
        """Test each method at `level` against ours, if the two are equally fair."""
        accuracy = self.frontier.accuracy
        files = {curve: _blended_files(one, accuracy, reader) for curve, one in level.standings.items()}
        ours = level.standings.get(self.ours) if self.ours else None
        for curve, one in level.standings.items():
            if accuracy.facet == "worst" and files[curve]:  # the two settings may have different worst groups
                one.accuracy = mean_of(mean_of(file.of(accuracy)) for file in files[curve].values())
            if self.ours and ours and one is not ours and abs(one.fairness - ours.fairness) <= self.leeway:
                one.against_ours = reader.test(files[curve], files[self.ours], accuracy)


def _blended(blend: Blend, column: ResultColumn, *, validation: bool = False) -> float:
    """The weighted mean of `column` over the settings of `blend`."""
    return sum(weight * value_of(point, column, validation=validation) for point, weight in blend)


def _blended_files(standing: AccuracyAtLevel, column: ResultColumn, reader: UserReader) -> Seeds:
    """What each user can expect of `column`, if chance decides which setting serves. Empty if not stored."""
    key, found = column.per_user_key, {}
    for seed, blend in standing.blends.items():
        files = [(reader.read_one(point), weight) for point, weight in blend if point.per_user]
        if len(files) < len(blend) or any(key not in file.metrics for file, _ in files):
            return {}
        values = np.sum([weight * file.metrics[key] for file, weight in files], axis=0)
        found[seed] = UserValues(files[0][0].owners, {key: values})
    return found
