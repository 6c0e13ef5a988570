"""II-GOOT, and each of its two stages alone."""

from pydantic import Field

from recbole_fair.plugin.training.inter_loss import InterLoss, InterLossOptions
from recbole_fair.plugin.training.methods import Need, Recipe, TrainingContext, register_training_method
from recbole_fair.plugin.training.plans import Planner, check_centres, check_pairs
from recbole_fair.registry import Knob
from recbole_fair.sharing import TransportOptions

_TRAITS = {"reads": ["user_groups"], "tier": 1}
_SHARE_WEIGHT = Knob("share_weight", (0.03, 0.1, 0.3, 1, 3))


class IntraOptions(TransportOptions):
    """The options of `intra`."""

    share_weight: float = Field(
        1.0, gt=0, le=100, description="What a partner's item is worth, in real interactions."
    )


class InterOptions(InterLossOptions, TransportOptions):
    """The options of `inter`."""


class IIGOOTOptions(InterOptions, IntraOptions):
    """The options of `ii_goot`, which are those of both stages."""


def _check_both(options: IIGOOTOptions, context: TrainingContext) -> None:
    check_pairs(options, context)
    check_centres(options, context)


@register_training_method(
    "ii_goot",
    options=IIGOOTOptions,
    needs=[Need.TARGETS, Need.REPRESENTATION],
    check=_check_both,
    knob=_SHARE_WEIGHT,
    **_TRAITS,
)
def ii_goot(options: IIGOOTOptions, context: TrainingContext) -> Recipe:
    """Both stages at once: `intra` and `inter`."""
    pairs, clusters = intra(options, context), inter(options, context)
    files = pairs.plan_files | clusters.plan_files
    return Recipe(borrowed=pairs.borrowed, terms=clusters.terms, plan_files=files)


@register_training_method(
    "intra", options=IntraOptions, needs=[Need.TARGETS], check=check_pairs, knob=_SHARE_WEIGHT, **_TRAITS
)
def intra(options: IntraOptions, context: TrainingContext) -> Recipe:
    """Let the less active disadvantaged users also learn from a more active partner's items."""
    planner = Planner(context)
    return Recipe(borrowed=planner.shared(options, options.share_weight), plan_files=planner.files)


@register_training_method(
    "inter",
    options=InterOptions,
    needs=[Need.REPRESENTATION],
    check=check_centres,
    knob=Knob("inter_weight", (0.0001, 0.0005, 0.002, 0.01, 0.05)),
    **_TRAITS,
)
def inter(options: InterOptions, context: TrainingContext) -> Recipe:
    """Draw each disadvantaged user's representation towards that of a similar advantaged user."""
    planner = Planner(context)
    return Recipe(terms=[InterLoss(planner.centres(options), options)], plan_files=planner.files)
