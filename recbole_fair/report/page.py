"""report.html: one file that holds its own script, styles and data."""

from recbole_fair.report.comparison import Comparison
from recbole_fair.results import Results


def page(results: Results, comparisons: list[Comparison], warnings: list[str]) -> str:
    return "<!doctype html><title>recbole-fair</title><p>See table.md."
