"""The backbone's loss with a weight for each target item, though the backbone returns a single number."""

import numpy as np
import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from recbole_fair.core.exposure import Membership
from recbole_fair.plugin.training.step import Step


def by_item(by_group: np.ndarray, membership: Membership) -> np.ndarray:
    """Each item's mean of `by_group`, of shape (groups,), over the groups that `membership` gives it."""
    groups = membership.groups
    return np.where(groups >= 0, by_group[groups], 0).sum(axis=1) * membership.shares


def weighted_loss(step: Step, weights: np.ndarray, random: np.random.Generator) -> list[Tensor]:
    """The parts of the backbone's loss, with each target counting by its item's weight.

    Args:
        step: The training step.
        weights: A number above 0 for each item, of shape (items,). They are scaled to a mean of 1 over the
            targets.
        random: Draws the samples, for a model that learns from rows.
    """
    on_device = torch.from_numpy(weights).to(step.users.device)
    if step.adapter.by_user:
        return _reconstructed(step, on_device)
    return step.backbone_loss(_redrawn(step, on_device, random))


def _redrawn(step: Step, weights: Tensor, random: np.random.Generator) -> Interaction:
    """As many samples as the batch has, each drawn its weight's worth of times, rounded up or down."""
    batch, count = step.batch, len(step.users)
    if step.adapter.masked is None:
        by_sample = torch.ones(count, dtype=weights.dtype, device=weights.device)
        samples, items = step.targets()
        by_sample[samples] = weights[items] / weights[items].mean()
    else:
        items, places = (batch[getattr(step.model, name)][:count] for name in step.adapter.masked)
        by_place = weights[items]
        by_sample = torch.where(places > 0, by_place, weights.min()).amax(dim=1)
    ends = by_sample.cpu().numpy().cumsum()
    drawn = ends.searchsorted((np.arange(count) + random.random()) * (ends[-1] / count), side="right")
    samples = torch.from_numpy(drawn.clip(max=count - 1)).to(weights.device)
    rows = step.layout.select(batch, samples)
    if step.adapter.masked is not None:  # a row was drawn for its heaviest target; the others stay by lot
        lots = torch.from_numpy(random.random(by_place.shape)).to(weights.device)
        kept = lots * by_sample[samples, None] < by_place[samples]
        rows[getattr(step.model, step.adapter.masked[1])] *= kept.repeat(step.layout.copies, 1)
    return rows


def _reconstructed(step: Step, weights: Tensor) -> list[Tensor]:
    """The weighted loss of a model whose samples are whole users."""
    parts = step.backbone_loss(step.batch)
    samples, items = step.targets()
    own = torch.zeros(len(step.users), len(weights), device=weights.device)
    own[samples, items] = 1
    if len(items):
        # The loss of further targets, less that of the same targets at weight 1, is what the weights add.
        scaled = own * (weights / weights[items].mean()).float()
        added = step.reconstruction(step.users, scaled) - step.reconstruction(step.users, own)
        if step.adapter.summed:
            added = added * (step.size / len(own))
        parts[0] = parts[0] + added
    return parts
