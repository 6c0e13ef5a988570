"""One reranker's lists for a table of scores, beside the system's own."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recbole_fair.core.notes import Notes
from recbole_fair.core.rules import Verdict
from recbole_fair.errors import InputError
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.settings import DEFAULT_K, Settings
from recbole_fair.files.systems.systems import scored_system
from recbole_fair.files.writing.recommendations import write_lists
from recbole_fair.pipeline.assessment import Assessment
from recbole_fair.pipeline.console import Display
from recbole_fair.pipeline.overview import notes_on
from recbole_fair.pipeline.study import Study, make_studies
from recbole_fair.reranking.problem import rerankers
from recbole_fair.reranking.solving import Reranked


@dataclass(frozen=True, eq=False)
class Outcome:
    study: Study
    method: str
    before: Reranked
    after: Reranked
    measures: dict[str, tuple[float, float]]  # before and after, by the name to print
    notes: list[str]

    @property
    def verdicts(self) -> list[Verdict]:
        """On the target, if there is one, and on each rule."""
        target = self.after.policy.target
        return [*([Verdict(target, self.after.exposure)] if target else []), *self.after.rules]


def rerank_table(inputs: Inputs, settings: Settings, output: Path) -> Outcome:
    fair, k = settings.fair, max(settings.topk, default=DEFAULT_K)
    if (
        len(fair.targets) > 1
        or len(fair.rescorers) > 2
        or len(fair.user_groupings) > 1
        or fair.block.sweep == "all"
    ):
        raise InputError(
            "rerank writes one set of lists, and these settings ask for several. Give one target, one "
            "rescorer and one value for each option, or use `recbole-fair compare`."
        )
    system, known = scored_system(inputs, settings, said := Notes(settings.notes))
    split = system.reported
    names = settings.keys.metrics or [
        *["C_KL"] * bool(known.counts.nnz),
        *("E_m", "COV_m"),
        *["NDCG", "Hit", "Recall"] * (split.relevant is not None),
    ]
    (study,) = make_studies(known, said, fair, [k], names)
    study.check(split, system.validation is not None)
    assessment = Assessment(study, system, Display(quiet=False, animate=True))
    own, rescored = assessment.rescored[0], assessment.rescored[-1]
    method = list(fair.rerankers)[-1]
    (variant,) = assessment.choose(rescored, fair.rerankers[method], study.policy)
    before, after = own.stage.rerank(), rescored.stage.rerank(variant)

    columns = study.columns(names)
    was, now = (own.stage.measure(lists, columns, assessment.reference).metrics for lists in (before, after))
    measures = {"Mean score": (_mean_score(before), _mean_score(after))} if rescored is own else {}
    for column in columns:
        label = column.key if column.facet else column.metric.label
        key = f"{column.key}@{k}"
        measures[f"{label}@{k}" if column.metric.accuracy else label] = was[key], now[key]

    notes = [*study.notes, *notes_on(study, split), *rescored.stage.notes]
    if short := np.count_nonzero(after.slots.lengths < k):
        empty = np.count_nonzero(after.slots.lengths == 0)
        notes.append(f"Users with fewer than {k} candidates: {short:,}, of whom {empty:,} have none.")
    slots, users = after.slots, split.users
    if rerankers[method].in_order and split.arrival is not None:
        slots, users = slots.take(order := np.argsort(split.arrival)), users[order]
    labels = study.item_groups.member_labels
    notes += write_lists(output, slots, known.user_ids.take(users), known.item_ids, labels)
    return Outcome(study, method, before, after, measures, list(dict.fromkeys(notes)))


def _mean_score(lists: Reranked) -> float:
    assert lists.slots.scores is not None
    return float(lists.slots.scores.mean())
