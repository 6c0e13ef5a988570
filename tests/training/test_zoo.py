from importlib.util import find_spec

import pytest

from recbole_fair.errors import InputError
from recbole_fair.plugin.models import model_names
from tests.training import zoo
from tests.training.rig import rig

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return zoo.write_data(tmp_path_factory.mktemp("zoo"))


@pytest.mark.parametrize("model", model_names())
def test_each_method_acts_or_is_refused_before_training(model, data, tmp_path):
    refused = zoo.refusals(model)
    if model in zoo.OPTIONAL and find_spec(zoo.OPTIONAL[model]):
        refused = {"ii_goot", "inter"} if model == "MCCLK" else {}
    for method in refused:
        with pytest.raises(InputError, match=model):
            zoo.run(model, [method], data, tmp_path)
        assert not list(tmp_path.iterdir())
    if methods := [method for method in zoo.CURVES if method not in refused]:
        zoo.assert_hooks_act(zoo.run(model, methods, data, tmp_path), methods, tmp_path)


@pytest.mark.parametrize(
    ("model", "methods"), [("S3Rec", list(zoo.CURVES)), ("RaCT", ["base", "inter", "s_dro"])]
)
def test_fine_tuning(model, methods, data, tmp_path):
    first = rig(data, model, None, **zoo.small_settings(model))
    first.trainer.save_pretrained_model(0, str(tmp_path / "first.pth"))
    stage = {"train_stage": "finetune", "pre_model_path": str(tmp_path / "first.pth")}
    stage["state"] = "WARNING"  # RaCT logs a malformed message, on which pytest would raise
    zoo.assert_hooks_act(zoo.run(model, methods, data, tmp_path, **stage), methods, tmp_path)


def test_ksr_is_refused_because_it_fails_in_recbole(data):
    with pytest.raises(RuntimeError, match=r"dtype|scalar type"):
        rig(data, "KSR", None, stock=True, **zoo.small_settings("KSR")).fit()


def test_the_page_is_up_to_date():
    page = zoo.PAGE.read_text(encoding="utf-8")
    assert page == zoo.page_with_table(), "run `python -m tests.training.zoo`"
