import pytest

from recbole_fair.cli.flags import typed_settings
from recbole_fair.errors import InputError
from recbole_fair.settings.sources import gather_settings, read_config

CLEAN = "epochs: 3\nfair:\n  rerank: [pct]\n"


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("weight_decay", "1e-6", 1e-6),
        ("weight_decay", "2.5E+3", 2500.0),
        ("user_inter_num_interval", "[5,inf)", "[5,inf)"),
        ("user_inter_num_interval", "(0,5)", "(0,5)"),
        ("val_interval", "{'rating':'[3,inf)'}", {"rating": "[3,inf)"}),
        (
            "eval_args",
            "{'split':{'RS':[0.8,0.1,0.1]},'group_by':None}",
            {"split": {"RS": [0.8, 0.1, 0.1]}, "group_by": None},
        ),
        ("mlp_hidden_size", "(64,32)", [64, 32]),
        ("train_neg_sample_args", "None", None),
        ("use_gpu", "False", False),
        ("gpu_id", "0,1", "0,1"),
        ("field_separator", "\t", "\t"),
        ("seq_separator", "|", "|"),
        ("dataset", "2024", "2024"),
        ("anything", "007", "007"),
        (
            "x",
            "{field: 1995, contains: 1.50, minority: no}",
            {"field": "1995", "contains": "1.50", "minority": "no"},
        ),
        ("x", "{007: 0.5, 1e3: 0.25, no: 0.25}", {"007": 0.5, "1e3": 0.25, "no": 0.25}),
        ("x", "{contains: None}", {"contains": "None"}),
    ],
)
def test_values_as_users_type_them(key, text, value):
    assert gather_settings([], {key: text}) == {key: value}


def test_flags_take_either_form():
    assert typed_settings(["--seed", "3", "--fair.minority=a=b"]) == {"seed": "3", "fair.minority": "a=b"}


def test_later_sources_replace_rules_and_merge_options(tmp_path):
    first, second = tmp_path / "first.yaml", tmp_path / "second.yaml"
    first.write_text(
        "eval_args: {order: TO}\nfair:\n  item_groups: {tail: 0.5}\n  pct: {solver: lp}\n  seeds: [1, 2]\n"
        "  backbone: [{set: {epochs: 9, weight_decay: 1e-5}}]"
    )
    second.write_text("fair:\n  item_groups: {field: kind}\n  pct: {tradeoff: 0.5}")
    assert gather_settings([first, second], {"eval_args.mode": "uni99", "seed": "3", "epochs": 1}) == {
        "eval_args": {"order": "TO", "mode": "uni99"},
        "seed": 3,
        "epochs": 1,
        "fair": {
            "item_groups": {"field": "kind"},
            "pct": {"solver": "lp", "tradeoff": 0.5},
            "backbone": [{"set": {"weight_decay": 1e-5}}],
        },
    }


@pytest.mark.parametrize(
    "text", ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), f"# Title\n\n---\n{CLEAN}\n\n", CLEAN.rstrip()]
)
def test_files_as_editors_save_them(text, tmp_path):
    (tmp_path / "a.yaml").write_bytes(text.encode())
    assert read_config(tmp_path / "a.yaml") == {"epochs": 3, "fair": {"rerank": ["pct"]}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("  ", "\t").encode(), "line 3.*not tabs"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ((CLEAN + "fair: {}").encode(), "'fair' is given twice .line 4"),
        (b"epochs:3", "space after each colon"),
        (b"a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (b"a: " + b"[" * 5000, "levels"),
        (b"a: &a [*a]", "levels"),
        (
            b"a0: &a0 1\n"
            + b"".join(b"a%d: &a%d [%s]\n" % (n + 1, n + 1, b"*a%d," % n * 9) for n in range(9)),
            "values",
        ),
    ],
    ids=range(8),
)
def test_unusable_files_name_the_cause(content, message, tmp_path):
    (tmp_path / "a.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_config(tmp_path / "a.yaml")


def test_shipped_configs_are_found_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_config("pct") == read_config("configs/pct.yaml") == {"fair": {"rerank": ["pct"]}}
