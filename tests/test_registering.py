"""A notebook cell that registers a name may be run again."""

import pytest
from recbole.evaluator import register

import recbole_fair as rf
from recbole_fair.measures.metric import metrics
from recbole_fair.plugin.training import training_methods
from recbole_fair.reranking.problem import rerankers
from recbole_fair.rescoring.rescorer import rescorers
from tests.test_docs import registries_restored  # noqa: F401

pytestmark = pytest.mark.usefixtures("registries_restored")


@pytest.mark.parametrize(
    ("decorator", "registry", "built_in"),
    [
        (rf.register_reranker, rerankers, "pct"),
        (rf.register_rescorer, rescorers, "lift"),
        (rf.register_training_method, training_methods, "ips"),
        (rf.register_metric, metrics, "NDCG"),
    ],
)
def test_the_latest_function_replaces_ones_own_and_never_a_built_in_one(decorator, registry, built_in):
    first, second = (decorator("mine")(lambda *_: None) for _ in range(2))
    assert second in vars(registry["mine"]).values() and first not in vars(registry["mine"]).values()
    with pytest.raises(rf.InputError, match="built in"):
        decorator(built_in)(second)


def test_recbole_learns_a_replaced_metrics_direction():
    for smaller in (True, False):
        rf.register_metric("Mine", smaller=smaller)(lambda lists: 0.0)
        assert register.metrics_dict["mine"].smaller == ("mine" in register.smaller_metrics) == smaller
