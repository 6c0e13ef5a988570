"""What the hooks need to know about a model."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from recbole.data.interaction import Interaction
from scipy.sparse import csr_array
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Adapter:
    """What a training method must know about a model.

    The defaults fit a model whose `calculate_loss` is a mean over rows of users and target items. Every
    function takes the model first. The inter loss needs `represent` or `encode`.

    Attributes:
        represent: Takes the model and users (n,), and returns their vectors (n, dimensions).
        encode: Takes the model and n training rows, and returns a vector for each (n, dimensions). It is for
            models that know a user by a sequence.
        reuse: The name of a method that the loss calls. Calling it again in that step with the same arguments
            is free.
        by_user: Whether the batches hold users only, and the model looks up their items itself.
        reconstruct: For such a model. It takes the model, the output of `reuse`, users (n,) and weights
            (n, items), and returns the loss of the borrowed items.
        retarget: Takes the model, a batch and a mask of its borrowed rows. It edits a batch whose target is
            not in the item column.
        masked: The two attributes of the model that name the columns of a row's several targets, and of their
            places, where 0 means none.
        negative_columns: The attributes of the model that name further batch columns of negative items.
        while_sharing: For a model that draws negatives itself. It takes the model and the borrowed weights
            (users, items), and returns a context that holds for an epoch.
        no_sharing: Why the model cannot learn from borrowed samples, if it cannot.
        by_gradient: Whether the model learns by gradient steps.
        scores_pairs: Whether its `predict` works.
        loss_method: The name of the method that gives its loss.
        summed: Whether the loss is a sum over rows, and not a mean.
        penalty: For such a loss. It takes the model, and returns the part of the loss that no row causes.
        has_loss: Takes the model and some rows, and returns false if their loss would be a mean of nothing.
    """

    represent: Callable[[Any, Tensor], Tensor] | None = None
    encode: Callable[[Any, Interaction], Tensor] | None = None
    reuse: str | None = None
    by_user: bool = False
    reconstruct: Callable[[Any, Any, Tensor, Tensor], Tensor] | None = None
    retarget: Callable[[Any, Interaction, Tensor], None] | None = None
    masked: tuple[str, str] | None = None
    negative_columns: tuple[str, ...] = ()
    while_sharing: Callable[[Any, csr_array], AbstractContextManager[Any]] | None = None
    no_sharing: str | None = None
    by_gradient: bool = True
    scores_pairs: bool = True
    loss_method: str = "calculate_loss"
    summed: bool = False
    penalty: Callable[[Any], Tensor] | None = None
    has_loss: Callable[[Any, Interaction], bool | Tensor] | None = None

    _given: ClassVar[frozenset[str]]  # set on each instance; `ClassVar` keeps it from being a field

    def __new__(cls, **given: Any) -> Self:
        adapter = super().__new__(cls)
        object.__setattr__(adapter, "_given", frozenset(given))
        return adapter

    def over(self, inherited: "Adapter") -> "Adapter":
        """`inherited`, with the fields that were given to this adapter."""
        changes = {name: getattr(self, name) for name in self._given}
        if self.encode is not None:
            changes.setdefault("represent", None)  # which would be preferred
        return replace(inherited, **changes)
