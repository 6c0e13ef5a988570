import pytest
import torch

from recbole_fair.errors import InputError
from tests.training.rig import rig


@pytest.mark.parametrize("learner", ["adam", "adamw"])
def test_the_fused_optimizer_only_rounds_differently(tiny, learner):
    plain = rig(tiny, learner=learner, weight_decay=0.01).fit()
    fused = rig(tiny, learner=learner, weight_decay=0.01, fused_optimizer=True).fit()
    assert fused.trainer.optimizer.param_groups[0]["fused"]
    torch.testing.assert_close(fused.weights(), plain.weights())


def test_only_adam_is_fused(tiny):
    with pytest.raises(InputError, match="fused_optimizer needs"):
        rig(tiny, learner="rmsprop", fused_optimizer=True)


@pytest.mark.parametrize("layers", [0, 1, 3])
def test_the_csr_graph_only_rounds_differently(tiny, layers):
    settings = {"n_layers": layers, "learner": "sgd", "learning_rate": 5.0}
    plain = rig(tiny, "LightGCN", "ii_goot", **settings).fit()
    fast = rig(tiny, "LightGCN", "ii_goot", csr_graph=True, **settings).fit()
    assert "_csr_forward" in vars(fast.trainer)
    torch.testing.assert_close(fast.weights(), plain.weights())
