"""The model's loss during one epoch: of this rank's slice, with the recipe's changes."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

from recbole.data.interaction import Interaction
from scipy.sparse import csr_array
from torch import Tensor

from recbole_fair.plugin.ranks import rank, world_size
from recbole_fair.plugin.training import parallel
from recbole_fair.plugin.training.adapters import Adapter
from recbole_fair.plugin.training.methods import Recipe
from recbole_fair.plugin.training.patching import overriding
from recbole_fair.plugin.training.representations import joining_gradients
from recbole_fair.plugin.training.step import BatchLayout, Step, as_parts


class HookedLoss:
    """Wraps a model's loss, so that its own trainer follows a recipe.

    Args:
        model: The model that is trained.
        adapter: What is known of that model.
        recipe: What the training method changes.
        loader: The training loader.
        borrowed: Users × items, the weights of further targets, if there are any.
        sharded: Whether RecBole gives each rank its own batch, and averages their gradients itself.
    """

    def __init__(
        self,
        model: Any,
        adapter: Adapter,
        recipe: Recipe,
        loader: Any,
        borrowed: csr_array | None,
        sharded: bool = False,
    ) -> None:
        self.model, self.adapter, self.recipe = model, adapter, recipe
        self.borrowed = borrowed if adapter.reconstruct else None  # otherwise they come as rows
        self.dataset = loader._dataset
        self.layout = BatchLayout.of(loader, self.dataset.uid_field)
        self.history = cache(lambda: csr_array(loader._dataset.inter_matrix("csr")))
        self.sums = {term.name: next(model.parameters()).new_zeros(()) for term in recipe.terms}
        self.sharded = sharded
        self.steps = 0
        self.running = False

    def install(self, stack: ExitStack) -> None:
        """Replace the model's loss methods until `stack` is closed."""
        for name in {self.adapter.loss_method, "calculate_kg_loss"}:
            if hasattr(self.model, name):
                stack.enter_context(overriding(self.model, name, self._wrap(getattr(self.model, name))))

    def term_totals(self) -> dict[str, float]:
        """The sum of each added term over the epoch and over all ranks."""
        return {name: float(parallel.total(value)) for name, value in self.sums.items()}

    def _wrap(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        """The model's `loss` with the recipe's changes. A call from within that loss is left as it is."""

        def hooked(batch: Interaction, *args: Any, **kwargs: Any) -> Any:
            if self.running:  # one of the model's losses calls another
                return loss(batch, *args, **kwargs)
            self.steps += 1
            with overriding(self, "running", True):
                parts = self._parts(batch, lambda rows: loss(rows, *args, **kwargs))
            return tuple(parts) if len(parts) > 1 else parts[0]

        return hooked

    def _parts(self, batch: Interaction, loss: Callable[[Interaction], Any]) -> Sequence[Tensor]:
        """The parts of the loss of a whole batch, of which this rank computes its slice."""
        ranks = world_size()
        size, own, share = self.layout.size(batch), batch, 1 / ranks
        if ranks > 1 and not self.sharded:
            own = self.layout.slice(batch, rank(), ranks)
            share = self.layout.size(own) / size if self.layout.size(own) < size else 1 / ranks
        if self.layout.user_field in batch:
            step = Step(
                model=self.model,
                adapter=self.adapter,
                layout=self.layout,
                dataset=self.dataset,
                batch=own,
                size=size,
                share=share,
                loss=loss,
                history=self.history,
                borrowed=self.borrowed,
            )
            parts = self._recipe_parts(step)
        else:  # knowledge-graph triples, which belong to no user
            parts = [part * share for part in as_parts(loss(own))]
        if self.sharded:
            return [part * ranks for part in parts]
        return parallel.combine(parts, self.model) if ranks > 1 else parts

    def _recipe_parts(self, step: Step) -> list[Tensor]:
        """The parts of the objective or of the backbone's loss, with the terms added to the first."""
        with step.reusing():
            if self.recipe.objective is not None:
                parts = self.recipe.objective(step)
            else:
                parts = [part * step.share for part in step.backbone_loss(step.batch)]
            with joining_gradients(parts[0]):
                for term in self.recipe.terms:
                    value = term(step)
                    self.sums[term.name] += value.detach()
                    # Add it to the first part, since some trainers drop the last or expect only one.
                    parts[0] = parts[0] + value
        return parts
