"""What `optimal` found. Serving, the commands and the report all read it from here."""

from typing import Literal

from pydantic import BaseModel, Field

from recbole_fair.core.exposure import Weighting
from recbole_fair.core.user_placement import UserPlacement
from recbole_fair.core.verdicts import Conflict
from recbole_fair.reranking.hit_chance import HitChance

Scale = Literal["none", "range"]
Cost = Literal["even", "least_total"]


class SegmentPrices(BaseModel):
    """The prices of one rule's groups in one segment. Those that are 0 are left out."""

    segment: str = Field(description="The value of the rule's `by` column.")
    groups: list[int] = Field(description="The indices of the groups that have a price.")
    prices: list[float] = Field(description="Their prices, in the same order.")


class RulePrices(BaseModel):
    """The prices of one rule's groups. Those that are 0 are left out."""

    rule: str = Field(description="The rule's label.")
    groups: list[int] = Field(description="The indices of the groups that have a price.")
    prices: list[float] = Field(description="Their prices, in the same order.")
    by_segment: list[SegmentPrices] = Field([], description="In their place, for a rule with `by`.")


class TargetBounds(BaseModel):
    """The target that the prices were fitted to."""

    low: list[float] = Field(description="Each main group's floor.")
    high: list[float] = Field(description="Each main group's ceiling.")
    divides: bool = Field(description="An item in several groups splits its exposure among them.")


class GroupWeights(UserPlacement):
    """What each group of one grouping of users adds to the weight on its users' values.

    A user's weight is 1, plus their group's number in each of the fit's `group_weights`.
    """

    rule: str | None = Field(description="The label of the rule on users, or None for the even cost.")
    weights: list[float] = Field(description="What each group adds. It may be negative.")
    losses: list[float] = Field(description="The share of its expected accuracy that each group loses.")


class OptimalFit(BaseModel):
    """The result of one run of `optimal`, apart from its lists. Results store it as `details`.

    Values and prices are in expected hits if `aim` is `hits`, and otherwise in the units of the scores.
    """

    feasible: bool = Field(description="False if a rule, the target or the caller's budget is missed.")
    conflicts: list[Conflict] = Field(description="The rules that are missed, and those in their way.")
    aim: Literal["hits", "score"] = Field(description="What a candidate's value is.")
    score: float = Field(description="The mean value of the lists.")
    gap: float = Field(description="The most value, weighted as `cost` does, that any lists could gain.")
    max_c_kl: float | None = Field(description="The budget for C_KL; None if no user has a history.")
    is_budget_given: bool = Field(False, exclude=True, description="Whether the caller gave it as a number.")
    least_c_kl: float | None = Field(description="The least C_KL that the rules allow, if it was sought.")
    prices: list[float] = Field(description="What a unit of each main group's exposure is worth.")
    rule_prices: list[RulePrices] = Field(description="The same for each of the further rules.")
    kl_weight: float = Field(description="What a nat of KL costs.")
    price_unit: float = Field(description="A price that moves exposure by a good part.")
    score_level: float = Field(description="A typical K-th best score, by which a server tells drift.")
    score_spread: float = Field(description="How far above that the middle of the top K lies.")
    target_bounds: TargetBounds | None = Field(description="The target, if there is one.")
    tie_width: float = Field(description="The most by which a user's hash moves a price, to part ties.")
    hit_chance: HitChance | None = Field(description="The map from scores to expected hits.")
    scale: Scale = Field(description="How each user's scores were rescaled.")
    k: int = Field(description="The length of a list.")
    weighting: Weighting = Field(description="The attention by rank.")
    overlapping: bool = Field(description="Whether some item is in several main groups.")
    cost: Cost = Field("least_total", description="How the cost of the rules was spread over the users.")
    cost_note: str | None = Field(None, description="Why it was not spread evenly, if that was asked for.")
    group_weights: list[GroupWeights] = Field([], description="The weights on the users' values.")
    short_lists: int = Field(0, description="How many lists caps or bans cut short, for want of candidates.")

    @property
    def short_note(self) -> str | None:
        """What a run says about `short_lists`, if there are any."""
        if not self.short_lists:
            return None
        return (
            f"Lists that 'optimal' left short, as caps or bans allow no more of their candidates: "
            f"{self.short_lists:,}. Score more items for each list, or relax those rules."
        )
