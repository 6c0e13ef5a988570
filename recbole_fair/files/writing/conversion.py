"""From plain tables to RecBole's atomic files."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.errors import InputError
from recbole_fair.files.reading.cells import CodedColumn
from recbole_fair.files.reading.columns import (
    ITEM,
    MOMENT,
    RATING,
    TIME,
    USER,
    check_named_ids,
    describe_columns,
    is_named,
    is_ruled_out,
    words_of,
)
from recbole_fair.files.reading.header import Header, shorten
from recbole_fair.files.reading.list_cells import JOINER, LIST_SEPARATOR, are_written_lists, split_cells
from recbole_fair.files.reading.source import Source
from recbole_fair.files.reading.table import LoadedTable, check_ids_match
from recbole_fair.files.writing.tables import write_table

# Searched for in the `words_of` a column's name. The second finds durations, and the dates of users or items.
_ANY_TIME = re.compile(rf"{MOMENT.pattern}|\b(time|date)\b")
_OTHER_TIME = re.compile(
    r"\b((watch|play|dwell|run|running|read|reading|cook|prep|screen) time|time (spent|zone|on)"
    r"|released?|publi(shed|cation)|birth|sign ?up|registration)\b"
)


@dataclass(frozen=True)
class Conversion:
    """What to convert, and how.

    Attributes:
        interactions: The table of users and items.
        items: The table that holds the item fields. None means that the interactions do.
        item_fields: The columns to carry over, each with its type: "token", "token_seq" or "float".
        row_order: Whether the order of the rows stands for time, even if there is a time column.
        list_separator: What stands between the values of a "token_seq" field.
        first_value: Whether to take the first where an item's rows disagree, rather than refuse.
        where: Only the rows that have these values in these columns are kept.
        sample_users: How many users to keep, drawn at random. None keeps all.
        seed: The seed of that draw.
    """

    interactions: Source
    items: Source | None = None
    item_fields: Mapping[str, str] = field(default_factory=dict)
    row_order: bool = False
    list_separator: str = LIST_SEPARATOR
    first_value: bool = False
    where: Mapping[str, str] = field(default_factory=dict)
    sample_users: int | None = None
    seed: int = 0


def convert(job: Conversion, inter_path: Path, item_path: Path) -> list[str]:
    """Carry out the `job`, and return what should be announced.

    The interactions go to `inter_path`. The item fields, if there are any, go to `item_path`.
    """
    header = job.interactions.header_with([USER, ITEM])
    notes: list[str] = []
    table = _read_interactions(job, header, notes)
    users, items = table.ids(USER), table.ids(ITEM)
    rows = _chosen_rows(job, table, users)
    notes += table.notes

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
    else:
        inter["timestamp:float"] = np.arange(len(rows))
        notes.append("No time column: the order of the rows stands for time.")
    item = _item_columns(job, table, _used(items, rows), notes) if job.item_fields else None

    write_table(inter_path, inter, for_recbole=True)
    n_users, n_items = (len(_used(ids, rows)) for ids in (users, items))
    notes.append(
        f"Wrote {inter_path}: {len(rows):,} of {len(table):,} rows, {n_users:,} users, {n_items:,} items."
    )
    if item:
        write_table(item_path, item, for_recbole=True)
        notes.append(f"Wrote {item_path}: {', '.join(item)}.")
    return notes


def _describe(header: Header, positions: Mapping[str, int]) -> str:
    """One line on which column serves as what, from the positions under which they are read."""
    uses = {position: key.partition(" ")[0].removesuffix("_id") for key, position in positions.items()}
    return describe_columns(header, uses)


def _read_interactions(job: Conversion, header: Header, notes: list[str]) -> LoadedTable:
    """A row for each interaction, with the columns that the job uses. Those are named in `notes`."""
    source = job.interactions
    check_named_ids([source, *([job.items] if job.items else [])])
    ids = {column: source.position(header, column) for column in (USER, ITEM)}
    text, numbers = ({}, {}) if job.items else _field_positions(job, header)
    text |= {_key("filter", name): header.position(name) for name in job.where}

    def is_present(column: str) -> bool:
        if is_ruled_out(source, column):
            return False
        return is_named(source, column) or source.find(header, column) is not None

    if is_present(RATING):
        numbers[RATING] = source.position(header, RATING)
    if is_present(TIME) and not job.row_order:
        text[TIME] = source.position(header, TIME)
    elif not job.row_order and not is_ruled_out(source, TIME):
        _check_unread_times(header, [*text.values(), *numbers.values()])
    notes.append(_describe(header, ids | text | numbers))
    if not source.holds_lists(header, ids[ITEM]):
        return source.read_columns(header, ids | text, numbers)
    table = source.read_columns(header, ids | text, numbers, unnest=ITEM)
    items = table.text[ITEM]
    return table.where(items.codes != pc.index(items.values, "").as_py())  # a user may have an empty list


def _check_unread_times(header: Header, read: list[int]) -> None:
    """Refuse to take the rows' order for the time, while a column that is not `read` is named like one."""
    for position in range(len(header.names)):
        title = header.title(position)
        name = words_of(title)
        if position not in read and _ANY_TIME.search(name) and not _OTHER_TIME.search(name):
            raise InputError(
                f"{header.path}: '{shorten(title)}' may be the time of each interaction. If it is, give "
                f"--time-column {shlex.quote(title)}. If the rows are in the order of time, give --row-order."
            )


def _field_positions(job: Conversion, header: Header) -> tuple[dict[str, int], dict[str, int]]:
    """The positions of the item fields: those that are text, and those that are numbers."""
    text: dict[str, int] = {}
    numbers: dict[str, int] = {}
    for name, kind in job.item_fields.items():
        positions = numbers if kind == "float" else text
        positions[_key("field", name)] = header.position(name)
    return text, numbers


def _key(use: str, name: str) -> str:
    """The name under which a column is read. It holds the use, since one column may have several."""
    return f"{use} {name}"


def _cells(column: CodedColumn, rows: np.ndarray) -> pa.Array:
    return column.values.take(column.codes[rows])


def _used(column: CodedColumn, rows: np.ndarray) -> np.ndarray:
    """The distinct codes in the `rows`, which are indices or a mask, in rising order."""
    return np.flatnonzero(np.bincount(column.codes[rows]))


def _chosen_rows(job: Conversion, table: LoadedTable, users: CodedColumn) -> np.ndarray:
    """The indices of the rows that pass `job.where` and belong to the sampled users."""
    kept = np.ones(len(table), dtype=bool)
    for name, value in job.where.items():
        column = table.text[_key("filter", name)]
        kept &= column.codes == pc.index(column.values, value).as_py()
        if not kept.any():
            seen = ", ".join(map(shorten, column.values[:5].to_pylist()))
            raise InputError(f"--where {name}={value} leaves no row of {table.path}. '{name}' holds {seen}.")
    if not kept.any():
        raise InputError(f"{table.path} has a header and no rows.")
    present = _used(users, kept)
    if job.sample_users is not None and job.sample_users < len(present):
        # Drawn from the sorted ids, so that the sample does not depend on the order of the rows.
        present = present[pc.sort_indices(users.values.take(present)).to_numpy()]
        kept &= np.isin(users.codes, np.random.default_rng(job.seed).permutation(present)[: job.sample_users])
    return np.flatnonzero(kept)


def _item_columns(
    job: Conversion, table: LoadedTable, used: np.ndarray, notes: list[str]
) -> dict[str, pa.Array]:
    """The columns of the `.item` file, for the items whose codes in the interactions are `used`."""
    used_ids = table.text[ITEM].values.take(used)
    if job.items is not None:
        header = job.items.header_with([ITEM, *job.item_fields])
        position = job.items.position(header, ITEM)
        text, numbers = _field_positions(job, header)
        table = job.items.read_columns(header, {ITEM: position} | text, numbers)
        notes += [_describe(header, {ITEM: position} | text | numbers), *table.notes]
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
