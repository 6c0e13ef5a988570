"""Checking what callers of the array interface give, and bringing it into one form."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from recbole_fair.core.exposure import Membership
from recbole_fair.core.group_definitions import MAX_USER_GROUPS
from recbole_fair.core.grouping import FOCUS, OTHER, UNLABELLED, Grouping
from recbole_fair.core.per_list import PerList
from recbole_fair.core.rules import Bounds, Rule
from recbole_fair.errors import InputError
from recbole_fair.reranking.candidates import as_scores
from recbole_fair.reranking.pandas_labels import LabelOrder, axis_of, by_group, by_number

SUM_TOLERANCE = 1e-5  # float32 shares pass


def as_history(history: Any) -> np.ndarray:
    """The caller's `history`, checked: users × groups, where each row sums to 1 or is all zeros."""
    shares = _non_negative(history, "history")
    if shares.ndim != 2 or not shares.size:
        raise InputError(f"history must be users × groups, and not empty, but its shape is {shares.shape}.")
    return _normalised(shares, "history", zeros_allowed=True)


def as_target(target: Any, history: np.ndarray, overlapping: bool = False) -> np.ndarray | Bounds:
    """The caller's `target`, checked: `Bounds`, shares (groups,), or users × groups as `history` is.

    `overlapping` says whether an item may be in several groups.
    """
    n_users, n_groups = history.shape
    if isinstance(target, Bounds):
        low, high = target.low, target.high
        if not low.shape == high.shape == (n_groups,):
            raise InputError(f"target: Bounds needs a floor and a ceiling for each of the {n_groups} groups.")
        if not np.all((low >= 0) & (low <= high) & (high <= 1)):
            raise InputError("target: each group's bounds must satisfy 0 ≤ low ≤ high ≤ 1.")
        if (low.sum() > 1 + 1e-9 and not overlapping) or high.sum() < 1 - 1e-9:
            raise InputError(
                f"target: no exposure fits floors that sum to {low.sum():g} and ceilings that sum to "
                f"{high.sum():g}. The total of 1 must lie between them."
            )
        return target
    shares = _non_negative(target, "target")
    if shares.shape not in [(n_groups,), (n_users, n_groups)]:
        raise InputError(
            f"target has the shape {shares.shape}, but history is {n_users:,} users × {n_groups:,} groups. "
            "Give one share per group, or users × groups."
        )
    return _normalised(shares, "target", zeros_allowed=False)


def as_membership(item_groups: Any, n_groups: int) -> Membership:
    """The caller's `item_groups` as a `Membership` of `n_groups` groups.

    It may be one integer for each item, an items × groups matrix of 0 and 1, or a `Membership` already.
    """
    if isinstance(item_groups, Membership):
        if item_groups.n_groups != n_groups:
            raise InputError(f"item_groups has {item_groups.n_groups} groups, but history has {n_groups}.")
        return item_groups
    labels = _non_negative(item_groups, "item_groups")
    if labels.ndim == 1:
        if len(wrong := np.flatnonzero((labels >= n_groups) | (labels % 1 != 0))):
            raise InputError(
                f"item_groups[{wrong[0]}] is {labels[wrong[0]]:g}. history has {n_groups} columns, so a "
                f"group is a whole number from 0 to {n_groups - 1}."
            )
        return Membership.from_labels(labels, n_groups)
    if labels.shape[1:] != (n_groups,) or not np.all((labels == 0) | (labels == 1)):
        raise InputError(
            f"item_groups must be one integer per item, or an items × {n_groups} matrix of 0 and 1 "
            f"(history has {n_groups} groups)."
        )
    if len(loose := np.flatnonzero(~labels.any(axis=1))):
        raise InputError(f"item_groups puts item {loose[0]} in no group. Add a group for such items.")
    items, groups = np.nonzero(labels)
    return Membership.from_pairs(items, groups, len(labels), n_groups)


def as_rule(item_groups: Any, low: Any, high: Any, coverage: Any, label: str) -> Rule:
    """The rule that `api.rule` describes."""
    item_groups = by_number(item_groups, 1)
    low, high, coverage = (by_group(x, 0, axis_of(item_groups, 1), "rule") for x in (low, high, coverage))
    given = np.asarray(on_host(item_groups))
    names: tuple[str, ...] = (FOCUS,)
    if given.ndim == 2:
        items, groups = np.nonzero(_non_negative(given, "rule"))
        names = tuple(map(str, range(given.shape[1])))
        membership = Membership.from_pairs(items, groups, *given.shape)
    elif given.ndim == 1 and given.dtype.kind == "b":
        membership = Membership.from_labels(np.where(given, 0, -1), 1)
    elif given.ndim == 1 and given.dtype.kind in "iu" and given.min(initial=0) >= -1:
        names = tuple(map(str, range(given.max(initial=-1) + 1)))
        membership = Membership.from_labels(given, len(names))
    else:
        raise InputError(
            "rule: give a mask of items, one group number per item, or an items × groups matrix."
        )
    # A ceiling on a mask holds even while the mask is empty, and a server applies it once it is not.
    if not membership.sizes.any() and (names != (FOCUS,) or coverage is not None or np.any(low)):
        raise InputError("rule: it is about no item.")
    if coverage is not None and (np.any(low) or np.any(np.not_equal(high, 1))):
        raise InputError("rule: give `coverage` a rule of its own, without `min` and `max`.")
    limits = [_non_negative(side, "rule") for side in (low if coverage is None else coverage, high)]
    if any(side.shape not in [(), (len(names),)] for side in limits):
        raise InputError(
            f"rule: give each limit as one number, or one for each of the {len(names):,} groups."
        )
    low, high = (np.broadcast_to(side, len(names)).copy() for side in limits)
    if not np.all((low <= high) & (high <= 1)):
        raise InputError("rule: each group's limits must satisfy 0 ≤ min ≤ max ≤ 1.")
    low[membership.sizes == 0] = 0  # a number that no item has is no group
    grouping = Grouping(label or "group", names, membership, members=axis_of(item_groups, 0))
    on: Any = "exposure" if coverage is None else "coverage"
    wanted = (
        f"from {low.max():g} to {high.min():g}" if low.max() <= high.min() else "within each group's bounds"
    )
    return Rule(label or f"{on} {wanted}", grouping, low, high, on)


def as_list_rule(on_groups: Rule, per_list: Any, label: str) -> Rule:
    """The rule that every list keeps `per_list`, for the groups of a rule that asks nothing else."""
    if on_groups.on != "exposure" or on_groups.bounded.any():
        raise InputError("rule: give `per_list` a rule of its own, without `min`, `max` and `coverage`.")
    asked, groups = PerList.parse(per_list, "per_list"), on_groups.grouping
    if asked.min and not groups.sizes.any():
        raise InputError("rule: it is about no item.")
    bounded = (groups.sizes > 0) | (groups.names == (FOCUS,))
    return Rule.in_each_list(label or asked.in_words, groups, bounded, asked)


def as_segment_rule(rule: Rule, by: Any) -> Rule:
    """The `rule` within each of the labels `by`, of which each user has one."""
    if rule.on == "coverage":
        raise InputError("rule: `coverage` is about all lists together, so give it a rule without `by`.")
    segments = as_user_groups(by, "by")
    if not segments.labelled.any():
        raise InputError("rule: no user has a label in `by`.")
    name = getattr(by, "name", None)  # of a pandas Series
    return replace(rule, by=name if isinstance(name, str) else "segment", list_segments=segments)


def named_segments(
    rules: Sequence[Rule], axes: LabelOrder, n_users: int
) -> tuple[tuple[Rule, ...], dict[str, Grouping]]:
    """The rules with a different name in `by` for each set of labels, and those labels by that name."""
    named, segments = [], dict[str, Grouping]()
    for rule in rules:
        if rule.by is not None and rule.list_segments is not None:
            own = axes.of_users(rule.list_segments, f"`by` of the rule '{rule.label}'")
            if len(own.membership.groups) != n_users:
                raise InputError(f"rule: `by` must be one label for each of the {n_users:,} users.")
            other = segments.get(rule.by, own)
            is_same = np.array_equal(other.member_labels, own.member_labels)
            name = rule.by if is_same else f"{rule.by} {len(segments) + 1}"
            rule, segments[name] = replace(rule, by=name, list_segments=None), own
        named.append(rule)
    return tuple(named), segments


def as_user_groups(labels: Any, name: str) -> Grouping:
    """From a mask, or one label per user with -1, None or NaN for none. `name` is the argument's."""
    given = np.asarray(on_host(labels))
    if given.ndim != 1 or not len(given):
        raise InputError(f"{name} must be a mask of users, or one label for each user.")
    if given.dtype.kind == "b":
        names, numbers = [FOCUS, OTHER], np.where(given, 0, 1)
    else:
        if given.dtype.kind in "iuf":
            known = (given != -1) & ~np.isnan(given)
        else:
            known = ~np.isin(given.astype(str), ["None", "nan", "<NA>", "-1", ""])
            given = given.astype(str)
        distinct, places = np.unique(given[known], return_inverse=True)
        names, numbers = [str(label) for label in distinct.tolist()], np.full(len(given), len(distinct))
        numbers[known] = places
        if not known.all():
            names.append(UNLABELLED)
    if len(names) > MAX_USER_GROUPS + 1:
        raise InputError(f"{name} has {len(names):,} groups, and the limit is {MAX_USER_GROUPS}. Merge some.")
    membership = Membership.from_labels(numbers, len(names))
    return Grouping(name, tuple(names), membership, members=axis_of(labels, 0))


def as_loss_rule(users: Any, max_loss: Any, label: str) -> Rule:
    """The rule on users that `api.rule` describes."""
    grouping = as_user_groups(users, "users")
    is_mask = np.asarray(on_host(users)).dtype.kind == "b"
    bounded = np.array([True, False]) if is_mask else grouping.labelled
    if not grouping.sizes[bounded].any():
        raise InputError("rule: it is about no user.")
    ceilings = _non_negative(max_loss, "max_loss")
    if ceilings.shape not in [(), (bounded.sum(),)] or ceilings.max() >= 1:
        raise InputError(
            f"rule: max_loss is a share under 1, such as 0.02: one for all, or one for each of the "
            f"{bounded.sum():,} groups."
        )
    high = np.ones(len(bounded))
    high[bounded] = ceilings
    label = label or f"loss ≤ {ceilings.max() * 100:g}%"
    return Rule(label, replace(grouping, label=label), np.zeros(len(high)), high, "loss")


def as_validation(validation: Any, axes: LabelOrder, shape: tuple[int, ...]) -> tuple[Any, csr_array]:
    """The caller's pair `validation`, in the order `axes`: the earlier scores, and what was chosen then.

    Both must have the `shape` of the scores, which is users × items.
    """
    if not (isinstance(validation, tuple | list) and len(validation) == 2):
        raise InputError("validation must be a pair: the scores, and a users × items matrix of 0 and 1.")
    scores, chosen = (axes.like_scores(part, "validation") for part in validation)
    scores, chosen = as_scores(scores), chosen if issparse(chosen) else _non_negative(chosen, "validation")
    if not tuple(scores.shape) == chosen.shape == tuple(shape):
        raise InputError(f"validation: both parts must have the shape of scores, {tuple(shape)}.")
    return scores, csr_array(chosen > 0)


def as_weights(values: Any, n_users: int, name: str) -> np.ndarray | None:
    """`values` as (n_users,) weights, or None. `name` is the argument's, for messages."""
    if values is None:
        return None
    weights = _non_negative(values, name)
    if weights.shape != (n_users,) or not weights.any():
        raise InputError(f"{name} must be one number for each of the {n_users:,} users, not all zero.")
    return weights


def as_count(value: Any, name: str) -> int:
    """`value` as a whole number from 0. `name` is the argument's, for messages."""
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iu" or value < 0:
        raise InputError(f"{name} must be a whole number and not negative; got {value!r}.")
    return int(value)


def on_host(values: Any) -> Any:
    """A torch tensor as a NumPy array, and anything else as it is."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return (values.double() if values.is_floating_point() else values).numpy()  # NumPy has no bfloat16


def _non_negative(values: Any, name: str) -> np.ndarray:
    """The argument `name` as an array of floats. It is refused unless all are finite and at least 0."""
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries, which only scores may have. Fill them in.")
    try:
        array = np.asarray(on_host(values), dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers, with rows of equal length.") from None
    if not (valid := (array >= 0) & (array < np.inf)).all():
        index = tuple(np.argwhere(~valid)[0].tolist())
        where = f"{name}{list(index)}" if index else name
        raise InputError(f"{where} is {array[index]:g}, but must be finite and not negative.")
    return array


def _normalised(shares: np.ndarray, name: str, *, zeros_allowed: bool) -> np.ndarray:
    """Shares whose rows sum to 1 exactly. They must do so nearly, or be all zeros if that is allowed."""
    totals = shares.sum(axis=-1, keepdims=True)
    wrong = (np.abs(totals - 1) > SUM_TOLERANCE) & ((totals > 0) | (not zeros_allowed))
    if wrong.any():
        row = int(wrong.argmax())
        subject = name if shares.ndim == 1 else f"Row {row} of {name}"
        raise InputError(
            f"{subject} sums to {totals.flat[row]:g}, but shares must sum to 1. Divide by the sum."
        )
    return shares / np.where(totals > 0, totals, 1)
