"""Collects a run's results, one system at a time."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path

from recbole_fair import __version__
from recbole_fair.pipeline import sweeps
from recbole_fair.pipeline.assessment import Assessment
from recbole_fair.pipeline.console import Display
from recbole_fair.pipeline.groups import main_grouping
from recbole_fair.pipeline.overview import group_sizes, groups_in_words, notes_on
from recbole_fair.pipeline.rows import make_row
from recbole_fair.pipeline.study import Study
from recbole_fair.pipeline.system import Split
from recbole_fair.registry import Method
from recbole_fair.reranking.problem import rerankers
from recbole_fair.rescoring.rescorer import rescorers
from recbole_fair.results import Results, Row
from recbole_fair.settings.fair import FairSettings, Variant

RESULTS = "results.json"


_installed_version = cache(version)  # each look-up searches the disk and parses a package's description


def versions(*libraries: str) -> dict[str, str]:
    """The versions of Python, this package, those that every run uses, and the further `libraries`."""
    names = ("numpy", "scipy", "pandas", "numba", *libraries)
    installed = {name: _installed_version(name) for name in names}
    return {"python": platform.python_version(), "recbole-fair": __version__, **installed}


def tiers(fair: FairSettings, trainings: Mapping[str, Method]) -> dict[str, int]:
    """The tiers of the methods in `fair`; `trainings` is their registry. A proposed method is highest."""
    methods = {**trainings, **rescorers, **rerankers}
    found = {
        name: methods[name].tier
        for name in [*fair.trainings, *fair.rescorers, *fair.rerankers]
        if name in methods
    }
    return {name: tier for name, tier in found.items() if tier} | dict.fromkeys(
        fair.block.proposed, max(found.values()) + 1
    )


@dataclass
class Recorder:
    """Adds to the results, and says on the terminal what it adds.

    Attributes:
        results: what has been found so far.
        folder: the run's own folder, which gets the rows' files.
        display: the terminal.
    """

    results: Results
    folder: Path
    display: Display
    _swept: set[tuple[object, ...]] = field(default_factory=set)

    def note(self, note: str) -> None:
        """Store and print the sentence `note`, unless it has been said."""
        if note not in self.results.notes:
            self.results.notes.append(note)
            self.display.say(note)

    def introduce(self, studies: Sequence[Study], split: Split, dataset: str, seed: int) -> None:
        """Store the groups of the `studies` on one `split` of `dataset`, and print them the first time."""
        study, results = studies[0], self.results
        sizes = list(
            {(s.side, s.group): s for one in studies for s in group_sizes(one, dataset, seed)}.values()
        )
        known = {(size.dataset, size.seed) for size in results.groups}
        spec = main_grouping(study.known, study.fair)
        if dataset not in {dataset for dataset, _ in known}:
            groups = study.item_groups
            minority = groups.names[groups.minority or 0] if study.has_minority else None
            focus = spec.focus if spec.tail is None else f"the least popular {spec.tail * 100:g}%"
            for line in groups_in_words(sizes, focus, minority):
                self.display.say(line)
        if (dataset, seed) not in known:
            results.groups += sizes
        if not known:
            results.item_groups, results.focus = spec.label, spec.focus
        elif spec.label != results.item_groups:
            results.by_dataset[dataset] = spec.label, spec.focus
        study.notes.extend(notes_on(study, split))
        self._announce(study, dataset)

    def add(self, assessment: Assessment) -> None:
        """Add the rows of `assessment` and, for the first system of a model, what fairness costs it."""
        study, results, choice = assessment.study, self.results, assessment.choice
        chosen: dict[str, Variant] = {}  # by reranker, without rescoring and for the first target
        first_rows: dict[str, Row] = {}
        n_earlier = len(results.rows)
        for rescored in assessment.rescored:
            study.notes.extend(rescored.prepared.notes)
            for policy in study.policies:
                for method, variants in study.fair.rerankers.items():
                    with self.display.step(f"Reranking {assessment.title(rescored.variant.method, method)}"):
                        for variant in assessment.choose(rescored, variants, policy):
                            chosen.setdefault(method, variant)
                            row = make_row(
                                assessment, rescored, variant, policy, self.folder, len(results.rows) + 1
                            )
                            results.rows.append(row)
                            first_rows.setdefault(method, row)
        results.trials += assessment.trials
        keys = dict.fromkeys(key for row in results.rows[n_earlier:] for key in row.metrics)
        results.describe_metrics({key: choice.describe(key) for key in keys})
        results.fairness_metrics[assessment.system.dataset] = f"{choice.fairness.key}@{study.k}"
        if assessment.system.reported.served is None:
            self._add_costs(assessment, chosen, first_rows)
        self._announce(study, assessment.system.dataset)
        results.save(self.folder / RESULTS)

    def _add_costs(self, assessment: Assessment, chosen: dict[str, Variant], rows: dict[str, Row]) -> None:
        """Sweep a model's first system: in every seed for the rules and a frontier that was asked for."""
        study, system, results = assessment.study, assessment.system, self.results
        block, model = study.fair.block, (system.model, system.dataset)
        is_first, is_new_seed = model not in self._swept, (*model, system.seed) not in self._swept
        self._swept |= {model, (*model, system.seed)}
        if is_new_seed:
            results.rule_costs += sweeps.rule_costs(assessment, chosen, self.folder)
        if is_first and study.draws_cost_curve:
            results.cost_curve += sweeps.cost_curve(assessment, chosen)
        methods = None
        if block.frontier and is_new_seed:
            methods = [method for method in chosen if method != "none"]
        elif is_first and study.draws_frontier:
            methods = sweeps.quick_methods(assessment, chosen) or None
        if methods is not None:
            swept = {method: chosen[method] for method in methods}
            results.frontier += sweeps.frontier(assessment, swept, rows, self.folder)
            results.frontier_metric = results.fairness_metrics[system.dataset]
            if accuracy := assessment.choice.frontier_accuracy:
                results.frontier_accuracy = f"{accuracy.key}@{study.k}"

    def _announce(self, study: Study, dataset: str) -> None:
        """Say the study's new notes."""
        for note in study.notes:
            self.note(f"{dataset}: {note}" if self.results.kind == "run" else note)
