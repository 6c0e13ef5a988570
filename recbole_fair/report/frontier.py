"""The frontier: one metric against another, for each method along its knob, over the seeds."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.entries import ORACLE_MARK, mean_of, method_label
from recbole_fair.results import TARGET_KNOB, SweepPoint


def value_of(point: SweepPoint, column: ResultColumn, *, validation: bool = False) -> float:
    """`column` at `point`, on the reported split or else on the validation split. NaN if it has none."""
    value = (point.validation if validation else point.metrics).get(column.key)
    return np.nan if value is None else value


def undominated(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(points,): a mask of the points that no other beats in one merit and equals or beats in the other.

    `first` and `second` have each point's two merits, of which larger values are better.
    """
    no_worse = (first >= first[:, None]) & (second >= second[:, None])
    better = (first > first[:, None]) | (second > second[:, None])
    return ~np.any(no_worse & better, axis=1)


class KnobSetting(NamedTuple):
    """One place on a curve.

    Attributes:
        value: the knob's value; None for a method without a knob.
        options: the method's other swept options, in words.
    """

    value: float | None
    options: str

    @classmethod
    def of(cls, point: SweepPoint) -> "KnobSetting":
        """The place of `point`."""
        return cls(point.value, point.options)


@dataclass(frozen=True)
class Band:
    """One column along a curve.

    Attributes:
        mean: (settings,) over the seeds.
        low: (settings,) the least of the seeds' values.
        high: (settings,) the greatest of them.
    """

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class Curve:
    """One method along its knob.

    Attributes:
        name: the method's name, without the untouched training in front.
        knob: the option that is changed; empty for a method that has none.
        settings: by rising value of the knob, a point for each seed.
        oracle: whether the method reads test labels.
    """

    name: str
    knob: str
    settings: dict[KnobSetting, list[SweepPoint]]
    oracle: bool = False

    @property
    def label(self) -> str:
        """The name, with a warning if the method reads test labels."""
        return f"{self.name} [{ORACLE_MARK}]" if self.oracle else self.name

    def setting(self, setting: KnobSetting) -> str:
        """`setting` in words, such as "item_weight=0.1, user_alpha=0"."""
        value, options = setting
        if value is None:
            return options
        knob = f"{value:.0%} of the way" if self.knob == TARGET_KNOB else f"{self.knob}={value:g}"
        return f"{knob}, {options}" if options else knob

    @property
    def first(self) -> SweepPoint:
        """Any one of its points, which tells whose curve this is."""
        return next(iter(self.settings.values()))[0]

    def band(self, column: ResultColumn, *, validation: bool = False) -> Band:
        """`column` at each setting, on the reported split or else on the validation split."""
        values = [
            [value_of(point, column, validation=validation) for point in seeds]
            for seeds in self.settings.values()
        ]
        ways = mean_of, np.fmin.reduce, np.fmax.reduce
        return Band(*(np.array([way(seeds) for seeds in values]) for way in ways))


@dataclass(frozen=True, eq=False)
class Frontier:
    """Every method's curve, for one model on one data set.

    Attributes:
        block: the model's first block.
        fairness: what is held equal, and drawn along the horizontal axis.
        accuracy: what is compared. Unless the settings name it, it is the block's accuracy or else C_KL.
        curves: one for each method.
    """

    block: ResultBlock
    fairness: ResultColumn
    accuracy: ResultColumn
    curves: list[Curve]

    @classmethod
    def of(cls, block: ResultBlock) -> "Frontier | None":
        """The frontier of `block`, if it has one. A training method that was not swept is one point."""
        results = block.results
        points = [p for p in results.frontier if (p.dataset, p.model) == (block.dataset, block.model)]
        fairness = block.fairness
        accuracy = block.with_key(results.frontier_accuracy) or block.accuracy or block.column("c_kl")
        if not (points and fairness and accuracy) or fairness is accuracy:
            return None
        variants, swept = [""] * len(points), {point.train for point in points}
        for entry in block.entries:
            if entry.train not in swept and entry.rescore == entry.rerank == "none":
                points += [row.as_point() for row in entry.rows.values()]
                variants += [entry.variant] * len(entry.rows)

        found: dict[tuple[str, str], dict[KnobSetting, list[SweepPoint]]] = defaultdict(dict)
        for point, variant in zip(points, variants, strict=True):
            name = method_label(block.kind, point, variant, block.display_names, short=True)
            found[name, point.knob].setdefault(KnobSetting.of(point), []).append(point)
        oracles = {entry.rerank for entry in block.entries if entry.oracle}
        curves = [
            Curve(name, knob, dict(sorted(settings.items(), key=lambda one: one[0].value or 0)))
            for (name, knob), settings in found.items()
        ]
        return cls(block, fairness, accuracy, [replace(c, oracle=c.first.rerank in oracles) for c in curves])

    @property
    def n_seeds(self) -> int:
        """The most seeds that any setting has."""
        return max(len(seeds) for curve in self.curves for seeds in curve.settings.values())

    @cached_property
    def span(self) -> tuple[float, float]:
        """The fairness of the base, and the fairest of any setting, on the split where levels are matched.

        That is the reported split, unless the metric reads labels and there is validation data.
        E_m has no better side of its own. Its fairest is where the target lies, or else the furthest point.
        """
        base = next(filter(self.is_base, self.curves), self.curves[0])
        validation = bool(base.first.validation) and not self.fairness.label_free
        start = float(base.band(self.fairness, validation=validation).mean[0])
        values = np.concatenate([c.band(self.fairness, validation=validation).mean for c in self.curves])
        values = values[np.isfinite(values)]
        if np.isnan(start):
            return start, start
        if direction := self.fairness.direction:
            return start, direction * float((direction * values).max())
        bounds = [(s.low, s.high) for s in self.block.rows[0].exposure if s.group == self.block.minority]
        if self.fairness.metric == "e_m" and bounds and (wanted := np.clip(start, *bounds[0])) != start:
            return start, float(np.clip(wanted, values.min(), values.max()))
        return start, float(values[np.abs(values - start).argmax()])

    @property
    def sign(self) -> int:
        """1 if larger values of `fairness` are fairer, and -1 if smaller ones are."""
        start, fairest = self.span
        return self.fairness.direction or (-1 if fairest < start else 1)

    def without_dominated(self, curve: Curve) -> Curve:
        """`curve` from least fair to fairest, without each setting that another beats on both axes."""
        fairness, accuracy = curve.band(self.fairness).mean, curve.band(self.accuracy).mean
        kept = undominated(self.sign * fairness, self.accuracy.direction * accuracy)
        settings, order = list(curve.settings.items()), np.argsort(self.sign * fairness, kind="stable")
        return replace(curve, settings=dict(settings[place] for place in order if kept[place]))

    def tier(self, curve: Curve) -> int:
        """The highest tier among the steps of the method of `curve`."""
        return self.block.tier(curve.first.train, curve.first.rescore, curve.first.rerank)

    def is_base(self, curve: Curve) -> bool:
        """Whether `curve` is the single point of the untouched lists."""
        base, point = self.block.base, curve.first
        return (
            base is not None and (point.train, point.rescore, point.rerank) == base.steps and not curve.knob
        )
