"""From the tables that a user names, by flag or in Python, to the sources that read them."""

from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

from recbole_fair.errors import InputError, option, suggest
from recbole_fair.files.reading.columns import (
    CLICK,
    ITEM,
    LABEL,
    PROPENSITY,
    RANK,
    RATING,
    REQUEST,
    SCORE,
    TIME,
    USER,
    USUAL,
    spellings,
)
from recbole_fair.files.reading.source import Source
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.settings.reading import LABEL_TABLES, ReadingOptions

_COLUMNS = {*USUAL, RATING}
# Beside the ids, the columns of each table to which a name applies that is given for all tables.
_SHARED_COLUMNS = {
    "scores": (SCORE, RANK, REQUEST),
    "lists": (SCORE, RANK, REQUEST, TIME, CLICK, PROPENSITY),
    "log": (RANK, REQUEST, CLICK, PROPENSITY),
    "history": (TIME,),
    "validation": (LABEL, REQUEST),
    "held_out": (LABEL, REQUEST),
    "interactions": (TIME, RATING),
}


def sources_of(tables: Mapping[str, Any], reading: ReadingOptions) -> dict[str, Source]:
    """A source for each table that is given, by its name.

    Args:
        tables: Every table that the command takes, the main one first: a path, a table in memory, or None.
        reading: How they are written.
    """
    own_columns = {name: own for name, own in reading.columns.items() if isinstance(own, dict)}
    shared = {column: name for column, name in reading.columns.items() if isinstance(name, str)}
    for columns in (shared, *own_columns.values()):
        for column in columns.keys() - _COLUMNS:
            raise InputError(f"columns: no column '{column}' is read. {suggest(column, _COLUMNS)}")
    given = {name: table for name, table in tables.items() if table is not None}
    by_table: dict[str, Mapping[str, Any]] = {
        "columns": own_columns,
        "names": _by_table(reading.names, list(tables)[:1]),
        "encoding": _by_table(reading.encoding, list(given)),
        "list_separator": _by_table(
            reading.list_separator, [name for name in given if name not in LABEL_TABLES]
        ),
    }
    for key, values in by_table.items():
        for name in values.keys() - given.keys():
            hint = f"Give {option(name)}." if name in tables else suggest(name, tables)
            raise InputError(f"{option(key, table=name)} describes a table that is not given. {hint}")

    sources = {}
    for name, table in given.items():
        is_file, names = isinstance(table, str | PathLike), by_table["names"].get(name)
        sources[name] = Source(
            Path(table).expanduser() if is_file else Path(name),
            data=None if is_file else table,
            table=name,
            spellings=_spellings(name, shared, own_columns.get(name, {})),
            names=tuple(names) if names else None,
            encoding=by_table["encoding"].get(name),
            list_separator=by_table["list_separator"].get(name),
            decimal_comma=reading.decimal_comma,
        )
    return sources


def _by_table(value: Any, tables: list[str]) -> Mapping[str, Any]:
    """An option's value for each table, where a single value is meant for all of `tables`."""
    if value is None:
        return {}
    return value if isinstance(value, dict) else dict.fromkeys(tables, value)


def _spellings(table: str, shared: Mapping[str, str], own: Mapping[str, str]) -> dict[str, Any]:
    """What each column may be called in `table`, from the names for all tables and its own."""
    applying = (USER, ITEM, *_SHARED_COLUMNS.get(table, ()))
    found = spellings({column: name for column, name in shared.items() if column in applying}, own)
    if table in ("validation", "held_out") and TIME in shared and TIME not in own:
        found[TIME] = (shared[TIME], *USUAL[TIME])  # it is read only if the table has it
    if table == "history" and LABEL in shared and LABEL not in own:
        found[LABEL] = (shared[LABEL], *USUAL[LABEL])  # it is read only if the history has it
    return found


def inputs_of(tables: Mapping[str, Any], reading: ReadingOptions) -> Inputs:
    """The `tables` with their meaning. The arguments are those of `sources_of`."""
    sources: dict[str, Any] = {"items": None, **sources_of(tables, reading)}
    meaning = reading.model_dump(include={field.name for field in fields(Inputs)})
    return Inputs(sources.pop(next(iter(tables))), **sources, separators=reading.split, **meaning)
