"""How the user groups fare under each method: their means, the gap, and what the method did to it."""

from dataclasses import dataclass, field

import numpy as np

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.measures import gap_tests
from recbole_fair.measures.gap_tests import GroupedLists, Means
from recbole_fair.measures.significance import Difference
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.entries import Entry
from recbole_fair.report.per_user import Seeds


@dataclass(eq=False)
class GapStanding:
    """One method, under one grouping and one metric. Changes are from the base, and None for the base."""

    means: np.ndarray
    margins: np.ndarray
    users: np.ndarray
    ends: tuple[int, int]  # the gap is the first group less the second
    gap: Difference
    gap_change: Difference | None = None
    changes: dict[int, Difference] = field(default_factory=dict)  # by group
    xi_uof: Difference | None = None

    @property
    def gap_moved(self) -> str:
        if not (self.gap_change and self.gap_change.sign):
            return ""
        return "widened" if self.gap_change.sign > 0 else "narrowed" if self.gap.mean >= 0 else "reversed"

    def moved(self, sign: int) -> list[int]:
        """The groups that rose (1) or fell (-1) significantly."""
        return [group for group, change in self.changes.items() if change.sign == sign]


@dataclass(eq=False)
class Breakdown:
    """One grouping of the users, under one metric.

    Of two groups, the gap is the one that the base serves better less the other, under every method. Of
    more, it is each method's best group less its worst.
    """

    grouping: str
    names: list[str]
    column: ResultColumn  # any facet of the metric
    standings: dict[Entry, GapStanding] = field(default_factory=dict)

    def compared(self, means: np.ndarray) -> np.ndarray:
        """Users without a label are shown, but are no side of a gap."""
        return np.flatnonzero(~np.isnan(means) & (np.array(self.names) != UNLABELLED))

    @property
    def is_pair(self) -> bool:
        return all(len(self.compared(standing.means)) == 2 for standing in self.standings.values())


class GapTester:
    """`kept` holds the per-user values of the entries that others are tested against."""

    def __init__(self, block: ResultBlock, kept: dict[Entry, Seeds]) -> None:
        self._block, self._values = block, dict(kept)
        self._kept = set(kept)
        self._lists: dict[tuple[str, tuple[int, ...]], GroupedLists] = {}
        self._means: dict[tuple[Entry, str, str, tuple[int, ...]], Means] = {}

    def turn_to(self, entry: Entry, seeds: Seeds) -> None:
        """Forget the entry before, so that memory does not grow with their number."""
        self._values = {other: self._values[other] for other in self._kept} | {entry: seeds}
        self._means = {key: means for key, means in self._means.items() if key[0] in self._kept}

    def add(self, breakdown: Breakdown, entry: Entry) -> None:
        if any(breakdown.column.per_user_key not in seed.metrics for seed in self._values[entry].values()):
            return
        base, ours = self._block.base, self._of(entry, breakdown)
        if len(among := breakdown.compared(ours.means)) < 2:
            return
        is_pair = len(among) == 2
        ends = (self._of(base, breakdown) if base and is_pair else ours).extremes(among)
        gap = ours.contrast(ours.weights(*ends)) if is_pair else ours.spread(among)
        margins = [
            ours.contrast(ours.weights(g)).margin if n > 1 else np.nan for g, n in enumerate(ours.users)
        ]
        standing = breakdown.standings[entry] = GapStanding(
            ours.means, np.array(margins), ours.users, ends, gap
        )
        if (reference := self._reference(breakdown, [entry], tuple(entry.rows))) is not None:
            standing.xi_uof = gap_tests.xi_uof(ours, reference)
        if base and base is not entry and (seeds := entry.seeds_with(base)):
            after, before = self._of(entry, breakdown, seeds), self._of(base, breakdown, seeds)
            change = after - before
            standing.changes = {
                g: change.contrast(change.weights(g)) for g in np.flatnonzero(change.users).tolist()
            }
            standing.gap_change = (
                change.contrast(change.weights(*ends))
                if is_pair
                else gap_tests.spread_change(after, before, breakdown.compared(change.means))
            )

    def change(
        self, breakdown: Breakdown, column: ResultColumn, entry: Entry, other: Entry
    ) -> Difference | None:
        """Of UOF or ξ-UOF, which have no sign."""
        standing, seeds = breakdown.standings[entry], entry.seeds_with(other)
        if not seeds:
            return None
        ours, theirs = self._of(entry, breakdown, seeds), self._of(other, breakdown, seeds)
        if column.facet == "xi_uof":
            reference = self._reference(breakdown, [entry, other], seeds)
            return None if reference is None else gap_tests.xi_uof_change(ours, theirs, reference)
        if other is self._block.base and standing.gap.mean >= 0:
            return standing.gap_change
        return gap_tests.spread_change(ours, theirs, breakdown.compared(ours.means))

    def _reference(
        self, breakdown: Breakdown, entries: list[Entry], seeds: tuple[int, ...]
    ) -> Means | float | None:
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

    def _of(self, entry: Entry, breakdown: Breakdown, seeds: tuple[int, ...] = ()) -> Means:
        seeds, label, key = seeds or tuple(entry.rows), breakdown.grouping, breakdown.column.per_user_key
        files = [self._values[entry][seed] for seed in seeds]
        if (label, seeds) not in self._lists:
            users, groups = [f.owners.users for f in files], [f.owners.groups[label] for f in files]
            self._lists[label, seeds] = GroupedLists(users, groups, len(breakdown.names))
        if (entry, label, key, seeds) not in self._means:
            values = np.concatenate([file.metrics[key] for file in files])
            self._means[entry, label, key, seeds] = self._lists[label, seeds].means(values)
        return self._means[entry, label, key, seeds]
