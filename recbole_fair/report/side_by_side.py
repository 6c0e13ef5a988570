"""The page and the terminal output that set two runs side by side."""

from collections.abc import Sequence
from math import isnan
from pathlib import Path

import numpy as np
from rich.console import Console

from recbole_fair.core.verdicts import RuleResult, percent
from recbole_fair.errors import InputError
from recbole_fair.files.writing.safely import write_text
from recbole_fair.report.blocks import ResultBlock, gather
from recbole_fair.report.columns import headline
from recbole_fair.report.document import Chapter, Document, Item, Section
from recbole_fair.report.figure import BASE_LOOK, Look, Series
from recbole_fair.report.formats.drawing import draw
from recbole_fair.report.formats.page import as_html
from recbole_fair.report.formats.terminal import Terminal
from recbole_fair.report.per_user import folder_of
from recbole_fair.report.sections.exposure import FEWEST_FOR_LORENZ, lorenz_figure
from recbole_fair.report.shares import Shares, main_shares, rule_shares
from recbole_fair.report.table import TextTable
from recbole_fair.report.two_runs import Match, Shift, match_blocks, match_entries
from recbole_fair.report.words import UNDEFINED, change, decimals, listed, number, p_value, signed
from recbole_fair.results import Results

MOST_GROUPS = 10
RUNS = "A", "B"
_LEAD = (
    "Each mean over users has a test, which pairs those who are in both runs. Its p is corrected for the "
    "number of tests."
)


def write_side_by_side(
    paths: Sequence[str | Path], output: str | Path, console: Console | None = None
) -> None:
    """Write one page that compares two results, and touch nothing else."""
    runs, folders = [Results.load(path) for path in paths], [folder_of(path) for path in paths]
    first, second = map(gather, runs)
    pairs = match_blocks(first, second)
    if not pairs:
        raise InputError(
            f"{paths[0]} and {paths[1]} have no model or data set in common. Give two runs of one question."
        )
    warnings = [f"{name} has not finished." for name, run in zip(RUNS, runs, strict=True) if not run.complete]
    for name, own, matched in zip(RUNS, (first, second), zip(*pairs, strict=True), strict=True):
        warnings += [f"Only {name} has {block.title}." for block in own if block not in matched]

    chapters, printed = [], list[TextTable]()
    for blocks in pairs:
        matches, title = match_entries(blocks, folders), " → ".join(dict.fromkeys(b.title for b in blocks))
        warnings += _differences(blocks, matches)
        leading = {c.key for block in blocks for panel in headline(block.columns) for c in panel.columns}
        judged, exposure = _rules_table(matches), _exposure(blocks, folders)
        metrics = [_shifts_table(match.name, "Metric", match.metrics) for match in matches]
        users = [
            _shifts_table(f"{match.name}: {shifts[0].column.title} by {label}", "Group", shifts)
            for match in matches
            for label, shifts in match.user_groups.items()
        ]
        sections = [
            Section("metrics", "Metrics", metrics, _LEAD),
            Section("rules", "Rules", judged),
            Section("exposure", "Exposure", exposure),
            Section("users", "User groups", users),
        ]
        chapters.append(Chapter(title, [], None, sections))
        printed += [
            _shifts_table(match.name, "Metric", [s for s in match.metrics if s.column.key in leading])
            for match in matches[:3]
        ]
        printed += judged + [item for item in exposure if isinstance(item, TextTable)][:1]

    sources = [f"{name}: {path}" for name, path in zip(RUNS, paths, strict=True)]
    document = Document("Two runs side by side", "; ".join(sources), warnings, chapters)
    write_text(Path(output), as_html(document, draw(document.figures)))
    if console is not None:
        terminal = Terminal(console)
        for line in [*sources, *warnings]:
            terminal.say(line, "bold" if line in sources else "yellow", gap=False)
        for table in printed:
            terminal.table(table)


def _differences(blocks: tuple[ResultBlock, ResultBlock], matches: list[Match]) -> list[str]:
    """What makes the numbers mean different things."""
    facts = {
        "length of the lists": [str(block.results.k) for block in blocks],
        "protocol": [block.protocol for block in blocks],
        "target": [block.target for block in blocks],
        "grouping of items": [block.item_groups or block.focus for block in blocks],
        "minority group": [block.minority * any(b.column("e_m") for b in blocks) for block in blocks],
        "grouping of users": [block.user_groups for block in blocks],
    }
    found = [
        f"The {name} differs: {a or 'none'} in A, {b or 'none'} in B."
        for name, (a, b) in facts.items()
        if a != b
    ]
    for run, block in enumerate(blocks):
        if alone := [e.name for e in block.entries if all(match.entries[run] is not e for match in matches)]:
            found.append(f"Only {RUNS[run]} has {listed(alone)}.")
    return found


def _shifts_table(title: str, subject: str, shifts: list[Shift]) -> TextTable:
    rows = []
    for shift in shifts:
        places, test, told = decimals([shift.before, shift.after]), shift.test, ""
        if test and test.sign:
            told = {1: "better", 0: "changed", -1: "worse"}[test.sign * shift.column.direction]
        moved = signed(shift.after - shift.before, places)
        moved += (
            f" ({change(shift.before, shift.after)})" if shift.before > 0 and not isnan(shift.after) else ""
        )
        values = number(shift.before, places), number(shift.after, places), moved
        rows.append([shift.label, *values, f"{p_value(test.adjusted_p)} {told}".strip() if test else ""])
    return TextTable(title, [subject, *RUNS, "Change", "p"], rows)


def _rules_table(matches: list[Match]) -> list[TextTable]:
    def cell(rule: RuleResult | None) -> str:
        if rule is None:
            return UNDEFINED
        return f"{rule.reached}{f' ({rule.group})' * (rule.groups > 1)}, {rule.status}"

    rows = [
        [
            label + f" ({match.name})" * (len(matches) > 1),
            *(cell(entry.rules.get(label)) for entry in match.entries),
        ]
        for match in matches
        for label in match.entries[0].rules | match.entries[1].rules
    ]
    return [TextTable("Rules", ["Rule", *RUNS], rows)] if rows else []


def _exposure(blocks: tuple[ResultBlock, ResultBlock], folders: Sequence[Path]) -> list[Item]:
    """Of the untouched lists: the main grouping, and that of each rule which both runs have."""
    mains = [main_shares(block) for block in blocks]
    first, second = ({s.label: s for s in rule_shares(*run)} for run in zip(blocks, folders, strict=True))
    pairs = [(first[label], second[label]) for label in first if label in second]
    pairs = [pair for pair in pairs if pair[0].measure == "exposure"]
    if mains[0] and mains[1] and len({block.focus or block.item_groups for block in blocks}) == 1:
        pairs = [(mains[0], mains[1]), *(pair for pair in pairs if not pair[0].has_groups_of(mains[0]))]
    return [item for pair in pairs for item in _movers(pair)]


def _movers(pair: tuple[Shares, Shares]) -> list[Item]:
    before, after = (dict(zip(s.names, s.values[s.first].tolist(), strict=True)) for s in pair)
    moves = {name: after.get(name, 0) - before.get(name, 0) for name in before | after}
    names = sorted(moves, key=lambda name: -abs(moves[name]))[:MOST_GROUPS]
    values = [[run.get(name, np.nan) for name in names] for run in (before, after)]
    rows = [
        [name, percent(a), percent(b), signed(100 * moves[name], 2)]
        for name, a, b in zip(names, *values, strict=True)
    ]
    notes = [f"Of {len(moves):,} groups, these {len(names)} moved most."] * (len(moves) > len(names))
    notes += [
        f"{count:,} are only in {run}."
        for run, other in zip(RUNS, (after, before), strict=True)
        if (count := len(moves) - len(other))
    ]
    title = "Exposure by group" + (pair[0].label and f": {pair[0].label}")
    items: list[Item] = [TextTable(title, ["Group", *RUNS, "Change in points"], rows, " ".join(notes))]
    if len(moves) >= FEWEST_FOR_LORENZ:
        looks = BASE_LOOK, Look.numbered(0)
        curves = [
            Series(run, *s.lorenz(s.first), look=look) for run, s, look in zip(RUNS, pair, looks, strict=True)
        ]
        items.append(lorenz_figure(curves, "groups"))
    return items
