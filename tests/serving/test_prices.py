import json
from pathlib import Path

import numpy as np
import pytest
import torch

from recbole_fair.core.exposure import Membership, rank_weights
from recbole_fair.core.rules import Bounds
from recbole_fair.errors import InputError
from recbole_fair.reranking.api import rerank, rule
from recbole_fair.serving.prices import Prices
from tests.definitions import list_exposure
from tests.devices.fake_gpu import GPU, fake_gpu
from tests.serving.traffic import BRANDS, GROUPS, N_ITEMS, choices, requests

FILE = {
    "format": 1,
    "group_names": ["big", "naïve"],
    "prices": [0, 3],
    "kl_weight": 0,
    "k": 2,
    "weighting": "uniform",
    "scale": "none",
    "tie_width": 0,
}

RELEASED = Path(__file__).with_name("released")  # format 1 as 0.1.0 wrote it, and the others as 0.2.0 did


def make(seed, n_users, n_items, n_groups):
    random = np.random.RandomState(seed)  # its numbers are the same in every NumPy
    groups, taste = np.arange(n_items) % n_groups, np.arange(n_groups, 0, -1)
    scores = random.normal(size=(n_users, n_items)) - groups / n_groups
    return scores, groups, random.multinomial(8, taste / taste.sum(), n_users) / 8


def load(tmp_path, **changes):
    (tmp_path / "prices.json").write_text(json.dumps(FILE | changes))
    return Prices.load(tmp_path / "prices.json")


def exposure_of(lists, groups, k):
    membership = Membership.from_labels(groups, groups.max() + 1)
    return list_exposure(np.array(lists), membership, rank_weights(k)).mean(axis=0)


def test_a_worked_request(tmp_path):
    # An item of the second group is half of a list, so it is worth 1.5 more: 5, 4, 4.5 and 2.5.
    assert load(tmp_path).rerank([5, 4, 3, 1], [0, 0, 1, 1], [1, 0]).tolist() == [0, 2]
    # It would cost this user log 2 × 10.
    assert load(tmp_path, kl_weight=10).rerank([5, 4, 3, 1], [0, 0, 1, 1], [1, 0]).tolist() == [0, 1]


@pytest.mark.parametrize("kl_weight", [0, 1])
def test_short_and_empty_requests(tmp_path, kl_weight):
    prices = load(tmp_path, kl_weight=kl_weight)
    assert prices.rerank([-np.inf, 1], [0, 1], [0, 0]).tolist() == [1]
    assert prices.rerank([], [], [1, 0]).tolist() == []


@pytest.mark.parametrize(("n_groups", "scale"), [(2, "none"), (2, "range"), (4, "none")])
def test_saved_prices_repeat_the_fit_and_carry_over_to_new_users(tmp_path, n_groups, scale):
    scores, groups, history = make(0, 4000, 60, n_groups)
    target = np.full(n_groups, 1 / n_groups)
    fitted = rerank(scores[:2000], groups, history[:2000], target, "optimal", scale=scale)
    Prices.from_result(fitted, list("abcd")[:n_groups]).save(tmp_path / "prices.json")
    prices = Prices.load(tmp_path / "prices.json")
    lists = [prices.rerank(s, groups, p) for s, p in zip(scores, history, strict=True)]
    assert np.all(lists[:2000] == fitted.items, axis=1).mean() > 0.95
    assert exposure_of(lists[:2000], groups, 10) == pytest.approx(
        target, abs=0.001 if n_groups == 2 else 0.005
    )
    # Two samples of 2,000 users differ by about 0.006 through chance alone.
    assert exposure_of(lists[2000:], groups, 10) == pytest.approx(target, abs=0.015)


def test_keys_split_identical_requests_in_the_fitted_proportion():
    scores, groups, history = np.array([2.0, 1.0]), np.array([0, 1]), np.zeros(2)
    prices = Prices.fit(np.tile(scores, (3000, 1)), groups, np.tile(history, (3000, 1)), [0.7, 0.3], k=1)
    lists = [prices.rerank(scores, groups, history, key=f"user{n}") for n in range(10_000)]
    assert exposure_of(lists, groups, 1) == pytest.approx([0.7, 0.3], abs=0.025)
    assert all(prices.rerank(scores, groups, history, key=f"user{n}") == lists[n] for n in range(50))


def test_bounds_that_held_serve_the_plain_top_k():
    scores, groups, history = make(0, 50, 40, 2)
    prices = Prices.fit(scores, groups, history, Bounds([0, 0], [1, 1]))
    tied = scores[0].round()
    assert np.array_equal(prices.rerank(tied, groups, history[0]), np.argsort(-tied, kind="stable")[:10])


def test_only_a_successful_optimal_gives_prices():
    scores, groups, history = make(0, 100, 40, 2)
    with pytest.raises(InputError, match="hold no prices"):
        Prices.from_result(rerank(scores, groups, history, [0.5, 0.5], "pct"))
    with pytest.raises(InputError, match="missed the target or max_c_kl"):
        Prices.fit(scores, groups, history, [0.1, 0.9], max_c_kl=0)


@pytest.mark.parametrize("kl_weight", [0, 1])
@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (([1, np.inf], [0, 1], [1, 0]), "holds [+]inf"),
        (([np.nan, np.inf], [0, 1], [1, 0]), "holds [+]inf"),
        (([1, 2], [0, 2], [1, 0]), "from 0 to 1"),
        (([1, 2], [0, -2], [1, 0]), "from 0 to 1"),
        (([1, 2], ["big", "big"], [1, 0]), "whole numbers"),
        (([1, 2], [0], [1, 0]), "one entry per candidate"),
        ((["a", "b"], [0, 1], [1, 0]), "list of numbers"),
        (([1, 2], [0, 1], [3, 1]), "sum to 1"),
        (([1, 2], [0, 1], [2, -1]), "sum to 1"),
        (([1, 2], [0, 1], [1]), "each of the 2 groups"),
    ],
)
def test_bad_requests(tmp_path, kl_weight, request_, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, kl_weight=kl_weight).rerank(*request_)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 4}, "format 4"),
        ({"prices": [1]}, "one for each price"),
        ({"prices": [1, float("nan")]}, "finite"),
        ({"k": 0}, "prices.k"),
        ({"kl_wieght": 1}, "kl_weight"),
    ],
)
def test_bad_content(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, **changes)


@pytest.mark.parametrize(("text", "message"), [(None, "Cannot read"), ("{", "not JSON"), ("[]", "no prices")])
def test_bad_files(tmp_path, text, message):
    if text:
        (tmp_path / "prices.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Prices.load(tmp_path / "prices.json")


def test_masked_scores_are_not_served():
    settings = {"kl_weight": 0, "k": 3, "weighting": "log", "scale": "none", "tie_width": 0}
    prices = Prices(group_names=("a", "b"), prices=(0, 0), **settings)
    assert prices.rerank(np.ma.masked_equal([4, 3, 2, 1], 3), [0, 0, 1, 1], [0, 0]).tolist() == [0, 2, 3]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([1, -1e9, -2], [0, 2]),
        ([1, np.finfo(np.float32).min, -1e9], [0]),
        ([-1e9, -1e9, -1e9], []),
        ([-1e9 + 1, -1e9, -np.inf], []),
        ([-9999, -9999, -9999], []),
        ([-1500, -1e9, -2], [2, 0]),
        ([-5001, -5000, -1e9], [1, 0]),
    ],
)
def test_masks_are_never_shown_whatever_their_price(tmp_path, scores, expected):
    given = np.array(scores, float)
    assert load(tmp_path, k=3).rerank(given, [0, 1, 0], None).tolist() == expected
    assert given.tolist() == scores


def test_requests_may_be_on_the_gpu(tmp_path):
    with fake_gpu():
        request = [torch.tensor(part, device=GPU) for part in ([5.0, 4, 3, 1], [0, 0, 1, 1], [1.0, 0])]
        assert load(tmp_path).rerank(request[0].bfloat16().requires_grad_(), *request[1:]).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("name", "n_groups"),
    [("two_groups", 2), ("floor", 3), ("four_groups", 4), ("six_groups", 6), ("ties", 0)],
)
def test_files_of_0_1_0_give_the_lists_that_they_gave(tmp_path, name, n_groups):
    scores, groups, history = (
        make(1, 3000, 40, n_groups) if n_groups else ([[2, 1]] * 40, [0, 1], [[0, 0]] * 40)
    )
    Prices.load(RELEASED / f"{name}.json").save(tmp_path / "again.json")
    for prices in map(Prices.load, [RELEASED / f"{name}.json", tmp_path / "again.json"]):
        lists = [prices.rerank(scores[user], groups, history[user], key=user).tolist() for user in range(40)]
        then = json.loads((RELEASED / "lists.json").read_text())[name]
        # Format 1 drew the side of a near tie by another hash. Those may fall otherwise, and no others.
        if n_groups:
            assert np.count_nonzero(np.any(np.not_equal(lists, then), axis=1)) <= 2
            assert np.array_equal(np.sort(lists), np.sort(then))
        else:  # all these requests are tied, so only the proportion stays
            lists = [prices.rerank([2, 1], groups, None, key=user)[0] for user in range(5000)]
            assert np.mean(lists) == pytest.approx(0.3, abs=0.025)


@pytest.mark.parametrize("name", ["rules", "hits", "overlapping"])
def test_files_of_0_2_0_give_the_lists_that_they_gave(tmp_path, name):
    Prices.load(RELEASED / f"{name}.json").save(tmp_path / "again.json")
    for prices in map(Prices.load, [RELEASED / f"{name}.json", tmp_path / "again.json"]):
        (scores, _, history), table = make(1, 3000, 40, len(prices.prices)), prices.groups_of(range(40))
        lists = [
            prices.rerank(scores[user], table, history[user], key=user, history_length=user % 7 + 1).tolist()
            for user in range(40)
        ]
        assert lists == json.loads((RELEASED / "lists.json").read_text())[name]


GENRES = (np.arange(N_ITEMS)[:, None] % [2, 3, 5] == 0) | (np.arange(3) == np.arange(N_ITEMS)[:, None] % 3)


@pytest.mark.parametrize("case", ["rules", "overlapping", "measured", "hits", "traffic"])
def test_saved_prices_repeat_a_fit_of_any_kind(tmp_path, case):
    scores, history = requests(0, 600)
    groups, target, lengths = GROUPS, [0.6, 0.4], np.arange(600) % 7 + 1
    options = {
        "rules": {"rules": [rule(BRANDS, max=0.06), rule(BRANDS > 24, min=0.25), rule(GENRES, max=0.6)]},
        "overlapping": {"max_c_kl": 100},
        "measured": {"weighting": [1, 0.3, 0.6, 0.2, 0.1]},
        "hits": {"validation": choices(1, scores), "history_length": lengths},
        "traffic": {"traffic": lengths},
    }[case]
    if case == "overlapping":
        groups, target, history = GENRES, [0.3, 0.3, 0.4], requests(0, 600, taste=(1, 1, 1))[1]
    fitted = rerank(scores, groups, history, target, "optimal", 5, **options)
    assert (fitted.details["aim"] == "hits") == (case == "hits")
    original = Prices.from_result(fitted, item_ids=[f"é{item}" for item in range(N_ITEMS)])
    original.save(tmp_path / "prices.json")
    prices = Prices.load(tmp_path / "prices.json")
    assert prices == original

    order = np.random.default_rng(0).permutation(N_ITEMS)
    table = prices.groups_of(f"é{item}" for item in order)
    lists = [
        order[
            prices.rerank(row[order], table, mix, history_length=n, traffic=n if case == "traffic" else None)
        ]
        for row, mix, n in zip(scores, history, lengths, strict=True)
    ]
    assert np.all(lists == fitted.items, axis=1).mean() > 0.9


def test_a_request_names_a_rules_groups_in_a_further_column():
    scores, history = requests(0, 300)
    rules = [rule(BRANDS, max=0.06, label="brand"), rule(BRANDS > 24, min=0.25)]
    prices = Prices.fit(scores, GROUPS, history, None, rules=rules, item_ids=range(N_ITEMS))
    table = np.column_stack([GROUPS, BRANDS, BRANDS > 24])
    assert np.array_equal(prices.groups_of(range(N_ITEMS)), table)
    with pytest.raises(InputError, match="needs 3 columns and has 1"):
        prices.rerank(scores[0], GROUPS, history[0])
    with pytest.raises(InputError, match=r"0 to 29 .* 'brand'"):
        prices.rerank(scores[0], table * [1, 2, 1], history[0])
    assert prices.groups_of([0, "new"]).tolist() == [table[0].tolist(), [-1, -1, -1]]


def test_a_matrix_of_0_and_1_is_not_taken_for_indices():
    scores, history = requests(0, 100, taste=(1, 1, 1))
    prices = Prices.fit(scores, GENRES, history, Bounds([0, 0, 0], [1, 1, 1]))
    with pytest.raises(InputError, match="rising order"):
        prices.rerank(scores[0], GENRES, history[0])


@pytest.mark.parametrize("seed", range(20))
def test_without_kl_a_list_is_the_top_k_of_score_and_price(tmp_path, seed):
    random = np.random.default_rng(seed)
    scores = (random.standard_cauchy(300) if seed % 2 else random.normal(size=300)).clip(-900).round(1)
    scores[random.random(300) < seed / 20] = -np.inf
    groups, by_group = random.choice(3, 300, p=[0.8, 0.18, 0.02]), random.normal(size=3) * 30
    prices = load(tmp_path, group_names=list("abc"), prices=by_group.tolist(), k=12)
    length = min(np.isfinite(scores).sum(), 12)
    expected = np.argsort(-(scores + by_group[groups] / length), kind="stable")[:length]
    assert prices.rerank(scores, groups, None).tolist() == expected.tolist()


def test_ties_are_as_wide_as_in_the_fit_at_any_length():
    scores, groups, history = np.array([9.0, 8, 7, 6, 2, 1]), np.array([0, 0, 0, 0, 0, 1]), np.zeros(2)
    prices = Prices.fit(
        np.tile(scores, (3000, 1)), groups, np.zeros((3000, 2)), Bounds([0, 0.03], [1, 1]), k=5
    )
    lists = [prices.rerank(scores, groups, history, key=n) for n in range(5000)]
    assert exposure_of(lists, groups, 5)[1] == pytest.approx(0.03, abs=0.004)
