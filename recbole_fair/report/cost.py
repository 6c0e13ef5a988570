"""What fairness costs, drawn: over a range of shares for the minority group, or along the frontier."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recbole_fair.report import plots
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.cells import places_for
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.frontier import Frontier
from recbole_fair.report.words import UNDEFINED, Table, change, number, percent
from recbole_fair.results import CostPoint, Row


@dataclass(frozen=True)
class CostCurve:
    """The points of one model on one data set, which no target or user split of `block` affects."""

    block: ResultBlock
    points: dict[str, dict[float, list[CostPoint]]]  # by reranker and share: one for each seed

    @classmethod
    def of(cls, block: ResultBlock) -> "CostCurve":
        points: dict[str, dict[float, list[CostPoint]]] = defaultdict(lambda: defaultdict(list))
        for point in sorted(block.results.cost_curve, key=lambda point: point.share):
            if (point.dataset, point.model) == (block.dataset, block.model):
                points[point.rerank][round(point.share, 6)].append(point)
        return cls(block, {rerank: dict(shares) for rerank, shares in points.items()})

    @property
    def columns(self) -> list[ResultColumn]:
        return [column for column in (self.block.accuracy, self.block.column("c_kl")) if column]

    def figures(self) -> list[plots.Figure]:
        return [self._figure(column) for column in self.columns] if self.points else []

    def table(self) -> Table:
        pairs = [(rerank, column) for column in self.columns for rerank in self.points]
        shares = sorted({share for by_share in self.points.values() for share in by_share})
        header = ["Share asked", *(f"{column.title}, {rerank}" for rerank, column in pairs)]
        rows = [[percent(share), *(self._cell(share, *pair) for pair in pairs)] for share in shares]
        return Table("", header, rows, "Percentages in brackets are changes from no reranking.")

    def _cell(self, share: float, rerank: str, column: ResultColumn) -> str:
        if not (seeds := self.points[rerank].get(share)):
            return UNDEFINED
        value, base = _mean(seeds, column), self._base_rows(seeds)
        relative = (
            f" ({change(_mean(base, column), value)})" if base and column is self.block.accuracy else ""
        )
        return number(value) + relative + ("" if _met(seeds) else " MISSED")

    def _base_rows(self, points: list[CostPoint]) -> list[Row]:
        """The rows without reranking, of the seeds that these points have."""
        rows = self.block.base.rows if self.block.base else {}
        return [rows[seed] for seed in sorted(rows.keys() & {point.seed for point in points})]

    def _figure(self, column: ResultColumn) -> plots.Figure:
        every = [point for by_share in self.points.values() for seeds in by_share.values() for point in seeds]
        base, e_m = self._base_rows(every), self.block.column("e_m", shown=False)
        data = []
        for place, (rerank, by_share) in enumerate(self.points.items()):
            reached = [_mean(seeds, e_m) if e_m else np.nan for seeds in by_share.values()]
            met = [_met(seeds) for seeds in by_share.values()]
            trace: plots.Trace = plots.style(place) | {
                "name": plots.text(rerank),
                "mode": "lines+markers",
                "cliponaxis": False,
                "x": plots.numbers(np.where(np.isnan(reached), list(by_share), reached)),
                "y": plots.numbers(_mean(seeds, column) for seeds in by_share.values()),
                "text": [
                    f"{percent(s)}{'' if ok else ', MISSED'}" for s, ok in zip(by_share, met, strict=True)
                ],
                "hovertemplate": "%{y:.4f} at %{x:.1%} (asked %{text})",
            }
            trace["marker"] |= {"symbol": ["circle" if ok else "x" for ok in met], "size": 8}
            data.append(trace)
        if start := [s.exposure for row in base for s in row.exposure if s.group == self.block.minority]:
            star = {"symbol": "star", "size": 14, "color": plots.INK}
            data.append(
                {"name": "no reranking", "mode": "markers", "marker": star}
                | {"x": plots.numbers([sum(start) / len(start)])}
                | {"y": plots.numbers([_mean(base, column)]), "hovertemplate": "%{y:.4f} at %{x:.1%}"}
            )
        return plots.figure(
            f"cost-{column.metric}",
            f"{column.title}: {'higher' if column.direction > 0 else 'lower'} is better. The group is "
            f"{self.block.describe(self.block.minority)}."
            + ("" if _met(every) else " A cross marks a share that was missed, at the exposure reached."),
            data,
            plots.axis(f"Exposure of group “{self.block.minority}”", tickformat="~%"),
            plots.axis(column.title, rangemode="tozero"),
            height=360,
            wide=False,
        )


def _mean(seeds: Sequence[CostPoint | Row], column: ResultColumn) -> float:
    return float(np.array([point.metrics.get(column.key) for point in seeds], dtype=float).mean())


def _met(seeds: list[CostPoint]) -> bool:
    return all(point.target_met for point in seeds)


def frontier_figure(frontier: Frontier) -> plots.Figure:
    fairness, accuracy, data = frontier.fairness, frontier.accuracy, []
    names = [entry.name for entry in frontier.block.entries if entry is not frontier.block.base]
    # The other figures' looks are kept, unless rows that have no curve would use up the colours.
    names *= len(names) <= max(len(plots.COLOURS), len(frontier.curves))
    names += [curve.name for curve in frontier.curves if not frontier.is_base(curve)]
    for curve in sorted(frontier.curves, key=frontier.is_base):
        x, y = curve.band(fairness), curve.band(accuracy)
        trace: plots.Trace = plots.style(names.index(curve.name) if curve.name in names else None) | {
            "name": plots.wrapped(curve.label),
            "legendgroup": plots.text(curve.name),
            "mode": "lines+markers" if len(x.mean) > 1 else "markers",
            "cliponaxis": False,
            "x": plots.numbers(x.mean),
            "y": plots.numbers(y.mean),
            "text": [plots.text(curve.setting(value)) for value in curve.settings],
            "hovertemplate": "%{y:.4f} at %{x:.4f} %{text}",
        }
        trace |= plots.spans(y.low, y.high) if frontier.n_seeds > 1 else {}
        trace["line"]["width"] *= 1 + (frontier.tier(curve) == max(map(frontier.tier, frontier.curves)) > 0)
        colour = trace["marker"]["color"]
        if len(x.mean) == 1:
            trace["marker"] |= {"size": 10} if curve.name in names else {"symbol": "star", "size": 14}
        if frontier.n_seeds > 1 and len(x.mean) == 1:
            ends = {"array": plots.numbers(y.high - y.mean), "arrayminus": plots.numbers(y.mean - y.low)}
            trace["error_y"] = ends | {"color": colour, "thickness": 1}
        elif frontier.n_seeds > 1:
            outline = {
                "x": plots.numbers([*x.mean, *x.mean[::-1]]),
                "y": plots.numbers([*y.low, *y.high[::-1]]),
            }
            look = {
                "mode": "lines",
                "fill": "toself",
                "fillcolor": colour,
                "opacity": 0.15,
                "line": {"width": 0},
            }
            data.append(
                outline
                | look
                | {"legendgroup": trace["legendgroup"], "showlegend": False, "hoverinfo": "skip"}
            )
        data.append(trace)
    better = {1: " (higher is better)", 0: "", -1: " (lower is better)"}
    return plots.figure(
        "frontier",
        "Each line follows one method from its weakest setting to its strongest."
        + (f" Bands span the {frontier.n_seeds} seeds." if frontier.n_seeds > 1 else ""),
        data,
        plots.axis(fairness.title + better[fairness.direction]),
        plots.axis(accuracy.title + better[accuracy.direction]),
        height=440,
    )


def frontier_table(frontier: Frontier) -> Table:
    columns = frontier.fairness, frontier.accuracy
    places = [places_for(frontier.block, column) for column in columns]
    rows = [
        [curve.label, curve.setting(value), *map(number, values, places)]
        for curve in frontier.curves
        for value, *values in zip(curve.settings, *(curve.band(c).mean for c in columns), strict=True)
    ]
    return Table("Every point", ["Method", "Setting", *(column.title for column in columns)], rows)
