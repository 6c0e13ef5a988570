"""Tables in LaTeX. Type is never shrunk: a wide table spans both columns, wraps its names, or is split."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from recbole_fair.report.table import Cell, TextTable

PREAMBLE = r"% Needs \usepackage{booktabs}, and XeLaTeX or LuaLaTeX for labels in other scripts than Latin."
# In points: a narrow two-column layout's column and page, a character in \small, and the gap between cells.
COLUMN, PAGE, CHARACTER, GAP = 229, 469, 4.65, 6
NARROWEST_NAMES = 85  # points; the column of names is wrapped down to this before a table is split
MOST_LINES = 45  # of one table, which must fit on a page with its caption and notes
MATHS = {
    "<": "<",
    ">": ">",
    "|": "|",
    "*": "*",
    "≥": r"\geq",
    "≤": r"\leq",
    "±": r"\pm",
    "°": r"\circ",
    "†": r"\dagger",
    "‡": r"\ddagger",
    "△": r"\bigtriangleup",
    "▽": r"\bigtriangledown",
    "↑": r"\uparrow",
    "↓": r"\downarrow",
    "ξ": r"\xi",
    "λ": r"\lambda",
    "α": r"\alpha",
    "ε": r"\varepsilon",
    "η": r"\eta",
}
ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"${command}$" for character, command in MATHS.items()}
    # A bare bracket at the start of a row would be read as an argument of the line break before it.
    | {"[": "{[}", "]": "{]}", "–": "--", "−": "$-$", "“": "``", "”": "''"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
)
SYMBOLS = {"C_KL": r"$C_{\mathrm{KL}}$", "E_m": "$E_m$", "COV_m": r"$\mathrm{COV}_m$"}


def escape(text: str) -> str:
    """`text` on one line, such that LaTeX sets it as it was typed."""
    return "".join(c if c.isprintable() else " " for c in text).translate(ESCAPES)


def as_latex(tables: Iterable[TextTable], comments: Sequence[str] = ()) -> str:
    """A file for `\\input`, with the `comments` and then a float for each table, or for each part of one."""
    pieces = [PREAMBLE, *(f"% {comment}" for comment in comments)]
    used: Counter[str] = Counter()
    for table in tables:
        for place, (part, rows) in enumerate(_parts(table)):
            used[table.label] += 1
            label = table.label if used[table.label] == 1 else f"{table.label}:{used[table.label]}"
            pieces.append(
                _table_environment(part, rows, f"{table.title} (continued)" if place else table.title, label)
            )
    return "\n\n".join(pieces) + "\n"


def _parts(table: TextTable) -> Iterator[tuple[TextTable, range]]:
    """The columns and the rows of each float that the table needs."""
    names, *others = _widths(table)
    for part in table.split([min(names, NARROWEST_NAMES), *others], PAGE):
        for start in range(0, len(table.rows), MOST_LINES):
            yield part, range(start, min(start + MOST_LINES, len(table.rows)))


def _table_environment(table: TextTable, rows: range, caption: str, label: str) -> str:
    """These `rows` of `table` as a LaTeX table, one column wide if it fits, and else as wide as the page."""
    names_width, *others = _widths(table)
    kind = "table" if names_width + sum(others) <= COLUMN else "table*"
    room_for_names = max(PAGE - sum(others), NARROWEST_NAMES)
    body = []
    for place in rows:
        name, *values = map(_cell, table.cells[place])
        if CHARACTER * _length(table.cells[place][0]) > room_for_names:
            name = rf"\parbox[t]{{{room_for_names:.0f}pt}}{{\raggedright {name}\strut}}"
        if place == table.rule_above and place != rows.start:
            body.append(r"\midrule")
        body.append(_row([name, *values]))
    return "\n".join(
        [
            rf"\begin{{{kind}}}[tp]",
            rf"\caption{{{_with_symbols(caption)}.}}",
            rf"\label{{tab:{label}}}",
            rf"\smallskip\centering\small\setlength{{\tabcolsep}}{{{GAP / 2:g}pt}}",
            rf"\begin{{tabular}}{{@{{}}{'l' * len(table.header)}@{{}}}}",
            r"\toprule",
            _row([_with_symbols(heading.text) for heading in table.headings]),
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}\par\smallskip",
            rf"\parbox{{\linewidth}}{{\footnotesize {escape(table.note)}}}",
            rf"\end{{{kind}}}",
        ]
    )


def _widths(table: TextTable) -> list[float]:
    """An estimate for each column, in points, with the gap beside it."""
    return [
        GAP + CHARACTER * max([_heading_length(heading.text), *map(_length, table.column(place))])
        for place, heading in enumerate(table.headings)
    ]


def _heading_length(text: str) -> float:
    """The width of a heading, in digits. A capital is half as wide again."""
    return len(text) + 0.5 * sum(map(str.isupper, text))


def _length(cell: Cell) -> float:
    """The width of a cell, in digits. A point is narrow, bold is wide, and an interval is in smaller type."""
    length = len(cell.text) - 0.4 + 0.9 * len(cell.marks)
    if cell.best:
        length += 0.8
    if cell.margin:
        length += len(cell.margin) + 0.5
    return length


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _with_symbols(text: str) -> str:
    """Escaped, with the metrics that papers write as symbols."""
    pieces = re.split(rf"\b({'|'.join(SYMBOLS)})\b", text)
    return "".join(SYMBOLS.get(piece) or escape(piece) for piece in pieces)


def _cell(cell: Cell) -> str:
    """`cell` in LaTeX, with its margin and its marks."""
    text = escape(re.sub(r"^-(?=\d)", "−", cell.text))
    if cell.best:
        text = rf"\textbf{{{text}}}"
    if cell.margin:
        text += rf"{{\scriptsize$\,\pm${escape(cell.margin)}}}"
    if cell.marks:
        text += f"$^{{{''.join(MATHS[mark] for mark in cell.marks)}}}$"
    return text
