"""The pages as a reader sees them: on a desk, on a phone and on paper, away from the run's other files."""

import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.report import write_report
from recbole_fair.report.side_by_side import write_side_by_side
from tests.report.browser import CHROMIUM, browser, visit
from tests.report.stored import (
    HOSTILE,
    METHODS,
    Method,
    described,
    make_row,
    save,
    store,
    store_audit,
    store_hostile,
)
from tests.report.test_changes import ITEMS, week

pytestmark = [
    pytest.mark.slow,
    pytest.mark.draws,
    pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH"),
]

# Each kind of page, and how its answer starts.
OPENINGS = {
    "run": "Use ii_goot + pct.",
    "models": "BPR on toy: Use a_method_with_a_long_name",
    "study": "base + optimal (proposed) is",
    "audit": "8 of 2,000 brands are over their cap",
    "days": "The rule is met overall, but not in 1 of 6 days.",
    "changes": "“maker = indie ≥ 20%” was met in A, and is MISSED in B.",
    "clicks": "optimal meets the rules",
}

UNFOLD = "document.querySelectorAll('details:not(.unprinted)').forEach(details => details.open = true)"
# Whatever reaches past the edge of the text, where a table would scroll or a printer would cut.
OUT_OF_SIGHT = """[...document.querySelectorAll('td, th, p, svg')]
    .filter(one => one.checkVisibility())
    .filter(one => one.getBoundingClientRect().right
        > document.querySelector('h1').getBoundingClientRect().right + 1)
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


def study(folder):
    """With a long name, and as many columns as one table takes."""
    methods = [*METHODS[:3], Method(rerank="optimal", gain=-0.02, kl=0.1, met=True)]
    rows = [make_row(folder, method, 1) for method in methods]
    for row in rows:
        row.metrics |= {"hit@10": 0.5, "group_gini@10": 0.25, "mmf@10": 0.5}
    metrics = described("NDCG", "Hit", "C_KL", "E_m", "COV_m", "GroupGini", "MMF", "UOF", "XiUOF")
    words = {"item_groups": "tail 80%", "focus": "the tail", "settings": {"fair": {"proposed": ["optimal"]}}}
    return save(folder, rows, metrics=metrics, tiers={"pct": 1, "optimal": 3}, **words)


def days(folder, indie=0.0):
    """An audit of six days, on the last of which the indie makers are hardly shown."""
    logs = [week(day, 300, indie - (day == 5)).assign(day=f"2026-03-0{day + 1}") for day in range(6)]
    log = pd.concat(logs).assign(request_id=lambda log: log.day + log.request_id.astype(str))
    rf.audit(log, ITEMS, group_column="brand", fair={"rules": ["maker=indie>=20%"]}, by="day", output=folder)
    return folder / "report.html"


def changes(folder):
    days(folder / "a")
    days(folder / "b", indie=-0.5)
    write_side_by_side([folder / "a", folder / "b"], folder / "changes.html")
    return folder / "changes.html"


def clicks(folder):
    """A comparison whose cost is estimated from a log, in which a higher score and rank get more clicks."""
    random = np.random.default_rng(0)
    users, items = np.indices((1500, len(ITEMS))).reshape(2, -1)
    scores = pd.DataFrame({"user_id": users, "item_id": items, "score": random.normal(size=len(users))})
    ranks = scores.groupby("user_id").score.rank(ascending=False).astype(int)
    chances = 0.05 * np.exp(scores.score / 2) / ranks**0.5
    log = pd.DataFrame({"user_id": users, "item_id": items, "rank": ranks})
    log = log.assign(click=1 * (random.random(len(log)) < chances)).query("rank <= 5")
    fair = {"rules": ["maker=indie>=35%", "brand<=6%"], "cost_curve": []}
    rf.compare(scores, ITEMS, log=log, group_column="brand", fair=fair, k=5, output=folder)
    return folder / "report.html"


@pytest.fixture(scope="module")
def chromium():
    with browser() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Each page is moved to a folder of its own, as when it is sent by mail."""
    stored = {"run": store, "models": several_models, "study": study, "audit": store_audit}
    made = {name: write_report(make(tmp_path_factory.mktemp(name)))[0] for name, make in stored.items()}
    made |= {make.__name__: make(tmp_path_factory.mktemp("real")) for make in (days, changes, clicks)}
    return {name: Path(shutil.copy(page, tmp_path_factory.mktemp("alone"))) for name, page in made.items()}


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("kind", OPENINGS)
def test_everything_can_be_read(chromium, pages, kind, width):
    page, problems = visit(chromium, pages[kind], width)
    opening = page.locator(".answer p, .overview li").first
    assert opening.inner_text().startswith(OPENINGS[kind]) and opening.bounding_box()["y"] < 240
    if width == 1280:
        box = page.locator(".opening").first.bounding_box()
        assert box["y"] + box["height"] < 844 and page.locator(".opening figure").first.is_visible()
    page.evaluate(UNFOLD)
    assert page.evaluate(OUT_OF_SIGHT) == []
    figures = page.evaluate(FIGURES)
    assert len(figures) >= 2
    assert [label for figure in figures for label in figure["misplaced"]] == []
    assert min(figure["plot"] for figure in figures) > 150 and min(figure["type"] for figure in figures) > 11
    links = page.eval_on_selector_all("a", "links => links.map(link => link.getAttribute('href'))")
    assert all(link.startswith("#") and page.locator(link).count() == 1 for link in links)
    assert problems == []


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
@pytest.mark.parametrize("kind", OPENINGS)
def test_paper_loses_no_column_and_no_definition(chromium, pages, kind, tmp_path):
    page, _ = visit(chromium, pages[kind])
    numbers = page.eval_on_selector_all(
        "td.number:not(.unprinted *)",
        "cells => cells.map(cell => cell.querySelector('span')?.firstChild.data.trim())",
    )
    page.pdf(path=tmp_path / "a4.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", "-raw", tmp_path / "a4.pdf", "-"], text=True)
    meanings = page.locator("details:has(> summary:text('What the columns mean')) td:last-child")
    assert len(numbers) > 4 and (meanings.count() or kind == "changes")
    printed = "".join(text.split())
    wanted = filter(None, [*numbers, *meanings.all_text_contents()])
    assert [one for one in wanted if "".join(one.split()) not in printed] == []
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


def test_a_bad_day_is_drawn_and_listed(chromium, pages):
    page, _ = visit(chromium, pages["days"])
    legend = page.locator(".opening svg text").all_text_contents()
    assert {"allowed: at least 20%", "missed, beyond the noise"} <= set(legend)
    assert page.locator("#slices tr:has(.bad):visible td").first.inner_text() == "2026-03-06"


def test_hostile_labels_stay_text(chromium, tmp_path):
    write_report(store_hostile(tmp_path))
    page, problems = visit(chromium, tmp_path / "report.html")
    page.evaluate(UNFOLD)
    assert HOSTILE[0] in page.inner_text("h1")
    assert any(label.startswith("<a href=") for label in page.locator("svg text").all_text_contents())
    assert page.locator("main img, svg a").count() == 0
    assert page.evaluate("window.hacked") is None
    assert problems == []
