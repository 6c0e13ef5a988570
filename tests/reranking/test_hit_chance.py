"""The map from scores to hits, and `optimal`'s use of it."""

import json

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit

from recbole_fair.core.exposure import rank_weights
from recbole_fair.core.policy import Audience
from recbole_fair.core.rules import Bounds
from recbole_fair.core.scores import DenseScores
from recbole_fair.reranking.api import rerank
from recbole_fair.reranking.building import ScoredSplit
from recbole_fair.reranking.hit_chance import HitChance, poisson_fit, request_chances
from recbole_fair.reranking.problem import Wanted

RNG = np.random.default_rng(0)
GROUPS, HISTORY = np.arange(100) % 2, np.full((2000, 2), 0.5)
SCORES = RNG.normal(size=(2000, 100)) + RNG.normal(size=(2000, 1)) - GROUPS
CHANCES = expit(SCORES - 5)
HITS = RNG.random(SCORES.shape) < CHANCES


def fitted(scores, hits=HITS):
    split = ScoredSplit(DenseScores(scores), Audience(HISTORY), relevant=csr_array(hits))
    labelled = split.labelled(Wanted(30), 10)
    return HitChance.fit(labelled), labelled.candidates


def test_the_poisson_fit_finds_known_coefficients():
    features = np.column_stack([np.ones(20_000), RNG.normal(size=(20_000, 2))])
    counts = RNG.poisson(np.exp(features @ [-1, 0.5, -0.3]))
    assert poisson_fit(features, counts) == pytest.approx([-1, 0.5, -0.3], abs=0.04)


@pytest.mark.parametrize("change", [lambda s: s * 1e-9, lambda s: s * 1e6 - 1e3, np.exp, expit])
def test_the_scale_of_the_scores_does_not_matter(change):
    (plain, candidates), (other, changed) = fitted(SCORES), fitted(change(SCORES))
    chances = other.of(changed.scores, None).ravel(), plain.of(candidates.scores, None).ravel()
    assert np.corrcoef(*chances)[0, 1] > 0.97


def test_it_keeps_each_order_and_serves_a_request_from_json_with_short_rows():
    scores = SCORES.copy()
    scores[::5, 3:], scores[1] = -np.inf, -np.inf
    chance, candidates = fitted(scores)
    chances = chance.of(candidates.scores, None)
    assert np.all(chances[:, :-1] >= chances[:, 1:])
    assert np.array_equal(chances > 0, candidates.items >= 0)
    served = HitChance(**json.loads(json.dumps(chance.model_dump())))
    requested = request_chances(scores[2].astype(float), served.coefficients, np.nan)
    assert requested[candidates.items[2]] == pytest.approx(chances[2])


@pytest.mark.parametrize(
    ("scores", "hits"),
    [
        (SCORES, HITS & False),
        (SCORES, HITS & (np.arange(2000) < 9)[:, None]),
        (0 * SCORES, HITS),
        (-SCORES, HITS),
    ],
    ids=["no hits", "few hits", "tied scores", "scores that mislead"],
)
def test_there_is_no_map_where_the_data_cannot_tell(scores, hits):
    assert fitted(scores, hits)[0] is None


def test_aiming_at_hits_keeps_more_of_them():
    kept = {}
    for aim in ("hits", "score"):
        result = rerank(SCORES, GROUPS, HISTORY, [0.4, 0.6], "optimal", validation=(SCORES, HITS), aim=aim)
        assert result.feasible and result.details["aim"] == aim
        kept[aim] = np.take_along_axis(CHANCES, result.items, axis=1) @ rank_weights(10)
    assert kept["hits"].mean() > 1.01 * kept["score"].mean()


@pytest.mark.parametrize("validates", [False, True])
def test_a_pinned_item_leaves_the_other_ranks_alone(validates):
    lists = []
    for pin in (30, 1e3, 1e6):
        scores = np.where(np.arange(100) == 0, pin, SCORES)
        earlier = (scores, HITS) if validates else None
        result = rerank(scores, GROUPS, HISTORY, Bounds([0, 0.3], [1, 1]), "optimal", validation=earlier)
        assert result.feasible and np.all(result.items[:, 0] == 0)
        assert result.details["aim"] == ("hits" if validates else "score")
        lists.append(result.items)
    assert min(np.mean(lists[0] == other) for other in lists[1:]) > 0.99


def test_the_slope_follows_the_level_only_where_the_hits_show_it():
    rng = np.random.default_rng(1)
    taste, units = rng.normal(size=SCORES.shape), rng.uniform(0.4, 1.6, (len(SCORES), 1))
    hits = csr_array(rng.random(taste.shape) < np.exp(taste - 4))

    def expected_falls(scores, compares_users):
        """The map, and how far the chance falls from rank 1 to 30 for the users with low and high units."""
        labelled = ScoredSplit(DenseScores(scores), Audience(HISTORY), relevant=hits).labelled(Wanted(30), 10)
        chance = HitChance.fit(labelled, compares_users=compares_users)
        chances = chance.of(labelled.candidates.scores, None)
        assert np.all(np.diff(chances) <= 0)
        falls = np.log(chances[:, 0] / chances[:, -1])
        return chance, falls[units[:, 0] < 0.7].mean() / falls[units[:, 0] > 1.3].mean()

    # All users truly lose alike, so the ratio should be 1.
    scores = taste * units - 3
    assert expected_falls(scores, False)[1] < 0.5 < 0.7 < expected_falls(scores, True)[1] < 1.3
    assert expected_falls(taste, True)[0] == expected_falls(taste, False)[0]
