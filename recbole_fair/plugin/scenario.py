"""RecBole's splits and models as a source for the pipeline."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from recbole_fair.core.exposure import rank_weights
from recbole_fair.core.group_definitions import DEFAULT_USER_GROUPS
from recbole_fair.core.histories import history_note
from recbole_fair.core.notes import Notes
from recbole_fair.core.rules import Rule
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError
from recbole_fair.measures.measuring import Measured
from recbole_fair.measures.metric import MetricColumn
from recbole_fair.pipeline.groups import user_groups
from recbole_fair.pipeline.prepared import PreparedSplit
from recbole_fair.pipeline.study import Study, make_studies
from recbole_fair.pipeline.system import Split
from recbole_fair.plugin.data.dataset import read_labels
from recbole_fair.plugin.data.splits import HeldOut, Splits
from recbole_fair.plugin.evaluation import metrics
from recbole_fair.plugin.evaluation.metrics import validation_goal
from recbole_fair.plugin.evaluation.scoring import ModelScores
from recbole_fair.plugin.training import TrainingContext, training_methods
from recbole_fair.settings.fair import FairSettings


@dataclass(frozen=True, eq=False)
class Scenario:
    """A data set's splits under one study. Arrays are in RecBole's numbering, where 0 is padding.

    Attributes:
        splits: The training, validation and test data.
        study: The groups, the rules and the metrics.
        validates_all: Whether validation measures all of `metrics`, as RecBole's own trainer does.
    """

    splits: Splits
    study: Study
    validates_all: bool = False

    @property
    def config(self) -> Any:
        """RecBole's config."""
        return self.splits.config

    @cached_property
    def advantaged(self) -> np.ndarray:
        """The mask of advantaged users for training. If no grouping names any, the default split is used."""
        mask = self.study.everyone.advantaged
        return (
            user_groups(self.study.known, DEFAULT_USER_GROUPS).membership.contains(0)
            if mask is None
            else mask
        )

    @cached_property
    def target(self) -> Rule | None:
        """The target for training and its validation, without the default that a reranker brings."""
        study = self.study
        needed = any("target" in column.metric.needs for column in study.columns([study.goal.name]))
        return study.policy.target if study.fair.block.target or needed else None

    def training_context(self, plan_folder: Path | None, method: str) -> TrainingContext:
        """What the training `method` has declared that it reads. Its plans are stored in `plan_folder`."""
        splits, study, reads = self.splits, self.study, training_methods[method].reads
        return TrainingContext(
            splits.history,
            self.advantaged if "user_groups" in reads else None,  # type: ignore[arg-type]
            splits.user_ids,
            splits.item_ids,
            self.config["seed"],
            plan_folder,
            splits.disliked,
            study.user_groups[0] if "user_groups" in reads else None,
            study.item_groups if "item_groups" in reads else None,
            self.target if "target" in reads else None,
            study.known.events,
        )

    def split(self, held_out: HeldOut, model: Any = None, *, in_training: bool = False) -> Split:
        """The lists of `held_out`, with the scores of `model` if one is given.

        `in_training` is for the validation between epochs, which no setting for reporting may change.
        """
        splits, fair, phase = self.splits, self.study.fair, held_out.phase
        hide_seen = fair.block.hide_seen and not in_training
        if hide_seen:
            held_out = splits.without_seen[phase]
        scores = None if model is None else ModelScores(model, held_out, reseed=not in_training)
        protocol = splits.protocol(phase, hide_seen=hide_seen)
        split = Split(held_out.users, held_out.relevant, scores, protocol=protocol)
        if in_training or not fair.rescores:
            return split
        return replace(split, histories=splits.histories[phase], in_future=splits.validation_in_future)

    def validate(self, model: Any, reference: Mapping[str, float] | None) -> Measured:
        """The metrics of the `model`'s own lists on the validation split. `reference` holds P_A by metric."""
        study, goal = self.study, validation_goal(self.config)
        names, topk = goal.names, {goal.k or 1}
        if self.validates_all:
            names, topk = [*self.config["metrics"], *names], topk | set(study.topk)
        columns, split = study.columns(names), self.split(self.splits.valid, model, in_training=True)
        policy = study.policy if self.validates_all else study.policy.with_target(self.target)
        if max(topk) != study.k:
            # Measured weights may be too few for `valid_metric`'s length, but accuracy does not read them.
            by_accuracy = goal.k is None or study.columns([goal.name])[-1].metric.accuracy
            weighting: Any = study.fair.block.weighting
            if by_accuracy and isinstance(weighting, list) and len(weighting) < max(topk):
                weighting = "log"
            policy = replace(policy, weights=rank_weights(max(topk), weighting))
        ranked = any("ranking" in column.metric.needs for column in columns)
        prepared = PreparedSplit(study, split, ranked=ranked, policy=policy)
        measured = prepared.measure(prepared.rerank(), columns, reference, topk=sorted(topk))
        measured.metrics.update(self.own_metrics(split, columns))
        return measured

    def own_metrics(self, split: Split, columns: list[MetricColumn]) -> dict[str, float]:
        """GAUC, if it is asked for. It judges the model's whole ranking, and takes a pass of its own."""
        if not any(column.key == "gauc" for column in columns):
            return {}
        assert isinstance(split.scores, ModelScores)
        return metrics.gauc(self.config, np.concatenate(split.scores.map(split.scores.mean_ranks)))

    def missing_reference(self, columns: list[MetricColumn], reference: Mapping[str, float]) -> list[str]:
        """A note on the ξ-UOF values that lack a P_A. Refuses if all do."""
        wanted = {f"{c.metric.key}@{k}" for c in columns if c.facet == "xi_uof" for k in self.study.topk}
        missing = sorted(wanted - reference.keys())
        if missing and len(missing) == len(wanted):
            raise InputError(
                "metrics: XiUOF needs P_A, and there is no base model for these candidates and user groups. "
                f"Set fair.reference, as in {{{missing[-1]}: 0.07}}, or leave XiUOF out."
            )
        note = f"There is no P_A, and so no ξ-UOF, for {', '.join(missing)}. Add them to fair.reference."
        return [note] if missing else []


def make_scenarios(splits: Splits, fair: FairSettings, asked: list[str] | None) -> list[Scenario]:
    """A scenario on `splits` for each study in `fair`. `asked` names the metrics, or is None."""
    notes = Notes(getattr(splits.dataset, "notes", ()))  # a stock data set keeps none
    notes.extend(splits.label_notes())
    if fair.rescores and len(splits.valid):
        notes.add(history_note(splits.validation_in_history))
    if fair.block.hide_seen and splits.config["repeatable"]:
        repeats = splits.without_seen[fair.block.report_on].repeats
        if repeats:
            notes.add(
                f"fair.hide_seen: held-out items that were seen before, counted as misses: {repeats:,}."
            )
    config, labels = splits.config, cache(partial(read_labels, splits.config, splits.dataset, notes=notes))
    known = UsersAndItems(
        splits.user_ids,
        splits.item_ids,
        splits.counts,
        partial(labels, "item"),
        partial(labels, "user"),
        cache(splits.events),
        padding=1,
    )
    studies = make_studies(
        known,
        notes,
        fair,
        config["topk"],
        asked,
        metrics.available(config, splits.train),
        validation_goal(config),
    )
    return [Scenario(splits, study) for study in studies]
