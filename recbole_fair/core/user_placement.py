"""Putting a user whom no fit has seen into the groups of users that a fit had."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import isnan
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from recbole_fair.core.exposure import Membership
from recbole_fair.core.group_definitions import FOCUS, OTHER, UNLABELLED, UserGrouping, as_text
from recbole_fair.core.grouping import Grouping
from recbole_fair.registry import Options

MAX_SEGMENTS = 1000
MAX_BOUNDS = 5_000_000  # segments × groups of one rule
_ANY = "\0"  # stands for an activity group in the name of a crossed group


class UserPlacement(Options):
    """A grouping of users without its members: all that it takes to place one more."""

    grouping: str = Field(description="The grouping's label.")
    definition: UserGrouping | None = Field(description="How users are grouped; None if by an array.")
    names: list[str] = Field(description="The groups' names.")
    longest: list[float] | None = Field(description="For groups by activity, the longest history in each.")

    @model_validator(mode="after")
    def _one_each(self) -> Self:
        if self.longest is not None and len(self.longest) != len(self.names):
            raise ValueError("`longest` needs a number for each group")
        return self

    @classmethod
    def of(cls, groups: Grouping, lengths: np.ndarray | None, **fields: Any) -> Self:
        """From the `groups` of a fit, and the `lengths` (members,) of their members' histories, if known.

        `fields` are those that a subclass adds.
        """
        definition = groups.definition if isinstance(groups.definition, UserGrouping) else None
        longest = None
        if lengths is not None and definition is not None and definition.goes_by_activity:
            labels, most = groups.membership.labels, np.full(len(groups.names), -1.0)
            np.maximum.at(most, labels[labels >= 0], lengths[labels >= 0])
            longest = most.tolist()
        names = list(groups.names)
        return cls(grouping=groups.label, definition=definition, names=names, longest=longest, **fields)

    @property
    def fields(self) -> list[str]:
        """The keys that `group_of` reads. Groups that were given as an array go by their label."""
        return [self.grouping] if self.definition is None else self.definition.fields

    def group_of(self, history_length: float, user: Mapping[str, Any] | None) -> str | None:
        """The name of a user's group, or None if what it goes by is not given.

        The name is not among `names` if the user has a value that no user of the fit had.

        Args:
            history_length: The user's number of distinct past items, or NaN if that is not known.
            user: Their value in each of `fields`. A list stands for several values, and None for none.
        """
        definition = self.definition
        if definition is not None and definition.field is None and definition.cross is None:
            return self._by_length(history_length, _ANY)
        if user is None or not all(field in user for field in self.fields):
            return None
        if definition is None:
            value = user[self.grouping]
            if self.names == [FOCUS, OTHER] and value not in self.names:  # the array was a mask
                return FOCUS if as_text(value).lower() in ("true", "1") else OTHER
            return "|".join(values_of(value, self._spellings)) or UNLABELLED
        name = self._name(definition, user)
        if name is not None and _ANY in name:
            return self._by_length(history_length, name)
        return name

    def _name(self, definition: UserGrouping, user: Mapping[str, Any]) -> str | None:
        """The user's group under `definition`, with `_ANY` for each part that goes by activity."""
        if definition.cross:
            parts = [self._name(part, user) or UNLABELLED for part in definition.cross]
            values = [UNLABELLED if UNLABELLED in parts else " & ".join(parts)]
        elif definition.field is None:
            return _ANY
        else:
            values = values_of(user[definition.field], self._spellings)
        if definition.advantaged is not None:
            if any(_ANY in value for value in values):
                return None  # the fit's two groups do not tell where the activity groups end
            return (
                definition.advantaged if definition.advantaged in values else f"not {definition.advantaged}"
            )
        if definition.bins is None:
            return "|".join(values) or UNLABELLED
        with suppress(ValueError):
            (number,) = map(float, values)
            if not isnan(number):
                return definition.bin_names[bisect_right(definition.bins, number)]
        return UNLABELLED

    def _by_length(self, history_length: float, pattern: str) -> str | None:
        """Among the groups whose names fit `pattern`, the first whose histories were as long as this one."""
        if isnan(history_length) or self.longest is None:
            return None
        if pattern not in self._ladders:
            fits = re.compile(".*".join(map(re.escape, pattern.split(_ANY)))).fullmatch
            pairs = zip(self.longest, self.names, strict=True)
            steps = [pair for pair in pairs if pair[0] >= 0 and pair[1] != UNLABELLED and fits(pair[1])]
            # The advantaged come last even if, through ties or repeats, their histories are no longer.
            steps.sort(key=lambda step: ("disadvantaged" not in step[1], step[0]))
            if not steps:
                return None
            self._ladders[pattern] = [length for length, _ in steps[:-1]], [name for _, name in steps]
        ends, names = self._ladders[pattern]
        return names[bisect_left(ends, history_length)]

    @cached_property
    def _ladders(self) -> dict[str, tuple[list[float], list[str]]]:
        """By pattern: the lengths at which its groups end, but for the last, and their names."""
        return {}

    @cached_property
    def _spellings(self) -> set[str]:
        """The single values that occur in the groups' names."""
        return {value for name in self.names for value in re.split(r" & |\|", name)}


def as_placed(groups: Grouping, lengths: np.ndarray) -> Grouping:
    """`groups`, with each member where a server would place them by their `lengths` (members,) of history.

    The most active 5% may end amid equally long histories, which a server cannot tell apart. Groups that go
    by anything but activity are returned as they are.
    """
    placement = UserPlacement.of(groups, lengths)
    if placement.longest is None or placement.fields:
        return groups
    distinct, places = np.unique(lengths, return_inverse=True)
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(groups.names)}
    by_length = np.array([numbers.get(placement.group_of(length, {}), -1) for length in distinct.tolist()])
    return replace(groups, membership=Membership.from_labels(by_length[places], len(groups.names)))


def most_segments(n_groups: int) -> int:
    """How many segments a rule on `n_groups` groups of items may hold in."""
    return min(MAX_SEGMENTS, MAX_BOUNDS // n_groups)


def values_of(given: Any, known: Collection[str]) -> list[str]:
    """A user's value, or list of values, as sorted labels. None, NaN and empty text are no label.

    True may be "True" or "true" in a table, and 7.0 may be "7" or "7.0", so a `known` spelling is preferred.
    """
    labels = set()
    for value in given if isinstance(given, list | tuple | set | np.ndarray) else [given]:
        if isinstance(value, str):
            labels.add(value.strip())
        elif value is not None and str(value) not in ("nan", "<NA>", "NaT"):
            spellings = as_text(value), str(value), str(value).lower(), f"{value}.0"
            labels.add(next((text for text in spellings if text in known), spellings[0]))
    return sorted(labels - {""})
