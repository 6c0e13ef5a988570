"""How far each user's list is from their own taste: the distribution behind the mean C_KL."""

from itertools import pairwise

import numpy as np

from recbole_fair.report.analysis import Analysis
from recbole_fair.report.comparison import KL_EDGES
from recbole_fair.report.document import Section
from recbole_fair.report.figure import Axis, Figure, Look, Series
from recbole_fair.report.sections.series import featured, look_of, series_name

LEAD = (
    "The distance from taste (C_KL) in the tables is a mean over lists. This shows whether all lists stray a "
    "little from their users' tastes, or some a lot."
)
BAND_EDGES = (0.01, 0.03, 0.1, 0.3, 1, 3)
BAND_COLOURS = ("#2166ac", "#67a9cf", "#c5dfee", "#fddbc7", "#f4a582", "#d6604d", "#8f1425")


def section(analysis: Analysis) -> Section:
    """The distribution under each method, as curves and, for several methods, as bands too."""
    count, figures = len(analysis.comparison.kl_distributions), []
    if count > 1:
        figures.append(_bands_figure(analysis))
    if count:
        figures.append(_curves_figure(analysis))
    return Section("calibration", "Distance from users' tastes", figures, LEAD, folded=True)


def _bands_figure(analysis: Analysis) -> Figure:
    """A bar for each method, which shows the share of its users in each band of KL."""
    block, found = analysis.block, analysis.comparison.kl_distributions
    at_edges = np.array(list(found.values()))[:, np.searchsorted(KL_EDGES, BAND_EDGES)]
    shares = np.diff(at_edges, prepend=0, append=1).T  # bands × methods
    names = [f"≤ {BAND_EDGES[0]}", *(f"{a}–{b}" for a, b in pairwise(BAND_EDGES)), f"> {BAND_EDGES[-1]}"]
    bars = [
        Series(name, shares[band], range(len(found)), "bars", Look(colour, hatched=band > 3))
        for band, (name, colour) in enumerate(zip(names, BAND_COLOURS, strict=True))
    ]
    return Figure(
        "calibration-bands",
        "Users by how far their list strays",
        "Each band is a range of distances (KL). Lists at the left are close, and hatched ones are far.",
        Axis("Share of users", percent=True),
        Axis(labels=[series_name(block, entry) for entry in found]),
        bars,
    )


def _curves_figure(analysis: Analysis) -> Figure:
    """A curve for each method, which shows the share of its users up to each KL."""
    block, found = analysis.block, analysis.comparison.kl_distributions
    entries, left_out = featured(block, found)
    return Figure(
        "calibration",
        "How many lists stay close",
        f"The share of users whose list is at most this far from their taste. Higher is better.{left_out}",
        Axis("KL(history ‖ list), in nats", log=True),
        Axis("Users at or below", percent=True, from_zero=True),
        [
            Series(series_name(block, entry), KL_EDGES, found[entry], look=look_of(block, entry))
            for entry in entries
        ],
    )
