"""How groups of items and of users derive from a table.

The settings state these definitions, and prices keep them, so that a server can place items and users that
the fit never saw.
"""

from itertools import pairwise
from math import isnan, nan
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from recbole_fair.core.users_and_items import Labels
from recbole_fair.errors import InputError
from recbole_fair.registry import Options

FOCUS, OTHER, UNLABELLED = "focus", "other", "(unlabelled)"
MAX_USER_GROUPS = 200


def as_label(value: Any) -> Any:
    """A label is text, even where Python code gives it as a number."""
    return str(value) if isinstance(value, int | float) else value


def as_text(value: Any) -> str:
    """An id or a label as a table would hold it: 7, 7.0 and "7" are the same."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


Label = Annotated[str, BeforeValidator(as_label)]


class ItemGroupKeys(Options):
    """The keys that name groups of items, which `fair.item_groups` and each rule have."""

    field: Label | None = Field(None, description="A column of the items' table: one group per value.")
    at_least: float | None = Field(None, description="With `field`: `focus` holds the items at or above it.")
    contains: Label | None = Field(None, description="With `field`: `focus` holds the items with this value.")
    tail: float | None = Field(None, gt=0, lt=1, description="`focus` is this share of least popular items.")

    def check_one_grouping(self) -> None:
        """Raise a ValueError unless the keys name exactly one grouping."""
        if (self.field is None) == (self.tail is None):
            raise ValueError("give either `field` or `tail`")
        if sum(rule is not None for rule in (self.at_least, self.contains, self.tail)) > 1:
            raise ValueError("`at_least` and `contains` need `field`, and only one of them may be given")

    @property
    def focus(self) -> str:
        """What the group `focus` holds; empty where each value is a group."""
        if self.tail is not None:
            return f"the {self.tail * 100:g}% of items with the fewest training interactions"
        if self.at_least is not None:
            return f"the items whose {self.field} is at least {self.at_least:g}"
        return "" if self.contains is None else f"the items whose {self.field} contains {self.contains}"

    @property
    def label(self) -> str:
        """The grouping's name in results, such as "brand" or "tail 80%"."""
        if self.tail is not None:
            return f"tail {self.tail * 100:g}%"
        if self.at_least is not None:
            return f"{self.field} of {self.at_least:g} or more"
        return str(self.field) if self.contains is None else f"{self.field} = {self.contains}"


class ItemGrouping(ItemGroupKeys):
    """One way of grouping the items: `fair.item_groups`, or the groups of a rule."""

    @model_validator(mode="after")
    def _one_grouping(self) -> Self:
        self.check_one_grouping()
        return self

    def groups_of(self, labels: Labels, where: str) -> Labels:
        """The names of each item's groups, from its `labels` in `field`. An unlabelled item has none.

        `where` names the setting in a message.
        """
        if self.contains is not None:
            return [values and (FOCUS if self.contains in values else OTHER,) for values in labels]
        if self.at_least is not None:
            numbers = as_numbers(labels, f"{where}.at_least needs one number per item, and '{self.field}'")
            return [() if isnan(x) else (FOCUS if x >= self.at_least else OTHER,) for x in numbers.tolist()]
        return labels


def as_numbers(labels: Labels, subject: str) -> np.ndarray:
    """`labels` as one number each, with NaN for none. `subject` opens the message if one is no number."""
    numbers = []
    for values in labels:
        try:
            number = float(values[0]) if len(values) == 1 else nan
        except ValueError:
            number = nan
        if values and isnan(number):
            raise InputError(f"{subject} holds '{' '.join(values)}'. Correct it, or leave it empty.")
        numbers.append(number)
    return np.array(numbers)


def _as_groupings(parts: Any) -> list[Any]:
    """In `cross`, a column's name stands for `{field: name}`."""
    if isinstance(parts, str):
        parts = [part.strip() for part in parts.split(",")]
    if not isinstance(parts, list | tuple):
        parts = [parts]
    return [{"field": part} if isinstance(part, str | int) else part for part in parts]


class UserGrouping(Options):
    """One way of grouping the users: one of `fair.user_groups`."""

    top: float | None = Field(
        None, gt=0, lt=1, description="The most active share of users with training data is advantaged."
    )
    activity: int | None = Field(
        None, ge=2, le=MAX_USER_GROUPS, description="This many groups of about equal size, by history length."
    )
    field: Label | None = Field(None, description="A column of the users' table: one group per value.")
    cross: Annotated[list["UserGrouping"], BeforeValidator(_as_groupings), Field(min_length=2)] | None = (
        Field(
            None,
            description="Columns or groupings, as in `[sex, {field: age, bins: [30]}]`: one group for each "
            "combination that occurs.",
        )
    )
    advantaged: Label | None = Field(
        None, description="With `field` or `cross`: the advantaged users' value, against the rest."
    )
    bins: list[float] | None = Field(
        None,
        min_length=1,
        max_length=MAX_USER_GROUPS - 1,
        description="With `field`: the numbers at which a new group starts.",
    )

    @model_validator(mode="after")
    def _one_grouping(self) -> Self:
        if sum(kind is not None for kind in (self.top, self.activity, self.field, self.cross)) != 1:
            raise ValueError("give one of `top`, `activity`, `field` and `cross`")
        if self.advantaged is not None and self.field is None and self.cross is None:
            raise ValueError("`advantaged` needs `field` or `cross`")
        if self.bins is not None and (self.field is None or self.advantaged is not None):
            raise ValueError("`bins` needs `field`, and does not go with `advantaged`")
        if any(low >= high for low, high in pairwise(self.bins or ())):
            raise ValueError("`bins` must rise")
        return self

    @property
    def label(self) -> str:
        """The grouping's name in results, such as "top 5%" or "sex by age"."""
        if self.top is not None:
            return f"top {self.top * 100:g}%"
        if self.activity is not None:
            return "activity"
        subject = " by ".join(part.label for part in self.cross) if self.cross else str(self.field)
        return subject if self.advantaged is None else f"{subject} = {self.advantaged}"

    @property
    def fields(self) -> list[str]:
        """The columns of the users' table that it reads."""
        if self.field is not None:
            return [self.field]
        return [field for part in self.cross or () for field in part.fields]

    @property
    def goes_by_activity(self) -> bool:
        """Whether the length of a user's history has a say in their group."""
        return bool(self.top or self.activity) or any(part.goes_by_activity for part in self.cross or ())

    @property
    def bin_names(self) -> list[str]:
        """The names of the groups that `bins` makes, from the lowest numbers to the highest."""
        assert self.bins is not None
        middle = (f"{low:g} to under {high:g}" for low, high in pairwise(self.bins))
        return [f"under {self.bins[0]:g}", *middle, f"{self.bins[-1]:g} and over"]

    @property
    def numeric_fields(self) -> set[str]:
        """The columns of the users' table that it reads as numbers."""
        if self.bins:
            return {str(self.field)}
        return {field for part in self.cross or () for field in part.numeric_fields}


DEFAULT_ITEM_GROUPS = ItemGrouping.parse({"tail": 0.8}, "")
DEFAULT_USER_GROUPS = UserGrouping.parse({"top": 0.05}, "")
