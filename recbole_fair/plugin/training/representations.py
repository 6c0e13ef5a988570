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
def beside(backbone_loss: Tensor) -> Iterator[None]:
    """What is looked up within this block will be differentiated together with `backbone_loss`."""
    token = _backbone_loss.set(backbone_loss)
    try:
        yield
    finally:
        _backbone_loss.reset(token)


def table_rows(model: Any, table: torch.nn.Embedding, rows: Tensor) -> Tensor:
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
    return lambda model, users: table_rows(model, attrgetter(name)(model), users)


def neumf_tables(model: Any, users: Tensor) -> Tensor:
    tables = [(model.mf_train, model.user_mf_embedding), (model.mlp_train, model.user_mlp_embedding)]
    return torch.cat([table_rows(model, table, users) for trained, table in tables if trained], dim=1)


def token_rows(user_field: str) -> Represent:
    """Context models keep all their id fields in one table."""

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
    return model.user_fc_layers(model.get_user_embedding(users))


# An autoencoder's representation is read from the whole history, with no dropout, as at evaluation.


def multidae_code(model: Any, users: Tensor) -> Tensor:
    return model.encoder(functional.normalize(model.get_rating_matrix(users)))


def multivae_mean(model: Any, users: Tensor) -> Tensor:
    return multidae_code(model, users)[:, : model.lat_dim // 2]


def recvae_mean(model: Any, users: Tensor) -> Tensor:
    return model.encoder(model.get_rating_matrix(users), dropout_prob=0)[0]


def macridvae_means(model: Any, users: Tensor) -> Tensor:
    items, concepts = (functional.normalize(t.weight) for t in (model.item_embedding, model.k_embedding))
    memberships = (items @ concepts.T / model.tau).softmax(dim=1)
    history = functional.normalize(model.get_rating_matrix(users))
    means = [model.encoder(history * member)[:, : model.embedding_size] for member in memberships.T]
    return torch.cat([functional.normalize(mean) for mean in means], dim=1)


def sequence_output(*columns: str) -> Encode:
    """`forward` on the batch columns that these attributes of the model name."""
    return lambda model, rows: model.forward(*(rows[getattr(model, name)] for name in columns))


def last_position(outputs: Encode) -> Encode:
    """For encoders that return every position."""
    return lambda model, rows: model.gather_indexes(outputs(model, rows), rows[model.ITEM_SEQ_LEN] - 1)


def bert4rec_positions(model: Any, rows: Interaction) -> Tensor:
    return model.forward(model.reconstruct_test_data(rows[model.ITEM_SEQ], rows[model.ITEM_SEQ_LEN]))
