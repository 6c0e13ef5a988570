"""The rescorer `lift`: it blends a model's scores with what each user's history says of the candidates."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import Field

from recbole_fair.core.grouping import Grouping
from recbole_fair.core.histories import Histories
from recbole_fair.core.scores import Batch
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError, option, suggest
from recbole_fair.parallel import map_blocks
from recbole_fair.registry import Options
from recbole_fair.rescoring.blend import Blend
from recbole_fair.rescoring.lift_model import LiftModel
from recbole_fair.rescoring.rescorer import Rescoring, RescoringContext, register_rescorer
from recbole_fair.sharing.chances import ItemChances

LIST_COST = 50_000  # simple operations to read one history, beside those for each candidate


class LiftOptions(Options):
    """`fair.lift`."""

    groups: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        description="The user groups to lift, by name and with commas between them. By default, all users.",
    )
    candidates: int = Field(
        default=0,
        ge=0,
        le=1000,
        description="For a table of scores: how many items it adds to each user's candidates.",
    )


@dataclass(frozen=True, eq=False)
class FittedLift:
    """`lift` as a run has fitted it.

    Attributes:
        model: Gives the lifted scores.
        known: The users and items that the numbers stand for.
        groups: The groups to lift, each as a grouping and the numbers of its groups. Empty for everybody.
        lifted: (users,) true for each user in those groups.
    """

    model: LiftModel
    known: UsersAndItems
    groups: list[tuple[Grouping, list[int]]]
    lifted: np.ndarray

    def apply(self, batch: Batch, users: np.ndarray) -> Any:
        """The lifted scores of `batch`, whose rows are for `users`. A whole batch if it adds candidates."""
        model, histories = self.model, batch.histories
        assert histories is not None
        items, scores, unlifted = batch.items, batch.on_host(), ~self.lifted[users]
        n_given = scores.shape[1]
        if items is not None and model.n_added:
            items, scores = model.add_candidates(histories, items, scores, batch.hidden)
            scores[unlifted, n_given:] = -np.inf
        lifted = np.empty(scores.shape, scores.dtype)

        def fill(rows: slice) -> None:
            own_items = None if items is None else items[rows]
            lifted[rows] = model.rescore(histories.take(rows), own_items, scores[rows], n_given)

        map_blocks(fill, len(scores), LIST_COST + scores.shape[1])
        lifted[unlifted] = scores[unlifted]
        if scores.shape[1] > n_given:
            return replace(batch, items=items, scores=lifted)
        return lifted if isinstance(batch.scores, np.ndarray) else batch.scores.new_tensor(lifted)


def named_groups(
    known: UsersAndItems, groupings: tuple[Grouping, ...], options: LiftOptions
) -> list[tuple[Grouping, list[int]]]:
    """The groups that `options` names, as `FittedLift.groups` has them. `known` must have a history.

    A name that several of the `groupings` have means the first one's group.
    """
    if not known.counts.nnz:
        raise InputError(
            f"lift learns from what users did, and there is no history. Give {option('history')}."
        )
    if options.groups is None:
        return []
    groups: dict[str, tuple[Grouping, list[int]]] = {}
    for grouping in reversed(groupings):
        if grouping.advantaged is not None:
            others = [group for group in range(len(grouping.names)) if group != grouping.advantaged]
            groups |= {"advantaged": (grouping, [grouping.advantaged]), "disadvantaged": (grouping, others)}
        groups |= {name: (grouping, [group]) for group, name in enumerate(grouping.names)}
    names = [options.groups] if options.groups in groups else list(map(str.strip, options.groups.split(",")))
    for name in names:
        if name not in groups:
            raise InputError(f"fair.lift.groups: there is no user group '{name}'. {suggest(name, groups)}")
    return [groups[name] for name in names]


def fit_lift(context: RescoringContext, options: LiftOptions) -> tuple[FittedLift, dict[str, Any]]:
    """`lift` for `context` under `options`, and what was fitted as plain JSON values.

    Without validation data it predicts the next item where there are times, and gives a model's score no say.
    """
    known, validation = context.known, context.validation
    groups = named_groups(known, context.groupings, options)
    n_users, n_items = known.counts.shape
    events = known.events()
    timed = events.times is not None
    next_item = timed and (validation is None or validation.in_future)
    # Users who appear only in held-out data are numbered last. Counting them would change the random draws.
    histories = Histories.of_users(events, int(events.users.max(initial=0)) + 1)
    held_out = None if validation is None else (validation.histories, validation.relevant)
    chances = ItemChances.fit(
        histories, n_items, timed=timed, next_item=next_item, validation=held_out, seed=context.seed
    )
    model, n_lists = LiftModel(chances, Blend(), options.candidates), 0
    if validation is not None:
        model, n_lists = model.fitted_to(validation, context.seed)

    lifted = np.full(n_users, not groups)
    for grouping, numbers in groups:
        lifted |= np.isin(grouping.membership.labels, numbers)
    details = {
        "predicts": "the next item" if next_item else "any missing item",
        "lists": n_lists,
        "scale": model.blend.scale.name,
        "weights": model.blend.model_dump(exclude={"scale"}),
    }
    return FittedLift(model, known, groups, lifted), details


@register_rescorer("lift", options=LiftOptions, needs_validation=True, check=named_groups, tier=2)
def lift(context: RescoringContext, options: LiftOptions) -> Rescoring:
    """Blends the scores with what item–item tables say of the user's history."""
    if context.validation is None or not context.validation.relevant.count_nonzero():
        raise InputError("lift fits its weights on validation data, and there is none. Hold some out.")
    fitted, details = fit_lift(context, options)
    return Rescoring(fitted.apply, details, fitted)
