"""Faster steps that round differently from RecBole's, and so are off unless the config asks for them."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from recbole.model.general_recommender.lightgcn import LightGCN
from torch import Tensor


def fused(optimizer: torch.optim.Optimizer) -> torch.optim.Optimizer:
    """The same Adam or AdamW, making one pass over each parameter."""
    kind: Any = type(optimizer)
    return kind([{**group, "fused": True} for group in optimizer.param_groups], fused=True)


def has_plain_propagation(model_class: type) -> bool:
    return getattr(model_class, "forward", None) is LightGCN.forward


def csr_forward(model: Any) -> Callable[[], tuple[Tensor, ...]]:
    """LightGCN's `forward`, on a compressed adjacency."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR support is in beta"
        graph = model.norm_adj_matrix.coalesce().to_sparse_csr()
        rows, columns = graph.crow_indices().int(), graph.col_indices().int()
        graph = torch.sparse_csr_tensor(rows, columns, graph.values(), graph.shape)

    def forward() -> tuple[Tensor, ...]:
        propagated = _Propagation.apply(model.get_ego_embeddings(), graph, model.n_layers)
        return propagated.split([model.n_users, model.n_items])

    return forward


class _Propagation(torch.autograd.Function):
    """The mean of x, Ax, …, Aⁿx. A is symmetric, so the backward pass is the same map."""

    @staticmethod
    def forward(ctx: Any, embeddings: Tensor, graph: Tensor, layers: int) -> Tensor:
        ctx.graph, ctx.layers = graph, layers
        return _mean_of_powers(embeddings, graph, layers)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _mean_of_powers(gradient, ctx.graph, ctx.layers), None, None


def _mean_of_powers(vectors: Tensor, graph: Tensor, layers: int) -> Tensor:
    result = start = vectors / (layers + 1)
    with torch.autocast(vectors.device.type, enabled=False):
        for _ in range(layers):
            result = torch.addmm(start, graph, result)
    return result
