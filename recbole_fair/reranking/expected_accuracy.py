"""The accuracy that lists are expected to have, on which a user's loss is measured.

The labels are not known when lists are made. So an item counts by its chance of a hit, or else by its score.
"""

import numpy as np

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.core.slots import ListAccuracy
from recbole_fair.errors import InputError, option
from recbole_fair.reranking.hit_chance import HitChance
from recbole_fair.reranking.problem import Candidates


def check_measurable(policy: Policy, chance: HitChance | None, signed: bool) -> None:
    """Refuse a rule on users' loss if there is no `chance` of a hit and the scores are `signed`."""
    if policy.loss_rules and chance is None and signed:
        raise InputError(
            f"“{policy.loss_rules[0].label}” needs a measure of accuracy, and some scores are negative, so a "
            f"share of them means nothing. Give {option('validation')} with at least 50 hits and keep the "
            "aim `hits`, or give scores that are not negative, such as probabilities."
        )


def expected_accuracy(
    candidates: Candidates,
    columns: np.ndarray,
    best: Candidates | None,
    chance: HitChance | None,
    audience: Audience,
    weights: np.ndarray,
) -> ListAccuracy:
    """What some lists are expected to give, and what the model's own would.

    Args:
        candidates: what the lists were made from.
        columns: the lists, as rows × K indices into the candidates, with -1 for an empty rank.
        best: each row's ten best items, which `chance` reads; None if the candidates hold them.
        chance: the map from scores to expected hits; None to go by the scores.
        audience: whom the lists are for.
        weights: the attention at each of the K ranks.
    """
    values = candidates.scores
    if chance is not None:
        if best is not None:
            held = (best.items[:, :, None] == candidates.items[:, None, : best.items.shape[1]]).any(axis=2)
            values = np.hstack([values, np.where(held, -np.inf, best.scores)])
        values = chance.of(values, audience.history_length)

    def accuracy(columns: np.ndarray) -> np.ndarray:
        return np.where(columns == NO_ITEM, 0, np.take_along_axis(values, columns, axis=1)) @ weights

    own = np.where(candidates.items[:, : len(weights)] == NO_ITEM, NO_ITEM, np.arange(len(weights)))
    return ListAccuracy(audience.user_numbers, accuracy(own), accuracy(columns))
