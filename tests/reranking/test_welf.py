"""`welf` against Frank–Wolfe on whole matrices, and against a general optimiser."""

from itertools import permutations

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_array

from recbole_fair.reranking.methods.welf import SMOOTHING, WelfOptions, _drawn_steps
from tests.reranking import oracles
from tests.reranking.cases import make_case


def attention_of(shown, n_items, k):
    """The share of a list's attention that each item gets."""
    attention, weights = np.zeros(n_items), oracles.log_weights(k)[: len(shown)]
    attention[list(shown)] = weights / (weights.sum() or 1)
    return attention


def frank_wolfe(case, k, traffic, options):
    """Every step's lists, and the exposure of the mixture, which is kept as a users × items matrix."""
    allowed = case.scores > -np.inf
    values, traffic = np.where(allowed, case.scores, 0), traffic * allowed.any(axis=1)
    traffic = traffic / traffic.sum()

    def top_list(user, gains):
        return sorted(oracles.ranking(case.scores[user]), key=lambda item: -gains[item])[:k]

    steps = [[top_list(user, row) for user, row in enumerate(values)]]
    mixture = np.array([attention_of(shown, len(case.member), k) for shown in steps[0]])
    values, weight = values / (traffic @ (mixture * values).sum(axis=1)), options.item_weight
    for step in range(1, options.steps + 1):
        steps.append([])
        for user, row in enumerate(values):
            own = (mixture[user] @ row + SMOOTHING) ** (options.user_alpha - 1)
            groups = (traffic @ mixture @ case.member / case.target + SMOOTHING) ** (options.item_alpha - 1)
            shown = top_list(user, (1 - weight) * own * row + weight * case.member @ groups)
            mixture[user] += 2 / (step + 2) * (attention_of(shown, len(row), k) - mixture[user])
            steps[-1].append(shown)
    return steps, traffic @ mixture @ case.member


@pytest.mark.parametrize("seed", range(6))
def test_each_user_gets_the_list_of_the_step_that_they_drew(seed):
    rng = np.random.default_rng(seed)
    case, k = make_case(seed, users=25, items=30, groups=[2, 5][seed % 2], awkward=True), 4
    case.scores = np.where(case.scores > -np.inf, np.exp(case.scores) + rng.random((25, 30)), -np.inf)
    case.target, traffic = rng.dirichlet(np.full(len(case.target), 5)), rng.integers(1, 5, 25)
    alphas = rng.choice([-2, 0, 0.5, 1]), rng.choice([-2, 0, 0.5])
    options = WelfOptions(item_weight=rng.random(), user_alpha=alphas[0], item_alpha=alphas[1], steps=15)
    steps, exposure = frank_wolfe(case, k, traffic, options)
    out = case.rerank("welf", k, traffic=traffic, **options.model_dump())
    for user, step in enumerate(_drawn_steps(25, options)):
        assert out.items[user][out.items[user] >= 0].tolist() == steps[step][user]
    assert out.details["expected_exposure"] == pytest.approx(exposure)


def test_the_mixture_has_the_exposure_of_the_most_welfare():
    case = make_case(users=3, items=4, skew=2)
    case.scores = np.exp(case.scores / 2)
    lists = np.array([attention_of(shown, 4, 2) for shown in permutations(range(4), 2)])
    utilities = case.scores @ lists.T
    utilities /= utilities.max(axis=1).mean()

    def exposure(chances):
        return chances.reshape(3, -1).mean(axis=0) @ lists @ case.member

    def welfare(chances):
        users = np.log((chances.reshape(3, -1) * utilities).sum(axis=1) + SMOOTHING).mean()
        return 0.4 * users + 0.6 * case.target @ np.log(exposure(chances) / case.target + SMOOTHING)

    whole = {"type": "eq", "fun": lambda chances: chances.reshape(3, -1).sum(axis=1) - 1}
    start = np.full(3 * len(lists), 1 / len(lists))
    best = minimize(lambda x: -welfare(x), start, bounds=[(0, 1)] * len(start), constraints=whole, tol=1e-10)
    out = case.rerank("welf", 2, item_weight=0.6, steps=2000)
    assert out.details["expected_exposure"] == pytest.approx(exposure(best.x), abs=1e-3)
    assert abs(exposure(best.x)[0] - case.rerank("none", 2).exposure[0]) > 0.1


def test_the_drawn_lists_have_the_mixtures_exposure():
    out = make_case(users=2000, groups=3, skew=1.5).rerank("welf", item_weight=0.3)
    assert out.exposure == pytest.approx(out.details["expected_exposure"], abs=0.005)


def test_a_lower_user_alpha_spares_the_users_who_have_least():
    case = make_case(users=400, skew=1.5)
    case.scores = np.exp(case.scores / 2) * np.repeat([1, 5], 200)[:, None]
    own = case.rerank("none").scores[:200].sum()
    kept = [case.rerank("welf", user_alpha=alpha).scores[:200].sum() / own for alpha in (1, 0, -2)]
    assert kept[0] + 0.02 < kept[1] < kept[2] - 0.02


def test_values_are_expected_hits_or_else_scores_that_are_not_negative():
    case = make_case(users=200)
    relevant = csr_array(case.scores + np.random.default_rng(1).normal(size=case.scores.shape) > 3)
    assert case.solve("welf", validation=case.scored(relevant=relevant)).details["values"] == "hits"
    signed = case.rerank("welf")
    assert signed.details["values"] == "sigmoid of scores"
    case.scores = 8 * case.scores - 64
    np.testing.assert_array_equal(case.rerank("welf").items, signed.items)
