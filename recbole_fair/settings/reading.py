"""How a user's tables are written and what they mean. Each option is a Python argument and a flag."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from recbole_fair.registry import Options
from recbole_fair.settings.values import by_commas

LABEL_TABLES = ("items", "users")  # each other table has a row for a user and an item, or for a whole list


def _as_ids(ids: Any) -> list[str]:
    """One id, or any collection of them, as a list of text."""
    several = isinstance(ids, Iterable) and not isinstance(ids, str)
    return [str(one) for one in ids] if several else [str(ids)]


def _as_wanted(values: Any) -> list[str]:
    """The values that a filter keeps, each once. None stands for an empty cell."""
    if not (wanted := _as_ids("" if values is None else values)):
        raise ValueError("give at least one value to keep")
    return list(dict.fromkeys(wanted))


class ReadingOptions(Options):
    """The options for reading tables. Where one takes a dict by table, its keys are such as "held_out"."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    columns: dict[str, str | dict[str, str]] = Field(
        {},
        description="Other names for columns, as in {'item_id': 'sku'}, or for one table, as in "
        "{'items': {'item_id': 'sku'}}. The name 'none' says that a table has no such column.",
    )
    names: list[str] | dict[str, list[str]] | None = Field(
        None, description="The columns of the first table if its file has no header, or a dict by table."
    )
    encoding: str | dict[str, str] | None = Field(
        None, description="The encoding of all text files, or a dict by table. By default UTF-8."
    )
    list_separator: str | dict[str, str] | None = Field(
        None, description="The text between the items where a row holds a whole list, or a dict by table."
    )
    split: dict[str, str] = Field(
        {}, description="For a column of labels, the text between a cell's values, as in {'genres': '|'}."
    )
    padding: Annotated[list[str], BeforeValidator(_as_ids)] = Field(
        [], description="Item ids that only fill short lists, as -1 and [PAD] do by default."
    )
    decimal_comma: bool = Field(False, description="Numbers are written like 0,5.")
    best_score: str | None = Field(
        None, description="Which score is best: highest (the default), or lowest for distances."
    )
    first_rank: str | None = Field(
        None,
        description="The rank at the top of a served list: 0, 1, or each for every list's own lowest rank."
        " By default 0 if any rank is 0, and else 1.",
    )
    binary_labels: bool = Field(False, description="Every held-out label above 0 is a gain of 1 in NDCG.")
    only_listed_users: bool = Field(
        False, description="Leave held-out users who got no list out of the accuracy."
    )
    lists_without_clicks: str | None = Field(
        None,
        description="Whether to count lists with no held-out hit as misses, or to skip them. By default they "
        "count in a log of clicks.",
    )


class ServedOptions(ReadingOptions):
    """The options for reading the lists that were served."""

    by: Annotated[list[str], BeforeValidator(by_commas)] = Field(
        [],
        description="Also judge every rule in each slice of the log, as in ['day', 'surface']. A name is a "
        "column of the log or of the users, or else day, week or month of the log's time column.",
    )
    where: dict[str, Annotated[list[str], BeforeValidator(_as_wanted)]] = Field(
        {},
        description="Audit only the rows with these values, as in {'country': ['DE', 'FR'], 'month': "
        "'2024-01'}. The names are those that `by` takes.",
    )
    stream: bool | None = Field(
        None,
        description="Whether to count the log in bounded memory, and keep no lists. By default a log of over "
        "10 million rows is streamed, unless something that was asked for needs its lists.",
    )
    exposure_per: str | None = Field(
        None,
        description="With list, each list counts once in exposure. With row, each row counts by its rank "
        "alone. By default list, unless every list is one row.",
    )


class ScoredOptions(ReadingOptions):
    """The options for reading scores."""

    keep_seen: bool = Field(False, description="Allow items from a user's history and validation data.")
    trust_held_out: bool = Field(
        False, description="Measure accuracy on held-out data even if it looks like a log of clicks."
    )
