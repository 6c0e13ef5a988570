"""Faster steps that round differently from RecBole's, and so are off unless the config asks for them."""

from collections.abc import Callable
from typing import Any

import torch
from recbole.model.general_recommender.lightgcn import LightGCN
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from recbole_fair.errors import InputError

Product = Callable[[Tensor], Tensor]


def check_speed_settings(config: Any) -> None:
    for key in ("fused_optimizer", "csr_graph"):
        if not isinstance(config[key], bool | None):
            raise InputError(f"{key} must be true or false, not {config[key]!r}.")
    if config["fused_optimizer"] and config["learner"].lower() not in ("adam", "adamw"):
        raise InputError(f"fused_optimizer needs `learner` adam or adamw, not '{config['learner']}'.")


def fused(optimizer: torch.optim.Optimizer) -> torch.optim.Optimizer:
    """The same Adam or AdamW, making one pass over each parameter."""
    kind: Any = type(optimizer)
    return kind([{**group, "fused": True} for group in optimizer.param_groups], fused=True)


def has_plain_propagation(model_class: type) -> bool:
    return getattr(model_class, "forward", None) is LightGCN.forward


def csr_forward(model: Any) -> Callable[[], tuple[Tensor, ...]]:
    """LightGCN's `forward`, on a compressed adjacency."""
    edges = model.norm_adj_matrix.coalesce().cpu()
    graph = csr_array((edges.values().numpy(), tuple(edges.indices().numpy())), shape=edges.shape)
    starts, neighbours, weights = (
        torch.tensor(array, device=model.device) for array in (graph.indptr[:-1], graph.indices, graph.data)
    )

    def times_graph(vectors: Tensor) -> Tensor:
        # The same sums as a sparse product, in a kernel that is several times faster on the CPU.
        return functional.embedding_bag(neighbours, vectors, starts, mode="sum", per_sample_weights=weights)

    def forward() -> tuple[Tensor, ...]:
        propagated = _Propagation.apply(model.get_ego_embeddings(), times_graph, model.n_layers)
        return propagated.split([model.n_users, model.n_items])

    return forward


class _Propagation(torch.autograd.Function):
    """The mean of x, Ax, …, Aⁿx. A is symmetric, so the backward pass is the same map."""

    @staticmethod
    def forward(ctx: Any, embeddings: Tensor, times_graph: Product, layers: int) -> Tensor:
        ctx.times_graph, ctx.layers = times_graph, layers
        return _mean_of_powers(embeddings.detach(), times_graph, layers)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _mean_of_powers(gradient, ctx.times_graph, ctx.layers), None, None


def _mean_of_powers(vectors: Tensor, times_graph: Product, layers: int) -> Tensor:
    if layers == 0:
        return vectors.clone()
    result = vectors
    for _ in range(layers):
        result = times_graph(result).add_(vectors)
    return result.mul_(1 / (layers + 1))
