"""One system under each rescorer: fitted and scored once, with every choice made on the validation split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from recbole_fair.compiled import working_clock
from recbole_fair.core.policy import Policy
from recbole_fair.pipeline.column_choice import ColumnChoice, choose_columns, column_named
from recbole_fair.pipeline.console import Display
from recbole_fair.pipeline.prepared import UNCHANGED, PreparedSplit
from recbole_fair.pipeline.selection import ValidatedSetting, best_setting, distance_from_target
from recbole_fair.pipeline.study import Study
from recbole_fair.pipeline.system import Split, System
from recbole_fair.registry import Method
from recbole_fair.reranking.problem import rerankers
from recbole_fair.reranking.solving import Reranked
from recbole_fair.rescoring.lift import FittedLift
from recbole_fair.rescoring.rescorer import Rescoring, RescoringContext, rescorers
from recbole_fair.results import Trial
from recbole_fair.settings.fair import Variant


@dataclass(frozen=True)
class References:
    """P_A, which ξ-UOF measures against: the advantaged users' accuracy under the untouched backbone.

    Attributes:
        valid: on the validation split, by accuracy key.
        reported: on the reported split.
    """

    valid: Mapping[str, float] | None = None
    reported: Mapping[str, float] | None = None


@dataclass(frozen=True, eq=False)
class Rescored:
    """A system's scores after one rescorer, ready to be reranked.

    Attributes:
        variant: the rescorer and its options.
        prepared: the reported split's candidates, which lead on to those of the validation split.
        details: what the rescorer fitted.
        seconds: the time taken by "rescore" and "score".
        fitted_lift: what a server needs to give the same scores, if the rescorer is `lift`.
    """

    variant: Variant
    prepared: PreparedSplit
    details: dict[str, object]
    seconds: dict[str, float] = field(default_factory=dict)
    fitted_lift: FittedLift | None = None


class Assessment:
    """One system in one study, scored under each rescorer.

    Making one scores the system, which under `torchrun` all processes do together. The rest is for the first
    process alone.

    Args:
        study: what is asked.
        system: the scores or the served lists.
        display: shows the progress.
        base: the untouched backbone's references; None if this system is that backbone.

    Attributes:
        choice: the columns to measure.
        rescored: one for each rescorer that gets rows. The first leaves the scores as they are.
        trials: the settings that have been tried on the validation split.
    """

    def __init__(
        self, study: Study, system: System, display: Display, base: References | None = None
    ) -> None:
        self.study, self.system, self.display, self.base = study, system, display, base
        self.choice: ColumnChoice = choose_columns(study, system.reported)
        self.trials: list[Trial] = []
        self.goal = study.goal.for_lists(study.k)
        self.rescored: list[Rescored] = []
        for variants in study.fair.rescorers.values():
            tried = [self._rescore(variant) for variant in variants]
            if self._selects(variants):
                settings = [(one.prepared, UNCHANGED, study.policy) for one in tried]
                tried = [tried[self._select(rescorers[variants[0].method], variants, {}, settings)]]
            self.rescored += tried

    @cached_property
    def reference(self) -> dict[str, float]:
        """P_A on the reported split, by accuracy key."""
        untouched = self.rescored[0].prepared
        own = untouched.reference(self.choice.columns) if self.base is None else self.base.reported
        return {**(own or {}), **self.study.fair.reference}

    @cached_property
    def valid_reference(self) -> Mapping[str, float]:
        """P_A on the validation split, by accuracy key."""
        prepared = self.rescored[0].prepared.validation
        if self.base is not None:
            return self.base.valid or {}
        return prepared.reference(self.choice.columns) if prepared else {}

    def choose(self, rescored: Rescored, variants: list[Variant], policy: Policy) -> list[Variant]:
        """Those of one reranker's `variants` that get a row, on the scores `rescored` under `policy`."""
        if not self._selects(variants):
            return variants
        settings = [(rescored.prepared, variant, policy) for variant in variants]
        before = {"rescore": rescored.variant.method}
        return [variants[self._select(rerankers[variants[0].method], variants, before, settings)]]

    def title(self, *methods: str) -> str:
        """The system followed by `methods`, as the terminal names them."""
        return " + ".join([f"{self.system.model}/{self.system.train}", *(m for m in methods if m != "none")])

    def _selects(self, variants: Sequence[Variant]) -> bool:
        """Whether one of these is to be chosen."""
        return len(variants) > 1 and self.study.fair.block.sweep == "select"

    def _rescore(self, variant: Variant) -> Rescored:
        """Fit the rescorer `variant`, and score the splits under it."""
        study, system, started = self.study, self.system, working_clock()
        with self.display.step(f"Scoring {self.title(variant.method)}"):
            rescoring = fit_rescorer(study, variant, system.validation, system.seed)
            fitted = working_clock()
            rerankings = [one for variants in study.fair.rerankers.values() for one in variants]
            validation = system.validation if study.fair.reads_validation else None
            prepared = prepare(
                study, system.reported, validation, rerankings, rescoring, self.choice.needs_ranking
            )
        seconds = {"score": working_clock() - fitted}
        if rescoring is None:
            return Rescored(variant, prepared, {}, seconds)
        seconds["rescore"] = fitted - started
        return Rescored(variant, prepared, rescoring.details, seconds, rescoring.fitted_lift)

    def _select(
        self,
        method: Method,
        variants: list[Variant],
        before: dict[str, str],
        settings: list[tuple[PreparedSplit, Variant, Policy]],
    ) -> int:
        """The index of the variant that does best on the validation split.

        Args:
            method: the rescorer or reranker whose `variants` these are.
            before: for a reranker, the rescorer that it follows, as a field of `Trial`.
            settings: for each variant, the scores, the reranker and the policy that make its lists.
        """
        study, goal, is_reranker = self.study, self.goal, bool(before)
        if method.knob:
            is_strength = method.knob.option in variants[0].swept
        else:  # any option of a reranker may be its strength
            is_strength = is_reranker and (study.fair.asks_about_items or bool(settings[0][2].all_rules))
        judge = None
        if is_strength and not goal.is_fairness:
            judge = FairnessJudge(study, self.choice, method.knob.metric if method.knob else "")

        tried = []
        for prepared, reranker, policy in settings:
            assert prepared.validation is not None
            reranked = prepared.validation.rerank(reranker, policy, wants_details=False)
            columns = study.columns(goal.names)
            measured = prepared.validation.measure(
                reranked, columns, self.valid_reference, topk=[goal.k or 1]
            )
            one = ValidatedSetting(
                goal.value(measured.metrics, policy),
                feasible=reached_its_aims(reranked),
                complies=not is_reranker or all(verdict.met for verdict in reranked.rules),
            )
            tried.append(judge.judged(one, prepared.validation, reranked) if judge else one)

        untouched = -np.inf
        if judge and is_reranker and (earlier := settings[0][0].validation):
            untouched = judge.unfairness(earlier, earlier.rerank(UNCHANGED, settings[0][2]))
        place = best_setting(tried, goal, untouched)
        best = variants[place]
        self.display.say(
            f"{self.title(*before.values(), best.method)}: {choice_told(best.swept, tried[place])}"
        )
        steps = (
            {**before, "rerank": best.method} if is_reranker else {"rescore": best.method, "rerank": "none"}
        )
        common: dict[str, Any] = {**self.system.identity, **steps, "metric": goal.key}
        self.trials += [
            Trial(**common, options=v.swept, value=one.value, unfairness=one.unfairness, chosen=v is best)
            for v, one in zip(variants, tried, strict=True)
        ]
        return place


@dataclass(frozen=True, eq=False)
class FairnessJudge:
    """Says how fair the lists are that a method makes at one strength.

    Attributes:
        study: what is asked.
        choice: the study's columns.
        own_metric: the metric that the method's strength improves, if it is not the fairness of exposure.
    """

    study: Study
    choice: ColumnChoice
    own_metric: str = ""

    def judged(
        self, tried: ValidatedSetting, prepared: PreparedSplit, reranked: Reranked
    ) -> ValidatedSetting:
        """`tried`, with the fairness of its lists `reranked` on `prepared`.

        Lists that meet all that is asked of them are fair enough, and are not compared any further.
        """
        if self.own_metric:
            return replace(tried, unfairness=self.unfairness(prepared, reranked))
        if reranked.verdicts and reranked.complies:
            return replace(tried, complies=True)
        return replace(tried, complies=False, unfairness=self.unfairness(prepared, reranked))

    def unfairness(self, prepared: PreparedSplit, reranked: Reranked) -> float:
        """A number that is smaller the fairer the lists `reranked` on `prepared` are."""
        study = self.study
        # A gap between users says nothing of how near the lists are to what is asked for items.
        by_frontier = study.fair.frontier and not self.choice.fairness.is_gap
        if reranked.verdicts and not (self.own_metric or by_frontier):
            return float(sum(v.rule.excess(v.values).clip(min=0).sum() for v in reranked.verdicts))
        column = self.choice.fairness
        if self.own_metric:
            column = column_named(study, self.own_metric, self.choice.leading)
        value = prepared.measure(reranked, [column], None, topk=[study.k]).metrics[f"{column.key}@{study.k}"]
        return -column.direction * value if column.direction else distance_from_target(value, reranked.policy)


def choice_told(options: Mapping[str, Any], chosen: ValidatedSetting) -> str:
    """What the terminal says when the setting `chosen`, with these `options`, has won."""
    reason = "" if chosen.unfairness is None else ", the fairest. Use fair.frontier to compare strengths"
    return f"validation chose {options}{reason}"


def reached_its_aims(reranked: Reranked) -> bool:
    """Whether the reranker met the target, if it aims at one, and its own constraints."""
    return reranked.target_met is not False and reranked.feasible


def fit_rescorer(study: Study, variant: Variant, validation: Split | None, seed: int) -> Rescoring | None:
    """The rescorer `variant`, fitted with `seed` and, if it needs that, on `validation`. None for `none`."""
    if variant.method == "none":
        return None
    rescorer, given = rescorers[variant.method], None
    if rescorer.needs_validation and validation is not None:
        given = validation.for_rescorer()
    return rescorer.fit(RescoringContext(study.known, study.user_groups, given, seed), variant.options)


def prepare(
    study: Study,
    split: Split,
    validation: Split | None,
    rerankings: Sequence[Variant],
    rescoring: Rescoring | None,
    ranked: bool,
) -> PreparedSplit:
    """Score `split`, and `validation` if one is given, and keep the candidates that the `rerankings` want.

    `rescoring` is applied to the scores first. With `ranked`, what NDCG_each needs is kept too.
    """
    earlier = None
    if validation is not None:
        earlier = PreparedSplit(study, validation, rerankings, rescoring=rescoring, ranked=ranked)
        earlier.validation = earlier
    if split is validation and earlier is not None:
        return earlier
    return PreparedSplit(study, split, rerankings, rescoring=rescoring, validation=earlier, ranked=ranked)
