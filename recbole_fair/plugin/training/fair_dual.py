"""FairDual (Xu et al. 2025): each item group has a price, and the loss of its items counts 1 − price."""

import numpy as np
import torch
from pydantic import Field
from recbole.model.abstract_recommender import AbstractRecommender
from recbole.utils import ModelType
from scipy.sparse import csr_array
from torch import Tensor

from recbole_fair.plugin.data.splits import HeldOut
from recbole_fair.plugin.data.splitting import take
from recbole_fair.plugin.evaluation.scoring import ModelScores
from recbole_fair.plugin.training.item_weights import by_item, weighted_loss
from recbole_fair.plugin.training.methods import Need, Recipe, TrainingContext, register_training_method
from recbole_fair.plugin.training.step import Step, leaving_no_cache
from recbole_fair.registry import Knob, Options
from recbole_fair.sparse import pairs_matrix


class FairDualOptions(Options):
    """The options of `fair_dual`."""

    fairness: float = Field(1.0, ge=0, description="λ, the weight of the worst-off group's exposure.")
    step_size: float = Field(0.3, gt=0, description="How far prices move in one epoch, in units of λ.")
    momentum: float = Field(0.2, gt=0, le=1, description="α, the weight of the latest batch in a step.")
    k: int = Field(10, ge=1, description="The length of the lists on which exposure is counted.")
    sampled_users: int = Field(32, ge=1, description="How many users' lists are counted in each step.")
    sampled_items: int = Field(
        700, ge=1, description="How many items a model ranks that scores pair by pair."
    )


class GroupPrices:
    """A price for each item group, moved by dual descent to raise the lowest ratio of exposure to due share.

    No price is above 0: a cap on exposure would hold whatever λ is, and leave nothing to trade.

    Args:
        due: Each group's due share, of shape (groups,). A group that is due nothing has no price.
        options: The weight of fairness, and how prices move.
    """

    def __init__(self, due: np.ndarray, options: FairDualOptions) -> None:
        self.options, self.priced = options, due > 0
        self.due = due[self.priced]
        self.values, self.drift = np.zeros(len(due)), np.zeros(len(self.due))

    def update(self, shown: np.ndarray, part_of_epoch: float) -> None:
        """Take one step. `shown` is each group's share of the slots, and `part_of_epoch` the batch's size."""
        options, due = self.options, self.due
        self.drift += options.momentum * (due - shown[self.priced] - self.drift)
        step = options.step_size * options.fairness * part_of_epoch / len(due)
        worth = due * self.values[self.priced] - step * self.drift / due
        # The nearest vector with no entry above 0 and a sum of at least −λ.
        shift = np.max((-np.sort(worth).cumsum() - options.fairness) / np.arange(1, len(due) + 1), initial=0)
        self.values[self.priced] = np.minimum(worth + shift, 0) / due


class PricedLoss:
    """The backbone's loss with items weighted by their groups' prices, from `options` and `context`."""

    def __init__(self, options: FairDualOptions, context: TrainingContext) -> None:
        self.options, self.history = options, context.history
        groups, target = context.require_item_groups(), context.target
        self.membership = groups.membership
        due = groups.catalogue_shares
        if target is not None:
            due = due.clip(target.low, target.high)
        self.prices = GroupPrices(due / due.sum(), options)
        self.random, self.lots = np.random.default_rng(context.seed).spawn(2)
        self.learners = np.flatnonzero(np.diff(context.history.indptr))

    def __call__(self, step: Step) -> list[Tensor]:
        weights = 1 - by_item(self.prices.values, self.membership)
        parts = weighted_loss(step, weights, self.lots)
        rows = step.dataset.user_num if step.adapter.by_user else len(step.dataset)
        self.prices.update(self._exposure(step), step.size / rows)
        return [part * step.share for part in parts]

    def readings(self) -> dict[str, float]:
        """The largest weight that any item has now."""
        return {"largest_weight": float(1 - self.prices.values.min())}

    def _exposure(self, step: Step) -> np.ndarray:
        """The groups' shares of the slots in a few users' lists. Every rank draws the same users."""
        slots = np.zeros(len(self.membership.groups))
        with leaving_no_cache(step.model):
            for batch in ModelScores(step.model, self._sample(step)):
                scores = torch.as_tensor(batch.scores)
                best = scores.topk(min(self.options.k, scores.shape[1]))
                items = best.indices.cpu().numpy()
                items = items if batch.items is None else np.take_along_axis(batch.items, items, axis=1)
                slots += np.bincount(items[best.values.isfinite().cpu().numpy()], minlength=len(slots))
        return self.membership.totals(slots, split=True) / max(slots.sum(), 1)

    def _sample(self, step: Step) -> HeldOut:
        """A few users, drawn at random, as a split that can be scored."""
        dataset, count, n_items = step.dataset, self.options.sampled_users, self.history.shape[1]
        if dataset.config["MODEL_TYPE"] == ModelType.SEQUENTIAL:
            dataset = dataset.copy(take(dataset.inter_feat, self.random.integers(len(dataset), size=count)))
            users = dataset.inter_feat[dataset.uid_field].numpy()
        else:
            users = self.random.choice(self.learners, count)
        nothing = csr_array((count, n_items), dtype=bool)
        hidden = nothing if dataset.config["repeatable"] else self.history[users].astype(bool)
        sampled = None
        if type(step.model).full_sort_predict is AbstractRecommender.full_sort_predict:
            items = 1 + self.random.permutation(n_items - 1)[: self.options.sampled_items]
            rows = np.arange(count).repeat(len(items))
            sampled = pairs_matrix(rows, np.tile(items, count), nothing.shape) > hidden
        return HeldOut("valid", dataset, users, nothing, hidden, sampled)


@register_training_method(
    "fair_dual",
    options=FairDualOptions,
    needs=[Need.ITEMS],
    reads=["item_groups", "target"],
    knob=Knob("fairness", (0, 0.3, 1, 3, 10, 30)),
)
def fair_dual(options: FairDualOptions, context: TrainingContext) -> Recipe:
    """Weigh up the loss of items whose groups get too little exposure."""
    return Recipe(objective=PricedLoss(options, context))
