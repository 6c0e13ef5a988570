"""LightGCN on a compressed adjacency. It takes RecBole's sums in another order."""

from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.general_recommender.lightgcn import LightGCN
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from recbole_fair.plugin.training.pairs import PairScores, triples_of
from recbole_fair.plugin.training.patching import is_plain_table


def has_plain_propagation(model: Any) -> bool:
    """Whether `model` propagates just as RecBole's LightGCN does."""
    return type(model).forward is LightGCN.forward


def has_plain_loss(model: Any) -> bool:
    """Whether this is RecBole's own LightGCN, on the CPU, with nothing put in place of its parts."""
    return (
        type(model) is LightGCN
        and model.n_layers > 0
        and not vars(model).keys() & {"calculate_loss", "get_ego_embeddings"}
        and all(map(is_plain_table, (model.user_embedding, model.item_embedding)))
    )


class CompressedGraph:
    """Stands in for the `forward` and `calculate_loss` of a LightGCN `model`."""

    def __init__(self, model: Any) -> None:
        edges = model.norm_adj_matrix.coalesce().cpu()
        rows, columns = edges.indices().int().numpy()
        self.matrix = csr_array((edges.values().numpy(), (rows, columns)), shape=edges.shape)
        self.model, self.layers, self.times = model, model.n_layers, _SparseProduct(self.matrix, model.device)

    def forward(self) -> tuple[Tensor, ...]:
        """The propagated embeddings: users × dimensions, and items × dimensions."""
        propagated = _Propagation.apply(self.model.get_ego_embeddings(), self)
        return propagated.split([self.model.n_users, self.model.n_items])

    def calculate_loss(self, batch: Interaction) -> Tensor:
        """The loss of `batch`. The last layer is computed only for the users and items in it."""
        model = self.model
        model.restore_user_e = model.restore_item_e = None
        triples = triples_of(model, batch) + np.array([[0], [model.n_users], [model.n_users]])
        present = np.bincount(triples.ravel()) > 0
        nodes, places = np.flatnonzero(present), present.cumsum()[triples] - 1
        tables = model.user_embedding.weight, model.item_embedding.weight
        users, items, own = _BatchPropagation.apply(*tables, self, nodes)
        scores = PairScores.apply(users, items, places - np.array([[0], [len(users)], [len(users)]]))
        # The penalty is a norm of whole matrices, and so the same for their rows' norms.
        lengths = torch.linalg.vector_norm(own, model.reg_loss.norm, dim=1)[torch.from_numpy(places)]
        penalty = model.reg_loss(*lengths, require_pow=model.require_pow)
        return model.mf_loss(*scores) + model.reg_weight * penalty

    def sum_of_powers(self, vectors: Tensor, highest: int) -> Tensor:
        """x + Ax + … + Aⁿx, where x is `vectors` (nodes × dimensions), A the adjacency and n `highest`."""
        result = vectors
        for _ in range(highest):
            result = self.times(result).add_(vectors)
        return result


class _SparseProduct:
    """A sparse matrix times vectors, in a kernel that is several times faster on the CPU than torch's own."""

    def __init__(self, matrix: csr_array, device: torch.device) -> None:
        self.starts, self.neighbours, self.weights = (
            torch.from_numpy(array).to(device) for array in (matrix.indptr[:-1], matrix.indices, matrix.data)
        )

    def __call__(self, vectors: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.neighbours, vectors.detach(), self.starts, mode="sum", per_sample_weights=self.weights
        )


class _Propagation(torch.autograd.Function):
    """The mean of x, Ax, …, Aⁿx. A is symmetric, so the backward pass is the same map."""

    @staticmethod
    def forward(ctx: Any, embeddings: Tensor, graph: CompressedGraph) -> Tensor:
        ctx.graph = graph
        return graph.sum_of_powers(embeddings, graph.layers) / (graph.layers + 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.graph.sum_of_powers(gradient, ctx.graph.layers) / (ctx.graph.layers + 1), None


class _BatchPropagation(torch.autograd.Function):
    """As `_Propagation`, but only for the sorted `nodes`.

    It returns the means of the users among them, those of the items, and the nodes' own embeddings.
    """

    @staticmethod
    def forward(
        ctx: Any, users: Tensor, items: Tensor, graph: CompressedGraph, nodes: np.ndarray
    ) -> tuple[Tensor, ...]:
        ctx.graph, ctx.n_users = graph, len(users)
        ctx.nodes, ctx.edges = torch.from_numpy(nodes), graph.matrix[nodes]
        vectors = torch.cat([users, items])
        own = vectors.index_select(0, ctx.nodes)
        means = _SparseProduct(ctx.edges, users.device)(graph.sum_of_powers(vectors, graph.layers - 1))
        means.add_(own).div_(graph.layers + 1)
        of_users, of_items = means.tensor_split([int(nodes.searchsorted(len(users)))])
        return of_users, of_items, own

    @staticmethod
    def backward(ctx: Any, to_users: Tensor, to_items: Tensor, to_own: Tensor) -> tuple[Tensor | None, ...]:
        share = torch.cat([to_users, to_items]).div_(ctx.graph.layers + 1)
        gradient = _SparseProduct(ctx.edges.T.tocsr(), share.device)(share)
        for _ in range(ctx.graph.layers - 1):
            gradient = ctx.graph.times(gradient.index_add_(0, ctx.nodes, share))
        gradient.index_add_(0, ctx.nodes, share.add_(to_own))
        of_users, of_items = gradient.tensor_split([ctx.n_users])
        return of_users, of_items, None, None
