"""The one model of a figure. `formats.drawing` draws it, once, for both the page and the paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Numbers = Sequence[float] | np.ndarray

INK, GREY, GOOD, BAD = "#1d2530", "#7b8594", "#2a9474", "#c8402b"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c510a", "#a6a800")
# The three lengths have no common factor, so that looks repeat only after hundreds of series.
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (2.5, 1.5))
_MARKERS = "osD^vP<"


@dataclass(frozen=True)
class Look:
    """How a series is drawn.

    Attributes:
        colour: As "#rrggbb".
        marker: One of matplotlib's markers, or "" for none.
        dashes: The lengths of a line's dashes and gaps, in line widths. Empty for a solid line.
        bold: Whether the line is thick, as that of a proposed method is.
        hatched: Whether a bar is hatched, as a miss is.
    """

    colour: str = INK
    marker: str = ""
    dashes: tuple[float, ...] = ()
    bold: bool = False
    hatched: bool = False

    @classmethod
    def numbered(cls, place: int) -> "Look":
        """The look of the series at `place`. It differs from its neighbours in colour, marker and dashes."""
        return cls(
            COLOURS[place % len(COLOURS)], _MARKERS[place % len(_MARKERS)], _DASHES[place % len(_DASHES)]
        )


BASE_LOOK = Look(GREY, "*")  # of the untouched lists
GUIDE_LOOK = Look(INK, dashes=(4, 2))


@dataclass(frozen=True)
class Axis:
    """One side of a figure.

    Attributes:
        title: What the axis measures.
        labels: If given, the axis has these names at 0, 1, 2 and so on. On y they run from the top down.
        percent: Whether the values are shares, to be shown as percentages.
        log: Whether the scale is logarithmic.
        from_zero: Whether the axis reaches 0, whatever the values are.
        every: Along x, only every so many of the `labels` is written, as dates need.
    """

    title: str = ""
    labels: Sequence[str] = ()
    percent: bool = False
    log: bool = False
    from_zero: bool = False
    every: int = 1


@dataclass(frozen=True, eq=False)
class Series:
    """Points that belong together. Each sequence has one value for each point, and NaN is left out.

    Attributes:
        name: Its entry in the legend. Series of one name share an entry, and one without a name has none.
        x: The points' places along x.
        y: The same along y.
        kind: A "line" joins the points, and "dots" does not. "bars" lie flat, from 0 to x, after any earlier
            bar of their row. A "guide" crosses the whole figure, upright at each x or level at each y.
        look: Its colour, marker and dashes.
        low: The lower end of each point's interval: along x if the figure's y has labels, else along y.
        high: The upper end.
        band: Whether the intervals are shaded as a band, not drawn as error bars.
        notes: A remark on each point, for the figure's data.
    """

    name: str
    x: Numbers = ()
    y: Numbers = ()
    kind: Literal["line", "dots", "bars", "guide"] = "line"
    look: Look = Look()
    low: Numbers = ()
    high: Numbers = ()
    band: bool = False
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Figure:
    """A figure as wide as one column of a paper. It holds aggregates, never a value per user.

    Attributes:
        name: What its files are called, such as "frontier".
        title: What it shows, in a few words. The page has it above the figure.
        caption: How to read it.
        x: The horizontal axis.
        y: The vertical axis.
        series: What is drawn, in the order of the legend.
        row_values: If y has labels, a short text for each, which stands at the right of its row.
    """

    name: str
    title: str
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    row_values: Sequence[str] = ()


def side_by_side(count: int, place: int, of: int, spread: float = 0.6) -> np.ndarray:
    """The positions 0 to `count` − 1, shifted for the series at `place` so that `of` series hide no other.

    Together the series take up `spread` of the distance between two positions.
    """
    return np.arange(count) + spread * ((place + 0.5) / of - 0.5)
