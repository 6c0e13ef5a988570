"""BPR's loss with its gradient, equal to RecBole's to the bit, in a third of the passes over memory.

The kernels only multiply and add, in torch's order. The sums along a vector are left to torch.
"""

from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.general_recommender import BPR
from torch import Tensor

from recbole_fair.compiled import kernel
from recbole_fair.plugin.training.patching import is_plain_table


def has_plain_pairs(model: Any) -> bool:
    """Whether this is RecBole's own BPR, on the CPU, with nothing put in place of its parts."""
    return (
        type(model) is BPR
        and not vars(model).keys() & {"calculate_loss", "get_user_embedding", "get_item_embedding"}
        and all(map(is_plain_table, (model.user_embedding, model.item_embedding)))
    )


def bpr_loss(model: Any, batch: Interaction) -> Tensor:
    """The loss of a BPR `model` on `batch`."""
    tables = model.user_embedding.weight, model.item_embedding.weight
    return model.loss(*PairScores.apply(*tables, triples_of(model, batch)))


def triples_of(model: Any, batch: Interaction) -> np.ndarray:
    """The users, items and negatives of a `model`'s `batch`, of shape (3, rows)."""
    return np.stack([batch[name].numpy() for name in (model.USER_ID, model.ITEM_ID, model.NEG_ITEM_ID)])


class PairScores(torch.autograd.Function):
    """Each user's dot product with their item, and with their negative."""

    @staticmethod
    def forward(ctx: Any, users: Tensor, items: Tensor, triples: np.ndarray) -> tuple[Tensor, Tensor]:
        """Both scores of each of the `triples`, from the tables of `users` and of `items`."""
        if triples.min() < 0 or triples[0].max() >= len(users) or triples[1:].max() >= len(items):
            raise IndexError("The batch names a user or an item that the model does not have.")
        ctx.triples = triples
        ctx.save_for_backward(users, items)
        products = users.new_empty(2, triples.shape[1], users.shape[1])
        _multiply(*_arrays(users, items), triples, products.numpy())
        return products[0].sum(dim=1), products[1].sum(dim=1)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, Tensor, None]:
        """The gradients of both tables, from the `slopes` of the loss in both scores."""
        users, items = ctx.saved_tensors
        sums = [table.new_zeros(table.shape) for table in (users, items, items)]
        to_users, to_items, to_negatives = sums
        _add_gradients(*_arrays(users, items), ctx.triples, *_arrays(*slopes, *sums))
        return to_users, to_items.add_(to_negatives), None


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


@kernel
def _multiply(users: np.ndarray, items: np.ndarray, triples: np.ndarray, products: np.ndarray) -> None:
    for row in range(triples.shape[1]):
        user = triples[0, row]
        for side in range(2):
            item = triples[1 + side, row]
            for axis in range(users.shape[1]):
                products[side, row, axis] = users[user, axis] * items[item, axis]


@kernel
def _add_gradients(
    users: np.ndarray,
    items: np.ndarray,
    triples: np.ndarray,
    item_slopes: np.ndarray,
    negative_slopes: np.ndarray,
    to_users: np.ndarray,
    to_items: np.ndarray,
    to_negatives: np.ndarray,
) -> None:
    for row in range(triples.shape[1]):
        user, item, negative = triples[0, row], triples[1, row], triples[2, row]
        up, down = item_slopes[row], negative_slopes[row]
        for axis in range(users.shape[1]):
            to_users[user, axis] += up * items[item, axis] + down * items[negative, axis]
        for axis in range(users.shape[1]):
            to_items[item, axis] += up * users[user, axis]
        for axis in range(users.shape[1]):
            to_negatives[negative, axis] += down * users[user, axis]
