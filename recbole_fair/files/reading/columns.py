"""The columns that the commands read, and what files commonly call them."""

from collections.abc import Mapping, Sequence

from recbole_fair.files.reading.source import Source

USER, ITEM, REQUEST = "user_id", "item_id", "request_id"
SCORE, RANK, TIME, RATING, LABEL = "score", "rank", "timestamp", "rating", "label"

USUAL = {
    USER: (USER, "user"),
    ITEM: (ITEM, "item", "item_ids", "items", "recommendations", "recs"),
    REQUEST: (REQUEST, "request"),
    SCORE: (SCORE, "scores"),
    RANK: (RANK, "ranks", "position"),
    LABEL: (LABEL, "relevance", "clicked", "click"),
    TIME: (TIME, "datetime", "time", "date"),
}


def spellings(everywhere: Mapping[str, str | None], here: Mapping[str, str]) -> dict[str, Sequence[str]]:
    """A file's own names hold. An id column that is named for all files may keep its usual name in some."""
    found: dict[str, Sequence[str]] = dict(USUAL)
    for column, name in everywhere.items():
        if name is not None:
            found[column] = (name, *USUAL[column]) if column in (USER, ITEM) else (name,)
    return found | {column: (name,) for column, name in here.items()}


def is_named(source: Source, column: str) -> bool:
    """Whether the user named the column, which must then be there."""
    return column in source.spellings and source.spellings[column] != USUAL.get(column)


def check_named_ids(sources: Sequence[Source]) -> None:
    """Refuse a name that no file has: falling back in all of them would hide a slip."""
    for column in (USER, ITEM):
        if is_named(sources[0], column):
            name = sources[0].spellings[column][0]
            if all(source.header_with([USER, ITEM]).find([name]) is None for source in sources):
                sources[0].header_with([USER, ITEM]).position(name)
