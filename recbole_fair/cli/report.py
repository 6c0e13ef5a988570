"""`recbole-fair report`: rebuild a report from stored results, or set two runs side by side."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from recbole_fair.errors import InputError

SIDE_BY_SIDE = "side-by-side.html"


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="recbole-fair report",
        description="Rebuild report.html, the tables and the paper's figures from a run's stored results, "
        "or set two runs side by side on one page. Nothing is trained.",
    )
    parser.add_argument("first", type=Path, metavar="A", help="a run's output folder, or its results.json")
    parser.add_argument("second", type=Path, metavar="B", nargs="?", help="another, to compare with A")
    parser.add_argument(
        "--output",
        type=Path,
        help="for one run, a folder (default: its own); for two, an .html file or a folder "
        f"(default: ./{SIDE_BY_SIDE})",
    )
    parser.add_argument("--table", metavar="NDCG,MMF", default="", help="the metrics in table.tex")
    arguments = parser.parse_args(argv)
    paths = [_results_file(path) for path in (arguments.first, arguments.second) if path]
    output = arguments.output and arguments.output.expanduser()

    # These are slow to import, and --help does not need them.
    from recbole_fair.files.writing.tables import check_outputs
    from recbole_fair.pipeline.console import plain_console
    from recbole_fair.report import write_report
    from recbole_fair.report.side_by_side import write_side_by_side

    console = plain_console()
    if len(paths) == 1:
        page = (output or paths[0].parent) / "report.html"
        check_outputs([page], [])
        if page.parent.resolve() != paths[0].parent.resolve():
            _refuse_a_runs_page(page)
        table = [name.strip() for name in arguments.table.split(",") if name.strip()]
        write_report(paths[0], console, output, figures=True, table=table)
    else:
        page = output if output and output.suffix.lower() == ".html" else Path(output or "", SIDE_BY_SIDE)
        check_outputs([page], [])
        _refuse_a_runs_page(page)
        write_side_by_side(paths, page, console)
    console.out(f"\nReport: {page}")


def _results_file(path: Path) -> Path:
    path = path.expanduser()
    path = path / "results.json" if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"There is no {path}. Give the folder that a run's --output named.")
    return path


def _refuse_a_runs_page(page: Path) -> None:
    if page.name.lower() == "report.html" and page.with_name("results.json").exists():
        raise InputError(f"--output: {page} is the report of the run in that folder. Choose another place.")
