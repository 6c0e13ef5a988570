"""Reads back what a report says."""

import io
import re

from rich.console import Console

from recbole_fair.report import print_results
from recbole_fair.report.analysis import analyse
from recbole_fair.report.blocks import gather
from recbole_fair.report.comparison import compare
from recbole_fair.report.findings import findings
from recbole_fair.report.outline import outline
from recbole_fair.report.sections.results import column_cells
from recbole_fair.results import Results


def compared(path):
    return compare(gather(Results.load(path))[0], path.parent)


def estimate(comparison, name, key):
    return next(found for (e, c), found in comparison.estimates.items() if (e.name, c.key) == (name, key))


def marks(comparison, key):
    (column,) = [column for column in comparison.block.columns if column.key == key]
    return [cell.marks for cell in column_cells(comparison, column)]


def printed(path, width=80, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    print_results(path, Console(file=stream, width=width))
    stream.seek(0)
    return stream.read()


def read(path, name):
    return path.with_name(name).read_text(encoding="utf-8-sig")


def prose(path, name="report.html"):
    """The page's visible text."""
    page = re.sub(r"<(script|style|pre|svg)\b.*?</\1>", "", read(path, name), flags=re.S)
    return " ".join(re.sub("<[^>]*>", " ", page).split())


def found(path):
    """The findings on the first block."""
    return findings(analyse(Results.load(path), path.parent)[0])


def said(path):
    """All of them as one text."""
    all_found = found(path)
    return " ".join([*all_found.answer, *all_found.further])


def figures(path):
    """The page's figures, from the top."""
    results = Results.load(path)
    return outline(results, analyse(results, path.parent), []).figures


def figure(path, name):
    return next(one for one in figures(path) if one.name == name)


def series(figure, name):
    return next(one for one in figure.series if one.name == name)
