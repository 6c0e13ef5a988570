from itertools import permutations

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array
from scipy.special import log_softmax
from scipy.stats import rankdata

from recbole_fair.core.users_and_items import Events
from recbole_fair.sharing import order
from recbole_fair.sharing.evidence import gather_evidence
from recbole_fair.sharing.history import as_binary
from recbole_fair.sharing.judge import Judge, Questions, fit_judge
from recbole_fair.sharing.order import Timeline
from recbole_fair.sharing.products import add_damped_product, product_at, top_of_product
from tests.sharing.histories import from_lists, random_history


def test_sparse_products_agree_with_dense_ones():
    rng = np.random.default_rng(0)
    left, right, without = (
        csr_array(random_array(shape, density=0.3, random_state=rng))
        for shape in ((12, 9), (9, 15), (12, 15))
    )
    product = (left @ right).toarray()
    allowed = product * (without.toarray() == 0)
    top = top_of_product(left, right, 4, without)
    assert top.toarray() == pytest.approx(allowed * (allowed >= np.sort(allowed)[:, [-4]]), abs=1e-6)

    columns = rng.integers(-1, 15, (12, 6))
    expected = np.take_along_axis(product, columns, axis=1) * (columns >= 0)
    assert product_at(left, right, columns) == pytest.approx(expected, abs=1e-6)

    out, by_row, by_column = np.ones((12, 15), np.float32), *(rng.random(n, np.float32) for n in (12, 15))
    add_damped_product(out, left, right, by_row, by_column)
    assert out == pytest.approx(1 + ((1 + product) ** 0.25 - 1) * (by_row[:, None] + by_column), abs=1e-5)


@pytest.mark.parametrize("block", [7, 10_000])
def test_nearby_items_match_a_count_over_all_pairs(block, monkeypatch):
    monkeypatch.setattr(order, "BLOCK", block)
    rng, history = np.random.default_rng(0), as_binary(random_history(0, 40, n_items=60, length=15))
    users, items = history.nonzero()
    times, weights = rng.integers(12, size=len(users)), rng.uniform(0.5, 1, 60)
    expected, recency = np.zeros((60, 60)), np.zeros(history.shape)
    for user in np.unique(users):
        own, places = items[users == user], rankdata(-times[users == user])
        recency[user, own] = 1 / places
        for a, b in permutations(range(len(own)), 2):
            distance = abs(places[a] - places[b]) or (np.sum(places == places[a]) + 1) / 3
            expected[own[a], own[b]] += (distance <= 10) * weights[own[b]] / distance
    shuffled = rng.permutation(len(users))
    timeline = Timeline.of(history, Events(users[shuffled], items[shuffled], times[shuffled]))
    assert timeline.nearby(weights, 60).toarray() == pytest.approx(expected, rel=1e-5)
    assert timeline.recency(40).toarray() == pytest.approx(recency)


def test_a_timeline_keeps_an_items_last_time_and_only_what_the_history_holds():
    events = Events(np.zeros(4, int), np.array([0, 1, 2, 0]), np.arange(4))
    timeline = Timeline.of(as_binary(from_lists([[0, 1]], 3)), events)
    assert timeline.recency(1).toarray().tolist() == [[1, 0.5, 0]]


def test_the_judge_recovers_the_chances_that_drew_the_answers():
    rng, history = np.random.default_rng(0), as_binary(random_history(0, 300, shortest=2))
    evidence, users = gather_evidence(history, history), rng.integers(300, size=6000)
    items, scores = rng.random((6000, 100)).argsort()[:, :12], rng.normal(size=(6000, 12))
    path = evidence.paths["related_items"]
    strength = np.take_along_axis((path.first @ path.second).toarray()[users], items, axis=1)
    truth = (1 + 0.3 * evidence.activity[users, None]) * scores + 6 * (1 + strength / strength.mean()) ** 0.25
    truth -= 0.5 * evidence.item_traits[0, items]
    answers = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)[:, None] == np.arange(12)

    fitted = fit_judge(evidence, Questions(users, items, answers, scores))

    def divergence(logits):
        right = log_softmax(truth, axis=1)
        return (np.exp(right) * (right - log_softmax(logits, axis=1))).sum(axis=1).mean()

    assert divergence(fitted.logits(evidence, users, items, scores)) < 0.005 < 0.05 < divergence(scores)
    assert fitted.weights[-1] == pytest.approx([1, 0.3, 0], abs=0.06)


def test_one_answer_barely_moves_the_judge_from_the_models_order():
    history = as_binary(random_history(0, 50, shortest=2))
    evidence, scores = gather_evidence(history, history), np.linspace(2, -2, 20)[None]
    users, items = np.array([0]), np.arange(20)[None]
    fitted = fit_judge(evidence, Questions(users, items, items == 15, scores))
    assert np.corrcoef(fitted.logits(evidence, users, items, scores), scores)[0, 1] > 0.8


def test_a_higher_score_never_counts_against_an_item():
    history = as_binary(random_history(0, 50, shortest=2))
    evidence, users = gather_evidence(history, history), np.arange(50)
    weights = np.zeros((len(evidence.paths) + 4, 3))
    weights[-1] = [0.5, -1, 0]
    logits = Judge(np.ones(len(evidence.paths)), weights).logits(evidence, users, None, np.ones((50, 100)))
    assert logits.min() == 0 < logits.max()
