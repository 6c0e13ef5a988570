import numpy as np
import pytest

from recbole_fair.groups import ItemGrouping, UserGrouping, group_items, resolve_target, split_users

LABELS = [("a",), ("a", "b"), ("b",), ("b",), ()]


def test_ties_go_to_the_lower_index():
    groups = group_items(ItemGrouping(tail=0.5), popularity=np.array([3, 1, 0, 1, 1]))
    assert list(groups.item_labels()) == ["other", "focus", "focus", "other", "other"]
    assert list(split_users(UserGrouping(top=0.5), np.array([2, 5, 2, 2, 1]))) == [1, 1, 0, 0, 0]


def test_a_share_is_rounded_down_as_a_decimal():
    assert split_users(UserGrouping(top=0.29), np.ones(100)).sum() == 29


def test_an_item_in_two_groups_counts_half_in_each():
    groups = group_items(ItemGrouping(field="f"), labels=LABELS)
    assert list(groups.item_labels()) == ["a", "a|b", "b", "b", "(unlabelled)"]
    assert groups.names[groups.minority] == "a"
    assert resolve_target("avg_equal", groups) == pytest.approx([0.3, 0.5, 0.2])


@pytest.mark.parametrize(
    ("target", "shares"),
    [
        ("equal", [0.4, 0.4, 0.2]),
        ({"a": 0.25, "b": 0.75}, [0.2, 0.6, 0.2]),
        ({"a": 0.5, "b": 0.5, "(unlabelled)": 0}, [0.5, 0.5, 0]),
    ],
)
def test_unlabelled_items_keep_their_share_unless_named(target, shares):
    assert resolve_target(target, group_items(ItemGrouping(field="f"), labels=LABELS)) == pytest.approx(
        shares
    )


def test_bounds_leave_the_other_groups_free():
    bounds = resolve_target({"a": {"min": 0.3}}, group_items(ItemGrouping(field="f"), labels=LABELS))
    assert (list(bounds.low), list(bounds.high)) == ([0.3, 0, 0], [1, 1, 1])
