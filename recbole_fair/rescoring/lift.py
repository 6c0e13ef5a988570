"""`lift`: blends a model's scores with what similar users did, by weights that validation data chooses."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from recbole_fair.core.grouping import Grouping
from recbole_fair.core.scores import Batch
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError, suggest
from recbole_fair.parallel import map_blocks
from recbole_fair.registry import Options
from recbole_fair.rescoring.questions import ask
from recbole_fair.rescoring.scales import possible_scales, set_by_hand
from recbole_fair.rescoring.stage import Rescoring, RescoringContext, register_rescorer
from recbole_fair.sharing.evidence import gather_evidence
from recbole_fair.sharing.history import as_binary
from recbole_fair.sharing.judge import fit_judge
from recbole_fair.sparse import pairs_matrix


class LiftOptions(Options):
    groups: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        description="The user groups to lift, by name and with commas between them. By default, all users.",
    )


def lifted_users(known: UsersAndItems, groupings: tuple[Grouping, ...], options: LiftOptions) -> np.ndarray:
    """A mask. A name that several groupings have means the first one's group."""
    if not known.counts.nnz:
        raise InputError("lift draws on what similar users did, and there is no history. Give --history.")
    if options.groups is None:
        return np.ones(known.counts.shape[0], bool)
    masks: dict[str, np.ndarray] = {}
    for grouping in reversed(groupings):
        if grouping.advantaged is not None:
            advantaged = grouping.membership.contains(grouping.advantaged)
            masks |= {"advantaged": advantaged, "disadvantaged": ~advantaged}
        masks |= {name: grouping.membership.contains(group) for group, name in enumerate(grouping.names)}
    names = [options.groups] if options.groups in masks else list(map(str.strip, options.groups.split(",")))
    for name in names:
        if name not in masks:
            raise InputError(f"fair.lift.groups: there is no user group '{name}'. {suggest(name, masks)}")
    return np.any([masks[name] for name in names], axis=0)


@register_rescorer("lift", options=LiftOptions, needs_validation=True, check=lifted_users, tier=2)
def lift(context: RescoringContext, options: LiftOptions) -> Rescoring:
    known, validation = context.known, context.validation
    if validation is None or not validation.relevant.count_nonzero():
        raise InputError("lift fits its weights on validation data, and there is none. Hold some out.")
    lifted = lifted_users(known, context.groupings, options)

    events = known.events()
    liked = as_binary(pairs_matrix(events.users, events.items, known.counts.shape))
    evidence = gather_evidence(liked, as_binary(known.history), events)
    questions = ask(validation, evidence, context.seed)
    if not len(questions.users):
        raise InputError(
            "lift has nothing to learn from: no validation item is among its user's leading candidates. "
            "Give more validation data, with its items in the scores and not in the history."
        )

    given = questions.scores
    assert given is not None
    scales = possible_scales(given[questions.items >= 0])
    fits = [fit_judge(evidence, replace(questions, scores=scale(given))) for scale in scales]
    scale, judge = min(zip(scales, fits, strict=True), key=lambda pair: pair[1].loss)

    # Rerankers compare scores across users and with penalties, so they keep the model's level and spread.
    centre = _level(scale(given))
    logits = judge.logits(evidence, questions.users, questions.items, scale(given) - centre)
    stretch = _spread(given) / _spread(logits)
    judge, level = replace(judge, weights=judge.weights * stretch), _level(given) - _level(logits) * stretch

    def apply(batch: Batch, users: np.ndarray) -> Any:
        scores = batch.on_host()
        blended = np.empty_like(scores, order="C")

        def blend(rows: slice) -> None:
            items = None if batch.items is None else batch.items[rows]
            logits = judge.logits(evidence, users[rows], items, scale(scores[rows]) - centre)
            np.add(logits, level, out=blended[rows])

        map_blocks(blend, len(scores), scores.shape[1] // 2)
        np.copyto(blended, scores, where=set_by_hand(scores))
        blended[~lifted[users]] = scores[~lifted[users]]
        return blended if isinstance(batch.scores, np.ndarray) else batch.scores.new_tensor(blended)

    details = {"scale": scale.name, "lists": len(questions.users), "weights": judge.described(evidence)}
    return Rescoring(apply, details)


def _level(scores: np.ndarray) -> float:
    return float(scores.mean(dtype=float, where=np.isfinite(scores)))


def _spread(scores: np.ndarray) -> float:
    """The usual standard deviation of a list's finite scores, or 1 if they are all the same."""
    return float(np.sqrt(np.var(scores, axis=1, dtype=float, where=np.isfinite(scores)).mean())) or 1.0
