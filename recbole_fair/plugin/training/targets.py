"""Borrowed items for models that do not take their target from a batch's item column."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from recbole_fair.errors import InputError
from recbole_fair.plugin.training.patching import overriding


def multinomial(model: Any, output: Any, users: Tensor, weights: Tensor) -> Tensor:
    """What borrowed items add to the loss of a model with a softmax over all items.

    Args:
        model: The model that is trained.
        output: What its `forward` returned for these users.
        users: The batch's users, of shape (users,).
        weights: Those users × items, the weight of each borrowed item.
    """
    logits = output[0] if isinstance(output, tuple) else output
    return -(logits.log_softmax(dim=1) * weights).sum(dim=1).mean()


# CDAE and ENMF count every unseen item as a negative. That term is taken back for the borrowed ones.


def cdae(model: Any, output: Tensor, users: Tensor, weights: Tensor) -> Tensor:
    """What borrowed items add to CDAE's loss. The arguments are those of `multinomial`."""
    borrowed = weights > 0
    if model.loss_type == "MSE":
        scores = model.o_act(output)[borrowed]
        positive, negative = (1 - scores).square(), scores.square()
    else:
        positive, negative = functional.softplus(-output[borrowed]), functional.softplus(output[borrowed])
    return (weights[borrowed] * positive - negative).sum()


def enmf(model: Any, output: Any, users: Tensor, weights: Tensor) -> Tensor:
    """What borrowed items add to ENMF's loss. The arguments are those of `multinomial`."""
    rows, items = weights.nonzero(as_tuple=True)
    scores = model.H_i(model.user_embedding(users[rows]) * model.item_embedding(items)).squeeze(1)
    positive, negative = scores.square() - 2 * scores, model.negative_weight * scores.square()
    return (weights[rows, items] * positive - negative).sum()


def bert4rec(model: Any, batch: Interaction, borrowed: Tensor) -> None:
    """A borrowed row becomes its prefix and one mask, behind which is the borrowed item."""
    rows = borrowed.nonzero().squeeze(1)
    prefixes, lengths = batch[model.ITEM_SEQ][rows], batch[model.ITEM_SEQ_LEN][rows]
    full = lengths == prefixes.shape[1]
    prefixes[full] = prefixes[full].roll(-1, dims=1)
    positions = torch.where(full, lengths - 1, lengths)
    prefixes[torch.arange(len(rows)), positions] = model.mask_token
    batch[model.MASK_ITEM_SEQ][rows] = prefixes
    items = batch[model.ITEM_ID][rows]
    # The negative starts as the borrowed item, which makes the caller draw another.
    for name, last in {model.MASK_INDEX: positions, model.POS_ITEMS: items, model.NEG_ITEMS: items}.items():
        batch[name][rows] = 0
        batch[name][rows, -1] = last


def line(model: Any, borrowed: csr_array) -> AbstractContextManager[None]:
    """LINE also draws negative users for an item, and must spare its borrowers."""
    by_item = borrowed.tocsc()
    borrowers = np.split(by_item.indices, by_item.indptr[1:-1])
    used = np.array([own | set(more.tolist()) for own, more in zip(model.used_ids, borrowers, strict=True)])
    if max(map(len, used)) >= model.n_users - 1:
        raise InputError("Every user has or borrows one item, so LINE can draw no negative. Borrow fewer.")
    return overriding(model, "used_ids", used)
