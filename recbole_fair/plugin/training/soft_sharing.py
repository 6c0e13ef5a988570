"""Soft sharing: a few weighted samples for each user, borrowed from many."""

from pydantic import Field

from recbole_fair.plugin.training.inter_loss import InterLoss, InterLossOptions
from recbole_fair.plugin.training.methods import Need, Recipe, TrainingContext, register_training_method
from recbole_fair.plugin.training.plans import Planner, check_centres
from recbole_fair.sharing import BorrowingOptions, TransportOptions

# Borrowed samples regularise a model themselves, so its own penalty is multiplied by the real samples'
# share to this power.
RELIEF = 3


class SoftSharingOptions(InterLossOptions, BorrowingOptions):
    """`fair.soft_sharing`."""

    """The options of `soft_sharing`."""

    inter_weight: float = Field(0.0, ge=0, description="Above 0, II-GOOT's inter loss is added.")
    regularisation: float | None = Field(
        None,
        ge=0,
        description="Multiplies the backbone's `weight_decay` and `reg_weight`. By default it falls with the "
        "share of samples that are borrowed.",
    )


def _needs(options: SoftSharingOptions) -> list[Need]:
    """What the backbone must offer: the inter loss also needs its users' representations."""
    return [Need.TARGETS, Need.REPRESENTATION] if options.inter_weight > 0 else [Need.TARGETS]


def _check(options: SoftSharingOptions, context: TrainingContext) -> None:
    """Refuse, before any training, user groups that the inter loss cannot cluster."""
    if options.inter_weight > 0:
        check_centres(TransportOptions.model_validate({}), context)


@register_training_method(
    "soft_sharing", options=SoftSharingOptions, needs=_needs, reads=("user_groups",), check=_check, tier=2
)
def soft_sharing(options: SoftSharingOptions, context: TrainingContext) -> Recipe:
    """Add borrowed samples to the training, and relax the backbone's regularisation to match."""
    planner = Planner(context)
    terms = []
    if options.inter_weight > 0:
        terms.append(InterLoss(planner.centres(TransportOptions.model_validate({})), options))
    borrowed, factor = planner.borrowed(options), options.regularisation
    if factor is None:
        factor = float(context.history.nnz / (context.history.nnz + borrowed.sum())) ** RELIEF
    return Recipe(borrowed=borrowed, terms=terms, plan_files=planner.files, regularisation=factor)
