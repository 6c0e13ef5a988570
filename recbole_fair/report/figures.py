"""The figures of one comparison. They hold aggregates, never a value per user."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from recbole_fair.report import plots
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.comparison import Comparison, activity_metric
from recbole_fair.report.entries import Entry
from recbole_fair.report.per_user import KL_EDGES
from recbole_fair.report.plots import Figure, Trace, axis, figure, labelled_axis, numbers, text, wrapped

BAR_HEIGHT, GROUP_HEIGHT, FRAME_HEIGHT = 28, 20, 90  # pixels
KL_BANDS = {0.01: "#2166ac", 0.03: "#67a9cf", 0.1: "#c5dfee", 0.3: "#fddbc7", 1: "#f4a582", 3: "#d6604d"}
KL_BEYOND = "#8f1425"
CURVES = {
    "inter_loss": ("Inter loss", "The squared distance of disadvantaged users from their centres."),
    "advantaged_weight": (
        "Weight of advantaged users",
        "The weight that the loss gives the advantaged users.",
    ),
}


def series(block: ResultBlock, entry: Entry) -> Trace:
    """An entry's name and look, which are the same in every figure."""
    others = [other for other in block.entries if other is not block.base]
    look = plots.style(others.index(entry) if entry in others else None if others else 0)
    return {"name": wrapped(entry.flagged_name), **look}


def dots(
    name: str,
    caption: str,
    names: list[str],
    traces: list[Trace],
    x: dict,
    form: str,
    behind: Sequence[Trace] = (),
) -> Figure:
    """A line for each named group, with a dot for each trace. `form` is that of a value under the pointer."""
    data = [
        trace
        | {"mode": "markers", "text": [text(label) for label in names], "cliponaxis": False}
        # Methods that reach the same value would hide each other.
        | {"y": numbers(np.arange(len(names)) + 0.6 * ((place + 0.5) / len(traces) - 0.5))}
        | {"hovertemplate": f"%{{text}}: %{{x:{form}}}"}
        for place, trace in enumerate(traces)
    ]
    line_height = min(GROUP_HEIGHT + 4 * len(traces), 60) if len(names) <= 20 else GROUP_HEIGHT
    return figure(
        name,
        caption,
        [*behind, *data],
        x | {"rangemode": "tozero"},
        labelled_axis([text(label, 36) for label in names], range=[len(names) - 0.4, -0.6]),
        height=FRAME_HEIGHT + max(line_height * len(names), min(22 * len(traces), 240), 80),
    )


def kl_distribution(comparison: Comparison) -> list[Figure]:
    found, block = comparison.kl_distributions, comparison.block
    if not found:
        return []
    at_edges = np.array(list(found.values()))[:, np.searchsorted(KL_EDGES, list(KL_BANDS))]
    bands = np.diff(at_edges, prepend=0, append=1)
    names = [f"≤ {min(KL_BANDS)}", *(f"{a}–{b}" for a, b in pairwise(KL_BANDS)), f"> {max(KL_BANDS)}"]
    bars = [
        {"type": "bar", "orientation": "h", "name": text(name), "marker": {"color": colour}}
        | {"x": numbers(shares), "y": list(range(len(found))), "hovertemplate": "%{x:.1%} of users"}
        for name, colour, shares in zip(names, [*KL_BANDS.values(), KL_BEYOND], bands.T, strict=True)
    ]
    curves = [
        series(block, entry)
        | {"x": numbers(KL_EDGES), "y": numbers(shares), "mode": "lines"}
        | {"hovertemplate": "%{y:.1%} of users have KL ≤ %{x}"}
        for entry, shares in found.items()
    ]
    figures = [
        figure(
            "calibration-bands",
            "Users by the KL of their list. Blue lists are close to the user's history; red ones are far.",
            bars,
            axis("Share of users", tickformat=".0%", range=[0, 1]),
            labelled_axis([wrapped(e.flagged_name) for e in found], autorange="reversed", showgrid=False),
            height=max(FRAME_HEIGHT + BAR_HEIGHT * len(found), 250),
            barmode="stack",
        ),
        figure(
            "calibration",
            "The share of users whose list has at most this KL. A curve that rises sooner is better.",
            curves,
            axis("KL(history ‖ list), in nats", type="log", dtick=1, exponentformat="none"),
            axis("Users at or below", tickformat=".0%", range=[0, 1.02]),
        ),
    ]
    return figures if len(found) > 1 else figures[1:]


def activity(comparison: Comparison) -> list[Figure]:
    found, block = comparison.accuracy_by_activity, comparison.block
    if not (found and (accuracy := activity_metric(block))):
        return []
    edges = comparison.activity_edges.astype(int).tolist()
    bins = [f"{a}" if b == a + 1 else f"{a}–{b - 1}" for a, b in pairwise(edges)] + [f"{edges[-1]}+"]
    x, title = labelled_axis(bins, "Items in the user's history"), accuracy.title

    def traces(offset: np.ndarray | float) -> list[Trace]:
        return [
            series(block, entry)
            | {"x": list(range(len(bins))), "y": numbers(means - offset), "mode": "lines+markers"}
            | {"hovertemplate": "%{y:.4f}"}
            for entry, means in found.items()
        ]

    figures = [
        figure("activity", f"{title} by length of history.", traces(0), x, axis(title, rangemode="tozero"))
    ]
    if block.base and block.base in found and len(found) > 1:
        caption = f"The difference from {block.base.name}: who gains, and who pays."
        figures.append(
            figure("activity-change", caption, traces(found[block.base]), x, axis(f"Change in {title}"))
        )
    return figures


def training(comparison: Comparison) -> list[Figure]:
    block, figures = comparison.block, []
    for key, (title, caption) in CURVES.items():
        data, drawn = [], set()
        for entry in block.entries:
            rows = [row for row in entry.rows.values() if row.curves.get(key) and row.checkpoint not in drawn]
            drawn |= {row.checkpoint for row in rows}
            data += [
                series(block, entry)
                | {"x": list(range(1, len(row.curves[key]) + 1)), "y": numbers(row.curves[key])}
                | {"legendgroup": text(entry.name), "showlegend": row is rows[0]}
                | {"hovertemplate": f"epoch %{{x}}, seed {row.seed}: %{{y:.4g}}"}
                for row in rows
            ]
        if data:
            caption += " One line per seed." if len(block.seeds) > 1 else ""
            figures.append(
                figure(f"training-{key}", caption, data, axis("Epoch"), axis(title, rangemode="tozero"))
            )
    return figures
