"""The tables that a user gives, and how to take them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from recbole_fair.files.reading.source import Source


@dataclass(frozen=True)
class Inputs:
    main: Source  # the scores, or the served lists
    items: Source
    history: Source | None = None
    validation: Source | None = None
    held_out: Source | None = None
    users: Source | None = None
    separators: Mapping[str, str] = field(default_factory=dict)  # by column: what parts a cell's labels
    padding: Sequence[str] = ()  # item ids that fill a short list, beside the usual ones
    keep_seen: bool = False
    required_label: str | None = None  # a column of the items that every item must have a value in

    @property
    def sources(self) -> list[Source]:
        given = (self.main, self.items, self.history, self.validation, self.held_out, self.users)
        return [source for source in given if source is not None]

    @property
    def paths(self) -> list[Path]:
        return [source.path for source in self.sources if source.data is None]
