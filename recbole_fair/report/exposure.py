"""The item groups' exposure: figures, and a table of the worst few."""

import numpy as np

from recbole_fair.report import plots
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.entries import Entry
from recbole_fair.report.figures import BAR_HEIGHT, FRAME_HEIGHT, dots, series
from recbole_fair.report.plots import Figure, axis, figure, labelled_axis, numbers, text, wrapped
from recbole_fair.report.shares import Shares
from recbole_fair.report.words import Table, percent, wanted

ALL_DRAWN, WORST_DRAWN = 50, 20  # of more groups than the first, the second are drawn
FEWEST_FOR_LORENZ = 10
TARGET_FILL = "#e0f3ee"


def exposure_table(block: ResultBlock, shares: Shares, count: int) -> Table | None:
    """A line per group, for the base's lists and those made from them. None for two: E_m tells all."""
    first, *others = shares.values
    if len(shares.names) <= 2:
        return None
    entries = [first, *(e for e in others if (e.aims or not shares.bounded) and e.shares_model_with(first))]
    yardstick = ["Wanted"] if shares.bounded else ["Of the items"] * bool(np.nansum(shares.catalogue))
    rows = []
    for group in shares.worst(count):
        low, high = shares.low[group], shares.high[group]
        against = wanted(low, high) if shares.bounded else percent(shares.catalogue[group])
        values = (percent(shares.values[entry][group], low, high) for entry in entries)
        rows.append([shares.names[group], *[against] * len(yardstick), *values])
    title = _title(shares)
    return Table(
        title, ["Group", *yardstick, *(entry.name for entry in entries)], rows, _which(shares, count)
    )


def _title(shares: Shares) -> str:
    return f"{shares.measure.capitalize()} by group" + (shares.label and f": {shares.label}")


def _which(shares: Shares, count: int) -> str:
    if len(shares.names) <= count:
        return ""
    how = "fare worst against their bounds" if shares.bounded else "are the most over- and underexposed"
    return f"Of {np.count_nonzero(shares.labelled):,} groups, these {count} {how}. groups.csv has all."


def exposure_figures(block: ResultBlock, shares: Shares, *, lorenz: bool = True) -> list[Figure]:
    if len(shares.names) == 2 and np.allclose(np.sum(list(shares.values.values()), axis=1), 1):
        # The other group's figure would mirror this one, unless the target bounds that group alone.
        shown = max(0, 1, key=lambda g: (bool(_limits(shares, g)), shares.names[g] == block.minority))
        return [_one_group(block, shares, shown)]
    figures = [_every_group(block, shares)]
    if lorenz and shares.measure == "exposure" and len(shares.names) >= FEWEST_FOR_LORENZ:
        figures.append(
            lorenz_figure([(series(block, entry), shares.lorenz(entry)) for entry in shares.values])
        )
    return figures


def lorenz_figure(curves: list[tuple[plots.Trace, tuple[np.ndarray, np.ndarray]]]) -> Figure:
    even = {"name": "equal exposure", "x": [0, 1], "y": [0, 1], "hoverinfo": "skip"}
    hover = {"hovertemplate": "The least exposed %{x:.1%} of the groups get %{y:.1%}"}
    return figure(
        "lorenz",
        "The Lorenz curve. The further it sags below the dotted line, the fewer groups hold the exposure.",
        [
            even | {"mode": "lines", "line": {"color": plots.INK, "dash": "dot", "width": 1}},
            *(look | hover | {"mode": "lines", "x": numbers(x), "y": numbers(y)} for look, (x, y) in curves),
        ],
        axis("Groups, from the least exposed to the most", tickformat=".0%", range=[0, 1.005]),
        axis("Their exposure together", tickformat=".0%", range=[0, 1.01]),
        height=400,
    )


def _one_group(block: ResultBlock, shares: Shares, group: int) -> Figure:
    entries, limits = block.entries, _limits(shares, group)
    values = [shares.values[entry][group] for entry in entries]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": numbers(values),
        "y": list(range(len(entries))),
        "text": [f" {percent(share)} {entry.status}" for entry, share in zip(entries, values, strict=True)],
        "textposition": "outside",
        "cliponaxis": False,
        "marker": {"color": [_status_colour(entry) for entry in entries]},
        "hoverinfo": "skip",
        "showlegend": False,
    }
    low, high, column = shares.low[group], shares.high[group], {"yref": "paper", "y0": 0, "y1": 1}
    band = {"type": "rect", "x0": low, "x1": high, "layer": "below", "line": {"width": 0}}
    dashed = {"type": "line", "line": {"color": plots.INK, "dash": "dash", "width": 1.5}}
    return figure(
        shares.measure,
        f"The exposure of group {block.describe(shares.names[group])}."
        + (f" The dashed line marks what is wanted: {wanted(low, high)}." if limits else ""),
        [bars],
        axis("Share of exposure", tickformat="~%", range=[0, 1.35 * np.nanmax([*values, *limits, 0.01])]),
        labelled_axis([wrapped(entry.name) for entry in entries], autorange="reversed", showgrid=False),
        height=FRAME_HEIGHT + BAR_HEIGHT * len(entries),
        shapes=[band | column | {"fillcolor": TARGET_FILL}] * bool(limits)
        + [dashed | column | {"x0": limit, "x1": limit} for limit in limits],
    )


def _every_group(block: ResultBlock, shares: Shares) -> Figure:
    count = ALL_DRAWN if len(shares.names) <= ALL_DRAWN else WORST_DRAWN
    first = shares.values[shares.first]
    groups = sorted(shares.worst(count), key=lambda group: -first[group])
    names = [shares.names[group] for group in groups]
    if shares.bounded:
        yardstick, ticks = (
            "wanted",
            [(x, place) for place, g in enumerate(groups) for x in _limits(shares, g)],
        )
    else:
        yardstick, ticks = (
            "share of the items",
            list(zip(shares.catalogue[groups], range(count), strict=False)),
        )
    look = {"symbol": "line-ns", "size": 16, "color": plots.INK, "line": {"color": plots.INK, "width": 2}}
    marks: plots.Trace = {
        "name": yardstick,
        "marker": look,
        "mode": "markers",
        "hovertemplate": "%{text}: %{x:.2%}",
    }
    marks |= {"x": numbers(x for x, _ in ticks), "y": [place for _, place in ticks]}
    marks["text"] = [text(names[place]) for _, place in ticks]
    return dots(
        shares.measure,
        f"{_title(shares)}. {_which(shares, count)}",
        names,
        [series(block, entry) | {"x": numbers(values[groups])} for entry, values in shares.values.items()],
        axis(
            "Share of exposure" if shares.measure == "exposure" else "Share of its items shown",
            tickformat="~%",
        ),
        ".2%",
        behind=[marks],
    )


def _limits(shares: Shares, group: int) -> set[float]:
    """The shares worth marking: a floor of 0 or a ceiling of 1 asks for nothing."""
    low, high = float(shares.low[group]), float(shares.high[group])
    return {low} if low == high else {low, high} - {0, 1}


def _status_colour(entry: Entry) -> str:
    return "#d6604d" if not entry.eligible else "#3aa585" if entry.aims else "#aab2be"
