import subprocess
import sys
import tracemalloc
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.cli.main import main

ITEMS = pd.DataFrame({"item_id": list("abcd"), "group": list("AABB"), "brand": ["x", "y", "y", None]})
# Ann has two requests. The first has a gap at rank 2, and the second shows an item from her history twice.
SERVED = pd.DataFrame(
    [
        *(("r1", "ann", "a", 1), ("r1", "ann", "c", 3)),
        *(("r2", "ann", "b", 1), ("r2", "ann", "b", 2)),
        ("r3", "bo", "d", 2),
    ],
    columns=["request_id", "user_id", "item_id", "rank"],
)
HISTORY = pd.DataFrame({"user_id": ["ann", "bo"], "item_id": ["b", "a"]})
SHARE_OF_B = (0.5 / 1.5 + 0 + 1) / 3


def share_of_b(results):
    return results.rows[0].exposure[1].exposure


def test_an_audit_measures_exactly_what_was_served():
    held_out = pd.DataFrame({"user_id": ["ann", "bo"], "item_id": ["c", "d"], "label": [1, 0]})
    results = rf.audit(SERVED, ITEMS, history=HISTORY, held_out=held_out)
    (row,) = results.rows
    assert share_of_b(results) == pytest.approx(SHARE_OF_B)
    assert (row.target, row.target_met) == ("", None)
    assert row.metrics["ndcg@3"] == pytest.approx(
        (0.5 + 0 + 0) / 3
    )  # bo's row is no hit, so bo's list misses
    pd.testing.assert_frame_equal(results.lists(row)[SERVED.columns], SERVED)


@pytest.mark.parametrize(
    "lists",
    [
        SERVED.sample(frac=1, random_state=1),
        SERVED.assign(rank=SERVED["rank"] - 1),
        SERVED.assign(request_id=[1, 1, 2, 2, 1]),
        pd.concat(
            [SERVED, pd.DataFrame([("r1", "ann", "-1", 2), ("r4", "bo", "[PAD]", 1)], columns=SERVED.columns)]
        ),
        pd.DataFrame({"user_id": ["ann", "ann", "bo"], "items": [["a", None, "c"], ["b", "b"], ["-1", "d"]]}),
    ],
    ids=["shuffled", "from 0", "requests numbered by user", "padded", "a row per list"],
)
def test_the_same_lists_in_other_layouts(lists):
    assert share_of_b(rf.audit(lists, ITEMS)) == pytest.approx(SHARE_OF_B)


def test_attention_traffic_and_a_cut_off():
    users = pd.DataFrame({"user_id": ["ann", "bo"], "visits": [1, 8]})
    history = pd.concat([HISTORY, pd.DataFrame({"user_id": ["gone"], "item_id": ["a"]})])
    fair = {"weighting": [1, 1, 3], "traffic": "visits"}
    results = rf.audit(SERVED, ITEMS, history=history, users=users, fair=fair)
    assert share_of_b(results) == pytest.approx((0.75 + 0 + 8) / 10)
    assert share_of_b(rf.audit(SERVED, ITEMS, k=2)) == pytest.approx(1 / 3)


def test_scores_order_a_list_that_has_no_ranks():
    lists = pd.DataFrame({"user_id": "u", "item_id": ["c", "a", "b"], "score": [0.1, 0.9, 0.5]})
    assert rf.audit(lists, ITEMS).lists()["item_id"].tolist() == ["a", "b", "c"]


def test_ranks_beat_scores_and_named_columns_need_not_be_in_every_table():
    lists = SERVED.rename(columns={"request_id": "page"}).assign(model=[1, 2, 3, 4, 5])
    results = rf.audit(lists, ITEMS, held_out=HISTORY, columns={"request_id": "page", "score": "model"})
    assert share_of_b(results) == pytest.approx(SHARE_OF_B)
    assert results.lists()["score"].tolist() == [1, 2, 3, 4, 5]


def test_a_held_out_row_that_names_a_request_counts_for_it_alone():
    clicks = pd.DataFrame({"request_id": ["r1", "r9"], "user_id": "ann", "item_id": ["c", "b"]})
    assert rf.audit(SERVED, ITEMS, held_out=clicks).rows[0].metrics["ndcg@3"] == pytest.approx(0.5 / 3)


def test_an_item_that_the_catalogue_lacks_is_kept():
    (row,) = rf.audit(SERVED.replace("d", "new"), ITEMS).rows
    assert (row.exposure[-1].group, row.exposure[-1].exposure) == ("(unlabelled)", pytest.approx(1 / 3))


@pytest.mark.parametrize(
    ("lists", "options", "message"),
    [
        (
            SERVED.drop(columns="request_id"),
            {},
            "row 3: user 'ann' already has an item at this rank, on row 1",
        ),
        (SERVED.assign(rank=[1, 1.5, 1, 2, 1]), {}, "row 2: 'rank' holds 1.5"),
        (SERVED.assign(rank=[1, 10**6, 1, 2, 1]), {}, "--k 1000"),
        (SERVED.drop(columns="rank"), {}, "no column 'rank'"),
        (SERVED[:0], {}, "no rows"),
        (np.zeros((2, 2)), {}, "no table"),
        (SERVED, {"fair": {"user_groups": {"field": "age"}}}, "Give --users"),
        (SERVED, {"columns": {"item": "sku"}}, "Did you mean 'item_id'"),
        (SERVED, {"held_out": HISTORY.assign(label=0)}, "no hit"),
        (SERVED, {"held_out": HISTORY.assign(label="seen")}, "row 1: 'label' holds 'seen'"),
    ],
)
def test_mistakes(lists, options, message):
    with pytest.raises(rf.InputError, match=message):
        rf.audit(lists, ITEMS, **options)


@pytest.fixture
def flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SERVED.to_csv("served.csv", index=False)
    ITEMS.to_csv("items.csv", index=False)
    return ["audit", "--lists=served.csv", "--items=items.csv", "--output=out"]


def test_the_command_writes_everything_and_then_tells_a_miss(flags):
    assert main([*flags, "--rule=brand<=50%", "--rule=coverage(group)>=100%"]) == 0
    assert main([*flags, "--rule=brand<=40%", "--rule=group=B>=40%"]) == 3
    results = rf.Results.load("out")
    assert [(rule.value, rule.met) for rule in results.rows[0].rules] == [
        (pytest.approx((1 / 3 + 1) / 3), False),
        (pytest.approx(SHARE_OF_B), True),
    ]
    assert len(results.lists()) == len(SERVED)
    assert Path("out/report.html").exists()
    assert main([*flags, "--target=B>=0.5"]) == 3
    assert main([*flags, "--target=C>=0.5"]) == 2


@pytest.mark.slow
def test_neither_command_loads_a_library_that_it_does_not_need(flags):
    SERVED[:2].assign(score=[2, 1]).to_csv("scores.csv")
    compare = ["compare", "--scores=scores.csv", *flags[2:], "--method=pct", "--fair.cost_curve=[]"]
    may_load_pandas = int(version("pyarrow").split(".")[0]) < 25  # 17 asks for it again with each scalar
    script = (
        f"import sys; from recbole_fair.cli.main import main; sys.argv = {['recbole-fair', *flags]}; "
        f"assert main() == 0 and ({may_load_pandas} or 'pandas' not in sys.modules); "
        f"assert main({compare}) == 0; "
        "assert not {'recbole', 'torch'} & set(sys.modules); "
        "import pandas, pyarrow; assert pyarrow.table({'a': [1]}).to_pandas().a[0] == 1"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_a_script_that_calls_main_may_still_hand_pandas_columns_to_arrow():
    script = (
        "import sys; from recbole_fair.cli.main import main; sys.argv = ['mine.py', 'report', 'missing']; "
        "assert main() == 2; import pandas, pyarrow; "
        "assert pyarrow.array(pandas.Series([1, None])).to_pylist() == [1, None]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_memory_follows_the_rows_and_not_the_groups_or_the_longest_list():
    rng, n_users = np.random.default_rng(0), 20_000
    users = np.append(np.arange(1, n_users), np.zeros(1000, int))
    ranks = np.append(np.ones(n_users - 1, int), np.arange(1, 1001))
    lists = pd.DataFrame({"user_id": users, "item_id": rng.integers(5000, size=len(users)), "rank": ranks})
    items = pd.DataFrame({"item_id": np.arange(5000), "group": np.arange(5000)})
    rf.audit(lists[:9], items)  # compiles, which takes memory of its own
    tracemalloc.start()
    rf.audit(lists, items, history=lists, held_out=lists)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n_users * 1000 * 4  # one rectangle of lists × K
