"""Rules in each list and in each segment, from the settings to the results of a comparison and an audit."""

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.core.exposure import rank_weights
from recbole_fair.settings.rules import rule_from_text

N_USERS, N_ITEMS, K = 240, 60, 5
NUMBERS = np.arange(N_ITEMS)
ITEMS = pd.DataFrame(
    {"item_id": NUMBERS, "brand": NUMBERS // 6, "maker": np.where(NUMBERS % 4, "big", "indie")}
)
USERS = pd.DataFrame(
    {"user_id": np.arange(N_USERS), "country": np.resize(["DE", "FR", "FR", "", "US"], N_USERS)}
)
INDIE = {"field": "maker", "contains": "indie"}


@pytest.fixture(scope="module")
def scores():
    """Brand 0 crowds every list. Users in DE, and on the surface `search`, dislike indie makers."""
    users, items = np.indices((N_USERS, N_ITEMS)).reshape(2, -1)
    table = pd.DataFrame(
        {"user_id": users, "item_id": items, "surface": np.where(users % 2, "home", "search")}
    )
    dislike = 2 * (USERS.country[users] == "DE").to_numpy() + (users % 2 == 0)
    noise = np.random.default_rng(0).normal(size=len(table))
    return table.assign(score=noise + 1.5 * (items < 6) - dislike * (items % 4 == 0))


def with_labels(lists):
    lists = lists.astype({"user_id": int, "item_id": int})[["user_id", "item_id", "rank"]]
    lists = (
        lists.merge(ITEMS).merge(USERS).assign(surface=lambda t: np.where(t.user_id % 2, "home", "search"))
    )
    return lists.assign(attention=rank_weights(K)[lists["rank"] - 1])


def indie_shares(lists, column):
    return lists.attention.where(lists.maker == "indie", 0).groupby(lists[column]).sum() / (
        lists.attention.groupby(lists[column]).sum()
    )


def share_over_the_cap(lists):
    return (lists.groupby(["user_id", "brand"]).size() > 2).groupby("user_id").any().mean()


@pytest.fixture(scope="module")
def compared(scores):
    rules = ["brand<=2 per list", "maker=indie>=30% by country", INDIE | {"min": 0.33, "by": "surface"}]
    return rf.compare(scores, ITEMS, users=USERS, k=K, fair={"rules": rules})


def test_every_row_is_judged_and_optimal_keeps_the_rules(compared):
    for row in compared.rows:
        lists, (cap, by_country, by_surface) = with_labels(compared.lists(row)), row.rules
        assert cap.value == pytest.approx(share_over_the_cap(lists))
        assert by_country.value == pytest.approx(indie_shares(lists, "country").drop("").min())
        assert by_surface.value == pytest.approx(indie_shares(lists, "surface").min())
        assert [rule.met for rule in row.rules] == [row.rerank == "optimal"] * 3
    by_country = compared.rows[0].rules[1]
    assert (by_country.segment, by_country.status) == ("DE", "MISSED in 3 of 3 countries")
    assert "where country is “DE”" in by_country.sentence
    assert any("no value in 'country'" in note and note.endswith(": 48.") for note in compared.notes)


def test_each_segment_has_its_own_price(compared):
    by_segment = compared.rows[-1].details["rule_prices"][1]["by_segment"]
    prices = {one["segment"]: sum(one["prices"]) for one in by_segment}
    assert prices.keys() == {"DE", "FR", "US"}
    assert prices["DE"] > prices["FR"] + 1


def test_an_audit_fails_where_one_segment_does_though_the_whole_passes(compared):
    lists = with_labels(compared.lists(compared.rows[0]))
    rules = [INDIE | {"min": 0.05}, INDIE | {"min": 0.05, "by": "country"}, "brand<=2/list"]
    log = lists[["user_id", "item_id", "rank"]]
    for given in ({"lists": log, "users": USERS}, {"lists": log.assign(country=lists.country)}):
        whole, by_country, cap = rf.audit(items=ITEMS, fair={"rules": rules}, **given).rows[0].rules
        assert (whole.met, by_country.met, by_country.segments_missed) == (True, False, 1)
        assert by_country.value == pytest.approx(indie_shares(lists, "country")["DE"])
        assert cap.value == pytest.approx(share_over_the_cap(lists))


def test_with_traffic_and_a_sample_each_segment_meets_exact_shares():
    random, n_users = np.random.default_rng(0), 6000
    country, traffic = random.choice(3, n_users, p=[0.7, 0.28, 0.02]), random.exponential(size=n_users)
    scores = random.normal(size=(n_users, 30)) + np.outer(country - 1, np.arange(30) % 2)
    rule = rf.rule(np.arange(30) % 2 == 1, min=0.4, max=0.4, by=country)
    result = rf.rerank(
        scores, np.arange(30) % 2, np.zeros((n_users, 2)), None, "optimal", K, rules=[rule], traffic=traffic
    )
    by_list = (result.items % 2) @ rank_weights(K) / rank_weights(K).sum()
    shares = np.bincount(country, traffic * by_list) / np.bincount(country, traffic)
    assert shares == pytest.approx([0.4] * 3, abs=0.002)
    assert result.rules[0].by_segment[:, 0] == pytest.approx(shares)
    assert result.complies
    assert result.gap < 0.01


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("brand<=2 per list", {"field": "brand", "per_list": {"max": 2}}),
        ("brand ≤ 2/list", {"field": "brand", "per_list": {"max": 2}}),
        ("maker=indie>=1 in first 3", INDIE | {"per_list": {"min": 1, "within": 3}}),
        ("maker=indie>=1 in the top 1", INDIE | {"per_list": {"min": 1, "within": 1}}),
        ("maker=indie>=20% by country", INDIE | {"min": 0.2, "by": "country"}),
        ("sold by<=2*demand by day", {"field": "sold by", "max": 2, "relative_to": "demand", "by": "day"}),
    ],
)
def test_short_forms(text, keys):
    assert rule_from_text(text, "--rule") == keys


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("brand<=2", "'brand<=2 per list'"),
        ("brand<=20% per list", "whole items"),
        ("brand>=1 per list", "needs 10 ranks"),
        ({"field": "brand", "per_list": {"most": 2}}, "most"),
        ({"field": "brand", "per_list": 2}, "max: 2"),
        ("brand<=20% by contry", "no column 'contry'"),
        ("brand<=20% by item_id", "differs between the rows of one user"),
    ],
)
def test_a_rule_that_cannot_be_applied_is_refused(scores, rule, message):
    with pytest.raises(rf.InputError, match=message):
        rf.compare(scores, ITEMS, users=USERS, k=K, fair={"rules": [rule]})
