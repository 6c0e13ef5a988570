"""What a training method is given and what it returns, and the registry of methods."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.plugin.training.step import LossTerm, Objective
from recbole_fair.registry import Options, Registry


@dataclass(frozen=True, eq=False)
class TrainingContext:
    """All that a method may know of the data, in RecBole's numbering: index 0 is padding."""

    history: csr_array  # users × items, 1 for each distinct training item
    advantaged: np.ndarray  # one bool per user
    user_ids: Sequence[str] | np.ndarray
    item_ids: Sequence[str] | np.ndarray
    seed: int
    plan_folder: Path | None = None

    @property
    def disadvantaged(self) -> np.ndarray:
        mask = ~self.advantaged
        mask[0] = False
        return mask


@dataclass(frozen=True, eq=False)
class Recipe:
    """How one training differs from the backbone's own."""

    borrowed: csr_array | None = None  # users × items: further targets, and their mean draws per epoch
    objective: Objective | None = None  # takes the place of the backbone's loss
    terms: Sequence[LossTerm] = ()  # added to the loss
    plan_files: dict[str, Path] = field(default_factory=dict)


class Need(Enum):
    """What a method asks of a backbone, besides training by gradient."""

    TARGETS = "cannot learn from borrowed samples"
    REPRESENTATION = "has no user representation for the inter loss"


Prepare = Callable[[Any, TrainingContext], Recipe]


@dataclass(frozen=True)
class TrainingMethod:
    prepare: Prepare
    options: type[Options] = Options
    needs: Collection[Need] | Callable[[Any], Collection[Need]] = ()  # may depend on the options


training_methods: Registry[TrainingMethod] = Registry("training method")


def register_training_method(name: str, **traits: Any) -> Callable[[Prepare], Prepare]:
    """Register `function(options, context) -> Recipe` under `name`; `traits` are `TrainingMethod`'s."""

    def register(function: Prepare) -> Prepare:
        training_methods.add(name, TrainingMethod(function, **traits))
        return function

    return register


@register_training_method("base")
def base(options: Options, context: TrainingContext) -> Recipe:
    return Recipe()
