"""A run on any system's tables, which `audit`, `compare` and `rerank` all are."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recbole_fair.core.notes import Notes
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError
from recbole_fair.experiment.store import Store
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.scored import read_scores
from recbole_fair.files.systems.settings import DEFAULT_K, TableSettings, table_settings
from recbole_fair.files.systems.sources import inputs_of
from recbole_fair.files.writing.recommendations import write_lists
from recbole_fair.files.writing.safely import ScratchFolder
from recbole_fair.files.writing.tables import check_output_folder, check_outputs, check_table_name
from recbole_fair.measures.lists import Lists
from recbole_fair.measures.metric import Metric, metrics
from recbole_fair.pipeline.assessment import Assessment
from recbole_fair.pipeline.clicks import with_clicks
from recbole_fair.pipeline.console import Display
from recbole_fair.pipeline.for_serving import save_prices
from recbole_fair.pipeline.prepared import UNCHANGED
from recbole_fair.pipeline.recording import RESULTS, Recorder, tiers, versions
from recbole_fair.pipeline.rows import row_of
from recbole_fair.pipeline.study import make_studies
from recbole_fair.pipeline.system import Split, System
from recbole_fair.report import print_results
from recbole_fair.reranking.problem import rerankers
from recbole_fair.reranking.solving import Reranked
from recbole_fair.results import Results
from recbole_fair.settings.fair import FairSettings, Variant
from recbole_fair.settings.reading import ReadingOptions


class TableRun:
    """One run on tables. Making it checks the settings, and reads no rows yet.

    Args:
        tables: By name, the lists or the scores first: each a path, a table in memory, or None.
        reading: How the tables are written.
        gathered: The settings, from `gather_settings`.
    """

    def __init__(self, tables: Mapping[str, Any], reading: ReadingOptions, gathered: dict[str, Any]) -> None:
        main = next(iter(tables))
        if tables[main] is None or tables["items"] is None:
            raise InputError(f"`{main}` and `items` are both needed. Give each as a path or a DataFrame.")
        self.is_audit, self.reading = main == "lists", reading
        self.inputs: Inputs = inputs_of(tables, reading)
        self.settings: TableSettings = table_settings(gathered, self.inputs, reranks=not self.is_audit)
        self.notes = Notes(self.settings.notes)

    def report(self) -> Results:
        """Make every row, and write the report if there is an output folder. Without one, no file stays."""
        output = None
        if self.settings.keys.output is not None:
            output = Path(self.settings.keys.output).expanduser()
            check_output_folder(output, self.inputs.paths)
        display = Display(quiet=output is None, animate=True)
        results, record = self._prepare(display)
        if output is None:
            scratch = ScratchFolder()
            record(Path(scratch))
            results.complete = True
            return results.found_in(scratch)
        store = Store.open(output)
        with display.logging_to(store.run / "run.log", "info"):
            record(store.run)
            results.complete = True
            shown = store.publish(results, display.console)
            display.say(f"Results: {output / RESULTS}\nReport:  {output / 'report.html'}")
        return shown

    def rerank(self, output: Path, prices_file: Path | None, allow_unlabelled: bool) -> bool:
        """Compare one reranker with the scores' own lists, and write its lists in place of a report.

        Args:
            output: The file for the lists.
            prices_file: Where the reranker's prices go, unless the lists miss what was asked.
            allow_unlabelled: Whether items may lack a main group.

        Returns:
            Whether the lists meet all that the user asked for.
        """
        fair = self.settings.fair
        _check_one_set_of_lists(fair, saves_prices=prices_file is not None)
        check_table_name(output)
        written = [output, prices_file] if prices_file else [output]
        if prices_file and fair.rescores:
            from recbole_fair.serving.prices import lift_path  # only this needs the serving kernels

            written.append(lift_path(prices_file))
        check_outputs(written, self.inputs.paths)
        if fair.item_grouping and not allow_unlabelled:
            self.inputs = replace(self.inputs, required_label=fair.item_grouping.field)
        display = Display(quiet=False, animate=True)
        results, (assessment,) = self._assess(display, briefly=True)
        study, own, rescored = assessment.study, assessment.rescored[0], assessment.rescored[-1]
        recorder = self._recorder(results, [assessment], output.parent, display)

        (variant,) = assessment.choose(rescored, list(fair.rerankers.values())[-1], study.policy)
        compared = [(own, UNCHANGED)]
        if (rescored.variant.method, variant.method) != ("none", "none"):
            compared.append((rescored, variant))
        for scores, method in compared:
            lists = scores.prepared.rerank(method)
            measured = scores.prepared.measure(lists, assessment.choice.columns, assessment.reference)
            results.rows.append(row_of(assessment, scores, method, lists, measured))
        results.describe_metrics({key: assessment.choice.describe(key) for key in results.rows[-1].metrics})
        results.complete = True
        for note in [*study.notes, *rescored.prepared.notes, *_write(lists, variant, assessment, output)]:
            recorder.note(note)
        print_results(results, display.console)
        for verdict in lists.verdicts:
            display.say(verdict.summary.sentence)
        display.say(f"Wrote {output}.")

        met = _meets_what_was_asked(lists, variant, fair)
        if prices_file and (met or lists.misses_only_list_floors):
            save_prices(assessment, rescored, lists, prices_file)
            display.say(f"Wrote {prices_file}.")
        elif prices_file:
            display.say(
                f"{prices_file} is not written: prices that miss what was asked are not fit to serve."
            )
        return met

    def _prepare(self, display: Display) -> tuple[Results, Callable[[Path], object]]:
        """Do what may refuse the input. Returns results without rows, and what adds those, given a folder."""
        results, assessments = self._assess(display)
        return results, lambda folder: self._record(results, assessments, folder, display)

    def _record(
        self, results: Results, assessments: list[Assessment], folder: Path, display: Display
    ) -> None:
        """Add the rows of the `assessments` to `results`, and write their files into `folder`."""
        recorder = self._recorder(results, assessments, folder, display)
        for assessment in assessments:
            recorder.add(assessment)

    def _read(self) -> tuple[UsersAndItems, Split, Split | None, int]:
        """The users and items, the split to report on, any validation split, and the default length."""
        return *read_scores(self.inputs, self.settings.fair, self.notes), DEFAULT_K

    def _assess(self, display: Display, briefly: bool = False) -> tuple[Results, list[Assessment]]:
        """Read the tables and score them. Returns results without rows, and what the rows are made from.

        With `briefly`, only the longest lists are measured, and by default with a few quick metrics.
        """
        settings, notes = self.settings, self.notes
        known, reported, validation, k = self._read()
        system = self._system(reported, validation)
        topk, names, available = settings.topk or [k], settings.keys.metrics or None, dict(metrics)
        if briefly:
            topk, available[_MEAN_SCORE.label.lower()] = topk[-1:], _MEAN_SCORE
            names = names or _quick_metrics(settings.fair, system, has_history=bool(known.counts.nnz))
        studies = make_studies(known, notes, settings.fair, topk, names, available)
        for study in studies:
            study.check(system.reported, system.validation is not None)
        if reported.log is not None:
            with display.step("Fitting the chance of a click"):
                system = replace(system, reported=with_clicks(studies[0], reported))
        return self._empty_results(system, topk), [Assessment(study, system, display) for study in studies]

    def _system(self, reported: Split, validation: Split | None = None) -> System:
        """The system that made the splits, named after its files."""
        inputs, settings = self.inputs, self.settings
        model, dataset = (one.path.absolute().name.partition(".")[0] for one in (inputs.main, inputs.items))
        system = System(model, dataset, reported, validation, settings.keys.seed)
        system = replace(system, lowest_is_best=inputs.best_score == "lowest")
        return replace(system, keep_seen=inputs.keep_seen, separators=inputs.separators)

    def _empty_results(self, system: System, topk: list[int]) -> Results:
        """Results without rows, of the `system` at the cut-offs `topk`."""
        inputs, settings = self.inputs, self.settings
        stored = settings.keys.model_dump() | self.reading.model_dump(mode="json")
        stored |= {"topk": topk, "tables": [str(source.path) for source in inputs.sources]}
        return Results(
            kind="audit" if self.is_audit else "compare",
            complete=False,
            k=max(topk),
            settings={"fair": settings.fair.resolved(), f"{system.dataset}/{system.model}": stored},
            versions=versions(),
            tiers=tiers(settings.fair, {}),
        )

    @staticmethod
    def _recorder(
        results: Results, assessments: list[Assessment], folder: Path, display: Display
    ) -> Recorder:
        """A recorder that has announced the groups, and the notes on the data."""
        recorder, system = Recorder(results, folder, display), assessments[0].system
        recorder.introduce([one.study for one in assessments], system.reported, system.dataset, system.seed)
        return recorder


def _mean_score(lists: Lists) -> float:
    assert lists.slots.scores is not None
    return float(lists.slots.scores.mean())


_MEAN_SCORE = Metric("MeanScore", "mean_score", _mean_score)


def _quick_metrics(fair: FairSettings, system: System, has_history: bool) -> list[str]:
    """What `rerank` prints by default. None of these needs a second pass over the scores."""
    names = ["C_KL", "E_m", "COV_m"] if has_history else ["E_m", "COV_m"]
    if system.reported.relevant is not None:
        names = ["NDCG", "Hit", "Recall", *names]
    if len(fair.rescorers) == 1:  # a rescorer's scores are on another scale
        names.append(_MEAN_SCORE.label)
    return names


def _check_one_set_of_lists(fair: FairSettings, saves_prices: bool) -> None:
    """Refuse settings under which `rerank` would have several sets of lists, or no prices to save."""
    beside_none = [len(fair.rerankers) - 1, len(fair.rescorers) - 1]
    if max(*beside_none, len(fair.targets), len(fair.user_groupings)) > 1 or fair.block.sweep == "all":
        raise InputError(
            "rerank writes one set of lists, and these settings ask for several. Give one method, one "
            "target, one rescorer and one value for each option, or use `recbole-fair compare`."
        )
    method = list(fair.rerankers)[-1]
    if saves_prices and not rerankers[method].gives_prices:
        raise InputError(f"--save-prices needs --method optimal; '{method}' has no prices.")


def _write(lists: Reranked, variant: Variant, assessment: Assessment, output: Path) -> list[str]:
    """Write the lists that `variant` made, and return what should be announced about them."""
    study, split, notes = assessment.study, assessment.system.reported, []
    if lists.tradeoff is not None:
        notes.append(f"The tradeoff of {variant.method} is {lists.tradeoff:.4g}.")
    if short := np.count_nonzero(lists.slots.lengths < study.k):
        empty = np.count_nonzero(lists.slots.lengths == 0)
        notes.append(f"Users with fewer than {study.k} candidates: {short:,}, of whom {empty:,} have none.")
    slots, users = lists.slots, split.users
    if rerankers[variant.method].in_order and split.arrival is not None:
        order = np.argsort(split.arrival)
        slots, users = slots.take(order), users[order]
    user_ids, labels = study.known.user_ids.take(users), study.item_groups.member_labels
    return notes + write_lists(output, slots, user_ids, study.known.item_ids, labels)


def _meets_what_was_asked(lists: Reranked, variant: Variant, fair: FairSettings) -> bool:
    """Whether the lists comply. Missing the default target, which nobody asked for, does not count."""
    misses_default_target = not fair.block.target and lists.target_met is False
    has_budget = getattr(variant.options, "max_c_kl", None) is not None
    return lists.complies or (misses_default_target and not has_budget)
