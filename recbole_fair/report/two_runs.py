"""Two runs set side by side, as A and B. Their users, groups and rules may differ."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from recbole_fair.measures.significance import ClusteredMeans, Difference, GroupedLists, correct
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn, in_order
from recbole_fair.report.comparison import differences_by_seed
from recbole_fair.report.entries import Entry
from recbole_fair.report.per_user import Seeds, UserIndex, UserReader

# Blocks are matched by the first of these that singles one out in each run.
_ALIKE_IN = (
    ("dataset", "model", "target", "user_groups"),
    ("dataset", "model"),
    ("model",),
    ("dataset",),
    (),
)


@dataclass(frozen=True, eq=False)
class Shift:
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
class Match:
    """One method in both runs.

    Attributes:
        entries: the method in A and in B.
        metrics: each metric that either run shows.
        user_groups: by grouping, each group's accuracy, and the gap if there are two groups.
    """

    entries: tuple[Entry, Entry]
    metrics: list[Shift] = field(default_factory=list)
    user_groups: dict[str, list[Shift]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The name of the method, or both if they differ."""
        return " → ".join(dict.fromkeys(entry.flagged_name for entry in self.entries))


def match_blocks(
    first: list[ResultBlock], second: list[ResultBlock]
) -> list[tuple[ResultBlock, ResultBlock]]:
    pairs: dict[ResultBlock, ResultBlock] = {}
    for names in _ALIKE_IN:
        left = [b for b in first if b not in pairs], [b for b in second if b not in pairs.values()]
        ours, theirs = (_singled_out(blocks, names) for blocks in left)
        pairs |= {block: theirs[key] for key, block in ours.items() if key in theirs}
    return list(pairs.items())


def _singled_out(blocks: list[ResultBlock], names: Sequence[str]) -> dict[tuple, ResultBlock]:
    """The blocks that no other equals in the attributes `names`, by those values."""
    keys = [tuple(getattr(block, name) for name in names) for block in blocks]
    return {key: blocks[keys.index(key)] for key, count in Counter(keys).items() if count == 1}


def match_entries(blocks: tuple[ResultBlock, ResultBlock], folders: Sequence[Path]) -> list[Match]:
    """The untouched lists, and each method that both ran. All their tests are one family."""
    first, second = blocks
    theirs = {(entry.steps, entry.variant): entry for entry in second.entries if entry is not second.base}
    pairs = [(first.base, second.base)]
    pairs += [(e, theirs.get((e.steps, e.variant))) for e in first.entries if e is not first.base]
    matches = [Match((ours, other)) for ours, other in pairs if ours and other]

    index = UserIndex()
    readers = [UserReader(folder, block, index) for folder, block in zip(folders, blocks, strict=True)]
    columns = in_order({c.key: c for block in blocks for c in block.columns if c.shown}.values())
    for match in matches:
        files = [reader.read(entry.rows) for reader, entry in zip(readers, match.entries, strict=True)]
        _add_metrics(match, files, columns, same_sides=first.main_grouping == second.main_grouping)
        _add_user_groups(match, files, blocks)
    shifts = (shift for m in matches for shifts in [m.metrics, *m.user_groups.values()] for shift in shifts)
    correct(shift.test for shift in shifts if shift.test)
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


def _add_metrics(match: Match, files: list[Seeds], columns: list[ResultColumn], same_sides: bool) -> None:
    """Add each of `columns` to `match`. Facets need the `same_sides` in both runs."""
    before, after = match.entries
    grouped = _grouped(files, [[np.zeros_like(f.owners.users) for f in seeds.values()] for seeds in files], 1)
    for column in (column for column in columns if same_sides or not column.facet):
        has_values = not column.is_gap and column.per_user_key in next(iter(files[0].values())).metrics
        test = _test(_means(grouped, files, column), np.array([-1.0, 1])) if has_values else None
        if test and len(before.seeds_with(after)) > 1:
            test.by_seed = differences_by_seed(after, before, column)
        match.metrics.append(Shift(column.title, column, before.mean(column), after.mean(column), test))


def _add_user_groups(match: Match, files: list[Seeds], blocks: tuple[ResultBlock, ResultBlock]) -> None:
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
            Shift(name, column, before[g], after[g], _test(means, means.weights(count + g, g)))
            for g, name in enumerate(names)
        ]
        if count == 2:
            high, low = means.extremes(np.arange(2))
            weights = means.weights(2 + high, 2 + low) - means.weights(high, low)
            gaps = before[high] - before[low], after[high] - after[low]
            title = f"Gap ({names[high]} − {names[low]})"
            shifts.append(Shift(title, replace(column, direction=0), *gaps, _test(means, weights)))
