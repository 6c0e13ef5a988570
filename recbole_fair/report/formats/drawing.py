"""Draws figures with matplotlib, as wide as one column of a paper. The page shows the same drawing, enlarged.

Margins are worked out here from the widths of the labels, because a layout engine would draw everything
twice. All lengths are in points.
"""

import io
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache, partial
from math import ceil
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure as Canvas
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Patch
from matplotlib.textpath import text_to_path
from matplotlib.ticker import LogLocator, MaxNLocator

from recbole_fair.report.figure import INK, Axis, Figure, Look, Series
from recbole_fair.report.formats import fonts

WIDTH = 234  # 3.25 inches; ACM's, IEEE's and AAAI's columns are wider
TYPE_SIZE, LINE_HEIGHT, PAD = 7.5, 9.5, 3
PLOT_HEIGHT, LOWEST_ROWS = 125, 40  # of a plot with numbers on y, and of all rows of one with labels
LABEL_WIDTH = 0.37 * WIDTH  # longer labels of rows are wrapped
LEGEND_HANDLE = 3.6 * TYPE_SIZE  # the sample of a line, with the gaps around it
TICK_ROOM = 32  # along x, for each number
MOST_MARKERS = 12  # on one line
STYLE = {
    "font.size": TYPE_SIZE,
    "text.color": INK,
    "text.parse_math": False,  # a dollar sign in a label is a dollar sign
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",
    "axes.axisbelow": True,
    "axes.edgecolor": "#7b8594",
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titley": 1,  # or else matplotlib measures every label, to place a title that we do not have
    "grid.color": "#e4e8ee",
    "grid.linewidth": 0.5,
    "hatch.linewidth": 0.6,
    "legend.borderaxespad": 0,
    "legend.borderpad": 0.2,
    "legend.columnspacing": 0.8,
    "legend.frameon": False,
    "legend.handlelength": 2.4,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.25,
}
# Without dates, the same results give the same bytes.
_METADATA: dict[str, dict[str, Any]] = {
    "pdf": {"CreationDate": None},
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
}


def draw(figures: Iterable[Figure], *, pdf: bool = False) -> dict[Figure, dict[str, bytes]]:
    """Each figure as "svg" and, if `pdf` is set, as "pdf" too.

    The user's own matplotlib settings neither apply nor change.
    """
    drawn: dict[Figure, dict[str, bytes]] = defaultdict(dict)
    with (
        matplotlib.style.context(["default", STYLE, {"font.family": fonts.families()}]),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        for number, figure in enumerate(figures):
            matplotlib.rcParams["svg.hashsalt"] = str(number)  # the SVGs of one page must not share ids
            canvas = _canvas(figure)
            for form in ("svg", "pdf") if pdf else ("svg",):
                canvas.savefig(written := io.BytesIO(), format=form, metadata=_METADATA[form])
                drawn[figure][form] = written.getvalue()
            # An SVG only names its fonts, and no viewer has this one.
            drawn[figure]["svg"] = drawn[figure]["svg"].replace(f"'{fonts.LATIN}', ".encode(), b"")
    return drawn


def _canvas(figure: Figure) -> Canvas:
    """The empty axes of a figure. From the bottom up come the legend, x's title, x's ticks and the plot."""
    canvas = Canvas(dpi=72)
    axes = canvas.add_axes((0, 0, 1, 1))
    bar_ends: dict[float, float] = defaultdict(float)
    handles: dict[str, Artist] = {}
    for series in figure.series:
        handle = _bars(axes, series, bar_ends) if series.kind == "bars" else _points(axes, series)
        _draw_intervals(axes, series, along_x=bool(figure.y.labels))
        if series.name:
            handles.setdefault(series.name, handle)

    left, right, plot_height = _rows(axes, figure) if figure.y.labels else _numeric_y(axes, figure.y)
    x_labels = _ticks(axes, "x", figure.x, most=int(WIDTH - left - right) // TICK_ROOM)
    ticks_height = LINE_HEIGHT + 2 * PAD
    if (widest := max(map(_width, x_labels))) * len(x_labels) > WIDTH - left - right:
        axes.tick_params("x", labelrotation=45)
        ticks_height += 0.7 * widest
    right = max(right, _width(x_labels[-1]) / 2 + 1)

    legend_height = _legend(canvas, handles)
    title = _wrapped(figure.x.title, WIDTH - 2 * PAD)
    bottom = legend_height + _height(title) + ticks_height + PAD
    height = bottom + plot_height + 2 * PAD
    canvas.set_size_inches(WIDTH / 72, height / 72)
    plot_width = WIDTH - left - right
    axes.set_position((left / WIDTH, bottom / height, plot_width / WIDTH, plot_height / height))

    # The title is centred under the plot, unless it would then reach past the edge.
    centre = min(left + plot_width / 2, WIDTH - PAD - _width(title) / 2)
    axes.set_xlabel(title)
    axes.xaxis.set_label_coords(centre / WIDTH, (bottom - ticks_height) / height, canvas.transFigure)
    axes.yaxis.set_label_coords(1 / WIDTH, (bottom + plot_height / 2) / height, canvas.transFigure)
    return canvas


def _line_style(look: Look) -> dict[str, Any]:
    return {
        "color": look.colour,
        "linestyle": (0, look.dashes) if look.dashes else "-",
        "linewidth": 2 if look.bold else 1,
        "marker": look.marker,
        "markersize": {"*": 7, "|": 9, "x": 7, "X": 5}.get(look.marker, 3.6),
        "markeredgewidth": 1.3 if look.marker in ("|", "x") else 0.3,
    }


def _points(axes: Axes, series: Series) -> Artist:
    """Draw a line, dots or a guide, and return its sample for the legend."""
    style = _line_style(series.look)
    if series.kind == "guide":
        upright = [axes.axvline(x, **style) for x in series.x]
        level = [axes.axhline(y, **style) for y in series.y]
        return [*upright, *level][0]
    if series.kind == "dots" or len(series.x) == 1:
        style["linestyle"] = ""
    else:
        style["markevery"] = ceil(len(series.x) / MOST_MARKERS)
    return axes.plot(series.x, series.y, clip_on=False, **style)[0]


def _bars(axes: Axes, series: Series, ends: dict[float, float]) -> Artist:
    """Draw bars that start at the `ends` of their rows, move those on, and return a sample for the legend."""
    corners = []
    for length, row in zip(np.nan_to_num(series.x), series.y, strict=True):
        start, end = ends[row], ends[row] + length
        corners.append([(start, row - 0.33), (end, row - 0.33), (end, row + 0.33), (start, row + 0.33)])
        ends[row] = end
    style: dict[str, Any] = {"facecolor": series.look.colour, "edgecolor": "white", "linewidth": 0.3}
    style["hatch"] = "////" if series.look.hatched else None
    bars = PolyCollection(corners, **style)  # one artist, where `barh` would make one for each bar
    bars.sticky_edges.x.append(0)
    axes.add_collection(bars)
    return Patch(**style)


def _draw_intervals(axes: Axes, series: Series, along_x: bool) -> None:
    """Draw the intervals of `series`, if it has any: as a band, or as a line through each point."""
    if not len(series.low):
        return
    colour = INK if series.kind == "bars" else series.look.colour
    if series.band and len(series.x) > 1:
        axes.fill_between(series.x, series.low, series.high, color=colour, alpha=0.15, linewidth=0)
        return
    # One line, which NaN breaks after each point's interval.
    ends = np.column_stack([series.low, series.high, np.full(len(series.low), np.nan)]).ravel()
    x, y = (ends, np.repeat(series.y, 3)) if along_x else (np.repeat(series.x, 3), ends)
    axes.plot(x, y, color=colour, linewidth=0.7)


def _numeric_y(axes: Axes, axis: Axis) -> tuple[float, float, float]:
    """Set up y, and return the margins that it needs at the left and the right, and the plot's height."""
    title = _wrapped(axis.title, PLOT_HEIGHT + 2 * PAD)
    axes.set_ylabel(title, verticalalignment="top")
    return _height(title) + max(map(_width, _ticks(axes, "y", axis, most=5))) + 3 * PAD, PAD, PLOT_HEIGHT


def _rows(axes: Axes, figure: Figure) -> tuple[float, float, float]:
    """The same for a y with labels. They are drawn as plain text, which is quicker than ticks."""
    labels = [_wrapped(label, LABEL_WIDTH) for label in figure.y.labels]
    dotted = sum(series.kind == "dots" and series.look.marker != "|" for series in figure.series)
    heights = [max(_height(label), min(5.5 * dotted, 45)) + PAD for label in labels]
    # Each row is as high as its own label needs.
    borders, depths = np.arange(len(labels) + 1) - 0.5, np.cumsum([0, *heights])
    scale = partial(np.interp, xp=borders, fp=depths), partial(np.interp, xp=depths, fp=borders)
    axes.set_yscale("function", functions=scale)
    axes.set(yticks=[], ylim=(len(labels) - 0.5, -0.5))
    across = axes.get_yaxis_transform()  # x as a share of the plot's width, y as a row
    for row, label in enumerate(labels):
        axes.text(-0.035, row, label, transform=across, ha="right", va="center")
    for row, value in enumerate(figure.row_values):
        axes.text(1.035, row, value, transform=across, va="center")
    if dotted > 1:
        between = np.arange(1, len(labels)) - 0.5
        axes.hlines(between, 0, 1, transform=across, color=STYLE["grid.color"], linewidth=0.5)
    right = max(map(_width, figure.row_values), default=0) + 3 * PAD
    return max(map(_width, labels)) + 3 * PAD, right, max(sum(heights), LOWEST_ROWS)


def _ticks(axes: Axes, side: Literal["x", "y"], axis: Axis, most: int) -> list[str]:
    """Set the range and the ticks of the `side` "x" or "y", with `most` steps at most. Return the labels."""
    if axis.labels:
        low, high, places = -0.5, len(axis.labels) - 0.5, np.arange(0, len(axis.labels), axis.every)
        labels = list(map(_printable, axis.labels[:: axis.every]))
    else:
        if axis.log:
            axes.set(**{f"{side}scale": "log"})
            axes.minorticks_off()
        axes.autoscale_view(scalex=side == "x", scaley=side == "y")
        low, high = axes.get_xlim() if side == "x" else axes.get_ylim()
        if axis.from_zero:
            least = min(axes.dataLim.intervalx if side == "x" else axes.dataLim.intervaly)
            low, high = (low if least < 0 else 0), max(high, 0.05 * (high - low))
        locator = LogLocator(numticks=9) if axis.log else MaxNLocator(most, steps=[1, 2, 2.5, 5, 10])
        places = np.array([place for place in locator.tick_values(low, high) if low <= place <= high])
        labels = [f"{100 * place:z.4g}%" if axis.percent else f"{place:z.6g}" for place in places.round(12)]
        labels = [label.replace("-", "−") for label in labels]
    axes.tick_params(side, width=0.6, length=2, pad=2, color=STYLE["axes.edgecolor"], labelcolor=INK)
    (axes.xaxis if side == "x" else axes.yaxis).set_ticks(places, labels)
    axes.grid(not axis.labels, axis=side)
    axes.set(**{f"{side}lim": (low, high)})
    return labels


def _legend(canvas: Canvas, handles: dict[str, Artist]) -> float:
    """Draw the whole legend at the bottom, in as many columns as fit, and return its height."""
    if not handles:
        return 0
    names = [_wrapped(name, WIDTH - LEGEND_HANDLE - 2 * PAD) for name in handles]
    for count in range(min(len(names), 4), 0, -1):
        columns = np.array_split(np.array(names, dtype=object), count)
        if sum(LEGEND_HANDLE + max(map(_width, column)) for column in columns) <= WIDTH - PAD:
            break
    legend = canvas.legend(list(handles.values()), ["."] * len(names), loc="lower center", ncols=len(columns))
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)  # given as a label, one that starts with an underscore would be dropped
    return max(sum(map(_height, column)) for column in columns) + 2 * PAD


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _wrapped(text: str, width: float) -> str:
    """`text` on as many lines as it needs to be no wider than `width`."""
    text = wrapped = _printable(text)
    length = len(text)
    while (taken := _width(wrapped)) > width and length > 1:
        length = max(min(length - 1, ceil(length * width / taken)), 1)
        wrapped = textwrap.fill(text, length)
    return wrapped


@lru_cache(maxsize=4096)
def _width(text: str) -> float:
    """Of the widest line of `text`."""
    measure = text_to_path.get_text_width_height_descent
    return max(measure(line, FontProperties(), ismath=False)[0] for line in text.split("\n"))


def _height(text: str) -> float:
    return LINE_HEIGHT * len(text.splitlines())
