import re

import numpy as np
import pandas as pd
import pytest

from recbole_fair.core.verdicts import percent
from recbole_fair.errors import InputError
from recbole_fair.report import write_report
from recbole_fair.report.frontier import Frontier
from recbole_fair.results import SweepPoint
from tests.report.reading import compared, figure, printed, prose, read, series
from tests.report.stored import (
    BRANDS,
    METHODS,
    RULE,
    SKEWED,
    Method,
    described,
    judged,
    make_row,
    save,
    store,
)


def save_judged(folder, rows, kind, **fields):
    metrics = described("NDCG", "UOF", "XiUOF") | described("C_KL", "E_m", "COV_m", shown=False)
    path = save(folder, rows, kind=kind, metrics=metrics, item_groups="brand", settings={}, **fields)
    write_report(path)
    return path


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    return save_judged(folder, [judged(folder, Method(), SKEWED)], "audit")


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    conflict = {"rule": RULE, "reached": 0.122, "alone": 0.015, "met_alone": True}
    in_the_way = conflict | {"rule": "tail", "met": True}
    stuck = {"obeys_rules": True, "details": {"conflicts": [conflict, in_the_way]}}
    rows = [
        judged(folder, Method(), SKEWED),
        judged(folder, Method(rerank="deaf", fields={"obeys_rules": False}), SKEWED),
        judged(
            folder, Method(rerank="optimal", gain=-0.1, fields={"obeys_rules": True}), np.full(2000, 0.0005)
        ),
        judged(folder, Method(rerank="stuck", fields=stuck), SKEWED),
    ]
    without = {"ndcg@10": rows[2].metrics["ndcg@10"] * 1.25}
    cost = SweepPoint(model="BPR", dataset="toy", seed=1, rerank="optimal", without=RULE, metrics=without)
    return save_judged(folder, rows, "compare", rule_costs=[cost])


def test_nothing_is_said_of_what_was_not_asked(audit, compare):
    for path in audit, compare:
        text = prose(path) + printed(path) + read(path, "table.md")
        assert not re.findall(r"(?i)\b(?:base|target|train\w*|seeds?|E_m|C_KL|nan)\b", text)
        assert "e_m@10" in read(path, "table.csv")
    anchors = re.findall(r'<section id="(\w+)"', read(audit, "report.html"))
    assert anchors == re.findall(r'<a href="#(\w+)"', read(audit, "report.html"))
    assert anchors == ["rules", "results", "exposure", "users", "activity", "protocol"]


def test_every_row_is_judged_by_its_worst_group(compare):
    table = pd.read_csv(compare.with_name("table.csv")).set_index("rerank")
    assert table.status.to_dict() == {
        "none": "rules missed",
        "deaf": "rules missed, not enforced",
        "optimal": "met",
        "stuck": "MISSED",
    }
    assert table[f"{RULE} met"].tolist() == [False, False, True, False]
    for text in prose(compare), " ".join(printed(compare).split()):
        assert "as scored brand 0 12.2% MISSED by 8 of 2,000" in text
        assert "it reaches 12.2%, and 1.50% with no other rule, so the rules conflict" in text
        assert "meets “tail”, which stands in the way" in text and "cannot meet “tail”" not in text
        assert re.search(f"What each rule costs under optimal.*{RULE} 0\\.\\d+ −20.0%", text)


def test_a_miss_never_looks_like_its_bound():
    assert (percent(0.015004, 0, 0.015), percent(0.014999, 0, 0.015)) == ("1.5004%", "1.50%")


def test_many_groups_stay_readable_and_can_be_downloaded(audit):
    worst = figure(audit, "exposure")
    assert worst.y.labels == BRANDS[:20] and series(worst, "cap: 1.5%").x == [0.015]
    assert series(worst, "MISSED").x == pytest.approx(SKEWED[:8])
    assert series(worst, "met").x == pytest.approx(SKEWED[8:20])
    lorenz = series(figure(audit, "lorenz"), "as served")
    x, y = lorenz.x, lorenz.y
    assert len(x) < 210 and (x[0], x[-1]) == (0, 1)
    assert y == pytest.approx([SKEWED[::-1][: round(share * 2000)].sum() for share in x], abs=1e-4)
    assert len(read(audit, "report.html")) < 400_000 and "brand 1999" in prose(audit)
    groups = pd.read_csv(audit.with_name("groups.csv"))
    assert groups[groups.grouping == RULE].value.to_numpy() == pytest.approx(SKEWED)


def test_each_group_gets_its_own_verdict(audit):
    groups = pd.read_csv(audit.with_name("groups.csv"))
    assert groups[groups.grouping == RULE].status.tolist() == ["MISSED"] * 8 + ["met"] * 1992
    assert groups[groups.grouping == "brand"].status.isna().all()
    assert set(groups.row_status) == {"MISSED"}


def test_each_group_gets_its_own_verdict_on_the_target(tmp_path):
    """The base gives the groups 1/6, 1/3 and 1/2, where each should have 1/3."""
    write_report(store(tmp_path, METHODS[:2], groups=["a", "b", "c"], n_users=9))
    statuses = pd.read_csv(tmp_path / "groups.csv").groupby("rerank").status.agg(list)
    assert statuses.to_dict() == {"none": ["MISSED", "met", "MISSED"], "pct": ["met"] * 3}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "ascii"])
def test_the_terminal_is_short_in_any_encoding(audit, compare, encoding):
    for path, most in (audit, 40), (compare, 65):
        text = printed(path, encoding=encoding)
        assert len(text.splitlines()) <= most and max(map(len, text.splitlines())) <= 80
        assert "?" not in text and (RULE if encoding == "utf-8" else "each brand <= 1.5%") in text


def test_a_lost_file_of_rules_is_named(tmp_path):
    row = judged(tmp_path, Method(), SKEWED)
    (tmp_path / row.rule_values).unlink()
    with pytest.raises(InputError, match="Cannot read the rules' values"):
        save_judged(tmp_path, [row], "audit")


def test_the_frontier_has_a_band_over_the_seeds(tmp_path):
    rows = [
        make_row(tmp_path, method, seed, n_users=20)
        for method in (Method(), Method("ips"))
        for seed in (1, 2)
    ]
    points = [
        SweepPoint(
            **{
                "model": "BPR",
                "dataset": "toy",
                "seed": seed,
                "rerank": "pct",
                "knob": "target",
                "value": value,
            },
            metrics={"ndcg@10": 0.1 * seed - 0.1 * value, "c_kl@10": 1.5 - value},
        )
        for seed in (1, 2)
        for value in (1, 0.5)
    ]
    path = save(tmp_path, rows, frontier=points, frontier_metric="c_kl@10")
    frontier = Frontier.of(compared(path).block)
    swept, trained = (curve.band(frontier.accuracy) for curve in frontier.curves)
    assert np.array([swept.low, swept.mean, swept.high]) == pytest.approx(
        np.array([[0.05, 0], [0.1, 0.05], [0.15, 0.1]])
    )
    assert trained.mean == pytest.approx([np.mean([row.metrics["ndcg@10"] for row in rows[2:]])])
    write_report(path)
    line = series(figure(path, "frontier"), "pct")
    assert line.band and np.array([line.x, line.low, line.high]) == pytest.approx(
        np.array([[1, 0.5], [0.05, 0], [0.15, 0.1]])
    )
