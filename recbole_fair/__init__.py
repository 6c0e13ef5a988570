"""Fair recommendation on RecBole.

Names are imported on first use, so that reranking arrays loads neither RecBole nor a plotting library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recbole_fair.errors import InputError
    from recbole_fair.experiment.run import run
    from recbole_fair.measures.lists import Lists
    from recbole_fair.plugin.data.dataset import load_dataset
    from recbole_fair.plugin.evaluation.metrics import register_metric
    from recbole_fair.plugin.own_script import fair_trainer, install
    from recbole_fair.plugin.training import Adapter, Need, Recipe, register_adapter, register_training_method
    from recbole_fair.registry import Options
    from recbole_fair.reranking.api import Reranked, personal_targets, rerank
    from recbole_fair.reranking.prices import Prices
    from recbole_fair.reranking.problem import Bounds, Problem, Selection, register_reranker
    from recbole_fair.results import Results

_HOMES = {
    "errors": ["InputError"],
    "experiment.run": ["run"],
    "measures.lists": ["Lists"],
    "plugin.data.dataset": ["load_dataset"],
    "plugin.evaluation.metrics": ["register_metric"],
    "plugin.own_script": ["fair_trainer", "install"],
    "plugin.training": ["Adapter", "Need", "Recipe", "register_adapter", "register_training_method"],
    "registry": ["Options"],
    "reranking.api": ["Reranked", "personal_targets", "rerank"],
    "reranking.prices": ["Prices"],
    "reranking.problem": ["Bounds", "Problem", "Selection", "register_reranker"],
    "results": ["Results"],
}

__all__ = [
    "Adapter",
    "Bounds",
    "InputError",
    "Lists",
    "Need",
    "Options",
    "Prices",
    "Problem",
    "Recipe",
    "Reranked",
    "Results",
    "Selection",
    "fair_trainer",
    "install",
    "load_dataset",
    "personal_targets",
    "register_adapter",
    "register_metric",
    "register_reranker",
    "register_training_method",
    "rerank",
    "run",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
