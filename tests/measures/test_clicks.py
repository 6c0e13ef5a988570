from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from benchmarks.click_worlds import FALLING, INDIE, N_ITEMS, WORLDS, K, Shop, World
from recbole_fair.core.exposure import Membership
from recbole_fair.core.slots import Slots
from recbole_fair.measures.clicks.costing import ClickCosting
from recbole_fair.measures.clicks.estimate import _down_the_lists
from recbole_fair.measures.clicks.log import ClickLog
from recbole_fair.measures.clicks.regression import Design, PoissonFit

GROUPS = [Membership.from_labels(INDIE, 2)]


def lists_of(shop, matrix):
    return Slots.of(matrix, np.take_along_axis(shop.scores, matrix, axis=1))


def best(shop, boost=0.0):
    """Each user's best items, with the indie ones raised by so many of that user's spreads."""
    raised = shop.scores + boost * INDIE * shop.scores.std(axis=1, keepdims=True)
    return np.argsort(-raised, axis=1)[:, :K]


def log_of(shop, **columns):
    users = np.arange(len(shop.scores))
    items, starts = np.tile(np.arange(N_ITEMS), len(users)), np.arange(len(users) + 1) * N_ITEMS
    slots = replace(Slots.of(shop.shown), **{"clicks": shop.clicks.ravel() * 1.0, **columns})
    return ClickLog(slots, users, users % 32, csr_array((shop.scores.flatten(), items, starts)))


def estimate(shop, log=None, boost=0.9, **options):
    """The estimate for raising the indie items, and the true change."""
    costing = ClickCosting.of(log or log_of(shop), lists_of(shop, best(shop)), GROUPS, **options)
    true = shop.true_clicks(best(shop, boost)) / shop.true_clicks(best(shop)) - 1
    return costing.estimate(Slots.of(best(shop, boost)), K), true


@pytest.mark.parametrize("has_factor", [True, False])
def test_the_regression_matches_dense_algebra(has_factor):
    random = np.random.default_rng(0)
    cells, factor = random.integers(12, size=400), random.uniform(0.5, 1.5, 400) if has_factor else 1.0
    ranks, groups = np.eye(3)[np.arange(12) % 3], 1.0 * (random.random((12, 2)) < 0.5)
    numbers, offset = random.normal(size=(2, 400)), random.normal(0, 0.1, 400)
    design = Design(cells, csr_array(ranks), csr_array(groups), numbers, factor, offset)
    dense = np.hstack([ranks[cells], (groups[cells].T * factor).T, numbers.T])
    counts, clusters = random.poisson(np.exp(0.3 * numbers[0])), np.arange(400) // 8

    fit = PoissonFit.of(design, counts, np.full(7, 2.0), np.zeros(7))
    means = np.exp(dense @ fit.coefficients + offset)
    assert fit.precision == pytest.approx(dense.T * means @ dense + np.eye(7) / 4)
    step = np.linalg.solve(fit.precision, (counts - means) @ dense - fit.coefficients / 4)
    assert np.abs(step).max() < 0.02
    by_cluster = (dense * counts[:, None]).reshape(50, 8, 7).sum(axis=1)
    assert design.cluster_products(counts * 1.0, clusters) == pytest.approx(by_cluster.T @ by_cluster)


def test_clicks_below_a_click_count_less():
    slots, chances = Slots.of(np.array([[0, 1, 2], [3, 4, -1]])), np.array([0.5, 0.4, 0.2, 0.1, 0.3])
    clicks, pull = _down_the_lists(slots, chances, 0.5)
    assert clicks == pytest.approx([0.5, 0.4 * 0.75, 0.2 * (0.3 + 0.7 / 2), 0.1, 0.3 * 0.95])
    nudged = [_down_the_lists(slots, chances * np.exp(1e-6 * one), 0.5)[0].sum() for one in np.eye(5)]
    assert pull == pytest.approx((np.array(nudged) - clicks.sum()) / 1e-6, rel=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "an underrated group",
        "users who leave after a click",
        pytest.param("rank alone", marks=pytest.mark.slow),
        pytest.param("attention that is not falling", marks=pytest.mark.slow),
        pytest.param("clicks that saturate in the score", marks=pytest.mark.slow),
        pytest.param("scores whose scale differs by user", marks=pytest.mark.slow),
    ],
)
def test_the_estimate_is_within_two_points_and_covers_the_truth(name):
    found, true = estimate(Shop(WORLDS[name], 20_000, seed=0))
    assert abs(found.change - true) < 0.02
    assert found.low < true < found.high < found.low + 0.08
    assert 0.1 < found.unknown < 0.3


def test_scores_that_follow_from_the_rank_need_a_weighting():
    shop = Shop(WORLDS["scores that are only ranks"], 4000, seed=0)
    found, _ = estimate(shop)
    assert found.clicks is found.change is None and "--weighting" in found.reason
    found, true = estimate(shop, boost=0.4, attention=FALLING)
    assert found.change == pytest.approx(true, abs=0.02)


def test_ranks_that_the_log_never_shows_need_a_weighting():
    shop = Shop(World(), 3000, seed=0)
    log = log_of(shop)
    short = replace(log, slots=log.slots.where(log.slots.ranks < 6))
    assert "never shows rank 7" in estimate(shop, short)[0].reason
    assert estimate(shop, short, boost=0.3, attention=FALLING)[0].change is not None


def test_no_number_is_given_where_the_log_cannot_tell(monkeypatch):
    assert "at least 100 are needed" in estimate(Shop(World(), 50, seed=0))[0].reason
    shop = Shop(World(), 2000, seed=0)
    assert "says nothing about" in estimate(shop, boost=5)[0].reason
    log = log_of(shop)
    majors_only = replace(log, slots=log.slots.where(~INDIE[log.slots.items]))
    assert "groups that the log hardly ever showed" in estimate(shop, majors_only, boost=0.5)[0].reason
    log.scores.data[(np.arange(2000)[:, None] * N_ITEMS + shop.shown)[shop.clicks]] = -np.inf
    assert "leave out items that were clicked" in estimate(shop, log)[0].reason
    monkeypatch.setattr("recbole_fair.measures.clicks.costing.WIDEST_MARGIN", 0.01)
    assert "too few clicks on items like these" in estimate(shop)[0].reason


def test_a_log_of_other_users_is_fitted_on_its_own_scores():
    shop, earlier = Shop(World(), 1000, seed=0), Shop(World(), 15_000, seed=1)
    log = log_of(earlier, scores=lists_of(earlier, earlier.shown).scores)
    log = replace(log, users=log.users + 1000, scores=log_of(shop).scores)
    found, true = estimate(shop, log)
    assert found.change == pytest.approx(true, abs=0.02)
    on_another_scale = replace(log, slots=replace(log.slots, scores=log.slots.scores + 10))
    assert estimate(shop, on_another_scale)[0].change is None


def test_propensities_remove_what_the_fitted_chance_cannot_see():
    shop = Shop(World(explores=True), 10_000, seed=0)
    # The users who are offered many good indie items dislike them, and the others like them.
    offered = shop.scores[:, INDIE].max(axis=1)
    shop.chances[:, INDIE] *= np.where(offered > np.median(offered), 0.2, 3)[:, None]
    shop.chances[:, INDIE] *= np.where(shop.scores[:, INDIE] > -0.5, 1, 4)
    chances = np.take_along_axis(shop.chances, shop.shown, axis=1) * FALLING
    shop.clicks = np.random.default_rng(0).random(chances.shape) < chances
    blind, true = estimate(shop)
    found, _ = estimate(shop, log_of(shop, propensities=np.full(shop.shown.size, 1 / N_ITEMS)))
    assert abs(blind.change - true) > 0.05
    assert found.unbiased and found.low < true < found.high


def test_the_aim_and_the_judge_share_no_user():
    shop = Shop(WORLDS["an underrated group"], 6000, seed=0)
    own, log = lists_of(shop, best(shop)), log_of(shop)
    first = ClickCosting.of(log, own, GROUPS, aims=True)
    judged = np.isin(log.users, first.judge.log.users)[log.slots.rows]
    assert 0.7 < judged.mean() < 0.8
    halved = np.where(judged & INDIE[log.slots.items], 0, log.slots.clicks)
    second = ClickCosting.of(log_of(shop, clicks=halved), own, GROUPS, aims=True)
    assert second.aim.fit.coefficients == pytest.approx(first.aim.fit.coefficients, abs=1e-9)
    assert second.judge.best.of_items[0] < first.judge.best.of_items[0] - 1


def test_nothing_is_aimed_at_if_clicks_do_not_follow_the_score():
    shop = Shop(WORLDS["rank alone"], 4000, seed=0)
    costing = ClickCosting.of(log_of(shop), lists_of(shop, best(shop)), GROUPS, aims=True)
    assert costing.aim is None and len(costing.judge.log.users) == 4000


def test_logged_items_without_a_score_do_not_inflate_the_weights():
    shop, visits = Shop(World(explores=True), 300, seed=0), 40
    random, users = np.random.default_rng(0), np.repeat(np.arange(300), visits)
    shown = np.argsort(random.random((len(users), N_ITEMS)), axis=1)[:, :K]
    clicks = random.random(shown.shape) < shop.chances[users[:, None], shown] * FALLING
    slots = replace(
        Slots.of(shown), clicks=clicks.ravel() * 1.0, propensities=np.full(shown.size, 1 / N_ITEMS)
    )
    rows, items = np.nonzero(shop.scores >= np.sort(shop.scores)[:, [-15]])
    candidates = csr_array((shop.scores[rows, items], (rows, items)), shop.scores.shape)
    costing = ClickCosting.of(
        ClickLog(slots, users, users % 32, candidates), lists_of(shop, best(shop)), GROUPS
    )
    weights = costing.judge._weights(costing.own, costing.traffic, any_rank=False)
    assert weights.sum() == pytest.approx(K, rel=0.05)  # they stand for one list


def test_propensities_say_nothing_of_what_the_log_never_tried():
    shop = Shop(World(), 6000, seed=0)
    log = log_of(shop, propensities=np.ones(shop.shown.size))
    costing = ClickCosting.of(log, lists_of(shop, best(shop)), GROUPS)
    lists = Slots.of(best(shop, 0.3))
    found = costing.estimate(lists, K)
    assert found.change is not None and not found.unbiased
    assert costing.estimate(lists, K, by_scores=False).change is None
