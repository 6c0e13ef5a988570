"""Two runs set side by side, as A and B. Their users, groups and rules may differ."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from recbole_fair.measures.share_intervals import ratio_without_each_fold
from recbole_fair.measures.significance import ClusteredMeans, Difference, GroupedLists, correct
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.changes import (
    Folded,
    RuleChange,
    Runs,
    folded_change,
    group_changes,
    rule_changes,
    sizes_of,
)
from recbole_fair.report.columns import ResultColumn, in_order
from recbole_fair.report.comparison import differences_by_seed
from recbole_fair.report.entries import Entry
from recbole_fair.report.folded_lists import FoldedLists
from recbole_fair.report.names import item_field
from recbole_fair.report.per_user import Seeds, UserIndex, UserReader
from recbole_fair.report.shares import Shares, main_shares, rule_shares

MOST_GROUPS = 10  # of a grouping, so many are tested and shown

Blocks = tuple[ResultBlock, ResultBlock]

# Blocks are matched by the first of these that singles one out in each run.
_ALIKE_IN = (
    ("dataset", "model", "target", "user_groups"),
    ("dataset", "model"),
    ("model",),
    ("dataset",),
    (),
)


@dataclass(frozen=True, eq=False)
class ValueChange:
    """One number in both runs.

    Attributes:
        label: what it is.
        column: the metric that it is a value of.
        before: its value in A, or NaN.
        after: its value in B, or NaN.
        test: of `after` less `before`, if one can be made.
    """

    label: str
    column: ResultColumn
    before: float
    after: float
    test: Difference | None


@dataclass(eq=False)
class MatchedMethod:
    """One method in both runs.

    Attributes:
        entries: the method in A and in B.
        runs: its lists in each.
        metrics: each metric that either run shows.
        user_groups: by grouping, each group's accuracy, and the gap if there are two groups.
        rules: the target and the rules of either run.
    """

    entries: tuple[Entry, Entry]
    runs: Runs
    metrics: list[ValueChange] = field(default_factory=list)
    user_groups: dict[str, list[ValueChange]] = field(default_factory=dict)
    rules: list[RuleChange] = field(default_factory=list)

    @property
    def tests(self) -> list[Difference | None]:
        """Those of its metrics, user groups and rules."""
        shifts = [*self.metrics, *(shift for shifts in self.user_groups.values() for shift in shifts)]
        return [*(shift.test for shift in shifts), *(rule.test for rule in self.rules)]

    @property
    def name(self) -> str:
        """The name of the method, or both if they differ."""
        return " → ".join(dict.fromkeys(entry.flagged_name for entry in self.entries))


@dataclass(frozen=True, eq=False)
class ExposureMoves:
    """One grouping's exposure in the untouched lists of both runs.

    Attributes:
        block: B's block, by which the groups are named.
        shares: A's and B's.
        tests: By name, of the groups that moved most.
    """

    block: ResultBlock
    shares: tuple[Shares, Shares]
    tests: dict[str, Difference | None] = field(default_factory=dict)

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
    def noun(self) -> str:
        """What one group is called, such as "brand"."""
        return item_field(self.block, self.shares[1].label)


def compare_runs(
    pairs: Sequence[Blocks], folders: Sequence[Path]
) -> list[tuple[Blocks, list[MatchedMethod], list[ExposureMoves]]]:
    """Each of the `pairs` of blocks, with its methods and its groups of items. `folders` are A's and B's.

    All tests are one family. So if nothing really changed, the chance that any is significant is under 5%.
    """
    found, tests = [], []
    for blocks in pairs:
        matches = match_entries(blocks, folders)
        moves = _exposure_moves(blocks, folders, matches)
        found.append((blocks, matches, moves))
        tests += [test for match in matches for test in match.tests]
        tests += [test for one in moves for test in one.tests.values()]
    correct(tests)
    return found


def _exposure_moves(
    blocks: Blocks, folders: Sequence[Path], matches: list[MatchedMethod]
) -> list[ExposureMoves]:
    """In the untouched lists: the main grouping, and that of each rule which both runs have."""
    main_a, main_b = map(main_shares, blocks)
    first, second = ({s.label: s for s in rule_shares(*run)} for run in zip(blocks, folders, strict=True))
    pairs: dict[str | None, tuple[Shares, Shares]] = {}
    if main_a and main_b and len({block.focus or block.item_groups for block in blocks}) == 1:
        pairs[None] = main_a, main_b
    for label in (label for label in first if label in second and first[label].measure == "exposure"):
        if not any(first[label].has_groups_of(earlier) for earlier, _ in pairs.values()):
            pairs[label] = first[label], second[label]

    found = []
    for rule, shares in pairs.items():
        moves = ExposureMoves(blocks[1], shares)
        for match in (match for match in matches if match.entries == (shares[0].first, shares[1].first)):
            largest = list(moves.changes)[:MOST_GROUPS]
            moves.tests.update(group_changes(match.runs, rule, largest, len(moves.changes)))
        found.append(moves)
    return found


def match_blocks(
    first: list[ResultBlock], second: list[ResultBlock]
) -> list[tuple[ResultBlock, ResultBlock]]:
    """Pairs of a block of run A (`first`) and one of run B (`second`), the most alike first."""
    pairs: dict[ResultBlock, ResultBlock] = {}
    for keys in _ALIKE_IN:
        left = [b for b in first if b not in pairs], [b for b in second if b not in pairs.values()]
        ours, theirs = (_singled_out(blocks, keys) for blocks in left)
        pairs |= {block: theirs[key] for key, block in ours.items() if key in theirs}
    return list(pairs.items())


def _singled_out(blocks: list[ResultBlock], names: Sequence[str]) -> dict[tuple, ResultBlock]:
    """The blocks that no other equals in the attributes `names`, by those values."""
    keys = [tuple(getattr(block, name) for name in names) for block in blocks]
    return {key: blocks[keys.index(key)] for key, count in Counter(keys).items() if count == 1}


def match_entries(blocks: tuple[ResultBlock, ResultBlock], folders: Sequence[Path]) -> list[MatchedMethod]:
    """The untouched lists, and each method that both ran. Their tests are not corrected yet."""
    first, second = blocks
    theirs = {(entry.steps, entry.variant): entry for entry in second.entries if entry is not second.base}
    pairs = [(first.base, second.base)]
    pairs += [(e, theirs.get((e.steps, e.variant))) for e in first.entries if e is not first.base]

    def lists_of(entry: Entry, run: int) -> list[FoldedLists]:
        return [FoldedLists(row, blocks[run].results, folders[run]) for row in entry.rows.values()]

    matches = [MatchedMethod((a, b), (lists_of(a, 0), lists_of(b, 1))) for a, b in pairs if a and b]

    index = UserIndex()
    readers = [UserReader(folder, block, index) for folder, block in zip(folders, blocks, strict=True)]
    columns = in_order({c.key: c for block in blocks for c in block.columns if c.shown}.values())
    for match in matches:
        files = [reader.read(entry.rows) for reader, entry in zip(readers, match.entries, strict=True)]
        _add_metrics(match, files, columns, same_sides=first.main_grouping == second.main_grouping)
        if all(files):
            _add_user_groups(match, files, blocks)
        match.rules = rule_changes(match.runs)
    return matches


def _grouped(files: list[Seeds], groups: list[list[np.ndarray]], count: int) -> GroupedLists:
    """A's groups, then B's. A user of both runs is paired with themself, and any other is not."""
    users = [file.owners.users for seeds in files for file in seeds.values()]
    return GroupedLists(
        users, [seed + run * count for run, seeds in enumerate(groups) for seed in seeds], 2 * count
    )


def _means(grouped: GroupedLists, files: list[Seeds], column: ResultColumn) -> ClusteredMeans:
    """The means of `column` in the groups of both runs' `files`."""
    return grouped.means(np.concatenate([file.of(column) for seeds in files for file in seeds.values()]))


def _test(means: ClusteredMeans, weights: np.ndarray) -> Difference | None:
    """The weighted sum of `means`, unless one of its groups has fewer than two users."""
    return means.contrast(weights) if np.all(means.users[weights != 0] > 1) else None


def _add_metrics(
    match: MatchedMethod, files: list[Seeds], columns: list[ResultColumn], same_sides: bool
) -> None:
    """Add each of `columns` to `match`. Facets need the `same_sides` in both runs."""
    before, after = match.entries
    everyone = [[np.zeros_like(file.owners.users) for file in seeds.values()] for seeds in files]
    grouped = _grouped(files, everyone, 1) if all(files) else None
    for column in (column for column in columns if same_sides or not column.facet):
        in_files = all(column.per_user_key in file.metrics for seeds in files for file in seeds.values())
        if grouped and in_files and not column.is_gap:
            test = _test(_means(grouped, files, column), np.array([-1.0, 1]))
        else:
            test = _test_by_folds(match.runs, column)
        if test and len(before.seeds_with(after)) > 1:
            test.by_seed = differences_by_seed(after, before, column)
        match.metrics.append(ValueChange(column.title, column, before.mean(column), after.mean(column), test))


def _test_by_folds(runs: Runs, column: ResultColumn) -> Difference | None:
    """The test of a metric that has no value for each list, or whose values were not kept."""

    def folded(lists: FoldedLists) -> Folded | None:
        value, row = lists.row.metrics.get(column.key), lists.row
        if value is not None and column.key in row.resampled:
            return value, np.array(row.resampled[column.key], dtype=float)
        if value is not None and column.key == f"clicks@{lists.results.k}" and row.tallies and lists.tallies:
            clicks, counts = lists.tallies.clicks, lists.tallies.lists
            return (value, ratio_without_each_fold(clicks[:, None], counts)[:, 0]) if len(clicks) else None
        return None

    found = [[folded(lists) for lists in seeds] for seeds in runs]
    if not (all(found[0]) and all(found[1])):
        return None
    before, after = ([one for one in seeds if one] for seeds in found)
    return folded_change(before, after, sizes_of(runs))


def _add_user_groups(
    match: MatchedMethod, files: list[Seeds], blocks: tuple[ResultBlock, ResultBlock]
) -> None:
    """Add each grouping that both runs have, under the first metric by which both compare users."""
    first, second = blocks
    shared = [
        c for c in first.user_metrics if c.per_user_key in {o.per_user_key for o in second.user_metrics}
    ]
    for label in (label for label in first.groupings if label in second.groupings and shared):
        column = replace(shared[0], facet="", direction=1)
        names = list(dict.fromkeys(first.groupings[label] + second.groupings[label]))
        places = [np.array([names.index(name) for name in block.groupings[label]]) for block in blocks]
        groups = [
            [at[f.owners.groups[label]] for f in seeds.values()]
            for at, seeds in zip(places, files, strict=True)
        ]
        means, count = _means(_grouped(files, groups, len(names)), files, column), len(names)
        before, after = means.means.reshape(2, count)
        shifts = match.user_groups[label] = [
            ValueChange(name, column, before[g], after[g], _test(means, means.weights(count + g, g)))
            for g, name in enumerate(names)
        ]
        if count == 2:
            high, low = means.extremes(np.arange(2))
            weights = means.weights(2 + high, 2 + low) - means.weights(high, low)
            gaps = before[high] - before[low], after[high] - after[low]
            title = f"Gap ({names[high]} − {names[low]})"
            shifts.append(ValueChange(title, replace(column, direction=0), *gaps, _test(means, weights)))
