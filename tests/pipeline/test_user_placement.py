from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from recbole_fair.core.group_definitions import UserGrouping
from recbole_fair.core.user_placement import UserPlacement, as_placed
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.pipeline.groups import group_users, user_groups

RANDOM = np.random.default_rng(0)
LENGTHS = RANDOM.permutation(200)
USERS = {
    "sex": RANDOM.choice(["F", "M", ""], 200).tolist(),
    "age": RANDOM.choice([17, 30, 30.5, 64, None], 200).tolist(),
    "likes": [["b", "a"][: user % 3] for user in range(200)],
}


def placement(**keys):
    def labels(field):
        cells = (cell if isinstance(cell, list) else [cell] for cell in USERS[field])
        return [tuple(str(value) for value in cell if value) for cell in cells]

    counts = csr_array((np.arange(200) < LENGTHS[:, None]).astype(int))
    known = UsersAndItems(np.arange(200), np.arange(200), counts, labels, labels, list)
    groups = user_groups(known, UserGrouping.parse(keys, ""))
    return UserPlacement.model_validate_json(UserPlacement.of(groups, LENGTHS).model_dump_json()), groups


@pytest.mark.parametrize(
    "keys",
    [
        {"activity": 4},
        {"top": 0.05},
        {"field": "sex"},
        {"field": "age"},
        {"field": "likes"},
        {"field": "likes", "advantaged": "a"},
        {"field": "age", "bins": [18, 30]},
        {"cross": ["sex", {"field": "age", "bins": [30]}]},
        {"cross": ["sex", "likes"], "advantaged": "F & b"},
        {"cross": [{"activity": 3}, "sex"]},
    ],
)
def test_a_user_is_placed_where_the_fit_had_them(keys):
    placed, groups = placement(**keys)
    users = [{field: values[user] for field, values in USERS.items()} for user in range(200)]
    assert list(map(placed.group_of, LENGTHS, users)) == list(groups.member_labels)


def test_users_unlike_any_in_the_fit():
    assert placement(activity=2)[0].group_of(5000, None) == "100 to 199 items"
    assert placement(activity=2)[0].group_of(np.nan, None) is None
    assert placement(field="sex")[0].group_of(3, {"sex": "X"}) == "X"
    assert placement(field="sex")[0].group_of(3, {"age": 3}) is None
    assert placement(field="age", bins=[18])[0].group_of(3, {"age": "n/a"}) == "(unlabelled)"


@pytest.mark.parametrize(
    ("lengths", "placed"),
    [([9, 5, 5, 2], [0, 1, 1, 1]), ([5, 5, 5, 2], [1, 1, 1, 1]), ([3, 4, 5, 2], [1, 1, 1, 1])],
    ids=["a tie at the cut", "all tied", "active through repeats"],
)
def test_only_a_history_longer_than_all_the_disadvantaged_is_advantaged(lengths, placed):
    spec, lengths = UserGrouping.parse({"top": 0.5}, ""), np.array(lengths)
    groups = replace(group_users(spec, np.array([9, 5, 5, 2]), lengths, ()), definition=spec)
    names = [UserPlacement.of(groups, lengths).group_of(length, None) for length in (0, 5, 6)]
    assert names == ["disadvantaged", "disadvantaged", "advantaged"]
    assert as_placed(groups, lengths).membership.labels.tolist() == placed
