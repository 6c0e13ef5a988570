"""The one way from a config to a RecBole data set: never from a cache, never by download."""

import hashlib
import re
import warnings
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from recbole.data import dataset as stock
from recbole.utils import ModelType

from recbole_fair.core.notes import Notes
from recbole_fair.errors import InputError, suggest
from recbole_fair.files.reading.cells import MISSING
from recbole_fair.files.reading.recbole_files import split_sequence
from recbole_fair.files.reading.table import check_ids_match
from recbole_fair.plugin import workarounds
from recbole_fair.plugin.data.atomic_reading import (
    ID_SETTINGS,
    data_file,
    given_by_user,
    open_atomic,
)
from recbole_fair.plugin.data.features import check_features
from recbole_fair.plugin.data.filtering import Filtering
from recbole_fair.plugin.data.presplit import Presplit
from recbole_fair.plugin.data.splitting import Augmenting


class CheckedDataset(Filtering, Presplit):
    """Our reading, filtering and splitting, which are mixed into the model's own `stock_class`."""

    stock_class: type

    def __init__(self, config: Any, as_stock: bool) -> None:
        self.as_stock = as_stock
        super().__init__(config)

    def _init_alias(self) -> None:
        check_features(self)
        super()._init_alias()

    def __reduce__(self) -> tuple[Any, ...]:
        # The mixed class has no importable name.
        return _blank_dataset, (self.stock_class,), self.__dict__


def load_dataset(config: Any, *, as_stock: bool = False) -> CheckedDataset:
    """The data set that RecBole would make for `config`, with its files read right.

    `notes` holds what should be announced. `differs_from_stock` holds the reasons why RecBole alone would
    get other ids or another split from these files, and is complete after `build()`.

    `as_stock` is for a model that RecBole alone trained. It keeps RecBole's order of close timestamps and
    its dropping of ids that a feature file lacks, so that only misread text is left to differ.
    """
    workarounds.install()
    _data_files(config)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # RecBole's idioms, on pandas 2
            return _mixed_class(_stock_class(config))(config, as_stock)
    except InputError:
        raise
    except ValueError as error:  # RecBole's way to refuse a setting such as `threshold`
        raise InputError(
            f"RecBole cannot prepare '{config['dataset']}' with these settings: {error}"
        ) from error


def read_labels(
    config: Any, dataset: Any, source: Literal["item", "user"], field: str, notes: Notes
) -> list[tuple[str, ...]]:
    """Each item's or user's values in a field, in RecBole's order and without the padding entry.

    They come straight from the file, so choosing a grouping never changes what is loaded, nor the split.

    Args:
        config: RecBole's config.
        dataset: The loaded data set, which gives the order.
        source: Which file holds the field.
        field: The column to read.
        notes: What should be announced is added here.
    """
    path = data_file(config, source)
    if not path.is_file():
        raise InputError(f"{source}_groups.field '{field}' is read from {path}, which does not exist.")
    file, id_field = open_atomic(config, path), config[ID_SETTINGS[source][0]]
    columns = {
        id_field: file.position(id_field),
        field: file.position(field, f"Correct {source}_groups.field."),
    }
    table = file.read(columns, as_text=[id_field, field])
    rows, listed, cells = table.first_rows(id_field), table.ids(id_field).values, table.text[field]

    ids = pa.array(dataset.field2id_token[id_field][1:].tolist(), pa.string())
    hint = check_ids_match(source, ids, f"{config['dataset']}.inter", listed, path.name)
    kind = file.types[columns[field]]

    def values_of(cell: str) -> tuple[str, ...]:
        if not cell or (kind.startswith("float") and cell in MISSING):
            return ()
        cell = cell.replace("\N{NO-BREAK SPACE}", " ")
        parts = split_sequence(cell, config["seq_separator"]) if kind.endswith("seq") else [cell]
        return tuple(filter(None, map(str.strip, parts)))

    distinct = [*map(values_of, cells.values.to_pylist()), ()]
    joined = [v[0] for v in distinct if len(v) == 1 and re.search(r"[ |,;]", v[0])]
    if kind.endswith("seq") and joined and max(map(len, distinct)) == 1:
        table.notes.append(
            f"seq_separator {config['seq_separator']!r} splits no '{field}', so '{joined[0]}' is one value."
        )
    codes = np.append(cells.codes[rows], -1)[pc.index_in(ids, listed).fill_null(-1).to_numpy()]
    labels = [distinct[code] for code in codes.tolist()]
    note = f"{labels.count(()):,} of {len(labels):,} {source}s have no '{field}' in {path.name}.{hint}"
    notes.extend(table.notes)
    if () in labels:
        notes.add(note)
    return labels


def data_digest(config: Any) -> str:
    """A hash of the content of the files that `config` loads."""
    digest = hashlib.sha256()
    for suffix, path in sorted(_data_files(config).items()):
        with path.open("rb") as stream:
            digest.update(suffix.encode() + hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def _data_files(config: Any) -> dict[str, Path]:
    """The files that `config` loads, by suffix. One that is needed and missing is refused."""
    folder = Path(config["data_path"])
    if not folder.is_dir():
        others = [path.name for path in folder.parent.glob("*") if any(path.glob("*.inter"))]
        hint = f" {suggest(folder.name, others)}" if others else ""
        raise InputError(
            f"dataset: the folder {folder} does not exist, and nothing is downloaded. Set data_path to the "
            f"folder that holds {config['dataset']}/{config['dataset']}.inter.{hint}"
        )
    extra = config["additional_feat_suffix"] or []
    for key in ("load_col", "unload_col"):
        _check_column_setting(config, key, [*ID_SETTINGS, *extra])

    parts, load_col = config["benchmark_filename"], config["load_col"]
    suffixes = [f"{part}.inter" for part in parts] if parts is not None else ["inter"]
    if issubclass(_stock_class(config), stock.KnowledgeBasedDataset):
        suffixes += ["kg", "link"]
    for suffix in ("user", "item"):
        is_named = bool(load_col and load_col.get(suffix))
        is_required = is_named and suffix in (given_by_user(config, "load_col") or ())
        is_wanted = is_named or load_col is None
        if is_required or (is_wanted and data_file(config, suffix).is_file()):
            suffixes.append(suffix)
    files = {suffix: data_file(config, suffix) for suffix in [*suffixes, *extra]}
    for path in files.values():
        if not path.is_file():
            present = ", ".join(sorted(entry.name for entry in folder.iterdir())[:8]) or "nothing"
            raise InputError(f"This run loads {path}, which does not exist. The folder holds {present}.")
    return files


def _check_column_setting(config: Any, key: str, suffixes: list[str]) -> None:
    """Refuse a setting `key`, such as `load_col`, that does not list fields by the suffix of a file."""
    setting = config[key] or {}
    if not isinstance(setting, Mapping):
        raise InputError(f"{key} must list fields by file, like {{inter: [user_id, item_id]}}.")
    for suffix, fields in setting.items():
        if suffix not in suffixes and given_by_user(config, key) and not data_file(config, suffix).is_file():
            raise InputError(f"{key}: there is no kind of file '{suffix}'. {suggest(suffix, suffixes)}")
        if not isinstance(fields, list | tuple | set) and (key, fields) != ("load_col", "*"):
            raise InputError(
                f"{key}.{suffix} must be a list of fields, like [item_id, genre], not {fields!r}."
            )


def _stock_class(config: Any) -> type:
    """The data set class that RecBole would use for the model."""
    if own := getattr(stock, f"{config['model']}Dataset", None):
        return own
    by_type = {
        ModelType.SEQUENTIAL: stock.SequentialDataset,
        ModelType.KNOWLEDGE: stock.KnowledgeBasedDataset,
    }
    return by_type.get(config["MODEL_TYPE"], stock.Dataset)


@cache
def _mixed_class(stock_class: type) -> type[CheckedDataset]:
    """RecBole's data set class with our changes mixed in."""
    augmentation = getattr(stock_class, "data_augmentation", None)
    faster = [Augmenting] if augmentation is stock.SequentialDataset.data_augmentation else []
    return type(stock_class.__name__, (CheckedDataset, *faster, stock_class), {"stock_class": stock_class})


def _blank_dataset(stock_class: type) -> CheckedDataset:
    """An empty data set for pickle to fill."""
    return object.__new__(_mixed_class(stock_class))
