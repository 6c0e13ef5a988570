"""The comparison as CSV, at full precision."""

import csv
import io
import re
from collections.abc import Iterable
from math import isnan
from typing import Any

from recbole_fair.report.blocks import Block, Entry
from recbole_fair.report.columns import in_order
from recbole_fair.report.comparison import Comparison

NAMES = ["dataset", "model", "target", "user_groups", "train", "rerank", "variant", "status"]
# Where the decimal mark is a comma, a spreadsheet also starts a new cell after a semicolon.
FORMULA_START = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])')
BYTE_ORDER_MARK = "\ufeff"  # without it Excel does not read UTF-8


def table_csv(comparisons: list[Comparison]) -> str:
    columns = in_order(list(dict.fromkeys(c for comparison in comparisons for c in comparison.block.columns)))
    parts = {"mean": "", "seed_margin": " ci_seeds", "user_margin": " ci_users"}
    header = [*NAMES, "protocol", "seeds", *(c.key + suffix for suffix in parts.values() for c in columns)]
    records = []
    for comparison in comparisons:
        block = comparison.block
        for entry in block.entries:
            estimates = [comparison.estimates.get((entry, column)) for column in columns]
            numbers = [getattr(estimate, part, None) for part in parts for estimate in estimates]
            records.append([*_names(block, entry), block.protocol, len(entry.rows), *numbers])
    return _csv([header, *records])


def significance_csv(comparisons: list[Comparison]) -> str:
    header = [*NAMES, "metric", "against", "other", "difference", "ci_users", "p", "adjusted_p"]
    records: list[list] = [[*header, "users", "seeds", "seeds_agreeing"]]
    for comparison in comparisons:
        for (entry, column), estimate in comparison.estimates.items():
            for role, test in estimate.tests.items():
                found = test.difference
                names = [*_names(comparison.block, entry), column.key, role, test.other.name]
                numbers = [found.mean, found.margin, found.p, test.adjusted_p]
                records.append([*names, *numbers, found.users, test.seeds, test.seeds_agreeing])
    return _csv(records)


def _names(block: Block, entry: Entry) -> list[str]:
    setting = [block.dataset, block.model, block.target, block.user_groups]
    return [*setting, entry.train, entry.rerank, entry.variant, entry.status]


def _csv(records: Iterable[list]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_field, record) for record in records)
    return BYTE_ORDER_MARK + text.getvalue()


def _field(value: Any) -> Any:
    if isinstance(value, str):
        return FORMULA_START.sub(r"\1'", " ".join(value.splitlines()))
    return None if value is None or isnan(value) else value
