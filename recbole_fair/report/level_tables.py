"""The comparison at equal fairness, as the cells and words that every format shares."""

from recbole_fair.measures.significance import FALSE_DISCOVERY_RATE
from recbole_fair.report.cells import Cell
from recbole_fair.report.equal_fairness import Blend, EqualFairness, Level
from recbole_fair.report.frontier import Curve
from recbole_fair.report.spreadsheet import as_csv, tested
from recbole_fair.report.words import UNDEFINED, Table, decimals, number


def title(table: EqualFairness) -> str:
    frontier = table.frontier
    return f"{frontier.accuracy.title} at equal {frontier.fairness.title}"


def header(table: EqualFairness) -> list[str]:
    return [number(level.value, table.places) for level in table.levels]


def rows(table: EqualFairness) -> dict[Curve, list[Cell]]:
    return {curve: [_cell(table, level, curve) for level in table.levels] for curve in table.methods}


def _start(table: EqualFairness) -> list[float]:
    return [table.base.band(column).mean[0] for column in (table.frontier.accuracy, table.frontier.fairness)]


def _cell(table: EqualFairness, level: Level, curve: Curve) -> Cell:
    standing, direction = level.standings.get(curve), table.frontier.accuracy.direction
    if standing is None:
        return Cell(UNDEFINED, "", "", False)
    test, (better, worse) = standing.against_ours, "*°"
    if curve is table.ours and (rival := table.best(level, baselines=True)):
        test, (better, worse) = level.standings[rival].against_ours, "‡†"
    marks = "" if not (test and test.sign) else better if test.sign == direction else worse
    mean = number(standing.accuracy, decimals(_start(table)[:1]))
    at = f" ({number(standing.fairness, table.places)})" * standing.strays
    return Cell(mean + at, "", marks, len(level.standings) > 1 and curve is table.best(level))


def note(table: EqualFairness) -> str:
    frontier, (accuracy, fairness) = table.frontier, _start(table)
    cells = [cell for row in rows(table).values() for cell in row]
    shown = {mark for cell in cells for mark in cell.marks}
    parts = [
        f"Untouched lists: {number(accuracy)} at {number(fairness, table.places)}.",
        "Each cell blends the two settings that enclose its level on validation data.",
        f"Means of {frontier.n_seeds} seeds." * (frontier.n_seeds > 1),
        f"{UNDEFINED}: not reached." * any(cell.mean == UNDEFINED for cell in cells),
        "In brackets: the fairness of lists that end up off the level."
        * any(one.strays for level in table.levels for one in level.standings.values()),
    ]
    if table.ours and any(one.against_ours for level in table.levels for one in level.standings.values()):
        ours = f"* better and ° worse than {table.ours.label}"
        best = "; † better and ‡ worse than the best baseline" * bool(shown & set("†‡"))
        parts.append(f"{ours}{best} (paired tests over users, corrected p ≤ {FALSE_DISCOVERY_RATE}).")
    return " ".join(filter(None, parts))


def as_table(table: EqualFairness) -> Table:
    body = [
        [curve.label, *(c.mean + c.marks for c in cells), number(table.furthest(curve), table.places + 1)]
        for curve, cells in rows(table).items()
    ]
    levels = [f"at {level}" for level in header(table)]
    return Table(
        title(table), ["Method", *levels, f"Fairest {table.frontier.fairness.label}"], body, note(table)
    )


def levels_csv(tables: list[EqualFairness]) -> str:
    names = ["dataset", "model", "train", "rescore", "rerank", "fairness_metric", "accuracy_metric", "level"]
    test = ["against", "difference", "ci_users", "p", "adjusted_p", "seeds_agreeing"]
    records: list[list] = [[*names, "reached", "fairness", "accuracy", *test, "settings"]]
    for table in tables:
        block, keys = table.frontier.block, [table.frontier.fairness.key, table.frontier.accuracy.key]
        for curve in table.methods:
            steps = [curve.first.train * (block.kind == "run"), curve.first.rescore, curve.first.rerank]
            for level in table.levels:
                one = level.standings.get(curve)
                found = one.against_ours if one else None
                values: list = [one.fairness, one.accuracy] if one else [None, None]
                values += [found and table.ours and table.ours.label, *tested(found)]
                blends = one.blends.items() if one else ()
                settings = "; ".join(f"seed {seed}: {_described(curve, blend)}" for seed, blend in blends)
                about = [block.dataset, block.model, *steps, *keys, level.value, bool(one)]
                records.append([*about, *values, found and found.seeds_agreeing, settings])
    return as_csv(records)


def _described(curve: Curve, blend: Blend) -> str:
    own = {id(point) for seeds in curve.settings.values() for point in seeds}
    return " and ".join(
        f"{share:.1%} {curve.setting(point.value) or curve.label if id(point) in own else 'untouched'}"
        for point, share in blend
    )
