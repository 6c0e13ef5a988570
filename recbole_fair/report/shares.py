"""What each group of items gets under each method: in the main grouping, and in a rule over many groups."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pyarrow import compute

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.core.rules import excess
from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import unguarded
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.entries import Entry
from recbole_fair.report.per_user import read_stored
from recbole_fair.results import Row

LORENZ_POINTS = 200

Stored = tuple[list[str], np.ndarray]  # one row's groups, and for each its value, floor, ceiling and miss


@dataclass(frozen=True, eq=False)
class Shares:
    """What each group of one grouping gets, as a mean over the seeds. Arrays have the shape (groups,).

    Attributes:
        label: of the main grouping, or of the rule.
        measure: what is shared out, such as "exposure" or "coverage".
        names: the groups' names.
        low: their floors.
        high: their ceilings.
        catalogue: their shares of the items, where that is stored.
        values: by method, with NaN for a group that its seeds lack.
        missed: by method, whether the group is outside its bounds in any seed.
    """

    label: str
    measure: str
    names: list[str]
    low: np.ndarray
    high: np.ndarray
    catalogue: np.ndarray
    values: dict[Entry, np.ndarray]
    missed: dict[Entry, np.ndarray]

    @cached_property
    def bounded(self) -> bool:
        """Whether any group has a floor or a ceiling."""
        return bool(np.any(self.low > 0) or np.any(self.high < 1))

    @cached_property
    def labelled(self) -> np.ndarray:
        """A mask of the groups other than that of the unlabelled items."""
        return np.array([name != UNLABELLED for name in self.names])

    @property
    def first(self) -> Entry:
        """The base, if there is one."""
        return next(iter(self.values))

    def has_groups_of(self, other: "Shares") -> bool:
        """Whether `other` is about the same labelled groups."""
        return set(self.names) - {UNLABELLED} == set(other.names) - {UNLABELLED}

    def excess(self, entry: Entry) -> np.ndarray:
        """How far each group is outside its bounds; negative by the room that it has left."""
        return excess(self.values[entry], self.low, self.high)

    def worst(self, count: int) -> list[int]:
        """The furthest outside their bounds or, if there are none, above and below their catalogue share."""
        if not self.bounded:
            order = np.argsort(np.nan_to_num(self.catalogue) - self.values[self.first], kind="stable")
            if len(order) <= count:
                return order.tolist()
            named = order[self.labelled[order]].tolist()
            return named[: count - count // 2] + named[-(count // 2) :]
        # The groups that a method misses come first, though the untouched lists miss others by more.
        misses = [self.excess(entry) for entry in self.values if entry.misses]
        missed = np.max([np.zeros(len(self.names)), *misses], axis=0)
        return np.lexsort([-self.excess(self.first), -missed])[:count].tolist()

    def lorenz(self, entry: Entry) -> tuple[np.ndarray, np.ndarray]:
        """The share of the groups, least exposed first, and of the exposure that they get together."""
        values = np.sort(np.nan_to_num(self.values[entry][self.labelled]))
        gathered = np.append(0, values.cumsum()) / (values.sum() or np.nan)
        # The curve is steepest at its end, so half of the points are spaced by height.
        steps = np.linspace(0, 1, LORENZ_POINTS // 2 + 1)
        at = np.union1d(np.round(steps * len(values)).astype(int), np.searchsorted(gathered, steps[:-1]))
        at = at[at <= len(values)]
        return at / len(values), gathered[at]


def main_shares(block: ResultBlock) -> Shares | None:
    """The exposure of the main groups of `block`. None if its rows hold none."""
    stored = {
        entry: [_main_groups(row) for row in entry.rows.values() if row.exposure]
        for entry in _base_first(block)
    }
    sizes = {s.group: s.size for s in block.results.groups if (s.dataset, s.side) == (block.dataset, "items")}
    return _averaged(block.item_groups, "exposure", stored, sizes)


def _main_groups(row: Row) -> Stored:
    """The main groups, as `row` stores them."""
    values = [(group.exposure, group.low, group.high, group.met is False) for group in row.exposure]
    return [group.group for group in row.exposure], np.array(values)


def rule_shares(block: ResultBlock, folder: Path) -> list[Shares]:
    """For each rule that bounds several groups. The rows hold only the worst; the rest is in their files."""
    wide = {rule.rule: rule.on for row in block.rows for rule in row.rules if rule.groups > 1}
    stored: dict[str, dict[Entry, list[Stored]]] = {label: defaultdict(list) for label in wide}
    numbers = ["value", "low", "high"]
    for entry in _base_first(block):
        for path in (folder / row.rule_values for row in entry.rows.values() if wide and row.rule_values):
            try:
                table = read_stored(path, ["rule", "group"], numbers)
                rules, groups = (unguarded(table[name].combine_chunks()) for name in ("rule", "group"))
                missed = compute.invert(table["met"]).to_numpy()
                values = np.column_stack([*(table[name].to_numpy() for name in numbers), missed])
            except (OSError, KeyError, ValueError) as error:
                raise InputError(
                    f"Cannot read the rules' values in {path}: {error}. Restore the file or repeat the run."
                ) from None
            for label in wide:
                chosen = compute.equal(rules, label)
                stored[label][entry].append((groups.filter(chosen).to_pylist(), values[np.array(chosen)]))
    return list(filter(None, (_averaged(label, wide[label], stored[label], {}) for label in wide)))


def _base_first(block: ResultBlock) -> list[Entry]:
    """The methods of `block`, with the base in front."""
    return sorted(block.entries, key=lambda entry: entry is not block.base)


def _averaged(
    label: str, measure: str, stored: dict[Entry, list[Stored]], sizes: dict[str, int]
) -> Shares | None:
    """The means over the seeds of what each method has `stored`. `sizes` counts each group's items."""
    names = list(dict.fromkeys(name for seeds in stored.values() for groups, _ in seeds for name in groups))
    if not names:
        return None
    places, means = {name: place for place, name in enumerate(names)}, {}
    for entry, seeds in stored.items():
        sums, counts = np.zeros((len(names), 4)), np.zeros((len(names), 1))
        for groups, values in seeds:
            at = [places[name] for name in groups]
            sums[at] += values
            counts[at] += 1
        means[entry] = sums / np.where(counts, counts, np.nan)
    _, low, high, _ = np.fmax.reduce(list(means.values())).T
    catalogue = np.array([sizes.get(name, np.nan) for name in names]) / (sum(sizes.values()) or 1)
    shares = {entry: mean[:, 0] for entry, mean in means.items()}
    missed = {entry: mean[:, 3] > 0 for entry, mean in means.items()}
    return Shares(label, measure, names, low, high, catalogue, shares, missed)
