"""Data-parallel steps for any trainer's loop.

DistributedDataParallel acts around `forward`, which RecBole's losses call several times or never.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from recbole_fair.plugin.ranks import world_size


def are_sharded(config: Any) -> bool:
    """Whether RecBole's own multi-GPU mode is on, where loaders give each rank its own batches."""
    return not config["single_spec"]


def total(values: Tensor) -> Tensor:
    """The sum of `values` over all ranks, outside autograd."""
    values = values.detach()
    if world_size() > 1:
        values = values.clone()
        dist.all_reduce(values)
    return values


def copy_from_first_rank(tensors: Sequence[Tensor]) -> None:
    """Overwrite the dense ones of these `tensors` with rank 0's values."""
    for tensor in tensors:
        if tensor.layout == torch.strided:
            shared = tensor.detach().contiguous()
            dist.broadcast(shared, src=0)
            tensor.detach().copy_(shared)


def combine(losses: Sequence[Tensor], model: nn.Module) -> tuple[Tensor, ...]:
    """Sum the ranks' parts of each loss. `backward` on the result gives every rank the whole gradient.

    So whatever the trainer does next (the check for NaN, unscaling, clipping) is the same on all ranks.
    """
    return _SummedOverRanks.apply(list(losses), *(p for p in model.parameters() if p.requires_grad))


class _SummedOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, losses: list[Tensor], *parameters: Tensor) -> tuple[Tensor, ...]:
        ctx.losses, ctx.parameters = losses, parameters
        values = total(torch.stack([loss.reshape(()).float() for loss in losses]))
        return tuple(value.clone() for value in values)

    @staticmethod
    def backward(ctx: Any, *scales: Tensor) -> tuple[Tensor | None, ...]:
        with torch.enable_grad():
            loss = torch.stack([p.sum() * scale for p, scale in zip(ctx.losses, scales, strict=True)]).sum()
        own = torch.autograd.grad(loss, ctx.parameters, allow_unused=True)
        return None, *_summed(own, ctx.parameters)


def _summed(gradients: Sequence[Tensor | None], parameters: Sequence[Tensor]) -> list[Tensor | None]:
    """One all-reduce for all. A parameter that no rank used keeps no gradient, so it is not stepped."""
    pieces = [
        p.new_zeros(p.numel()) if g is None else g.to_dense().flatten()
        for g, p in zip(gradients, parameters, strict=True)
    ]
    flags = pieces[0].new_tensor([(g is not None, g is not None and g.is_sparse) for g in gradients])
    flat = torch.cat([*pieces, flags.flatten()])
    dist.all_reduce(flat)
    *pieces, flags = flat.split([*map(len, pieces), flags.numel()])
    summed: list[Tensor | None] = []
    for piece, parameter, (used, sparse) in zip(pieces, parameters, flags.view(-1, 2).tolist(), strict=True):
        if not used:
            summed.append(None)
            continue
        gradient = piece.view(parameter.shape).to(parameter.dtype)
        summed.append(gradient.to_sparse(1) if sparse else gradient)
    return summed
