import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import recbole_fair as rf
from recbole_fair.core.exposure import rank_weights
from tests.serving import shop
from tests.serving.shop import IDS
from tests.serving.traffic import GROUPS, N_ITEMS, choices, requests

ITEMS = shop.catalogue()
SCORES = shop.scores_for(ITEMS, 20)


def test_a_request_by_ids_is_the_request_by_groups():
    scores, history = requests(0, 600)
    lengths = np.arange(600) % 7 + 1
    options = {"validation": choices(1, scores), "history_length": lengths, "max_c_kl": "least"}
    prices = rf.Prices.fit(scores, GROUPS, history, [0.5, 0.5], item_ids=range(N_ITEMS), **options)
    assert prices.kl_weight and prices.hit_chance
    for user, row in enumerate(scores[:50]):
        past = np.argsort(-row)[: lengths[user]]
        mix, unseen = np.bincount(GROUPS[past], minlength=2) / len(past), row.copy()
        unseen[past] = -np.inf
        for keep_seen, given in [(None, unseen), (True, row)]:
            expected = prices.rerank(given, GROUPS, mix, user, history_length=len(past)).tolist()
            assert (
                prices.recommend(range(N_ITEMS), row, [*past, past[0]], user, keep_seen=keep_seen) == expected
            )


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series, pa.array, pd.Index])
def test_ids_come_in_any_form_and_go_back_as_given(form):
    settings = {"kl_weight": 0, "k": 2, "weighting": "uniform", "scale": "none", "tie_width": 0}
    items = {"ids": ["1", "2", "3"], "groups": [[0, 0, 1]]}
    prices = rf.Prices(group_names=("a", "b"), prices=(0, 5), items=items, **settings)
    for ids in ([1, 2, 3], ["1", "2", "3"], [1.0, 2.0, 3.0]):
        assert prices.recommend(form(ids), form([3.0, 2.0, 1.0])) == [ids[2], ids[0]]
    assert prices.recommend(["1", np.int64(2), b"3"], [3, 2, 1], history=form([1])) == [b"3", 2]


def test_a_ban_holds_through_every_door_however_high_the_score():
    prices, out = shop.fitted(), (ITEMS.stock == "out").to_numpy()
    row, table = SCORES[0] + 100 * out, prices.groups_of(IDS)
    rows = pa.table({"user_id": ["u"] * len(IDS), "item_id": IDS, "score": row}).to_batches()
    for server in (prices, rf.Controller(prices)):
        streamed = pa.Table.from_batches(rf.rerank_batches(rows, server))["item_id"].to_pylist()
        for ids in (server.recommend(IDS, row), ITEMS.item_id[server.rerank(row, table, None)], streamed):
            assert len(ids) == 10 and not set(ids) & set(ITEMS.item_id[out])
        assert server.recommend(["i2", "i12", "i0"], [3, 2, 1]) == ["i0"]
        assert server.recommend(["i2"], [3]) == []


@pytest.mark.parametrize("target", [[1, 0], rf.Bounds([0, 0], [1, 0])])
def test_a_target_of_0_is_a_ban(target):
    scores, history = requests(0, 100)
    prices = rf.Prices.fit(scores, GROUPS, history, target)
    assert not GROUPS[prices.rerank(scores[0] + 100 * GROUPS, GROUPS, history[0])].any()


def test_nan_scores_unknown_items_and_repeats_stop_nothing(caplog):
    server = rf.Controller(shop.fitted())
    ids = server.recommend(
        ["x", "i0", "i1", "x", "y", "i0", "i3"], [50, np.nan, None, 60, 40, 5, np.nan], ["y"]
    )
    assert ids == ["x", "i0"]
    assert server.counts == {
        "short_lists": 1,
        "dropped_scores": 2,
        "unknown_candidates": 3,
        "unknown_shown": 1,
        "unplaced_users": 0,
    }
    assert "lacks the item 'x'" in caplog.text
    assert server.exposure == pytest.approx([rank_weights(2)[1] / rank_weights(2).sum(), 0])


@pytest.mark.parametrize("n_groups", [2, 3])
def test_an_unknown_item_is_in_no_history_but_can_still_be_shown(n_groups):
    settings = {"kl_weight": 1, "k": 3, "weighting": "log", "scale": "none", "tie_width": 0}
    items = {"ids": list(map(str, range(90))), "groups": [[item % n_groups for item in range(90)]]}
    prices = rf.Prices(group_names=tuple("abc"[:n_groups]), prices=(0,) * n_groups, items=items, **settings)
    ids, scores = ["new", *range(6, 90)], -np.arange(85) / 1000
    assert prices.recommend(ids, scores, [0]) == [6, 6 + n_groups, 6 + 2 * n_groups]
    assert prices.recommend(ids, scores + 5 * (np.arange(85) == 0), [0]) == ["new", 6, 6 + n_groups]


def test_pages_go_on_from_one_another():
    prices = shop.fitted().changed({"tie_width": 0})
    for row in SCORES:
        first = prices.recommend(IDS, row)
        second = prices.recommend(IDS, row, shown=first)
        third = prices.recommend(IDS, row, k=3, shown=first + second)
        assert first + second + third == prices.recommend(IDS, row, k=23)
        assert first[:4] == prices.recommend(IDS, row, k=4)


def test_a_later_page_counts_by_the_attention_of_its_ranks():
    server, pages = rf.Controller(shop.fitted()), []
    for row in shop.scores_for(ITEMS, 3000):
        first = server.recommend(IDS, row)
        pages.append(first + server.recommend(IDS, row, shown=first))
    assert shop.values(server.rules, "each brand") == pytest.approx(shop.shares(pages, ITEMS, "brand"))
    assert 0.3 <= shop.shares(pages, ITEMS, "group")["indie"] < 0.32


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"item_ids": "i0"}, "list of item ids"),
        ({"history": "i0"}, "history must be a list"),
        ({"item_ids": [["i0"], ["i1"]]}, "text or a whole number"),
        ({"scores": [1]}, "2 item_ids"),
        ({"scores": ["a", "b"]}, "list of numbers"),
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
    ],
)
def test_bad_requests(arguments, message):
    with pytest.raises(rf.InputError, match=message):
        rf.Controller(shop.fitted()).recommend(**{"item_ids": ["i0", "i1"], "scores": [1, 2]} | arguments)
