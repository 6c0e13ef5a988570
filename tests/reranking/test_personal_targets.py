import numpy as np
import pytest
from scipy.optimize import linprog, minimize

from recbole_fair.errors import InputError
from recbole_fair.reranking.api import personal_targets, rerank
from recbole_fair.reranking.personal_targets import SolverOptions, solve_targets


def histories(rng, users, groups, length):
    tastes = rng.dirichlet(rng.dirichlet(np.ones(groups)) * groups + 0.05, users)
    return rng.multinomial(length, tastes) / length


def weighted_kl(history, targets, weights):
    held = history > 0
    return np.sum((weights[:, None] * history)[held] * np.log(history[held] / targets[held]))


def assert_valid(targets, target):
    assert targets.min() >= 0
    np.testing.assert_allclose(targets.sum(axis=1), 1, atol=1e-7)
    np.testing.assert_allclose(targets.mean(axis=0), target, atol=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_kl_is_no_worse_than_a_general_solver(seed):
    rng = np.random.default_rng(seed)
    history, target = histories(rng, 6, 3, 1 + seed % 4), rng.dirichlet(np.full(3, 3))
    weights = rng.uniform(0.2, 5, 6) if seed % 2 else np.ones(6)
    general = minimize(
        lambda q: weighted_kl(history, q.reshape(6, 3), weights),
        np.tile(target, 6),
        bounds=[(1e-9, 1)] * 18,
        constraints=[
            {"type": "eq", "fun": lambda q: q.reshape(6, 3).sum(axis=1) - 1},
            {"type": "eq", "fun": lambda q: (q.reshape(6, 3).mean(axis=0) - target)[1:]},
        ],
        options={"ftol": 1e-11, "maxiter": 500},
    )
    targets = personal_targets(history, target, user_weights=weights)
    assert_valid(targets, target)
    assert weighted_kl(history, targets, weights) == pytest.approx(general.fun, abs=1e-5)


@pytest.mark.parametrize("seed", range(60))
def test_kl_converges_on_sparse_histories_with_lopsided_targets_and_weights(seed, caplog):
    rng = np.random.default_rng(seed)
    groups = rng.choice([2, 3, 6, 43])
    history = histories(rng, rng.choice([1, 5, 500]), groups, rng.choice([1, 2, 5, 100]))
    target = rng.dirichlet(np.full(groups, rng.choice([0.3, 1, 20])))
    target[target.argmin()] *= seed % 3 > 0
    target /= target.sum()
    weights = np.exp(rng.normal(size=len(history)) * rng.choice([0, 1, 3]))
    assert_valid(personal_targets(history, target, user_weights=weights), target)
    assert not caplog.records


@pytest.mark.parametrize("solver", ["kl", "lp"])
def test_histories_that_already_meet_the_target_are_kept(solver):
    history = histories(np.random.default_rng(0), 50, 4, 3)
    targets = personal_targets(history, history.mean(axis=0), solver=solver)
    np.testing.assert_allclose(targets, history, atol=1e-8)


@pytest.mark.parametrize("solver", ["kl", "lp", "global"])
def test_a_user_without_history_gets_the_overall_target(solver):
    targets = personal_targets([[1, 0], [0, 0], [0.5, 0.5]], [0.4, 0.6], solver=solver)
    assert_valid(targets, [0.4, 0.6])
    assert targets[1].tolist() == [0.4, 0.6]


@pytest.mark.parametrize("solver", ["kl", "lp"])
def test_a_user_of_no_weight_is_moved_first(solver):
    targets = personal_targets([[0.9, 0.1]] * 2, [0.6, 0.4], solver=solver, user_weights=[1, 0])
    np.testing.assert_allclose(targets, [[0.9, 0.1], [0.3, 0.7]], atol=1e-8)


def test_lp_spreads_tied_users_evenly():
    # 0.9 must move in all. The last user has only 0.1 to give, so the others give 0.4 each.
    targets = personal_targets([[1, 0], [0.7, 0.3], [0.1, 0.9]], [0.3, 0.7], solver="lp")
    np.testing.assert_allclose(targets, [[0.6, 0.4], [0.3, 0.7], [0, 1]], atol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_lp_agrees_with_the_linear_program(seed):
    rng = np.random.default_rng(seed)
    groups = 2 + seed % 3
    history, target = histories(rng, 30, groups, 8), rng.dirichlet(np.full(groups, 5))
    weights = rng.integers(1, 5, 30)
    gap = history.mean(axis=0) - target
    g = gap / np.linalg.norm(gap)
    limits = [min(p[j] / g[j] if g[j] > 0 else (p[j] - 1) / g[j] for j in range(groups)) for p in history]
    program = linprog(weights, A_eq=np.tile(g[:, None], 30), b_eq=30 * gap, bounds=[(0, x) for x in limits])
    if not program.success:
        with pytest.raises(InputError, match=r"infeasible.*'kl'"):
            personal_targets(history, target, solver="lp", user_weights=weights)
        return
    targets = personal_targets(history, target, solver="lp", user_weights=weights)
    assert_valid(targets, target)
    assert weights @ ((history - targets) @ g) == pytest.approx(program.fun)


@pytest.mark.parametrize(("solver", "groups"), [("kl", 2), ("kl", 5), ("lp", 2)])
@pytest.mark.parametrize("seed", range(4))
def test_a_user_with_traffic_counts_as_that_many_users_who_share_one_weight(solver, groups, seed):
    rng, options = np.random.default_rng(seed), SolverOptions(solver=solver)
    history, target = histories(rng, 40, groups, 3), rng.dirichlet(np.full(groups, 5))
    traffic = rng.integers(0, 5, 40)
    targets = solve_targets(history, target, None, options, traffic.astype(float))
    copies = np.repeat(np.arange(40), traffic)
    assert_valid(targets[copies], target)
    expected = solve_targets(history[copies], target, 1 / traffic[copies], options)
    held = history[copies] > 0  # which new group a user is dealt is arbitrary
    np.testing.assert_allclose(targets[copies][held], expected[held], atol=1e-7)
    np.testing.assert_array_equal(targets[traffic == 0], history[traffic == 0])


def test_lp_chunks_are_seeded_and_each_meets_the_target():
    history = histories(np.random.default_rng(0), 101, 2, 8)
    first, again, other = (
        personal_targets(history, [0.5, 0.5], solver="lp", chunk_size=20, seed=seed) for seed in (1, 1, 2)
    )
    assert_valid(first, [0.5, 0.5])
    assert np.array_equal(first, again) and not np.allclose(first, other)
    np.testing.assert_allclose(personal_targets(history, [0.5, 0.5], solver="lp", chunk_size=1), 0.5)
    with pytest.raises(InputError, match="`lp` only"):
        personal_targets(history, [0.5, 0.5], chunk_size=20)


def test_kl_deals_a_left_over_to_one_group_so_that_a_list_can_show_it():
    # Everyone has only seen group 0, and must give 0.3 to thirty other groups.
    history, target = np.eye(31)[[0] * 600], np.array([0.7] + [0.01] * 30)
    targets = personal_targets(history, target)
    assert_valid(targets, target)
    np.testing.assert_allclose(targets[:, 0], 0.7)
    assert np.count_nonzero(targets[:, 1:] > 1e-6, axis=1).mean() < 1.1
    scores = np.random.default_rng(0).normal(size=(600, 310)) + np.arange(310) % 31 / 10
    assert np.abs(rerank(scores, np.arange(310) % 31, history, target).exposure - target)[1:].max() < 0.003
