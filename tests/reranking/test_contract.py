"""What every registered item-side reranker must do."""

import json
from dataclasses import replace

import numba
import numpy as np
import pytest
from scipy.sparse import csr_array

from recbole_fair import parallel
from recbole_fair.core.rules import Bounds
from recbole_fair.core.scores import DenseScores, SparseScores
from recbole_fair.errors import InputError
from recbole_fair.reranking.problem import rerankers
from recbole_fair.reranking.solving import solve
from tests.reranking import oracles
from tests.reranking.cases import BUMPY, Batched, make_case

METHODS = [name for name, reranker in rerankers.items() if not reranker.needs_advantaged]
FOLLOWERS = [name for name in METHODS if rerankers[name].follows_target]
every_method = pytest.mark.parametrize("method", METHODS)


def assert_sound(case, out, k, weights=None, traffic=None):
    assert out.items.shape == out.scores.shape == (len(case.scores), k)
    for row, items, scores in zip(case.scores, out.items, out.scores, strict=True):
        order = oracles.ranking(row)
        length = min(k, len(order))
        shown = items[:length].tolist()
        assert len(set(shown)) == length and set(shown) <= set(order)
        assert (items[length:] == -1).all() and (scores[length:] == -np.inf).all()
        np.testing.assert_array_equal(scores[:length], row[shown])
        # Within a group: score order, ties to the lower index. FairRec rations single items instead.
        if case.member.sum(axis=1).max() == 1 and "copies" not in out.details:
            for member in case.member.T:
                taken = [item for item in shown if member[item]]
                assert sorted(taken, key=order.index) == [i for i in order if member[i]][: len(taken)]
    weights = oracles.log_weights(k) if weights is None else weights
    np.testing.assert_allclose(out.exposure, oracles.exposure(out.items, case.split, weights, traffic))
    if out.target_met is not None:
        tolerance = np.minimum(0.01, case.target / 10) + 1e-9
        assert out.target_met == (np.abs(out.exposure - case.target) <= tolerance).all()
    json.dumps(out.details, allow_nan=False)


@every_method
@pytest.mark.parametrize("seed", range(10))
def test_lists_are_sound_with_ties_short_rows_and_missing_histories(method, seed):
    rng = np.random.default_rng(seed)
    groups, k = rng.choice([2, 3, 7]), rng.choice([1, 4, 10, 15])
    case = make_case(seed, users=20, items=rng.choice([8, 50]), groups=groups, awkward=True)
    case.target = rng.dirichlet(np.ones(groups))
    assert_sound(case, case.rerank(method, k), k)


@every_method
def test_the_same_input_gives_the_same_output_and_is_left_unchanged(method):
    case, untouched = make_case(groups=3, awkward=True), make_case(groups=3, awkward=True)
    first, second = case.rerank(method), case.rerank(method)
    np.testing.assert_array_equal(first.items, second.items)
    assert first.details == second.details
    np.testing.assert_equal(vars(case), vars(untouched))


@every_method
@pytest.mark.parametrize("batch_size", [1, 7])
def test_batch_size_and_the_order_of_columns_do_not_matter(method, batch_size):
    case = make_case(groups=3, awkward=True)
    items = np.random.default_rng(0).permuted(np.indices(case.scores.shape)[1], axis=1)
    scores = Batched(np.take_along_axis(case.scores, items, axis=1), batch_size, items)
    out = case.solve(method, split=case.scored(scores))
    np.testing.assert_array_equal(out.items, case.rerank(method).items)


@every_method
def test_a_table_of_candidates_gives_the_lists_of_its_matrix(method, monkeypatch):
    monkeypatch.setattr("recbole_fair.core.scores.BATCH_CELLS", 300)
    case = make_case(groups=3, awkward=True)
    cells = np.nonzero(case.scores > -np.inf)
    table = SparseScores(csr_array((case.scores[cells], cells), shape=case.scores.shape))
    out = case.solve(method, split=case.scored(table))
    np.testing.assert_array_equal(out.items, case.rerank(method).items)


@every_method
def test_a_column_that_is_no_item_changes_nothing(method):
    case = make_case(groups=3, awkward=True)
    policy, groups = case.policy(), case.policy().groups.padded(1)
    policy = replace(policy, groups=groups).with_target(replace(policy.target, grouping=groups))
    scores = DenseScores(np.pad(case.scores, ((0, 0), (1, 0)), constant_values=-np.inf))
    out = solve(method, rerankers[method].options(), policy, case.scored(scores))
    expected = case.rerank(method)
    if out.gap is None:
        np.testing.assert_array_equal(np.maximum(out.items - 1, -1), expected.items)
    else:  # a search may end on other lists that are as good
        assert out.target_met and not (out.items == 0).any()
        assert out.details["score"] == pytest.approx(expected.details["score"], rel=1e-3)


@every_method
def test_lists_are_sound_under_traffic_and_attention_that_does_not_fall(method):
    case, traffic = make_case(groups=3, awkward=True), np.arange(40.0) % 7
    assert_sound(case, case.rerank(method, traffic=traffic, weighting=BUMPY), 10, np.array(BUMPY), traffic)


@every_method
def test_equal_traffic_is_no_traffic(method):
    case = make_case(groups=3)
    np.testing.assert_array_equal(
        case.rerank(method, traffic=np.full(40, 8)).items, case.rerank(method).items
    )


@pytest.mark.parametrize("method", sorted(set(METHODS) - set(FOLLOWERS)))
@pytest.mark.parametrize("groups", [2, 43])
def test_a_method_that_promises_no_target_takes_bounds_or_none(method, groups):
    case = make_case(items=130, groups=groups, awkward=True)
    for case.target in (None, Bounds(np.zeros(groups), np.full(groups, 1.1 / groups))):
        assert_sound(case, case.rerank(method), 10)


@pytest.mark.parametrize("method", [name for name in METHODS if rerankers[name].knob])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_knob_runs_from_the_models_own_lists_to_quite_others(method, scale):
    case, knob = make_case(users=100, skew=1.5), rerankers[method].knob
    case.scores *= scale
    plain = case.rerank("none")
    first, *between, last = (case.rerank(method, **{knob.option: value}) for value in knob.values)
    np.testing.assert_array_equal(first.items, plain.items)
    moves = [plain.exposure[0] - out.exposure[0] for out in (*between, last)]
    assert moves[-1] > 0.25 and any(0.2 < move / moves[-1] < 0.8 for move in moves)


@every_method
def test_threads_do_not_matter(method, monkeypatch):
    case = make_case(awkward=True)
    alone = case.rerank(method)
    monkeypatch.setattr(parallel, "BLOCK_COST", 1100)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    np.testing.assert_array_equal(case.rerank(method).items, alone.items)


@every_method
def test_all_scores_tied(method):
    case = make_case()
    case.scores[:] = 1
    assert_sound(case, case.rerank(method), 10)


@every_method
def test_one_user_one_group(method):
    case = make_case(users=1, groups=1)
    out = case.rerank(method)
    assert out.items[0].tolist() == oracles.ranking(case.scores[0])[:10] and out.target_met is not False


@every_method
def test_nobody_has_a_history(method):
    case = make_case()
    case.history[:] = 0
    out = case.rerank(method)
    assert_sound(case, out, 10)
    assert np.isnan(out.c_kl)


@every_method
def test_nothing_may_be_shown(method):
    case = make_case()
    case.scores[:] = -np.inf
    out = case.rerank(method)
    assert (out.items == -1).all() and not out.target_met


@every_method
def test_a_mask_far_down_a_ranking_is_never_shown(method):
    case = make_case(users=60)
    case.scores[0, :4], case.scores[1:, :4] = -5, -1e9
    assert case.rerank(method).items[1:].min() >= 4


@every_method
def test_nan_scores_are_refused(method):
    case = make_case()
    case.scores[5, 7] = np.nan
    with pytest.raises(InputError, match="row 5, column 7"):
        case.rerank(method)


@every_method
def test_overlapping_groups_work_or_are_refused(method):
    case = make_case(groups=4, overlapping=True, awkward=True)
    if rerankers[method].takes_overlapping_groups:
        assert_sound(case, case.rerank(method), 10)
    else:
        with pytest.raises(InputError, match="`contains`"):
            case.rerank(method)


@pytest.mark.parametrize("method", FOLLOWERS)
class TestTargets:
    def test_a_reachable_target_is_met(self, method):
        case = make_case(users=200)
        assert case.rerank("none").exposure[0] > 0.6
        assert case.rerank(method).target_met

    def test_it_aims_at_the_exposure_weighted_by_traffic(self, method):
        case, traffic = make_case(users=300, skew=0), np.tile([10.0, 1, 0], 100)
        # The frequent visitors lean one way and the others the other, so the plain mean is far off.
        lean = np.where(traffic > 1, 1, -1)
        case.scores += 0.7 * lean[:, None] * case.member[:, 0]
        case.history = 0.5 + 0.3 * np.outer(lean, [1, -1])
        aimed, blind = case.rerank(method, traffic=traffic), case.rerank(method)
        assert aimed.exposure[0] == pytest.approx(0.5, abs=0.012)  # regexp's lists come no nearer
        assert oracles.exposure(blind.items, case.split, oracles.log_weights(10), traffic)[0] > 0.515

    def test_the_target_is_met_under_attention_that_does_not_fall(self, method):
        assert make_case(users=200).rerank(method, weighting=BUMPY).target_met

    def test_a_share_of_zero_gets_next_to_nothing(self, method):
        case = make_case(users=200, groups=3)
        case.target = np.array([0, 0.5, 0.5])
        out = case.rerank(method)
        assert_sound(case, out, 10)
        assert out.exposure[0] < 0.001  # tfrom fills its gaps from any group

    @pytest.mark.parametrize("size", [0, 2])
    def test_a_group_too_small_for_its_share_is_flagged(self, method, size, caplog):
        case = make_case()
        case.member = np.eye(2)[(np.arange(60) < size).astype(int)]
        out = case.rerank(method)
        assert_sound(case, out, 10)
        assert out.target_met is False and "missed the target" in caplog.text

    def test_bounds_work_or_are_refused(self, method):
        case = make_case(users=200)
        case.target = Bounds([0, 0.5], [1, 1])
        if rerankers[method].takes_bounds:
            assert case.rerank(method).exposure[1] > 0.49
        else:
            with pytest.raises(InputError, match="'optimal'"):
                case.rerank(method)
