"""The popularity regulariser (Zhu et al. 2021): among liked items, scores should not follow popularity."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from recbole_fair.plugin.training.methods import Need, Recipe, TrainingContext, register_training_method
from recbole_fair.plugin.training.step import Step
from recbole_fair.registry import Knob, Options


class PopRegOptions(Options):
    """The options of `pop_reg`."""

    weight: float = Field(0.01, ge=0, description="λ, the weight of the squared correlation.")


@register_training_method(
    "pop_reg",
    options=PopRegOptions,
    needs=[Need.ITEMS],
    reads=[],
    knob=Knob("weight", (0, 0.003, 0.01, 0.03, 0.1, 0.3, 1)),
)
def pop_reg(options: PopRegOptions, context: TrainingContext) -> Recipe:
    """Add the squared correlation of liked items' scores with their popularity to the loss."""
    counts = torch.from_numpy(context.liked.sum(axis=0)).float()

    def popularity_loss(step: Step) -> Tensor:
        items, scores = step.positives()
        popularity = counts.to(items.device)[items]
        correlation = functional.cosine_similarity(scores - scores.mean(), popularity - popularity.mean(), 0)
        weight = options.weight * step.size if step.adapter.summed else options.weight
        return weight * correlation.square()

    return Recipe(terms=[popularity_loss])
