"""Tables, statistics and the HTML report, from stored results alone."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from recbole_fair.errors import InputError, suggest
from recbole_fair.files.writing.safely import replacing
from recbole_fair.report import rules, spreadsheet
from recbole_fair.report.blocks import first_of_each_model, gather
from recbole_fair.report.columns import headline, named, panels
from recbole_fair.report.comparison import Comparison, compare
from recbole_fair.report.equal_fairness import EqualFairness
from recbole_fair.report.frontier import Frontier
from recbole_fair.report.latex import PREAMBLE, as_latex, distinct_labels, levels_as_latex
from recbole_fair.report.level_tables import as_table, levels_csv
from recbole_fair.report.markdown import as_markdown, table_as_markdown
from recbole_fair.report.page import as_html
from recbole_fair.report.paper import figure_files, remove_figures
from recbole_fair.report.per_user import folder_of
from recbole_fair.report.sections import sections
from recbole_fair.report.terminal import Terminal
from recbole_fair.report.user_side import gap_table
from recbole_fair.results import Results

__all__ = ["markdown_table", "print_results", "write_report"]

UNFINISHED = "This run has not finished, so rows may be missing."
NO_ROWS = "The results hold no rows yet."


def write_report(
    results_path: str | Path,
    console: Console | None = None,
    output: str | Path | None = None,
    *,
    figures: bool = False,
    table: Sequence[str] = (),
) -> list[Path]:
    """Write report.html and the tables beside the results, or else into the folder `output`.

    `figures` adds each figure as a PDF and an SVG, which takes seconds. `table` replaces `fair.table`.
    Given a `console`, also do what `print_results` does, without reading the per-user files again.
    """
    results, comparisons = _load(results_path)
    warnings, levels = _warnings(results), _levels(comparisons, folder_of(results_path))
    shown = sections(comparisons, levels)
    stored = [column for comparison in comparisons for column in comparison.block.columns]
    for name in (name for name in table if not named(stored, name)):
        hint = suggest(name, dict.fromkeys(column.key if column.facet else column.label for column in stored))
        raise InputError(f"table: {results_path} holds no metric '{name}'. {hint}")
    names = table or results.settings.get("fair", {}).get("table", [])
    tex = [as_latex(comparison, names) for comparison in comparisons]
    tex = [PREAMBLE, *(f"% {line}" for line in warnings), *tex, *map(levels_as_latex, levels)]
    texts = {
        "report.html": as_html(results, comparisons, shown, warnings),
        "table.csv": spreadsheet.table_csv(comparisons),
        "significance.csv": spreadsheet.significance_csv(comparisons),
        "gaps.csv": spreadsheet.gaps_csv(comparisons),
        "groups.csv": spreadsheet.groups_csv(comparisons),
        "equal_fairness.csv": levels_csv(levels),
        "table.md": _paragraphs([*warnings, *(_markdown(c, levels) for c in comparisons)]),
        "table.tex": distinct_labels(_paragraphs(tex)),
    }
    files = {name: text.encode() for name, text in texts.items()} | (figure_files(shown) if figures else {})
    folder = folder_of(results_path) if output is None else Path(output)
    if figures:
        remove_figures(folder)
    for name, content in files.items():
        with replacing(folder / name) as partial:
            partial.write_bytes(content)
    if console is not None:
        _print(results, comparisons, levels, console)
    return [folder / name for name in files]


def print_results(results_path: str | Path, console: Console) -> None:
    """Print the headline tables of each comparison."""
    results, comparisons = _load(results_path)
    _print(results, comparisons, _levels(comparisons, folder_of(results_path)), console)


def markdown_table(results_path: str | Path, metrics: list[str] | None = None) -> str:
    """One table for each comparison, of the given keys of `Row.metrics` or else the headline ones.

    The choice of columns does not change the tests or their correction.
    """
    results, comparisons = _load(results_path)
    known = {column.key: column for comparison in comparisons for column in comparison.block.columns}
    for key in metrics or []:
        if key not in known:
            raise InputError(f"metrics: {results_path} holds no metric '{key}'. {suggest(key, known)}")
    chosen = [known[key] for key in metrics or []]
    tables = [
        as_markdown(
            c, [chosen or [column for panel in headline(c.block.columns) for column in panel.columns]]
        )
        for c in comparisons
    ]
    return _paragraphs([*_warnings(results), *tables])


def _load(results_path: str | Path) -> tuple[Results, list[Comparison]]:
    results = Results.load(results_path)
    return results, [compare(block, folder_of(results_path)) for block in gather(results)]


def _levels(comparisons: list[Comparison], folder: Path) -> list[EqualFairness]:
    frontiers = map(Frontier.of, first_of_each_model([comparison.block for comparison in comparisons]))
    return list(filter(None, (EqualFairness.of(frontier, folder) for frontier in frontiers if frontier)))


def _markdown(comparison: Comparison, levels: list[EqualFairness]) -> str:
    block = comparison.block
    tables = [
        *(as_table(table) for table in levels if table.frontier.block is block),
        rules.rules_table(block),
        rules.costs_table(block),
        *(gap_table(block, b) for b in comparison.leading),
    ]
    main = as_markdown(comparison, [panel.columns for panel in panels(block.columns)])
    return "\n\n".join([main, *(table_as_markdown(table) for table in tables if table)])


def _warnings(results: Results) -> list[str]:
    return ([] if results.complete else [UNFINISHED]) + ([] if results.rows else [NO_ROWS])


def _print(
    results: Results, comparisons: list[Comparison], levels: list[EqualFairness], console: Console
) -> None:
    for comparison in comparisons:
        Terminal(console).comparison(comparison)
        for table in (table for table in levels if table.frontier.block is comparison.block):
            Terminal(console).table(as_table(table), most=len(table.methods))
    for warning in _warnings(results):
        console.print(warning, style="bold red")


def _paragraphs(parts: list[str]) -> str:
    return "\n\n".join(parts) + "\n"
