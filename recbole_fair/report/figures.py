"""The figures of one comparison. They hold aggregates, never a value per user."""

from itertools import pairwise

import numpy as np

from recbole_fair.report import plots
from recbole_fair.report.blocks import Block, Entry, off_target
from recbole_fair.report.cells import percent
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.findings import wanted
from recbole_fair.report.plots import Figure, Trace, axis, figure, labelled_axis, numbers, text, wrapped
from recbole_fair.report.users import KL_EDGES
from recbole_fair.results import GroupExposure

MOST_GROUPS = 50
BAR_HEIGHT, GROUP_HEIGHT, FRAME_HEIGHT = 28, 20, 90  # pixels
TARGET_FILL = "rgba(0, 158, 115, 0.12)"
KL_BANDS = {0.01: "#2166ac", 0.03: "#67a9cf", 0.1: "#c5dfee", 0.3: "#fddbc7", 1: "#f4a582", 3: "#d6604d"}
KL_BEYOND = "#8f1425"
CURVES = {
    "inter_loss": ("Inter loss", "The squared distance of disadvantaged users from their centres."),
    "advantaged_weight": ("Weight of advantaged users", "The weight that S-DRO gives the advantaged users."),
}


def exposure(comparison: Comparison) -> list[Figure]:
    block = comparison.block
    entries = [entry for entry in block.entries if entry.exposure]
    if not entries:
        return []
    shares = entries[0].exposure
    if len(shares) == 2:
        # The other group's figure would mirror this one, unless the target bounds that group alone.
        bounded = [share for share in shares.values() if _limits(share)]
        shown = min(bounded or shares.values(), key=lambda share: share.group != block.minority)
        return [_one_group(block, entries, shown)]
    return [_every_group(block, entries, list(shares.values()))]


def _one_group(block: Block, entries: list[Entry], target: GroupExposure) -> Figure:
    shares = [entry.exposure[target.group].exposure for entry in entries]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": numbers(shares),
        "y": list(range(len(entries))),
        "text": [f" {percent(share)} {entry.status}" for entry, share in zip(entries, shares, strict=True)],
        "textposition": "outside",
        "cliponaxis": False,
        "marker": {"color": [_status_colour(entry) for entry in entries]},
        "hoverinfo": "skip",
        "showlegend": False,
    }
    limits = _limits(target)
    column = {"yref": "paper", "y0": 0, "y1": 1}
    band = {"type": "rect", "x0": target.low, "x1": target.high, "layer": "below", "line": {"width": 0}}
    dashed = {"type": "line", "line": {"color": plots.INK, "dash": "dash", "width": 1.5}}
    return figure(
        f"The exposure of group “{target.group}”. The dashed line marks its target: {wanted(target)}.",
        [bars],
        axis("Share of exposure", tickformat="~%", range=[0, 1.25 * max(*shares, *limits, 0.01)]),
        labelled_axis([wrapped(e.name) for e in entries], autorange="reversed", showgrid=False),
        height=FRAME_HEIGHT + BAR_HEIGHT * len(entries),
        shapes=[band | column | {"fillcolor": TARGET_FILL}]
        + [dashed | column | {"x0": limit, "x1": limit} for limit in limits],
    )


def _every_group(block: Block, entries: list[Entry], targets: list[GroupExposure]) -> Figure:
    caption = "The exposure of each group. A black tick marks a target, a floor or a ceiling."
    if len(targets) > MOST_GROUPS:
        caption += f" Of {len(targets):,} groups, these {MOST_GROUPS} are furthest off under some method."
        # A reranker's miss is small beside the base's, and matters more.
        missed = [entry for entry in entries if entry.misses] or entries
        targets.sort(key=lambda target: -max(off_target(entry.exposure[target.group]) for entry in missed))
    targets = sorted(targets[:MOST_GROUPS], key=lambda target: -target.exposure)
    names = [text(target.group) for target in targets]
    limits = [(limit, place) for place, target in enumerate(targets) for limit in _limits(target)]
    tick = {"symbol": "line-ns", "size": 16, "color": plots.INK, "line": {"color": plots.INK, "width": 2}}
    hover = {"mode": "markers", "hovertemplate": "%{text}: %{x:.2%}"}
    data = [
        _series(block, entry)
        | hover
        | {"x": numbers(entry.exposure[target.group].exposure for target in targets), "text": names}
        # Methods that reach the same share would hide each other.
        | {"y": numbers(np.arange(len(targets)) + 0.5 * ((place + 0.5) / len(entries) - 0.5))}
        for place, entry in enumerate(entries)
    ]
    places = [place for _, place in limits]
    points = {"x": numbers(limit for limit, _ in limits), "y": places, "text": [names[p] for p in places]}
    return figure(
        caption,
        [{"name": "target", "marker": tick, **hover, **points}, *data],
        axis("Share of exposure", tickformat="~%", rangemode="tozero"),
        labelled_axis(
            [text(target.group, 36) for target in targets], "Item group", range=[len(targets) - 0.4, -0.6]
        ),
        height=FRAME_HEIGHT + max(GROUP_HEIGHT * len(targets), 240),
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
        _series(block, entry)
        | {"x": numbers(KL_EDGES), "y": numbers(shares), "mode": "lines"}
        | {"hovertemplate": "%{y:.1%} of users have KL ≤ %{x}"}
        for entry, shares in found.items()
    ]
    return [
        figure(
            "Users by the KL of their list. Blue lists are close to the user's history; red ones are far.",
            bars,
            axis("Share of users", tickformat=".0%", range=[0, 1]),
            labelled_axis([wrapped(_marked(e)) for e in found], autorange="reversed", showgrid=False),
            height=max(FRAME_HEIGHT + BAR_HEIGHT * len(found), 250),
            barmode="stack",
        ),
        figure(
            "The same, cumulated. A curve that rises sooner is better.",
            curves,
            axis("KL(history ‖ list), in nats", type="log", dtick=1, exponentformat="none"),
            axis("Users at or below", tickformat=".0%", range=[0, 1.02]),
        ),
    ]


def activity(comparison: Comparison) -> list[Figure]:
    found, block = comparison.accuracy_by_activity, comparison.block
    if not (found and block.accuracy):
        return []
    edges = comparison.activity_edges.astype(int).tolist()
    bins = [f"{a}" if b == a + 1 else f"{a}–{b - 1}" for a, b in pairwise(edges)] + [f"{edges[-1]}+"]
    x, title = labelled_axis(bins, "Training interactions of the user"), block.accuracy.title

    def traces(offset: np.ndarray | float) -> list[Trace]:
        return [
            _series(block, entry)
            | {"x": list(range(len(bins))), "y": numbers(means - offset), "mode": "lines+markers"}
            | {"hovertemplate": "%{y:.4f}"}
            for entry, means in found.items()
        ]

    figures = [figure(f"{title} by length of history.", traces(0), x, axis(title, rangemode="tozero"))]
    if block.base and block.base in found and len(found) > 1:
        caption = f"The difference from {block.base.name}: who gains, and who pays."
        figures.append(figure(caption, traces(found[block.base]), x, axis(f"Change in {title}")))
    return figures


def training(comparison: Comparison) -> list[Figure]:
    block, figures = comparison.block, []
    for key, (title, caption) in CURVES.items():
        data, drawn = [], set()
        for entry in block.entries:
            rows = [row for row in entry.rows.values() if row.curves.get(key) and row.checkpoint not in drawn]
            drawn |= {row.checkpoint for row in rows}
            data += [
                _series(block, entry)
                | {"x": list(range(1, len(row.curves[key]) + 1)), "y": numbers(row.curves[key])}
                | {"legendgroup": text(entry.name), "showlegend": row is rows[0]}
                | {"hovertemplate": f"epoch %{{x}}, seed {row.seed}: %{{y:.4g}}"}
                for row in rows
            ]
        if data:
            caption += " One line per seed." if len(block.seeds) > 1 else ""
            figures.append(figure(caption, data, axis("Epoch"), axis(title, rangemode="tozero")))
    return figures


def _limits(target: GroupExposure) -> set[float]:
    """The shares worth marking: a floor of 0 or a ceiling of 1 asks for nothing."""
    return {target.low} if target.low == target.high else {target.low, target.high} - {0, 1}


def _status_colour(entry: Entry) -> str:
    return "#d6604d" if not entry.eligible else "#3aa585" if entry.aims else "#aab2be"


def _marked(entry: Entry) -> str:
    return entry.name if entry.eligible else f"{entry.name} [{entry.status}]"


def _series(block: Block, entry: Entry) -> Trace:
    others = [other for other in block.entries if other is not block.base]
    look = plots.style(None if entry is block.base else others.index(entry))
    return {"name": wrapped(_marked(entry)), **look}
