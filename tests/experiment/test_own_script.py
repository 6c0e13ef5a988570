import pytest
from recbole.model.general_recommender import LightGCN, MultiVAE

import recbole_fair as rf
from tests.experiment.helpers import QUICK, SMALL, by_method, run, stock_objects

METRICS = ["NDCG", "MRR", "C_KL", "E_m", "COV_m", "UOF", "XiUOF", "GiniIndex"]


def fitted(data_path, fair, base_model=None, **settings):
    settings = {**QUICK, **SMALL, "data_path": data_path, "metrics": METRICS, "fair": fair, **settings}
    config, model, (train, valid, test) = stock_objects("BPR", "tiny", settings)
    trainer = rf.fair_trainer(config, model, train, valid, test, base_model=base_model)
    trainer.fit(train, valid)
    return trainer, trainer.evaluate(test)


def test_a_wrapped_trainer_gives_the_scripts_numbers(data_path, tmp_path):
    groups = {"item_groups": {"field": "kind"}, "user_groups": {"top": 0.2}}
    fair = {**groups, "train": ["ii_goot"], "rerank": ["pct"]}
    rows = by_method(run(data_path, tmp_path, fair=fair, metrics=METRICS))
    base, base_result = fitted(data_path, groups)
    trainer, result = fitted(data_path, fair, base.model)
    assert base_result == pytest.approx(rows["base", "none"].metrics, abs=1e-4)
    assert result == pytest.approx(rows["ii_goot", "pct"].metrics, abs=1e-4)
    assert base.saved_model_file != trainer.saved_model_file

    settings = {"metrics": ["NDCG"], "fair.rerank": ["pct"]}
    saved = rf.run(config_dict=settings, checkpoint=trainer.saved_model_file, quiet=True).rows[1]
    assert (saved.train, saved.metrics["ndcg@10"]) == ("ii_goot", rows["ii_goot", "pct"].metrics["ndcg@10"])


def test_popularity_negatives_count_the_training_split_alone(data_path, tmp_path):
    sampling = {"train_neg_sample_args": {"distribution": "popularity"}}
    trainer, _ = fitted(data_path, {}, **sampling)
    assert trainer.curves == run(data_path, tmp_path, **sampling).rows[0].curves


def test_xi_uof_without_a_reference_is_refused(data_path):
    with pytest.raises(rf.InputError, match="needs P_A"):
        fitted(data_path, {"train": ["inter"]})


@pytest.mark.parametrize("parent", [LightGCN, MultiVAE])
def test_a_renamed_subclass_keeps_its_defaults_loader_and_hooks(parent, data_path, tmp_path):
    class Mine(parent):
        def __init__(self, config, dataset):
            super().__init__(config, dataset)
            self.mine = config["my_setting"]

    fair = {"train": ["ii_goot"]}
    own = run(data_path, tmp_path, Mine, fair, my_setting=1)
    assert {row.model for row in own.rows} == {"Mine"}
    assert [r.metrics for r in own.rows] == [
        r.metrics for r in run(data_path, tmp_path, parent.__name__, fair).rows
    ]
    again = rf.run(Mine, checkpoint=tmp_path / own.rows[1].checkpoint, quiet=True)
    assert again.rows[0].metrics == own.rows[1].metrics
