"""Figures, as a page and a paper get them."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import pandas as pd
import pytest

from recbole_fair.report import write_report
from recbole_fair.report.document import Chapter, Document
from recbole_fair.report.figure import BASE_LOOK, Axis, Figure, Look, Series
from recbole_fair.report.formats import drawing
from recbole_fair.report.formats.figure_files import figure_csv
from recbole_fair.report.formats.page import as_html
from recbole_fair.results import Results
from tests.experiment.helpers import run
from tests.report.reading import figure, figures
from tests.report.stored import HOSTILE, METHODS, store, store_hostile
from tests.synthetic import write_dataset

pytestmark = pytest.mark.draws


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


def test_labels_are_escaped_in_a_pages_figure():
    one = Figure("", "", "", Axis(), Axis(labels=HOSTILE), [Series(HOSTILE[0], [1] * 4, range(4), "dots")])
    page = as_html(Document("", "", [], [Chapter("", [], one, [], "")]), drawing.draw([one]))
    (svg,) = re.findall("<svg.*?</svg>", page)
    assert "&lt;/script&gt;" in svg and "<img" not in page and '<a href="http' not in page


@pytest.mark.slow
def test_the_command_rebuilds_the_same_files_without_torch(tmp_path):
    path = store(tmp_path, METHODS[:2], seeds=(1, 2), n_users=20, metrics={"ndcg@10": 0.3, "e_m@10": 0.5})
    written = {file: file.read_bytes() for file in write_report(path)}
    for file in written:
        file.unlink()
    script = (
        "import sys; from recbole_fair.cli.report import main; main(sys.argv[1:]); "
        "assert not {'torch', 'recbole'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "base + pct" in done.stdout and b"<svg" in written[tmp_path / "report.html"]
    assert {file: file.read_bytes() for file in written} == written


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
