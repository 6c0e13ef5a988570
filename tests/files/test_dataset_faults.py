"""The files that RecBole misreads without a word."""

import shutil

import pytest
from recbole.data.dataset import Dataset
from recbole.model.sequential_recommender import SASRec

from recbole_fair.core.notes import Notes
from recbole_fair.errors import InputError
from recbole_fair.plugin.config import build_config
from recbole_fair.plugin.data.dataset import data_digest, load_dataset, read_labels

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

INTER = "user_id:token\titem_id:token\ttimestamp:float\nu\t007\t1\nu\t7\t2\nv\ta\t3\nv\tb\t4\nu\tb\t5\n"
ITEM = (
    "item_id:token\ttitle:token\ttags:token_seq\tgrade:float\n"
    "b\tBee\tx y\t7.0\na\tAy\t\t\n7\tSeven\tz\t9\n007\tBond\tx\t2.50\n"
)
WITH_ITEMS = {"load_col": {"inter": ["user_id", "item_id"], "item": ["item_id", "title", "tags", "grade"]}}
BY_TIME = {"eval_args": {"order": "TO", "split": {"LS": "valid_and_test"}}}


@pytest.fixture
def configure(tmp_path):
    def configure(settings=WITH_ITEMS, model="BPR", inter=INTER, item=ITEM):
        (tmp_path / "toy").mkdir(exist_ok=True)
        (tmp_path / "toy" / "toy.inter").write_bytes(inter.encode())
        (tmp_path / "toy" / "toy.item").write_bytes(item.encode())
        return build_config(model, "toy", {"data_path": str(tmp_path), **settings})

    return configure


def items_of(dataset):
    return dataset.id2token("item_id", dataset.inter_feat["item_id"].tolist()).tolist()


def titles_of(dataset):
    return dataset.id2token("title", dataset.item_feat["title"][1:].astype(int)).tolist()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\t\t\n\n"),
        lambda text: "Exported data\n" + text.replace("\t", ";"),
        lambda text: '"' + text.replace("\t", '","').replace("\n", '"\n"')[:-1],
        lambda text: text.replace("item_id:token", "Item ID:Token").replace("token_seq", "Token Seq"),
        lambda text: text.replace(":float\n", ":float\tRemarks\n"),
        lambda text: text.replace("\t\t\n", "\n"),
    ],
)
def test_resaved_files_give_the_clean_result(configure, resave):
    config = configure(inter=resave(INTER), item=resave(ITEM))
    dataset = load_dataset(config)
    assert items_of(dataset) == ["007", "7", "a", "b", "b"]
    assert titles_of(dataset) == ["Bond", "Seven", "Ay", "Bee"]
    assert read_labels(config, dataset, "item", "tags", Notes()) == [("x",), ("z",), (), ("x", "y")]
    assert dataset.differs_from_stock == []


@pytest.mark.parametrize(
    ("bee", "seven", "meant", "stock_misreads"),
    [
        ('"Great" Cats', "Seven", ['"Great" Cats', "Seven"], True),
        ('"Open', 'Vinyl 12"', ['"Open', 'Vinyl 12"'], True),
        ('"Open', "Seven", ['"Open', "Seven"], True),
        ('"""Great"" Cats"', '"two\nlines"', ['"Great" Cats', "two\nlines"], False),
        ('The "Bee"', '"a\tb"', ['The "Bee"', "a\tb"], False),
    ],
)
def test_quotes_in_titles_swallow_no_rows(configure, bee, seven, meant, stock_misreads):
    dataset = load_dataset(configure(item=ITEM.replace("Bee", bee).replace("Seven", seven)))
    assert titles_of(dataset) == ["Bond", meant[1], "Ay", meant[0]]
    assert bool(dataset.differs_from_stock) == stock_misreads


def test_ids_and_labels_like_na_are_text_but_a_number_like_na_is_missing(configure):
    item = ITEM.replace("b\tBee\tx y\t7.0", "null\tNone\tNA\tNA")
    config = configure(inter=INTER.replace("v\t", "NA\t").replace("\tb\t", "\tnull\t"), item=item)
    dataset = load_dataset(config)
    assert dataset.field2id_token["user_id"].tolist() == ["[PAD]", "u", "NA"]
    assert items_of(dataset) == ["007", "7", "a", "null", "null"]
    assert [read_labels(config, dataset, "item", f, Notes())[3] for f in ("title", "tags", "grade")] == [
        ("None",),
        ("NA",),
        (),
    ]
    assert any("'NA'" in reason for reason in dataset.differs_from_stock)


def test_labels_are_as_written_whatever_is_loaded_or_normalised(configure):
    for settings in ({}, {**WITH_ITEMS, "normalize_all": True}):
        config = configure(settings)
        dataset = load_dataset(config)
        assert read_labels(config, dataset, "item", "grade", notes := Notes()) == [
            ("2.50",),
            ("9",),
            (),
            ("7.0",),
        ]
        assert "1 of 4 items have no 'grade' in toy.item." in notes
    with pytest.raises(InputError, match="Did you mean 'grade'"):
        read_labels(config, dataset, "item", "grades", Notes())
    with pytest.raises(InputError, match=r"toy\.user, which does not exist"):
        read_labels(config, dataset, "user", "gender", Notes())


@pytest.mark.parametrize(
    ("settings", "as_stock", "items", "differs"),
    [
        ({}, False, ["007", "7", "a", "b", "b"], True),
        ({"filter_inter_by_user_or_item": False}, False, ["007", "7", "a", "b", "b"], False),
        ({"filter_inter_by_user_or_item": True}, False, ["007", "a", "b", "b"], False),
        ({"val_interval": {"grade": "[2,inf)"}}, False, ["007", "b", "b"], False),
        ({}, True, ["007", "a", "b", "b"], False),
    ],
)
def test_an_item_missing_from_the_item_file_is_dropped_only_on_request(
    configure, settings, as_stock, items, differs
):
    config = configure({**WITH_ITEMS, **settings}, item=ITEM.replace("7\tSeven\tz\t9\n", ""))
    dataset = load_dataset(config, as_stock=as_stock)
    assert items_of(dataset) == items
    assert any("lacks 1 of the 4 items, such as '7'" in note for note in dataset.notes)
    assert bool(dataset.differs_from_stock) == differs
    assert sum(map(len, dataset.build())) == len(items)


def test_a_token_filter_matches_values_that_yaml_read_as_numbers(configure):
    config = configure({**WITH_ITEMS, "val_interval": {"title": [1995]}}, item=ITEM.replace("Bee", "1995"))
    assert items_of(load_dataset(config)) == ["b", "b"]


def close_times(users):
    """Items a to e at the seconds 0 to 4, in the file in reverse; and one far earlier row."""
    rows = [
        f"{user}\t{item}\t{1700000000 + 'abcde'.index(item)}"
        for user, item in zip(users, "edcba", strict=True)
    ]
    return "\n".join([INTER.split("\n")[0], *rows, "u\tfirst\t0"])


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("users", "protocol", "parts"),
    [
        ("uuuuu", {}, [{"first", "a", "b", "c"}, {"d"}, {"e"}]),
        ("vwxyz", {"split": {"RS": [4, 1, 1]}, "group_by": "none"}, [{"first", "a", "b", "c"}, {"d"}, {"e"}]),
        ("uuuuu", {"split": {"TS": [2, 1, 1]}}, [{"first", "a"}, {"b", "c"}, {"d", "e"}]),
        ("uuuuu", {"split": {"TS": [2, 1, 1]}, "order": "RO"}, [{"first", "a"}, {"b", "c"}, {"d", "e"}]),
    ],
)
def test_close_timestamps_keep_their_order(configure, users, protocol, parts, normalize):
    if "TS" in protocol.get("split", ()) and not hasattr(Dataset, "time_based_split"):
        pytest.skip("RecBole 1.2.0 has no TS split")
    settings = {"eval_args": {**BY_TIME["eval_args"], **protocol}, "normalize_all": normalize}
    dataset = load_dataset(configure(settings, inter=close_times(users)))
    built = dataset.build()
    assert [set(items_of(part)) for part in built] == parts
    assert list(built[0].inter_feat) == ["user_id", "item_id", "timestamp"]
    assert any("float32" in reason for reason in dataset.differs_from_stock)
    assert any("float32" in note for note in dataset.notes)


class Mine(SASRec):
    pass


@pytest.mark.parametrize("model", ["SASRec", "DIEN", Mine])
def test_close_timestamps_keep_their_order_in_sequences(configure, model):
    test = load_dataset(configure({"MAX_ITEM_LIST_LENGTH": 4}, model, close_times("uuuuu"))).build()[2]
    assert items_of(test) == ["e"]
    assert test.id2token("item_id", test.inter_feat["item_id_list"]).tolist() == [["a", "b", "c", "d"]]
    assert test.inter_feat["timestamp"].item() == pytest.approx(1.7e9)


@pytest.mark.parametrize(
    ("settings", "files", "message"),
    [
        ({}, {"inter": INTER + "\n\tb\t6\n"}, r"toy.inter, line 8: 'user_id' is empty"),
        ({}, {"inter": INTER + "u\t[PAD]\t6\n"}, "line 7: RecBole reserves"),
        ({}, {"inter": "user_id,item_id\nu,a\n"}, "name:type.*convert"),
        ({}, {"item": ITEM.replace("grade:float", "grade:flaot")}, "Did you mean 'float'"),
        ({}, {"item": ITEM + "a\tOther\t\t\n"}, "line 6: item_id 'a' is already on line 3.*'title'"),
        (
            {},
            {"item": ITEM.replace("\n", "\n0")[:-1]},
            "mostly fail to match.*has '007'.*has '07'|has '0007'",
        ),
        ({"load_col": {"item": ["item_id", "titel"]}}, {}, "no column 'titel'. Did you mean 'title'"),
        ({"load_col": {"items": ["item_id"]}}, {}, "Did you mean 'item'"),
        ({"load_col": {"user": ["user_id"]}}, {}, r"toy\.user, which does not exist"),
        ({"user_inter_num_interval": "5,inf"}, {}, "user_inter_num_interval"),
        ({"item_inter_num_interval": "[5,2]"}, {}, "item_inter_num_interval"),
        ({"val_interval": {"grade": ">3"}}, {}, "val_interval"),
        ({"val_interval": {"grad": "[3,4]"}}, {}, "Did you mean 'grade'"),
        ({"user_inter_num_interval": "[9,inf)"}, {}, "No interactions are left"),
        ({"threshold": {"rating": 4}}, {}, "rating"),
        (BY_TIME, {"inter": INTER + "u\ta\t\n"}, "line 7: 'timestamp' holds no number"),
        (BY_TIME, {"inter": INTER.replace(":float", ":token")}, "'timestamp:float'"),
        (BY_TIME, {"inter": INTER.replace("timestamp", "when")}, "Ordering by time needs it"),
    ],
)
def test_what_cannot_be_read_right_is_refused(configure, settings, files, message):
    with pytest.raises(InputError, match=message):
        load_dataset(configure({**WITH_ITEMS, **settings}, **files))


def test_recboles_default_fields_may_be_absent(configure, tmp_path):
    config = configure({}, "CKE")
    (tmp_path / "toy/toy.kg").write_text("head_id:token\trelation_id:token\ttail_id:token\ne\tr\tf\n")
    (tmp_path / "toy/toy.link").write_text("item_id:token\tentity_id:token\nb\te\n")
    dataset = load_dataset(config)
    assert "rating" in config["load_col"]["inter"]
    assert items_of(dataset) == ["b", "b"]
    assert any("3 of 4 items have no entity" in note for note in dataset.notes)


def test_a_missing_folder_is_refused_and_nothing_is_cached(configure, tmp_path):
    settings = {"save_dataset": True, "checkpoint_dir": str(tmp_path / "saved")}
    load_dataset(configure(settings)).save()
    config = configure(settings, inter=INTER + "w\tc\t6\n")
    assert items_of(load_dataset(config))[-1] == "c"
    shutil.rmtree(tmp_path / "toy")
    with pytest.raises(InputError, match="nothing is downloaded"):
        load_dataset(config)


def test_the_digest_follows_the_files_that_are_loaded(configure):
    other = ITEM.replace("Bee", "Wasp")
    assert data_digest(configure()) != data_digest(configure(item=other))
    assert data_digest(configure({})) == data_digest(configure({}, item=other))
    assert data_digest(configure({})) != data_digest(configure({}, inter=INTER + "w\tc\t6\n"))
