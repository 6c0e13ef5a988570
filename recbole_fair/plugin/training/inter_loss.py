"""II-GOOT's inter loss: each disadvantaged user's representation is drawn to that of a centre."""

from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from recbole_fair.plugin.training.parallel import total
from recbole_fair.plugin.training.step import Step
from recbole_fair.registry import Options


class InterLossOptions(Options):
    """The options of the inter loss, in every method that has it."""

    inter_weight: float = Field(0.0005, gt=0, description="The weight of the inter loss.")
    move_centre: bool = Field(
        True, description="Let the inter loss also draw the advantaged centre towards its cluster."
    )


class InterLoss:
    """`inter_weight` × the mean of ‖E_u − E_centre‖² over the batch's samples of users who have a centre.

    Args:
        centres: Each user's centre, of shape (users,). 0 means none.
        options: The weight, and whether the centres move too.
    """

    name = "inter_loss"

    def __init__(self, centres: np.ndarray, options: InterLossOptions) -> None:
        self.centres = torch.as_tensor(centres, dtype=torch.long)  # by user; 0 for none
        self.options = options
        self._latest_rows: Tensor | None = None

    def __call__(self, step: Step) -> Tensor:
        users, represent = step.users, step.adapter.represent
        if represent is None and self._latest_rows is None:
            self._latest_rows = _latest_rows(step.dataset)
            # A centre without a training sequence has no sequence output.
            self.centres = torch.where(self._latest_rows[self.centres] >= 0, self.centres, 0)
        self.centres = self.centres.to(users.device)
        samples = self.centres.index_select(0, users).nonzero().squeeze(1)
        count = total(users.new_tensor(len(samples)))
        if len(samples) == 0:
            return torch.zeros((), device=users.device)

        # Each user and each centre is computed once, however often it occurs in the batch.
        members = users.index_select(0, samples)
        members, repeats = _distinct(members) if represent else (members, torch.ones_like(members))
        their_centres = self.centres.index_select(0, members)
        centres, _ = _distinct(their_centres)
        place = torch.empty_like(self.centres).index_copy_(0, centres, torch.arange(len(centres)).to(centres))
        if represent is not None:
            vectors = represent(step.model, torch.cat([members, centres]))
        else:
            vectors = self._sequence_outputs(step, samples, centres)
        weights = repeats * (self.options.inter_weight / count)
        return _PullToCentres.apply(
            vectors.float(), place.index_select(0, their_centres), weights, self.options.move_centre
        )

    def _sequence_outputs(self, step: Step, samples: Tensor, centres: Tensor) -> Tensor:
        """A sequential model's outputs for these samples, and then for each centre's latest sequence."""
        encode = step.adapter.encode
        assert encode is not None and self._latest_rows is not None
        rows = self._latest_rows[centres.cpu()]
        if len(rows) == 1:  # some encoders squeeze the axis of a batch of one away
            rows = rows.repeat(2)
        with torch.set_grad_enabled(self.options.move_centre):
            theirs = encode(step.model, step.dataset[rows].to(centres.device))
        return torch.cat([encode(step.model, step.batch).index_select(0, samples), theirs])


class _PullToCentres(torch.autograd.Function):
    """Σ weights·‖member − its centre‖², in half the passes over memory that autograd would make.

    `vectors` holds the members and then the centres, and `centre_of` counts from the first centre.
    """

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, centre_of: Tensor, weights: Tensor, move_centre: bool) -> Tensor:
        members, centres = vectors[: len(weights)], vectors[len(weights) :]
        gaps = centres.index_select(0, centre_of).sub_(members)
        ctx.save_for_backward(gaps, centre_of, weights)
        ctx.shape, ctx.move_centre = vectors.shape, move_centre
        return (torch.linalg.vector_norm(gaps, dim=1).square() * weights).sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, None, None, None]:
        gaps, centre_of, weights = ctx.saved_tensors
        gradient = gaps.new_empty(ctx.shape)
        members = torch.mul(gaps, weights[:, None] * (-2 * scale), out=gradient[: len(weights)])
        centres = gradient[len(weights) :].zero_()
        if ctx.move_centre and centres.is_cpu:
            centres.index_add_(0, centre_of, members).neg_()
        elif ctx.move_centre:  # on a GPU, `index_add_` sums in an order that differs from run to run
            centres.index_put_((centre_of,), members, accumulate=True).neg_()
        return gradient, None, None, None


def _distinct(users: Tensor) -> tuple[Tensor, Tensor]:
    """`unique` with counts, without its sort, which would be the largest cost of the loss."""
    counts = users.bincount()
    present = counts.nonzero().squeeze(1)
    return present, counts.index_select(0, present)


def _latest_rows(dataset: Any) -> Tensor:
    """Each user's last row in a sequential training split, which is in time order; −1 for none."""
    users = dataset.inter_feat[dataset.uid_field]
    rows = torch.full((dataset.user_num,), -1)
    return rows.scatter_reduce_(0, users, torch.arange(len(users)), "amax")
