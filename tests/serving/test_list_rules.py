"""Rules within each list, and within each segment, when served."""

import pickle
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import recbole_fair as rf
from recbole_fair.core.exposure import rank_weights
from tests.serving import shop
from tests.serving.shop import IDS
from tests.serving.test_catalogue import with_new_brand

ITEMS = shop.catalogue()
CAP = "{field: brand, per_list: {max: 2}}"
PIN = "{field: age, contains: new, per_list: {min: 1, within: 1}}"
RULES = ("--target=indie>=30%", f"--fair.rules=[{CAP}, {PIN}, {{field: stock, contains: out, max: 0}}]")


def most_of_a_brand(ids, items):
    return max(Counter(items.set_index("item_id").brand[ids]).values())


def test_every_list_keeps_caps_and_pins_beside_a_share_also_for_a_new_brand():
    server, today = rf.Controller(shop.fitted(RULES)), with_new_brand()
    server.update_items(today)
    lists, brand = shop.serve(server, today, 3000), dict(zip(today.item_id, today.brand, strict=True))
    assert all(len(ids) == 10 and max(Counter(map(brand.get, ids)).values()) <= 2 for ids in lists)
    assert {ids[0] for ids in lists} <= set(today.item_id[today.age == "new"])
    assert 0.3 <= shop.shares(lists, today, "group")["indie"] < 0.32
    assert server.shortfall == {} and [verdict.broken for verdict in server.rules[1:3]] == [0, 0]


@pytest.mark.parametrize("max_c_kl", [100, "least"])
def test_served_lists_are_those_of_the_fit(tmp_path, max_c_kl):
    scores, brands, groups = shop.scores_for(ITEMS, 500), np.arange(60) // 5, (ITEMS.group == "indie") * 1
    rules = [
        rf.rule(brands, per_list={"max": 1}),
        rf.rule(ITEMS.age == "new", per_list={"min": 2, "within": 4}),
    ]
    history = np.random.default_rng(0).dirichlet([3, 1], 500)
    result = rf.rerank(scores, groups, history, [0.6, 0.4], "optimal", rules=rules, max_c_kl=max_c_kl)
    rf.Prices.from_result(result).save(tmp_path / "prices.json")
    prices, table = (
        rf.Prices.load(tmp_path / "prices.json"),
        np.column_stack([groups, brands, ITEMS.age == "new"]),
    )
    lists = [prices.rerank(row, table, mix) for row, mix in zip(scores, history, strict=True)]
    attention = rank_weights(10) / rank_weights(10).sum()

    def describe(lists):
        share = groups.to_numpy()[lists] @ attention
        kl = (history * np.log(history / np.column_stack([1 - share, share]).clip(1e-6))).sum(axis=1)
        return share.mean(), (np.take_along_axis(scores, lists, axis=1) @ attention).mean(), kl.mean()

    (share, score, kl), (fitted_share, fitted_score, fitted_kl) = map(
        describe, (np.array(lists), result.items)
    )
    assert (
        share == pytest.approx(fitted_share, abs=0.003)
        and score > fitted_score - 0.002
        and kl < fitted_kl + 0.002
    )
    if not prices.kl_weight:  # with one, the fit changes many lists after it has found the prices
        assert np.all(lists == result.items, axis=1).mean() > 0.95


def test_caps_go_on_across_pages_and_a_pin_is_not_repeated():
    server = rf.Controller(shop.fitted(RULES))
    for row in shop.scores_for(ITEMS, 20) - 5 * (ITEMS.age == "new").to_numpy():
        shown = []
        for _ in range(3):
            shown += server.recommend(IDS, row, shown=shown)
        assert len(shown) == len(set(shown)) == 24 and most_of_a_brand(shown, ITEMS) == 2
        assert ITEMS.set_index("item_id").age[shown[:11]].tolist() == ["new"] + ["old"] * 10
    assert server.counts["short_lists"] == 20
    assert [verdict.broken for verdict in server.rules[1:3]] == [0, 0]


def test_a_list_that_cannot_keep_a_floor_is_served_and_counted(tmp_path):
    server = rf.Controller(shop.fitted(RULES))
    assert server.recommend(["i0", "i3", "i4", "x", "y", "z"], [6, 5, 4, -7, -8, -9]) == [
        "i0",
        "i3",
        "x",
        "y",
        "z",
    ]
    for _ in range(3):
        server.recommend(IDS, np.zeros(60))
    server.save(tmp_path / "state.json")
    for one in (server, rf.Controller.combine([tmp_path / "state.json"], shop.fitted(RULES, seed=5))):
        cap, pin = one.rules[1:3]
        assert (cap.met, pin.met, pin.summary.value, one.shortfall[pin.rule.label]) == (
            True,
            False,
            0.25,
            0.25,
        )


def test_a_fit_in_which_some_lists_cannot_meet_a_floor_saves_its_prices():
    scores = shop.long_scores(ITEMS, 400, 0)
    lacking = scores.user_id.isin(["u1", "u2"]) & scores.item_id.isin(ITEMS.item_id[ITEMS.age == "new"])
    server = rf.Controller(shop.fit(ITEMS, *RULES, scores=scores[~lacking], status=3))
    lists = shop.serve(server, ITEMS, 500)
    assert {ids[0] for ids in lists} <= set(ITEMS.item_id[ITEMS.age == "new"])
    assert indie(lists) == pytest.approx(0.3, abs=0.02)


def test_a_missed_floor_does_not_excuse_a_missed_share_or_budget():
    scores, is_new = shop.scores_for(ITEMS, 20), (ITEMS.age == "new").to_numpy()
    scores[0, is_new] = -np.inf
    history, pin = np.tile([0.9, 0.1], (20, 1)), rf.rule(is_new, per_list={"min": 1, "within": 1})
    given = scores, (ITEMS.group == "indie") * 1, history, [0.6, 0.4]
    assert rf.Prices.fit(*given, rules=[pin], max_c_kl="least").rules[0].per_list.min == 1
    for asked in ({"rules": [pin], "max_c_kl": 0.01}, {"rules": [pin, rf.rule(is_new, max=0.1)]}):
        with pytest.raises(rf.InputError, match="not fit to serve"):
            rf.Prices.fit(*given, **asked)


@cache
def by_country():
    users = pd.DataFrame({"user_id": [f"u{user}" for user in range(400)], "country": ["DE", "FR"] * 200})
    scores = shop.long_scores(ITEMS, 400, 0)
    scores.score -= scores.user_id.isin(users.user_id[1::2]) & scores.item_id.isin(ITEMS.item_id[::3])
    rule = "--fair.rules=[{field: group, contains: indie, min: 0.3, by: country}]"
    return shop.fit(ITEMS, rule, scores=scores, users=users)


def serve_country(server, country, count):
    """Outside DE, the model neglects indies even more."""
    rows = shop.scores_for(ITEMS, count) - (country != "DE") * (ITEMS.group == "indie").to_numpy()
    return [server.recommend(IDS, row, user={"country": country}) for row in rows]


def indie(lists):
    return shop.shares(lists, ITEMS, "group")["indie"]


def test_each_segment_has_its_own_prices():
    prices = by_country().with_items(ITEMS)
    assert prices.user_fields == ["country"]
    for country in ("DE", "FR"):
        assert indie(serve_country(prices, country, 1000)) == pytest.approx(0.3, abs=0.03)
    assert indie(serve_country(prices, None, 100)) == indie(serve_country(prices, "NZ", 100)) < 0.1


def test_a_controller_keeps_the_rule_in_each_segment_and_in_a_new_one():
    server = rf.Controller(by_country())
    shares = {country: indie(serve_country(server, country, 4000)) for country in ("DE", "FR", "NZ")}
    assert all(0.298 < share < 0.315 for share in shares.values()), shares
    assert indie(serve_country(server, None, 100)) < 0.1
    refitted = rf.Controller(by_country().changed({"tie_width": 0}), carry_over=server)
    for (verdict,) in (server.rules, refitted.rules):
        assert dict(zip(verdict.segments, verdict.by_segment[:, 0], strict=True)) == pytest.approx(shares)
    server.recommend(IDS, np.zeros(60))
    assert server.counts["unplaced_users"] == 1


def test_a_rule_by_segment_is_not_called_met_while_no_request_has_a_segment():
    server = rf.Controller(by_country())
    lists = shop.serve(server, ITEMS, 200)
    for one in (server, rf.Controller.combine([server], by_country())):
        for (verdict,) in (one.rules, one.recent):
            assert not verdict.met and verdict.summary.value == pytest.approx(indie(lists))
        assert list(one.shortfall.values()) == pytest.approx([0.3 - indie(lists)])


def test_a_server_whose_catalogue_or_segments_changed_can_be_pickled_and_carried_over():
    server = rf.Controller(by_country())
    server.update_items(with_new_brand())
    serve_country(server, "NZ", 50)
    copies = pickle.loads(pickle.dumps(server)), rf.Controller(by_country(), carry_over=server)
    assert rf.Controller.combine([server], by_country()).shortfall == server.shortfall != {}
    following = serve_country(server, "NZ", 50)
    for copy in copies:
        assert serve_country(copy, "NZ", 50) == following
        assert copy.prices.items == server.prices.items


def test_a_stream_takes_the_segment_from_its_rows():
    rows = shop.long_scores(ITEMS, 1).assign(country="FR")
    lists = pa.Table.from_batches(rf.rerank_batches(pa.table(rows).to_batches(), by_country()))
    asked = {"key": "u0", "user": {"country": "FR"}}
    assert lists["item_id"].to_pylist() == by_country().recommend(IDS, rows.score, **asked)
    assert lists["item_id"].to_pylist() != by_country().recommend(IDS, rows.score, key="u0")
