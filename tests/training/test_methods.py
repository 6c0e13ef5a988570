import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import recbole_fair as rf
from recbole_fair.plugin.training import training_methods
from tests.training.rig import rig
from tests.training.zoo import CURVES


@pytest.mark.parametrize("model", ["BPR", "MultiVAE"])  # test_zoo.py has all the others
def test_every_method_acts(tiny, model):
    trained = [rig(tiny, model).fit().weights()]
    for method, names in list(CURVES.items())[1:]:
        run = rig(tiny, model, method).fit()
        assert set(run.trainer.curves) == {"loss", *names}
        assert all(len(curve) == 2 and min(curve) > 0 for curve in run.trainer.curves.values())
        assert not any(torch.equal(run.weights(), other) for other in trained)
        assert not {"calculate_loss", "forward"} & set(vars(run.model))
        trained.append(run.weights())


def test_random_draws_while_a_method_prepares_leave_the_training_alone(tiny, monkeypatch):
    def draw_as_a_library_does_when_imported(options, context):
        torch.rand(3), np.random.random(3), random.random()
        return rf.Recipe()

    drawing = replace(training_methods["base"], prepare=draw_as_a_library_does_when_imported)
    monkeypatch.setitem(training_methods, "drawing", drawing)
    plain = rig(tiny, "NeuMF").fit().weights()
    assert torch.equal(rig(tiny, "NeuMF", "drawing").fit().weights(), plain)
