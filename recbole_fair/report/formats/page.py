"""A document as one HTML file, which holds its own styles, script, figures and data."""

import re
from collections.abc import Mapping
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from recbole_fair.report.document import Document, Folded, Listing, Note
from recbole_fair.report.figure import Figure
from recbole_fair.report.table import TextTable

MOST_COLUMNS = 9  # of one table, so that it fits on A4; a wider one is split
MOST_COLUMNS_ON_A_PHONE = 3  # a wider table shows each row as a card
MOST_ROWS_SHOWN = 15  # of a table that can be searched


def as_html(document: Document, drawn: Mapping[Figure, Mapping[str, bytes]]) -> str:
    """The page of `document`, whose figures were `drawn` as "svg"."""
    svgs = {figure: _inline(files["svg"].decode()) for figure, files in drawn.items()}
    return _environment().get_template("page.html.j2").render(document=document, svgs=svgs)


@cache
def _environment() -> Environment:
    """Jinja's environment for the page. It is cached because it keeps the compiled templates."""
    environment = Environment(
        loader=PackageLoader("recbole_fair.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests |= {
        "figure": lambda item: isinstance(item, Figure),
        "table": lambda item: isinstance(item, TextTable),
        "folded": lambda item: isinstance(item, Folded),
        "note": lambda item: isinstance(item, Note),
        "listing": lambda item: isinstance(item, Listing),
    }
    environment.filters["parts"] = lambda table: table.split([1] * len(table.header), MOST_COLUMNS)
    environment.globals |= {"phone_columns": MOST_COLUMNS_ON_A_PHONE, "rows_shown": MOST_ROWS_SHOWN}
    return environment


def _inline(svg: str) -> Markup:
    """The `<svg>` element of a file by matplotlib, without the ids of its groups, which every figure repeats.

    Matplotlib has escaped the labels.
    """
    element = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    return Markup(re.sub(r"\s*\n\s*", " ", element))
