"""How the user groups fare under each method: their means, the gap, and what the method did to it."""

from dataclasses import dataclass, field

import numpy as np

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.measures import gap_tests
from recbole_fair.measures.significance import ClusteredMeans, Difference
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.entries import Entry
from recbole_fair.report.per_user import Seeds, UserReader


@dataclass(eq=False)
class GapStanding:
    """One method, under one grouping and one metric. Changes are from the base, which itself has none.

    Attributes:
        means: (groups,) each group's mean.
        margins: (groups,) half the width of each mean's interval.
        users: (groups,) how many users each has.
        ends: the two groups whose difference is the gap.
        gap: the first of those less the second. It is negative if the base's gap is reversed.
        gap_change: the change of the gap's size, so that a negative one is always a smaller gap.
        reversal: if the gap is reversed, the change of the gap with its sign.
        changes: by group, the change of its mean.
        xi_uof: ξ-UOF, where it has a reference.
    """

    means: np.ndarray
    margins: np.ndarray
    users: np.ndarray
    ends: tuple[int, int]
    gap: Difference
    gap_change: Difference | None = None
    reversal: Difference | None = None
    changes: dict[int, Difference] = field(default_factory=dict)
    xi_uof: Difference | None = None

    @property
    def gap_moved(self) -> str:
        """What happened to the gap, in a word or three. Empty if nothing significant did."""
        size = self.gap_change.sign if self.gap_change else 0
        if self.reversal and self.reversal.sign:
            return {1: "reversed and grew", 0: "reversed", -1: "reversed and shrank"}[size]
        return {1: "widened", 0: "", -1: "narrowed"}[size]

    def moved(self, sign: int) -> list[int]:
        """The groups that rose (1) or fell (-1) significantly."""
        return [group for group, change in self.changes.items() if change.sign == sign]


@dataclass(eq=False)
class Breakdown:
    """One grouping of the users, under one metric.

    Of two groups, the gap is the one that the base serves better less the other, under every method. Of
    more, it is each method's best group less its worst.

    Attributes:
        grouping: the grouping's label.
        names: its groups' names.
        column: any facet of the metric.
        standings: for each method that has values in two groups or more.
    """

    grouping: str
    names: list[str]
    column: ResultColumn
    standings: dict[Entry, GapStanding] = field(default_factory=dict)

    def compared(self, means: np.ndarray) -> np.ndarray:
        """The indices of the groups that have `means` and a label. Users without one are no side of a gap."""
        return np.flatnonzero(~np.isnan(means) & (np.array(self.names) != UNLABELLED))

    @property
    def is_pair(self) -> bool:
        """Whether two groups are compared, and not more."""
        return all(len(self.compared(standing.means)) == 2 for standing in self.standings.values())


class GapTester:
    """Estimates and tests the gaps of one method after another.

    Args:
        block: the methods.
        reader: has read their files.
        kept: the per-user values of the methods that others are tested against.
    """

    def __init__(self, block: ResultBlock, reader: UserReader, kept: dict[Entry, Seeds]) -> None:
        self._block, self._reader, self._values = block, reader, dict(kept)
        self._kept = set(kept)
        self._means: dict[tuple[Entry, str, str, tuple[int, ...]], ClusteredMeans] = {}

    def turn_to(self, entry: Entry, seeds: Seeds) -> None:
        """Take up `entry` with its files `seeds`. The one before is forgotten, to save memory."""
        self._values = {other: self._values[other] for other in self._kept} | {entry: seeds}
        self._means = {key: means for key, means in self._means.items() if key[0] in self._kept}

    def add(self, breakdown: Breakdown, entry: Entry) -> None:
        """Give `entry`, which is the current method, its standing in `breakdown`."""
        if any(breakdown.column.per_user_key not in seed.metrics for seed in self._values[entry].values()):
            return
        base, ours = self._block.base, self._of(entry, breakdown)
        if len(among := breakdown.compared(ours.means)) < 2:
            return
        is_pair = len(among) == 2
        ends = (self._of(base, breakdown) if base and is_pair else ours).extremes(among)
        gap = ours.contrast(ours.weights(*ends)) if is_pair else ours.spread(among)
        standing = breakdown.standings[entry] = GapStanding(ours.means, ours.margins, ours.users, ends, gap)
        if (reference := self._reference(breakdown, [entry], tuple(entry.rows))) is not None:
            standing.xi_uof = gap_tests.xi_uof(ours, reference)
        if base and base is not entry and (seeds := entry.seeds_with(base)):
            after, before = self._of(entry, breakdown, seeds), self._of(base, breakdown, seeds)
            change = after - before
            standing.changes = {
                g: change.contrast(change.weights(g)) for g in np.flatnonzero(change.users).tolist()
            }
            signed = change.contrast(change.weights(*ends)) if is_pair else None
            if is_pair and after.means[ends[0]] >= after.means[ends[1]]:
                standing.gap_change = signed
            else:
                standing.gap_change = gap_tests.spread_change(after, before, breakdown.compared(change.means))
                standing.reversal = signed

    def change(
        self, breakdown: Breakdown, column: ResultColumn, entry: Entry, other: Entry
    ) -> Difference | None:
        """The gap `column` of `entry` less that of `other`, in `breakdown`. Gaps have no sign here."""
        standing, seeds = breakdown.standings[entry], entry.seeds_with(other)
        if not seeds:
            return None
        ours, theirs = self._of(entry, breakdown, seeds), self._of(other, breakdown, seeds)
        if column.facet == "xi_uof":
            reference = self._reference(breakdown, [entry, other], seeds)
            return None if reference is None else gap_tests.xi_uof_change(ours, theirs, reference)
        if other is self._block.base:
            return standing.gap_change
        return gap_tests.spread_change(ours, theirs, breakdown.compared(ours.means))

    def _reference(
        self, breakdown: Breakdown, entries: list[Entry], seeds: tuple[int, ...]
    ) -> ClusteredMeans | float | None:
        """What ξ-UOF measures against: a number from the settings, or else the base's advantaged users."""
        block, base = self._block, self._block.base
        column = block.facet(breakdown.column, "xi_uof")
        if breakdown.grouping != block.main_grouping or not column:
            return None
        if not all(len(entry.values(column)) for entry in entries):
            return None
        for key, value in block.results.settings.get("fair", {}).get("reference", {}).items():
            if key.lower() == column.per_user_key:
                return value
        # A checkpoint of another method, or one of several bases, has a reference whose users are not here.
        if [entry for entry in block.entries if entry.steps == ("base", "none", "none")] != [base]:
            return None
        return self._of(base, breakdown, seeds) if base and set(seeds) <= set(base.rows) else None

    def _of(self, entry: Entry, breakdown: Breakdown, seeds: tuple[int, ...] = ()) -> ClusteredMeans:
        """The groups' means under one method, over `seeds`: by default all of its own."""
        seeds, label, key = seeds or tuple(entry.rows), breakdown.grouping, breakdown.column.per_user_key
        files = [self._values[entry][seed] for seed in seeds]
        if (entry, label, key, seeds) not in self._means:
            values = np.concatenate([file.metrics[key] for file in files])
            self._means[entry, label, key, seeds] = self._reader.grouped(seeds, label).means(values)
        return self._means[entry, label, key, seeds]
