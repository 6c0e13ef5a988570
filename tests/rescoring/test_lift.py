"""`lift` on arrays. Users walk along a ring of items, and the model knows only roughly where they are."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from scipy.special import expit, softmax

from recbole_fair.core.exposure import Membership
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.histories import Histories
from recbole_fair.core.scores import Batch, DenseScores, SparseScores
from recbole_fair.core.users_and_items import Events, UsersAndItems
from recbole_fair.errors import InputError
from recbole_fair.rescoring.lift import LiftOptions, lift
from recbole_fair.rescoring.rescorer import RescoringContext, ValidationLists
from recbole_fair.sharing import chances
from recbole_fair.sparse import pairs_matrix

N_USERS, N_ITEMS = 600, 200
USERS = np.arange(N_USERS)
_rng = np.random.default_rng(0)
HOMES = _rng.integers(N_ITEMS, size=(N_USERS, 1))
WALKS = (HOMES + _rng.random((N_USERS, 16)).argsort()[:, :7] - 8) % N_ITEMS
EVENTS = Events(USERS.repeat(5), WALKS[:, :5].ravel(), np.tile([0, 1, 1, 1, 2], N_USERS))
HISTORY = pairs_matrix(EVENTS.users, EVENTS.items, (N_USERS, N_ITEMS)).astype(np.float32)
HISTORIES = Histories.of_users(EVENTS, N_USERS)
VALID, TEST = pairs_matrix(USERS, WALKS[:, 5], HISTORY.shape), WALKS[:, 6]
RAW = np.cos((np.arange(N_ITEMS) - HOMES) * 2 * np.pi / N_ITEMS) + _rng.normal(0, 0.5, HISTORY.shape)
GROUPINGS = (
    Grouping("gender", ("M", "not M"), Membership.from_labels(USERS % 2, 2), advantaged=0),
    Grouping("age", ("18", "25", "a, b"), Membership.from_labels(USERS % 3, 3)),
)


@pytest.fixture(autouse=True, scope="module")
def equal_examples_train_once():
    """The network does not see the scores, and most of these tests change nothing else."""
    train, networks = chances._train_network, {}

    def once(examples, labels, *rest):
        key = examples.tobytes(), labels.tobytes()
        if key not in networks:
            networks[key] = train(examples, labels, *rest)
        return networks[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chances, "_train_network", once)
        yield


def hidden(scores):
    return np.where(HISTORY.toarray() > 0, -np.inf, scores).astype(scores.dtype)


SCORES = hidden(RAW)


def context(scores=SCORES, events=EVENTS, relevant=VALID, history=HISTORY):
    known = UsersAndItems(None, None, history, None, None, lambda: events)
    source = DenseScores(scores) if isinstance(scores, np.ndarray | torch.Tensor) else scores
    return RescoringContext(known, GROUPINGS, ValidationLists(source, USERS, relevant, HISTORIES), seed=0)


def batch(scores, rows=USERS, items=None):
    return Batch(rows, scores, items, HISTORIES.take(rows))


def lifted(scores=SCORES, groups=None, **changes):
    return lift(context(scores, **changes), LiftOptions(groups=groups)).apply(batch(scores), USERS)


def hit_rate(scores):
    return (np.argsort(-scores, axis=1)[:, :10] == TEST[:, None]).any(axis=1).mean()


@pytest.fixture(scope="module")
def plain():
    return lifted()


def test_it_finds_more_unseen_hits_and_shows_nothing_that_was_hidden(plain):
    assert hit_rate(plain) > 3 * hit_rate(SCORES) > 0
    assert np.array_equal(np.isneginf(plain), np.isneginf(SCORES))
    assert np.array_equal(SCORES, hidden(RAW))
    assert hit_rate(lifted(events=replace(EVENTS, times=None))) > 3 * hit_rate(SCORES)


def test_it_leaves_a_perfect_model_perfect():
    knowing = SCORES + 10 * (VALID.toarray() | (np.arange(N_ITEMS) == TEST[:, None]))
    assert hit_rate(lifted(knowing)) == 1


@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e4, -3e4), (1, 1e6)])
def test_scores_keep_the_models_units(plain, factor, shift):
    shown = np.isfinite(SCORES)
    assert ((lifted(SCORES * factor + shift) - shift) / factor)[shown] == pytest.approx(
        plain[shown], abs=0.02
    )
    assert 0.5 < plain[shown].std() / SCORES[shown].std() < 2


@pytest.mark.parametrize(
    ("squash", "scale"),
    [
        (lambda x: softmax(4 * x, axis=1), "log odds"),
        (lambda x: expit(3 * x + 4), "log odds"),
        (lambda x: np.exp(4 * x), "log"),
    ],
)
def test_probabilities_and_counts_are_read_as_logits(squash, scale):
    informed = RAW + VALID.toarray() + (np.arange(N_ITEMS) == TEST[:, None])
    scores = hidden(squash(informed))
    rescoring = lift(context(scores), LiftOptions())
    assert rescoring.details["scale"] == scale
    blended = rescoring.apply(batch(scores), USERS)
    assert hit_rate(blended) == pytest.approx(hit_rate(lifted(hidden(informed))), abs=0.02)
    assert np.array_equal(np.isneginf(blended), np.isneginf(scores))


def test_a_model_that_says_nothing_is_carried_by_the_evidence():
    assert hit_rate(lifted(hidden(np.zeros_like(RAW)))) > 3 * hit_rate(SCORES)


def test_a_finite_mask_stays_a_mask(plain):
    blended = lifted(np.where(np.isinf(SCORES), -1e9, SCORES))
    assert np.where(blended == -1e9, -np.inf, blended) == pytest.approx(plain, abs=0.02)


def test_a_pinned_item_stays_first_and_the_model_still_counts():
    good = hidden(RAW + 1.5 * (np.arange(N_ITEMS) == TEST[:, None]) + 1.5 * VALID.toarray())
    good[:, 0] += 1e6
    found = lifted(good)
    assert np.array_equal(found.argmax(axis=1) == 0, good[:, 0] > 0)
    assert hit_rate(found) >= hit_rate(good) > 0.99


def test_tensors_candidates_and_batches_get_the_same_scores(plain):
    rescoring, rng = lift(context(), LiftOptions()), np.random.default_rng(1)
    rows = rng.permutation(N_USERS)[:50]
    tensor = rescoring.apply(batch(torch.tensor(SCORES[rows], dtype=torch.float32), rows), rows)
    assert tensor.dtype == torch.float32
    assert tensor.numpy() == pytest.approx(plain[rows], abs=1e-4)

    items = rng.random((50, N_ITEMS)).argsort()[:, :30]
    items[::2, 20:] = -1

    def given(scores):
        return np.where(items >= 0, scores[rows[:, None], items], -np.inf)

    assert rescoring.apply(batch(given(SCORES), rows, items), rows) == pytest.approx(given(plain), abs=1e-4)


def test_it_is_fitted_on_given_candidates_too():
    kept = np.isfinite(SCORES) & (np.random.default_rng(0).random(SCORES.shape) < USERS[:, None] / N_USERS)
    source = SparseScores(csr_array(np.where(kept, SCORES, 0)))
    wider = csr_array(np.hstack([VALID.toarray(), np.eye(N_USERS, 3, dtype=bool)]))  # ids that are no item
    rescoring = lift(context(source, relevant=wider), LiftOptions())
    assert hit_rate(rescoring.apply(batch(SCORES), USERS)) > 3 * hit_rate(SCORES)


@pytest.mark.parametrize(
    ("groups", "wanted"),
    [
        ("disadvantaged", USERS % 2 == 1),
        ("M", USERS % 2 == 0),
        (25, USERS % 3 == 1),
        ("18, not M", (USERS % 3 == 0) | (USERS % 2 == 1)),
        ("a, b", USERS % 3 == 2),
    ],
)
def test_users_outside_the_named_groups_keep_their_exact_scores(plain, groups, wanted):
    assert np.array_equal(lifted(groups=groups), np.where(wanted[:, None], plain, SCORES))


def test_a_few_hits_barely_move_it_from_the_models_order():
    few = csr_array(VALID.toarray() & (USERS[:, None] < 2))
    shown = np.isfinite(SCORES)
    assert np.corrcoef(lifted(relevant=few)[shown], SCORES[shown])[0, 1] > 0.8


def test_it_learns_whether_users_return_to_their_items():
    def own_items_shown(relevant):
        best = np.argsort(-lifted(RAW, relevant=relevant), axis=1)[:, :3]
        return np.take_along_axis(HISTORY.toarray(), best, axis=1).mean()

    assert own_items_shown(VALID) < 0.05 < 0.95 < own_items_shown(pairs_matrix(USERS, WALKS[:, 0], RAW.shape))


@pytest.mark.parametrize(
    ("given", "groups", "message"),
    [
        (replace(context(), validation=None), None, "validation data, and there is none"),
        (context(relevant=csr_array(VALID.shape)), None, "validation data, and there is none"),
        (context(np.where(VALID.toarray(), -np.inf, SCORES)), None, "nothing to learn from"),
        (context(history=csr_array(VALID.shape)), None, "no history"),
        (context(), "M, disadvantage", "no user group 'disadvantage'. Did you mean 'disadvantaged'"),
    ],
)
def test_refusals(given, groups, message):
    with pytest.raises(InputError, match=message):
        lift(given, LiftOptions(groups=groups))


def test_a_model_that_misleads_is_left_out_of_the_fit():
    misleading, silent = (
        lift(context(hidden(scores)), LiftOptions()) for scores in (RAW - 3 * VALID.toarray(), 0 * RAW)
    )
    assert misleading.details["weights"]["score"] == 0
    found, expected = (hit_rate(one.apply(batch(SCORES), USERS)) for one in (misleading, silent))
    assert found == pytest.approx(expected, abs=0.03)
