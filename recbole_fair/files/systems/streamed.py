"""A table of scores of any size, reranked from saved prices."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, starmap
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.core.grouping import UNLABELLED
from recbole_fair.core.notes import Notes
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.columns import ITEM, TIME, USER, check_named_ids, describe_columns
from recbole_fair.files.reading.formats import BadCell, RowPlaces
from recbole_fair.files.reading.source import Source, read_ahead
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.layout import TableLayout, padding_ids
from recbole_fair.files.systems.request_columns import RequestColumns
from recbole_fair.files.systems.scored import ScoreColumn
from recbole_fair.files.writing.tables import write_batches
from recbole_fair.serving.prices import Prices
from recbole_fair.serving.stream import SCHEMA, Stream

BATCHES_AHEAD = 8


def stream_table(
    inputs: Inputs, prices: Prices, output: Path, *, group_column: str | None, adapt: bool | None
) -> tuple[Stream, list[str]]:
    """Write a list for each user of a table of scores.

    Args:
        inputs: The scores, the history, the users, and today's items if they are not the fit's.
        prices: The fitted prices.
        output: The file for the lists.
        group_column: The column of the items that names the main groups, if it is not the fit's.
        adapt: Whether to move the prices on the way. With None they move if they hold bounds.

    Returns:
        The stream, which has counted the lists, and what should be announced.
    """
    notes = Notes()
    check_named_ids(inputs.sources)
    if inputs.history is None and prices.needs_history:
        raise InputError(f"These prices were fitted with users' histories. Give {option('history')}.")
    if inputs.items is not None:
        prices, update = prices.with_table(inputs.items, inputs.separators, notes, group_column)
        notes.add(update.describe())
    if prices.lowest_is_best:  # the reader negates them, unless it is told that these scores are otherwise
        inputs = replace(inputs, best_score=inputs.best_score or "lowest")
        prices = prices.changed({"lowest_is_best": False})
    stream = Stream(prices, keep_seen=inputs.keep_seen, adapt=adapt)
    padding = padding_ids(inputs.padding, prices.ranker.requests.catalogue.id_array)
    scores = ScoreColumn.of(inputs, notes, prices.user_fields)
    parts = [_rows(stream, scores.layout, scores, padding)]
    if in_users := [field for field in prices.user_fields if field not in scores.requests.roles]:
        parts.append(_user_rows(stream, inputs.users, in_users, notes))
    elif inputs.users:
        notes.add(f"{inputs.users.path} is not read, since these prices need nothing from it.")
    if inputs.history:
        history = TableLayout.of(inputs.history)
        for role in stream.event_columns:
            history = (
                history.with_optional(role) if role == TIME else history.with_column(role, history.find(role))
            )
        notes.add(history.describe())
        parts.append(_rows(stream, history, None, padding))

    def lists() -> Iterator[pa.RecordBatch]:
        # Reading, bringing each user's rows together and serving each get a thread.
        requests = stream.requests(read_ahead(chain(*parts), BATCHES_AHEAD), output.parent)
        yield from stream.lists(read_ahead(requests, 1))
        _check_counts(stream, inputs)  # before the file takes the place of an earlier one

    notes.extend(write_batches(output, SCHEMA, lists()))
    amiss = stream.server.counts
    counts = {
        f"Lists of fewer than {prices.k} items": amiss["short_lists"],
        "Candidates left out for having no score": amiss["dropped_scores"],
        "Candidates that the catalogue lacks, taken as unlabelled": amiss["unknown_candidates"],
        "Ranks that went to such items": amiss["unknown_shown"],
        "Users who could not be put into a group or segment": amiss["unplaced_users"],
        "Users without a history": stream.n_users - stream.n_with_history if inputs.history else 0,
        "Rows of the history whose item the catalogue lacks": stream.n_unknown_seen,
    }
    notes.extend(f"{subject}: {count:,}." for subject, count in counts.items() if count)
    return stream, list(notes)


def _rows(
    stream: Stream, layout: TableLayout, column: ScoreColumn | None, padding: pa.Array
) -> Iterator[pa.RecordBatch]:
    """A table as the stream's rows, without padding. With no `column` of scores, they are history."""
    if layout.nested:
        padding = pa.concat_arrays([padding, pa.array([""])])
    for batch, places in layout.batches():
        if (padded := pc.is_in(batch[ITEM], padding).to_numpy(False)).any():
            batch, places = batch.filter(~padded), places.take(~padded)
        scores = np.zeros(len(batch)) if column is None else batch[column.role].to_numpy(False)
        if column is not None and column.negated:
            scores = -scores
        seen = np.full(len(batch), column is None)
        labels = {} if column is None else _own_labels(column.requests, batch, layout.source.path, places)
        events = {role: batch[role] for role in stream.event_columns if role in layout.columns}
        place = partial(_place, layout.source.path, places)
        yield stream.rows(batch[USER], batch[ITEM], scores, seen, place, labels, events)


def _own_labels(
    requests: RequestColumns, batch: pa.RecordBatch, path: Path, places: RowPlaces
) -> dict[str, pa.Array]:
    """What a `batch` of scores says about its users, by column. A row without a value gets an empty one."""
    labels = {}
    for name, role in requests.roles.items():
        try:
            coded = requests.values(name, batch[role])
        except BadCell as bad:
            raise InputError(f"{_place(path, places, bad.row)}: the time {bad}") from None
        labels[name] = pc.if_else(pc.equal(coded.values, UNLABELLED), "", coded.values).take(coded.codes)
    return labels


def _user_rows(
    stream: Stream, users: Source | None, fields: list[str], notes: Notes
) -> Iterator[pa.RecordBatch]:
    """The columns `fields` of the table of `users`, as the stream's rows."""
    if users is None:
        raise InputError(f"These prices go by each user's '{fields[0]}'. Give {option('users')}.")
    header = users.header_with([USER])
    columns = {USER: users.position(header, USER)} | {
        _role(field): header.position(field) for field in fields
    }
    notes.add(describe_columns(header, dict.fromkeys(columns.values(), "label") | {columns[USER]: "user"}))

    def rows(batch: pa.RecordBatch, places: RowPlaces) -> pa.RecordBatch:
        items, scores = pa.nulls(len(batch), pa.string()), np.full(len(batch), np.nan)
        labels, place = {field: batch[_role(field)] for field in fields}, partial(_place, users.path, places)
        return stream.rows(batch[USER], items, scores, np.zeros(len(batch), bool), place, labels, {})

    return starmap(rows, users.batches(header, columns, {}))


def _role(field: str) -> str:
    """The name under which a user's column is read, which none of our own columns has."""
    return f"the user's '{field}'"


def _place(path: Path, places: RowPlaces, row: int) -> str:
    return f"{path}, {places[row]}"


def _check_counts(stream: Stream, inputs: Inputs) -> None:
    """Refuse tables that gave no list, or whose ids do not meet."""
    scores, same_way = inputs.main.path, "Ids are compared as text, so write them the same way in both."
    if not stream.server.requests:
        raise InputError(
            f"{scores} has no candidate that may be shown. Check it, or give {option('keep_seen', True)}."
        )
    if stream.server.counts["unknown_candidates"] == stream.n_candidates:
        raise InputError(f"No item of {scores} is in the catalogue. {same_way}")
    if (fields := stream.server.prices.user_fields) and not stream.n_with_labels:
        raise InputError(f"No user of {scores} has a value of '{fields[0]}'. {same_way}")
    if inputs.history and not stream.n_with_history:
        raise InputError(f"{inputs.history.path} has no known item for any user of {scores}. {same_way}")
