import csv
import io
import re
import shutil
import subprocess

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from recbole_fair.cli.report import main
from recbole_fair.errors import InputError
from recbole_fair.report import markdown_table, write_report
from recbole_fair.report.formats import latex, markdown
from recbole_fair.report.table import Cell, TextTable
from recbole_fair.results import Results, SweepPoint
from tests.report.reading import figure, figures, printed, read, series
from tests.report.stored import HOSTILE, METHODS, Method, make_row, save, store, store_hostile


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = store(tmp_path_factory.mktemp("results"), seeds=(1, 2))
    write_report(path)
    return path


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    path = store_hostile(tmp_path_factory.mktemp("hostile"))
    write_report(path)
    return path


def test_csv_holds_the_means_at_full_precision(path):
    rows = pd.DataFrame({"train": r.train, "rerank": r.rerank} | r.metrics for r in Results.load(path).rows)
    expected = rows.groupby(["train", "rerank"]).mean()
    table = pd.read_csv(path.with_name("table.csv")).set_index(["train", "rerank"]).sort_index()
    pd.testing.assert_frame_equal(table[expected.columns], expected, rtol=1e-12)


@pytest.mark.parametrize(
    "name", ["table.csv", "significance.csv", "gaps.csv", "table.md", "table.tex", "terminal"]
)
def test_flagged_rows_are_marked_on_every_line(path, name):
    text = (
        printed(path, 200).split("Means of")[0].split("top 10")[1] if name == "terminal" else read(path, name)
    )
    for method, mark in (r"_oracle", "reads test"), ("boosting", "MISSED"), (r"ufr\b(?!\\)", "INFEASIBLE"):
        found = [line for line in text.splitlines() if re.search(method, line)]
        assert found and all(mark in line for line in found)


def test_the_oracle_is_marked_in_every_figure(path):
    labels = [label for one in figures(path) for label in [*one.y.labels, *(s.name for s in one.series)]]
    assert (
        sum("ufr_oracle" in label for label in labels) == sum("reads test" in label for label in labels) > 1
    )


@pytest.mark.parametrize("width", [20, 40, 80, 200])
def test_the_terminal_never_cuts_a_number(tmp_path, width):
    variant = {"variant": "inter_weight=0.0001, transport=sinkhorn"}
    methods = [*METHODS, Method("soft_sharing", "optimal", gain=0.1, met=True, fields=variant)]
    rows = [make_row(tmp_path, method, seed, n_users=20) for method in methods for seed in (1, 2)]
    for row in rows:
        row.metrics |= {"hit@10": 0.1111, "recall@10": 0.2222, "gauc": 0.3333, "averagepopularity@10": 1234.4}
    text = printed(save(tmp_path, rows), width)
    assert "…" not in text
    assert width < 40 or not [line for line in text.splitlines() if len(line) > width]
    for key in rows[0].metrics.keys() - {"averagepopularity@10", "c_kl@10"}:
        assert f"{(rows[-2].metrics[key] + rows[-1].metrics[key]) / 2:.4f}" in text
    assert text.count("1234 ") == len(methods)


def test_markdown_table_takes_columns(path):
    header = markdown_table(path, ["ndcg_dis@10", "e_m@10"]).splitlines()[2]
    assert header == "| Method | Status | NDCG@10 dis. ↑ | E_m@10 |"
    with pytest.raises(InputError, match="Did you mean 'ndcg@10'"):
        markdown_table(path, ["ndcg@20"])


@pytest.mark.parametrize("label", [*HOSTILE[:3], "a|b *c* _d_ e_f __g__ `h` ~~i~~ [j](k) &lt; \\"])
def test_markdown_shows_labels_as_typed(label):
    tokens = MarkdownIt("js-default").parse(f"| {markdown.escape(label)} |\n|--|")
    (cell,) = [token for token in tokens if token.type == "inline"]
    assert [(child.type, child.content) for child in cell.children] == [("text", label)]


def test_latex_escapes():
    assert (
        latex.escape("a_b 5% & #1 $ {x}\n\\y ≥ [") == r"a\_b 5\% \& \#1 \$ \{x\} \textbackslash{}y $\geq$ {[}"
    )


def test_latex_has_bold_marks_and_protocol(path):
    text = read(path, "table.tex")
    assert re.search(r"\nii\\_goot \(target missed\) & \\textbf\{0\.\d{4}\}\S+\$\^\{\*\\dagger\}\$ &", text)
    assert len(re.findall(r"\\footnotesize .*all items ranked", text)) == text.count(r"\toprule") == 2


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(path, hostile, tmp_path):
    if subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).returncode:
        pytest.skip("needs booktabs")
    body = read(path, "table.tex") + read(hostile, "table.tex")
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout[-1000:]


@pytest.mark.parametrize("delimiter", [",", ";"])
@pytest.mark.parametrize("name", ["table.csv", "significance.csv", "gaps.csv", "groups.csv"])
def test_no_label_becomes_a_formula(hostile, name, delimiter):
    fields = [
        field for row in csv.reader(io.StringIO(read(hostile, name)), delimiter=delimiter) for field in row
    ]
    assert any("SUM(A1)" in field for field in fields)
    assert all(float(field) < 0 for field in fields if field.lstrip().startswith(tuple("=+-@")))


def test_negative_numbers_stay_numbers(hostile):
    assert pd.read_csv(hostile.with_name("table.csv"))[HOSTILE[0]].min() == -0.25


def test_the_terminal_reads_no_markup(hostile):
    text = printed(hostile, 400)
    assert "[/red] a|b" in text and "\x1b" not in text


def test_labels_are_escaped_in_the_page(hostile):
    page = read(hostile, "report.html")
    assert "&lt;/script&gt;&lt;img" in page and "<img" not in page and '<a href="http' not in page


def test_the_page_does_not_grow_with_users(tmp_path):
    sizes = []
    for users in 200, 10_000:
        path = store(tmp_path / str(users), METHODS[:2], n_users=users)
        write_report(path)
        points = sum(len(one.x) for drawn in figures(path) for one in drawn.series)
        sizes.append((len(read(path, "report.html")), points))
    assert all(large < 1.05 * small for small, large in zip(*sizes, strict=True))


def test_many_groups_show_those_furthest_off(tmp_path):
    path = store(tmp_path, METHODS[:2], groups=[f"g{group}" for group in range(200)])
    shown = figure(path, "exposure").y.labels
    assert len(shown) == 10 and {"g0", "g199"} <= set(shown) and "g100" not in shown


def test_cost_curve_is_relative_to_the_base_of_its_own_seeds(tmp_path):
    rows = [make_row(tmp_path, Method(), seed) for seed in (1, 2)]
    points = [
        SweepPoint(
            model="BPR",
            dataset="toy",
            seed=1,
            rerank="pct",
            share=share,
            target_met=share == reached,
            metrics={"ndcg@10": rows[0].metrics["ndcg@10"] * kept, "e_m@10": reached, "c_kl@10": 0.1},
        )
        for share, reached, kept in [(0.9, 0.8, 0.5), (0.4, 0.4, 0.9)]
    ]
    path = save(tmp_path, rows, cost_curve=points)
    write_report(path)
    curve = figure(path, "cost-ndcg")
    assert (series(curve, "pct").x.tolist(), series(curve, "MISSED").x.tolist()) == ([0.4, 0.8], [0.8])
    assert "(−10.0%)<" in read(path, "report.html") and "(−50.0%) MISSED" in read(path, "report.html")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "metrics",
    [{}, {"gauc": 0.7}, {"c_kl@10": None, "ndcg@10": None}, {"hit@5": 0, "hit@10": 0, "e_m@5": 0.1}],
)
def test_any_set_of_metrics_makes_a_report(tmp_path, metrics):
    path = save(tmp_path, [make_row(tmp_path, method, 1, n_users=2, metrics=metrics) for method in METHODS])
    write_report(path)
    assert 'id="cost"' not in read(path, "report.html")
    assert not re.search(r"\bnan\b", read(path, "report.html") + read(path, "table.csv") + printed(path))


def test_a_checkpoint_of_another_method_is_its_own_base(tmp_path):
    assert "° worse than ii_goot" in markdown_table(store(tmp_path, METHODS[-2:]))


def test_an_unfinished_run_says_so(tmp_path):
    path = save(tmp_path, [], complete=False)
    write_report(path)
    for text in printed(path), *(read(path, name) for name in ("report.html", "table.md", "table.tex")):
        assert "has not finished" in text


def test_the_command_names_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"no .*results\.json"):
        main([str(tmp_path)])


def test_the_table_has_the_chosen_columns(tmp_path):
    rows = [make_row(tmp_path, method, 1, n_users=20) for method in METHODS[:2]]
    path = save(tmp_path, rows, settings={"fair": {"table": ["C_KL", "uof"]}})
    write_report(path)
    assert r"Method & $C_{\mathrm{KL}}$@10 $\downarrow$ & UOF NDCG@10 $\downarrow$ \\" in read(
        path, "table.tex"
    )
    write_report(path, table=["ndcg_dis@10"])
    text = read(path, "table.tex")
    assert r"Method & NDCG@10 dis. $\uparrow$ \\" in text
    assert "\\begin{table}[tp]\n\\caption{Results: BPR on toy (target: equal).}\n" in text
    assert r"\label{tab:results-bpr-toy}" in text
    with pytest.raises(InputError, match="Did you mean 'NDCG'"):
        write_report(path, table=["NDGC"])


def test_a_large_table_is_split_and_loses_nothing(tmp_path):
    rows = [make_row(tmp_path, Method(rerank=f"r{n}"), 1, n_users=2) for n in range(50)]
    for number, row in enumerate(rows):
        row.metrics = {f"long_metric{n}": 0.1 + number / 1000 + n / 10_000 for n in range(10)}
    path = save(tmp_path, rows)
    write_report(path)
    text = read(path, "table.tex")
    labels = re.findall(r"\\label\{.*", text)
    assert len(labels) == len(set(labels)) == 4 and "resizebox" not in text
    assert sorted(re.findall(r"& (0\.\d{4})", text)) == [f"0.{n}" for n in range(1000, 1500)]


@pytest.mark.parametrize(("columns", "parts"), [(5, [5]), (6, [3, 3]), (11, [4, 4, 3])])
def test_no_column_is_left_over(columns, parts):
    row = ["soft_sharing + lift + optimal (target missed)", *[Cell("0.1234", "0.0123", "*†")] * columns]
    text = latex.as_latex([TextTable("", ["Method", *["NDCG"] * columns], [row])])
    assert [line.count("NDCG") for line in text.splitlines() if line.startswith("Method")] == parts
