"""A new metric is one file, with its label and its description."""

import importlib

import recbole_fair as rf
from recbole_fair.measures import definitions
from recbole_fair.measures.metric import metrics
from tests.pipeline.shop import shop
from tests.test_docs import registries_restored  # noqa: F401

FILE = '''
from recbole_fair.measures.metric import register_metric


@register_metric("TopShare", smaller=True, fairness=True, of_reach=True)
def top_share(lists):
    """The exposure of the most exposed group."""
    return lists.group_exposure.max()
'''


def test_one_file_gives_a_described_and_tested_column(tmp_path, monkeypatch, registries_restored):  # noqa: F811
    (tmp_path / "top_share.py").write_text(FILE)
    monkeypatch.setattr(metrics, "built_in", set(metrics.built_in))
    monkeypatch.setattr(definitions, "__path__", [*definitions.__path__, str(tmp_path)])
    exec(
        importlib.util.find_spec(definitions.__name__).loader.get_code(definitions.__name__),
        vars(definitions),
    )

    fair = {"item_groups": {"field": "brand"}, "rerank": ["tfrom"], "cost_curve": []}
    rf.compare(**shop(), fair=fair, k=5, metrics=["TopShare"], output=tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "TopShare" in page and "The exposure of the most exposed group." in page
    assert "topshare@5,base" in (tmp_path / "out/significance.csv").read_text()


def test_every_built_in_metric_has_a_description():
    assert [name for name in metrics.built_in if not metrics[name].description] == []
