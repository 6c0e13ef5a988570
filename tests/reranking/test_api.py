import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from recbole_fair.core.exposure import Membership
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.rules import Bounds, Rule
from recbole_fair.core.scores import find_masks
from recbole_fair.errors import InputError
from recbole_fair.reranking.api import personal_targets, rerank, rule
from recbole_fair.reranking.problem import Reranker, Selection, rerankers

GOOD = {
    "scores": [[4, 3, 2, 1], [1, 2, 3, 4]],
    "item_groups": [0, 0, 1, 1],
    "history": [[1, 0], [0.5, 0.5]],
    "target": [0.5, 0.5],
    "k": 3,
}


def test_exposure_and_miscalibration_on_a_worked_example():
    out = rerank(**GOOD, method="none", weighting="uniform")
    assert out.items.tolist() == [[0, 1, 2], [3, 2, 1]] and out.scores.tolist() == [[4, 3, 2]] * 2
    assert out.exposure == pytest.approx([0.5, 0.5])
    assert out.c_kl == pytest.approx((np.log(3 / 2) + np.log(9 / 8) / 2) / 2, abs=1e-4)
    assert out.target_met is out.tradeoff is out.prices is out.gap is None


@pytest.mark.parametrize(
    ("exposure", "target", "met"),
    [
        ([0.51, 0.49], Bounds(*[[0.5, 0.5]] * 2), True),
        ([0.511, 0.489], Bounds(*[[0.5, 0.5]] * 2), False),
        ([0.046, 0.954], Bounds(*[[0.05, 0.95]] * 2), True),
        ([0.044, 0.956], Bounds(*[[0.05, 0.95]] * 2), False),
        ([0.9, 0.1], Bounds([0.3, 0], [1, 1]), True),
        ([0.299, 0.701], Bounds([0.3, 0], [1, 1]), False),
        ([0.499, 0.501], Bounds([0.5, 0.5], [1, 1]), True),
        ([0.495, 0.505], Bounds([0, 0], [0.5, 0.5]), False),
        ([0.5, 0.5], Bounds([0, 0], [0.495, 0.495]), False),
        ([0.5, 0.5], Bounds([0.505, 0.505], [1, 1]), False),
        ([0.995, 0.005], Bounds([1, 0], [1, 1]), False),
        ([1, 0], Bounds([1, 0], [1, 1]), True),
    ],
)
def test_when_a_target_counts_as_met(exposure, target, met):
    groups = Grouping.numbered(Membership.from_labels(np.arange(2), 2))
    assert Rule("", groups, target.low, target.high).met(np.array(exposure)) is met


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "ptc"}, "Did you mean 'pct'"),
        ({"solvr": "kl"}, "Did you mean 'solver'"),
        ({"solver": "simplex"}, "pct.solver"),
        ({"tradeoff": 1.5}, "pct.tradeoff"),
        ({"tradeoff": np.nan}, "pct.tradeoff"),
        ({"max_c_kl": 0.1}, "method='optimal'"),
        ({"weighting": "logs"}, "Did you mean 'log'"),
        ({"k": 0}, "from 1 to 1,000"),
        ({"k": 10**9}, "from 1 to 1,000"),
        ({"k": 2.5}, "whole number"),
        ({"minority": 2}, "from 0 to 1"),
        ({"scores": [1, 2, 3, 4]}, "users × items"),
        ({"scores": [[1, 2, 3, 4]]}, "1 rows and history 2"),
        ({"scores": [[1, 2], [1]]}, "unequal length"),
        ({"scores": [["a"] * 4] * 2}, "numbers"),
        ({"item_groups": [0, 1, 1]}, "4 columns, but item_groups has 3"),
        ({"item_groups": [0, 0, 1, 2]}, r"item_groups\[3\] is 2"),
        ({"item_groups": [0, -1, 1, 1]}, r"item_groups\[1\] is -1"),
        ({"item_groups": [0, 0.5, 1, 1]}, "whole number"),
        ({"item_groups": list("aabb")}, "numbers"),
        ({"item_groups": [[1, 0], [0, 0], [0, 1], [0, 1]]}, "item 1 in no group"),
        ({"item_groups": [[2, 0]] * 4}, "0 and 1"),
        ({"history": [[1, 0], [3, 1]]}, "Row 1 of history sums to 4"),
        ({"history": [[1, 0], [np.nan, 1]]}, r"history\[1, 0\] is nan"),
        ({"history": [0.5, 0.5]}, "users × groups"),
        ({"target": [0.5, 0.6]}, "sums to 1.1"),
        ({"target": None}, "'pct' needs a target"),
        ({"history": np.ma.masked_equal(GOOD["history"], 0)}, "history has masked entries"),
        ({"target": [0, 0]}, "sums to 0"),
        ({"target": [1.5, -0.5]}, "not negative"),
        ({"target": [0.2, 0.3, 0.5]}, "one share per group"),
        ({"target": Bounds([0.6, 0.6], [1, 1])}, "floors that sum to 1.2"),
        ({"target": Bounds([0.6, 0], [0.5, 1])}, "low ≤ high"),
        ({"target": Bounds([0], [1])}, "each of the 2 groups"),
        ({"user_weights": [1]}, "each of the 2 users"),
        ({"user_weights": [1, -1]}, "not negative"),
        ({"history": np.zeros((2, 6000)), "target": np.full(6000, 1 / 6000)}, "the limit is 5,000"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(InputError, match=message):
        rerank(**GOOD | change)


def test_a_tradeoff_that_has_no_effect_is_reported(caplog):
    rerank(**GOOD, method="tfrom", tradeoff=0.3)
    assert "has no effect" in caplog.text


def test_personal_targets_need_one_distribution():
    with pytest.raises(InputError, match="one exact share per group"):
        personal_targets(GOOD["history"], Bounds([0, 0], [1, 1]))


def test_user_weights_reach_the_solver():
    scores, labels, history = [np.arange(20)] * 2, np.arange(20) % 2, [[0.9, 0.1]] * 2
    out = rerank(scores, labels, history, [0.6, 0.4], user_weights=[100, 1], tradeoff=0, weighting="uniform")
    assert labels[out.items].sum(axis=1).tolist() == [1, 7]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ([[0, 1, 2]], "shape"),
        ([[0.0, 1, 2]] * 2, "integer"),
        ([[0, 1, 2], [0, 1, 1]], "twice, in row 1"),
        ([[0, 1, 4]] * 2, "no candidate"),
        ([[0, 1, -2]] * 2, "no candidate"),
        ([[0, -1, 2]] * 2, "empty rank"),
    ],
)
def test_a_faulty_outside_reranker_is_caught(columns, message, monkeypatch):
    monkeypatch.setitem(rerankers, "mine", Reranker(lambda problem, options: Selection(np.array(columns))))
    with pytest.raises(InputError, match=f"'mine'.*{message}"):
        rerank(**GOOD, method="mine")


@pytest.mark.slow
def test_reranking_arrays_loads_no_heavy_library():
    script = (
        f"import sys; from recbole_fair.reranking.api import rerank; rerank(**{GOOD});"
        "assert not {'torch', 'pandas', 'recbole', 'matplotlib', 'scipy.optimize'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("dtype", [int, np.float32, float])
@pytest.mark.parametrize("form", [np.ma.copy, list])
def test_masked_scores_are_never_shown(dtype, form):
    scores = np.ma.array(GOOD["scores"], dtype, mask=[[1, 0, 0, 0], [0, 1, 0, 1]])
    out = rerank(**GOOD | {"scores": form(scores)}, method="none")
    assert out.items.tolist() == [[1, 2, 3], [2, 0, -1]]
    assert scores.data.tolist() == GOOD["scores"]


@pytest.mark.parametrize("method", ["none", "calibrated"])
def test_a_method_that_ignores_the_target_needs_none(method):
    out = rerank(**GOOD | {"target": None}, method=method)
    assert out.items.tolist() == rerank(**GOOD, method=method).items.tolist() and out.target_met is None


PERSONAL, WEIGHTED = {"target": [[0.6, 0.4], [0.4, 0.6]]}, {"user_weights": [1, 2]}


@pytest.mark.parametrize(
    ("method", "change", "ignored"),
    [
        *[(method, PERSONAL, "only the mean") for method in ("tfrom", "boosting", "optimal")],
        *[(m, WEIGHTED, "no effect") for m in ("tfrom", "boosting", "optimal", "calibrated", "regexp")],
        ("pct", WEIGHTED | {"solver": "global"}, "no effect"),
        ("pct", WEIGHTED | PERSONAL, "no effect"),
        ("pct", WEIGHTED, None),
        ("regexp", WEIGHTED | {"solver": "kl"}, None),
        ("regexp", PERSONAL, None),
        ("tfrom", {}, None),
    ],
)
def test_an_ignored_input_is_reported(method, change, ignored, caplog):
    rerank(**GOOD | change, method=method)
    notes = [message for message in caplog.messages if "missed" not in message]
    assert [ignored in note for note in notes] == ([True] if ignored else [])


def test_a_floor_on_a_mask_is_strict():
    floor = rule(np.array([True, False, False, False]), min=0.17)
    (verdict,) = rerank(**GOOD, method="none", weighting="uniform", rules=[floor]).rules
    assert verdict.values == pytest.approx([1 / 6]) and not verdict.met


@pytest.mark.parametrize(
    ("scores", "masks"),
    [
        ([0.9, 0.1, -1e9], 1),
        ([0.9, -1e9, -1e9, -1e9 + 0.5, np.finfo(np.float32).min], 4),
        ([5, 1, -9999], 1),
        ([1e6, 0.5, 0.2, -1e9, -np.inf], 1),
        ([-1e9, -1e9], 0),
        ([12000, 8000, 3, -5000], 0),
        ([-1, -30, -900, -20_000, -1e6], 0),
        ([1e-9, 1e-8, -1], 0),
    ],
)
def test_which_scores_are_masks(scores, masks):
    assert find_masks(np.array(scores, float)).sum() == masks


@pytest.mark.parametrize("method", ["none", "pct", "optimal"])
@pytest.mark.parametrize("mask", [-1e9, np.finfo(np.float32).min])
def test_masks_are_never_shown_and_are_counted(method, mask, caplog):
    scores = np.array([[4, 3, 2, 1], [1, 2, mask, mask]], np.float32)
    assert rerank(**GOOD | {"scores": scores}, method=method).items[1].tolist() == [1, 0, -1]
    assert "never shown: 2." in caplog.text


def test_pandas_inputs_are_matched_by_label():
    rng = np.random.default_rng(0)
    users, items = [f"u{n}" for n in range(30)], [f"i{n}" for n in range(12)]
    groups, history, traffic = np.arange(12) % 2, rng.dirichlet([1, 1], 30), rng.random(30)
    scores, rare = rng.normal(size=(30, 12)), np.arange(12) < 3
    plain = rerank(scores, groups, history, [0.7, 0.3], k=3, traffic=traffic, rules=[rule(rare, min=0.1)])

    def shuffled(labelled):
        return labelled.sample(frac=1, random_state=0)

    frame = pd.DataFrame(scores, users, items)
    labelled = {
        "item_groups": shuffled(pd.Series(np.array(["x", "y"])[groups], items)),
        "history": shuffled(pd.DataFrame(history, users, ["x", "y"])),
        "target": pd.Series({"y": 0.3, "x": 0.7}),
        "traffic": shuffled(pd.Series(traffic, users)),
        "rules": [rule(shuffled(pd.Series(rare, items)), min=0.1)],
    }
    out = rerank(frame, **labelled, k=3)
    assert np.array_equal(out.items, plain.items) and out.rules[0].values == plain.rules[0].values
    with pytest.raises(InputError, match="history has no label 'u0'"):
        rerank(frame, **labelled | {"history": labelled["history"].rename({"u0": "other"})})


@pytest.mark.parametrize(
    "labelled",
    [
        {"target": pd.Series([1, 1, 1, 0]).value_counts(normalize=True)},
        {"history": pd.DataFrame({1: [0, 0.5], 0: [1, 0.5]})},
        {
            "item_groups": pd.DataFrame({"x": [1, 1, 0, 0], "y": [0, 0, 1, 1]}),
            "target": pd.Series({"y": 0.75, "x": 0.25}),
        },
        {
            "item_groups": pd.Series([0, 0, 1, 1], list("abcd")),
            "rules": [rule(pd.Series([1, 1, 1, 0], list("dcba")), max=pd.Series({1: 0.9, 0: 0.2}))],
        },
    ],
)
def test_labels_count_beside_plain_arrays(labelled):
    plain = GOOD | {"target": [0.25, 0.75], "rules": [rule(np.array([0, 1, 1, 1]), max=[0.2, 0.9])]}
    expected, out = rerank(**plain), rerank(**plain | labelled)
    assert out.c_kl == expected.c_kl and out.policy.target.low.tolist() == [0.25, 0.75]
    assert out.rules[0].values.tolist() == expected.rules[0].values.tolist()
    assert out.rules[0].rule.high.tolist() == [0.2, 0.9]
