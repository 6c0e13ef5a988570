"""`rf.audit` and `rf.compare`: any system's served lists or scores, from files or from tables in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from recbole_fair.core.notes import Notes
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError, suggest
from recbole_fair.experiment.store import Store
from recbole_fair.files.reading.columns import USUAL, spellings
from recbole_fair.files.reading.source import Source
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.settings import DEFAULT_K, Settings, parse
from recbole_fair.files.systems.systems import scored_system, served_system
from recbole_fair.files.writing.safely import ScratchFolder
from recbole_fair.files.writing.tables import check_output_folder
from recbole_fair.pipeline.assessment import Assessment
from recbole_fair.pipeline.console import Display
from recbole_fair.pipeline.recording import RESULTS, Recorder, tiers, versions
from recbole_fair.pipeline.study import make_studies
from recbole_fair.pipeline.system import System
from recbole_fair.results import Results
from recbole_fair.settings.sources import gather_settings


def audit(
    lists: Any,
    items: Any,
    *,
    history: Any = None,
    held_out: Any = None,
    users: Any = None,
    fair: Mapping[str, Any] | None = None,
    output: str | PathLike[str] | None = None,
    k: int | Sequence[int] | None = None,
    metrics: Sequence[str] | None = None,
    config_files: str | Sequence[str | Path] = (),
    columns: Mapping[str, str] | None = None,
    split: Mapping[str, str] | None = None,
    padding: Any = (),
) -> Results:
    """Measure `lists` (user_id, item_id, rank and, if a user has several, request_id) as they were served.

    Each table is a path, a DataFrame, or anything that Arrow makes a table of. `columns` gives other names,
    as in `{"item_id": "sku"}`, and `split` says what parts the labels in a column, as in `{"genres": "|"}`.
    With `output`, the report is written there and a summary is printed.
    """
    tables = {"lists": lists, "items": items, "history": history, "held_out": held_out, "users": users}
    inputs = _inputs(tables, columns, split, padding)
    return run_audit(inputs, _gathered(config_files, fair=fair, output=output, topk=k, metrics=metrics))


def compare(
    scores: Any,
    items: Any,
    *,
    history: Any = None,
    validation: Any = None,
    held_out: Any = None,
    users: Any = None,
    fair: Mapping[str, Any] | None = None,
    output: str | PathLike[str] | None = None,
    k: int | Sequence[int] | None = None,
    metrics: Sequence[str] | None = None,
    config_files: str | Sequence[str | Path] = (),
    columns: Mapping[str, str] | None = None,
    split: Mapping[str, str] | None = None,
    padding: Any = (),
    keep_seen: bool = False,
) -> Results:
    """Rerank `scores` (user_id, item_id, score) with each of `fair["rerank"]`, and measure the lists.

    Items in a user's history or validation data are not shown, unless `keep_seen`. The rest is as in `audit`.
    """
    tables = {"scores": scores, "items": items, "history": history, "validation": validation}
    inputs = _inputs(tables | {"held_out": held_out, "users": users}, columns, split, padding)
    gathered = _gathered(config_files, fair=fair, output=output, topk=k, metrics=metrics)
    return run_comparison(replace(inputs, keep_seen=keep_seen), gathered)


def run_audit(inputs: Inputs, gathered: dict[str, Any]) -> Results:
    settings = _settings(inputs, gathered, reranks=False)
    notes = Notes(settings.notes)
    system, known, k = served_system(inputs, settings, notes)
    return _assess(inputs, settings, system, known, notes, settings.topk or [k])


def run_comparison(inputs: Inputs, gathered: dict[str, Any]) -> Results:
    settings = _settings(inputs, gathered, reranks=True)
    notes = Notes(settings.notes)
    system, known = scored_system(inputs, settings, notes)
    return _assess(inputs, settings, system, known, notes, settings.topk or [DEFAULT_K])


def _settings(inputs: Inputs, gathered: dict[str, Any], *, reranks: bool) -> Settings:
    settings = parse(gathered, inputs, reranks=reranks)
    if settings.keys.output is not None:
        check_output_folder(Path(settings.keys.output).expanduser(), inputs.paths)
    return settings


def _assess(
    inputs: Inputs, settings: Settings, system: System, known: UsersAndItems, notes: Notes, topk: list[int]
) -> Results:
    """Without an output folder, there is no report and no file stays."""
    fair, keys = settings.fair, settings.keys
    stored = keys.model_dump() | {
        "topk": topk,
        "keep_seen": inputs.keep_seen,
        "split": dict(inputs.separators),
    }
    stored["tables"] = [str(source.path) for source in inputs.sources]
    output = None if keys.output is None else Path(keys.output).expanduser()
    display = Display(quiet=output is None, animate=True)
    studies = make_studies(known, notes, fair, topk, keys.metrics or None)
    for study in studies:
        study.check(system.reported, system.validation is not None)
    assessments = [Assessment(study, system, display) for study in studies]
    results = Results(
        kind="compare" if system.reported.served is None else "audit",
        complete=False,
        k=max(topk),
        settings={"fair": fair.resolved(), f"{system.dataset}/{system.model}": stored},
        versions=versions(),
        tiers=tiers(fair, {}),
    )

    def record(folder: Path) -> None:
        recorder = Recorder(results, folder, display)
        recorder.introduce(studies, system.reported, system.dataset, system.seed)
        for assessment in assessments:
            recorder.add(assessment)
        results.complete = True

    if output is None:
        scratch = ScratchFolder()
        record(Path(scratch))
        return results.found_in(scratch)
    store = Store.open(output)
    with display.logging_to(store.run / "run.log", "info"):
        record(store.run)
        shown = store.publish(results, display.console)
        display.say(f"Results: {output / RESULTS}\nReport:  {output / 'report.html'}")
    return shown


def _gathered(config_files: str | Sequence[str | Path], output: Any, **direct: Any) -> dict[str, Any]:
    files = [config_files] if isinstance(config_files, str | Path) else config_files
    gathered = gather_settings(files, {key: value for key, value in direct.items() if value is not None})
    return gathered if output is None else gathered | {"output": str(output)}


def _inputs(
    tables: Mapping[str, Any],
    columns: Mapping[str, str] | None,
    split: Mapping[str, str] | None,
    padding: Any,
) -> Inputs:
    for column in (columns or {}).keys() - USUAL.keys():
        raise InputError(f"columns: no column '{column}' is read. {suggest(column, USUAL)}")
    known = spellings(columns or {}, {})
    sources: dict[str, Any] = {
        name: Source(Path(table).expanduser(), spellings=known)
        if isinstance(table, str | PathLike)
        else Source(Path(name), spellings=known, data=table)
        for name, table in tables.items()
        if table is not None
    }
    main = next(iter(tables))
    if main not in sources or "items" not in sources:
        raise InputError(f"`{main}` and `items` are both needed. Give each as a path or a DataFrame.")
    ids = [padding] if isinstance(padding, str | int) else padding
    return Inputs(sources.pop(main), **sources, separators=split or {}, padding=list(map(str, ids)))
