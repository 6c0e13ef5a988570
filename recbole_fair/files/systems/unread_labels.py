"""The refusal of held-out rows that would all count as hits, while an unread column says otherwise."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.cells import MISSING, label_values
from recbole_fair.files.reading.columns import (
    ITEM,
    LABEL,
    NONE,
    RANK,
    REQUEST,
    TIME,
    USER,
    is_named,
    words_of,
)
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.list_cells import split_cells
from recbole_fair.files.systems.contradictions import unread_measures
from recbole_fair.files.systems.layout import TableLayout

# These are searched for in the `words_of` a column's name. The first say what the user did.
_OUTCOME = re.compile(
    r"\b(y|target|label|rel|relevan\w+|rating|score|grade|reward|hit|(dis)?liked?|click(s|ed)?|bought"
    r"|purchased|conver(ted|sion)|watched|positive|outcome|feedback|response|reaction|sentiment|vote|thumbs)\b"
    r"|^(event|action|interaction|behaviou?r)( type| name)?$"
)
# These say when, where or by whom something happened, or what the item is. None says whether it was liked.
_CIRCUMSTANCE = re.compile(
    r"\b(hour|day ?of ?week|dow|week(day|end)?|month|year|holiday|night|fold|split|test|train|control|variant"
    r"|gender|sex|male|female|age|premium|member|subscriber|guest|logged in|signed in|new (user|customer)"
    r"|device|mobile|desktop|tablet|app|web|ios|android|platform|organic|verified|helpful|early access"
    r"|price|discount(ed)?|promo(tion)?|on sale|in stock|sponsored|category|genre|brand)\b"
)
_GRADES = np.arange(-2, 10.5, 0.5)
_FEWEST_ZEROS = 0.2  # the share of zeros from which counts or durations may be labels
_MOST_WORDS = 10  # a column with more distinct ones is no kind of outcome
_UNLIKELY = 0.001


def check_unread_labels(layout: TableLayout, table: str) -> None:
    """Refuse held-out rows that would all be hits, while an unread column seems to tell hits from misses.

    Args:
        layout: How the held-out or validation data would be read.
        table: Its name in the options to offer, or "" to offer those for all tables.
    """
    if LABEL in layout.columns or is_named(layout.source, LABEL):
        return
    other_roles = [layout.find(role) for role in (REQUEST, RANK, TIME)]
    for position in unread_measures(layout):
        title = layout.header.title(position)
        name = words_of(title)
        is_outcome = bool(_OUTCOME.search(name)) and not name.startswith("helpful")
        if position in other_roles or (_CIRCUMSTANCE.search(name) and not is_outcome):
            continue
        sign = _sign_of_misses(layout, position, is_outcome)
        if sign and (is_outcome or not _describes_users_or_items(layout, position)):
            raise InputError(
                f"{layout.source.path}: every row would count as a hit, but the unread column '{title}' "
                f"{sign}. If it tells the hits from the others, give "
                f"{option('columns', {LABEL: title}, table=table)}. "
                f"If every row is a hit, give {option('columns', {LABEL: NONE}, table=table)}."
            )


def _sign_of_misses(layout: TableLayout, position: int, is_outcome: bool) -> str:
    """In words, what makes a column look like labels with both hits and misses. Empty if nothing does.

    That is grades with zeros, many zeros among other numbers, 1 or nothing. If its name `is_outcome`, any
    few words count too. All rows may be needed, since files often hold their
    hits first, but any other column is given up early.
    """
    words, grades = set[str](), set[float]()
    n_values, n_zeros, n_missing, all_grades = 0, 0, 0, True
    try:
        for batch, _ in layout.source.batches(layout.header, {LABEL: position}, {}):
            cells = batch[LABEL]
            if layout.nested:
                cells = pa.array([one for cell in split_cells(cells.to_pylist()) for one in cell], "string")
            filled = cells.filter(pc.invert(pc.is_in(cells, pa.array(MISSING))))
            distinct, counts = pc.value_counts(filled).flatten()
            values = label_values(distinct)
            n_values, n_missing = n_values + len(filled), n_missing + len(cells) - len(filled)
            n_zeros += counts.to_numpy()[values == 0].sum()
            words.update(distinct.filter(np.isnan(values))[: _MOST_WORDS + 1].to_pylist())
            numbers = values[~np.isnan(values)]
            all_grades = all_grades and bool(np.isin(numbers, _GRADES).all())
            if len(words) > _MOST_WORDS or (not all_grades and n_zeros < _FEWEST_ZEROS * n_values):
                return ""
            grades.update([numbers.min(), numbers.max()] if len(numbers) else [])
    except InputError:  # a column that cannot be read is no label
        return ""
    if words:
        is_mixed = len(words) + len(grades) + bool(n_missing) > 1
        return f"holds words such as '{shorten(min(words))}'" if is_outcome and is_mixed else ""
    if grades == {1} and n_missing:
        return "is empty in some"
    return "marks a miss in some" if grades and min(grades) <= 0 < max(grades) else ""


def _describes_users_or_items(layout: TableLayout, position: int) -> bool:
    """Whether a column has one value for each user, or one for each item, and chance cannot explain that."""
    if layout.nested:
        return False
    positions = {USER: layout.columns[USER], ITEM: layout.columns[ITEM], LABEL: position}
    columns = layout.source.read_columns(layout.header, positions, {}).text
    values = columns[LABEL].codes
    commonest = np.bincount(values).max() / len(values)
    for owners in columns[USER], columns[ITEM]:
        by_owner = np.empty(len(owners.values), values.dtype)
        by_owner[owners.codes] = values
        n_repeats = len(values) - len(by_owner)
        if commonest**n_repeats < _UNLIKELY and np.array_equal(by_owner[owners.codes], values):
            return True
    return False
