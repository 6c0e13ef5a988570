"""What a target costs: the first seed's lists, reranked to a range of shares for the minority group."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from recbole_fair.core.verdicts import percent, status_in_words
from recbole_fair.report import names
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.document import Folded, Item, Section
from recbole_fair.report.figure import BAD, BASE_LOOK, Axis, Figure, Look, Series
from recbole_fair.report.sections.series import look_of
from recbole_fair.report.table import Cell, TextTable
from recbole_fair.report.words import UNDEFINED, change, number, places_for
from recbole_fair.results import Row, SweepPoint

LEAD = (
    "Each method is run again with smaller and larger shares for this one group. The other groups keep their "
    "own bounds, or divide the rest as the target does."
)

Points = dict[str, dict[float, list[SweepPoint]]]  # by reranker and share: one for each seed


def section(analysis: Analysis) -> Section:
    """A figure for accuracy and one for C_KL, and their numbers."""
    block, items = analysis.block, list[Item]()
    points = _points_by_reranker(block) if analysis.has_curves else {}
    columns = [column for column in (block.accuracy, block.column("c_kl")) if column]
    if points and columns:
        items += [_figure(block, points, column) for column in columns]
        items.append(Folded("The numbers", [_table(block, points, columns)]))
    lead = (
        f"{LEAD} Only the first seed is used, so numbers differ from the means above."
        if len(block.seeds) > 1
        else LEAD
    )
    return Section("cost", "What other targets would cost", items, lead)


def _points_by_reranker(block: ResultBlock) -> Points:
    """The points of the block's cost curve, by reranker and then by the share asked."""
    points: Points = defaultdict(lambda: defaultdict(list))
    for point in sorted(block.results.cost_curve, key=lambda point: point.share or 0):
        if (point.dataset, point.model) == (block.dataset, block.model):
            points[point.rerank][round(point.share or 0, 6)].append(point)
    return {rerank: dict(by_share) for rerank, by_share in points.items()}


def _asked(points: Points, share: float) -> str:
    """`share` as the curve asked for it, such as "at most 10.0%"."""
    bound = next(
        point.bound for by_share in points.values() for seeds in by_share.values() for point in seeds
    )
    return f"{bound} {percent(share)}" if bound in ("at least", "at most") else percent(share)


def _name(block: ResultBlock, rerank: str) -> str:
    return block.display_names.get(rerank, rerank)


def _table(block: ResultBlock, points: Points, columns: list[ResultColumn]) -> TextTable:
    """A row for each share asked, and a column for each metric and reranker."""
    pairs = [(rerank, column) for column in columns for rerank in points]
    rows: list[list[str | Cell]] = []
    for share in sorted({share for by_share in points.values() for share in by_share}):
        cells = [_cell(block, points[rerank].get(share, []), column) for rerank, column in pairs]
        rows.append([_asked(points, share), *cells])
    header = ["Share asked", *(f"{column.title}, {_name(block, rerank)}" for rerank, column in pairs)]
    return TextTable("", header, rows, "Percentages in brackets are changes from no reranking.")


def _cell(block: ResultBlock, seeds: list[SweepPoint], column: ResultColumn) -> Cell:
    """The mean of `column` over the `seeds` of one point, with its change and any miss."""
    if not seeds:
        return Cell(UNDEFINED)
    value, base = _mean(seeds, column), _base_rows(block, seeds)
    text = number(value, places_for(block, column))
    if base and column is block.accuracy:
        text += f" ({change(_mean(base, column), value)})"
    return Cell(text) if _met(seeds) else Cell(f"{text} {status_in_words(False)}", tone="bad")


def _figure(block: ResultBlock, points: Points, column: ResultColumn) -> Figure:
    """`column` against the share that was reached, with a line for each reranker."""
    e_m, lines, misses = block.column("e_m", shown=False), [], []
    for place, (rerank, by_share) in enumerate(points.items()):
        reached = np.array([_mean(seeds, e_m) if e_m else np.nan for seeds in by_share.values()])
        x = np.where(np.isnan(reached), list(by_share), reached)
        y = np.array([_mean(seeds, column) for seeds in by_share.values()])
        entry = next((entry for entry in block.entries if entry.rerank == rerank), None)
        look = look_of(block, entry) if entry else Look.numbered(place)
        notes = [f"asked {_asked(points, share)}" for share in by_share]
        lines.append(Series(_name(block, rerank), x, y, look=look, notes=notes))
        missed = np.array([not _met(seeds) for seeds in by_share.values()])
        if missed.any():
            misses.append(Series(status_in_words(False), x[missed], y[missed], "dots", Look(BAD, "x")))
    every = [point for by_share in points.values() for seeds in by_share.values() for point in seeds]
    base = _base_rows(block, every)
    if start := [share.exposure for row in base for share in row.exposure if share.group == block.minority]:
        lines.append(
            Series("no reranking", [float(np.mean(start))], [_mean(base, column)], "dots", BASE_LOOK)
        )
    caption = f"{'Higher' if column.direction > 0 else 'Lower'} is better."
    if misses:
        caption += " A cross marks a share that was missed, at the exposure that was reached."
    return Figure(
        f"cost-{column.metric}",
        f"{column.heading or column.title} at each share",
        caption,
        Axis(f"Exposure of {names.item_group(block, block.minority)}", percent=True),
        Axis(column.title, from_zero=True),
        [*lines, *misses],
    )


def _base_rows(block: ResultBlock, points: list[SweepPoint]) -> list[Row]:
    """The rows without reranking, of the seeds that `points` have."""
    rows = block.base.rows if block.base else {}
    return [rows[seed] for seed in sorted(rows.keys() & {point.seed for point in points})]


def _mean(seeds: Sequence[SweepPoint | Row], column: ResultColumn) -> float:
    return float(np.array([point.metrics.get(column.key) for point in seeds], dtype=float).mean())


def _met(seeds: list[SweepPoint]) -> bool:
    return all(point.target_met for point in seeds)
