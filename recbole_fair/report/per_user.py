"""Reads the per-user files of rows and of sweeps, and tests one set of lists against another."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import unguarded
from recbole_fair.measures.significance import ClusteredMeans, Difference, GroupedLists, paired_test
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn
from recbole_fair.results import Row, SweepPoint


@dataclass(frozen=True, eq=False)
class ListOwners:
    """Whose each list of one seed is. All methods share this.

    Attributes:
        ids: (lists,) the users' ids.
        users: (lists,) indices that mean the same user in every seed.
        advantaged: (lists,) whether the user is advantaged.
        history_length: (lists,) the number of items in the user's history.
        groups: by grouping, (lists,) the index of the user's group among `names`.
        names: by grouping, the groups' names.
    """

    ids: pa.ChunkedArray
    users: np.ndarray
    advantaged: np.ndarray
    history_length: np.ndarray
    groups: dict[str, np.ndarray]
    names: dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class UserValues:
    """One per-user file.

    Attributes:
        owners: whose the lists are.
        metrics: by key, (lists,) each list's value.
    """

    owners: ListOwners
    metrics: dict[str, np.ndarray]

    def of(self, column: ResultColumn) -> np.ndarray:
        """(lists,): the values that `column` is the mean of, and NaN for other lists. A gap is no mean."""
        values = self.metrics.get(column.per_user_key)
        if values is None or column.is_gap:
            return np.full(len(self.owners.users), np.nan)
        if column.facet == "worst":
            return np.where(self._in_worst_group(column.direction * values), values, np.nan)
        if column.facet:
            return np.where(self.owners.advantaged == (column.facet == "adv"), values, np.nan)
        return values

    def _in_worst_group(self, merits: np.ndarray) -> np.ndarray:
        """(lists,): a mask of the labelled group, in any grouping, whose mean of `merits` is the least."""
        least, members, defined = np.inf, np.zeros(len(merits), bool), ~np.isnan(merits)
        for label, groups in self.owners.groups.items():
            counts, totals = np.bincount(groups[defined]), np.bincount(groups[defined], merits[defined])
            for group in np.flatnonzero(counts):
                if totals[group] / counts[group] < least and self.owners.names[label][group] != UNLABELLED:
                    least, members = totals[group] / counts[group], groups == group
        return members


Seeds = dict[int, UserValues]  # one method's files, by seed


class UserIndex:
    """Numbers the users in the order in which they are met."""

    def __init__(self) -> None:
        self._known = pa.array([], pa.string())

    def of(self, ids: pa.ChunkedArray) -> np.ndarray:
        """The number of each of `ids`."""
        coded = pa.concat_arrays([self._known, *ids.chunks]).dictionary_encode()
        start, self._known = len(self._known), coded.dictionary
        return coded.indices[start:].to_numpy().astype(np.intp)


class UserReader:
    """Reads the files of one block, and checks that those of one seed can be paired line by line.

    Args:
        folder: where the stored paths start.
        block: says which metrics and groupings to read.
        index: numbers the users. Give two readers the same one to pair the users of two runs.

    Attributes:
        owners: by seed, whose the lists are, once a file of that seed has been read.
    """

    def __init__(self, folder: Path, block: ResultBlock, index: UserIndex | None = None) -> None:
        self._folder, self._groupings, self._index = folder, block.all_groupings, index or UserIndex()
        self._keys = {column.per_user_key for column in block.columns}
        self._grouped: dict[tuple[str | None, tuple[int, ...]], GroupedLists] = {}
        self.owners: dict[int, ListOwners] = {}

    def read(self, stored: Mapping[int, Row | SweepPoint]) -> Seeds:
        """The file of each row or point in `stored`, by seed. One that has no file is left out."""
        return {seed: self.read_one(one) for seed, one in stored.items() if one.per_user}

    def read_one(self, stored: Row | SweepPoint) -> UserValues:
        """The file of the row or point `stored`."""
        path = self._folder / stored.per_user
        text = ["user_id", "user_group", *(f"group: {label}" for label in self._groupings)]
        try:
            table = read_stored(path, text, [*self._keys, "history_length"])
            ids = table["user_id"].cast(pa.string())
            if stored.seed not in self.owners:
                self.owners[stored.seed] = self._owners(table, ids)
        except (OSError, KeyError, ValueError) as error:
            raise InputError(
                f"Cannot read the per-user values in {path}: {error}. The tests need the whole output "
                "folder; restore the file or repeat the run."
            ) from None
        if not ids.equals(self.owners[stored.seed].ids):
            raise InputError(
                f"{path} does not list the same users in the same order as the other files of seed "
                f"{stored.seed}, so they cannot be paired. Restore the file or repeat the run."
            )
        metrics = {key: table[key].to_numpy() for key in self._keys.intersection(table.column_names)}
        return UserValues(self.owners[stored.seed], metrics)

    def grouped(self, seeds: tuple[int, ...], grouping: str | None = None) -> GroupedLists:
        """The lists of `seeds`, in the groups of the grouping with this label, or else all in one."""
        if (grouping, seeds) not in self._grouped:
            owners = [self.owners[seed] for seed in seeds]
            users = [one.users for one in owners]
            if grouping is None:
                self._grouped[grouping, seeds] = GroupedLists(users)
            else:
                groups = [one.groups[grouping] for one in owners]
                self._grouped[grouping, seeds] = GroupedLists(users, groups, len(self._groupings[grouping]))
        return self._grouped[grouping, seeds]

    def mean(self, files: Seeds, column: ResultColumn) -> ClusteredMeans:
        """The mean of `column` over the seeds of `files`, as a single group."""
        return self.grouped(tuple(files)).means(values_of(files, column))

    def test(self, ours: Seeds, theirs: Seeds, column: ResultColumn) -> Difference | None:
        """The mean of `column` in `ours` less that in `theirs`, in their shared seeds, if testable."""
        ours, theirs = shared_seeds(ours, theirs)
        if not ours:
            return None
        after, before = values_of(ours, column), values_of(theirs, column)
        if np.isinf(after).any() or np.isinf(before).any():
            return None
        if column.facet != "worst" or np.array_equal(np.isnan(after), np.isnan(before)):
            return paired_test(after - before, self.grouped(tuple(ours)))
        # The worst groups differ. Each list is entered on both sides, which pairs the users that they share.
        users = [file.owners.users for file in ours.values()]
        sides = [np.zeros_like(one) for one in users] + [np.ones_like(one) for one in users]
        means = GroupedLists(users + users, sides, 2).means(np.append(after, before))
        if means.users.min() < 2:
            return None
        test = means.contrast(means.weights(0, 1))
        test.by_seed = (means.by_seed[: len(users), 0] - means.by_seed[len(users) :, 1]).tolist()
        return test

    def _owners(self, table: pa.Table, ids: pa.ChunkedArray) -> ListOwners:
        """What the file `table` says of its users. A frontier's file of format 2 has only their `ids`."""
        users, groups = self._index.of(ids), {}
        if "user_group" not in table.column_names:
            return ListOwners(ids, users, np.zeros(len(users), bool), np.zeros(len(users)), {}, {})
        for label, names in self._groupings.items():
            column = (
                f"group: {label}" if f"group: {label}" in table.column_names else "user_group"
            )  # format 1
            coded = table[column].combine_chunks().dictionary_encode()
            written = coded.dictionary.to_pylist(), unguarded(coded.dictionary).to_pylist()
            places = [
                names.index(name if name in names else plain) for name, plain in zip(*written, strict=True)
            ]
            groups[label] = np.array(places, dtype=np.intp)[coded.indices.to_numpy()]
        advantaged = compute.equal(table["user_group"], "advantaged").to_numpy()
        return ListOwners(ids, users, advantaged, table["history_length"].to_numpy(), groups, self._groupings)


def values_of(files: Seeds, column: ResultColumn) -> np.ndarray:
    """(lists of all seeds,): the values that `column` is the mean of in `files`, one seed after another."""
    return np.concatenate([file.of(column) for file in files.values()])


def shared_seeds(ours: Seeds, theirs: Seeds) -> tuple[Seeds, Seeds]:
    """`ours` and `theirs` in the seeds that both have, in the same order."""
    seeds = [seed for seed in ours if seed in theirs]
    return {seed: ours[seed] for seed in seeds}, {seed: theirs[seed] for seed in seeds}


def folder_of(results_path: str | Path) -> Path:
    """Where the rows' paths start, if `results_path` is a results file or its folder."""
    return Path(results_path) if Path(results_path).is_dir() else Path(results_path).parent


def read_stored(path: Path, text: list[str], numbers: list[str]) -> pa.Table:
    """The table that a run wrote to `path`, as CSV or Parquet.

    The columns `text` stay text, be it `007` or `NA`, and the columns `numbers` are floats.
    """
    if path.suffix == ".parquet":
        from pyarrow.parquet import ParquetFile

        return ParquetFile(path).read()
    types = dict.fromkeys(numbers, pa.float64()) | dict.fromkeys(text, pa.string())
    return csv.read_csv(
        path,
        parse_options=csv.ParseOptions(newlines_in_values=True),
        convert_options=csv.ConvertOptions(column_types=types),
    )
