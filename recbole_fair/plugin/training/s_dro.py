"""Streaming distributionally robust optimisation (Wen et al. 2022) over the user groups."""

import logging

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from recbole_fair.plugin.ranks import rank
from recbole_fair.plugin.training.methods import Recipe, TrainingContext, register_training_method
from recbole_fair.plugin.training.parallel import total
from recbole_fair.plugin.training.step import Step
from recbole_fair.registry import Knob, Options

logger = logging.getLogger("recbole_fair")

LOPSIDED = 0.99  # a group's weight above this gets a warning


class SDROOptions(Options):
    """The options of `s_dro`."""

    step_size: float = Field(0.01, gt=0, description="η: how fast weight moves to the group that does worse.")
    smoothing: float = Field(0.01, gt=0, le=1, description="α: a batch's part in a group's running loss.")


class RobustLoss:
    """Σ w_g·l_g, where l_g is a group's mean loss and w follows the groups' running losses."""

    def __init__(self, context: TrainingContext, options: SDROOptions) -> None:
        self.options = options
        self.names, members, self.curves = _groups(context)
        self.members = torch.tensor(np.stack(members))
        self.lengths = torch.tensor(np.diff(context.history.indptr))
        self.running = torch.zeros(len(members), dtype=torch.float64)
        self.warned = False
        self.log_weights = self.running.log_softmax(0)

    def __call__(self, step: Step) -> list[Tensor]:
        users = step.users
        self.members, self.lengths = self.members.to(users.device), self.lengths.to(users.device)
        losses = self._group_losses(step)
        totals = torch.zeros(3, len(self.names), device=users.device)
        sums, counts, interactions = totals
        for group, parts in losses.items():
            inside = self.members[group, users]
            counts[group] = inside.sum()
            sums[group] = counts[group] * sum(part.detach().sum() for part in parts)
            # A whole user's loss grows with their history, which says nothing of how well they are served.
            interactions[group] = self.lengths[users[inside]].sum() if step.adapter.by_user else counts[group]
        all_sums, all_counts, all_interactions = total(totals).cpu().double()
        means = all_sums / all_interactions
        if step.adapter.summed:
            means = means / step.size
        self.update(means, all_interactions > 0)

        if not losses:  # the padding user alone, or rows that carry no loss
            return [part * 0 for part in step.backbone_loss(step.batch)]
        scales = (self.log_weights.exp() * counts.cpu() / all_counts).tolist()
        weighted = [[part * scales[group] for part in parts] for group, parts in losses.items()]
        return [torch.stack(part).sum() for part in zip(*weighted, strict=True)]

    def update(self, means: Tensor, present: Tensor) -> None:
        """Move the weights by each group's loss in `means`, for the groups in the mask `present`."""
        self.running = torch.where(present, self.running.lerp(means, self.options.smoothing), self.running)
        self.log_weights = (self.log_weights + self.options.step_size * self.running).log_softmax(0)
        if not self.warned and self.log_weights.max().exp() > LOPSIDED and rank() == 0:
            self.warned = True
            logger.warning(
                "s_dro has put over %g of the weight on the %s users, so the others are hardly trained. "
                "Lower its step_size.",
                LOPSIDED,
                self.names[int(self.log_weights.argmax())],
            )

    def readings(self) -> dict[str, float]:
        """The groups' weights, by the names of their curves."""
        return dict(zip(self.curves, self.log_weights.exp().tolist(), strict=False))

    def _group_losses(self, step: Step) -> dict[int, list[Tensor]]:
        """The parts of the backbone's loss for each group that has samples in the batch."""
        # Variational models anneal by counting calls of their loss, and all groups make one step.
        counters = {name: value for name, value in vars(step.model).items() if type(value) is int}
        losses = {}
        for group, members in enumerate(self.members):
            samples = members[step.users].nonzero().squeeze(1)
            if len(samples) == 1:  # some models fail on a single row, and two copies have the same mean
                samples = samples.repeat(2)
            if len(samples) > 0 and step.has_loss(rows := step.layout.select(step.batch, samples)):
                vars(step.model).update(counters)
                losses[group] = step.backbone_loss(rows)
        return losses


def _groups(context: TrainingContext) -> tuple[list[str], list[np.ndarray], list[str]]:
    """The groups' names and masks, and the names of their weights' curves."""
    groups = context.user_groups
    if groups is None or (groups.advantaged is not None and len(groups.names) == 2):
        names, masks = ["advantaged", "disadvantaged"], [context.advantaged, context.disadvantaged]
        return names, masks, ["advantaged_weight"]
    filled = np.flatnonzero(groups.sizes).tolist()
    names = [groups.names[group] for group in filled]
    return (
        names,
        [groups.membership.contains(group) for group in filled],
        [f"{name}_weight" for name in names],
    )


@register_training_method(
    "s_dro",
    options=SDROOptions,
    reads=["user_groups"],
    knob=Knob("step_size", (0.001, 0.003, 0.01, 0.03, 0.1)),
)
def s_dro(options: SDROOptions, context: TrainingContext) -> Recipe:
    """Weigh each user group's loss by how badly the group has been doing."""
    return Recipe(objective=RobustLoss(context, options))
