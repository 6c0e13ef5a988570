import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import recbole_fair as rf
from recbole_fair.core.exposure import rank_weights
from tests.serving.test_prices import RELEASED, make
from tests.serving.traffic import BRANDS, GROUPS, N_ITEMS, choices, requests

FLOOR = rf.Bounds([0, 0.3], [1, 1])
ATTENTION = rank_weights(10) / rank_weights(10).sum()
DRIFTS = {  # the scores' factor and shift, and what the users are like
    "times 10": (10, 0, {}),
    "times 0.1": (0.1, 0, {}),
    "shifted": (1, 50, {}),
    "other users": (1, 0, {"neglect": 2.5, "taste": (6, 1)}),
}


@cache
def fitted(hits=False, calibrated=False, neglect=1.0):
    scores, history = requests(0, 1000, neglect)
    options = {"max_c_kl": "least" if calibrated else 100, "validation": choices(1, scores) if hits else None}
    prices = rf.Prices.fit(scores, GROUPS, history, FLOOR, **options)
    assert (prices.hit_chance is not None, prices.kl_weight > 0) == (hits, calibrated)
    return prices


def serve(server, scores, history, table=GROUPS):
    return np.array([server.rerank(row, table, mix) for row, mix in zip(scores, history, strict=True)])


def share(lists, members=GROUPS):
    return (members[lists] @ ATTENTION).mean()


@pytest.mark.parametrize(("hits", "calibrated"), [(False, False), (True, True)])
def test_a_floor_holds_under_drift(hits, calibrated):
    server, shares = rf.Controller(fitted(hits, calibrated)), {}
    for seed, (name, (factor, shift, users)) in enumerate(DRIFTS.items(), 1):
        scores, history = requests(seed, 8000, **users)
        shares[name] = share(serve(server, factor * scores + shift, history))
    assert all(0.295 <= value < 0.32 for value in shares.values()), shares
    assert server.requests == 32_000
    assert server.exposure[1] == pytest.approx(np.mean(list(shares.values())))
    assert server.exposure.sum() == pytest.approx(1)
    assert server.shortfall == {}


@pytest.mark.parametrize(("factor", "shift"), [(1, 0), (10, 0), (1, -5)])
def test_scores_that_were_probabilities_keep_their_order(factor, shift):
    scores, history = requests(0, 4000)
    scores += np.random.default_rng(0).normal(size=(4000, 1))
    chances = 1 / (1 + np.exp(3 - scores))
    validation = chances[:1000], choices(1, scores[:1000])[1]
    prices = rf.Prices.fit(chances[:1000], GROUPS, history[:1000], FLOOR, validation=validation, max_c_kl=100)
    assert prices.hit_chance.link != "identity"
    lists = serve(rf.Controller(prices), factor * chances + shift, history)
    assert 0.295 <= share(lists) < 0.32
    best_of_group = np.where(GROUPS, -np.inf, scores).argmax(axis=1)
    shown = [row[GROUPS[row] == 0][:1] == best for row, best in zip(lists, best_of_group, strict=True)]
    assert np.concatenate(shown).all()


def test_fixed_prices_lose_that_floor():
    scores, history = requests(1, 300)
    assert share(serve(fitted(), scores * 10, history)) < 0.15


def test_the_unit_of_the_scores_changes_no_list():
    lists = []
    for factor in (1, 2.0**-20):
        scores, history = requests(0, 500)
        prices = rf.Prices.fit(scores * factor, GROUPS, history, FLOOR).model_copy(update={"tie_width": 0.0})
        scores, history = requests(1, 1000, neglect=2)
        lists.append(serve(rf.Controller(prices), scores * factor, history))
    assert np.array_equal(*lists)


def test_a_floor_with_no_price_is_free_until_it_binds():
    server = rf.Controller(fitted(neglect=-1.0))
    assert not any(server.prices.prices)
    scores, history = requests(1, 2000, neglect=-1)
    assert np.all(serve(server, scores, history) == np.argsort(-scores)[:, :10], axis=1).mean() > 0.99
    # The plenty so far earns no right to fall short now.
    assert 0.295 <= share(serve(server, *requests(2, 8000))) < 0.32


@pytest.mark.parametrize("target", [FLOOR, [0.7, 0.3]])
def test_an_outage_is_reported_and_then_repaid_without_a_burst(target):
    scores, history = requests(0, 1000)
    server = rf.Controller(rf.Prices.fit(scores, GROUPS, history, target, max_c_kl=100))
    serve(server, np.where(GROUPS, -1e9, scores)[:400], history[:400])
    assert server.shortfall == {"target": pytest.approx(0.3)}
    after = serve(server, *requests(1, 12_000))
    assert max(map(share, np.split(after, 60))) < 0.4
    assert 0.31 < share(after[:6000]) < 0.32
    assert server.exposure[1] == pytest.approx(0.3, abs=0.002)


def test_shares_that_one_missing_group_puts_out_of_reach_do_not_unsettle_the_others():
    groups, (scores, history) = np.arange(N_ITEMS) % 3, requests(0, 4000, taste=(1, 1, 1))
    server = rf.Controller(rf.Prices.fit(scores[:500], groups, history[:500], [0.3, 0.3, 0.4], max_c_kl=100))
    lists = serve(server, np.where(groups == 2, -np.inf, scores), history, groups)
    assert np.mean(np.ptp(groups[lists[-500:]], axis=1) > 0) > 0.9
    assert share(serve(server, scores[:300], history[:300], groups), groups == 2) < 0.6


def test_several_rules_hold_on_candidates_that_change():
    scores, history = requests(0, 1000)
    rules = [rf.rule(BRANDS, max=0.06, label="brands"), rf.rule(BRANDS == 29, min=0.05, label="small")]
    prices = rf.Prices.fit(scores, GROUPS, history, [0.6, 0.4], rules=rules, item_ids=range(N_ITEMS))
    server, table, random = rf.Controller(prices), prices.groups_of(range(N_ITEMS)), np.random.default_rng(0)
    scores, history = requests(1, 8000)
    scores = np.where(random.random(scores.shape) < 0.7, -np.inf, 3 * (scores + 2 * (BRANDS == 7)))
    lists = serve(server, scores, history, table)
    by_brand = np.array([share(lists, brand == BRANDS) for brand in range(30)])
    assert share(lists) == pytest.approx(0.4, abs=0.002)
    assert 0.055 < by_brand.max() < 0.061
    assert 0.049 < by_brand[29] < 0.06
    assert [verdict.rule.label for verdict in server.rules] == ["target", "brands", "small"]
    assert server.rules[1].values == pytest.approx(by_brand)


def test_threads_lose_no_request():
    server, (scores, history) = rf.Controller(fitted()), requests(1, 4000)
    with ThreadPoolExecutor(8) as pool:
        lists = np.concatenate(list(pool.map(serve, [server] * 8, np.split(scores, 8), np.split(history, 8))))
    assert server.requests == 4000
    assert server.exposure[1] == pytest.approx(share(lists), abs=1e-9)


def test_refused_and_empty_requests_do_not_count():
    server = rf.Controller(fitted())
    with pytest.raises(rf.InputError, match="inf"):
        server.rerank([np.inf], [0], None)
    assert len(server.rerank([-np.inf], [0], None)) == len(server.rerank([], [], None)) == 0
    assert (server.requests, server.exposure.tolist(), server.shortfall) == (0, [0, 0], {})
    server.rerank([2, 1], [0, 0], None)
    assert server.exposure.tolist() == pytest.approx([1, 0])


def test_a_saved_controller_goes_on_as_if_it_had_not_stopped(tmp_path):
    scores, history = requests(1, 700, neglect=2)
    server, path = rf.Controller(fitted()), tmp_path / "state.json"
    serve(server, 5 * scores[:400], history[:400])
    server.save(path)
    fitted().save(tmp_path / "prices.json")
    resumed = rf.Controller.load(path, rf.Prices.load(tmp_path / "prices.json"))
    assert np.array_equal(*(serve(one, 5 * scores[400:], history[400:]) for one in (server, resumed)))
    assert np.array_equal(server.exposure, resumed.exposure)

    with pytest.raises(rf.InputError, match="holds no state"):
        rf.Controller.load(tmp_path / "prices.json", fitted())
    state = json.loads(path.read_text())
    broken = [state["accounts"][0] | {"debt": []}]
    for change, message in [({"format": 3}, "format 3"), ({"accounts": broken}, "differ in length")]:
        (tmp_path / "bad.json").write_text(json.dumps(state | change))
        with pytest.raises(rf.InputError, match=message):
            rf.Controller.load(tmp_path / "bad.json", fitted())


def test_a_state_of_0_2_0_goes_on_as_it_did(tmp_path):
    rf.Prices.load(RELEASED / "rules.json").save(tmp_path / "again.json")
    for prices in map(rf.Prices.load, [RELEASED / "rules.json", tmp_path / "again.json"]):
        server, table = rf.Controller.load(RELEASED / "rules-state.json", prices), prices.groups_of(range(40))
        assert server.requests == 500
        scores, groups, history = make(1, 3000, 40, 2)
        lists = [server.rerank(3 * scores[n] - groups, table, history[n], key=n).tolist() for n in range(40)]
        assert lists == json.loads((RELEASED / "lists.json").read_text())["rules-state"]
        assert server.shortfall == pytest.approx({"target": 0.0035363194, "brand": 0.0016811207})
    with pytest.raises(rf.InputError, match="other prices"):
        rf.Controller.load(RELEASED / "rules-state.json", fitted())


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda server: pickle.loads(pickle.dumps(server))])
def test_a_copy_goes_on_alike_and_apart(copied):
    server, (scores, history) = rf.Controller(fitted(), window=100), requests(1, 700, neglect=2)
    serve(server, 5 * scores[:400], history[:400])
    twin = copied(server)
    lists = serve(twin, 5 * scores[400:], history[400:])
    assert (server.requests, twin.requests) == (400, 700)
    assert np.array_equal(lists, serve(server, 5 * scores[400:], history[400:]))
    assert np.array_equal(twin.recent[0].values, server.recent[0].values)


def test_floors_that_leave_one_share_are_kept_and_format_1_has_no_bounds():
    scores, history = requests(0, 200)
    server = rf.Controller(rf.Prices.fit(scores, GROUPS, history, rf.Bounds([0.5, 0.5], [1, 1])))
    assert share(serve(server, *requests(1, 4000, neglect=2))) == pytest.approx(0.5, abs=0.003)
    assert server.shortfall == {}
    with pytest.raises(rf.InputError, match="Fit them again"):
        rf.Controller(rf.Prices.load(RELEASED / "floor.json"))


@pytest.mark.parametrize(
    ("name", "target", "wanted"),
    [("floor", rf.Bounds([0, 0, 0.4], [1, 1, 1]), 0.4), ("four_groups", [0.25] * 4, 0.25)],
)
def test_format_1_is_steered_to_a_given_target_at_any_scale(tmp_path, name, target, wanted):
    rf.Prices.load(RELEASED / f"{name}.json").with_target(target).save(tmp_path / "prices.json")
    prices, attention = rf.Prices.load(tmp_path / "prices.json"), rank_weights(5) / rank_weights(5).sum()
    scores, groups, history = make(1, 4000, 40, len(prices.prices))
    for factor in (1e-4, 1e3):
        server = rf.Controller(prices)
        last = groups[serve(server, factor * (scores - groups / 2), history, groups)] == groups.max()
        assert (last @ attention).mean() == pytest.approx(wanted, abs=0.007)
        assert server.exposure[-1] == pytest.approx((last @ attention).mean())


def test_another_target_replaces_the_fitted_one():
    server = rf.Controller(fitted().with_target(rf.Bounds([0, 0.5], [1, 1])))
    assert share(serve(server, *requests(1, 4000))) == pytest.approx(0.5, abs=0.007)
    with pytest.raises(rf.InputError, match="each of the 2 groups"):
        fitted().with_target(rf.Bounds([0], [1]))


def test_coverage_and_a_given_budget_are_said_not_to_be_kept(caplog, tmp_path):
    scores, history = requests(0, 200)
    rules = [rf.rule(GROUPS == 1, coverage=1, label="all of it")]
    rf.Prices.fit(scores, GROUPS, history, FLOOR, rules=rules, max_c_kl=0.5).save(tmp_path / "prices.json")
    server = rf.Controller(rf.Prices.load(tmp_path / "prices.json"), adapt=False)
    assert caplog.text.count("does not keep 'all of it'") == caplog.text.count("its budget of 0.5") == 2
    assert [verdict.rule.label for verdict in server.rules] == ["target"]
    caplog.clear()
    rf.Controller(rf.Prices.fit(scores, GROUPS, history, FLOOR))
    assert not caplog.text
