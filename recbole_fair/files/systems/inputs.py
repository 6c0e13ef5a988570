"""The tables that a user gives, and how to take them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from recbole_fair.errors import InputError, option, suggest
from recbole_fair.files.reading.source import Source

CHOICES = {
    "best_score": ("highest", "lowest"),
    "first_rank": ("0", "1", "each"),
    "exposure_per": ("list", "row"),
    "lists_without_clicks": ("count", "skip"),
}


@dataclass(frozen=True)
class Inputs:
    """The tables of an audit or a comparison, and what their owner says about their meaning.

    Attributes:
        main: The scores, or the served lists.
        items: The catalogue, with columns of labels.
        history: Past interactions.
        validation: Interactions on which methods are fitted and chosen.
        held_out: Later interactions, which measure accuracy.
        log: Beside scores, lists that were served, with their clicks.
        users: The users, with columns of labels.
        separators: For a column of labels, the text between a cell's values. "none" keeps each cell whole.
        padding: Item ids that fill a short list, beside the usual ones.
        keep_seen: Whether items from a user's history or validation data may be shown.
        trust_held_out: Whether held-out data is taken as such though it looks like a log of clicks.
        required_label: A column of the items in which every item must have a value.
        best_score: "highest", or "lowest" for distances. None means highest, unless the data says otherwise.
        first_rank: The rank at the top of a served list: 0, 1, or "each" for each list's own lowest rank.
            None means 0 if any rank is 0, and else 1.
        exposure_per: "list" if each served list counts once, or "row" if each row counts by its rank alone.
            None means "row" if every list is one row, and else "list".
        binary_labels: Whether every held-out label above 0 is a gain of 1 in NDCG, whatever its size.
        only_listed_users: Whether held-out users who got no list are left out of the accuracy.
        lists_without_clicks: "count" if every list without a held-out hit is a miss, or "skip" to leave such
            lists out. None counts those that the held-out table speaks of, and all in a log of clicks.
        by: The columns, or periods such as "day", by which an audit is sliced.
        where: For some such names, the values that a row of the log must have to be audited.
    """

    main: Source
    items: Source
    history: Source | None = None
    validation: Source | None = None
    held_out: Source | None = None
    log: Source | None = None
    users: Source | None = None
    separators: Mapping[str, str] = field(default_factory=dict)
    padding: Sequence[str] = ()
    keep_seen: bool = False
    trust_held_out: bool = False
    required_label: str | None = None
    best_score: str | None = None
    first_rank: int | str | None = None
    exposure_per: str | None = None
    binary_labels: bool = False
    only_listed_users: bool = False
    lists_without_clicks: str | None = None
    by: Sequence[str] = ()
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            if value is not None and str(value) not in choices:
                raise InputError(f"{option(name)} cannot be '{value}'. {suggest(value, choices)}")

    @property
    def sources(self) -> list[Source]:
        """The tables that were given, the main one first."""
        given = (self.main, self.items, self.history, self.validation, self.held_out, self.log, self.users)
        return [source for source in given if source is not None]

    @property
    def paths(self) -> list[Path]:
        """The files and folders among them."""
        return [source.path for source in self.sources if source.data is None]
