"""The manual is true: its examples run, its tables are current, its links lead somewhere."""

import re
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
from recbole.evaluator import register

from recbole_fair.experiment.plan import plan_jobs
from recbole_fair.measures.metric import metrics as list_metrics
from recbole_fair.plugin.evaluation import metrics
from recbole_fair.plugin.training import training_methods
from recbole_fair.reranking.problem import rerankers
from recbole_fair.rescoring.rescorer import rescorers
from recbole_fair.results import Results
from recbole_fair.settings.sources import gather_settings, shipped_configs
from tests.synthetic import write_dataset

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def registries_restored():
    metrics.install()
    registries = [rerankers, rescorers, training_methods, list_metrics, register.metrics_dict]
    before = [dict(registry) for registry in registries]
    yield
    for registry, entries in zip(registries, before, strict=True):
        registry.clear()
        registry.update(entries)


@pytest.fixture(scope="module")
def sample_tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    runpy.run_path(str(ROOT / "examples/movielens.py"))["write_tables"](folder)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, tmp_path, monkeypatch, registries_restored, sample_tables):
    shutil.copytree(sample_tables, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["example.py"])
    Path("example.py").write_text("\n".join(blocks(page, "python")))
    runpy.run_path("example.py", run_name="example")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")])
def test_yaml_examples_are_accepted(page, tmp_path):
    for block in blocks(page, "yaml"):
        (tmp_path / "example.yaml").write_text(block)
        assert plan_jobs(gather_settings([tmp_path / "example.yaml"], {}))


@pytest.mark.parametrize("name", shipped_configs())
def test_shipped_configs_are_accepted(name):
    assert plan_jobs(gather_settings([name], {}))


def test_a_file_that_registers_a_reranker_works_as_the_command(tmp_path, monkeypatch, registries_restored):
    monkeypatch.chdir(tmp_path)
    flags = ["-d", "tiny", f"--data_path={write_dataset(tmp_path)}", "--epochs=1", "--fair.rerank=[reverse]"]
    monkeypatch.setattr("sys.argv", ["mine.py", *flags, "--fair.item_groups.field=tags"])
    Path("mine.py").write_text(blocks("extending.md", "python")[-1])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path("mine.py", run_name="__main__")
    rows = Results.load("fair_output/results.json").rows
    plain, turned = (pd.read_csv(Path("fair_output", row.recommendations)).item_id[:10] for row in rows)
    assert list(turned) == list(plain)[::-1]


def test_the_configuration_reference_matches_the_settings_models():
    tables = runpy.run_path(str(ROOT / "docs/update_tables.py"))
    page = PAGES["configuration.md"].read_text()
    assert tables["filled"](page, "options", tables["options_of"]) == page, "run docs/update_tables.py"
    assert "| None |" not in page, "an option has no description"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / link if link else PAGES[page]
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
