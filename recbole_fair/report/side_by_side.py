"""The page and the terminal output that set two runs side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isnan
from pathlib import Path

import numpy as np
from rich.console import Console

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.core.verdicts import RuleResult, percent
from recbole_fair.errors import InputError
from recbole_fair.files.writing.safely import write_text
from recbole_fair.report import names
from recbole_fair.report.blocks import ResultBlock, gather
from recbole_fair.report.columns import headline
from recbole_fair.report.document import Chapter, Document, Item, Section
from recbole_fair.report.figure import BASE_LOOK, GUIDE_LOOK, Axis, Figure, Look, Series, side_by_side
from recbole_fair.report.formats.drawing import draw
from recbole_fair.report.formats.page import as_html
from recbole_fair.report.formats.terminal import Terminal
from recbole_fair.report.per_user import folder_of
from recbole_fair.report.sections.exposure import FEWEST_FOR_LORENZ, lorenz_figure
from recbole_fair.report.shares import Shares, main_shares, rule_shares
from recbole_fair.report.table import Cell, TextTable
from recbole_fair.report.two_runs import Match, Shift, match_blocks, match_entries
from recbole_fair.report.words import UNDEFINED, change, decimals, listed, number, p_value, shortened, signed
from recbole_fair.results import Results

MOST_GROUPS, MOST_TOLD = 10, 3  # in a table or figure, and in the opening sentences
RUNS = "A", "B"
LOOKS = BASE_LOOK, Look.numbered(0)
_LEAD = (
    "Each mean over users has a test, which pairs those who are in both runs. Its p is corrected for the "
    "number of tests."
)
_JUDGED = {"better": ", which is better", "worse": ", which is worse", "changed": ""}

Blocks = tuple[ResultBlock, ResultBlock]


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
    for blocks in pairs:
        matches = match_entries(blocks, folders)
        warnings += _differences(blocks, matches)
        chapter, tables = _chapter(blocks, matches, _moves(blocks, folders))
        chapters.append(chapter)
        printed.append(tables)

    sources = " ".join(f"{name} is {path}." for name, path in zip(RUNS, map(folder_of, paths), strict=True))
    document = Document("What changed from A to B", sources, warnings, chapters)
    write_text(Path(output), as_html(document, draw(document.figures)))
    if console is not None:
        terminal = Terminal(console)
        terminal.say(sources, "dim", gap=False)
        for warning in warnings:
            terminal.say(warning, "yellow", gap=False)
        for chapter, tables in zip(chapters, printed, strict=True):
            terminal.answer(chapter.title, chapter.answer)
            for table in tables:
                terminal.table(table)


@dataclass(frozen=True, eq=False)
class ExposureMoves:
    """One grouping's exposure in the untouched lists of both runs.

    Attributes:
        block: B's block, by which the groups are named.
        shares: A's and B's.
    """

    block: ResultBlock
    shares: tuple[Shares, Shares]

    @cached_property
    def by_run(self) -> list[dict[str, float]]:
        """For A and for B, each group's share."""
        return [dict(zip(one.names, one.values[one.first].tolist(), strict=True)) for one in self.shares]

    @cached_property
    def changes(self) -> dict[str, float]:
        """B less A for each group of either run, the largest change first."""
        before, after = self.by_run
        changes = {name: after.get(name, 0) - before.get(name, 0) for name in before | after}
        return dict(sorted(changes.items(), key=lambda one: -round(abs(one[1]), 12)))

    @property
    def field(self) -> str:
        """What one group is called, such as "brand"."""
        return names.item_field(self.block, self.shares[1].label)


def _chapter(
    blocks: Blocks, matches: list[Match], moves: list[ExposureMoves]
) -> tuple[Chapter, list[TextTable]]:
    """The page's part on `blocks`, and the tables that the terminal shows of it."""
    judged = _rules_table(matches)
    figures = [_moves_figure(one) for one in moves if len(one.changes) > 2][:1] or _changes_figure(matches)
    users = [
        _shifts_table(
            f"{match.name}: {shifts[0].column.title} by {names.user_grouping(label)}", shifts, label
        )
        for match in matches
        for label, shifts in match.user_groups.items()
    ]
    sections = [
        Section("rules", "Rules", judged),
        Section("metrics", "Metrics", [_shifts_table(match.name, match.metrics) for match in matches], _LEAD),
        Section("exposure", "Exposure", [item for one in moves for item in _moves_in_detail(one)]),
        Section("users", "User groups", users),
    ]
    title = " → ".join(dict.fromkeys(names.title(block) for block in blocks))
    answer = [
        *_rules_told(matches),
        *_metrics_told(blocks, matches),
        *(_moves_told(moves[0]) if moves else []),
    ]
    leading = {c.key for block in blocks for panel in headline(block.columns) for c in panel.columns}
    printed = [
        _shifts_table(match.name, [shift for shift in match.metrics if shift.column.key in leading])
        for match in matches[:MOST_TOLD]
    ]
    printed += [*judged, *map(_moves_table, moves[:1])]
    return Chapter(title, answer, figures[0] if figures else None, sections), printed


def _differences(blocks: Blocks, matches: list[Match]) -> list[str]:
    """What makes the numbers mean different things."""
    facts = {
        "length of the lists": [str(block.results.k) for block in blocks],
        "protocol": [block.protocol for block in blocks],
        "target": [block.target for block in blocks],
        "grouping of items": [block.item_groups or block.focus for block in blocks],
        "grouping of users": [block.user_groups for block in blocks],
    }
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


def _under(match: Match, matches: list[Match]) -> str:
    """Whose lists a sentence is about, where there are several."""
    return f" under {match.name}" if len(matches) > 1 else ""


def _rules_told(matches: list[Match]) -> list[str]:
    """The verdicts of the rules that both runs have, those that changed first."""
    changed, kept = [], []
    for match in matches:
        before, after = (entry.rules for entry in match.entries)
        for label in (label for label in after if label in before):
            a, b, subject = before[label], after[label], f"“{label}”{_under(match, matches)}"
            if a.met != b.met:
                changed.append(f"{subject} was {a.status} in A, and is {b.status} in B.")
            elif not b.met and (match.entries[1].aims or len(matches) == 1):
                kept.append(f"{subject} is missed in both: {_verdict(a)} in A, and {_verdict(b)} in B.")
    if not changed and not kept and any(entry.rules for match in matches for entry in match.entries):
        return ["No rule that both runs have changed its verdict."]
    return [*changed, *kept][:MOST_TOLD]


def _verdict(rule: RuleResult) -> str:
    return f"by {rule.groups_missed:,} of {rule.groups:,}" if rule.groups > 1 else f"at {rule.reached}"


def _metrics_told(blocks: Blocks, matches: list[Match]) -> list[str]:
    """What changed beyond the noise, accuracy first, and then whether the rest stayed within it."""
    tested = [(match, shift) for match in matches for shift in match.metrics if shift.test]
    moved = [(match, shift) for match, shift in tested if shift.test and shift.test.sign]
    moved.sort(key=lambda one: (bool(one[1].column.facet), not one[1].column.accuracy))
    sentences = []
    for match, shift in moved[:MOST_TOLD]:
        places, verb = decimals([shift.before, shift.after]), "rose" if shift.after > shift.before else "fell"
        sentences.append(
            f"{names.capitalised(names.metric(blocks[1], shift.column))}{_under(match, matches)} {verb} from "
            f"{number(shift.before, places)} to {number(shift.after, places)} "
            f"({change(shift.before, shift.after)}){_JUDGED[_outcome(shift)]}."
        )
    if len(moved) > MOST_TOLD:
        sentences.append(f"{len(moved) - MOST_TOLD} more of the {len(tested)} tested numbers changed too.")
    elif len(moved) < len(tested):
        sentences.append(f"No {'other ' if moved else ''}tested metric changed by more than the noise.")
    return [" ".join(sentences)] if sentences else []


def _moves_told(moves: ExposureMoves) -> list[str]:
    """The group that gained most exposure, and the one that lost most."""
    told = []
    for verb, sign in ("gained", 1), ("lost", -1):
        moved = [name for name, by in moves.changes.items() if sign * by > 0 and name != UNLABELLED]
        if moved:
            before, after = (percent(run.get(moved[0], 0)) for run in moves.by_run)
            told.append(
                f"{names.item_group(moves.block, moved[0])} {verb} the most exposure ({before} to {after})"
            )
    return [names.capitalised(", and ".join(told)) + "."] if told else []


def _outcome(shift: Shift) -> str:
    """Empty unless the change is significant."""
    if not (shift.test and shift.test.sign):
        return ""
    return {1: "better", 0: "changed", -1: "worse"}[shift.test.sign * shift.column.direction]


def _shifts_table(title: str, shifts: list[Shift], grouping: str = "") -> TextTable:
    """Of metrics or, given their `grouping`, of user groups."""
    rows: list[list[str | Cell]] = []
    for shift in shifts:
        places, outcome = decimals([shift.before, shift.after]), _outcome(shift)
        moved = signed(shift.after - shift.before, places)
        if shift.before > 0 and not isnan(shift.after):
            moved += f" ({change(shift.before, shift.after)})"
        p = f"{p_value(shift.test.adjusted_p)} {outcome}".strip() if shift.test else ""
        tested = Cell(p, tone="bad" if outcome == "worse" else "good" if outcome == "better" else "")
        label = names.user_group_label(grouping, shift.label) if grouping else shift.label
        rows.append([label, number(shift.before, places), number(shift.after, places), moved, tested])
    return TextTable(title, ["Group" if grouping else "Metric", *RUNS, "Change", "p"], rows)


def _changes_figure(matches: list[Match]) -> list[Figure]:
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
            f"Changes from A to B{_under(matches[0], matches)}",
            "The lines are 95% intervals, not corrected for the number of tests.",
            Axis("Change", percent=True),
            Axis(labels=[shift.label for shift, _ in tested]),
            [dots, Series("", [0], kind="guide", look=GUIDE_LOOK)],
        )
    ]


def _rules_table(matches: list[Match]) -> list[TextTable]:
    def cell(rule: RuleResult | None) -> Cell:
        if rule is None:
            return Cell(UNDEFINED)
        worst = f" ({rule.group})" if rule.groups > 1 else ""
        return Cell(f"{rule.reached}{worst}, {rule.status}", tone="good" if rule.met else "bad")

    rows: list[list[str | Cell]] = [
        [label + _under(match, matches), *(cell(entry.rules.get(label)) for entry in match.entries)]
        for match in matches
        for label in match.entries[0].rules | match.entries[1].rules
    ]
    return [TextTable("Rules", ["Rule", *RUNS], rows)] if rows else []


def _moves(blocks: Blocks, folders: Sequence[Path]) -> list[ExposureMoves]:
    """The main grouping, and that of each rule which both runs have."""
    mains = [main_shares(block) for block in blocks]
    first, second = ({s.label: s for s in rule_shares(*run)} for run in zip(blocks, folders, strict=True))
    pairs = [(first[label], second[label]) for label in first if label in second]
    pairs = [pair for pair in pairs if pair[0].measure == "exposure"]
    if mains[0] and mains[1] and len({block.focus or block.item_groups for block in blocks}) == 1:
        pairs = [(mains[0], mains[1]), *(pair for pair in pairs if not pair[0].has_groups_of(mains[0]))]
    return [ExposureMoves(blocks[1], pair) for pair in pairs]


def _moves_table(moves: ExposureMoves) -> TextTable:
    rows = [
        [
            names.item_group_label(moves.block, name),
            *(percent(run.get(name, np.nan)) for run in moves.by_run),
            signed(100 * moved, 2),
        ]
        for name, moved in list(moves.changes.items())[:MOST_GROUPS]
    ]
    notes = []
    if len(moves.changes) > len(rows):
        notes.append(f"Of {len(moves.changes):,} {names.plural(moves.field)}, these {len(rows)} moved most.")
    for run, other in zip(RUNS, reversed(moves.by_run), strict=True):
        if count := len(moves.changes) - len(other):
            notes.append(f"{count:,} {'is' if count == 1 else 'are'} only in {run}.")
    header = [names.capitalised(moves.field), *RUNS, "Change in points"]
    return TextTable(f"Exposure by {moves.field}", header, rows, " ".join(notes))


def _moves_figure(moves: ExposureMoves) -> Figure:
    groups = list(moves.changes)[:MOST_GROUPS]
    dots = [
        Series(
            run, [shares.get(name, 0) for name in groups], side_by_side(len(groups), place, 2), "dots", look
        )
        for place, (run, shares, look) in enumerate(zip(RUNS, moves.by_run, LOOKS, strict=True))
    ]
    return Figure(
        "moves",
        f"The {names.plural(moves.field)} that moved most",
        "",
        Axis("Share of exposure", percent=True, from_zero=True),
        Axis(labels=[shortened(names.item_group_label(moves.block, name)) for name in groups]),
        dots,
    )


def _moves_in_detail(moves: ExposureMoves) -> list[Item]:
    items: list[Item] = [_moves_table(moves)]
    if len(moves.changes) >= FEWEST_FOR_LORENZ:
        curves = [
            Series(run, *shares.lorenz(shares.first), look=look)
            for run, shares, look in zip(RUNS, moves.shares, LOOKS, strict=True)
        ]
        items.append(lorenz_figure(curves, names.plural(moves.field)))
    return items
