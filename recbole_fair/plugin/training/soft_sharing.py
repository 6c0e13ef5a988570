"""Soft sharing: a few weighted samples for each user, borrowed from many."""

from pydantic import Field

from recbole_fair.plugin.training.inter_loss import InterLoss, InterLossOptions
from recbole_fair.plugin.training.methods import Need, Recipe, TrainingContext, register_training_method
from recbole_fair.plugin.training.plans import Planner, check_centres
from recbole_fair.sharing import BorrowingOptions, TransportOptions


class SoftSharingOptions(InterLossOptions, BorrowingOptions):
    inter_weight: float = Field(0.0, ge=0, description="Above 0, II-GOOT's inter loss is added.")


def _needs(options: SoftSharingOptions) -> list[Need]:
    return [Need.TARGETS, Need.REPRESENTATION] if options.inter_weight > 0 else [Need.TARGETS]


def _check(options: SoftSharingOptions, context: TrainingContext) -> None:
    if options.inter_weight > 0:
        check_centres(TransportOptions.model_validate({}), context)


@register_training_method("soft_sharing", options=SoftSharingOptions, needs=_needs, check=_check)
def soft_sharing(options: SoftSharingOptions, context: TrainingContext) -> Recipe:
    planner = Planner(context)
    terms = (
        [InterLoss(planner.centres(TransportOptions.model_validate({})), options)]
        if options.inter_weight > 0
        else []
    )
    return Recipe(borrowed=planner.borrowed(options), terms=terms, plan_files=planner.files)
