"""Groupings of items and of users, from labels and training interactions."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np

from recbole_fair.core.exposure import Membership
from recbole_fair.core.group_definitions import (
    DEFAULT_ITEM_GROUPS,
    MAX_USER_GROUPS,
    ItemGrouping,
    UserGrouping,
    as_numbers,
)
from recbole_fair.core.grouping import FOCUS, OTHER, UNLABELLED, Grouping, by_activity
from recbole_fair.core.users_and_items import Labels, UsersAndItems
from recbole_fair.errors import InputError, suggest
from recbole_fair.settings.fair import FairSettings

MAX_MEMBERSHIPS = 200_000_000  # items × the most values of one item: they are held as a rectangle
_LOOKS_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "?"}
_YES_AND_NO = ({"0", "1"}, {"true", "false"}, {"t", "f"}, {"yes", "no"}, {"y", "n"})


def main_grouping(known: UsersAndItems, fair: FairSettings) -> ItemGrouping:
    """The main grouping of items: as `fair` gives it, or else the default for the data in `known`.

    The default needs a history. Without one, the first rule's grouping stands in.
    """
    if fair.item_grouping:
        return fair.item_grouping
    on_items = [rule for rule in fair.rules if rule.users is None]
    return on_items[0].grouping if on_items and not known.counts.nnz else DEFAULT_ITEM_GROUPS


def group_items(
    spec: ItemGrouping,
    labels: Labels,
    popularity: np.ndarray,
    where: str = "item_groups",
    *,
    may_be_empty: bool = False,
) -> Grouping:
    """The items' groups. The minority is `focus`, or else the smallest group.

    Args:
        spec: How to group them.
        labels: Each item's values in `spec.field`. Empty for `tail`.
        popularity: Each item's number of training interactions.
        where: The setting that `spec` comes from, for messages.
        may_be_empty: Whether `focus` is a group even if it has no item. A likely typo is still refused.
    """
    if spec.tail is not None:
        if not popularity.any():
            raise InputError(
                f"{where}: `tail` counts past interactions. Give a history, or group by `field`."
            )
        tail = np.argsort(popularity, kind="stable")[: _share_of(len(popularity), spec.tail)]
        labels = [(OTHER,)] * len(popularity)
        for item in tail.tolist():
            labels[item] = (FOCUS,)
    else:
        if spec.contains is not None and (not may_be_empty or _may_be_a_typo(spec.contains, labels)):
            _require_value(spec.contains, labels, f"{where}.contains: no item's '{spec.field}'")
        labels = spec.groups_of(labels, where)
    groups = replace(_by_labels(spec.label, labels, [FOCUS] if may_be_empty else []), definition=spec)
    sizes = groups.sizes[groups.labelled]
    return replace(groups, minority=0 if spec.focus or not len(sizes) else int(sizes.argmin()))


def user_groups(known: UsersAndItems, spec: UserGrouping) -> Grouping:
    """The groups that `spec` makes of the users in `known`, with RecBole's padding user in none."""
    real = slice(known.padding, None)
    counts, lengths = known.counts.sum(axis=1)[real], np.diff(known.history.indptr)[real]

    def grouped(spec: UserGrouping) -> Grouping:
        if spec.cross:
            crossed = _crossed(spec.label, [grouped(part) for part in spec.cross])
            if spec.advantaged is None:
                return _checked(crossed)
            labels: Labels = [(name,) for name in crossed.member_labels]
        else:
            labels = known.user_labels(spec.field) if spec.field else ()
        return group_users(spec, counts, lengths, labels, known.n_held_out_only)

    return replace(grouped(spec), definition=spec).padded(known.padding)


def group_users(
    spec: UserGrouping, counts: np.ndarray, lengths: np.ndarray, labels: Labels, n_held_out_only: int = 0
) -> Grouping:
    """The users' groups. Each user is in one.

    Args:
        spec: How to group them.
        counts: Each user's number of training interactions.
        lengths: Each user's number of distinct training items.
        labels: Each user's values in `spec.field`. Empty for `top` and `activity`.
        n_held_out_only: The last so many users are placed in groups, and have no say in where those end.
    """
    if (spec.top or spec.activity) and not counts.any():
        raise InputError(
            f"user_groups ({spec.label}) counts past interactions. Give a history, or use `field`."
        )
    if spec.top is not None:
        group = np.ones(len(counts), dtype=int)
        n_advantaged = max(_share_of(int(np.count_nonzero(counts)), spec.top), 1)
        group[np.argsort(-counts, kind="stable")[:n_advantaged]] = 0
        groups = Grouping(
            spec.label, ("advantaged", "disadvantaged"), Membership.from_labels(group, 2), advantaged=0
        )
    elif spec.advantaged is not None:
        _require_value(
            spec.advantaged, labels, f"user_groups.advantaged: no user's '{spec.field or 'cross'}'"
        )
        membership = Membership.from_labels(np.array([spec.advantaged not in values for values in labels]), 2)
        groups = Grouping(spec.label, (spec.advantaged, f"not {spec.advantaged}"), membership, advantaged=0)
    elif spec.activity is not None:
        groups = by_activity(lengths, spec.activity, n_held_out_only)
    elif spec.bins is not None:
        numbers = as_numbers(labels, f"user_groups.bins needs one number per user, and '{spec.field}'")
        names = [*spec.bin_names, UNLABELLED]
        places = np.where(
            np.isnan(numbers), len(names) - 1, np.searchsorted(spec.bins, numbers, side="right")
        )
        used, group = np.unique(places, return_inverse=True)
        groups = Grouping(
            spec.label, tuple(names[place] for place in used), Membership.from_labels(group, len(used))
        )
    else:  # tests between groups need each user in one
        groups = one_group_each(spec.label, labels)
    return _checked(groups)


def one_group_each(label: str, labels: Labels) -> Grouping:
    """A group for each value among the members' `labels`. Several together make a group of their own."""
    return _by_labels(label, [values and ("|".join(sorted(values)),) for values in labels])


def _crossed(label: str, parts: Sequence[Grouping]) -> Grouping:
    """A group for each combination of the parts' groups that occurs. A user who lacks a label has none."""
    places = np.column_stack([part.membership.labels for part in parts])
    labelled = np.all([part.labelled[part.membership.labels] for part in parts], axis=0)
    combinations, combination = np.unique(places[labelled], axis=0, return_inverse=True)
    names = [
        " & ".join(part.names[place] for part, place in zip(parts, row, strict=True)) for row in combinations
    ]
    group = np.full(len(places), len(names))
    group[labelled] = combination.ravel()
    if not labelled.all():
        names.append(UNLABELLED)
    return Grouping(label, tuple(names), Membership.from_labels(group, len(names)))


def _checked(groups: Grouping) -> Grouping:
    """`groups` of users, unless there are too few or too many to compare."""
    if np.count_nonzero(groups.sizes[groups.labelled]) < 2:
        raise InputError(f"user_groups ({groups.label}) puts all users in one group. Choose another rule.")
    if np.count_nonzero(groups.labelled) > MAX_USER_GROUPS:
        raise InputError(
            f"user_groups: '{groups.label}' has {len(groups.names):,} values, and the limit is "
            f"{MAX_USER_GROUPS}. Use `bins`, `advantaged` or a coarser field."
        )
    return groups


def doubtful_labels(labels: Labels) -> list[str]:
    """Notes on `labels` such as "n/a", or two spellings of one name, which count as groups of their own."""
    counts = Counter(name for values in labels for name in values)
    notes, spellings = [], dict[str, str]()
    for name in sorted(counts):
        plain = unicodedata.normalize("NFKC", name).casefold()
        if plain in _LOOKS_MISSING:
            notes.append(
                f"'{name}' counts as a real label, on {counts[name]:,} items. To mean none, leave it empty."
            )
        if (other := spellings.setdefault(plain, name)) != name:
            notes.append(f"{other!a} and {name!a} count as different labels.")
    return notes[:5]


def _by_labels(label: str, labels: Labels, more_names: Sequence[str] = ()) -> Grouping:
    """A group for each value and each of `more_names`, in sorted order, and last one for those without."""
    labels = [values or (UNLABELLED,) for values in labels]
    if (most := max(map(len, labels))) * len(labels) > MAX_MEMBERSHIPS:
        raise InputError(
            f"{label}: one of the {len(labels):,} items has {most:,} values, and the limit for so many items "
            f"is {MAX_MEMBERSHIPS // len(labels):,}. Keep each item's main values, or use `contains`."
        )
    names = sorted(
        {name for values in labels for name in values}.union(more_names),
        key=lambda name: (name == UNLABELLED, name),
    )
    index = {name: position for position, name in enumerate(names)}
    members = np.repeat(np.arange(len(labels)), [len(values) for values in labels])
    groups = np.array([index[name] for values in labels for name in values])
    return Grouping(label, tuple(names), Membership.from_pairs(members, groups, len(labels), len(names)))


def _share_of(total: int, share: float) -> int:
    """How many members `share` of `total` are, rounded down."""
    # In binary floating point, 0.29 * 100 rounds down to 28.
    return int(total * Fraction(repr(float(share))))


def _may_be_a_typo(value: str, labels: Labels) -> bool:
    """Whether `value` is one of the `labels`, or seems to mean one of them."""
    known = {name.casefold() for values in labels for name in values}
    return known in _YES_AND_NO or any(_are_alike(value.casefold(), name) for name in known)


def _are_alike(one: str, other: str) -> bool:
    """Whether two labels are the same number, or `one` is some words of `other`, or one slip apart."""
    with suppress(ValueError):
        return float(one) == float(other)
    words, other_words = (re.findall(r"[^\W_]+", label) or [label] for label in (one, other))
    if set(words) <= set(other_words):
        return True
    # After a wrong, missing, added or swapped letter, both are the same once each has lost one at most.
    shortened = [
        {text, *(text[:at] + text[at + 1 :] for at in range(len(text)))}
        for text in ("".join(words), "".join(other_words))
    ]
    return len(one) > 2 and not shortened[0].isdisjoint(shortened[1])


def _require_value(value: str, labels: Labels, subject: str) -> None:
    """Refuse a `value` that none of the `labels` holds. `subject` opens the message."""
    known = {name for values in labels for name in values}
    if value not in known:
        raise InputError(f"{subject} holds '{value}'. {suggest(value, known)}")
