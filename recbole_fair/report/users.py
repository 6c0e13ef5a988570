"""Reads the per-user files, and reduces them to what the figures need."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from recbole_fair.errors import InputError
from recbole_fair.report.blocks import Block, Entry
from recbole_fair.report.columns import Column
from recbole_fair.results import Row

# Per-user KL spans orders of magnitude, up to 13.8 under the floor of 1e-6.
KL_EDGES = np.array([float(f"{m}e{e}") for e in range(-4, 1) for m in (1, 1.5, 2, 3, 5, 7)] + [10, 15])
ACTIVITY_QUANTILES = (0, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95)


@dataclass(frozen=True, eq=False)
class UserValues:
    """One row's per-user file."""

    users: np.ndarray  # indices that mean the same user in every seed
    advantaged: np.ndarray
    history_length: np.ndarray
    metrics: dict[str, np.ndarray]

    def of(self, column: Column) -> np.ndarray:
        """The values that the column is the mean of, and NaN for every other row."""
        values = self.metrics.get(column.per_user_key or "")
        if values is None:
            return np.full(len(self.users), np.nan)
        if column.facet:
            return np.where(self.advantaged == (column.facet == "adv"), values, np.nan)
        return values


class UserReader:
    """Reads the files of one block, and checks that those of one seed can be paired line by line."""

    def __init__(self, folder: Path, block: Block) -> None:
        self._folder = folder
        self._keys = {column.per_user_key for column in block.columns if column.per_user_key}
        self._known = pa.array([], pa.string())
        self._seeds: dict[int, tuple[pa.ChunkedArray, np.ndarray]] = {}

    def read(self, entry: Entry) -> dict[int, UserValues]:
        return {seed: self._read(row) for seed, row in entry.rows.items()}

    def _read(self, row: Row) -> UserValues:
        path = self._folder / row.per_user
        types = dict.fromkeys([*self._keys, "history_length"], pa.float64())
        types |= {"user_id": pa.string(), "user_group": pa.string()}
        try:
            table = csv.read_csv(
                path,
                parse_options=csv.ParseOptions(newlines_in_values=True),
                convert_options=csv.ConvertOptions(column_types=types),
            )
            ids, groups, lengths = table["user_id"], table["user_group"], table["history_length"]
        except (OSError, KeyError, pa.ArrowInvalid) as error:
            raise InputError(
                f"Cannot read the per-user values in {path}: {error}. The tests need the whole output "
                "folder; restore the file or repeat the run."
            ) from None
        if row.seed not in self._seeds:
            self._known = pa.chunked_array([self._known, *ids.chunks]).unique()
            self._seeds[row.seed] = ids, compute.index_in(ids, self._known).to_numpy().astype(np.intp)
        expected, users = self._seeds[row.seed]
        if not ids.equals(expected):
            raise InputError(
                f"{path} does not list the same users in the same order as the other files of seed "
                f"{row.seed}, so they cannot be paired. Restore the file or repeat the run."
            )
        metrics = {key: table[key].to_numpy() for key in self._keys.intersection(table.column_names)}
        return UserValues(users, compute.equal(groups, "advantaged").to_numpy(), lengths.to_numpy(), metrics)


def kl_distribution(seeds: list[UserValues], column: Column) -> np.ndarray | None:
    """The share of the lists whose KL is at most each of `KL_EDGES`, over all seeds."""
    values = np.concatenate([seed.of(column) for seed in seeds])
    values = np.sort(values[~np.isnan(values)])
    return np.searchsorted(values, KL_EDGES, side="right") / len(values) if len(values) else None


def activity_edges(seeds: list[UserValues]) -> np.ndarray:
    """The least history length of each bin: finer towards the most active users."""
    lengths = np.concatenate([seed.history_length for seed in seeds])
    return np.unique(np.quantile(lengths, ACTIVITY_QUANTILES, method="higher") if len(lengths) else [0])


def mean_by_activity(seeds: list[UserValues], column: Column, edges: np.ndarray) -> np.ndarray:
    values = np.concatenate([seed.of(column) for seed in seeds])
    defined = ~np.isnan(values)
    lengths = np.concatenate([seed.history_length for seed in seeds])[defined]
    bins = np.searchsorted(edges[1:], lengths, side="right")
    with np.errstate(invalid="ignore"):
        return np.bincount(bins, values[defined], len(edges)) / np.bincount(bins, minlength=len(edges))
