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
    inter_weight: float = Field(0.001, gt=0, description="The weight of the inter loss.")
    move_centre: bool = Field(
        False, description="Let the inter loss also draw the advantaged centre towards its cluster."
    )


class InterLoss:
    """`weight` × the mean of ‖E_u − E_centre‖² over the batch's samples of users who have a centre."""

    name = "inter_loss"

    def __init__(self, centres: np.ndarray, options: InterLossOptions) -> None:
        self.centres = torch.as_tensor(centres, dtype=torch.long)  # by user; 0 for none
        self.options = options
        self._latest_rows: Tensor | None = None

    def __call__(self, step: Step) -> Tensor:
        users = step.users
        if step.adapter.represent is None and self._latest_rows is None:
            self._latest_rows = latest_rows(step.dataset)
            # A centre without a training sequence has no sequence output.
            self.centres = self.centres * (self._latest_rows[self.centres.cpu()] >= 0)
        self.centres = self.centres.to(users.device)
        samples = self.centres[users].nonzero().squeeze(1)
        count = total(users.new_tensor(len(samples)))
        if len(samples) == 0:
            return torch.zeros((), device=users.device)
        members = users[samples]
        centres, centre_of_member = self.centres[members].unique(return_inverse=True)

        # Each centre is computed once, however many of its cluster are in the batch.
        with torch.set_grad_enabled(self.options.move_centre):
            theirs = self._centre_vectors(step, centres)
        if step.adapter.represent is not None:
            own = step.adapter.represent(step.model, members)
        else:
            assert step.adapter.encode is not None
            own = step.adapter.encode(step.model, step.batch).index_select(0, samples)
        if not self.options.move_centre:
            theirs = theirs.detach()
        distances = _SquaredDistances.apply(own.float(), theirs.float(), centre_of_member)
        return distances * (self.options.inter_weight / count)

    def _centre_vectors(self, step: Step, centres: Tensor) -> Tensor:
        if step.adapter.represent is not None:
            return step.adapter.represent(step.model, centres)
        assert step.adapter.encode is not None and self._latest_rows is not None
        # Twice when alone: some encoders squeeze a batch of one away.
        rows = self._latest_rows[centres.cpu()].repeat(2 if len(centres) == 1 else 1)
        return step.adapter.encode(step.model, step.dataset[rows].to(centres.device))


class _SquaredDistances(torch.autograd.Function):
    """Σ‖own − centres[index]‖², in half the passes over memory that autograd would make."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, centres: Tensor, index: Tensor) -> Tensor:
        gaps = centres.index_select(0, index).sub_(own)
        ctx.save_for_backward(gaps, index)
        ctx.centres_shape = centres.shape
        return torch.linalg.vector_norm(gaps).square()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor | None, None]:
        gaps, index = ctx.saved_tensors
        own, centres = gaps * (-2 * scale), None
        if ctx.needs_input_grad[1]:
            centres = own.new_zeros(ctx.centres_shape).index_add_(0, index, own).neg_()
        return own, centres, None


def latest_rows(dataset: Any) -> Tensor:
    """Each user's last row in a sequential training split, which is in time order; −1 for none."""
    users = dataset.inter_feat[dataset.uid_field]
    rows = torch.full((dataset.user_num,), -1)
    return rows.scatter_reduce_(0, users, torch.arange(len(users)), "amax")
