"""The roles that a column can have, and what files commonly call it."""

import re
from collections.abc import Mapping, Sequence

from recbole_fair.files.reading.header import Header
from recbole_fair.files.reading.source import Source

USER, ITEM, REQUEST = "user_id", "item_id", "request_id"
SCORE, RANK, TIME, RATING, LABEL = "score", "rank", "timestamp", "rating", "label"
CLICK, PROPENSITY = "click", "propensity"
NONE = "none"  # in place of a column's name, it says that no column has the role
_MOST_UNREAD_NAMED = 30

USUAL = {
    USER: (USER, "user"),
    ITEM: (ITEM, "item", "item_ids", "items", "recommendations", "recs"),
    REQUEST: (REQUEST, "request"),
    SCORE: (SCORE, "scores"),
    RANK: (RANK, "ranks", "position"),
    LABEL: (LABEL, "relevance", "clicked", "click"),
    TIME: (TIME, "datetime", "time", "date"),
    CLICK: (CLICK, "clicked", "clicks", "is_click", "is_clicked"),
    PROPENSITY: (PROPENSITY, "propensity_score", "pscore"),
}

# Searched for in the `words_of` a column's name.
MOMENT = re.compile(
    r"timestamp|datetime|\b(date|day|dt|ts|at)$|^(event |served? |request )?time$"
    r"|^(created|updated|served|logged|shown|generated)( on| time)?$"
)


def words_of(name: str) -> str:
    """A column's `name` as lower-case words: `servedAt` and `served_at` both become 'served at'."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def spellings(everywhere: Mapping[str, str | None], here: Mapping[str, str]) -> dict[str, Sequence[str]]:
    """For each role, the names that its column may have in one table.

    Args:
        everywhere: By role, the name that the user gave for all tables, or None. A table may still have an
            id column under its usual name.
        here: By role, the name that the user gave for this table. It overrides all others.
    """
    found: dict[str, Sequence[str]] = dict(USUAL)
    for role, name in everywhere.items():
        if name is not None:
            found[role] = (name, *USUAL[role]) if role in (USER, ITEM) and name != NONE else (name,)
    return found | {role: (name,) for role, name in here.items()}


def is_named(source: Source, role: str) -> bool:
    """Whether the user said which column of `source` has `role`, or that none has."""
    return role in source.spellings and source.spellings[role] != USUAL.get(role)


def is_ruled_out(source: Source, role: str) -> bool:
    """Whether the user said that no column of `source` has `role`."""
    return [name.lower() for name in source.spellings.get(role, ())] == [NONE]


def check_named_ids(sources: Sequence[Source]) -> None:
    """Refuse an id column's name that none of `sources` has. Using the usual name would hide the slip."""
    for role in (USER, ITEM):
        if is_named(sources[0], role) and not is_ruled_out(sources[0], role):
            name = sources[0].spellings[role][0]
            if all(source.header_with([USER, ITEM]).find([name]) is None for source in sources):
                sources[0].header_with([USER, ITEM]).position(name)


def describe_columns(header: Header, uses: Mapping[int, str]) -> str:
    """One line on what each column of `header` serves as. `uses` has that by position, for those read."""

    def named(position: int) -> str:
        return f"'{header.title(position)}'" if header.names[position] else f"column {position + 1}"

    read = ", ".join(f"{named(position)} as {use}" for position, use in uses.items())
    unread = [named(position) for position in range(len(header.names)) if position not in uses]
    if len(unread) > _MOST_UNREAD_NAMED:
        unread[_MOST_UNREAD_NAMED:] = [f"and {len(unread) - _MOST_UNREAD_NAMED:,} more"]
    return f"Read {header.path}: {read}. Left unread: {', '.join(unread) or 'nothing'}."
