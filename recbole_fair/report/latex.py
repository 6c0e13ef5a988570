"""The tables in LaTeX. Type is never shrunk: a wide table spans both columns, or is split."""

import re
from collections.abc import Iterator, Sequence

from recbole_fair.report import level_tables
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.cells import Cell, legend, lines
from recbole_fair.report.columns import Panel, headline, named
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.equal_fairness import EqualFairness

PREAMBLE = r"% Needs \usepackage{booktabs}, and XeLaTeX or LuaLaTeX for labels in other scripts than Latin."
# In points: a narrow two-column layout's column and page, a character in \small, and the gap between cells.
COLUMN, PAGE, CHARACTER, GAP = 229, 469, 4.65, 6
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
    return "".join(c if c.isprintable() else " " for c in text).translate(ESCAPES)


def as_latex(comparison: Comparison, metrics: Sequence[str]) -> str:
    """One table of the `metrics`, or else one for each headline panel."""
    block = comparison.block
    tables: list[str] = []
    chosen = list(dict.fromkeys(column for name in metrics for column in named(block.columns, name)))
    for panel in [Panel("Results", chosen)] if chosen else headline(block.columns):
        found = lines(comparison, panel.columns)
        names = [
            line.name + f" ({line.entry.status})" * _has_status(block, line.entry.status) for line in found
        ]
        headings = [f"{c.title if chosen else c.short_title} {c.arrow}".strip() for c in panel.columns]
        rule = next((place for place, line in enumerate(found) if line.opens_section), None)
        note = f"Below the rule: held to {block.demands}. " * (rule is not None) + legend(
            comparison, panel.columns, why=False
        )
        rows = [(name, line.cells) for name, line in zip(names, found, strict=True)]
        caption = f"{panel.title}: {block.subject}" + f" (target: {block.target})" * bool(block.target)
        label = _label("users" if panel.by_user_group and not chosen else "results", block)
        tables += _floats(caption, label, headings, rows, rule, note)
    return "\n\n".join(tables)


def levels_as_latex(table: EqualFairness) -> str:
    block, levels = table.frontier.block, level_tables.header(table)
    rows = [(curve.label, cells) for curve, cells in level_tables.rows(table).items()]
    caption, rule = f"{level_tables.title(table)}: {block.subject}", len(rows) - 1 if table.ours else None
    label, note = _label("frontier", block), level_tables.note(table)
    corner = f"{table.frontier.fairness.label}:"
    return "\n\n".join(_floats(caption, label, levels, rows, rule, note, corner))


def distinct_labels(text: str) -> str:
    """Number the second and later tables that would have the same label."""
    seen: list[str] = []

    def numbered(found: re.Match[str]) -> str:
        seen.append(found[1])
        return found[0] if seen.count(found[1]) == 1 else rf"\label{{{found[1]}:{seen.count(found[1])}}}"

    return re.sub(r"\\label\{([^}]*)\}", numbered, text)


def _has_status(block: ResultBlock, status: str) -> bool:
    """That a line below the rule met its target goes without saying."""
    return status not in ("", "met") or (status == "met" and block.kind == "audit")


def _label(kind: str, block: ResultBlock) -> str:
    return f"tab:{kind}-" + re.sub(r"[^a-z0-9]+", "-", f"{block.model}-{block.dataset}".lower()).strip("-")


def _floats(
    caption: str,
    label: str,
    headings: list[str],
    rows: Sequence[tuple[str, list[Cell]]],
    rule: int | None,
    note: str,
    corner: str = "Method",
) -> Iterator[str]:
    """A rule is drawn above the row `rule`."""
    first = min(CHARACTER * max(len(corner), *(len(name) for name, _ in rows)), PAGE / 2)
    names = "l" if first < PAGE / 2 else f"p{{{first}pt}}"
    widths = [
        GAP + CHARACTER * max(len(heading), *(_length(cells[at]) for _, cells in rows))
        for at, heading in enumerate(headings)
    ]
    parts: list[list[int]] = [[]]
    for at, width in enumerate(widths):
        if parts[-1] and first + width + sum(widths[other] for other in parts[-1]) > PAGE:
            parts.append([])
        parts[-1].append(at)
    for part in parts:
        kind = "table" if first + sum(widths[at] for at in part) <= COLUMN else "table*"
        for start in range(0, len(rows), MOST_LINES):
            body = [
                "\\midrule\n" * (place == rule != start)
                + _row([escape(name), *(_cell(cells[at]) for at in part)])
                for place, (name, cells) in enumerate(rows[start : start + MOST_LINES], start)
            ]
            further = " (continued)" * bool(start or part[0])
            yield "\n".join(
                [
                    rf"\begin{{{kind}}}[tp]",
                    rf"\caption{{{_with_symbols(caption + further)}.}}",
                    rf"\label{{{label}}}",
                    rf"\smallskip\centering\small\setlength{{\tabcolsep}}{{{GAP / 2:g}pt}}",
                    rf"\begin{{tabular}}{{@{{}}{names}{'l' * len(part)}@{{}}}}",
                    r"\toprule",
                    _row(list(map(_with_symbols, [corner, *(headings[at] for at in part)]))),
                    r"\midrule",
                    *body,
                    r"\bottomrule",
                    r"\end{tabular}\par\smallskip",
                    rf"\parbox{{\linewidth}}{{\footnotesize {escape(note)}}}",
                    rf"\end{{{kind}}}",
                ]
            )


def _length(cell: Cell) -> float:
    """In digits of the table's type. An interval is in smaller type, and a point is narrow."""
    return (
        len(cell.mean)
        - 0.4
        + 0.8 * cell.best
        + 0.9 * len(cell.marks)
        + (cell.margin != "") * (len(cell.margin) + 0.5)
    )


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _with_symbols(text: str) -> str:
    """Escaped, with the metrics that papers write as symbols."""
    pieces = re.split(rf"\b({'|'.join(SYMBOLS)})\b", text)
    return "".join(SYMBOLS.get(piece) or escape(piece) for piece in pieces)


def _cell(cell: Cell) -> str:
    text = escape(cell.mean).replace("-", "$-$") if cell.mean.startswith("-") else escape(cell.mean)
    text = rf"\textbf{{{text}}}" if cell.best else text
    text += rf"{{\scriptsize$\,\pm${cell.margin}}}" if cell.margin else ""
    return text + (f"$^{{{''.join(MATHS[mark] for mark in cell.marks)}}}$" if cell.marks else "")
