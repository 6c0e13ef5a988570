"""One training step as a method's losses see it, and the forms that those losses can have."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, Self

import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AbstractRecommender
from recbole.utils import InputType
from scipy.sparse import csr_array
from torch import Tensor

from recbole_fair.errors import InputError
from recbole_fair.plugin.training.adapters import Adapter
from recbole_fair.plugin.training.patching import overriding


@dataclass(frozen=True)
class BatchLayout:
    """How a batch is laid out. RecBole stacks blocks of the same samples, one for each negative.

    A sample is one row of a block. Some models rely on the blocks, so every part of a batch keeps them.

    Attributes:
        user_field: The column of users.
        copies: The number of blocks.
        triple_fields: The columns of a knowledge graph's triples, which belong to no sample.
    """

    user_field: str
    copies: int = 1
    triple_fields: frozenset[str] = frozenset()

    @classmethod
    def of(cls, loader: Any, user_field: str) -> Self:
        """The layout of the batches of `loader`, whose users are in `user_field`."""
        if not hasattr(loader, "kg_dataloader"):
            return cls(user_field, getattr(loader, "times", 1))
        triples = loader.kg_dataloader
        fields = frozenset([*triples.dataset.kg_feat.columns, triples.neg_tid_field])
        return cls(user_field, loader.general_dataloader.times, fields)

    def users(self, batch: Interaction) -> Tensor:
        """The user of each sample."""
        column = batch[self.user_field]
        return column[: len(column) // self.copies]

    def size(self, batch: Interaction) -> int:
        """The number of samples in `batch`."""
        return len(self.users(batch)) if self.user_field in batch else len(batch)

    def select(self, batch: Interaction, samples: Tensor) -> Interaction:
        """The part of `batch` with these `samples`, and with all the triples."""
        blocks = torch.arange(self.copies, device=samples.device)[:, None] * self.size(batch)
        rows = (blocks + samples).flatten()
        return Interaction(
            {name: batch[name] if name in self.triple_fields else batch[name][rows] for name in batch}
        )

    def slice(self, batch: Interaction, index: int, count: int) -> Interaction:
        """Part number `index` of `count` parts of `batch`. Both the samples and the triples are divided."""
        columns = {}
        for name in batch:
            blocks = batch[name].unflatten(0, (1 if name in self.triple_fields else self.copies, -1))
            # Some models fail on a single row, so a batch too small for two each is not divided.
            if blocks.shape[1] >= 2 * count:
                blocks = blocks.tensor_split(count, dim=1)[index]
            columns[name] = blocks.flatten(0, 1)
        return Interaction(columns)


class _KeptCall(NamedTuple):
    """One call of the adapter's `reuse` method. Its `arguments` are held so that their `ids` stay theirs."""

    ids: tuple[int, ...]
    arguments: Any
    output: Any


@dataclass(eq=False)
class Step:
    """One training step, as a method's losses see it.

    Attributes:
        model: The model that is trained.
        adapter: What is known of that model.
        layout: How the batch is laid out.
        dataset: The training split, without borrowed samples.
        batch: This rank's slice of the batch.
        size: The number of samples in the whole batch.
        share: This rank's part of a mean over the batch. It is 1 in a single process.
        loss: The model's own loss.
        history: Gives the interactions of `dataset` as users × items.
        borrowed: Users × items, the weights of further targets, for a model whose samples are whole users.
    """

    model: Any
    adapter: Adapter
    layout: BatchLayout
    dataset: Any
    batch: Interaction
    size: int
    share: float
    loss: Callable[[Interaction], Any]
    history: Callable[[], csr_array]
    borrowed: csr_array | None = None
    _calls: list[_KeptCall] = field(default_factory=list)
    _reusable: int = 0  # how many of those calls may answer a later one

    @property
    def users(self) -> Tensor:
        """Each sample's user, of shape (samples,)."""
        return self.layout.users(self.batch)

    def targets(self) -> tuple[Tensor, Tensor]:
        """The batch's liked interactions: each one's place in `users`, and its item."""
        users = self.users
        if self.adapter.by_user:
            pairs = self.history()[users.cpu().numpy().copy()].nonzero()
            samples, items = (torch.from_numpy(axis).long().to(users.device) for axis in pairs)
            return samples, items
        samples = torch.arange(len(users), device=users.device)
        reads_labels = getattr(self.model, "input_type", None) == InputType.POINTWISE
        if reads_labels and self.dataset.label_field in self.batch:
            samples = samples[self.batch[self.dataset.label_field][: len(users)] > 0]
        return samples, self.batch[self.dataset.iid_field][samples]

    def positives(self) -> tuple[Tensor, Tensor]:
        """The item of each liked interaction in the batch, and the model's score for it, with gradient."""
        samples, items = self.targets()
        rows = self.batch
        with leaving_no_cache(self.model):
            if self.adapter.by_user and self._calls:  # its loss has scored every item already
                output = self._calls[0].output
                return items, (output[0] if isinstance(output, tuple) else output)[samples, items].float()
            if self.adapter.by_user:
                rows = Interaction(
                    {self.dataset.uid_field: self.users[samples], self.dataset.iid_field: items}
                )
                samples = torch.arange(len(items), device=items.device)
            if self.adapter.scores_pairs and type(self.model).predict is not AbstractRecommender.predict:
                scores = self.model.predict(rows).flatten()[samples]
            else:
                scores = self.model.full_sort_predict(rows).reshape(-1, self.dataset.item_num)[samples, items]
        return items, scores.float()

    def reconstruction(self, users: Tensor, weights: Tensor) -> Tensor:
        """What further targets, with `weights` (users × items), add to the loss just taken of `users`."""
        assert self.adapter.reconstruct is not None
        return self.adapter.reconstruct(
            self.model, self._calls[-1].output if self._calls else None, users, weights
        )

    def has_loss(self, rows: Interaction) -> bool:
        """Whether any of the `rows` gives the model something to learn."""
        return self.adapter.has_loss is None or bool(self.adapter.has_loss(self.model, rows))

    def backbone_loss(self, rows: Interaction) -> list[Tensor]:
        """The parts of the model's loss, as if the whole batch were like `rows`."""
        parts = as_parts(self.loss(rows))
        # Calls become reusable only now. Within its loss, a model may repeat one for two dropout views.
        self._reusable = len(self._calls)
        if not self.has_loss(rows):
            trained = next(parameter for parameter in self.model.parameters() if parameter.requires_grad)
            return [trained.sum() * 0 for _ in parts]
        if self.borrowed is not None and self.adapter.reconstruct is not None:
            users = self.layout.users(rows)
            weights = torch.from_numpy(self.borrowed[users.cpu().numpy()].toarray()).to(users.device)
            parts[0] = parts[0] + self.reconstruction(users, weights)
        if self.adapter.summed and (scale := self.size / self.layout.size(rows)) != 1:
            parts = [part * scale for part in parts]
            if self.adapter.penalty is not None:
                parts[0] = parts[0] - (scale - 1) * self.adapter.penalty(self.model)
        return parts

    @contextmanager
    def reusing(self) -> Iterator[None]:
        """Within this block, the adapter's `reuse` method answers a repeated call from memory."""
        if self.adapter.reuse is None:
            yield
            return
        path, _, name = self.adapter.reuse.rpartition(".")
        owner = attrgetter(path)(self.model) if path else self.model
        compute = getattr(owner, name)

        def once(*args: Any, **kwargs: Any) -> Any:
            key = tuple(map(id, (*args, *kwargs, *kwargs.values())))
            for earlier, _, output in self._calls[: self._reusable]:
                if earlier == key:
                    return output
            output = compute(*args, **kwargs)
            self._calls.append(_KeptCall(key, (args, kwargs), output))
            return output

        with overriding(owner, name, once):
            yield


class LossTerm(Protocol):
    """A loss added to the backbone's. `name` is its curve; the ranks' values are summed."""

    name: str

    def __call__(self, step: Step) -> Tensor: ...


class Objective(Protocol):
    """A loss in place of the backbone's; the ranks' values are summed."""

    def __call__(self, step: Step) -> list[Tensor]: ...

    def readings(self) -> dict[str, float]:
        """Values for the curves, taken after each epoch."""
        ...


@contextmanager
def leaving_no_cache(model: Any) -> Iterator[None]:
    """Put the `model`'s attributes back after the block.

    Models keep embeddings from `predict` for evaluation, which must not see those of an earlier step.
    """
    attributes = dict(vars(model))
    try:
        yield
    finally:
        vars(model).clear()
        vars(model).update(attributes)


def as_parts(losses: Tensor | Sequence[Tensor]) -> list[Tensor]:
    """A model's `losses` as a list, whether it returned one or several."""
    return list(losses) if isinstance(losses, Sequence) else [losses]


@dataclass
class _FunctionTerm:
    """A plain function as a `LossTerm`."""

    function: Callable[[Step], Any]
    name: str

    def __call__(self, step: Step) -> Tensor:
        return _one_number(self.function(step), self.name) * step.share


@dataclass
class _FunctionObjective:
    """A plain function as an `Objective`."""

    function: Callable[[Step], Any]

    def __call__(self, step: Step) -> list[Tensor]:
        return [_one_number(part, "objective") * step.share for part in as_parts(self.function(step))]

    def readings(self) -> dict[str, float]:
        return {}


def as_terms(given: Any) -> list[LossTerm]:
    """The `given` terms or functions as `LossTerm`s. A function's name becomes that of its curve."""
    terms: list[LossTerm] = []
    for number, term in enumerate(given if isinstance(given, Iterable) else [given], 1):
        if not hasattr(_require_callable(term, "terms"), "name"):
            name, taken = getattr(term, "__name__", "<lambda>"), ["loss", *(other.name for other in terms)]
            term = _FunctionTerm(term, f"term_{number}" if name in ("<lambda>", *taken) else name)
        terms.append(term)
    return terms


def as_objective(given: Any) -> Objective | None:
    """The `given` objective or function as an `Objective`. None stays None."""
    return (
        given
        if given is None or hasattr(given, "readings")
        else _FunctionObjective(_require_callable(given, "objective"))
    )


def _require_callable(given: Any, field: str) -> Any:
    if not callable(given):
        raise InputError(f"Recipe.{field}: give a function of one training step, not {given!r}.")
    return given


def _one_number(value: Any, name: str) -> Tensor:
    """The value of a user's loss as a scalar, or a refusal if it is anything else."""
    if not isinstance(value, Tensor) or value.numel() != 1:
        given = f"a tensor of the shape {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise InputError(
            f"The loss '{name}' returned {given}. Return a tensor of one number, such as a mean."
        )
    return value.reshape(())
