"""The methods' accuracy at equal fairness. All choices are made on validation data, anew for each seed."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import floor, isfinite, log10
from pathlib import Path

import numpy as np

from recbole_fair.errors import InputError
from recbole_fair.measures import significance
from recbole_fair.measures.significance import Difference
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.entries import mean_of
from recbole_fair.report.frontier import Curve, Frontier
from recbole_fair.report.per_user import UserIndex, read_stored
from recbole_fair.results import FrontierPoint

PARTS = (0.1, 0.3, 0.6, 0.9)  # of the way from the base to the fairest that any method gets
STRAY = 0.05  # of that way: lists that end up further from a level are not equally fair

# Settings, each with its share of the users. No grid of settings lands on a level, and the first one past it
# would charge a method for fairness that its rivals do not deliver.
Blend = list[tuple[FrontierPoint, float]]


@dataclass(eq=False)
class AccuracyAtLevel:
    """One method at one level, on the reported split."""

    blends: dict[int, Blend]  # by seed
    accuracy: float
    fairness: float
    strays: bool
    against_ours: Difference | None = None


@dataclass(frozen=True, eq=False)
class Level:
    value: float
    standings: dict[Curve, AccuracyAtLevel]  # of the methods that reach it in every seed


@dataclass(frozen=True, eq=False)
class EqualFairness:
    frontier: Frontier
    base: Curve
    ours: Curve | None  # the proposed method, or else the one of the highest tier
    levels: list[Level]
    places: int  # the levels' decimals
    sign: int  # 1 if larger values are fairer

    @classmethod
    def of(cls, frontier: Frontier, folder: Path) -> "EqualFairness | None":
        """None without validation data, or if no method is fairer than the base."""
        base = next(filter(frontier.is_base, frontier.curves), None)
        if base is None or not base.first.validation:
            return None
        start = float(base.band(frontier.fairness, validation=True).mean[0])
        way = _fairest(frontier, start) - start
        if not abs(way) > significance.ROUNDING:
            return None
        places, sign = max(1 - floor(log10(abs(way))), 0), int(np.sign(way))
        methods = [curve for curve in frontier.curves if curve is not base]

        def rank(curve: Curve) -> tuple[int, float]:
            """Within a tier, the one that gets furthest: it can be tested at the most levels."""
            reached = sign * curve.band(frontier.fairness, validation=True).mean
            return frontier.tier(curve), np.fmax.reduce(reached, initial=-np.inf)

        ours = max(filter(frontier.tier, methods), key=rank, default=None)
        table = cls(frontier, base, ours, [], places, sign)
        for value in (round(start + part * way, places) for part in PARTS):
            found = {curve: table._standing(curve, value, STRAY * abs(way)) for curve in methods}
            table.levels.append(Level(value, {curve: one for curve, one in found.items() if one}))
        table._test(folder)
        return table

    @property
    def methods(self) -> list[Curve]:
        others = [curve for curve in self.frontier.curves if curve not in (self.base, self.ours)]
        return [*others, *filter(None, [self.ours])]

    def best(self, level: Level, *, baselines: bool = False) -> Curve | None:
        """Of those that are at least as fair as the level, or near it."""
        tier = self.frontier.tier
        field = {
            curve: self.frontier.accuracy.direction * one.accuracy
            for curve, one in level.standings.items()
            if not (one.strays and self.sign * (one.fairness - level.value) < 0)
            and not curve.oracle
            and not (baselines and self.ours and tier(curve) >= tier(self.ours))
        }
        return max(field, key=field.__getitem__, default=None)

    def furthest(self, curve: Curve) -> float:
        """The fairness of the method's fairest setting, on the reported split."""
        return self.sign * float(np.fmax.reduce(self.sign * curve.band(self.frontier.fairness).mean))

    def _standing(self, curve: Curve, level: float, leeway: float) -> AccuracyAtLevel | None:
        blends = {}
        for start in self.base.settings[None]:
            points = [p for seeds in curve.settings.values() for p in seeds if p.seed == start.seed]
            blends[start.seed] = max(self._blends(start, points, level), key=self._merit, default=[])
        if not all(blends.values()):
            return None
        accuracy, fairness = (
            float(np.mean([_blended(blend, column) for blend in blends.values()]))
            for column in (self.frontier.accuracy, self.frontier.fairness)
        )
        return AccuracyAtLevel(blends, accuracy, fairness, abs(fairness - level) > leeway)

    def _blends(self, start: FrontierPoint, points: list[FrontierPoint], level: float) -> Iterator[Blend]:
        """Every way to reach the level: between two neighbouring settings, or the base and the weakest."""
        values = ((point, point.validation.get(self.frontier.fairness.key)) for point in [start, *points])
        past = [(point, self.sign * (value - level)) for point, value in values if value is not None]
        if len(past) < 2:
            return
        if past[0][1] >= 0:
            yield [(start, 1.0)]
            return
        # A knob's weak end is the less fair one or, if the strong end overshoots, the more accurate one.
        ends = past[1], past[-1]
        weakest = min(ends, key=lambda end: end[1]), max(ends, key=lambda end: self._merit([(end[0], 1.0)]))
        for (first, a), (second, b) in [*((past[0], end) for end in weakest), *pairwise(past[1:])]:
            if min(a, b) < 0 <= max(a, b):
                yield [pair for pair in [(first, b / (b - a)), (second, a / (a - b))] if pair[1]]

    def _merit(self, blend: Blend) -> float:
        accuracy = self.frontier.accuracy
        return accuracy.direction * _blended(blend, accuracy, validation=True)

    def _test(self, folder: Path) -> None:
        """Every method against ours. All tests of the table are corrected together."""
        reader, tests = _Reader(folder, self.frontier.accuracy), []
        for level in self.levels:
            if self.ours not in level.standings:
                continue
            ours = reader.by_seed(level.standings[self.ours])
            for standing in (one for curve, one in level.standings.items() if curve is not self.ours):
                theirs = reader.by_seed(standing)
                if ours and theirs:
                    differences = [theirs[seed] - ours[seed] for seed in ours]
                    sample = significance.by_user(differences, [reader.users[seed] for seed in ours])
                    standing.against_ours = significance.paired_test(sample, list(map(mean_of, differences)))
                    tests.append(standing.against_ours)
        significance.correct(filter(None, tests))


def _fairest(frontier: Frontier, start: float) -> float:
    """E_m has no better side of its own: that is where the target lies, or else the furthest point."""
    bands = [curve.band(frontier.fairness, validation=True).mean for curve in frontier.curves]
    values, block = np.concatenate(bands), frontier.block
    values = values[np.isfinite(values)]
    if not isfinite(start):
        return start
    if direction := frontier.fairness.direction:
        return direction * float((direction * values).max())
    bounds = [(s.low, s.high) for s in block.rows[0].exposure if s.group == block.minority]
    if frontier.fairness.metric == "e_m" and bounds and (wanted := np.clip(start, *bounds[0])) != start:
        return float(np.clip(wanted, values.min(), values.max()))
    return float(values[np.abs(values - start).argmax()])


def _blended(blend: Blend, column: ResultColumn, *, validation: bool = False) -> float:
    values = [(point.validation if validation else point.metrics).get(column.key) for point, _ in blend]
    return float(np.array(values, dtype=float) @ [share for _, share in blend])


class _Reader:
    """The points' per-user files, which within a seed must list the same users."""

    def __init__(self, folder: Path, column: ResultColumn) -> None:
        self._folder, self._key, self._index = folder, column.per_user_key, UserIndex()
        self.users: dict[int, np.ndarray] = {}

    def by_seed(self, standing: AccuracyAtLevel) -> dict[int, np.ndarray]:
        """What each user can expect, if chance decides which setting serves them. Empty if not stored."""
        found = {}
        for seed, blend in standing.blends.items():
            parts = [share * values for point, share in blend if (values := self._read(point)) is not None]
            if len(parts) < len(blend):
                return {}
            found[seed] = np.sum(parts, axis=0)
        return found

    def _read(self, point: FrontierPoint) -> np.ndarray | None:
        if not point.per_user:
            return None
        path = self._folder / point.per_user
        try:
            table = read_stored(path, ["user_id"], [self._key])
            users = self._index.of(table["user_id"].cast("string"))
            if not np.array_equal(self.users.setdefault(point.seed, users), users):
                raise ValueError(f"they are not the users of the other files of seed {point.seed}")
        except (OSError, KeyError, ValueError) as error:
            raise InputError(
                f"Cannot read the per-user values in {path}: {error}. Restore the file or repeat the run."
            ) from None
        return table[self._key].to_numpy() if self._key in table.column_names else None
