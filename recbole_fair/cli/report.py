"""`recbole-fair report`: rebuild the tables and the report from stored results."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from recbole_fair.errors import InputError


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="recbole-fair report",
        description="Rebuild report.html and the tables from a run's stored results. Nothing is trained.",
    )
    parser.add_argument("path", type=Path, metavar="PATH", help="a run's output folder, or its results.json")
    path = parser.parse_args(argv).path.expanduser()
    results_path = path / "results.json" if path.is_dir() else path
    if not results_path.is_file():
        raise InputError(f"There is no {results_path}. Give the folder that a run's --output named.")

    from recbole_fair.report import write_report  # SciPy is slow to import, and --help does not need it

    console = Console()
    write_report(results_path, console)
    console.out(f"\nReport: {results_path.with_name('report.html')}", highlight=False)
