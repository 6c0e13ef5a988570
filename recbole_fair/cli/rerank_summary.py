"""What `recbole-fair rerank` prints: the lists before and after."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table

from recbole_fair.experiment.file_inputs import Inputs
from recbole_fair.experiment.file_reranking import BeforeAndAfter
from recbole_fair.files.header import shorten
from recbole_fair.reranking.api import Reranked
from recbole_fair.reranking.problem import Bounds, nearest_allowed

MAX_GROUP_ROWS = 50


def print_summary(
    inputs: Inputs, target: np.ndarray | Bounds, method: str, comparison: BeforeAndAfter, output: Path
) -> None:
    # Ids and labels are the user's text, so nothing may be read as markup.
    console = Console(markup=False, emoji=False, highlight=False)
    groups, after = inputs.groups, comparison.after
    console.out(
        f"{len(inputs.user_ids):,} users, {inputs.scores.nnz:,} scores, {len(inputs.item_ids):,} items in "
        f"{len(groups.names):,} groups. The minority is '{shorten(groups.names[groups.minority])}'."
    )
    for note in inputs.notes + comparison.notes:
        console.out(f"Note: {note}")
    console.print(_exposure_table(inputs, target, comparison))
    measures = _table("Measure", "Before", "After", "Change")
    for name, (was, now) in comparison.measures.items():
        if not np.isnan(was):
            measures.add_row(name, f"{was:.4f}", f"{now:.4f}", f"{round(now - was, 4) + 0.0:+.4f}")
    console.print(measures)
    console.out(_verdict(method, after, target, groups.names), style="bold")
    console.out(f"Wrote {output}.")


def _table(first: str, *others: str) -> Table:
    return Table(
        Column(first, overflow="fold"), *(Column(name, justify="right") for name in others), box=box.SIMPLE
    )


def _exposure_table(inputs: Inputs, target: np.ndarray | Bounds, comparison: BeforeAndAfter) -> Table:
    names, sizes = inputs.groups.names, inputs.groups.sizes
    before, after = comparison.before.exposure, comparison.after.exposure
    history = inputs.history.sum(axis=0) / max(inputs.history.sum(), 1)
    table = _table("Exposure", "Items", "History", "Target", "Before", "After")
    if len(names) > MAX_GROUP_ROWS:
        table.caption = f"The {MAX_GROUP_ROWS} of {len(names):,} groups that are furthest from the target."
    for group in np.sort(np.argsort(-_misses(after, target), kind="stable")[:MAX_GROUP_ROWS]):
        table.add_row(
            shorten(names[group]),
            f"{sizes[group]:,}",
            f"{history[group]:.4f}" if history.any() else "-",
            _wish(target, group),
            f"{before[group]:.4f}",
            f"{after[group]:.4f}",
        )
    return table


def _misses(exposure: np.ndarray, target: np.ndarray | Bounds) -> np.ndarray:
    return np.abs(exposure - nearest_allowed(exposure, target))


def _wish(target: np.ndarray | Bounds, group: int) -> str:
    if not isinstance(target, Bounds):
        return f"{target[group]:.4f}"
    low, high = target.low[group], target.high[group]
    return ", ".join([f">= {low:g}"] * bool(low > 0) + [f"<= {high:g}"] * bool(high < 1)) or "any"


def _verdict(method: str, result: Reranked, target: np.ndarray | Bounds, names: Sequence[str]) -> str:
    name = method if result.tradeoff is None else f"{method} (tradeoff {result.tradeoff:.4g})"
    if result.target_met is None:
        return f"{name} does not follow the target."
    if not result.target_met:
        worst = int(_misses(result.exposure, target).argmax())
        return (
            f"{name} MISSED the target: '{shorten(names[worst])}' got {result.exposure[worst]:.4f}, for a "
            f"target of {_wish(target, worst)}. Give more candidates, or ask for less."
        )
    if not result.feasible:
        return f"{name} met the target, but MISSED a constraint of its own, such as --max-c-kl."
    return f"{name} met the target."
