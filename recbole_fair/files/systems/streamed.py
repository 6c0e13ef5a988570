"""A table of scores of any size, reranked from saved prices."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.core.notes import Notes
from recbole_fair.errors import InputError, suggest
from recbole_fair.files.reading.columns import ITEM, RANK, SCORE, USER, check_named_ids
from recbole_fair.files.reading.formats import RowPlaces
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.labels import LabelTable
from recbole_fair.files.reading.source import PLACE, Source
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.rows import Layout, padding_ids
from recbole_fair.files.writing.tables import write_batches
from recbole_fair.serving.controller import Controller
from recbole_fair.serving.prices import Prices
from recbole_fair.serving.rules import Catalogue, PricedRule
from recbole_fair.serving.stream import SCHEMA, Stream


def stream_table(
    inputs: Inputs, prices: Prices, output: Path, *, group_column: str | None, adapt: bool
) -> tuple[Stream, list[str]]:
    """Write the lists. Returns the stream, which has counted them, and what should be announced."""
    notes = Notes()
    check_named_ids(inputs.sources)
    if inputs.history is None and prices.needs_history:
        raise InputError("These prices were fitted with users' histories. Give --history.")
    catalogue = _catalogue(inputs, prices, group_column, notes)
    stream = Stream(Controller(prices) if adapt else prices, catalogue, keep_seen=inputs.keep_seen)
    padding = padding_ids(inputs.padding, pa.array(catalogue.ids))
    scored = Layout.of(inputs.main)
    parts = [_rows(stream, scored, scored.order(SCORE, RANK), padding)]
    if inputs.history:
        parts.append(_rows(stream, Layout.of(inputs.history), None, padding))

    def lists() -> Iterator[pa.RecordBatch]:
        yield from stream.lists(chain(*parts), output.parent)
        _check_counts(stream, inputs.main, inputs.history)

    notes.extend(write_batches(output, SCHEMA, lists()))
    counts = {
        f"Users with fewer than {prices.k} candidates": stream.n_short,
        "Users without a history": (stream.n_users - stream.n_with_history) * bool(inputs.history),
        "Rows of the history with unknown items, counted for no group": stream.n_unknown_seen,
    }
    return stream, list(notes) + [f"{subject}: {count:,}." for subject, count in counts.items() if count]


def _rows(
    stream: Stream, layout: Layout, order: dict[str, int] | None, padding: pa.Array
) -> Iterator[pa.RecordBatch]:
    """Without an `order` the rows are history."""
    source, unnest = layout.source, ITEM if layout.nested else None
    fillers = pa.concat_arrays([padding, pa.array([""] * layout.nested, pa.string())])
    for batch, places in source.batches(layout.header, layout.ids, order or {}, unnest):
        if (padded := pc.is_in(batch[ITEM], fillers).to_numpy(False)).any():
            batch, places = batch.filter(~padded), places.take(~padded)
        if order is None:
            scores = np.zeros(len(batch))
        else:
            scores = batch[next(iter(order), PLACE)].to_numpy(False) * (1 if SCORE in order else -1)
        seen = np.full(len(batch), order is None)
        yield stream.rows(batch[USER], batch[ITEM], scores, seen, partial(_place, source, places))


def _place(source: Source, places: RowPlaces, row: int) -> str:
    return f"{source.path}, {places[row]}"


def _check_counts(stream: Stream, scores: Source, history: Source | None) -> None:
    if not stream.n_lists:
        raise InputError(f"{scores.path} has no candidate that may be shown. Check it, or pass --keep-seen.")
    if history and not stream.n_with_history:
        raise InputError(
            f"{history.path} has no known item for any user of {scores.path}. Ids are compared as text, so "
            "write them the same way in both."
        )


def _catalogue(inputs: Inputs, prices: Prices, group_column: str | None, notes: Notes) -> Catalogue:
    """A grouping that is a column of the items' table is read from there, and any other from the prices."""
    ranker, stored = prices.ranker, prices.ranker.catalogue
    if inputs.items is None:
        if stored is None:
            raise InputError("These prices list no items. Give --items, with each item's group.")
        return stored
    items = LabelTable(inputs.items, ITEM, inputs.separators, notes)
    known = list(stored.ids) if stored else []
    ids = list(dict.fromkeys([*known, *items.ids.to_pylist()]))
    table, complete = np.full((len(ids), ranker.width), -1), np.ones(len(ids), dtype=bool)
    if stored:
        table[: len(known)] = stored.table
    rows = Catalogue(ids, table).find(items.ids.to_pylist())
    real = ~pc.is_in(items.ids, pa.array(inputs.padding, pa.string())).to_numpy(False)
    for rule, columns in zip(ranker.rules, ranker.columns, strict=True):
        named = group_column if rule is ranker.rules[0] else None
        if stored and not named and items.header.find([rule.grouping]) is None:
            complete[len(known) :] = False
            continue
        labels = [cell for cell, kept in zip(items.labels(named or rule.grouping), real, strict=True) if kept]
        indices = {cell: _indices(cell, rule, inputs.items.path) for cell in set(labels)}
        table[rows[real], columns] = [indices[cell] for cell in labels]
    kept = np.flatnonzero(complete & (table[:, 0] >= 0))
    return Catalogue([ids[row] for row in kept], table[kept])


def _indices(cell: tuple[str, ...], rule: PricedRule, path: Path) -> list[int]:
    numbers = rule.numbers
    for name in cell:
        if name not in numbers:
            raise InputError(
                f"{path}: the prices know no group '{shorten(name)}' of '{rule.grouping}'. "
                f"{suggest(name, rule.group_names)} For a new group, fit again."
            )
    found = sorted({numbers[name] for name in cell}) or [numbers.get(UNLABELLED, -1)]
    if len(found) > rule.columns:
        raise InputError(
            f"{path}: an item has more groups of '{rule.grouping}' than any in the fit. Fit again."
        )
    return found + [-1] * (rule.columns - len(found))
