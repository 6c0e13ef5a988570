"""The comparisons as CSV, at full precision."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyarrow import compute

from recbole_fair.core.verdicts import status_in_words
from recbole_fair.files.reading.cells import guarded
from recbole_fair.measures.significance import Difference
from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.columns import in_order
from recbole_fair.report.comparison import Comparison
from recbole_fair.report.entries import Entry
from recbole_fair.report.equal_fairness import Blend, EqualFairness, Level
from recbole_fair.report.findings.users import outcome
from recbole_fair.report.frontier import Curve, KnobSetting
from recbole_fair.report.user_gaps import Breakdown
from recbole_fair.results.log import ClickShare, LogFindings

NAMES = ["dataset", "model", "target", "user_groups", "train", "rescore", "rerank", "variant", "status"]
_ITEM_ACCURACY = ["held_out", "recall", "discounted_recall"]  # fields of `GroupExposure`
BYTE_ORDER_MARK = "\ufeff"  # without it Excel does not read UTF-8


def table_csv(comparisons: list[Comparison]) -> str:
    """A line for each method, with every stored metric, its intervals, and each rule's verdict."""
    columns = in_order(dict.fromkeys(c for comparison in comparisons for c in comparison.block.columns))
    rules = list(dict.fromkeys(label for comparison in comparisons for label in comparison.block.rules))
    parts = {"mean": "", "seed_margin": " ci_seeds", "user_margin": " ci_users"}
    header = [*NAMES, "protocol", "seeds", *(c.key + suffix for suffix in parts.values() for c in columns)]
    fields = {"value": "", "group": " worst_group", "met": " met"}
    header += [label + suffix for label in rules for suffix in fields.values()]
    records: list[list] = [[*header, *(f"{label} ci_users" for label in rules)]]
    for comparison in comparisons:
        block = comparison.block
        for entry in block.entries:
            estimates = [comparison.estimates.get((entry, column)) for column in columns]
            numbers = [getattr(estimate, part, None) for part in parts for estimate in estimates]
            judged = [getattr(entry.rules.get(label), field, None) for label in rules for field in fields]
            judged += [getattr(comparison.rule_estimates.get((entry, r)), "user_margin", None) for r in rules]
            records.append([*_names(block, entry), block.protocol, len(entry.rows), *numbers, *judged])
    return as_csv(records)


def significance_csv(comparisons: list[Comparison]) -> str:
    """A line for each test of one method against another, in a metric or in a rule's value."""
    header = [*NAMES, "metric", "against", "other", "difference", "ci_users", "p", "adjusted_p"]
    records: list[list] = [[*header, "users", "seeds", "seeds_agreeing"]]
    for comparison in comparisons:
        by_key = {(entry, column.key): one for (entry, column), one in comparison.estimates.items()}
        for (entry, key), estimate in (by_key | comparison.rule_estimates).items():
            for role, test in estimate.tests.items():
                names = [*_names(comparison.block, entry), key, role, test.other.name]
                counts = [test.difference.users, len(test.by_seed), test.seeds_agreeing]
                records.append([*names, *_tested(test.difference), *counts])
    return as_csv(records)


def gaps_csv(comparisons: list[Comparison]) -> str:
    """A line for each user group's mean, for each gap and for each ξ-UOF, with its change from the base."""
    header = [
        *NAMES,
        "metric",
        "grouping",
        "quantity",
        "group",
        "users",
        "value",
        "ci_users",
        "p",
        "adjusted_p",
    ]
    header += ["change", "change_ci_users", "change_p", "change_adjusted_p", "seeds_agreeing", "outcome"]
    records = [
        [*_names(comparison.block, entry), breakdown.column.per_user_key, breakdown.grouping, *record]
        for comparison in comparisons
        for breakdown in comparison.breakdowns
        for entry in breakdown.standings
        for record in _gap_records(comparison, breakdown, entry)
    ]
    return as_csv([header, *records])


def _gap_records(comparison: Comparison, breakdown: Breakdown, entry: Entry) -> Iterator[list]:
    """The lines of gaps.csv for `entry` under one `breakdown`: each group's mean, and then the gap."""

    def changed(change: Difference | None, told: str = "") -> list:
        return [*_tested(change), change and change.seeds_agreeing, told]

    standing, names = breakdown.standings[entry], breakdown.names
    for group, name in enumerate(names):
        mean = [standing.users[group], standing.means[group], standing.margins[group], None, None]
        yield ["mean", name, *mean, *changed(standing.changes.get(group))]
    ends = " − ".join(names[group] for group in standing.ends)
    gap = ["gap" if breakdown.is_pair else "spread", ends, standing.gap.users, *_tested(standing.gap)]
    yield [*gap, *changed(standing.gap_change, outcome(breakdown, standing))]
    if standing.xi_uof and (column := comparison.block.facet(breakdown.column, "xi_uof")):
        test = comparison.estimates[entry, column].against_base
        yield [
            "xi_uof",
            "",
            standing.xi_uof.users,
            *_tested(standing.xi_uof),
            *changed(test.difference if test else None),
        ]


def groups_csv(comparisons: list[Comparison]) -> str:
    """A line for each item group under each method.

    Its `status` is the group's own verdict, and empty if it has no bound. The method's is `row_status`.
    """
    header = [*NAMES, "grouping", "measure", "group", "value", "low", "high", "share_of_items", "row_status"]
    records: list[list] = [[*header, *_ITEM_ACCURACY]]
    for comparison in comparisons:
        for shares in filter(None, [comparison.exposure, *comparison.rule_shares]):
            bounds = [x.tolist() if shares.bounded else [None] * len(x) for x in (shares.low, shares.high)]
            is_judged = (shares.low > 0) | (shares.high < 1)
            for entry, values in shares.values.items():
                *method, row_status = _names(comparison.block, entry)
                verdicts = np.where(shares.missed[entry], status_in_words(False), status_in_words(True))
                statuses = np.where(is_judged & ~np.isnan(values), verdicts, "").tolist()
                groups = zip(shares.names, values.tolist(), *bounds, shares.catalogue.tolist(), strict=True)
                accuracy = _item_accuracy(entry) if shares is comparison.exposure else {}
                for status, group in zip(statuses, groups, strict=True):
                    on_its_items = accuracy.get(group[0], [None] * len(_ITEM_ACCURACY))
                    about = [*method, status, shares.label, shares.measure]
                    records.append([*about, *group, row_status, *on_its_items])
    return as_csv(records)


def _item_accuracy(entry: Entry) -> dict[str, list[float]]:
    """The values of `_ITEM_ACCURACY` for each main group of which something is held out, over the seeds."""
    by_seed = defaultdict(list)
    for row in entry.rows.values():
        for group in (group for group in row.exposure if group.held_out):
            by_seed[group.group].append([getattr(group, name) for name in _ITEM_ACCURACY])
    return {group: np.mean(values, axis=0).tolist() for group, values in by_seed.items()}


def equal_fairness_csv(analyses: list[Analysis]) -> str:
    """A line for each method at each level of fairness, with its settings and its test."""
    names = ["dataset", "model", "train", "rescore", "rerank", "fairness_metric", "accuracy_metric", "level"]
    test = ["against", "difference", "ci_users", "p", "adjusted_p", "seeds_agreeing"]
    records: list[list] = [[*names, "reached", "fairness", "accuracy", *test, "settings"]]
    for table in filter(None, (analysis.equal_fairness for analysis in analyses)):
        block, keys = table.frontier.block, [table.frontier.fairness.key, table.frontier.accuracy.key]
        for curve in table.methods:
            steps = [
                curve.first.train if block.kind == "run" else "",
                curve.first.rescore,
                curve.first.rerank,
            ]
            for level in table.levels:
                about = [block.dataset, block.model, *steps, *keys, level.value]
                records.append([*about, *_at_level(table, level, curve)])
    return as_csv(records)


def _at_level(table: EqualFairness, level: Level, curve: Curve) -> list:
    """The columns of equal_fairness.csv from `reached` on."""
    one = level.standings.get(curve)
    if one is None:
        return [False, *[None] * 9]
    test = one.against_ours
    against, agreeing = (table.ours.label, test.seeds_agreeing) if test and table.ours else (None, None)
    settings = "; ".join(f"seed {seed}: {_described(curve, blend)}" for seed, blend in one.blends.items())
    return [True, one.fairness, one.accuracy, against, *_tested(test), agreeing, settings]


def _described(curve: Curve, blend: Blend) -> str:
    """Such as "10.0% untouched and 90.0% weight=1"."""
    own = {id(point) for seeds in curve.settings.values() for point in seeds}
    parts = []
    for point, share in blend:
        setting = (curve.setting(KnobSetting.of(point)) or curve.label) if id(point) in own else "untouched"
        parts.append(f"{share:.1%} {setting}")
    return " and ".join(parts)


def _names(block: ResultBlock, entry: Entry) -> list[str]:
    """The values of `NAMES`."""
    setting = [block.dataset, block.model, block.target, block.user_groups]
    train = entry.train if block.kind == "run" else ""
    return [*setting, train, entry.rescore, entry.rerank, entry.variant, entry.status]


def _tested(difference: Difference | None) -> list[float | None]:
    """The difference, half its interval, its p and its corrected p."""
    if difference is None:
        return [None] * 4
    return [difference.mean, difference.margin, difference.p, difference.adjusted_p]


def log_csvs(log: LogFindings, k: int) -> dict[str, str]:
    """An audit's slices and its clicks, by the names of their files. `k` is how many ranks count."""
    clicks = [list(ClickShare.model_fields), *(list(share.model_dump().values()) for share in log.clicks)]
    return {"slices.csv": as_csv(log.slice_records(k)), "clicks.csv": as_csv(clicks)}


def as_csv(records: list[list]) -> str:
    """`records` as a file in which no text becomes a formula. None and NaN are empty cells."""
    texts = list({cell for record in records for cell in record if isinstance(cell, str)})
    # Where the decimal mark is a comma, a spreadsheet also starts a new cell after a semicolon.
    pieces = compute.split_pattern(
        pa.array([" ".join(text.splitlines()) for text in texts], pa.string()), ";"
    )
    joined = compute.binary_join(pa.ListArray.from_arrays(pieces.offsets, guarded(pieces.values)), ";")
    safe = dict(zip(texts, joined.to_pylist(), strict=True))

    def fields(record: list) -> list:
        return [safe.get(cell, cell) if cell == cell else None for cell in record]  # only NaN is unequal

    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows(map(fields, records))
    return BYTE_ORDER_MARK + written.getvalue()
