import re

import pandas as pd
import pytest
from scipy import stats

from recbole_fair.cli.report import main
from recbole_fair.errors import InputError
from recbole_fair.report import write_report
from recbole_fair.report.blocks import gather
from recbole_fair.report.two_runs import match_blocks, match_entries
from recbole_fair.results import Results
from tests.report.reading import prose, read
from tests.report.stored import METHODS, Method, add_rule, make_row, save, store, store_hostile


def audit(folder, name, gain, brands, seed=1, **options):
    row = make_row(folder, Method(gain=gain), seed, groups=brands, model=name, target="", **options)
    add_rule(folder, row, "each brand ≤ 45%", {s.group: s.exposure for s in row.exposure}, 0.45)
    path = save(folder, [row], kind="audit", item_groups="brand")
    write_report(path)
    return path


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    return (
        audit(tmp_path_factory.mktemp("a"), "week 1", 0, ["gone", "b", "c"], regions=("x", "y", "z")),
        audit(
            tmp_path_factory.mktemp("b"),
            "week 2",
            -0.1,
            ["b", "c", "d", "new"],
            n_users=300,
            regions=("y", "w"),
        ),
    )


def contents(paths):
    return {file: file.read_bytes() for path in paths for file in path.parent.rglob("*") if file.is_file()}


def test_two_audits_of_different_users_and_groups(weeks, tmp_path, monkeypatch, capsys):
    before = contents(weeks)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")
    main([str(path.parent) for path in weeks])
    assert contents(weeks) == before
    page, terminal = prose(tmp_path / "x", "side-by-side.html"), " ".join(capsys.readouterr().out.split())
    assert "Report: side-by-side.html" in terminal
    a, b = (Results.load(path).rows[0].metrics["ndcg@10"] for path in weeks)
    for text in page, terminal:
        assert re.search(rf"Accuracy \(NDCG@10\) {a:.4f} {b:.4f} −{a - b:.4f} \S+ worse \S+0.001", text)
        assert "50.0% (c), MISSED by 1 of 3 40.0% (new), met" in text
        assert "new – 40.0% +40.00" in text and "1 is only in A. 2 are only in B." in text
    assert re.search(r"by region .* x 0\.\d+ – – not tested y 0\.\d+ 0\.\d+", page)


@pytest.mark.parametrize("same_users", [True, False])
def test_users_of_both_runs_are_paired(tmp_path, same_users):
    paths = [store(tmp_path / name, [Method(gain=gain)]) for name, gain in (("a", 0), ("b", 0.001))]
    files = [path.parent / Results.load(path).rows[0].per_user for path in paths]
    a, b = (pd.read_csv(file, dtype={"user_id": str}, keep_default_na=False) for file in files)
    if not same_users:
        b.assign(user_id="other " + b.user_id).to_csv(files[1], index=False)
    (blocks,) = match_blocks(*(gather(Results.load(path)) for path in paths))
    (match,) = match_entries(blocks, [path.parent for path in paths])
    expected = (stats.ttest_rel if same_users else stats.ttest_ind)(b["ndcg@10"], a["ndcg@10"])
    assert match.metrics[0].test.p == pytest.approx(expected.pvalue, rel=0.02)


def test_what_only_one_run_has_is_named(tmp_path):
    rows = [
        make_row(tmp_path / "a", m, 1, n_users=9, model=name) for name in ("BPR", "EASE") for m in METHODS[:2]
    ]
    paths = save(tmp_path / "a", rows), store(tmp_path / "b", METHODS[:3], n_users=9, target="avg_equal")
    main([*map(str, paths), "--output", str(tmp_path / "both.html")])
    page = prose(tmp_path / "x", "both.html")
    assert "Only A has EASE on toy" in page and "Only B has base + tfrom" in page
    assert "The target differs: equal in A, avg_equal in B." in page


def test_labels_stay_text(tmp_path):
    path = store_hostile(tmp_path / "run")
    main([str(path), str(path), "--output", str(tmp_path)])
    page = read(tmp_path / "x", "side-by-side.html")
    assert "&lt;/script&gt;&lt;img" in page and "<img" not in page and '<a href="http' not in page


def test_no_runs_report_is_overwritten(weeks):
    a, b = weeks
    for arguments in [a, b, "--output", b.with_name("report.html")], [a, "--output", b.parent]:
        with pytest.raises(InputError, match="is the report of the run in that folder"):
            main(list(map(str, arguments)))


def test_one_report_can_go_elsewhere(weeks, tmp_path):
    main([str(weeks[0]), "--output", str(tmp_path / "new")])
    assert read(tmp_path / "new" / "x", "table.csv") == read(weeks[0], "table.csv")
