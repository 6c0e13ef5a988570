"""The pages as a reader sees them: on a desk, on a phone and on paper, away from the run's other files."""

import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from recbole_fair.report import write_report
from tests.report.browser import CHROMIUM, browser, visit
from tests.report.stored import HOSTILE, METHODS, Method, make_row, save, store, store_audit, store_hostile

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")]

UNFOLD = "document.querySelectorAll('details:not(.unprinted)').forEach(details => details.open = true)"
# Whatever reaches past the edge of the window.
OUT_OF_SIGHT = """[...document.querySelectorAll('td, th, p, svg')]
    .filter(one => one.checkVisibility() && one.getBoundingClientRect().right > innerWidth)
    .map(one => one.textContent)"""
# For each figure: its plot's width, its type's size, and the labels that are cut off or lie over the plot.
FIGURES = """[...document.querySelectorAll('figure svg')].map(svg => {
    const frame = svg.getBoundingClientRect();
    const plot = svg.querySelectorAll('path[style*="fill: #ffffff"]')[1].getBoundingClientRect();
    const misplaced = [...svg.querySelectorAll('text')].filter(text => {
        const box = text.getBoundingClientRect();
        const cut = box.left < frame.left - 1 || box.right > frame.right + 1
            || box.top < frame.top - 2 || box.bottom > frame.bottom + 2;
        return cut || (box.right > plot.left + 1 && box.left < plot.right - 1
            && box.bottom > plot.top + 1 && box.top < plot.bottom - 1);
    });
    const size = parseFloat(getComputedStyle(svg.querySelector('text')).fontSize);
    return {plot: plot.width, type: size * frame.width / svg.viewBox.baseVal.width,
            misplaced: misplaced.map(text => text.textContent)};
})"""


def several_models(folder):
    methods = [*METHODS[:3], Method("a_method_with_a_long_name", "and_a_long_reranker", gain=0.02, met=True)]
    names = [{"model": model, "groups": [f"publisher {n}" for n in range(43)]} for model in ("BPR", "EASE")]
    return save(folder, [make_row(folder, method, 1, **one) for one in names for method in methods])


@pytest.fixture(scope="module")
def chromium():
    with browser() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Each page is moved to a folder of its own, as when it is sent by mail."""
    found = {}
    for name, make in {"run": store, "models": several_models, "audit": store_audit}.items():
        path = make(tmp_path_factory.mktemp(name))
        write_report(path)
        found[name] = tmp_path_factory.mktemp("alone") / "report.html"
        shutil.move(path.with_name("report.html"), found[name])
    return found


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("kind", ["run", "models", "audit"])
def test_everything_can_be_read(chromium, pages, kind, width):
    page, problems = visit(chromium, pages[kind], width)
    assert page.locator(".answer p, .overview li").first.bounding_box()["y"] < 200
    page.evaluate(UNFOLD)
    assert page.evaluate(OUT_OF_SIGHT) == []
    figures = page.evaluate(FIGURES)
    assert len(figures) >= 4
    assert [label for figure in figures for label in figure["misplaced"]] == []
    assert min(figure["plot"] for figure in figures) > 150 and min(figure["type"] for figure in figures) > 11
    links = page.eval_on_selector_all("a", "links => links.map(link => link.getAttribute('href'))")
    assert all(link.startswith("#") and page.locator(link).count() == 1 for link in links)
    assert problems == []


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
@pytest.mark.parametrize("kind", ["run", "models"])
def test_paper_loses_no_column_and_no_definition(chromium, pages, kind, tmp_path):
    page, _ = visit(chromium, pages[kind])
    numbers = page.eval_on_selector_all(
        "[id^=results] td.number, [id^=users] td.number",
        "cells => cells.map(cell => cell.querySelector('span')?.firstChild.data.trim())",
    )
    page.pdf(path=tmp_path / "a4.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", "-raw", tmp_path / "a4.pdf", "-"], text=True)
    assert len(numbers) > 50 and [number for number in numbers if number and number not in text] == []
    assert "what users went on to choose" in " ".join(text.split())
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 less its margins; wider content is shrunk
    page.emulate_media(media="print")
    page.evaluate(UNFOLD)
    assert page.evaluate(OUT_OF_SIGHT) == []


def test_a_download_keeps_its_whole_legend(chromium, pages):
    page, _ = visit(chromium, pages["models"])
    with page.expect_download() as download:
        page.locator("#users figure button").first.click()
    texts = " ".join(text.text for text in ElementTree.parse(download.value.path()).findall(".//{*}text"))
    for name in "base + pct", "base + tfrom", "a_method_with_a_long_name + and_a_long_reranker":
        assert name in texts


def test_a_brand_can_be_looked_up(chromium, pages):
    page, _ = visit(chromium, pages["audit"], 390)
    table = page.locator("#rules .table", has=page.locator("input"))
    table.locator("input").fill("BRAND 1999")
    assert table.locator("tbody tr:visible td").all_inner_texts() == ["brand 1999", "at most 1.5%", "0.006%"]
    table.locator("input").fill("brand 7")
    assert "MISSED" in table.locator("tbody tr:visible").first.inner_text()
    table.locator("input").fill("")
    table.locator("button").click()
    assert table.locator("tbody tr:not([hidden])").count() == 2000
    table.locator("input").fill("no such")
    assert table.locator("[role=status]").inner_text() == "No name holds this text."


def test_hostile_labels_stay_text(chromium, tmp_path):
    write_report(store_hostile(tmp_path))
    page, problems = visit(chromium, tmp_path / "report.html")
    page.evaluate(UNFOLD)
    assert HOSTILE[0] in page.inner_text("h1")
    assert any(label.startswith("<a href=") for label in page.locator("svg text").all_text_contents())
    assert page.locator("main img, svg a").count() == 0
    assert page.evaluate("window.hacked") is None
    assert problems == []
