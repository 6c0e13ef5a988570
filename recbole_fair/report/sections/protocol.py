"""How the results came about: the trials on validation data, the protocol, the groups and the settings."""

from collections.abc import Sequence
from typing import Any

from recbole_fair.core.verdicts import percent
from recbole_fair.report import names
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.document import Folded, Item, Listing, Section
from recbole_fair.report.entries import ORACLE_MARK, method_label
from recbole_fair.report.table import Cell, TextTable
from recbole_fair.report.words import UNDEFINED, number
from recbole_fair.results import GroupSize, Results

LONGEST_LIST = 12  # a longer list of details, such as a price for each of 1,000 groups, is cut
MOST_SIZES = 20  # groups whose size is listed, of one grouping


def appendix(results: Results, blocks: Sequence[ResultBlock]) -> list[Section]:
    """The sections that hold for all `blocks` of `results`."""
    import yaml  # the terminal does without

    items: list[Item] = [f"Protocol: {text}" for text in dict.fromkeys(row.protocol for row in results.rows)]
    items.append(f"Lists of {results.k} items.")
    if results.kind == "run":
        items.append(f"Seeds: {', '.join(dict.fromkeys(str(row.seed) for row in results.rows))}.")
    items.append(f"Versions: {', '.join(' '.join(pair) for pair in results.versions.items())}.")
    if results.groups:
        items.append(_sizes_table(results, blocks))
    if results.kind != "audit":
        items += [
            Folded(f"Options, details and files of each row: {block.title}", [_rows_table(block)], False)
            for block in blocks
        ]
    for name, settings in results.settings.items():
        text = yaml.safe_dump(
            settings, allow_unicode=True, sort_keys=False, default_flow_style=None, width=100
        )
        items.append(Folded(f"Resolved settings: {name}", [Listing(text)], printed=False))
    lead = "Settings were chosen on the validation split alone."
    return [
        Section("notes", f"Notes on the data ({len(results.notes)})", results.notes, folded=True),
        Section(
            "trials", "Validation trials", [_trials_table(results)] if results.trials else [], lead, True
        ),
        Section("protocol", "Protocol and settings", items, folded=True),
    ]


def _trials_table(results: Results) -> TextTable:
    """A row for each setting that was tried on the validation split, with the chosen ones marked."""
    oracles = {row.rerank for row in results.rows if row.reads_test_labels}
    rows: list[list[str | Cell]] = []
    for trial in results.trials:
        method = method_label(results.kind, trial)
        if trial.rerank in oracles:
            method += f" [{ORACLE_MARK}]"
        where = f"{trial.model} on {trial.dataset}, seed {trial.seed}" if results.kind == "run" else ""
        value = UNDEFINED if trial.value is None else number(trial.value)
        chosen = Cell("chosen" if trial.chosen else "", tone="good")
        rows.append([method, where, _on_one_line(trial.options), trial.metric, value, chosen])
    return TextTable("", ["Method", "Model", "Options", "Metric", "Value", ""], rows).without_empty_columns()


def _sizes_table(results: Results, blocks: Sequence[ResultBlock]) -> TextTable:
    """The groups of each data set's first seed."""
    seeds = {size.dataset: size.seed for size in reversed(results.groups)}
    block_of = {block.dataset: block for block in blocks}
    sides: dict[tuple[str, str], list[GroupSize]] = {}
    for size in results.groups:
        if size.seed == seeds[size.dataset] and size.dataset in block_of:
            sides.setdefault((size.dataset, size.side), []).append(size)
    rows, note = [], ""
    for (dataset, side), sizes in sides.items():
        block = block_of[dataset]
        if len(sizes) > MOST_SIZES:
            note = f"Of more than {MOST_SIZES} groups, the largest are listed; results.json has all."
            sizes = sorted(sizes, key=lambda size: -size.size)[:MOST_SIZES]
        for size in sizes:
            if side == "items":
                grouping, words = names.items_noun(block), names.item_group_label(block, size.group)
            else:
                grouping = f"users by {names.user_grouping(side)}"
                words = names.user_group_label(side, size.group)
            history = "" if size.history_share is None else percent(size.history_share)
            grouping = f"{dataset}: {grouping}" if len(seeds) > 1 else grouping
            rows.append(
                [grouping, words, "" if words == size.group else size.group, f"{size.size:,}", history]
            )
    header = ["Grouping", "Group", "Its name in the files", "Size", "Share of the history"]
    return TextTable("Groups", header, rows, note).without_empty_columns()


def _rows_table(block: ResultBlock) -> TextTable:
    """Each stored row's options, details, time and file of lists."""
    rows = []
    for entry in block.entries:
        for row in entry.rows.values():
            options = row.backbone_options, row.train_options, row.rescore_options, row.rerank_options
            rows.append(
                [
                    entry.flagged_name,
                    str(row.seed) if block.kind == "run" else "",
                    "; ".join(map(_on_one_line, filter(None, options))),
                    "; ".join(map(_on_one_line, filter(None, [row.rescore_details, row.details]))),
                    _on_one_line(row.seconds),
                    row.recommendations,
                ]
            )
    header = ["Method", "Seed", "Options", "Details", "Seconds", "Lists, in this run's folder under runs/"]
    return TextTable("", header, rows).without_empty_columns()


def _on_one_line(value: Any) -> str:
    """Options or details, as `key=value` pairs."""
    if isinstance(value, dict):
        return ", ".join(f"{key}={_nested(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_nested, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _nested(value: Any) -> str:
    """A value within the details, as text. A long list is only counted."""
    if not isinstance(value, dict | list):
        return _on_one_line(value)
    return (
        f"[{_on_one_line(value)}]" if len(value) <= LONGEST_LIST else f"[{len(value)} values in results.json]"
    )
