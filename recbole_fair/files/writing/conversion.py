"""From plain tables to RecBole's atomic files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import CodedColumn
from recbole_fair.files.reading.columns import ITEM, RATING, TIME, USER, check_named_ids, is_named
from recbole_fair.files.reading.header import Header, shorten
from recbole_fair.files.reading.list_cells import JOINER, LIST_SEPARATOR, are_written_lists, split_cells
from recbole_fair.files.reading.source import Source
from recbole_fair.files.reading.table import LoadedTable, check_ids_match
from recbole_fair.files.writing.tables import write_table


@dataclass(frozen=True)
class Conversion:
    interactions: Source
    items: Source | None = None  # holds the item fields; by default the interactions do
    item_fields: Mapping[str, str] = field(default_factory=dict)  # each column's atomic type
    row_order: bool = False  # stands for time, whatever the columns are
    list_separator: str = LIST_SEPARATOR
    first_value: bool = False  # where an item's rows disagree, take the first
    where: Mapping[str, str] = field(default_factory=dict)
    sample_users: int | None = None
    seed: int = 0


def convert(job: Conversion, inter_path: Path, item_path: Path) -> list[str]:
    """Write the `.inter` file and, given item fields, the `.item` file. Returns what should be announced."""
    header = job.interactions.header_with([USER, ITEM])
    table = _read_interactions(job, header)
    users, items = table.ids(USER), table.ids(ITEM)
    rows, notes = _chosen_rows(job, table, users), list(table.notes)

    inter = {"user_id:token": _cells(users, rows), "item_id:token": _cells(items, rows)}
    if RATING in table.numbers:
        inter["rating:float"] = table.numbers[RATING][rows]
    if TIME in table.text:
        try:
            inter["timestamp:float"] = table.times(TIME)[rows]
        except InputError as error:
            raise InputError(
                f"{error} --time-column names another column, and --row-order uses none."
            ) from None
        notes.append(f"Time is taken from '{table.titles[TIME]}'.")
    else:
        inter["timestamp:float"] = np.arange(len(rows))
        notes.append("No time column: the order of the rows stands for time.")
        if likely := [name for name in header.names if re.search(r"(?i)time|date|_at$|^ts$", name)]:
            notes.append(f"If '{shorten(likely[0])}' holds the time, name it with --time-column.")
    item = _item_columns(job, table, np.unique(items.codes[rows]), notes) if job.item_fields else None

    write_table(inter_path, inter, for_recbole=True)
    n_users, n_items = (len(np.unique(ids.codes[rows])) for ids in (users, items))
    notes.append(
        f"Wrote {inter_path}: {len(rows):,} of {len(table):,} rows, {n_users:,} users, {n_items:,} items."
    )
    if item:
        write_table(item_path, item, for_recbole=True)
        notes.append(f"Wrote {item_path}: {', '.join(item)}.")
    return notes


def _read_interactions(job: Conversion, header: Header) -> LoadedTable:
    source = job.interactions
    check_named_ids([source, *([job.items] if job.items else [])])
    ids = {column: source.position(header, column) for column in (USER, ITEM)}
    text, numbers = ({}, {}) if job.items else _field_positions(job, header)
    text |= {_key("where", name): header.position(name) for name in job.where}
    for column, positions in [(RATING, numbers), *([] if job.row_order else [(TIME, text)])]:
        if is_named(source, column) or source.find(header, column) is not None:
            positions[column] = source.position(header, column)
    return source.read_columns(
        header, ids | text, numbers, ITEM if source.holds_lists(header, ids[ITEM]) else None
    )


def _field_positions(job: Conversion, header: Header) -> tuple[dict[str, int], dict[str, int]]:
    """Those of the text fields, and those of the numbers."""
    text: dict[str, int] = {}
    numbers: dict[str, int] = {}
    for name, kind in job.item_fields.items():
        (numbers if kind == "float" else text)[_key("field", name)] = header.position(name)
    return text, numbers


def _key(use: str, name: str) -> str:
    """One column may be read for several uses."""
    return f"{use} {name}"


def _cells(column: CodedColumn, rows: np.ndarray) -> pa.Array:
    return column.values.take(column.codes[rows])


def _chosen_rows(job: Conversion, table: LoadedTable, users: CodedColumn) -> np.ndarray:
    kept = np.ones(len(table), dtype=bool)
    for name, value in job.where.items():
        column = table.text[_key("where", name)]
        kept &= column.codes == pc.index(column.values, value).as_py()
        if not kept.any():
            seen = ", ".join(map(shorten, column.values[:5].to_pylist()))
            raise InputError(f"--where {name}={value} leaves no row of {table.path}. '{name}' holds {seen}.")
    if not kept.any():
        raise InputError(f"{table.path} has a header and no rows.")
    present = np.unique(users.codes[kept])
    if job.sample_users is not None and job.sample_users < len(present):
        # Drawn from the sorted ids, so that the sample does not depend on the order of the rows.
        present = present[pc.sort_indices(users.values.take(present)).to_numpy()]
        kept &= np.isin(users.codes, np.random.default_rng(job.seed).permutation(present)[: job.sample_users])
    return np.flatnonzero(kept)


def _item_columns(
    job: Conversion, table: LoadedTable, used: np.ndarray, notes: list[str]
) -> dict[str, pa.Array]:
    used_ids = table.text[ITEM].values.take(used)
    if job.items is not None:
        header = job.items.header_with([ITEM, *job.item_fields])
        position = job.items.position(header, ITEM)
        text, numbers = _field_positions(job, header)
        table = job.items.read_columns(header, {ITEM: position} | text, numbers)
        notes += table.notes
    ids = table.ids(ITEM)
    hint = check_ids_match("item", used_ids, job.interactions.path, ids.values, table.path)
    compared = [] if job.first_value else [_key("field", name) for name in job.item_fields]
    rows = table.first_rows(ITEM, "--first-value takes the first.", compared)
    # An item that nobody in the output touched would still be recommended, untrained.
    rows = rows[ids.positions_in(used_ids) >= 0]
    if len(rows) < len(used_ids):
        notes.append(f"{len(used_ids) - len(rows):,} items are not in {table.path}, and have no label.{hint}")

    columns = {"item_id:token": _cells(ids, rows)}
    for name, kind in job.item_fields.items():
        key = _key("field", name)
        cells = table.numbers[key][rows] if kind == "float" else _cells(table.text[key], rows).to_pylist()
        if kind == "token" and (any(JOINER in cell for cell in cells) or are_written_lists(cells)):
            kind = "token_seq"
            notes.append(f"'{name}' holds lists, so it is written as a token_seq.")
        if kind == "token_seq":
            lists = split_cells(cells, job.list_separator)
            cells = [" ".join("_".join(value.split()) for value in values) for values in lists]
        elif kind == "token":
            cells = [" ".join(cell.split()) for cell in cells]
            if any(job.list_separator in cell for cell in cells):
                notes.append(
                    f"'{name}' holds '{job.list_separator}'. To split it there, write {name}:token_seq."
                )
        columns[f"{name}:{kind}"] = pa.array(cells, from_pandas=True)
    return columns
