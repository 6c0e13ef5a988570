"""The segments of the lists, for rules that hold within each value of a column."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from recbole_fair.core.exposure import Membership
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.notes import Notes
from recbole_fair.core.rules import Rule
from recbole_fair.core.user_placement import most_segments
from recbole_fair.errors import InputError
from recbole_fair.pipeline.system import Split


def segments_of(
    split: Split, rules: Sequence[Rule], of_users: Callable[[str], Grouping], notes: Notes
) -> dict[str, Grouping]:
    """For each column that one of `rules` has as its `by`, the groups that it makes of the split's lists.

    Args:
        split: The lists. A column that their own table has comes before one of the users.
        rules: All rules.
        of_users: Gives the users' groups in a column of theirs.
        notes: Receives the number of lists that have no value.
    """
    found, n_lists = {}, len(split.users) - split.n_unscored
    for rule in rules:
        if rule.by is None:
            continue
        if rule.by in split.segments:
            own = split.segments[rule.by]
            labels = np.pad(own.membership.labels, (0, split.n_unscored), constant_values=-1)
            segments = replace(own, membership=Membership.from_labels(labels, len(own.names)))
        else:
            segments = of_users(rule.by).take(split.users)
        check_segments(rule, int(segments.labelled.sum()))
        n_placed = int(segments.labelled[segments.membership.labels[:n_lists]].sum())
        if not n_placed:
            raise InputError(f"fair.rules: no list has a value in '{rule.by}', which “{rule.label}” goes by.")
        if n_placed < n_lists:
            notes.add(say_unplaced(rule.by, n_lists - n_placed))
        found[rule.by] = segments
    return found


def check_segments(rule: Rule, count: int) -> None:
    """Refuse a `rule` whose column has `count` values, if those are too many."""
    limit = most_segments(len(rule.low))
    if count > limit:
        raise InputError(
            f"fair.rules: '{rule.by}' has {count:,} values, and the limit for “{rule.label}” is {limit:,}. "
            "Use a coarser column. To bound every single list, write `per_list`."
        )


def say_unplaced(column: str, count: int) -> str:
    """The note that `count` lists have no value in `column`."""
    return f"Lists with no value in '{column}', which the rules by it leave out: {count:,}."
