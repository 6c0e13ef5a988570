"""The page and the terminal output that set two runs side by side."""

from collections.abc import Sequence
from math import isnan
from pathlib import Path

import numpy as np
from rich.console import Console

from recbole_fair.core.verdicts import RuleResult, percent
from recbole_fair.errors import InputError
from recbole_fair.files.writing.safely import write_text
from recbole_fair.measures.significance import Difference
from recbole_fair.report import names
from recbole_fair.report.blocks import ResultBlock, gather
from recbole_fair.report.columns import headline
from recbole_fair.report.document import Chapter, Document, Item, Section
from recbole_fair.report.figure import BASE_LOOK, GUIDE_LOOK, Axis, Figure, Look, Series, side_by_side
from recbole_fair.report.findings.changes import MOST_TOLD, in_points, outcome_of, under, what_changed
from recbole_fair.report.formats import drawing
from recbole_fair.report.formats.page import as_html
from recbole_fair.report.formats.terminal import Terminal
from recbole_fair.report.per_user import folder_of
from recbole_fair.report.sections.exposure import FEWEST_FOR_LORENZ, lorenz_figure
from recbole_fair.report.table import Cell, TextTable, Tone
from recbole_fair.report.two_runs import (
    MOST_GROUPS,
    Blocks,
    ExposureMoves,
    MatchedMethod,
    ValueChange,
    compare_runs,
    match_blocks,
)
from recbole_fair.report.words import change, decimals, listed, noise, number, p_value, shortened, signed
from recbole_fair.results import Results

RUNS = "A", "B"
LOOKS = BASE_LOOK, Look.numbered(0)
_SHIFT_HEADER = *RUNS, "Change", "Verdict", "p"
_LEAD = (
    "The tests pair the users who are in both runs, and are corrected for the number of tests on this page. "
    "Coverage and inequality depend on the number of lists, so they are not tested if the runs differ much "
    "in size."
)


def write_side_by_side(
    paths: Sequence[str | Path], output: str | Path, console: Console | None = None
) -> None:
    """Write one page that compares two results, and touch nothing else.

    Args:
        paths: A's and B's results.json, or the folders that hold them.
        output: The page.
        console: If given, what changed and the chief tables are printed there too.
    """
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
    chapters, printed = [], []
    for blocks, matches, moves in compare_runs(pairs, folders):
        warnings += _differences(blocks, matches)
        chapter, tables = _chapter(blocks, matches, moves)
        chapters.append(chapter)
        printed.append(tables)

    sources = " ".join(f"{name} is {path}." for name, path in zip(RUNS, map(folder_of, paths), strict=True))
    document = Document("What changed from A to B", sources, warnings, chapters)
    write_text(Path(output), as_html(document, drawing.draw(document.figures)))
    if console is not None:
        terminal = Terminal(console)
        terminal.say(sources, "dim", gap=False)
        for warning in warnings:
            terminal.say(warning, "yellow", gap=False)
        for chapter, tables in zip(chapters, printed, strict=True):
            terminal.answer(chapter.title, chapter.answer)
            for table in tables:
                terminal.table(table)


def _chapter(
    blocks: Blocks, matches: list[MatchedMethod], moves: list[ExposureMoves]
) -> tuple[Chapter, list[TextTable]]:
    """The page's part on `blocks`, and the tables that the terminal shows of it."""
    judged = _rules_table(blocks[1], matches)
    figures = [_moves_figure(one) for one in moves if len(one.changes) > 2][:1]
    figures = figures or _changes_figure(matches)
    users = [
        _users_table(match, label, shifts) for match in matches for label, shifts in match.user_groups.items()
    ]
    metrics = [_metrics_table(blocks[1], under(match, matches), match.metrics) for match in matches]
    sections = [
        Section("rules", "Rules", judged),
        Section("metrics", "Metrics", metrics, _LEAD),
        Section("exposure", "Exposure", [item for one in moves for item in _moves_in_detail(one)]),
        Section("users", "User groups", users),
    ]
    title = " → ".join(dict.fromkeys(names.title(block) for block in blocks))
    answer = what_changed(blocks[1], matches, moves)
    leading = {c.key for block in blocks for panel in headline(block.columns) for c in panel.columns}
    printed = [
        _metrics_table(
            blocks[1], under(match, matches), [s for s in match.metrics if s.column.key in leading]
        )
        for match in matches[:MOST_TOLD]
    ]
    printed += [*judged, *map(_moves_table, moves[:1])]
    return Chapter(title, answer, figures[0] if figures else None, sections, answer[0]), printed


def _differences(blocks: Blocks, matches: list[MatchedMethod]) -> list[str]:
    """What makes the numbers mean different things."""
    facts = {
        "length of the lists": [str(block.results.k) for block in blocks],
        "protocol": [block.protocol for block in blocks],
        "target": [block.target for block in blocks],
        "grouping of items": [block.item_groups or block.focus for block in blocks],
        "grouping of users": [block.user_groups for block in blocks],
    }
    if all(logs := [block.results.log for block in blocks]):
        facts["filter"] = [
            "; ".join(f"{k}={','.join(v)}" for k, v in log.where.items()) for log in logs if log
        ]
    facts["weighting"] = [
        str(block.results.settings.get("fair", {}).get("weighting", "log")) for block in blocks
    ]
    if any(block.column("e_m") for block in blocks):
        facts["minority group"] = [block.minority for block in blocks]
    found = [
        f"The {name} differs: {a or 'none'} in A, {b or 'none'} in B."
        for name, (a, b) in facts.items()
        if a != b
    ]
    for run, block in enumerate(blocks):
        if alone := [e.name for e in block.entries if all(match.entries[run] is not e for match in matches)]:
            found.append(f"Only {RUNS[run]} has {listed(alone)}.")
    return found


def _metrics_table(block: ResultBlock, whose: str, shifts: list[ValueChange]) -> TextTable:
    """A row for each metric in `shifts`. `whose` names the method, if there are several."""
    rows = [[names.capitalised(names.metric(block, shift.column)), *_cells(shift)] for shift in shifts]
    return TextTable(f"Metrics{whose}", ["Metric", *_SHIFT_HEADER], rows).without_empty_columns()


def _users_table(match: MatchedMethod, grouping: str, shifts: list[ValueChange]) -> TextTable:
    """The accuracy of each group of users in `grouping`, under the method `match`."""
    rows = [[names.user_group_label(grouping, shift.label), *_cells(shift)] for shift in shifts]
    title = f"{match.name}: {shifts[0].column.title} by {names.user_grouping(grouping)}"
    return TextTable(title, ["Group", *_SHIFT_HEADER], rows).without_empty_columns()


def _cells(shift: ValueChange) -> list[str | Cell]:
    """What stands under `_SHIFT_HEADER` for one number."""
    tones: dict[str, Tone] = {"worse": "bad", "better": "good"}
    places, outcome = decimals([shift.before, shift.after]), outcome_of(shift)
    moved = signed(shift.after - shift.before, places)
    if shift.before > 0 and not isnan(shift.after):
        moved += f" ({change(shift.before, shift.after)})"
    verdict = Cell(outcome, tone=tones[outcome]) if outcome in tones else _tested(shift.test)
    p = p_value(shift.test.adjusted_p) if shift.test else ""
    return [number(shift.before, places), number(shift.after, places), moved, verdict, p]


def _changes_figure(matches: list[MatchedMethod]) -> list[Figure]:
    """The relative change of each tested metric of the first method, if there is any."""
    tested = [(s, s.test) for match in matches[:1] for s in match.metrics if s.test and s.before > 0]
    if not tested:
        return []
    changes = np.array([shift.after / shift.before - 1 for shift, _ in tested])
    margins = np.array([test.margin / shift.before for shift, test in tested])
    dots = Series("", changes, range(len(tested)), "dots", LOOKS[1], changes - margins, changes + margins)
    return [
        Figure(
            "changes",
            f"Changes from A to B{under(matches[0], matches)}",
            "The lines are 95% intervals, not corrected for the number of tests.",
            Axis("Change", percent=True),
            Axis(labels=[shift.label for shift, _ in tested]),
            [dots, Series("", [0], kind="guide", look=GUIDE_LOOK)],
        )
    ]


def _rules_table(block: ResultBlock, matches: list[MatchedMethod]) -> list[TextTable]:
    """A row for each rule of either run, with both verdicts and the change."""

    def cell(rule: RuleResult | None, asked: bool) -> Cell:
        if rule is None:
            return Cell("cannot be checked")
        worst = f" ({rule.group})" if rule.groups > 1 else ""
        text = f"{rule.reached}{worst}, {rule.status}{'' if asked else ' (not its rule)'}"
        return Cell(text, tone="good" if rule.met else "bad")

    rows: list[list[str | Cell]] = []
    for match in matches:
        for rule in match.rules:
            moved = in_points(rule.values[1] - rule.values[0], rule.test)
            rows.append(
                [
                    names.rule_in_words(block, rule.label) + under(match, matches),
                    *map(cell, rule.verdicts, rule.asked),
                    f"{moved} ({rule.group})" if rule.group else moved,
                    _tested(rule.test),
                ]
            )
    rules, notes = [rule for match in matches for rule in match.rules], []
    if any(rule.group for rule in rules):
        notes.append("Each run shows its own worst group. The change is that of the group named beside it.")
    if any(None in rule.verdicts for rule in rules):
        notes.append("Where a rule cannot be checked, that run stored too little. Repeat it with the rule.")
    header = ["Rule", *RUNS, "Change in points", "Verdict"]
    return [TextTable("Rules", header, rows, " ".join(notes))] if rows else []


def _tested(test: Difference | None) -> str:
    """Whether the change that `test` is about is beyond the noise."""
    return noise(test) if test else "not tested"


def _moves_table(moves: ExposureMoves) -> TextTable:
    """The groups whose exposure moved most, with their share in each run and the test of the change."""
    rows = [
        [
            names.item_group_label(moves.block, name),
            *(percent(run.get(name, np.nan)) for run in moves.by_run),
            in_points(moved, moves.tests.get(name)),
            _tested(moves.tests.get(name)),
        ]
        for name, moved in list(moves.changes.items())[:MOST_GROUPS]
    ]
    notes = []
    if len(moves.changes) > len(rows):
        notes.append(f"Of {len(moves.changes):,} {names.plural(moves.noun)}, these {len(rows)} moved most.")
    for run, other in zip(RUNS, reversed(moves.by_run), strict=True):
        if count := len(moves.changes) - len(other):
            notes.append(f"{count:,} {'is' if count == 1 else 'are'} only in {run}.")
    header = [names.capitalised(moves.noun), *RUNS, "Change in points", "Verdict"]
    return TextTable(f"Exposure by {moves.noun}", header, rows, " ".join(notes)).without_empty_columns()


def _moves_figure(moves: ExposureMoves) -> Figure:
    """The groups whose exposure moved most, with a dot for each run."""
    groups = list(moves.changes)[:MOST_GROUPS]
    dots = [
        Series(
            run, [shares.get(name, 0) for name in groups], side_by_side(len(groups), place, 2), "dots", look
        )
        for place, (run, shares, look) in enumerate(zip(RUNS, moves.by_run, LOOKS, strict=True))
    ]
    return Figure(
        "moves",
        f"The {names.plural(moves.noun)} that moved most",
        "The further apart its two marks are, the more a share changed.",
        Axis("Share of exposure", percent=True, from_zero=True),
        Axis(labels=[shortened(names.item_group_label(moves.block, name)) for name in groups]),
        dots,
    )


def _moves_in_detail(moves: ExposureMoves) -> list[Item]:
    """The table of the groups that moved and, if there are many groups, both runs' Lorenz curves."""
    items: list[Item] = [_moves_table(moves)]
    if len(moves.changes) >= FEWEST_FOR_LORENZ:
        curves = [
            Series(run, *shares.lorenz(shares.first), look=look)
            for run, shares, look in zip(RUNS, moves.shares, LOOKS, strict=True)
        ]
        items.append(lorenz_figure(curves, names.plural(moves.noun)))
    return items
