"""Reading atomic files into a RecBole data set, in place of RecBole's own reader."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from recbole.data.dataset import Dataset
from recbole.utils import FeatureSource, FeatureType

from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import MISSING
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.recbole_files import RecBoleFile, split_sequence
from recbole_fair.files.reading.table import LoadedTable, check_ids_match

PADDING = "[PAD]"
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_KG_FIELDS = ("HEAD_ENTITY_ID_FIELD", "RELATION_ID_FIELD", "TAIL_ENTITY_ID_FIELD")
ID_SETTINGS = {
    "inter": ("USER_ID_FIELD", "ITEM_ID_FIELD"),
    "user": ("USER_ID_FIELD",),
    "item": ("ITEM_ID_FIELD",),
    "kg": _KG_FIELDS,
    "link": ("ITEM_ID_FIELD", "ENTITY_ID_FIELD"),
}


def data_file(config: Any, suffix: str) -> Path:
    """The path of the file with this `suffix`, such as "item", in the data set of `config`."""
    return Path(config["data_path"]) / f"{config['dataset']}.{suffix}"


def inter_files(config: Any) -> list[Path]:
    """The files of interactions that `config` loads: one, or those of `benchmark_filename`."""
    parts = config["benchmark_filename"]
    return [data_file(config, f"{part}.inter") for part in parts] if parts else [data_file(config, "inter")]


def open_atomic(config: Any, path: Path) -> RecBoleFile:
    """The file at `path`, with the separator and the encoding of `config`."""
    encoding = config["encoding"]
    is_default = str(encoding).lower() in ("utf-8", "utf8", "none")
    return RecBoleFile.open(path, config["field_separator"], None if is_default else encoding)


def given_by_user(config: Any, key: str) -> Any:
    """The user's own value of the setting `key` in `config`, or None if it has RecBole's default."""
    return config.external_config_dict.get(key)


def orders_by_time(config: Any) -> bool:
    """Whether `config` splits the interactions by their timestamps."""
    arguments = config["eval_args"]
    by_time = arguments["order"] == "TO" or "TS" in (arguments["split"] or ())
    return by_time and config["benchmark_filename"] is None


class AtomicReading(Dataset):
    """Loads files through `recbole_fair.files`, and keeps the users and items that a feature file lacks.

    Attributes:
        as_stock: Whether to drop those users and items after all, as RecBole alone would.
        notes: What should be announced.
        differs_from_stock: The reasons why RecBole alone would get other ids or another split.
        sequence_column: The field in which the files give each row's earlier items, if they do.
    """

    as_stock: bool
    notes: list[str]
    differs_from_stock: list[str]
    sequence_column: str | None = None

    def _get_preset(self) -> None:
        super()._get_preset()
        self.notes, self.differs_from_stock = [], []
        self._numbers: dict[str, np.ndarray | None] = {}

    def numbers_in_files(self, field: str | None) -> np.ndarray | None:
        """A field of the interactions as written, loaded or not, for each row of the files in turn.

        It is NaN where a row has no number, and None if no file has the field.
        """
        if field is not None and field not in self._numbers:
            files = [open_atomic(self.config, path) for path in inter_files(self.config)]
            self._numbers[field] = None
            if any(file.has(field) for file in files):
                self._numbers[field] = np.concatenate([self._read_numbers(file, field) for file in files])
        return self._numbers.get(field or "")

    def _read_numbers(self, file: RecBoleFile, field: str) -> np.ndarray:
        """The column `field` of `file` as numbers, with NaN for what is no number or truth value."""
        columns = {name: file.position(name) for name in (self.uid_field, field) if file.has(name)}
        table = file.read(columns)
        if field in table.text:
            cells = table.text[field]
            words = cells.values.to_pandas().str.lower().replace(_TRUTH)
            return pd.to_numeric(words, errors="coerce").to_numpy(float)[cells.codes]
        return table.numbers.get(field, np.full(len(table), np.nan))

    def _load_feat(self, filepath: str, source: Any) -> pd.DataFrame | None:
        """RecBole's hook that reads one atomic file into a DataFrame. It uses our reader."""
        suffix = getattr(source, "value", source)
        load_col, unload_col = self._get_load_and_unload_col(source)
        if load_col == set():
            if suffix in ("user", "item"):
                return None
            raise InputError(
                f"load_col has no entry for '{suffix}'. List the fields to load from {filepath}."
            )
        file = open_atomic(self.config, Path(filepath))
        ids = [self.config[key] for key in ID_SETTINGS.get(suffix, ()) if self.config[key] is not None]
        columns = self._choose_columns(file, suffix, ids, load_col, unload_col or ())
        if not columns:
            return None
        table = file.read(columns)
        if not len(table):
            raise InputError(f"{filepath} has a header and no rows.")
        for field in ids:
            if (padding := pc.equal(table.ids(field).values, PADDING).to_numpy(False)).any():
                row = table.text[field].first_row(padding)
                raise table.error(row, f"RecBole reserves the id '{PADDING}'. Rename it.")
        if suffix == "inter" and orders_by_time(self.config):
            table.complete_numbers(self.time_field)
        self._record_findings(table, [field for field, at in columns.items() if file.types[at] == "token"])

        frame = {}
        for field, position in columns.items():
            kind = FeatureType(file.types[position])
            if suffix == "inter" and field in ids:
                # Filtering and numbering then hash each id once, not once per row.
                column = table.text[field]
                frame[field], length = pd.Categorical.from_codes(column.codes, column.values.to_pylist()), 1
            else:
                frame[field], length = self._values(table, field, kind)
            if suffix != "link":
                self.set_field_property(field, kind, source, length)
                if "float" in kind.value:
                    self.field2bucketnum[field] = 2
        features = pd.DataFrame(frame, copy=False)
        if suffix in ("user", "item"):
            return features.take(table.first_rows(ids[0])).reset_index(drop=True)
        return features

    def _choose_columns(
        self, file: RecBoleFile, suffix: str, ids: list[str], load: set[str] | None, unload: Iterable[str]
    ) -> dict[str, int]:
        """The fields to load, under the names that the settings use, in the file's order."""
        named = {
            file.position(field, "Correct the header, or the *_ID_FIELD setting."): field for field in ids
        }
        # RecBole's defaults name fields, such as `rating`, that a file may rightly lack.
        strict = suffix in (given_by_user(self.config, "load_col") or ())
        for field in sorted(load or ()):
            if strict or file.has(field):
                named[file.position(str(field), f"Correct load_col.{suffix}.")] = field
        needed = dict.fromkeys(ids, "token")
        if suffix == "inter" and orders_by_time(self.config):
            remedy = "Ordering by time needs it: add it, or name yours in TIME_FIELD."
            named[file.position(str(self.time_field), remedy)] = self.time_field
            needed[self.time_field] = "float"
        if suffix == "inter" and (sequences := self.sequence_column):
            remedy = "Give it in every file of benchmark_filename, or in none."
            named[file.position(sequences, remedy)] = sequences
            needed[sequences] = "token_seq"
        if load is None:
            named = {file.position(field): field for field in file.fields if field} | named
        unloaded = {file.position(str(field), f"Correct unload_col.{suffix}.") for field in unload}
        columns = {field: at for at, field in sorted(named.items()) if at not in unloaded}
        for field, kind in needed.items():
            if field not in columns:
                raise InputError(f"unload_col.{suffix} removes '{field}', which this run needs.")
            if file.types[columns[field]] != kind:
                raise InputError(f"{file.header.place}: '{field}' must be declared as '{field}:{kind}'.")
        return columns

    def _values(self, table: LoadedTable, field: str, kind: FeatureType) -> tuple[np.ndarray, int]:
        """A column as RecBole holds it before numbering the tokens, and its length per row."""
        if kind == FeatureType.FLOAT:
            values = table.numbers[field]
            if np.isinf(values).any():
                raise table.error(int(np.isinf(values).argmax()), f"'{field}' is infinite. Correct it.")
            if missing := np.isnan(values).sum():
                self.notes.append(
                    f"{table.path.name}: {missing:,} rows have no '{field}'. The model sees the mean there."
                )
            return values, 1
        column = table.text[field]
        distinct = column.values.to_numpy(zero_copy_only=False)
        if kind == FeatureType.TOKEN:
            distinct[distinct == ""] = np.nan
            return distinct[column.codes], 1
        limit = (self.config["seq_len"] or {}).get(field)
        for code, cell in enumerate(distinct):
            parts = split_sequence(cell, self.config["seq_separator"])[:limit]
            if kind == FeatureType.TOKEN_SEQ:
                distinct[code] = np.array(parts, dtype=str)
                continue
            try:
                distinct[code] = np.array([] if cell in MISSING else parts, dtype=float)
            except ValueError:
                raise table.error(
                    int((column.codes == code).argmax()),
                    f"'{field}' holds '{shorten(cell)}', not numbers like 1234.5 parted by seq_separator.",
                ) from None
        return distinct[column.codes], max(map(len, distinct))

    def _record_findings(self, table: LoadedTable, tokens: list[str]) -> None:
        """Keep the table's notes, and note what RecBole alone would read otherwise."""
        self.notes += table.notes
        name = table.path.name
        for fault, field in sorted(table.mended, key=str):
            if field is None or field in tokens:
                self.differs_from_stock.append(f"{name} has {fault}, which RecBole misreads.")
        for field, column in table.text.items():
            lost = column.values.filter(pc.is_in(column.values, pa.array(MISSING[1:])))
            if len(lost):
                self.differs_from_stock.append(
                    f"RecBole takes the {field} '{lost[0]}' in {name} for missing."
                )

    def _load_user_or_item_feat(
        self, token: str, dataset_path: str, source: FeatureSource, field_name: str
    ) -> pd.DataFrame | None:
        """RecBole's hook that reads the features of users or items. It checks them against the ids in use."""
        features = super()._load_user_or_item_feat(token, dataset_path, source, field_name)
        if features is None:
            return None
        kind, field = source.value, getattr(self, field_name)
        used = pd.Index(np.asarray(self.inter_feat[field].unique(), dtype=object))
        if kind == "item" and self.sequence_column:
            used = used.append(
                pd.Index(np.concatenate(self.inter_feat[self.sequence_column].tolist()))
            ).unique()
        absent = used[~used.isin(features[field])]
        name = data_file(self.config, kind).name
        idle = features[field][~features[field].isin(used)]
        if kind == "item" and len(idle):
            self.notes.append(
                f"{name} lists items without interactions, such as '{shorten(idle.iloc[-1])}' "
                f"({len(idle):,} in all). As in RecBole, they can be recommended unless filtered out."
            )
        if absent.empty:
            return features
        hint = check_ids_match(kind, pa.array(used), f"{token}.inter", pa.array(features[field]), name)
        lacks = f"{name} lacks {len(absent):,} of the {len(used):,} {kind}s, such as '{shorten(absent[0])}'."
        filters = self.config["filter_inter_by_user_or_item"] is True and not self.benchmark_filename_list
        if filters and (self.as_stock or given_by_user(self.config, "filter_inter_by_user_or_item")):
            self.notes.append(f"{lacks} filter_inter_by_user_or_item drops their interactions.{hint}")
            return features
        if filters and any(key in features for key in self.config["val_interval"] or () if key != field):
            self.notes.append(
                f"{lacks} They cannot pass val_interval, so their interactions are dropped.{hint}"
            )
            return features
        self.notes.append(f"{lacks} They are kept, without features.{hint}")
        if not filters:
            return features
        self.differs_from_stock.append(f"{lacks} RecBole drops their interactions.")
        blank = {key: self._blank_column(key, len(absent)) for key in features} | {field: absent}
        return pd.concat([features, pd.DataFrame(blank)], ignore_index=True)

    def _remap(self, remap_list: list[tuple[pd.DataFrame, str, FeatureType]]) -> None:
        """RecBole numbers tokens by first appearance, so a column's distinct values can stand in for it."""
        shortened, stand_ins = [], []
        for features, field, kind in remap_list:
            if isinstance(features[field].dtype, pd.CategoricalDtype):
                codes, distinct = pd.factorize(features[field].array)
                stand_in = pd.DataFrame({field: np.asarray(distinct, dtype=object)})
                stand_ins.append((features, field, stand_in, codes))
                features = stand_in
            shortened.append((features, field, kind))
        super()._remap(shortened)
        for features, field, stand_in, codes in stand_ins:
            features[field] = stand_in[field].to_numpy()[codes]

    def _blank_column(self, field: str, length: int) -> np.ndarray:
        """A feature's column for users or items that have no value in it."""
        kind = self.field2type[field]
        column = np.full(length, np.nan, dtype=float if kind == FeatureType.FLOAT else object)
        if kind in (FeatureType.TOKEN_SEQ, FeatureType.FLOAT_SEQ):
            column.fill(np.array([], dtype=str if kind == FeatureType.TOKEN_SEQ else float))
        return column
