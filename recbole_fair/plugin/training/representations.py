"""User representations of RecBole's model families."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from typing import Any

import torch
from recbole.data.interaction import Interaction
from torch import Tensor
from torch.nn import functional

Represent = Callable[[Any, Tensor], Tensor]
Encode = Callable[[Any, Interaction], Tensor]

_backbone_loss: ContextVar[Tensor | None] = ContextVar("backbone_loss", default=None)


@contextmanager
def joining_gradients(backbone_loss: Tensor) -> Iterator[None]:
    """What is looked up within this block will be differentiated together with `backbone_loss`."""
    token = _backbone_loss.set(backbone_loss)
    try:
        yield
    finally:
        _backbone_loss.reset(token)


def table_rows(model: Any, table: torch.nn.Embedding, rows: Tensor) -> Tensor:
    """The `rows` of an embedding `table` of `model`, of shape (rows, dimensions)."""
    joins = is_recbole(type(model)) and _trains(_backbone_loss.get(), table.weight)
    return _JoiningLookup.apply(table.weight, rows) if joins else table(rows)


def _trains(loss: Tensor | None, weight: Tensor) -> bool:
    """Whether the graph of `loss` leads to `weight`."""
    waiting, seen = [None if loss is None else loss.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            if getattr(node, "variable", None) is weight:
                return True
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return False


def is_recbole(model_class: type) -> bool:
    """Whether `model_class` is one of RecBole's own, and no subclass."""
    return model_class.__module__.startswith("recbole.")


class _JoiningLookup(torch.autograd.Function):
    """A lookup that adds its gradient to the backbone's in place. Autograd would fill or copy a whole table.

    The backbone must give the table a gradient that nothing else holds, as RecBole's own models do.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: Tensor) -> Tensor:
        ctx.weight, ctx.rows = weight, rows
        return weight.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None]:
        rows = ctx.rows

        def join(whole: Tensor) -> Tensor:
            once.remove()
            return whole.index_add_(0, rows, gradient)

        once = ctx.weight.register_hook(join)
        return None, None


def table(name: str) -> Represent:
    """The representation that is a user's row in the model's embedding table `name`."""
    return lambda model, users: table_rows(model, attrgetter(name)(model), users)


def neumf_tables(model: Any, users: Tensor) -> Tensor:
    """The rows of the `users` in those of a NeuMF `model`'s two tables that are trained."""
    tables = [(model.mf_train, model.user_mf_embedding), (model.mlp_train, model.user_mlp_embedding)]
    return torch.cat([table_rows(model, table, users) for trained, table in tables if trained], dim=1)


def token_rows(user_field: str) -> Represent:
    """The representation in a context model, which keeps `user_field` in one table with all other ids."""

    def represent(model: Any, users: Tensor) -> Tensor:
        offset = int(model.token_field_offsets[model.token_field_names.index(user_field)])
        return table_rows(model, model.token_embedding_table.embedding, users + offset)

    return represent


def propagated(*arguments: str, method: str = "forward") -> Represent:
    """The first output of a graph model's propagation, called with these attributes of the model."""

    def represent(model: Any, users: Tensor) -> Tensor:
        outputs = attrgetter(method)(model)(*(getattr(model, name) for name in arguments))
        return outputs[0].index_select(0, users)

    return represent


def dmf_tower(model: Any, users: Tensor) -> Tensor:
    """The output of a DMF `model`'s user tower for the `users`."""
    return model.user_fc_layers(model.get_user_embedding(users))


# An autoencoder's representation is read from the whole history, with no dropout, as at evaluation.


def multidae_code(model: Any, users: Tensor) -> Tensor:
    """The code that a MultiDAE `model` gives the `users`."""
    return model.encoder(functional.normalize(model.get_rating_matrix(users)))


def multivae_mean(model: Any, users: Tensor) -> Tensor:
    """The mean of the code that a MultiVAE `model` gives the `users`."""
    return multidae_code(model, users)[:, : model.lat_dim // 2]


def recvae_mean(model: Any, users: Tensor) -> Tensor:
    """The mean of the code that a RecVAE `model` gives the `users`."""
    return model.encoder(model.get_rating_matrix(users), dropout_prob=0)[0]


def macridvae_means(model: Any, users: Tensor) -> Tensor:
    """The means that a MacridVAE `model` gives the `users` for each concept, side by side."""
    items, concepts = (functional.normalize(t.weight) for t in (model.item_embedding, model.k_embedding))
    memberships = (items @ concepts.T / model.tau).softmax(dim=1)
    history = functional.normalize(model.get_rating_matrix(users))
    means = [model.encoder(history * member)[:, : model.embedding_size] for member in memberships.T]
    return torch.cat([functional.normalize(mean) for mean in means], dim=1)


def sequence_output(*columns: str) -> Encode:
    """`forward` on the batch columns that these attributes of the model name."""
    return lambda model, rows: model.forward(*(rows[getattr(model, name)] for name in columns))


def last_position(outputs: Encode) -> Encode:
    """The encoder that takes the last item's position from `outputs`, which returns every position."""
    return lambda model, rows: model.gather_indexes(outputs(model, rows), rows[model.ITEM_SEQ_LEN] - 1)


def bert4rec_positions(model: Any, rows: Interaction) -> Tensor:
    """A BERT4Rec `model`'s output at every position of `rows`, with a mask added as at evaluation."""
    return model.forward(model.reconstruct_test_data(rows[model.ITEM_SEQ], rows[model.ITEM_SEQ_LEN]))
