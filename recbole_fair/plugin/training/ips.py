"""Inverse propensity scoring (Saito et al. 2020): a rarely chosen item's interactions count for more."""

from typing import Literal

import numpy as np
from pydantic import Field

from recbole_fair.plugin.training.item_weights import by_item, weighted_loss
from recbole_fair.plugin.training.methods import Need, Recipe, TrainingContext, register_training_method
from recbole_fair.registry import Knob, Options


class IpsOptions(Options):
    """The options of `ips`."""

    power: float = Field(0.5, ge=0, le=10, description="β: the propensity is (count / largest count)^β.")
    by: Literal["item", "group"] = Field("item", description="Count the interactions of each item or group.")
    floor: float = Field(0.01, gt=0, le=1, description="The least propensity, which bounds the weights.")


def inverse_propensities(options: IpsOptions, context: TrainingContext) -> np.ndarray:
    """Each item's weight under `options`, from its interactions in `context`. The shape is (items,)."""
    counts = context.liked.sum(axis=0, dtype=float)
    if options.by == "group":
        membership = context.require_item_groups().membership
        counts = by_item(membership.totals(counts, split=True), membership)
    return 1 / np.maximum((counts / max(counts.max(), 1)) ** options.power, options.floor)


@register_training_method(
    "ips",
    options=IpsOptions,
    needs=[Need.ITEMS],
    reads=["item_groups"],
    knob=Knob("power", (0, 0.25, 0.5, 0.75, 1)),
)
def ips(options: IpsOptions, context: TrainingContext) -> Recipe:
    """Weigh each interaction's loss by the inverse of its item's propensity."""
    weights, random = inverse_propensities(options, context), np.random.default_rng(context.seed)
    return Recipe(objective=lambda step: weighted_loss(step, weights, random))
