"""Accuracy by the length of a user's history: who gains from a method, and who pays."""

from itertools import pairwise

import numpy as np

from recbole_fair.measures.significance import CONFIDENCE
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.comparison import activity_metric
from recbole_fair.report.document import Section
from recbole_fair.report.entries import Entry
from recbole_fair.report.figure import GREY, Axis, Figure, Look, Series, side_by_side
from recbole_fair.report.sections.series import featured, look_of, series_name

LEAD = "Users are grouped by the length of their history: in fifths, with the most active divided further."


def section(analysis: Analysis) -> Section:
    """Each method's accuracy in each bin, and its change from the base."""
    return Section("activity", "Light and heavy users", _figures(analysis), LEAD, folded=True)


def _figures(analysis: Analysis) -> list[Figure]:
    """The figures of accuracy by the length of the history. Empty if no accuracy was measured."""
    comparison, block = analysis.comparison, analysis.block
    found, accuracy = comparison.accuracy_by_activity, activity_metric(block)
    if not (found and accuracy):
        return []
    edges = comparison.activity_edges.astype(int).tolist()
    bins = [f"{a}" if b == a + 1 else f"{a}–{b - 1}" for a, b in pairwise(edges)] + [f"{edges[-1]}+"]
    x = Axis("Items in the user's history", bins)
    entries, left_out = featured(block, found)

    def line(entry: Entry, means: np.ndarray, margins: np.ndarray) -> Series:
        places = side_by_side(len(bins), entries.index(entry), len(entries), spread=0.5)
        name, look = series_name(block, entry), look_of(block, entry)
        return Series(name, places, means, "line", look, means - margins, means + margins)

    intervals = f"The upright lines are {CONFIDENCE:.0%} intervals over users.{left_out}"
    lines = [line(entry, found[entry], comparison.activity_margins[entry]) for entry in entries]
    y = Axis(accuracy.title, from_zero=True)
    figures = [Figure("activity", "Accuracy by length of history", intervals, x, y, lines)]
    base, margins = block.base, comparison.activity_change_margins
    changed = [entry for entry in entries if entry is not base and entry in margins]
    if base and base in found and changed:
        lines = [line(entry, found[entry] - found[base], margins[entry]) for entry in changed]
        lines.append(Series(base.name, y=[0], kind="guide", look=Look(GREY)))
        caption, y = f"The difference from {base.name}. {intervals}", Axis(f"Change in {accuracy.title}")
        figures.append(Figure("activity-change", "Who gains, and who pays", caption, x, y, lines))
    return figures
