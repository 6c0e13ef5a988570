import pytest
import torch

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
