import numpy as np
import pytest

from recbole_fair.core.group_definitions import ItemGrouping, UserGrouping
from recbole_fair.core.slots import Slots
from recbole_fair.errors import InputError
from recbole_fair.pipeline.groups import group_items, group_users
from recbole_fair.pipeline.rules import resolve_rules, resolve_target
from recbole_fair.settings.rules import RuleSpec

LABELS = [("a",), ("a", "b"), ("b",), ("b",), ()]
BY_FIELD = group_items(ItemGrouping(field="f"), LABELS, np.ones(5))


def users(counts, labels=(), **spec):
    return list(group_users(UserGrouping(**spec), np.array(counts), np.array(counts), labels).member_labels)


def test_ties_go_to_the_lower_index():
    groups = group_items(ItemGrouping(tail=0.5), (), np.array([3, 1, 0, 1, 1]))
    assert list(groups.member_labels) == ["other", "focus", "focus", "other", "other"]
    assert users([2, 5, 2, 2, 1], top=0.5) == ["advantaged"] * 2 + ["disadvantaged"] * 3


def test_a_share_is_rounded_down_as_a_decimal():
    assert users([1] * 100, top=0.29).count("advantaged") == 29


def test_users_by_value_by_bins_and_by_activity():
    ages = [("24.9",), ("25",), ("70",), (), ("34",)]
    assert users([1] * 5, ages, field="age", bins=[25, 35, 50]) == [
        "under 25", "25 to under 35", "50 and over", "(unlabelled)", "25 to under 35",
    ]  # fmt: skip
    assert users([1] * 5, LABELS, field="f") == ["a", "a|b", "b", "b", "(unlabelled)"]
    assert users([1] * 5, LABELS, field="f", advantaged="a") == ["a", "a", "not a", "not a", "not a"]
    assert (
        users([1, 1, 1, 1, 2, 3, 8, 9], activity=4)
        == ["1 item"] * 4 + ["2 to 3 items"] * 2 + ["8 to 9 items"] * 2
    )


@pytest.mark.parametrize(
    ("spec", "message"),
    [({"activity": 3}, "one group"), ({"field": "f", "bins": [3]}, "one number per user")],
)
def test_user_groups_that_cannot_be_formed(spec, message):
    with pytest.raises(InputError, match=message):
        users([4] * 5, LABELS, **spec)


def test_an_item_in_two_groups_counts_half_in_each():
    assert list(BY_FIELD.member_labels) == ["a", "a|b", "b", "b", "(unlabelled)"]
    assert BY_FIELD.names[BY_FIELD.minority] == "a"
    assert resolve_target("avg_equal", BY_FIELD).low == pytest.approx([0.3, 0.5, 0.2])


@pytest.mark.parametrize(
    ("target", "shares"),
    [
        ("equal", [0.4, 0.4, 0.2]),
        ({"a": 0.25, "b": 0.75}, [0.2, 0.6, 0.2]),
        ({"a": 0.5, "b": 0.5, "(unlabelled)": 0}, [0.5, 0.5, 0]),
    ],
)
def test_unlabelled_items_keep_their_share_unless_named(target, shares):
    assert resolve_target(target, BY_FIELD).low == pytest.approx(shares)


def test_bounds_leave_the_other_groups_free():
    bounds = resolve_target({"a": {"min": 0.3}}, BY_FIELD)
    assert (list(bounds.low), list(bounds.high)) == ([0.3, 0, 0], [1, 1, 1])


def test_only_exact_shares_split_an_item():
    reach = Slots.of(np.array([[1], [4]])).reach(np.ones(1), 5)
    assert resolve_target("equal", BY_FIELD).values(reach) == pytest.approx([0.25, 0.25, 0.5])
    both_floors = resolve_target({"a": {"min": 0.6}, "b": {"min": 0.6}}, BY_FIELD)
    assert both_floors.values(reach) == pytest.approx([0.5, 0.5, 0.5])


def test_a_rule_on_every_value_names_its_worst_group_and_leaves_unlabelled_items_alone():
    ceiling, coverage = resolve_rules(RuleSpec(field="f", max=0.3, coverage=0.5), BY_FIELD)
    reach = Slots.of(np.array([[1], [2], [4], [4], [4]])).reach(np.ones(1), 5)
    verdict = ceiling.judge(reach)
    assert (ceiling.label, verdict.met, verdict.n_missed, verdict.worst) == ("each f ≤ 30%", False, 1, 1)
    assert coverage.values(reach)[:2] == pytest.approx([1 / 2, 2 / 3]) and coverage.judge(reach).met
