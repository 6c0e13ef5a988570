import numpy as np
import pytest
import torch

from recbole_fair.errors import InputError
from tests.synthetic import write_dataset
from tests.training.rig import rig

PAIRWISE = {"loss_type": "BPR", "train_neg_sample_args": {"distribution": "uniform", "sample_num": 2}}


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("BPR", {}),
        ("BPR", {"shuffle": False}),
        ("BPR", {"train_neg_sample_args": {"sample_num": 3}, "train_batch_size": 50}),
        ("BPR", {"train_neg_sample_args": {"dynamic": True, "candidate_num": 3}}),
        ("NeuMF", {}),
        ("LightGCN", {}),
        ("MultiVAE", {"train_batch_size": 16}),
        ("SASRec", {}),
        ("SASRec", PAIRWISE),
        ("FM", {"load_col": {"inter": ["user_id", "item_id"], "item": ["item_id", "kind", "tags"]}}),
        ("CKE", {}),
    ],
)
def test_base_is_bit_equal_to_stock_recbole(tiny, model, settings):
    stock = rig(tiny, model, None, stock=True, **settings).fit()
    ours = rig(tiny, model, **settings).fit()
    assert torch.equal(ours.weights(), stock.weights())
    assert len(ours.loader) == len(stock.loader)
    assert ours.trainer.curves == {"loss": pytest.approx(list(stock.trainer.train_loss_dict.values()))}


def test_popularity_counts_the_training_split_alone(tiny):
    run = rig(tiny, train_neg_sample_args={"distribution": "popularity", "alpha": 0.5})
    history = run.context.history.toarray()
    drawn = run.loader._sampler.sample_by_user_ids(np.array([1]), np.array([1]), 200_000)
    expected = np.sqrt(history.sum(axis=0)) * (history[1] == 0)
    shares = np.bincount(drawn, minlength=len(expected)) / len(drawn)
    assert shares == pytest.approx(expected / expected.sum(), abs=0.002)


def test_a_user_with_every_item_is_refused(tmp_path):
    rows = [("greedy", f"i{item}", time) for time, item in enumerate([0, 1, 2] * 20)] + [("u", "i0", 0)]
    with pytest.raises(InputError, match="'greedy' has every item"):
        rig(write_dataset(tmp_path, rows=rows))
