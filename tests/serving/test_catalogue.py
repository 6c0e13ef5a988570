"""Every rule follows the table of items that is given, and not the fit's."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import recbole_fair as rf
from recbole_fair.cli.rerank import main
from tests.serving import shop
from tests.serving.test_prices import RELEASED


def with_new_brand():
    new = {
        "item_id": [f"n{n}" for n in range(6)],
        "group": "major",
        "brand": "hit",
        "age": "old",
        "stock": "in",
    }
    return pd.concat([shop.catalogue(), pd.DataFrame(new).assign(year=2030)], ignore_index=True)


def groups_by_rule(prices, item):
    row = prices.groups_of([item])[0]
    return [
        rule.grouping.names[at] if at >= 0 else None for rule, at in zip(prices.all_rules, row, strict=True)
    ]


def bounds(prices, number):
    rule = prices.all_rules[number]
    return dict(
        zip(rule.grouping.names, zip(rule.low.round(6), rule.high.round(6), strict=True), strict=True)
    )


@pytest.mark.parametrize("adapt", [False, True])
def test_a_stream_is_judged_by_todays_labels(tmp_path, monkeypatch, capsys, adapt):
    monkeypatch.chdir(tmp_path)
    shop.fitted().save("p.json")
    shop.long_scores(shop.catalogue(), 4000).to_parquet("s.parquet")
    today = shop.catalogue()
    today.loc[:30, "age"] = "old"
    today.to_csv("today.csv", index=False)
    flags = ["--prices=p.json", "--items=today.csv", "--scores=s.parquet", "--output=o.csv"]
    status = main(flags if adapt else [*flags, "--no-adapt"])
    lists = pd.read_csv("o.csv").groupby("user_id").item_id.agg(list)
    share = shop.shares(lists, today, "age")["new"]
    assert (status, share >= 0.2) == ((0, True) if adapt else (3, False))
    assert f"“age = new” gets {share:.1%}" in capsys.readouterr().out


def test_a_new_brand_and_a_new_ban_hold_at_once():
    server, today = rf.Controller(shop.fitted()), with_new_brand()
    earlier = shop.serve(server, shop.catalogue(), 500)
    today.loc[today.item_id.isin(["i0", "n0"]), "stock"] = "out"
    today.loc[today.item_id == "i2", "stock"] = "in"
    server.update_items(today)
    lists = shop.serve(server, today, 3000)
    shown = {item for ids in lists for item in ids}
    assert "i2" in shown and not shown & {"i0", "n0", "i12"}
    assert (
        0.12 < shop.shares(lists, today, "brand")["hit"] < 0.132
    )  # the first few lists are still being repaid
    assert shop.values(server.rules, "each brand") == pytest.approx(
        shop.shares(earlier + lists, today, "brand")
    )
    assert server.shortfall == {} and not server.counts["unknown_candidates"]


def test_the_same_table_again_changes_no_list(tmp_path):
    shop.catalogue().to_csv(tmp_path / "items.csv", index=False)
    servers = [rf.Controller(shop.fitted()) for _ in range(2)]
    for server in servers:
        shop.serve(server, shop.catalogue(), 200)
    servers[0].update_items(tmp_path / "items.csv")
    assert shop.serve(servers[0], shop.catalogue(), 200) == shop.serve(servers[1], shop.catalogue(), 200)


def test_todays_catalogue_survives_a_restart(tmp_path):
    server, today = rf.Controller(shop.fitted()), with_new_brand()
    server.update_items(today)
    shop.serve(server, today, 100)
    server.save(tmp_path / "state.json")
    server.prices.save(tmp_path / "today.json")
    expected = shop.serve(server, today, 100)
    for prices in (shop.fitted(), rf.Prices.load(tmp_path / "today.json")):
        assert shop.serve(rf.Controller.load(tmp_path / "state.json", prices), today, 100) == expected


def test_requests_go_on_during_updates():
    server, today = rf.Controller(shop.fitted()), with_new_brand()
    with ThreadPoolExecutor(2) as pool:
        lists = pool.submit(shop.serve, server, today, 1500)
        for table in [today, shop.catalogue()] * 3:
            server.update_items(table)
    assert server.requests == 1500
    assert shop.values(server.rules, "each brand")["b0"] == pytest.approx(
        shop.shares(lists.result(), today, "brand")["b0"]
    )


def test_an_item_that_has_left_keeps_its_ban_and_a_brand_that_has_left_is_owed_nothing():
    prices = shop.fitted(("--rule=brand>=4%", "--rule=stock=out<=0%"))
    server, today = rf.Controller(prices), with_new_brand().query("brand != 'b2'")
    shop.serve(server, shop.catalogue(), 2000)
    server.update_items(today.assign(brand=today.brand.replace("hit", "small")))
    assert bounds(server.prices, 1)["b2"] == (0, 1) and bounds(server.prices, 1)["small"] == (0.04, 1)
    assert server.recommend(["i12", "i11"], [2, 1]) == ["i11"]
    shop.serve(server, today.assign(brand=today.brand.replace("hit", "small")), 300)
    assert shop.values(server.rules, "each brand")["small"] < 0.04  # but it has had its due since it came
    assert server.shortfall == {}


def test_bounds_that_follow_from_the_catalogue_are_worked_out_anew():
    items = shop.catalogue()
    rules = "[{field: age, relative_to: catalogue, min: 0.5}, {field: year, at_least: 2020, max: 0.3}]"
    prices = shop.fit(items, "--target=equal", f"--fair.rules={rules}")
    items.loc[:5, ["group", "age", "year"]] = ["own", "new", 2020]
    today = prices.with_items(items)
    assert bounds(today, 0) == dict.fromkeys(["indie", "major", "own"], (0.333333, 0.333333))
    assert bounds(today, 1) == {"new": (round(19 / 120, 6), 1), "old": (round(41 / 120, 6), 1)}
    assert groups_by_rule(today, "i0") == ["own", "new", "year of 2020 or more"]


def test_new_and_unknown_items_are_in_the_tail():
    history = pd.DataFrame({"user_id": [f"u{user}" for user in range(400)], "item_id": shop.IDS[:20] * 20})
    prices = shop.fit(shop.catalogue(), "--rule=tail>=80%", history=history).with_items(with_new_brand())
    assert [groups_by_rule(prices, item)[1] for item in ("i19", "i40", "n0", "x")] == [
        "other",
        *["tail 80%"] * 3,
    ]


def test_cells_are_parted_as_in_the_fit():
    items = shop.catalogue()
    items["tags"] = items.age + " " + items.stock
    prices = shop.fit(items, "--split=tags= ", "--rule=tags<=95%")
    items.loc[0, "tags"] = "sale new in"
    names = (today := prices.with_items(items)).all_rules[1].grouping.member_labels
    assert names[0] == "in|new|sale" and bounds(today, 1)["sale"] == (0, 0.95)
    with pytest.raises(rf.InputError, match="several values of 'tags' in the fit"):
        prices.changed({"separators": {}}).with_items(items)


def test_prices_of_0_2_0_follow_the_table_or_refuse_it(tmp_path):
    today = pd.DataFrame(
        {"item_id": [0, 39], "group": ["indie", "major"], "year": [2020, 2019], "age": ["old", "new"]}
    ).assign(brand=["b9", "fresh"])
    prices = rf.Prices.load(RELEASED / "from_tables.json").with_items(today)
    assert groups_by_rule(prices, 0) == ["indie", "year of 2020 or more", "other", "b9"]
    assert groups_by_rule(prices, 39) == ["major", "other", "age = new", "fresh"]
    assert bounds(prices, 3)["fresh"] == (0, 0.13)
    # These labels do not tell the exact rule.
    text = (RELEASED / "from_tables.json").read_text(encoding="utf-8")
    for old, new in [("of 2020 or", "of 1.7e+09 or"), ("age = new", "age = new = yes")]:
        (tmp_path / "p.json").write_text(json.dumps(json.loads(text.replace(old, new))))
        with pytest.raises(rf.InputError, match="has no column"):
            rf.Prices.load(tmp_path / "p.json").with_items(today)


def test_rules_from_arrays_read_the_column_of_their_label():
    items = shop.catalogue()
    rules = [
        rf.rule(np.arange(60) // 5, max=0.13, label="brand"),
        rf.rule(items.stock == "out", max=0, label="gone"),
    ]
    scores = shop.scores_for(items, 300)
    prices = rf.Prices.fit(
        scores, np.arange(60) % 2, np.zeros((300, 2)), None, rules=rules, item_ids=shop.IDS
    )
    today = prices.with_items(
        pd.DataFrame({"item_id": ["i0", "i2"], "brand": [12, 1], "gone": [True, False]})
    )
    assert today.recommend(["i0", "i2"], [2, 1]) == ["i2"]
    assert bounds(today, 1)["12"] == (0, 0.13)
    with pytest.raises(rf.InputError, match="write true for its items"):
        prices.with_items(items.assign(gone=items.stock))


@pytest.mark.parametrize(
    ("rule", "flags"),
    [
        ("stock=out<=0%", ["--target=indie>=30%"]),
        ("stock=out<=0%", []),
        ("{field: year, at_least: 2030, max: 0}", []),
    ],
)
def test_a_ban_is_fitted_on_a_day_when_it_hits_no_item_and_holds_on_the_next(capsys, rule, flags):
    items = shop.catalogue().assign(stock="in")
    given = f"--fair.rules=[{rule}]" if "{" in rule else f"--rule={rule}"
    prices = shop.fit(items, given, *flags, scores=shop.long_scores(items, 50))
    assert "restricts nothing until one does" in " ".join(capsys.readouterr().out.split())
    assert prices.recommend(["i0", "i3"], [2, 1]) == ["i0", "i3"]
    items.loc[0, ["stock", "year"]] = "out", 2030
    assert prices.with_items(items).recommend(["i0", "i3"], [2, 1]) == ["i3"]


@pytest.mark.parametrize(
    ("rule", "values"),
    [
        ("stock=Out<=0%", ["in", "out"]),
        ("stock=uot<=0%", ["in", "out"]),
        ("stock=out<=0%", ["in", "sold_out"]),
        ("stock=out<=0%", ["Yes", "No"]),
        ("stock=7<=0%", ["7.0", "8.5"]),
        ("stock=out>=1%", ["in", "low"]),
        ("stock=out>=1 per list", ["in", "low"]),
    ],
)
def test_a_likely_typo_and_a_floor_on_no_item_are_refused(rule, values):
    items = shop.catalogue().assign(stock=values * 30)
    with pytest.raises(rf.InputError, match="no item's 'stock' holds"):
        shop.fit(items, f"--rule={rule}", scores=shop.long_scores(items, 2))


def test_a_ceiling_or_a_cap_on_an_empty_mask_holds_once_it_has_items():
    nothing, scores = np.zeros(60, bool), shop.scores_for(shop.catalogue(), 20)
    rules = [rf.rule(nothing, max=0, label="gone"), rf.rule(nothing, per_list={"max": 1}, label="ad")]
    prices = rf.Prices.fit(scores, np.arange(60) % 2, np.zeros((20, 2)), None, rules=rules, item_ids=shop.IDS)
    today = pd.DataFrame({"item_id": shop.IDS[:4], "gone": [1, 0, 0, 0], "ad": [0, 1, 1, 0]})
    assert prices.with_items(today).recommend(shop.IDS[:4], [4, 3, 2, 1]) == ["i1", "i3"]
    for asked in ({"min": 0.1}, {"coverage": 1}, {"per_list": {"min": 1}}):
        with pytest.raises(rf.InputError, match="about no item"):
            rf.rule(nothing, **asked)


def test_a_refused_table_changes_nothing():
    server = rf.Controller(shop.fitted())
    with pytest.raises(rf.InputError, match="no column 'stock'"):
        server.update_items(with_new_brand().drop(columns="stock"))
    assert server.prices is shop.fitted()


def test_a_stream_serves_unknown_items_and_drops_missing_scores_in_any_order():
    rows = pa.table({"user_id": ["u"] * 4, "item_id": ["y", "i0", "x", "i3"], "score": [9, None, 9, 1.0]})
    for table in (rows, rows.take([3, 2, 1, 0])):
        server = rf.Controller(shop.fitted())
        lists = pa.Table.from_batches(rf.rerank_batches(table.to_batches(1), server)).to_pydict()
        assert (lists["item_id"], lists["group"]) == (["x", "y", "i3"], ["(unlabelled)"] * 2 + ["indie"])
        assert (server.counts["unknown_shown"], server.counts["dropped_scores"]) == (2, 1)
