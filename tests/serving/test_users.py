"""The weights on users' values, and rules on what groups of users may lose."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import recbole_fair as rf
from recbole_fair.cli.rerank import main
from recbole_fair.core.exposure import rank_weights

N_ITEMS, MOST = 60, 0.03
IDS, GROUPS = list(range(N_ITEMS)), np.arange(N_ITEMS) % 2
SCALE = {"DE": 1, "FR": 0.4, "IT": 1, "NZ": 0.4, None: 1}  # the least total loss falls on low scores


def users(seed, count, countries=("DE", "FR", "IT"), neglect=0.4):
    random = np.random.default_rng(seed)
    country = [countries[user % len(countries)] for user in range(count)]
    scores = np.exp(0.4 * (random.normal(size=(count, N_ITEMS)) - neglect * GROUPS))
    return np.array([SCALE[name] for name in country])[:, None] * scores, country


@cache
def fitted():
    scores, country = users(0, 900)
    rules = [rf.rule(users=country, max_loss=MOST, label="country")]
    target, history = rf.Bounds([0, 0.55], [1, 1]), np.zeros((900, 2))
    result = rf.rerank(scores, GROUPS, history, target, "optimal", rules=rules, cost="least_total")
    assert max(result.fit.group_weights[0].weights) > 0.1
    return rf.Prices.from_result(result, item_ids=IDS), result


def serve(server, scores, country):
    rows = enumerate(zip(scores, country, strict=True))
    return np.array([server.recommend(IDS, row, key=n, user={"country": name}) for n, (row, name) in rows])


def losses(scores, lists, country):
    """By country, from the lists alone."""
    own = -np.sort(-scores)[:, :10] @ rank_weights(10)
    kept = np.take_along_axis(scores, lists, axis=1) @ rank_weights(10)
    totals = pd.DataFrame({"own": own, "kept": kept}).groupby(country).sum()
    return (1 - totals.kept / totals.own).to_dict()


def reported(verdict):
    return dict(zip(verdict.rule.grouping.names, verdict.values, strict=True))


def test_saved_prices_repeat_a_fit_with_a_rule_on_users(tmp_path):
    (prices, result), (scores, country) = fitted(), users(0, 900)
    prices.save(tmp_path / "prices.json")
    lists = serve(rf.Prices.load(tmp_path / "prices.json"), scores, country)
    assert (
        np.all(lists == result.items, axis=1).mean() > 0.8
    )  # the fit changes some lists to land on its bounds
    assert losses(scores, lists, country)["FR"] == pytest.approx(MOST, abs=0.001)
    assert losses(scores, serve(prices, scores, [None] * 900), country)["FR"] > MOST + 0.003


def test_a_controller_keeps_the_rule_under_drift_and_for_a_new_country(tmp_path):
    server = rf.Controller(fitted()[0])
    scores, country = users(1, 12_000, ("DE", "FR", "IT", "DE", "NZ", "IT"), neglect=0.48)
    lists = serve(server, 5 * scores, country)
    lost = losses(scores, lists, country)
    assert reported(server.rules[1]) == pytest.approx(lost)
    assert min(lost["FR"], lost["NZ"]) > MOST - 0.005 and max(lost.values()) < MOST + 0.0005
    assert server.exposure[1] > 0.549
    fixed = losses(scores[:1200], serve(fitted()[0], scores[:1200], country[:1200]), country[:1200])
    assert fixed["NZ"] > MOST + 0.01

    server.save(tmp_path / "state.json")
    resumed = rf.Controller.load(tmp_path / "state.json", fitted()[0])
    assert np.array_equal(*(serve(one, scores[:60], country[:60]) for one in (server, resumed)))
    other = rf.Controller(fitted()[0].changed({"tie_width": 0}))
    total = rf.Controller.combine([other, server], other.prices)
    assert reported(total.rules[1]) == pytest.approx(reported(server.rules[1]))


def test_a_user_without_the_column_is_served_and_counted(caplog):
    server = rf.Controller(fitted()[0])
    assert len(server.recommend(IDS, users(1, 1)[0][0])) == 10
    assert server.counts["unplaced_users"] == 1 and "`user` with: country" in caplog.text
    with pytest.raises(rf.InputError, match="user must be a dict"):
        server.recommend(IDS, users(1, 1)[0][0], user="DE")


def test_the_even_cost_follows_the_length_of_the_history():
    random = np.random.default_rng(0)
    lengths = random.integers(1, 20, 800)
    scores = lengths[:, None] * users(0, 800)[0]
    result = rf.rerank(scores, GROUPS, np.zeros((800, 2)), [0.4, 0.6], "optimal", history_length=lengths)
    prices = rf.Prices.from_result(result, item_ids=IDS)
    assert result.fit.cost == "even" and prices.needs_history
    lists = [prices.recommend(IDS, row, range(100, 100 + n)) for row, n in zip(scores, lengths, strict=True)]
    assert np.all(lists == result.items, axis=1).mean() > 0.9


def tables(count):
    scores, country = users(1, count, ("DE", "FR", None))
    ids = np.repeat(np.arange(count).astype(str), N_ITEMS)
    long = pd.DataFrame({"user_id": ids, "item_id": IDS * count, "score": scores.ravel()})
    return long, pd.DataFrame({"user_id": np.arange(count).astype(str), "country": country}), scores, country


def as_matrix(lists):
    ordered = lists.astype({"user_id": int, "item_id": int}).sort_values(["user_id", "rank"])
    return ordered.item_id.to_numpy().reshape(-1, 10)


def test_streams_take_the_users_columns_from_any_row(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    prices, (long, people, scores, country) = fitted()[0], tables(90)
    expected = serve(prices, scores, country)
    for parts in ([long, people], [long.merge(people)]):
        batches = [batch for part in parts for batch in pa.table(part).to_batches(500)]
        assert np.array_equal(
            as_matrix(pa.Table.from_batches(rf.rerank_batches(batches, prices, adapt=False)).to_pandas()),
            expected,
        )

    prices.save("p.json")
    for name, table in {
        "s": long,
        "u": people,
        "both": long.merge(people),
        "two": pd.concat([people, people.assign(country="X")]),
    }.items():
        table.to_csv(f"{name}.csv", index=False)
    flags = ["--prices=p.json", "--output=o.csv", "--no-adapt"]
    for given in (["--scores=s.csv", "--users=u.csv"], ["--scores=both.csv"]):
        main([*flags, *given])
        assert np.array_equal(as_matrix(pd.read_csv("o.csv")), expected)
        assert "“FR” is expected to lose" in capsys.readouterr().out
    with pytest.raises(rf.InputError, match=r"each user's 'country'. Give --users"):
        main([*flags, "--scores=s.csv"])
    with pytest.raises(rf.InputError, match="two values of 'country'"):
        main([*flags, "--scores=s.csv", "--users=two.csv"])
