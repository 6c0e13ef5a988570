"""`rf.Lift`: fitting it, rescoring one request, and its file."""

import json
import pickle

import numpy as np
import pytest

import recbole_fair as rf
from tests.rescoring.shop import HISTORY, N_ITEMS, SCORES, USERS, VALIDATION, request

EVERYTHING = list(range(N_ITEMS))


@pytest.fixture(scope="module")
def alone():
    return rf.Lift.fit(HISTORY)


@pytest.fixture(scope="module")
def blended():
    return rf.Lift.fit(HISTORY, SCORES, VALIDATION, groups="F", users=USERS, user_groups={"field": "sex"})


def test_a_new_users_latest_item_counts_most(alone):
    assert alone.rescore(EVERYTHING, None, [50, 10]).argmax() in (11, 12, 13)
    assert alone.rescore(EVERYTHING, None, [10, 50]).argmax() in (51, 52, 53)


def test_ids_may_be_text_or_numbers_and_unknown_ones_do_no_harm(alone):
    expected = alone.rescore([11, 12, 40], None, [9, 10])
    assert np.array_equal(
        alone.rescore(np.array(["11", "12", "40"]), None, ("9", "new", 10.0, "x")), expected
    )
    found = alone.rescore([11, "new", 12, 11, "newer"], None, [9, 10])
    assert found[0] == found[3] == expected[0] > found[1] == found[4] > -np.inf
    assert alone.rescore([], [], [1]).shape == (0,)


@pytest.mark.parametrize("past", [[], None, ["new"]])
def test_without_a_history_the_chances_follow_popularity(alone, past):
    counts = np.append(np.bincount(HISTORY.item_id), 0) + 1
    chances = np.exp(alone.rescore([*EVERYTHING, "new"], None, past))
    assert chances == pytest.approx(counts / counts.sum(), rel=1e-5)


def test_scores_that_hide_or_pin_an_item_stay(blended):
    scores = [-np.inf, np.nan, -1e9, 1e6, 0.5, 0.4, 0.6]
    found = blended.rescore([11, 12, 13, 14, 15, 16, 17], scores, [10], user={"sex": "F"})
    assert np.array_equal(found[:4], scores[:4], equal_nan=True)
    assert (found[4:] != scores[4:]).all()


def test_only_the_named_groups_are_lifted(blended):
    ids, scores, past = request(0, HISTORY)
    lifted = blended.rescore(ids, scores, past, user_id=1)
    assert not np.array_equal(lifted, scores)
    assert np.array_equal(blended.rescore(ids, scores, past, user_id="new", user={"sex": "F"}), lifted)
    for other in ({"user_id": 0}, {"user": {"sex": "M"}}, {}):
        assert np.array_equal(blended.rescore(ids, scores, past, **other), scores)


def test_a_new_user_is_placed_by_the_length_of_their_history():
    weak = rf.Lift.fit(HISTORY, groups="3 items", user_groups={"activity": 2})
    assert weak.rescore([11, 40], [0, 1], [9, 10]).argmax() == 0
    assert weak.rescore([11, 40], [0, 1], [5, 6, 7, 8, 9, 10]).tolist() == [0, 1]


def test_a_saved_or_pickled_one_gives_the_very_same_scores(blended, tmp_path):
    blended.save(tmp_path / "lift.npz")
    for copy in (rf.Lift.load(tmp_path / "lift.npz"), pickle.loads(pickle.dumps(blended))):
        for user in range(6):
            asked = request(user, HISTORY, VALIDATION)
            assert np.array_equal(copy.rescore(*asked, user_id=user), blended.rescore(*asked, user_id=user))


def later_format(arrays):
    description = json.loads(arrays["description"].tobytes()) | {"format": 2}
    return arrays | {"description": np.frombuffer(json.dumps(description).encode(), np.uint8)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (later_format, "format 2, and this version reads 1"),
        (lambda arrays: {"other": np.zeros(3)}, "holds no lift"),
        (lambda arrays: arrays | {"targets": arrays["targets"] + 1}, "damaged"),
        (lambda arrays: arrays | {"traits": arrays["traits"][1:]}, "damaged"),
        (lambda arrays: arrays | {"biases": arrays["biases"].astype(object)}, "damaged"),
    ],
)
def test_a_file_that_is_not_a_whole_lift_is_refused(alone, change, message, tmp_path):
    alone.save(path := tmp_path / "lift.npz")
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **change(arrays))
    with pytest.raises(rf.InputError, match=message):
        rf.Lift.load(path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lift: rf.Lift.load("nowhere.npz"), "Cannot read"),
        (lambda lift: rf.Lift.load(__file__), "holds no lift"),
        (lambda lift: rf.Lift.fit(HISTORY, SCORES), "both, or neither"),
        (lambda lift: rf.Lift.fit(HISTORY[["user_id"]]), "item_id"),
        (lambda lift: rf.Lift.fit(HISTORY, groups="nobody"), "no user group 'nobody'"),
        (lambda lift: lift.rescore([1, 2], [0.5], []), "2 item_ids"),
        (lambda lift: lift.rescore([1], None, "12"), "must be a list"),
    ],
)
def test_refusals(alone, call, message):
    with pytest.raises(rf.InputError, match=message):
        call(alone)
