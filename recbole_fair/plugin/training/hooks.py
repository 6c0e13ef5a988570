"""The mixin that applies a training method within the model's own trainer."""

import logging
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy.sparse import csr_array

from recbole_fair.errors import InputError
from recbole_fair.plugin.ranks import rank, world_size
from recbole_fair.plugin.training import parallel
from recbole_fair.plugin.training.adapters import Adapter
from recbole_fair.plugin.training.borrowed import BorrowedRows
from recbole_fair.plugin.training.hooked_loss import HookedLoss
from recbole_fair.plugin.training.methods import Recipe, TrainingContext, training_methods
from recbole_fair.plugin.training.negatives import CandidateJudge
from recbole_fair.plugin.training.patching import overriding, scale_regularisation, use_row_selection
from recbole_fair.plugin.training.speed import Shortcuts
from recbole_fair.plugin.training.support import check_support
from recbole_fair.plugin.training.zoo import adapter_for
from recbole_fair.registry import Options

if TYPE_CHECKING:
    from recbole.trainer import Trainer as _Trainer
else:
    _Trainer = object

logger = logging.getLogger("recbole_fair")


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Puts the global generators back afterwards.

    A library may draw from them when it is first imported. The first training in a process would then differ
    from a later one with the same seed.
    """
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)


class TrainingHooks(_Trainer):
    """A mixin that goes before the model's own trainer class, and applies a training method.

    That class still runs the epoch. Some trainers ignore a loss that is passed to them, so for the length of
    an epoch the model's own loss method is wrapped instead.
    """

    _recipe = Recipe()
    _context: TrainingContext
    _borrowed: csr_array | None = None
    _borrowed_rows: BorrowedRows | None = None

    def use_method(self, name: str, options: Options | None, context: TrainingContext) -> None:
        """Train by the method `name`, on `context`, in the next `fit`. Without `options`, use defaults."""
        method = training_methods[name]
        options = method.options() if options is None else options
        check_support(type(self.model), self.config, name, options)
        context = context.under(self.config)
        with random_state_kept():
            recipe = method.prepare(options, context)
        if not isinstance(recipe, Recipe):
            raise InputError(f"The training method {name} must return rf.Recipe(...), not {recipe!r}.")
        self._recipe, self._context = recipe, context
        self._borrowed = self._borrowed_rows = None
        if self._recipe.borrowed is not None:
            self._borrowed = csr_array(self._recipe.borrowed, dtype=np.float32)
            if self._borrowed.count_nonzero() == 0:
                logger.warning("%s found no sample to borrow on this data.", name)

    @cached_property
    def curves(self) -> dict[str, list[float]]:
        """One value per epoch, by name."""
        return {}

    @property
    def plan_files(self) -> dict[str, Path]:
        """The files that say who was paired and what was borrowed, by kind."""
        return self._recipe.plan_files

    @cached_property
    def _adapter(self) -> Adapter:
        return adapter_for(type(self.model), self.config)

    @cached_property
    def shortcuts(self) -> Shortcuts:
        """The faster steps that this model and config allow."""
        return Shortcuts(self.config, self.model)

    def _build_optimizer(self, **kwargs: Any) -> Any:
        return self.shortcuts.optimizer(super()._build_optimizer(**kwargs))

    def _train_epoch(
        self, train_data: Any, epoch_idx: int, loss_func: Any = None, show_progress: bool = False
    ) -> Any:
        """One epoch of the model's own trainer, with the training method's changes in force."""
        recipe, adapter, started = self._recipe, self._adapter, time.perf_counter()
        distributed = world_size() > 1 and adapter.by_gradient
        sharded = parallel.are_sharded(self.config)
        if self.config["train_neg_sample_args"]["dynamic"]:
            train_data.get_model(CandidateJudge(self.model, self.config))
        if distributed and not self.curves:
            parallel.copy_from_first_rank(list(self.model.parameters()))
        hooked = HookedLoss(self.model, adapter, recipe, train_data, self._borrowed, sharded)
        readings: dict[str, float] = {}
        with ExitStack() as stack:
            self.shortcuts.choose_threads(stack)
            use_row_selection(self.model, stack)
            if recipe.regularisation != 1:
                scale_regularisation(self.model, self.optimizer, recipe.regularisation, stack)
            if self._borrowed is not None:
                train_data, readings["borrowed_samples"] = self._share(train_data, epoch_idx, stack)
            for name, method in self.shortcuts.methods(shares_forward=bool(recipe.terms)).items():
                stack.enter_context(overriding(self.model, name, method))
            changed = recipe.objective or recipe.terms or hooked.borrowed is not None
            wraps = changed or (distributed and not sharded)
            if wraps:
                hooked.install(stack)
            losses = super()._train_epoch(
                train_data, epoch_idx, loss_func=loss_func, show_progress=show_progress
            )
        if wraps and hooked.steps == 0:
            raise InputError(
                f"The trainer of {self.config['model']} never called `{adapter.loss_method}`, so the "
                "training hooks cannot act. Name the model's loss in its adapter's `loss_method`."
            )
        if distributed:
            parallel.copy_from_first_rank(list(self.model.buffers()))
        readings |= hooked.term_totals() | (recipe.objective.readings() if recipe.objective else {})
        self._record(epoch_idx, losses, readings)
        self.shortcuts.seconds += time.perf_counter() - started
        return losses

    def _share(self, loader: Any, epoch: int, stack: ExitStack) -> tuple[Any, float]:
        """The epoch's loader, and how many samples are borrowed in it."""
        adapter, borrowed = self._adapter, self._borrowed
        assert borrowed is not None
        if adapter.while_sharing is not None:
            stack.enter_context(adapter.while_sharing(self.model, borrowed))
        if adapter.reconstruct is not None:
            return loader, borrowed.sum()
        if self._borrowed_rows is None:
            self._borrowed_rows = BorrowedRows(borrowed, loader, self.model, adapter, self._context)
        return self._borrowed_rows.mix_into(loader, epoch)

    def _record(self, epoch: int, losses: Any, readings: dict[str, float]) -> None:
        """Add the epoch's loss and readings to the curves, the log and TensorBoard."""
        for name, value in {"loss": np.sum(losses), **readings}.items():
            self.curves.setdefault(name, []).append(float(value))
        if readings and rank() == 0:
            logger.info("epoch %d: %s", epoch, ", ".join(f"{k} {v:.6g}" for k, v in readings.items()))
            for name, value in readings.items():
                self.tensorboard.add_scalar(f"Fair/{name}", value, epoch)
