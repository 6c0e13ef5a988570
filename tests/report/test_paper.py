"""Figures and LaTeX tables for a paper."""

import re
from xml.etree import ElementTree

import matplotlib
import pandas as pd
import pytest

from recbole_fair.errors import InputError
from recbole_fair.report import write_report
from recbole_fair.report.figure import BASE_LOOK, Axis, Figure, Look, Series
from recbole_fair.report.formats import drawing
from recbole_fair.report.formats.figure_files import figure_csv
from recbole_fair.report.formats.latex import as_latex
from recbole_fair.report.table import Cell, TextTable
from recbole_fair.results import Results
from tests.experiment.helpers import run
from tests.report.reading import figure, figures, read
from tests.report.stored import HOSTILE, METHODS, Method, make_row, save, store, store_hostile
from tests.synthetic import write_dataset


def texts(svg):
    return " ".join(text.text for text in ElementTree.fromstring(svg).findall(".//{*}text"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("label", [r"$\frac$ & <b>", "_first", "美妆 Косметика हिन्दी"])
def test_labels_stay_text_whatever_the_users_settings(label):
    one = Figure("", "", "", Axis(label), Axis(), [Series(label, [0, 1], [1, float("nan")])])
    with matplotlib.rc_context({"text.usetex": True}):
        files = drawing.draw([one], pdf=True)[one]
        assert matplotlib.rcParams["text.usetex"]
    assert texts(files["svg"]).count(label) == 2
    assert re.search(rb"MediaBox \[ 0 0 234 ", files["pdf"]) and b"/Type3" not in files["pdf"]


def test_a_figure_and_its_data_hold_the_stored_values(tmp_path):
    path = store(tmp_path, METHODS[:2], groups=["a", "b", "c"])
    exposure = figure(path, "exposure")
    svg = ElementTree.fromstring(drawing.draw([exposure])[exposure]["svg"])
    places = {text.text: text.attrib for text in svg.findall(".//{*}text")}
    assert sorted("abc", key=lambda name: float(places[name]["y"])) == ["c", "a", "b"]
    zero, tick = (float(places[label]["x"]) for label in ("0%", "20%"))
    star = f"fill: {BASE_LOOK.colour}; stroke: {BASE_LOOK.colour}; stroke-width: 0.3"
    *dots, _in_legend = [use for use in svg.findall(".//{*}use") if use.get("style").startswith(star)]
    drawn = [0.2 * (float(dot.get("x")) - zero) / (tick - zero) for dot in dots]
    assert drawn == pytest.approx([3 / 6, 1 / 6, 2 / 6], rel=1e-4)
    assert "\nbase,0.5,c,,,\n" in figure_csv(exposure)


def test_lines_differ_by_more_than_colour():
    looks = [Look.numbered(place) for place in range(30)]
    assert len({(look.marker, look.dashes) for look in looks}) == len(looks)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_every_figure_of_the_page_is_drawn(tmp_path):
    path = store_hostile(tmp_path)
    results = Results.load(path)
    results.rows = results.rows[-3:]
    results.save(path)
    write_report(path, figures=True)
    names = pd.read_csv(tmp_path / "figures/captions.csv")["figure"]
    assert len(set(names)) == len(figures(path)) > 8
    for name in names:
        assert texts((tmp_path / f"figures/{name}.svg").read_bytes())
        assert len(pd.read_csv(tmp_path / f"figures/{name}.csv"))
    assert HOSTILE[2] in texts((tmp_path / "figures/exposure.svg").read_bytes())


def test_the_top_shows_the_last_runs_figures_and_keeps_the_users(tmp_path, monkeypatch):
    data_path, top = write_dataset(tmp_path / "data"), tmp_path / "out/figures"
    monkeypatch.setattr("recbole_fair.experiment.store.DRAWN_KINDS", {"run"})
    run(data_path, top.parent, metrics=["NDCG"])
    assert (top / "exposure.pdf").read_bytes() == (top.parent / "runs/001/figures/exposure.pdf").read_bytes()
    (top / "mine.pdf").write_bytes((top / "exposure.pdf").read_bytes())
    (top / "exposure.svg").write_text("edited")
    monkeypatch.setattr("recbole_fair.experiment.store.DRAWN_KINDS", set())  # as for an audit
    run(data_path, top.parent, metrics=["NDCG"])
    assert {path.name for path in top.iterdir()} == {"mine.pdf", "exposure.svg"}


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
    text = as_latex([TextTable("", ["Method", *["NDCG"] * columns], [row])])
    assert [line.count("NDCG") for line in text.splitlines() if line.startswith("Method")] == parts
