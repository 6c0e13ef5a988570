"""Items by id, and the rules' groups and bounds under a later table of items."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from recbole_fair.core.bounds_formula import BoundsFormula
from recbole_fair.core.exposure import Membership
from recbole_fair.core.group_definitions import FOCUS, OTHER, UNLABELLED, ItemGrouping, as_numbers
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.notes import Notes
from recbole_fair.core.rules import Rule
from recbole_fair.core.users_and_items import Labels
from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.reading.labels import LabelTable
from recbole_fair.reranking.inputs import on_host
from recbole_fair.serving.id_numbers import IdNumbers
from recbole_fair.serving.prices_file import StoredItems

_MASK_NAMES = (OTHER, FOCUS)  # the groups of a rule that was given as a mask
_MASK_VALUES = {"true": FOCUS, "1": FOCUS, FOCUS: FOCUS, "false": OTHER, "0": OTHER, OTHER: OTHER, "": OTHER}


def as_list(values: Any, name: str) -> list[Any]:
    """A sequence, array, tensor or column of ids as a list. `name` is the argument that gave it."""
    if type(values) is list:
        return values
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list of item ids, not {type(values).__name__}.")
    values = on_host(values)
    if hasattr(values, "to_pylist"):
        return values.to_pylist()
    return values.tolist() if hasattr(values, "tolist") else list(values)


class Catalogue:
    """The items that prices list.

    Args:
        items: Their ids.
        rules: The rules, whose groupings hold those items.

    Attributes:
        ids: (items,) each item's id.
        table: (items + 1, columns) each item's groups under all rules. The last row is for unknown items.
    """

    def __init__(self, items: StoredItems, rules: Sequence[Rule]) -> None:
        self.ids = ids = items.ids
        self._on_offer = np.arange(len(ids) + 1) < len(ids)
        self._on_offer[list(items.retired)] = False
        runs = []
        for rule in rules:
            groups = rule.grouping.membership.groups
            unknown = np.full(groups.shape[1], -1)
            unknown[0] = _group_of_unknown(rule.grouping)
            runs.append(np.vstack([groups, unknown]))
        self.table = np.hstack(runs).astype(np.int32)
        self._numbers = IdNumbers(ids)

    @cached_property
    def id_array(self) -> pa.StringArray:
        """`ids` as a column."""
        return pa.array(self.ids, pa.string())

    def numbers(self, ids: Sequence[Any] | pa.StringArray) -> np.ndarray:
        """Each id's row in `table`. Unknown ids get numbers from the last row on, each its own."""
        return self._numbers.of(ids)

    def groups(self, numbers: np.ndarray) -> np.ndarray:
        """(items, columns): the groups of the items with these `numbers`."""
        return self.table.take(numbers, axis=0, mode="clip").astype(np.int64)

    def on_offer(self, numbers: np.ndarray) -> np.ndarray:
        """A mask of the items with these `numbers` that the latest catalogue lists."""
        return self._on_offer.take(numbers, mode="clip")


def _group_of_unknown(grouping: Grouping) -> int:
    """An item that the fit never saw had no interactions, so it is in the tail. Else it has no label."""
    if _is_tail(grouping):
        return 0
    return len(grouping.names) - 1 if grouping.names[-1] == UNLABELLED else -1


def _is_tail(grouping: Grouping) -> bool:
    return isinstance(grouping.definition, ItemGrouping) and grouping.definition.tail is not None


class CatalogueUpdate:
    """Puts the items of today's table under rules that were fitted on an earlier one.

    Items that today's table lacks keep their last groups, as they still occur in histories, and a banned
    one must stay banned. They play no part in working out bounds.

    Args:
        table: Today's items.
        earlier_ids: The items that the rules' groupings hold.
        notes: Takes what the user should be told.

    Attributes:
        ids: The earlier items, and then the new ones.
        retired: The indices into `ids` of those that today's table lacks.
    """

    def __init__(self, table: LabelTable, earlier_ids: Sequence[str], notes: Notes) -> None:
        self._table, self._notes, self._n_earlier = table, notes, len(earlier_ids)
        todays = table.ids.to_pylist()
        self.ids = list(dict.fromkeys([*earlier_ids, *todays]))
        row_of = {item: row for row, item in enumerate(self.ids)}
        self._rows = np.array([row_of[item] for item in todays])
        self.retired = np.flatnonzero(np.bincount(self._rows, minlength=len(self.ids)) == 0)
        self._read: dict[str, bool] = {}  # each column that was read, and whether as numbers

    def describe(self) -> str:
        """One line on which columns of the table the rules have read so far."""
        return self._table.describe(self._read, [field for field, numeric in self._read.items() if numeric])

    def apply(self, rule: Rule, *, needed: bool) -> Rule:
        """`rule` on all of `ids`. Unless its groups are `needed`, the table may lack their column."""
        old, definition = rule.grouping, rule.grouping.definition
        field = definition.field if isinstance(definition, ItemGrouping) else old.label
        if _is_tail(old) or (not needed and self._table.header.find([str(field)]) is None):
            return replace(rule, grouping=self._kept(old))
        groups = self._regrouped(old, self._names(rule, str(field)))
        return replace(self._with_bounds(rule, groups), grouping=groups)

    def _kept(self, old: Grouping) -> Grouping:
        """The earlier items in their groups, and the new ones where unknown items are."""
        table = np.full((len(self.ids), old.membership.groups.shape[1]), -1, np.int32)
        table[: self._n_earlier] = old.membership.groups[: self._n_earlier]
        table[self._n_earlier :, 0] = _group_of_unknown(old)
        return replace(old, membership=Membership(table, len(old.names)))

    def _names(self, rule: Rule, field: str) -> Labels:
        """For each of today's items, the names of its groups under `rule`."""
        old, definition, path = rule.grouping, rule.grouping.definition, self._table.source.path
        if self._table.header.find([field]) is None:
            remedy = f"{option('group_column')} names another column." if rule.is_target else ""
            raise InputError(
                f"{path} has no column '{shorten(field)}', which gives the groups of “{rule.label}”. Add "
                f"it, so that no item is judged by an old label. {remedy}".rstrip()
            )
        numeric = isinstance(definition, ItemGrouping) and definition.at_least is not None
        labels, self._read[field] = self._table.labels(field, numeric=numeric), numeric
        if isinstance(definition, ItemGrouping) and definition.focus:
            if definition.contains is not None:
                self._table.check_contains(field, definition.contains)
            named = definition.groups_of(labels, f"“{rule.label}”")
            if (FOCUS,) not in named:
                self._notes.add(f"No item in {path} belongs to '{definition.label}'.")
            return [old.names[:1] if names == (FOCUS,) else names for names in named]
        if old.names == _MASK_NAMES:
            return [(self._mask_group(values, field),) for values in labels]
        self._check_values(rule, field, labels)
        return labels

    def _mask_group(self, values: Sequence[str], field: str) -> str:
        """The group that a cell stands for, under a rule that was given as a mask."""
        cell = "|".join(values)
        if cell.lower() not in _MASK_VALUES:
            raise InputError(
                f"{self._table.source.path}: '{field}' has '{shorten(cell)}'. That rule was fitted on a "
                "mask, so write true for its items and false for the others."
            )
        return _MASK_VALUES[cell.lower()]

    def _check_values(self, rule: Rule, field: str, labels: Labels) -> None:
        """Refuse new values that stem from a misreading, and announce the others."""
        old, path = rule.grouping, self._table.source.path
        values = {name for names in labels for name in names}
        new = sorted(values - set(old.names))
        if not new:
            return
        self._table.check_single_values(field)
        if old.membership.overlapping and max(map(len, labels)) == 1 and not self._table.is_split(field):
            raise InputError(
                f"{path}: items had several values of '{field}' in the fit, but '{shorten(new[0])}' is read "
                f"as one. Say what parts the values, as in {option('split', {field: '|'})}."
            )
        if len(new) == len(values) and rule.bounded.any() and _formula_of(rule) is None:
            raise InputError(
                f"{path}: '{field}' has values such as '{shorten(new[0])}', and none of the groups of "
                f"“{rule.label}”, such as '{shorten(old.names[0])}'. Use the fit's names, or fit again."
            )
        self._notes.add(f"New values of '{field}', such as '{shorten(new[0])}': {len(new):,}.")
        by_spelling = {name.casefold(): name for name in old.names}
        if twin := next((name for name in new if name.casefold() in by_spelling), None):
            self._notes.add(f"'{twin}' and '{by_spelling[twin.casefold()]}' count as different groups.")

    def _regrouped(self, old: Grouping, named: Labels) -> Grouping:
        """Today's items in the groups `named`. New groups follow the old, and `UNLABELLED` stays last."""
        named = [names or (UNLABELLED,) for names in named]
        flat = [name for names in named for name in names]
        in_order = dict.fromkeys([*old.names, *sorted(set(flat))])
        names = tuple(sorted(in_order, key=lambda name: name == UNLABELLED))
        index = {name: number for number, name in enumerate(names)}
        gone, slots = np.nonzero(old.membership.groups[self.retired] >= 0)
        renumbered = np.array([index[name] for name in old.names])
        items = np.append(np.repeat(self._rows, list(map(len, named))), self.retired[gone])
        groups = np.append(
            [index[name] for name in flat], renumbered[old.membership.groups[self.retired[gone], slots]]
        )
        return replace(
            old, names=names, membership=Membership.from_pairs(items, groups, len(self.ids), len(names))
        )

    def _with_bounds(self, rule: Rule, groups: Grouping) -> Rule:
        """`rule` with bounds for `groups`: from its formula if it has one, and else by their names."""
        formula, definition = _formula_of(rule), groups.definition
        low, high = by_name(rule.low, rule.grouping, groups, 0), by_name(rule.high, rule.grouping, groups, 1)
        if formula is None or formula.relative_to == "demand":  # which a table of items does not tell
            if formula and np.count_nonzero(groups.labelled) > np.count_nonzero(rule.grouping.labelled):
                self._notes.add(f"New groups have no demand, so “{rule.label}” bounds them only after a fit.")
            return replace(rule, low=low, high=high)

        todays = groups.take(self._rows)
        if formula.shares is None and isinstance(definition, ItemGrouping) and definition.focus:
            bounded = np.arange(len(groups.names)) == 0
        else:
            bounded = groups.labelled & (todays.sizes > 0)
        if not bounded.any():
            raise InputError(f"{self._table.source.path} has no item with a value of '{groups.label}'.")
        new_low, new_high = formula.bounds(todays, bounded, self._merit(formula, rule.label))
        # A group that has left the catalogue is owed nothing. Its ceiling stays, for stray candidates.
        left = groups.labelled & ~bounded
        is_floor_too = formula.shares or (rule.per_list and rule.per_list.min)
        new_high = np.where(left, 1.0 if is_floor_too else high, new_high)
        return replace(rule, low=new_low.clip(max=1), high=new_high.clip(max=1), formula=formula)

    def _merit(self, formula: BoundsFormula, label: str) -> np.ndarray | None:
        """For each of today's items, its amount of what `formula` is relative to."""
        field = formula.relative_to
        if field is None:
            return None
        if field == "catalogue":
            return np.ones(len(self._rows))
        subject, self._read[field] = f"“{label}” needs one number per item, and '{field}'", True
        merit = np.nan_to_num(as_numbers(self._table.labels(field, numeric=True), subject), posinf=-1)
        if merit.min() < 0 or not merit.any():
            raise InputError(f"{subject} must be finite, not negative, and not 0 for all.")
        return merit


def _formula_of(rule: Rule) -> BoundsFormula | None:
    """The rule's own. A rule from arrays or format 2 has none, but may bound all its groups alike."""
    groups = rule.grouping
    if rule.formula or rule.is_target or rule.divides or groups.names == _MASK_NAMES:
        return rule.formula
    if isinstance(groups.definition, ItemGrouping) and (groups.definition.focus or rule.on == "exposure"):
        return None
    present = groups.labelled & (groups.sizes > 0) if groups.sizes.any() else groups.labelled
    low, high = rule.low[present], rule.high[present]
    if not present.any() or np.ptp(low) > 0 or np.ptp(high) > 0:
        return None
    return BoundsFormula(shares=None, min=low[0], max=high[0], relative_to=None)


def by_name(values: np.ndarray, old: Grouping, new: Grouping, default: float) -> np.ndarray:
    """`values`, one for each `old` group, for the `new` groups of the same names. Others get `default`."""
    named = dict(zip(old.names, values.tolist(), strict=True))
    return np.array([named.get(name, default) for name in new.names], dtype=float)
