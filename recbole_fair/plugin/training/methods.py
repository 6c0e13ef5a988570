"""What a training method is given and what it returns, and the registry of methods."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from recbole.data.dataloader import UserDataLoader
from recbole.data.utils import get_dataloader
from recbole.utils import ModelType
from scipy.sparse import csr_array

from recbole_fair.core.grouping import Grouping
from recbole_fair.core.rules import Rule
from recbole_fair.core.users_and_items import Events
from recbole_fair.errors import InputError
from recbole_fair.plugin.training.step import as_objective, as_terms
from recbole_fair.registry import Method, Options, Registry


@dataclass(frozen=True, eq=False)
class TrainingContext:
    """All that a method may know of the data, in RecBole's numbering: index 0 is padding.

    Attributes:
        history: Users × items, with 1 for each distinct training item.
        advantaged: A mask of shape (users,). None for a method that does not read `user_groups`.
        user_ids: Each user's id as text.
        item_ids: Each item's id as text.
        seed: The run's seed.
        plan_folder: Where plans are stored. With None they are not stored.
        disliked: The part of `history` that the model is trained to reject, if any.
        user_groups: The run's first grouping of users.
        item_groups: The run's main grouping of items.
        target: The rule on `item_groups`. None if the run has none.
        events: Gives the liked training interactions, with their times.
    """

    history: csr_array
    advantaged: np.ndarray
    user_ids: Sequence[str] | np.ndarray
    item_ids: Sequence[str] | np.ndarray
    seed: int
    plan_folder: Path | None = None
    disliked: csr_array | None = None
    user_groups: Grouping | None = None
    item_groups: Grouping | None = None
    target: Rule | None = None
    events: Callable[[], Events] | None = None

    @property
    def liked(self) -> csr_array:
        """Users × items: the history without what was disliked."""
        return self.history if self.disliked is None else self.history - self.disliked

    @property
    def disadvantaged(self) -> np.ndarray:
        """A mask of the other users, of shape (users,). The padding user is in neither group."""
        mask = ~self.advantaged
        mask[0] = False
        return mask

    def require_item_groups(self) -> Grouping:
        """The item groups, or a refusal if there are none."""
        if self.item_groups is None:
            raise InputError("This training method needs item groups. Give its context `item_groups`.")
        return self.item_groups

    def under(self, config: Any) -> Self:
        """This context for a training by `config`, in which nothing is disliked unless it reads labels."""
        sampling = config["train_neg_sample_args"]
        ignores_labels = (
            "none" not in (sampling["distribution"], sampling["sample_num"])  # every row becomes a positive
            or (config["MODEL_TYPE"] == ModelType.SEQUENTIAL and config["loss_type"] == "CE")
            or get_dataloader(config, "train") is UserDataLoader
        )
        return replace(self, disliked=None) if ignores_labels else self


@dataclass(frozen=True, eq=False)
class Recipe:
    """How one training differs from the backbone's own.

    Attributes:
        borrowed: Users × items: further targets, and how often each is drawn in an epoch, on average.
        objective: An `Objective`, or a function of a `Step`, in place of the backbone's loss.
        terms: `LossTerm`s, or functions of a `Step`, that are added to the loss.
        plan_files: Files that show what the method decided, by kind.
        regularisation: Multiplies the optimizer's `weight_decay` and the model's `reg_weight`.
    """

    borrowed: csr_array | None = None
    objective: Any = None
    terms: Sequence[Any] = ()
    plan_files: dict[str, Path] = field(default_factory=dict)
    regularisation: float = 1.0

    def __post_init__(self) -> None:
        vars(self).update(terms=as_terms(self.terms), objective=as_objective(self.objective))


class Need(Enum):
    """What a method asks of a backbone, besides training by gradient."""

    TARGETS = "cannot learn from borrowed samples"
    REPRESENTATION = "has no user representation for the inter loss"
    ITEMS = "has no loss for a single item"


Reading = Literal["user_groups", "item_groups", "target"]
Prepare = Callable[[Any, TrainingContext], Recipe]


@dataclass(frozen=True)
class TrainingMethod(Method):
    """A registered training method.

    Attributes:
        prepare: Makes the `Recipe` from the method's options and the `TrainingContext`.
        needs: What it asks of a backbone, or a function of the options that says so.
        reads: What it reads of its context beyond the history. It is given no more, and a stored model is
            trained again only when one of these changes.
        check: Raises, cheaply and before any training, the `InputError` that `prepare` would raise.
    """

    prepare: Prepare
    needs: Collection[Need] | Callable[[Any], Collection[Need]] = ()
    reads: Collection[Reading] = ("user_groups", "item_groups", "target")
    check: Callable[[Any, TrainingContext], None] | None = None


training_methods: Registry[TrainingMethod] = Registry("training method")


def register_training_method(name: str, **traits: Any) -> Callable[[Prepare], Prepare]:
    """Register `function(options, context) -> Recipe` under `name`; `traits` are `TrainingMethod`'s."""

    def register(function: Prepare) -> Prepare:
        training_methods.add(name, TrainingMethod(function, **traits), function)
        return function

    return register


@register_training_method("base", reads=())
def base(options: Options, context: TrainingContext) -> Recipe:
    """Train the backbone exactly as RecBole does."""
    return Recipe()
