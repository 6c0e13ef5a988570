"""Methods as the series of a figure."""

from collections.abc import Iterable
from dataclasses import replace

from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.entries import Entry, best_of
from recbole_fair.report.figure import BASE_LOOK, Look
from recbole_fair.report.frontier import Curve

MOST_SERIES = 7  # more lines than this cannot be told apart


def look_of(block: ResultBlock, entry: Entry) -> Look:
    """The look of `entry`, which is the same in every figure of `block`."""
    others = [other for other in block.entries if other is not block.base]
    if entry not in others:
        return BASE_LOOK if others else Look.numbered(0)
    return replace(Look.numbered(others.index(entry)), bold=is_proposed(block, entry))


def is_proposed(block: ResultBlock, entry: Entry) -> bool:
    """Whether one of the steps of `entry` is named in `fair.proposed`."""
    return any(step in block.proposed for step in entry.steps)


def curve_name(block: ResultBlock, curve: Curve) -> str:
    """The label of `curve`, marked if one of its steps is proposed."""
    steps = curve.first.train, curve.first.rescore, curve.first.rerank
    return f"{curve.label} (proposed)" if any(step in block.proposed for step in steps) else curve.label


def series_name(block: ResultBlock, entry: Entry) -> str:
    """The name of `entry` with its warnings, marked if it is proposed."""
    return f"{entry.flagged_name} (proposed)" if is_proposed(block, entry) else entry.flagged_name


def featured(block: ResultBlock, entries: Iterable[Entry]) -> tuple[list[Entry], str]:
    """Those of `entries` that a figure has room for, in their order, and a sentence if any is left out.

    The base and the proposed methods come first. Then the most accurate of those that are held to the rules
    take turns with the most accurate of the others.
    """
    entries = list(entries)
    chosen = [entry for entry in entries if entry is block.base or is_proposed(block, entry)][:MOST_SERIES]
    while len(chosen) < min(MOST_SERIES, len(entries)):
        left = [entry for entry in entries if entry not in chosen]
        aims = len(chosen) % 2 == 1
        turn = [entry for entry in left if entry.aims == aims and entry.eligible] or left
        best = best_of(turn, block.accuracy) if block.accuracy else None
        chosen.append(best or turn[0])
    note = f" Of {len(entries)} methods, {len(chosen)} are drawn." if len(chosen) < len(entries) else ""
    return [entry for entry in entries if entry in chosen], note
