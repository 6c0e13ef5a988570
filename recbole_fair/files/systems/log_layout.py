"""Which columns of a log of served lists are read as what, whether it is read whole or streamed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.core.notes import Notes
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.cells import MISSING, as_text, label_values
from recbole_fair.files.reading.columns import (
    CLICK,
    NONE,
    PROPENSITY,
    RANK,
    REQUEST,
    SCORE,
    USER,
    is_named,
)
from recbole_fair.files.reading.formats import BadCell
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.labels import LabelTable
from recbole_fair.files.reading.source import PLACE, Source
from recbole_fair.files.systems.contradictions import (
    check_fused_visits,
    check_only_guests,
    check_score_direction,
    check_split_visits,
)
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.layout import TableLayout
from recbole_fair.files.systems.request_columns import RequestColumns, coded_text


@dataclass(frozen=True, eq=False)
class LogLayout:
    """How a log is read.

    Attributes:
        table: The roles of its columns. A user, a request, a score and a click are each there only if the log
            has one.
        order: The role that orders each list: `RANK`, `SCORE` or, in a nested table, `PLACE`.
        requests: Where the values of `segments` and of `where` come from.
        segments: The names of the columns of which each list's value is wanted.
        where: For some names, the values that a row must have to be read.
        may_be_distances: Whether scores order the lists, and nothing says that the highest is the best.
    """

    table: TableLayout
    order: str
    requests: RequestColumns
    segments: Sequence[str]
    where: Mapping[str, Sequence[str]]
    may_be_distances: bool

    @classmethod
    def of(
        cls,
        source: Source,
        inputs: Inputs,
        notes: Notes,
        *,
        segments: Sequence[str] = (),
        users: LabelTable | None = None,
        propensities: bool = False,
    ) -> Self:
        """Choose the columns of `source`, refuse them if the data disagrees, and say them in `notes`.

        Args:
            source: The log.
            inputs: The options that say what it means, and which rows to keep.
            notes: Takes what the user should be told.
            segments: Names such as "day" or "country", of which each list's value is wanted.
            users: The table of users, in which a name is looked for if the log lacks it.
            propensities: Whether to read the chance with which each row was shown, if the log has it.
        """
        layout = TableLayout.of(source, needs_user=False).with_optional(REQUEST)
        # trec_eval goes by the score, whatever the rank says.
        layout = layout.ordered_by(SCORE, RANK) if layout.header.trec else layout.ordered_by(RANK, SCORE)
        layout = layout.with_optional(SCORE).with_optional(CLICK)
        if propensities:
            layout = layout.with_optional(PROPENSITY)
        if USER not in layout.columns:
            check_only_guests(layout)
        if layout.nested and CLICK in layout.columns:
            _check_a_click_for_each_item(layout)

        order = RANK if RANK in layout.columns else PLACE if layout.nested else SCORE
        if REQUEST in layout.columns and not layout.nested and inputs.exposure_per != "row":
            check_split_visits(layout)
        about_score, in_doubt = "kept, but it does not order the lists", False
        if order == SCORE:
            if inputs.best_score is None and not layout.header.trec:
                in_doubt = check_score_direction(layout)
            if may_fuse_visits(layout):
                check_fused_visits(layout)
            about_score = f"each list is ranked by it, {inputs.best_score or 'highest'} first"
            if layout.header.trec:
                about_score += ", as in trec_eval"
        requests = RequestColumns(layout, [*segments, *inputs.where], users)
        notes.add(requests.layout.describe({SCORE: about_score}, requests.uses))
        return cls(requests.layout, order, requests, list(dict.fromkeys(segments)), inputs.where, in_doubt)

    def first_rank(self, inputs: Inputs) -> int | str | None:
        """The rank at the top of a list, as `order` counts: 0, 1, "each", or None if the data must say."""
        if self.order != RANK:
            return 0 if self.order == SCORE else 1
        given = inputs.first_rank
        return given if given in (None, "each") else int(str(given))

    @property
    def keys(self) -> list[str]:
        """The roles whose values together name a list. With none, each row of the file is a list."""
        if self.table.nested and REQUEST not in self.table.columns:
            return []
        return [role for role in (USER, REQUEST) if role in self.table.columns]


def may_fuse_visits(layout: TableLayout) -> bool:
    """Whether a user's rows are taken as one list only because nothing says otherwise."""
    names_requests = REQUEST in layout.columns or is_named(layout.source, REQUEST)
    return USER in layout.columns and not names_requests and not layout.header.trec


def click_counts(cells: pa.Array) -> np.ndarray:
    """The clicks that `cells` of any type stand for, where an empty one has none. Raises `BadCell`."""
    if pa.types.is_boolean(cells.type):
        cells = cells.cast(pa.int8())
    if pa.types.is_integer(cells.type):
        clicks = (cells.fill_null(0) if cells.null_count else cells).to_numpy().astype(np.float32)
    else:
        coded = coded_text(cells)
        distinct = label_values(pc.if_else(pc.is_in(coded.values, pa.array(MISSING)), "0", coded.values))
        clicks = distinct.astype(np.float32)[coded.codes]
    if not clicks.min(initial=0) >= 0:
        row = int((clicks >= 0).argmin())
        raise BadCell(
            row,
            f"holds '{shorten(as_text(cells)[row].as_py())}'. Write 1 for a click and 0 for none. If the "
            f"column holds no clicks, give {option('columns', {CLICK: NONE})}.",
        )
    return clicks


def _check_a_click_for_each_item(layout: TableLayout) -> None:
    """Refuse one click beside a whole list, which would count for each of its items."""
    position = layout.columns[CLICK]
    if not layout.source.holds_lists(layout.header, position):
        raise InputError(
            f"{layout.source.path}: '{layout.header.title(position)}' has one value for a whole list, so it "
            "does not say which item was clicked. Give a list such as [0, 1, 0], or leave the column unread "
            f"with {option('columns', {CLICK: NONE})}."
        )
