"""Runs that would fail on a GPU fail here too."""

import numpy as np
import pytest
import torch
from recbole.model.general_recommender import BPR

import recbole_fair as rf
from recbole_fair.plugin.models import model_names
from recbole_fair.plugin.training import training_methods
from tests import test_docs
from tests.devices.fake_gpu import GPU, fake_gpu, tensors_in
from tests.experiment.helpers import stock_objects
from tests.test_docs import PAGES, blocks, registries_restored, sample_tables  # noqa: F401
from tests.training import zoo

QUICK = ["LightGCN", "RippleNet", "SASRecF"]
DYNAMIC = {"train_neg_sample_args": {"dynamic": True, "candidate_num": 3}}


def metrics(results):
    return [row.metrics for row in results.rows]


def test_the_fake_gpu_keeps_cudas_rules(gpu):
    here, there = torch.arange(3), torch.arange(3).to(GPU)
    assert (there[here] + 1).is_cuda and (there.cpu() + here).is_cpu and (there * here.sum()).is_cuda
    for mistake in (lambda: here + there, lambda: here[there], there.numpy, lambda: np.asarray(there)):
        with pytest.raises((RuntimeError, TypeError), match="GPU"):
            mistake()


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(model, marks=[] if model in QUICK else [pytest.mark.slow])
        for model in model_names()
        if model not in [*zoo.OPTIONAL, *zoo.TREES]
    ],
)
def test_a_model_trains_and_is_read_back(model, data, gpu):
    methods = [method for method in ("base", "ii_goot", "s_dro") if method not in zoo.refusals(model)]
    if not methods:
        pytest.skip("refused on any device")
    first, again = (zoo.run(model, methods, data, "out", use_gpu=True) for _ in range(2))
    assert metrics(again) == metrics(first)


@pytest.mark.parametrize(
    "settings", [{}, DYNAMIC, {"eval_args": {"mode": "uni5"}, "metrics": ["NDCG", "GAUC"]}], ids=str
)
def test_every_method_gives_the_numbers_of_the_cpu(settings, data, tmp_path):
    methods = sorted(training_methods.built_in) if not settings else ["ii_goot"]
    on_cpu = zoo.run("BPR", methods, data, tmp_path / "cpu", **settings)
    with fake_gpu():
        on_gpu = zoo.run("BPR", methods, data, tmp_path / "gpu", use_gpu=True, **settings)
    assert metrics(on_gpu) == [pytest.approx(row) for row in metrics(on_cpu)]


def test_a_run_holds_the_weights_four_times_as_recbole_does(data, gpu):
    copies = []

    class Watched(BPR):
        def full_sort_predict(self, interaction):
            weights = list(self.parameters())
            assert all(weight.grad.is_cuda for weight in weights if weight.grad is not None)  # and so counted
            copies.append(gpu.bytes_in_use() / sum(weight.nbytes for weight in weights))
            return super().full_sort_predict(interaction)

    zoo.run(Watched, ["ii_goot", "s_dro"], data, "out", use_gpu=True, epochs=2, embedding_size=512)
    assert max(copies) == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize(("model", "settings"), [("RippleNet", {}), ("BPR", DYNAMIC)])
def test_an_own_script_saves_on_the_cpu_and_resumes(model, settings, data, gpu):
    def trainer_for(epochs):
        chosen = {**zoo.small_settings(model), "data_path": data, "epochs": epochs, **settings}
        config, untrained, loaders = stock_objects(model, "tiny", chosen)
        return rf.fair_trainer(config, untrained.to(config["device"]), *loaders), loaders

    first, (train, valid, test) = trainer_for(1)
    first.fit(train, valid)
    assert not any(map(gpu.holds, tensors_in(first.best_state)))
    second, (train, valid, test_again) = trainer_for(2)
    assert second.evaluate(test_again, model_file=first.saved_model_file) == first.evaluate(test)
    second.resume_checkpoint(first.saved_model_file)
    second.fit(train, valid)
    assert list(second.train_loss_dict) == [1]


def test_arrays_may_be_on_the_gpu(gpu):
    random = np.random.default_rng(0)
    scores, history = random.normal(size=(30, 40)), random.dirichlet([2, 1], size=30)
    groups, target = np.arange(40) % 2, [0.3, 0.7]
    expected = rf.rerank(scores, groups, history, target, method="optimal", k=5)
    moved = [torch.tensor(array, device=GPU) for array in (scores, groups, history)]
    assert np.array_equal(rf.rerank(*moved, target, method="optimal", k=5).items, expected.items)
    request = rf.Prices.from_result(expected).rerank
    assert np.array_equal(request(moved[0][0], moved[1], moved[2][0]), request(scores[0], groups, history[0]))


@pytest.mark.slow
@pytest.mark.usefixtures("registries_restored")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_manuals_examples_run(page, gpu, tmp_path, monkeypatch, sample_tables):  # noqa: F811
    test_docs.test_python_examples_run(page, tmp_path, monkeypatch, None, sample_tables)
