"""Tables, statistics and the HTML report, from stored results alone.

`analysis` works out the numbers. The modules in `sections/` turn them into tables (`table`) and figures
(`figure`), and those in `formats/` set these for the terminal, the page and the paper.
"""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from recbole_fair.errors import InputError, suggest
from recbole_fair.files.writing.ledger import remove_recorded, write_recorded
from recbole_fair.report import exports
from recbole_fair.report.analysis import Analysis, analyse
from recbole_fair.report.columns import headline, named
from recbole_fair.report.formats import spreadsheet
from recbole_fair.report.formats.figure_files import FOLDER, figure_files
from recbole_fair.report.formats.latex import as_latex
from recbole_fair.report.formats.terminal import Terminal
from recbole_fair.report.outline import outline
from recbole_fair.report.per_user import folder_of
from recbole_fair.report.summary import print_overview, print_summary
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
    """Write report.html and the tables, and return their paths.

    Args:
        results_path: A results.json, or the folder that holds one.
        console: If given, also do what `print_results` does, without reading the per-user files again.
        output: The folder to write to. By default it is that of the results.
        figures: Whether to add each figure as a PDF and an SVG, with its data.
        table: The metrics of table.tex, such as ["NDCG", "MMF"], in place of `fair.table`.
    """
    # matplotlib and Jinja are slow to import, and the terminal needs neither.
    from recbole_fair.report.formats.drawing import draw
    from recbole_fair.report.formats.page import as_html

    results, analyses = _load_and_analyse(results_path)
    stored = [column for analysis in analyses for column in analysis.block.columns]
    for name in table:
        if not named(stored, name):
            hint = suggest(
                name, dict.fromkeys(column.key if column.facet else column.label for column in stored)
            )
            raise InputError(f"table: {results_path} holds no metric '{name}'. {hint}")
    metrics = table or results.settings.get("fair", {}).get("table", [])
    warnings, comparisons = _warnings(results), [analysis.comparison for analysis in analyses]
    document = outline(results, analyses, warnings)
    drawn = draw(document.figures, pdf=figures)
    for_a_paper = [one for analysis in analyses for one in exports.tables_for_a_paper(analysis, metrics)]
    texts = {
        "report.html": as_html(document, drawn),
        "table.csv": spreadsheet.table_csv(comparisons),
        "significance.csv": spreadsheet.significance_csv(comparisons),
        "gaps.csv": spreadsheet.gaps_csv(comparisons),
        "groups.csv": spreadsheet.groups_csv(comparisons),
        "equal_fairness.csv": spreadsheet.equal_fairness_csv(analyses),
        "table.md": _paragraphs([*warnings, *map(exports.all_in_markdown, analyses)]),
        "table.tex": as_latex(for_a_paper, warnings),
    }
    if results.log:
        texts |= spreadsheet.log_csvs(results.log, results.k)
    files = {name: text.encode() for name, text in texts.items()}
    folder = folder_of(results_path) if output is None else Path(output)
    if figures:
        chapters = {one.block: chapter for one, chapter in zip(analyses, document.chapters, strict=True)}
        files |= figure_files(chapters, drawn)
        remove_recorded(folder / FOLDER)
    write_recorded(folder, files)
    if console is not None and not console.quiet:
        _print_summaries(results, analyses, console)
    return [folder / name for name in files]


def print_results(results_path: str | Path | Results, console: Console) -> None:
    """Print what was found, and the headline tables.

    Args:
        results_path: A results.json, or the folder that holds one. Results whose rows have no files can be
            given as they are; nothing is then tested.
        console: Where to print.
    """
    if isinstance(results_path, Results):
        _print_summaries(results_path, analyse(results_path, Path()), console)
    else:
        _print_summaries(*_load_and_analyse(results_path), console)


def markdown_table(results_path: str | Path, metrics: list[str] | None = None) -> str:
    """One table for each comparison. The choice of columns does not change the tests or their correction.

    Args:
        results_path: A results.json, or the folder that holds one.
        metrics: The columns, as keys of `Row.metrics` such as "ndcg@10". By default the headline ones.
    """
    results, analyses = _load_and_analyse(results_path)
    known = {column.key: column for analysis in analyses for column in analysis.block.columns}
    for key in metrics or []:
        if key not in known:
            raise InputError(f"metrics: {results_path} holds no metric '{key}'. {suggest(key, known)}")
    tables = []
    for analysis in analyses:
        leading = [column for panel in headline(analysis.block.columns) for column in panel.columns]
        columns = [known[key] for key in metrics] if metrics else leading
        tables.append(exports.results_in_markdown(analysis.comparison, [columns]))
    return _paragraphs([*_warnings(results), *tables])


def _load_and_analyse(results_path: str | Path) -> tuple[Results, list[Analysis]]:
    results = Results.load(results_path)
    return results, analyse(results, folder_of(results_path))


def _warnings(results: Results) -> list[str]:
    warnings = [] if results.complete else [UNFINISHED]
    return warnings if results.rows else [*warnings, NO_ROWS]


def _print_summaries(results: Results, analyses: list[Analysis], console: Console) -> None:
    terminal = Terminal(console)
    print_overview(analyses, terminal)
    for analysis in analyses:
        print_summary(analysis, terminal)
    for warning in _warnings(results):
        terminal.say(warning, "bold red")


def _paragraphs(parts: list[str]) -> str:
    return "\n\n".join(parts) + "\n"
