"""Exposure that follows merit, and groups of users that cross two columns, on tables counted by hand."""

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.cli.main import main

ITEMS = pd.DataFrame(
    {
        "item_id": list("abcde"),
        "brand": ["x", "x", "y", "z", ""],
        "tags": ["p|q", "p", "q", "q", "q"],
        "sales": [1, 1, 2, 16, None],
    }
)
HISTORY = pd.DataFrame({"user_id": range(10), "item_id": list("aaaabbccde")})
LISTS = pd.DataFrame({"user_id": range(10), "item_id": list("aaaaacccdd"), "rank": 1})


def audit(items=ITEMS, history=HISTORY, **fair):
    return rf.audit(LISTS, items, history=history, group_column="brand", split={"tags": "|"}, fair=fair)


def test_the_target_demand_is_each_groups_share_of_the_interactions():
    repeated = pd.concat([HISTORY, *[HISTORY[-2:-1]] * 10])
    (row,) = audit(history=repeated, target="demand").rows
    assert [group.low for group in row.exposure] == pytest.approx([0.3, 0.1, 0.55, 0.05])
    assert (row.target, row.target_met) == ("demand", False)


@pytest.mark.parametrize(
    ("rule", "group", "bounds", "missed"),
    [
        ({"field": "brand", "relative_to": "demand", "min": 0.5, "max": 1.6}, "z", (0.05, 0.16), 1),
        ({"field": "brand", "relative_to": "catalogue", "max": 1.2}, "y", (0, 0.24), 2),
        ("brand>=0.5*sales", "z", (0.4, 1), 1),
        ("brand=y<=2*demand", "brand = y", (0, 0.4), 0),
        ("tags>=0.9*demand", "p", (0.54, 1), 1),  # an item with both tags counts in full for each
    ],
)
def test_bounds_are_multiples_of_each_groups_share(rule, group, bounds, missed):
    (verdict,) = audit(rules=[rule]).rows[0].rules
    assert (verdict.group, verdict.groups_missed) == (group, missed)
    assert (verdict.low, verdict.high) == pytest.approx(bounds)


def test_a_ceiling_on_a_share_of_0_is_announced():
    results = audit(history=HISTORY[:8], rules=["brand<=2*demand"])
    assert any("whose share is 0: 1." in note for note in results.notes)


@pytest.mark.parametrize(
    ("sales", "rule", "message"),
    [
        ([1, 1, None, 1, 1], "brand<=2*sales", "no value for item 'c'"),
        ([1, -1, 1, 1, 1], "brand<=2*sales", "-1 for item 'b'"),
        ([0] * 5, "brand<=2*sales", "is 0 for all"),
        (["many"] * 5, "brand<=2*sales", "'many'"),
        ([1] * 5, "brand<=2*sale", "no column 'sale'"),
        ([1] * 5, "brand>=2*demand", "120% of the exposure for 'x'"),
        ([1] * 5, {"field": "brand", "max": 2}, "from 0 to 1"),
        ([1] * 5, {"shares": "equal"}, "fair.target"),
    ],
)
def test_what_gives_no_bounds_is_refused(sales, rule, message):
    with pytest.raises(rf.InputError, match=message):
        audit(ITEMS.assign(sales=sales), rules=[rule])


def test_optimal_meets_them_and_saves_them_in_its_prices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, (users, items) = np.random.default_rng(0), np.indices((400, 24)).reshape(2, -1)
    scores = rng.normal(size=len(users)) - items % 4
    pd.DataFrame({"user_id": users, "item_id": items, "score": scores}).to_csv("s.csv", index=False)
    catalogue = pd.DataFrame({"item_id": range(24), "brand": items[:24] % 4, "new": items[:24] // 12})
    catalogue.assign(sales=catalogue["brand"] + 1).to_csv("i.csv", index=False)
    fit = "rerank --scores=s.csv --items=i.csv --k=3 --save-prices=p.json --output=fit.csv"
    rules = ["--rule=brand>=0.5*sales", "--rule={field: new, shares: {0: 0.4, 1: 0.6}}"]
    assert main([*fit.split(), *rules]) == 0
    assert main(["rerank", "--scores=s.csv", "--prices=p.json", "--output=served.csv"]) in (0, 3)
    for name, slack in ("fit.csv", 1e-9), ("served.csv", 0.01):
        lists = pd.read_csv(name)
        attention = 1 / np.log2(lists["rank"] + 1)
        attention /= attention.sum()
        assert (attention.groupby(lists["item_id"] % 4).sum() >= np.arange(1, 5) / 20 - slack).all()
        assert attention[lists["item_id"] >= 12].sum() == pytest.approx(0.6, abs=0.01 + slack)


USERS = pd.DataFrame(
    {"user_id": range(10), "sex": [*"FFFFMMMMM", ""], "age": [20, 22, 40, 50, 21, 33, 35, 60, None, 20]}
)
CROSS = ["sex", {"field": "age", "bins": [30]}]


def hits_by_group(grouping):
    held_out = pd.DataFrame({"user_id": range(10), "item_id": list("eeaaacceed")})
    fair = {"user_groups": grouping}
    (row,) = rf.audit(LISTS, ITEMS, held_out=held_out, users=USERS, group_column="brand", fair=fair).rows
    return row.user_groups, {one.group: (one.lists, one.metrics["hit@1"]) for one in row.user_means}


def test_crossed_columns_give_a_group_for_each_combination():
    label, hits = hits_by_group({"cross": CROSS})
    assert label == "sex by age"
    assert hits == {
        "F & under 30": (2, 0),
        "F & 30 and over": (2, 1),
        "M & under 30": (1, 1),
        "M & 30 and over": (3, pytest.approx(2 / 3)),
        "(unlabelled)": (2, 0.5),
    }
    assert len(hits_by_group({"cross": "sex,age"})[1]) == 9


def test_one_combination_may_be_the_advantaged_group():
    _, hits = hits_by_group({"cross": CROSS, "advantaged": "F & 30 and over"})
    assert hits == {"F & 30 and over": (2, 1), "not F & 30 and over": (8, 0.5)}
