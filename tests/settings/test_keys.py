"""Which keys are the user's own, which are mistakes, and what the main command makes of its flags."""

import pytest

from recbole_fair.cli.main import main
from recbole_fair.errors import InputError
from recbole_fair.experiment.plan import plan_jobs
from recbole_fair.plugin.config import build_config, unread_keys_note
from recbole_fair.settings.sources import gather_settings

OWN = "my_run_tag shortlist_size notes_file my_learning_rate my_seed tag note run_id exp_name version author"
OWN += " log_dir save_dir description project teacher_path tradeoff temperature_2x use_cache debug name"


def test_keys_of_ones_own_are_kept_and_listed_once():
    settings = dict.fromkeys(OWN.split(), "x") | {"n_layers": 2}
    configs = [build_config(model, "ml-100k", settings) for model in ("BPR", "LightGCN")]
    assert configs[0]["my_run_tag"] == "x"
    (note,) = unread_keys_note(configs)
    assert note.endswith(f": {', '.join(sorted(OWN.split()))}.")
    assert unread_keys_note([build_config("BPR", "ml-100k", {})]) == []


MISTAKES = {
    "epoch": "'epochs'",
    "Epochs": "'epochs'",
    "top_k": "'topk'",
    "tpok": "'topk'",
    "metric": "'metrics'",
    "lr": "'learning_rate'",
    "learning-rate": "'learning_rate'",
    "embeding_size": "'embedding_size'",
    "n_layer": "'n_layers'",
    "user_id_field": "'USER_ID_FIELD'",
    "fiar": "'fair'",
    "item_group": "'fair.item_groups'",
    "eval_setting": "`eval_args: ",
    "group_by_user": "`eval_args: ",
    "neg_sampling": "`train_neg_sample_args: ",
    "training_neg_sample_num": "`train_neg_sample_args: ",
    "min_user_inter_num": "`user_inter_num_interval: ",
    "lowest_val": "`val_interval: ",
    "group_by": "the `eval_args` block",
    "mode": "the `eval_args` block",
    "sample_num": "the `train_neg_sample_args` block",
    "inter": "the `load_col` block",
    "rerank": "the `fair` block",
    "pct": "the `fair` block",
    "tradeoff": "the `fair.pct` block",
    "field": "the `fair.item_groups` block",
    "params_file": "fair.backbone",
}


def test_mistaken_keys_are_refused_all_at_once_and_each_with_its_hint():
    settings = dict.fromkeys([*MISTAKES, "my_run_tag"], 1)
    settings |= {
        "fair": {"rerank": ["pct"], "epochs": 1, "solver": "kl", "trian": []},
        "fairness": {"train": []},
    }
    settings |= {"eval_args": {"topk": 5, "mod": "full", "RS": [8, 1, 1]}}
    with pytest.raises(InputError) as refusal:
        build_config("BPR", "ml-100k", settings)
    hints = {line.split("'")[1]: line for line in str(refusal.value).splitlines()}
    nested = {"eval_args.topk": "take it out", "eval_args.mod": "'mode'", "eval_args.RS": "`eval_args.split`"}
    nested |= {"fair.epochs": "take it out", "fair.solver": "`fair.pct`", "fair.trian": "'train'"}
    nested |= {"fairness": "'fair'"}
    assert hints.keys() == {*MISTAKES, *nested}
    for key, hint in (MISTAKES | nested).items():
        assert hint in hints[key]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--checkpoint="], "--checkpoint is empty"),
        (["--checkpoint", " "], "--checkpoint is empty"),
        (["--output="], "--output is empty"),
        (["-c", ""], "--config_files is empty"),
        (["-m", ""], "--model is empty"),
        (["--data_path="], "--data_path is empty"),
        (["--checkpoint=a", "--checkpoint=b"], "--checkpoint is given twice"),
        (["--output", "a", "--output", "b"], "--output is given twice"),
        (["--eval_args.mode=uni9", "--eval_args={mode: full}"], "both set eval_args.mode"),
        (["--fair.user_groups=[{top: 0.1}]", "--fair.user_groups.top=0.2"], "both set fair.user_groups"),
        (["--params_file=hyper.test"], "fair.backbone"),
        (["-m", "BPR", "--fair.topk=5"], "take it out of `fair`"),
        (["--out=folder"], "Keys of your own go in a config file"),
        (["--config-files=a.yaml"], "'config_files'"),
        (["-m", "BPR", "--benchmark_filename=train,test,test"], "different files"),
        (["-m", "BPR", "--log_wandb=true"], "log_wandb"),
    ],
)
def test_flags_that_would_be_dropped_are_refused(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-m", "Nothing", "-m", "BPR"], "no model 'Nothing'"),
        (["-d", "nothing", "-d", "ml-100k"], "nothing does not exist"),
        (["-c", "own.yaml", "-c", "ease", "--my_tag=2", "-m", "BPR"], "epochs"),
    ],
)
def test_a_repeated_flag_keeps_the_earlier_value(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.yaml").write_text("my_tag: 1\nepochs: many\n")
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_an_empty_checkpoint_is_refused_in_python_too():
    with pytest.raises(InputError, match="checkpoint: the path is empty"):
        gather_settings([], {"checkpoint": ""})


def test_a_dotted_key_adds_to_its_block_in_either_order():
    flags = {"fair.item_groups.contains": "x", "fair.item_groups": "{field: kind}"}
    assert gather_settings([], flags) == {"fair": {"item_groups": {"field": "kind", "contains": "x"}}}


FORK = """
model: MODEL
my_own_key: 3
eval_setting: RO_RS,full
log_wandb: true
learner: lamb
epochs: many
n_heads: two
eval_args: {mode: labeled, order: RO, splitt: {}}
train_neg_sample_args: {distribution: hard, strategy: by}
metrics: [NDCG, AUC, DifferentialFairness, ValueUnfairness]
valid_metric: RMSE
fair: {rerank: [pcd, optimum], pct: {tradeoff: 2}, rules: [{field: a}, b<2]}
"""
WRONG = ["'eval_setting'", "log_wandb:", "learner:", "epochs:", "eval_args.mode:", "'eval_args.splitt'"]
WRONG += ["args.distribution:", "args.strategy'", "AUC judges", "Differential", "ValueUn", "RMSE", "'pcd'"]
WRONG += ["'optimum'", "fair.pct.tradeoff", "`coverage`", "'b<2'", "'typed'"]


@pytest.mark.parametrize(
    ("model", "more"), [("SASRec", ["n_heads:", "eval_args.order:"]), ("FairGo", ["no model 'FairGo'"])]
)
def test_a_forks_config_gets_all_its_refusals_in_one_run(model, more, capsys, tmp_path):
    (tmp_path / "fork.yaml").write_text(FORK.replace("MODEL", model))
    assert main(["-c", str(tmp_path / "fork.yaml"), "--typed=1"]) == 2
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == len(WRONG + more)
    for wrong in WRONG + more:
        assert sum(wrong in line for line in lines) == 1, wrong


def test_an_empty_key_means_its_default(tmp_path):
    keys = "model dataset data_path epochs topk metrics valid_metric learner seed reg_weight USER_ID_FIELD"
    nested = "eval_args: {mode: , split: }\nfair: {rerank: , sweep: , weighting: , pct: {solver: }}"
    (tmp_path / "empty.yaml").write_text("".join(f"{key}:\n" for key in keys.split()) + nested)
    (tmp_path / "earlier.yaml").write_text("epochs: 3")
    (job,) = plan_jobs(gather_settings([tmp_path / "earlier.yaml", tmp_path / "empty.yaml"], {}))
    (plain,) = plan_jobs({})
    assert job.config.final_config_dict == plain.config.final_config_dict | {"fair": {"pct": {}}}
    assert job.fair == plain.fair


def test_null_stays_where_recbole_reads_it_and_in_the_users_own_blocks():
    given = {"train_neg_sample_args": None, "load_col": None, "eval_args": {"group_by": None}}
    given |= {"mine": {"a": None}, "fair": {"datasets": {"x": {"user_groups": None}}}}
    assert gather_settings([], given) == given
