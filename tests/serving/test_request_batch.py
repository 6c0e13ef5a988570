"""A stream's compiled loop gives each user the list of a single request, and keeps the same books."""

import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import recbole_fair as rf
from tests.rescoring import shop as ring
from tests.serving import shop
from tests.serving.test_catalogue import with_new_brand

N_USERS = 700
RULES = (
    "--target=indie>=30%",
    "--max-c-kl=least",
    "--rule=stock=out<=0%",
    "--rule=age=new>=20% by country",
    "--rule=loss(country)<=30%",
    "--rule=brand<=2 per list",
    "--rule=age=new>=1 in first 3",
)


def tables(count, countries, seed):
    """Positive scores, a history that repeats items, and each user's country."""
    random, ids = np.random.default_rng(seed), [f"u{user}" for user in range(count)]
    scores = shop.long_scores(with_new_brand() if seed else shop.catalogue(), count, seed)
    lengths = random.integers(0, 9, count)
    history = {"user_id": np.repeat(ids, lengths), "item_id": random.choice(shop.IDS, lengths.sum())}
    users = {"user_id": ids, "country": random.choice(countries, count)}
    return scores.assign(score=np.exp(scores.score / 3)), pd.DataFrame(history), pd.DataFrame(users)


@pytest.fixture(scope="module")
def prices():
    scores, history, users = tables(200, ["DE", "FR"], 0)
    fitted = shop.fit(shop.catalogue(), *RULES, scores=scores, history=history, users=users)
    assert fitted.kl_weight > 0
    return fitted


@pytest.fixture(scope="module")
def untidy():
    """Drifted scores with unknown items, a new country, NaN, masks, and short and empty lists."""
    scores, history, users = tables(N_USERS, ["DE", "FR", "NZ", ""], 1)
    chance, user = np.random.default_rng(2).random(len(scores)), scores.user_id.str[1:].astype(int)
    scores.score *= 3
    scores.loc[chance < 0.02, "score"] = np.nan
    scores.loc[(chance > 0.98) | (user % 7 == 0), "score"] = -1e9
    scores.loc[user % 11 == 0, "score"] -= 2000
    return scores[(user % 5 > 0) | (chance < 0.1)], history, users


def singly(server, scores, history, users):
    """The lists of single requests, in a stream's order of the users."""
    past, country = history.groupby("user_id").item_id.agg(list), users.set_index("user_id").country
    own = scores.groupby("user_id").agg(list)
    lists = {}
    for user in sorted(own.index, key=lambda user: zlib.crc32(user.encode())):
        request = own.item_id[user], own.score[user], past.get(user, []), user
        lists[user] = server.recommend(*request, user={"country": country[user]})
    return {user: ids for user, ids in lists.items() if ids}


def streamed(server, scores, history, *users):
    parts = scores.sample(frac=1, random_state=0), history.assign(seen=True), *users
    batches = [batch for part in parts for batch in pa.table(part).to_batches(5000)]
    lists = pa.Table.from_batches(rf.rerank_batches(batches, server)).to_pandas()
    return lists.groupby("user_id").item_id.agg(list).to_dict()


@pytest.mark.parametrize("adapt", [False, True])
def test_lists_counts_and_verdicts_are_those_of_single_requests(prices, untidy, adapt, monkeypatch):
    monkeypatch.setattr("recbole_fair.serving.stream.SLOTS_PER_BATCH", 3000)
    one, other = (rf.Controller(prices, adapt=adapt, window=70) for _ in range(2))
    assert streamed(one, *untidy) == singly(other, *untidy)
    assert (one.requests, one.counts) == (other.requests, other.counts)
    assert all(count for name, count in one.counts.items() if name != "unplaced_users")
    for ours, theirs in zip(one.rules + one.recent, other.rules + other.recent, strict=True):
        assert ours.summary == theirs.summary and np.array_equal(ours.values, theirs.values)
    assert any(verdict.broken for verdict in one.rules)


def test_a_catalogue_that_is_updated_during_a_stream_applies_from_then_on(monkeypatch):
    monkeypatch.setattr("recbole_fair.serving.stream.SLOTS_PER_BATCH", 200)
    server, today = rf.Controller(shop.fitted()), with_new_brand()
    today.loc[today.item_id == "n0", "stock"] = "out"
    batches = rf.rerank_batches(pa.table(shop.long_scores(today, 40)).to_batches(), server)
    earlier = set(next(batches)["item_id"].to_pylist())
    server.update_items(today[today.item_id != "n1"])
    later = set(next(batches)["item_id"].to_pylist())
    assert {"n0", "n1", "n2"} <= earlier and {"n1", "n2"} <= later and "n0" not in later


@pytest.mark.parametrize("masked", [False, True])
def test_lift_gives_a_batch_what_it_gives_single_requests(masked):
    with ring.brief_training():
        lift = rf.Lift.fit(ring.HISTORY, candidates=4, groups="disadvantaged", user_groups={"top": 0.4})
    items = {"ids": list(map(str, range(70))), "groups": [[item % 2 for item in range(70)]]}
    settings = {"kl_weight": 0.1, "k": 5, "weighting": "log", "scale": "none", "tie_width": 0.01}
    settings["target"] = {"low": [0, 0.6], "high": [1, 1]}
    prices = rf.Prices(group_names=("a", "b"), prices=(0, 1), items=items, lift=lift, **settings)
    scores = ring.SCORES.query("user_id < 60").sort_values("item_id").astype({"user_id": str})
    if masked:
        scores.loc[scores.item_id % 9 == 0, "score"] = -1e9
    history = ring.HISTORY.query("user_id > 5").sort_values("timestamp").astype({"user_id": str})
    users = pd.DataFrame({"user_id": scores.user_id.unique(), "country": "DE"})
    one, other = rf.Controller(prices), rf.Controller(prices)
    expected = singly(other, scores.astype({"item_id": str}), history, users)
    assert streamed(one, scores, history) == expected and one.counts == other.counts
