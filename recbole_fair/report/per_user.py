"""Reads the per-user files, and reduces them to what the figures need."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import unguarded
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import ResultColumn
from recbole_fair.report.entries import Entry
from recbole_fair.results import Row

# Per-user KL spans orders of magnitude, up to 13.8 under the floor of 1e-6.
KL_EDGES = np.array([float(f"{m}e{e}") for e in range(-4, 1) for m in (1, 1.5, 2, 3, 5, 7)] + [10, 15])
ACTIVITY_QUANTILES = (0, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95)


@dataclass(frozen=True, eq=False)
class Owners:
    """Whose each list of one seed is. All methods share this."""

    ids: pa.ChunkedArray
    users: np.ndarray  # indices that mean the same user in every seed
    advantaged: np.ndarray
    history_length: np.ndarray
    groups: dict[str, np.ndarray]  # places among `ResultBlock.groupings`


@dataclass(frozen=True, eq=False)
class UserValues:
    """One row's per-user file."""

    owners: Owners
    metrics: dict[str, np.ndarray]

    def of(self, column: ResultColumn) -> np.ndarray:
        """The values that the column is the mean of, and NaN for every other list. A gap is no such mean."""
        values = self.metrics.get(column.per_user_key)
        if values is None or column.is_gap:
            return np.full(len(self.owners.users), np.nan)
        if column.facet:
            return np.where(self.owners.advantaged == (column.facet == "adv"), values, np.nan)
        return values


Seeds = dict[int, UserValues]


class UserIndex:
    """Numbers the users in the order in which they are met."""

    def __init__(self) -> None:
        self._known = pa.array([], pa.string())

    def of(self, ids: pa.ChunkedArray) -> np.ndarray:
        coded = pa.concat_arrays([self._known, *ids.chunks]).dictionary_encode()
        start, self._known = len(self._known), coded.dictionary
        return coded.indices[start:].to_numpy().astype(np.intp)


class UserReader:
    """Reads the files of one block, and checks that those of one seed can be paired line by line."""

    def __init__(self, folder: Path, block: ResultBlock, index: UserIndex | None = None) -> None:
        self._folder, self._groupings, self._index = folder, block.groupings, index or UserIndex()
        self._keys = {column.per_user_key for column in block.columns}
        self.owners: dict[int, Owners] = {}

    def read(self, entry: Entry) -> Seeds:
        return {seed: self._read(row) for seed, row in entry.rows.items()}

    def _read(self, row: Row) -> UserValues:
        path = self._folder / row.per_user
        text = ["user_id", "user_group", *(f"group: {label}" for label in self._groupings)]
        try:
            table = read_stored(path, text, [*self._keys, "history_length"])
            ids = table["user_id"].cast(pa.string())
            if row.seed not in self.owners:
                self.owners[row.seed] = self._owners(table, ids)
        except (OSError, KeyError, ValueError) as error:
            raise InputError(
                f"Cannot read the per-user values in {path}: {error}. The tests need the whole output "
                "folder; restore the file or repeat the run."
            ) from None
        if not ids.equals(self.owners[row.seed].ids):
            raise InputError(
                f"{path} does not list the same users in the same order as the other files of seed "
                f"{row.seed}, so they cannot be paired. Restore the file or repeat the run."
            )
        metrics = {key: table[key].to_numpy() for key in self._keys.intersection(table.column_names)}
        return UserValues(self.owners[row.seed], metrics)

    def _owners(self, table: pa.Table, ids: pa.ChunkedArray) -> Owners:
        groups = {}
        for label, names in self._groupings.items():
            column = f"group: {label}" if f"group: {label}" in table.column_names else "user_group"
            coded = table[column].combine_chunks().dictionary_encode()
            written = coded.dictionary.to_pylist(), unguarded(coded.dictionary).to_pylist()
            places = [
                names.index(name if name in names else plain) for name, plain in zip(*written, strict=True)
            ]
            groups[label] = np.array(places, dtype=np.intp)[coded.indices.to_numpy()]
        advantaged = compute.equal(table["user_group"], "advantaged").to_numpy()
        return Owners(ids, self._index.of(ids), advantaged, table["history_length"].to_numpy(), groups)


def folder_of(results_path: str | Path) -> Path:
    """Where the rows' paths start, given a results file or its folder."""
    return Path(results_path) if Path(results_path).is_dir() else Path(results_path).parent


def read_stored(path: Path, text: list[str], numbers: list[str]) -> pa.Table:
    """A table that a run wrote, as CSV or Parquet. Text stays text, be it `007` or `NA`."""
    if path.suffix == ".parquet":
        from pyarrow.parquet import ParquetFile

        return ParquetFile(path).read()
    types = dict.fromkeys(numbers, pa.float64()) | dict.fromkeys(text, pa.string())
    return csv.read_csv(
        path,
        parse_options=csv.ParseOptions(newlines_in_values=True),
        convert_options=csv.ConvertOptions(column_types=types),
    )


def kl_distribution(seeds: list[UserValues], column: ResultColumn) -> np.ndarray | None:
    """The share of the lists whose KL is at most each of `KL_EDGES`, over all seeds."""
    values = np.concatenate([seed.of(column) for seed in seeds])
    values = np.sort(values[~np.isnan(values)])
    return np.searchsorted(values, KL_EDGES, side="right") / len(values) if len(values) else None


def activity_edges(seeds: list[UserValues]) -> np.ndarray:
    """The least history length of each bin: finer towards the most active users."""
    lengths = np.concatenate([seed.owners.history_length for seed in seeds])
    return np.unique(np.quantile(lengths, ACTIVITY_QUANTILES, method="higher") if len(lengths) else [0])


def mean_by_activity(seeds: list[UserValues], column: ResultColumn, edges: np.ndarray) -> np.ndarray:
    values = np.concatenate([seed.of(column) for seed in seeds])
    defined = ~np.isnan(values)
    lengths = np.concatenate([seed.owners.history_length for seed in seeds])[defined]
    bins = np.searchsorted(edges[1:], lengths, side="right")
    with np.errstate(invalid="ignore"):
        return np.bincount(bins, values[defined], len(edges)) / np.bincount(bins, minlength=len(edges))
