"""`recbole-fair report`: rebuild a report from stored results, or set two runs side by side."""

from collections.abc import Sequence
from pathlib import Path

from recbole_fair.cli.flags import comma_separated, new_parser, path
from recbole_fair.errors import InputError

SIDE_BY_SIDE = "side-by-side.html"


def main(argv: Sequence[str]) -> None:
    """Run the command with the arguments `argv`."""
    parser = new_parser(
        "report",
        "Rebuild report.html, the tables and the paper's figures from a run's stored results, "
        "or set two runs side by side on one page. Nothing is trained.",
    )
    add = parser.add_argument
    add("first", type=path, metavar="A", help="a run's output folder, or its results.json")
    add("second", type=path, metavar="B", nargs="?", help="another, to compare with A")
    add(
        "--output",
        type=path,
        help="for one run, a folder (default: its own); for two, an .html file or a folder "
        f"(default: ./{SIDE_BY_SIDE})",
    )
    add(
        "--table",
        type=comma_separated,
        action="extend",
        default=[],
        metavar="NDCG,MMF",
        help="the metrics in table.tex",
    )
    arguments = parser.parse_args(argv)
    paths = [_results_file(given) for given in (arguments.first, arguments.second) if given]
    output = arguments.output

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
        table = [name for name in arguments.table if name]
        write_report(paths[0], console, output, figures=True, table=table)
    else:
        page = output if output and output.suffix.lower() == ".html" else Path(output or "", SIDE_BY_SIDE)
        check_outputs([page], [])
        _refuse_a_runs_page(page)
        write_side_by_side(paths, page, console)
    console.out(f"\nReport: {page}")


def _results_file(given: Path) -> Path:
    """The results.json that `given` is, or that it holds if it is a folder."""
    file = given / "results.json" if given.is_dir() else given
    if not file.is_file():
        raise InputError(f"There is no {file}. Give the folder that a run's --output named.")
    return file


def _refuse_a_runs_page(page: Path) -> None:
    if page.name.lower() == "report.html" and page.with_name("results.json").exists():
        raise InputError(f"--output: {page} is the report of the run in that folder. Choose another place.")
