"""Where RecBole reads files correctly, ids, splits and random draws are its own."""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from recbole.data import create_dataset
from recbole.utils import init_seed

from recbole_fair.plugin.config import build_config
from recbole_fair.plugin.data.dataset import load_dataset

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"
INTER = ["user_id", "item_id", "rating", "timestamp"]
EVERYTHING = {
    "inter": INTER,
    "item": ["item_id", "tags", "price", "brand", "vector"],
    "user": ["user_id", "age"],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    (root / "toy").mkdir()
    rng = np.random.default_rng(0)
    columns = (90 * rng.random(700) ** 3, 70 * rng.random(700) ** 2, *rng.integers(1, [6, 300], (700, 2)).T)
    rows = ["u{}\ti{}\t{}\t{}".format(*row) for row in np.array(columns, dtype=int).T]
    header = "user_id:token\titem_id:token\trating:float\ttimestamp:float"
    tags = [" ".join(rng.choice(list("abcde"), i % 3)) for i in range(80)]
    items = [
        f"i{i}\t{tags[i]}\t{i / 4 if i % 7 else ''}\t{'xyz'[i % 3] * (i % 5)}\t{i} 1.5"
        for i in rng.permutation(80)
    ]
    files = {
        "inter": [header, *rows],
        "train.inter": [header, *rows[:500]],
        "valid.inter": [header, *rows[500:600]],
        "test.inter": [header, *rows[600:]],
        "item": ["item_id:token\ttags:token_seq\tprice:float\tbrand:token\tvector:float_seq", *items],
        "user": ["user_id:token\tage:float", *(f"u{u}\t{20 + u % 30}" for u in range(95))],
        "kg": [
            "head_id:token\trelation_id:token\ttail_id:token",
            *(f"e{i}\tr{i % 3}\tt{i % 9}" for i in range(60)),
        ],
        "link": ["item_id:token\tentity_id:token", *(f"i{i}\te{i}" for i in range(65))],
    }
    for suffix, lines in files.items():
        (root / "toy" / f"toy.{suffix}").write_text("\n".join(lines) + "\n")
    return root


def built(load, config):
    init_seed(1, True)
    dataset = load(config)
    return dataset, dataset.build(), (torch.rand(1).item(), np.random.rand())


def assert_same_features(ours, stock):
    assert list(ours) == list(stock)
    for field in stock:
        assert ours[field].dtype == stock[field].dtype, field
        assert torch.equal(ours[field], stock[field]), field


def assert_same_as_stock(config, **options):
    ours, our_parts, our_draws = built(partial(load_dataset, **options), config)
    stock, stock_parts, stock_draws = built(create_dataset, config)
    assert isinstance(ours, type(stock))
    assert ours.differs_from_stock == []
    assert our_draws == stock_draws
    for name in ("field2type", "field2source", "field2seqlen", "field2bucketnum", "field2token_id"):
        assert getattr(ours, name) == getattr(stock, name)
    for name in stock.feat_name_list:
        assert_same_features(getattr(ours, name), getattr(stock, name))
    for our_part, stock_part in zip(our_parts, stock_parts, strict=True):
        assert_same_features(our_part.inter_feat, stock_part.inter_feat)


def protocol(split, order="TO", group_by="user"):
    return {"eval_args": {"split": split, "order": order, "group_by": group_by}}


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("BPR", {}),
        ("BPR", protocol({"RS": [6, 1, 3]})),
        ("BPR", protocol({"RS": [0.8, 0, 0.2]}, "RO")),
        ("BPR", protocol({"RS": [8, 1, 1]}, "TO", "none")),
        ("BPR", protocol({"RS": [8, 1, 1]}, "RO", "none")),
        ("BPR", protocol({"LS": "valid_and_test"})),
        ("BPR", protocol({"LS": "valid_only"}, "RO")),
        ("BPR", protocol({"LS": "test_only"})),
        ("BPR", protocol({"TS": [0.7, 0.1, 0.2]})),
        ("BPR", {"user_inter_num_interval": "[5,inf)", "item_inter_num_interval": "(5,40]"}),
        ("BPR", {"user_inter_num_interval": "[2,4];[8,inf)", "load_col": {"inter": INTER}}),
        ("BPR", {"item_inter_num_interval": "[6,inf)", "rm_dup_inter": "last"}),
        ("BPR", {"val_interval": {"rating": "[3,inf)", "price": "(1,15)", "brand": ["x", "yy", "zzz"]}}),
        ("BPR", {"benchmark_filename": ["train", "valid", "test"]}),
        ("BPR", {"load_col": None, "unload_col": {"item": ["vector"]}, "seq_len": {"tags": 1}}),
        ("FM", {"threshold": {"rating": 4}, "numerical_features": ["price"], "normalize_field": ["price"]}),
        ("SASRec", {"MAX_ITEM_LIST_LENGTH": 4}),
        ("SASRec", {"numerical_features": ["rating"], "unused_col": {"inter": ["timestamp"]}}),
        ("SASRec", protocol({"RS": [8, 1, 1]}, "TO", "none")),
        ("SASRec", protocol({"TS": [0.7, 0.1, 0.2]})),
        ("DIEN", {}),
        ("CKE", {"load_col": {"inter": INTER, "kg": "*", "link": "*"}}),
    ],
)
def test_clean_files_load_and_split_as_in_recbole(folder, model, settings):
    config = build_config(model, "toy", {"data_path": str(folder), "load_col": EVERYTHING, **settings})
    if "TS" in config["eval_args"]["split"] and not hasattr(create_dataset(config), "time_based_split"):
        pytest.skip("RecBole 1.2.0 has no TS split")
    assert_same_as_stock(config)


@pytest.mark.parametrize(
    "model", ["BPR", *(pytest.param(model, marks=pytest.mark.slow) for model in ("FM", "CKE"))]
)
def test_ml_100k_loads_and_splits_as_in_recbole(model):
    assert_same_as_stock(build_config(model, "ml-100k", {}))


@pytest.mark.slow
def test_sequences_on_ml_100k_differ_only_by_the_rounding_of_timestamps():
    config = build_config("SASRec", "ml-100k", {"MAX_ITEM_LIST_LENGTH": 5})
    assert_same_as_stock(config, as_stock=True)
    (reason,) = load_dataset(config).differs_from_stock
    assert "float32" in reason


@pytest.mark.slow
@pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="needs the outside data sets")
@pytest.mark.parametrize(
    ("model", "name", "settings"),
    [
        ("BPR", "amazon-beauty", {"load_col": {"item": ["item_id", "category", "categories"]}}),
        ("BPR", "ml-latest-small", {"load_col": None, "item_inter_num_interval": "[5,inf)"}),
        ("SASRec", "steam-small", {"load_col": None, "rm_dup_inter": "first"}),
    ],
)
def test_real_data_loads_and_splits_as_in_recbole(model, name, settings):
    assert_same_as_stock(build_config(model, name, {"data_path": str(SHARED_DATA), **settings}))


def test_a_data_set_survives_pickling(folder):
    dataset = load_dataset(build_config("SASRec", "toy", {"data_path": str(folder)}))
    copied = pickle.loads(pickle.dumps(dataset))
    assert type(copied) is type(dataset)
    assert_same_features(copied.build()[2].inter_feat, dataset.build()[2].inter_feat)
