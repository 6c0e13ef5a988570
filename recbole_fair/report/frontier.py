"""The frontier: accuracy against one fairness metric, for each method along its knob, over the seeds."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.entries import ORACLE_MARK, mean_of, method_label
from recbole_fair.results import FrontierPoint, Identity, Row


@dataclass(frozen=True)
class Band:
    """For each setting: the mean over the seeds, and the least and the greatest of them."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class Curve:
    """One method. One without a knob has a single setting, None."""

    name: str
    knob: str
    settings: dict[float | None, list[FrontierPoint]]  # in rising order, with a point for each seed
    oracle: bool = False

    @property
    def label(self) -> str:
        return self.name.removeprefix("base + ") + f" [{ORACLE_MARK}]" * self.oracle

    def setting(self, value: float | None) -> str:
        form = "{1:.0%} of the way" if self.knob == "target" else "{0}={1:g}"
        return "" if value is None else form.format(self.knob, value)

    @property
    def first(self) -> FrontierPoint:
        return next(iter(self.settings.values()))[0]

    def band(self, column: ResultColumn, *, validation: bool = False) -> Band:
        values = [
            [
                mean_of([(point.validation if validation else point.metrics).get(column.key)])
                for point in seeds
            ]
            for seeds in self.settings.values()
        ]
        ways = mean_of, np.fmin.reduce, np.fmax.reduce
        return Band(*(np.array([way(seeds) for seeds in values]) for way in ways))


@dataclass(frozen=True, eq=False)
class Frontier:
    block: ResultBlock
    fairness: ResultColumn
    accuracy: ResultColumn  # without held-out items, C_KL stands in
    curves: list[Curve]

    @classmethod
    def of(cls, block: ResultBlock) -> "Frontier | None":
        """None if there is nothing to draw. Each training method joins as the point that its row is."""
        results = block.results
        points = [p for p in results.frontier if (p.dataset, p.model) == (block.dataset, block.model)]
        fairness = next((column for column in block.columns if column.key == results.frontier_metric), None)
        accuracy = block.accuracy or block.column("c_kl")
        if not (points and fairness and accuracy) or fairness is accuracy:
            return None
        named = [(method_label(block.kind, point), point) for point in points]
        swept = {point.train for point in points}
        for entry in block.entries:
            if entry.train not in swept and entry.rescore == entry.rerank == "none":
                named += [(entry.name, _as_point(row)) for row in entry.rows.values()]

        found: dict[tuple[str, str], dict[float | None, list[FrontierPoint]]] = defaultdict(dict)
        for name, point in named:
            found[name, point.knob].setdefault(point.value, []).append(point)
        oracles = {method_label(block.kind, entry.first) for entry in block.entries if entry.oracle}
        curves = [
            Curve(name, knob, dict(sorted(settings.items(), key=lambda one: one[0] or 0)), name in oracles)
            for (name, knob), settings in found.items()
        ]
        return cls(block, fairness, accuracy, curves)

    @property
    def n_seeds(self) -> int:
        return max(len(seeds) for curve in self.curves for seeds in curve.settings.values())

    def tier(self, curve: Curve) -> int:
        return self.block.tier(curve.first.train, curve.first.rescore, curve.first.rerank)

    def is_base(self, curve: Curve) -> bool:
        return self.block.base is not None and curve.name == method_label(
            self.block.kind, self.block.base.first
        )


def _as_point(row: Row) -> FrontierPoint:
    return FrontierPoint(
        **row.model_dump(include=set(Identity.model_fields)), knob="", value=None, metrics=row.metrics
    )
