"""What a change of the lists does to each group of users, and to light and heavy users."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.measures.significance import ClusteredMeans, Difference, GroupedLists, correct
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.per_user import Seeds, UserReader, shared_seeds, values_of

ACTIVITY = "activity"  # the label of a grouping by the length of users' histories
QUARTILES = (0.25, 0.5, 0.75)


@dataclass(frozen=True, eq=False)
class GroupChange:
    """One group of users under two sets of lists.

    Attributes:
        grouping: the label of its grouping.
        group: its name.
        before: its accuracy under the first set.
        change: its accuracy under the second, less `before`.
    """

    grouping: str
    group: str
    before: float
    change: Difference

    @property
    def relative(self) -> float:
        """The change as a share of `before`. A group that had nothing can lose nothing, and gets infinity."""
        return self.change.mean / self.before if self.before > 0 else np.inf


def lost_most(changes: list[GroupChange]) -> list[GroupChange]:
    """Of `changes`, each grouping's group that lost the largest share or gained the least, worst first."""
    worst: dict[str, GroupChange] = {}
    for change in sorted(changes, key=lambda change: change.relative):
        worst.setdefault(change.grouping, change)
    return list(worst.values())


class HistoryBins:
    """Bins the users by the length of their history. Those with equally long ones stay together.

    Args:
        files: the seeds from whose users the bins are made.
        quantiles: where the bins after the first begin.

    Attributes:
        edges: (bins,) the least length in each bin.
    """

    def __init__(self, files: Seeds, quantiles: tuple[float, ...]) -> None:
        lengths = np.concatenate([file.owners.history_length for file in files.values()])
        self.edges = np.unique(
            np.quantile(lengths, (0, *quantiles), method="higher") if len(lengths) else [0]
        )
        self._grouped: dict[tuple[int, ...], GroupedLists] = {}

    @property
    def names(self) -> list[str]:
        """Each bin's name, such as "5 to 9 items"."""
        edges = self.edges.astype(int).tolist()
        spans = [f"{low}" if high == low + 1 else f"{low} to {high - 1}" for low, high in pairwise(edges)]
        return ["1 item" if span == "1" else f"{span} items" for span in [*spans, f"{edges[-1]} or more"]]

    def grouped(self, files: Seeds) -> GroupedLists:
        """The lists of `files`, by bin."""
        if tuple(files) not in self._grouped:
            owners = [file.owners for file in files.values()]
            bins = [np.searchsorted(self.edges[1:], one.history_length, side="right") for one in owners]
            self._grouped[tuple(files)] = GroupedLists([one.users for one in owners], bins, len(self.edges))
        return self._grouped[tuple(files)]

    def means(self, files: Seeds, column: ResultColumn) -> ClusteredMeans:
        """Each bin's mean of `column` in `files`."""
        return self.grouped(files).means(values_of(files, column))


class GroupChanges:
    """Compares two sets of lists in every user group, and in the quartiles of activity if no grouping does.

    Args:
        reader: has read the files.
        column: the accuracy that is compared.
    """

    def __init__(self, reader: UserReader, column: ResultColumn) -> None:
        self._reader, self._column = reader, column
        self._quartiles: HistoryBins | None = None

    def between(self, after: Seeds, before: Seeds) -> list[GroupChange]:
        """The change from `before` to `after` in each labelled group. The tests are corrected together."""
        after, before = shared_seeds(after, before)
        if not after:
            return []
        names = next(iter(after.values())).owners.names
        groupings = {label: (names[label], self._reader.grouped(tuple(after), label)) for label in names}
        self._quartiles = self._quartiles or HistoryBins(before, QUARTILES)
        if ACTIVITY not in groupings and len(self._quartiles.edges) > 1:
            groupings[ACTIVITY] = self._quartiles.names, self._quartiles.grouped(after)

        old, new, changes = values_of(before, self._column), values_of(after, self._column), []
        for label, (groups, lists) in groupings.items():
            start, change = lists.means(old), lists.means(new - old)
            changes += [
                GroupChange(label, name, float(start.means[group]), change.contrast(change.weights(group)))
                for group, name in enumerate(groups)
                if change.users[group] and name != UNLABELLED
            ]
        correct(one.change for one in changes)
        return changes
