import sys
from pathlib import Path
from unittest import mock

import pandas as pd
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model, get_trainer, init_seed

import recbole_fair as rf

QUICK = {"epochs": 3, "learning_rate": 0.05, "train_batch_size": 128, "show_progress": False}
SMALL = {"embedding_size": 8, "hidden_size": 8, "inner_size": 8, "MAX_ITEM_LIST_LENGTH": 6}


def run(data_path, output, model="BPR", fair=None, dataset="tiny", **settings):
    fair = {"cost_curve": [], "user_groups": {"top": 0.2}, **(fair or {})}
    settings = {**QUICK, **SMALL, "data_path": data_path, "fair": fair, **settings}
    return rf.run(model, dataset, config_dict=settings, output=output, quiet=True)


def by_method(results):
    return {(row.train, row.rerank): row for row in results.rows}


def read(output, relative):
    return pd.read_csv(Path(output) / relative, dtype={"user_id": str, "item_id": str}, keep_default_na=False)


def stock_objects(model, dataset, settings):
    """The steps of RecBole's own script, up to the untrained model."""
    rf.install()
    with mock.patch.object(sys, "argv", ["run_recbole.py"]):
        config = Config(model=model, dataset=dataset, config_dict=dict(settings))
    init_seed(config["seed"], config["reproducibility"])
    loaders = data_preparation(config, create_dataset(config))
    init_seed(config["seed"], config["reproducibility"])
    model_class = get_model(model) if isinstance(model, str) else model
    return config, model_class(config, loaders[0]._dataset).to(config["device"]), loaders


def stock_run(model, dataset, settings):
    """Stock RecBole's test metrics and checkpoint."""
    config, untrained, (train, valid, test) = stock_objects(model, dataset, settings)
    trainer = get_trainer(config["MODEL_TYPE"], model)(config, untrained)
    trainer.fit(train, valid)
    return trainer.evaluate(test), trainer.saved_model_file
