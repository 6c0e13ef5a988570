"""The file of prices: its fields, and how its earlier formats open."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from recbole_fair.core.bounds_formula import BoundsFormula
from recbole_fair.core.exposure import Weighting, rank_weights
from recbole_fair.core.group_definitions import FOCUS, MAX_USER_GROUPS, UNLABELLED, ItemGrouping
from recbole_fair.core.per_list import PerList
from recbole_fair.core.user_placement import UserPlacement, most_segments
from recbole_fair.core.verdicts import Quantity
from recbole_fair.registry import Options
from recbole_fair.reranking.fit import Scale, SegmentPrices
from recbole_fair.reranking.hit_chance import HitChance
from recbole_fair.reranking.problem import MAX_K
from recbole_fair.serving.json_files import read_json

PRICES_FORMAT = 3
MAX_COLUMNS = 10_000

# In format 1, `tie_width` is this part of the fit's unit of price, and the fit's scores spread over about
# this part of that unit for each unit of attention.
_FORMAT_1_TIE_WIDTH, _FORMAT_1_SPREAD = 1e-3, 0.3

_Share = Annotated[float, Field(ge=0, le=1)]


class StoredBounds(Options):
    """The bounds of a `Rule`."""

    low: tuple[_Share, ...] = Field(repr=False, description="Each group's floor.")
    high: tuple[_Share, ...] = Field(repr=False, description="Each group's ceiling. A ceiling of 0 is a ban.")
    divides: bool = Field(False, description="An item in several groups splits its exposure among them.")
    formula: BoundsFormula | None = Field(None, description="How the bounds follow from the groups.")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if len(self.low) != len(self.high) or np.any(np.greater(self.low, self.high)):
            raise ValueError("each group needs a floor, and a ceiling that is not below it")
        return self


class StoredRule(StoredBounds):
    """A `Rule` with its groups' prices."""

    label: str = Field(description="The rule's name in verdicts.")
    on: Quantity = Field("exposure", description="The quantity that it bounds.")
    grouping: str = Field(description="What the groups go by, such as a column of the items' table.")
    definition: ItemGrouping | None = Field(None, description="How the groups derive from that table.")
    group_names: tuple[str, ...] = Field(repr=False, description="The groups, in the order of their indices.")
    prices: tuple[float, ...] = Field(repr=False, min_length=1, description="Each group's price.")
    columns: int = Field(1, ge=1, le=MAX_COLUMNS, description="The most groups that one item has.")
    per_list: PerList | None = Field(None, description="What each list holds, under a rule on `list`.")
    by: str | None = Field(None, description="The user's column, within each of whose values it holds.")
    by_segment: tuple[SegmentPrices, ...] = Field((), repr=False, description="The prices for each value.")

    @model_validator(mode="after")
    def _one_each(self) -> Self:
        if not len(self.prices) == len(self.low) == len(self.group_names) == len(set(self.group_names)):
            raise ValueError(f"each of the {len(self.prices)} prices needs its own group name and bounds")
        if (self.on == "list") != (self.per_list is not None) or self.on == "loss":
            raise ValueError("a rule on items is on exposure or coverage, or on `list` with `per_list`")
        for one in self.by_segment:
            if len(one.groups) != len(one.prices) or not _are_indices([one.groups], [len(self.prices)]):
                raise ValueError(f"the segment '{one.segment}' needs a group's index for each of its prices")
        return self

    def with_segment(self, name: str) -> Self:
        """This rule with the segment `name`, at prices of 0. Itself if it has that one, or no room."""
        names = [one.segment for one in self.by_segment]
        if self.by is None or name in names or len(names) >= most_segments(len(self.prices)):
            return self
        added = SegmentPrices(segment=name, groups=[], prices=[])
        return self.model_copy(update={"by_segment": (*self.by_segment, added)})

    def prices_by_segment(self) -> dict[str | None, np.ndarray]:
        """Each group's price in each segment, and under None for the requests that are in no segment."""
        found: dict[str | None, np.ndarray] = {None: np.array(self.prices)}
        for one in self.by_segment:
            found[one.segment] = np.zeros(len(self.prices))
            found[one.segment][one.groups] = one.prices
        return found


class StoredUserGroups(UserPlacement):
    """A grouping of users with the weights on their values, and the rule on their loss if there is one."""

    weights: list[float] = Field(description="What each group adds to the weight of 1 on a user's values.")
    rule: str | None = Field(None, description="The rule's label. None if the groups only share the cost.")
    max_loss: list[_Share] = Field([], description="Under a rule, each group's ceiling, or 1 for none.")

    @model_validator(mode="after")
    def _one_weight_each(self) -> Self:
        if not len(self.weights) == len(self.names) == len(set(self.names)):
            raise ValueError("each group of users needs a name of its own, and a weight")
        if len(self.max_loss) != (len(self.names) if self.rule else 0):
            raise ValueError("a rule on users needs a max_loss for each group")
        return self

    def with_group(self, name: str) -> Self:
        """These groups with `name` too, under the ceiling that all others have. Themselves if that fails.

        Groups by activity take no more, as a new one would not say where it ends.
        """
        named = zip(self.names, self.max_loss, strict=True)
        ceilings = [ceiling for known, ceiling in named if known != UNLABELLED]
        is_full = self.longest is not None or len(self.names) > MAX_USER_GROUPS
        if name in (*self.names, UNLABELLED) or is_full or len(set(ceilings)) != 1:
            return self
        more = {"names": name, "weights": 0.0, "max_loss": ceilings[0]}
        return self.model_validate(
            self.model_dump() | {key: [*getattr(self, key), more[key]] for key in more}
        )


class StoredItems(Options):
    """The catalogue."""

    ids: tuple[str, ...] = Field(repr=False, description="Each item's id.")
    groups: tuple[tuple[int, ...], ...] = Field(
        repr=False, description="(columns, items): the main groups' columns and then each rule's. -1 is none."
    )
    retired: tuple[int, ...] = Field((), repr=False, description="The items that have left the catalogue.")

    @model_validator(mode="after")
    def _one_row_each(self) -> Self:
        if len(set(self.ids)) < len(self.ids) or any(len(column) != len(self.ids) for column in self.groups):
            raise ValueError("each item needs an id of its own, and one row of groups")
        if not all(0 <= item < len(self.ids) for item in self.retired):
            raise ValueError("`retired` must be indices into `ids`")
        return self


class FitSummary(Options):
    """What the fitted scores were like, so that a controller can tell how they have drifted."""

    price_unit: float = Field(gt=0, description="A price that moves exposure by a good part.")
    score_level: float = Field(description="A typical K-th best score.")
    score_spread: float = Field(ge=0, description="How far above it the middle of the top K lies.")


class StoredLift(Options):
    """Where the `Lift` of some prices lies. Their file holds this as the field `lift`."""

    file: str = Field(pattern=r"^[^/\\]+$", description="The name of its file, which lies beside theirs.")
    sha256: str = Field(description="The hash of that file, which ties the two together.")


class PricesFile(Options):
    """The fields of a prices file. Format 1 has those up to `tie_width`."""

    group_names: tuple[str, ...] = Field(description="The main groups, in the order of their indices.")
    prices: tuple[float, ...] = Field(min_length=1, description="What each main group's exposure is worth.")
    kl_weight: float = Field(ge=0, description="What a nat of KL costs.")
    k: int = Field(ge=1, le=MAX_K, description="The length of a list.")
    weighting: Weighting = Field(description="The attention by rank.")
    scale: Scale = Field(description="How each request's scores are rescaled.")
    tie_width: float = Field(ge=0, description="The most by which a request's hash moves a price.")
    grouping: str = Field("group", description="What the main groups go by.")
    definition: ItemGrouping | None = Field(None, description="How they derive from a table of items.")
    columns: int = Field(1, ge=1, le=MAX_COLUMNS, description="The most main groups that one item has.")
    target: StoredBounds | None = Field(None, description="The bounds on the main groups.")
    bounds_known: bool = Field(True, description="False if the prices come from format 1, which has none.")
    hit_chance: HitChance | None = Field(None, description="The map from scores to expected hits.")
    fit_summary: FitSummary = Field(description="What the fitted scores were like.")
    max_c_kl: float | None = Field(None, ge=0, description="The fit's budget for C_KL, if given as a number.")
    mean_traffic: float | None = Field(None, gt=0, description="Of the fitted users, if they had weights.")
    keep_seen: bool = Field(False, description="Whether items from a user's history may be shown.")
    lowest_is_best: bool = Field(False, description="Whether scores are distances, and so are negated first.")
    separators: dict[str, str] = Field({}, description="By column of the items: what parts a cell's values.")
    rules: tuple[StoredRule, ...] = Field((), description="The further rules on items.")
    user_groups: tuple[StoredUserGroups, ...] = Field((), description="The weights on users' values.")
    items: StoredItems | None = Field(None, repr=False, description="Each item's groups, by its id.")

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        """Format 1 has no summary of the fit. Nor has format 2, where it holds such prices saved again."""
        if not isinstance(fields, dict) or fields.get("fit_summary") is not None:
            return fields
        has_bounds = bool(fields.get("target") or fields.get("rules"))
        return fields | {"fit_summary": _format_1_summary(fields), "bounds_known": has_bounds}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not len(self.prices) == len(self.group_names) == len(set(self.group_names)):
            raise ValueError(f"group_names must be {len(self.prices)} distinct names, one for each price")
        if self.target and len(self.target.low) != len(self.prices):
            raise ValueError("target must have bounds for each group")
        rank_weights(self.k, self.weighting)
        sizes = [len(rule.prices) for rule in self.stored_rules for _ in range(rule.columns)]
        if self.items and not _are_indices(self.items.groups, sizes):
            raise ValueError(f"items must have {len(sizes)} columns of indices into the groups' names")
        return self

    @property
    def stored_rules(self) -> tuple[StoredRule, ...]:
        """The target, which may bound nothing, and then `rules`: the order of the items' columns."""
        count = len(self.prices)
        bounds = self.target or StoredBounds(
            low=(0.0,) * count, high=(1.0,) * count, divides=True, formula=None
        )
        groups = {name: getattr(self, name) for name in MAIN_GROUP_FIELDS}
        return StoredRule(label="target", **dict(bounds), **groups), *self.rules


# The fields of a `StoredRule` that stand at the top of the file for the main groups.
MAIN_GROUP_FIELDS = ("grouping", "definition", "group_names", "prices", "columns")


def _are_indices(columns: Sequence[Sequence[int]], sizes: list[int]) -> bool:
    """Whether each of the `columns` holds only -1 and numbers below its entry in `sizes`."""
    return len(columns) == len(sizes) and all(
        min(column, default=0) >= -1 and max(column, default=0) < size
        for column, size in zip(columns, sizes, strict=True)
    )


def read_prices(path: str | PathLike[str]) -> dict[str, Any]:
    """The fields of the prices at `path`, whatever their format, as those of today's. Not yet validated."""
    version, fields = read_json(path, PricesFile.model_fields, PRICES_FORMAT, "prices", "Prices.save")
    if version == PRICES_FORMAT:
        return fields
    rules = fields.get("rules")
    for groups in [fields, *(rules if isinstance(rules, list) else [])]:
        if isinstance(groups, dict):
            groups["definition"] = _format_2_definition(groups.get("grouping"), groups.get("group_names"))
    return fields


def _format_1_summary(fields: Mapping[str, Any]) -> dict[str, float]:
    """An estimate of what the fitted scores were like. Prices that part no ties give no hint of it."""
    try:
        attention = float(rank_weights(min(fields["k"], MAX_K), fields["weighting"]).sum())
        unit = fields["tie_width"] / _FORMAT_1_TIE_WIDTH or 2 * attention
        return {"price_unit": unit, "score_level": 0.0, "score_spread": _FORMAT_1_SPREAD * unit / attention}
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return {}  # validation then names the field that is wrong


def _format_2_definition(label: Any, names: Any) -> dict[str, Any] | None:
    """Format 2 tells how a `focus` group derives from a table only in its label, such as "age = new".

    None if the label is a column's own name, or may be read in two ways, or has a rounded number. The
    table then needs a column of that very name.
    """
    if not (isinstance(label, str) and isinstance(names, list) and names[:1] in ([FOCUS], [label])):
        return None
    if tail := re.fullmatch(r"tail ([\d.]+)%", label):
        return {"tail": float(tail[1]) / 100}
    if label.count(" = ") == 1:
        return dict(zip(("field", "contains"), label.split(" = "), strict=True))
    least = re.fullmatch(r"(.+) of (-?[\d.]+) or more", label)
    if least and " = " not in label and len(least[2].replace(".", "").lstrip("-0")) < 6:
        return {"field": least[1], "at_least": float(least[2])}
    return None


def digest_of(prices: PricesFile) -> str:
    """A hash of all that `prices` say. A field that a later format adds changes it only if it is used."""
    return hashlib.sha256(prices.model_dump_json(exclude_defaults=True).encode()).hexdigest()


def file_hash(path: Path) -> str:
    """The SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
