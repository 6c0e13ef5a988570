"""A log of served lists and the tables beside it, as the pipeline takes them."""

from dataclasses import replace

import numpy as np

from recbole_fair.core.notes import Notes
from recbole_fair.core.slots import Slots
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.columns import ITEM, NONE, RANK, REQUEST, USER
from recbole_fair.files.systems.contradictions import check_scores_of_hits, rise_like_distances, steps_between
from recbole_fair.files.systems.held_out import HeldOutTable
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.log import read_log
from recbole_fair.files.systems.log_layout import LogLayout
from recbole_fair.files.systems.reader import UsersAndItemsReader
from recbole_fair.pipeline.system import Split
from recbole_fair.settings.fair import FairSettings
from recbole_fair.sparse import holds

AS_SERVED = "the lists as served"
_LISTS_CHECKED = 1000


def open_served(inputs: Inputs, fair: FairSettings, notes: Notes) -> tuple[LogLayout, UsersAndItemsReader]:
    """Choose the columns of the log `inputs.main`, and check the tables beside it. No list is read yet.

    `fair` says what labels are needed, and `notes` takes what the user should be told.
    """
    later = Notes()  # the log's line comes first
    reader = UsersAndItemsReader(inputs, fair, later)
    segments = [*inputs.by, *fair.segment_columns]
    layout = LogLayout.of(inputs.main, inputs, notes, segments=segments, users=reader.users)
    notes.extend(later)
    reader.notes = notes
    if USER not in layout.table.columns and (other := inputs.history or inputs.held_out or inputs.users):
        raise InputError(
            f"{other.path} is about users, and {inputs.main.path} has no column '{USER}'. Give "
            f"{option('columns', {USER: 'NAME'}, table='lists')}, or leave {option(other.table)} out."
        )
    return layout, reader


def read_served(
    inputs: Inputs, layout: LogLayout, reader: UsersAndItemsReader, topk: list[int], notes: Notes
) -> tuple[UsersAndItems, Split, int]:
    """Read a log of served lists and the tables beside it.

    Args:
        inputs: The tables.
        layout: How the log is read, from `open_served`.
        reader: The reader of the other tables, likewise.
        topk: The cut-offs to measure at. If it is empty, all ranks count.
        notes: Takes what the user should be told.

    Returns:
        The users and items, the lists in the order of the table, and how many ranks count.
    """
    held_out = None
    if inputs.held_out:
        by_request = REQUEST in layout.table.columns
        held_out = HeldOutTable(inputs.held_out, inputs, reader.padding, notes, by_request=by_request)
    log = read_log(layout, inputs, reader.padding, topk, notes)
    known = reader.read(log.table, log.users.values, held_out)
    items = log.table.text[ITEM].positions_in(known.item_ids)[log.slots.items]
    served = replace(log.slots, items=items)
    if layout.order == RANK and inputs.best_score is None and _scores_rise(served):
        notes.add(
            f"{inputs.main.path}: the scores rise with the rank, as distances do. The lists are taken as "
            f"ranked. To rank them by score, give {option('columns', {RANK: NONE})}."
        )
    split = Split(
        reader.listed_users[log.users.codes],
        served=served,
        request_ids=log.request_ids,
        exposure_per_row=log.exposure_per_row,
        guests=log.guests,
        segments=log.segments,
        protocol=AS_SERVED,
    )
    if held_out:
        split = held_out.judge(split.with_unlisted(reader.unlisted_users), known)
        if layout.may_be_distances:
            _check_hits(layout, served, split)

    assert split.served is not None
    if beyond := np.count_nonzero(served.ranks >= log.k):
        notes.add(say_beyond(inputs, log.k, int(beyond), len(served.items)))
        split = replace(split, served=split.served.where(split.served.ranks < log.k))
    return known, split, log.k


def say_beyond(inputs: Inputs, k: int, count: int, n_entries: int) -> str:
    """The note that `count` of the log's `n_entries` lie beyond rank `k`. If all do, the log is refused."""
    if count == n_entries:
        raise InputError(f"{inputs.main.path} shows no item in the first {k:,} ranks. Raise {option('k')}.")
    return f"Entries beyond rank {k:,}, which are not measured: {count:,}."


def _check_hits(layout: LogLayout, served: Slots, split: Split) -> None:
    """Refuse the scores of the `served` lists if the `split`'s first hits show them to be distances."""
    lists = np.flatnonzero(split.n_relevant[: len(served)])[: 10 * _LISTS_CHECKED]
    first = served.take(lists)
    assert first.scores is not None and split.relevant is not None
    is_hit = holds(split.relevant, lists[first.rows], first.items)
    check_scores_of_hits(layout.table, first.rows, first.scores, is_hit)


def _scores_rise(served: Slots) -> bool:
    """Whether the first lists have scores that grow from the top down."""
    first = served.take(np.arange(min(len(served), _LISTS_CHECKED)))
    if first.scores is None:
        return False
    return rise_like_distances(steps_between(first.scores, np.diff(first.rows) == 0))
