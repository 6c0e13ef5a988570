"""The kernels that inline exposure and KL agree with the definitions.

The list solvers are held to `kl_divergence` in `test_optimal_lists.py`.
"""

import itertools

import numpy as np
import pytest

from recbole_fair.core.exposure import KL_FLOOR, NO_ITEM, Membership, rank_weights
from recbole_fair.reranking.methods.optimal import two_groups
from recbole_fair.reranking.methods.optimal.task import OptimalTask
from recbole_fair.reranking.methods.plain import plain_columns
from recbole_fair.reranking.queues import Queues
from recbole_fair.reranking.tuning import Tuner
from tests.definitions import kl_divergence, list_exposure, mean_exposure
from tests.reranking.cases import make_case

K = 5


@pytest.fixture(params=[False, True], ids=["one group each", "overlapping"])
def problem(request):
    """Has short and empty lists, users without a history, and interests that a list misses."""
    case = make_case(users=12, groups=4, overlapping=request.param, awkward=True)
    return case.problem("optimal", K)


def served(problem):
    return np.flatnonzero(problem.candidates.items[:, 0] != NO_ITEM)


def by_definition(problem, columns, rows=slice(None)):
    """Each list's exposure, then its KL, which counts 0 where it is undefined."""
    items = np.take_along_axis(problem.candidates.items[rows], columns, axis=1)
    exposure = list_exposure(
        np.where(columns == NO_ITEM, NO_ITEM, items), problem.membership, problem.weights
    )
    return np.column_stack([exposure, np.nan_to_num(kl_divergence(problem.history[rows], exposure))])


def test_the_tuner_measures_the_exposure(problem):
    columns = plain_columns(problem)
    trial = Tuner(problem, Queues.of(problem), lambda _: columns).attempt(None)
    expected = mean_exposure(by_definition(problem, columns)[:, :-1])
    assert trial.error + problem.target == pytest.approx(expected, abs=1e-12)


def test_optimal_describes_a_list_by_its_exposure_and_kl(problem):
    limits = OptimalTask(problem, problem.candidates).limits([problem.policy.target])
    lists = limits.maker.top_lists()
    expected = by_definition(problem, lists.columns, served(problem))
    assert limits.totals(lists).by_row[limits.slices[0]] == pytest.approx(
        expected[:, :-1].mean(axis=0), abs=1e-12
    )
    assert lists.kl == pytest.approx(expected[:, -1], abs=1e-12)


@pytest.mark.parametrize("length", [1, 5, 6, 10])
def test_the_table_for_two_groups_holds_the_floored_exposure(length):
    weights = rank_weights(10)
    patterns = np.array(list(itertools.product([0, 1], repeat=length)))
    expected = list_exposure(patterns, Membership.from_labels(np.arange(2), 2), weights)
    heads, tails = (
        bits @ 2 ** np.arange(bits.shape[1])
        for bits in np.hsplit(patterns, [max(length - two_groups.HALF, 0)])
    )
    logs = two_groups.pattern_logs(tuple(weights))[length][:, heads, tails]
    assert np.exp(logs.T) == pytest.approx(np.maximum(expected, KL_FLOOR), abs=1e-12)
