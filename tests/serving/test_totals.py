"""A controller's totals: across a refit, over a recent window, and summed over workers."""

import pytest

import recbole_fair as rf
from tests.serving import shop
from tests.serving.test_catalogue import with_new_brand

ITEMS = shop.catalogue()
MAJORS = ITEMS[ITEMS.group == "major"]


@pytest.mark.parametrize("saved", [False, True])
def test_what_is_owed_stays_owed_after_a_refit(tmp_path, saved):
    old = rf.Controller(shop.fitted())
    outage = shop.serve(old, MAJORS, 100)
    old.save(tmp_path / "state.json")
    refit = shop.fitted(shop.RULES[::-1], seed=5)
    new = (
        rf.Controller.load(tmp_path / "state.json", refit) if saved else rf.Controller(refit, carry_over=old)
    )
    assert (new.requests, new.shortfall) == (100, pytest.approx(old.shortfall))
    lists = shop.serve(new, ITEMS, 4000)
    assert shop.shares(outage + lists, ITEMS, "group")["indie"] == pytest.approx(new.exposure[0])
    assert new.exposure[0] > 0.2995
    forgetful = shop.serve(rf.Controller(refit), ITEMS, 4000)
    assert shop.shares(outage + forgetful, ITEMS, "group")["indie"] < 0.298


def test_a_stricter_rule_applies_from_the_refit_on():
    old = rf.Controller(shop.fitted())
    earlier = shop.serve(old, ITEMS, 3000)
    new = rf.Controller(shop.fitted(("--target=indie>=40%", "--rule=brand<=11%")), carry_over=old)
    assert new.shortfall == {}
    lists = shop.serve(new, ITEMS, 3000)
    assert shop.values(new.rules, "each brand") == pytest.approx(shop.shares(earlier + lists, ITEMS, "brand"))
    assert 0.4 <= shop.shares(lists, ITEMS, "group")["indie"] < 0.41
    shop.serve(new, MAJORS, 100)
    assert "target" in new.shortfall


def test_a_brand_that_the_refit_did_not_see_keeps_its_totals():
    old, today = rf.Controller(shop.fitted()), with_new_brand()
    old.update_items(today)
    lists = shop.serve(old, today, 200)
    new = rf.Controller(shop.fitted(seed=5), carry_over=old)
    new.update_items(today)
    assert shop.values(new.rules, "each brand") == pytest.approx(shop.shares(lists, today, "brand"))


def test_the_recent_window_shows_a_miss_that_the_totals_hide():
    server = rf.Controller(shop.fitted(("--target=major>=50%",)), window=200)
    lists = shop.serve(server, ITEMS, 1000) + shop.serve(server, ITEMS[ITEMS.group == "indie"], 100)
    assert shop.values(server.recent, "target") == pytest.approx(shop.shares(lists[-200:], ITEMS, "group"))
    assert server.rules[0].met and not server.recent[0].met


def test_workers_add_up_to_one_verdict(tmp_path):
    prices, today = shop.fitted(("--target=major>=50%", "--rule=brand<=30%")), with_new_brand()
    first, second = (rf.Controller(prices, window=100) for _ in range(2))
    second.update_items(today)
    lists = shop.serve(first, ITEMS[ITEMS.group == "indie"], 150), shop.serve(second, today, 600)
    second.save(tmp_path / "second.json")
    total = rf.Controller.combine([first, tmp_path / "second.json"], prices)
    assert (total.requests, list(first.shortfall), total.shortfall) == (750, ["target"], {})
    for verdicts, start in [(total.rules, 0), (total.recent, -100)]:
        expected = shop.shares(lists[0][start:] + lists[1][start:], today, "brand")
        assert shop.values(verdicts, "each brand") == pytest.approx(expected)
    with pytest.raises(rf.InputError, match="no controller"):
        rf.Controller.combine([], prices)
