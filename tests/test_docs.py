"""The manual is true: its examples run and print what it shows, its tables and links are current."""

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
OUTPUTS = runpy.run_path(str(ROOT / "docs/update_outputs.py"))
SLOW_PAGES = {"lift.md", "rules.md"}  # their examples run only in the slow test of the pasted output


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
    OUTPUTS["write_sample_tables"](folder)
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page not in SLOW_PAGES]
)
def test_python_examples_run(page, tmp_path, monkeypatch, registries_restored, sample_tables):
    shutil.copytree(sample_tables, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["example.py"])
    Path("example.py").write_text("\n".join(blocks(page, "python")))
    runpy.run_path("example.py", run_name="example")


def is_same_output(pasted, real):
    """Whether the words are the same, and each decimal number within 5 in its last digit."""
    number = re.compile(r"([-+−]?\d+\.\d+)")
    ours, theirs = (number.split(" ".join(text.replace("─", "").split())) for text in (pasted, real))
    if ours[::2] != theirs[::2]:
        return False
    for shown, printed in zip(ours[1::2], theirs[1::2], strict=True):
        difference = float(shown.replace("−", "-")) - float(printed.replace("−", "-"))
        if abs(difference) > 5.01 * 10 ** -len(shown.partition(".")[2]):
            return False
    return True


@pytest.mark.parametrize(
    ("real", "same"),
    [("by −1.7%\nin 8", True), ("by −0.9% in 8", False), ("by +1.9% in 8", False), ("by −1.9% in 9", False)],
)
def test_only_last_digits_may_differ(real, same):
    assert is_same_output("by −1.9% in 8", real) is same


@pytest.mark.slow
@pytest.mark.parametrize("page", OUTPUTS["TASK_PAGES"])
def test_the_pasted_output_is_the_real_one(page, tmp_path, monkeypatch, registries_restored, sample_tables):
    shutil.copytree(sample_tables, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["example.py"])
    found = list(OUTPUTS["outputs"](PAGES[page].read_text(encoding="utf-8")))
    stale = [real for block, real in found if not is_same_output(block[2], real)]
    assert found and not stale, "run docs/update_outputs.py"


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
