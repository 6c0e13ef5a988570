"""Accuracy by the length of a user's history: who gains from a method, and who pays."""

from itertools import pairwise

import numpy as np

from recbole_fair.report.analysis import Analysis
from recbole_fair.report.comparison import activity_metric
from recbole_fair.report.document import Section
from recbole_fair.report.figure import Axis, Figure, Series, side_by_side
from recbole_fair.report.sections.series import featured, look_of

LEAD = "Users are binned at the 20th, 40th, 60th, 80th, 90th and 95th percentile of history length."


def section(analysis: Analysis) -> Section:
    """Each method's accuracy in each bin, and its change from the base."""
    return Section("activity", "Light and heavy users", _figures(analysis), LEAD, folded=True)


def _figures(analysis: Analysis) -> list[Figure]:
    block, found = analysis.block, analysis.comparison.accuracy_by_activity
    accuracy = activity_metric(block)
    if not (found and accuracy):
        return []
    edges = analysis.comparison.activity_edges.astype(int).tolist()
    bins = [f"{a}" if b == a + 1 else f"{a}–{b - 1}" for a, b in pairwise(edges)] + [f"{edges[-1]}+"]
    x = Axis("Items in the user's history", bins)
    entries, left_out = featured(block, found)

    def lines(offset: np.ndarray | float) -> list[Series]:
        return [
            Series(
                entry.flagged_name,
                side_by_side(len(bins), place, len(entries), spread=0.4),
                found[entry] - offset,
                look=look_of(block, entry),
            )
            for place, entry in enumerate(entries)
        ]

    title = "Accuracy by length of history"
    y = Axis(accuracy.title, from_zero=True)
    figures = [Figure("activity", title, f"{accuracy.title} in each bin.{left_out}", x, y, lines(0))]
    if block.base and block.base in found and len(found) > 1:
        caption = f"The difference from {block.base.name}.{left_out}"
        y = Axis(f"Change in {accuracy.title}")
        figures.append(
            Figure("activity-change", "Who gains, and who pays", caption, x, y, lines(found[block.base]))
        )
    return figures
