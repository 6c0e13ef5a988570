"""A mistake ends with status 2 and a short message, before anything is trained or written."""

import os
import pickle
from pathlib import Path

import pytest
import torch

from recbole_fair.cli.main import main


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model=MF"], "'BPR'"),
        (["--model=lightgcn"], "'LightGCN'"),
        (["--learning_rte=0.1"], "'learning_rate'"),
        (["--epochs=many"], "epochs"),
        (["--epochs"], "needs a value"),
        (["--n_layers=[1,2]", "-m", "LightGCN"], "fair.backbone"),
        (["--learner=adma"], "learner"),
        (["--topk=[100000]"], "topk"),
        (["--learner=sparse_adam"], "sparse gradients"),
        (["--clip_grad_norm={max: 5}"], "max_norm"),
        (["--model=SASRec,BPR", "--train_neg_sample_args=None"], "BPR learns from sampled negatives"),
        (["--model=BPR,SASRec", "--n_heads=3"], "SASRec cannot be built"),
        (["--model=NeuMF", "--mlp_hidden_size=64"], "[64]"),
        (["--model=LightGCN", "--n_layers=2.5"], "whole number"),
        (["--model=BPR,NeuMF", "--fair.reference={ndcg@10: 0.1}"], "one model"),
        (["--fair.reference={ndcg@10: 7}"], "fair.reference"),
        (["--rerank=[pct]"], "under `fair:`"),
        (["--state=10"], "state"),
        (["--seq_separator="], "seq_separator"),
        (["--fair.report_on=valid", "--fair.rerank=ufr"], "fitted on the validation"),
        (["--nproc=2"], "torchrun"),
        (["--eval_args.mod=uni99"], "'mode'"),
        (["--eval_args.mode=labeled"], "uniN"),
        (["--eval_args.split={RS: [1, 1, 0]}"], "test split of tiny empty"),
        (["--metrics=[NDCG,CKL]"], "'C_KL'"),
        (["--metrics=[AUC]"], "ranking metric"),
        (["--valid_metric=NDCG"], "ndcg@10"),
        (["--dataset=tinny"], "'tiny'"),
        (["--data_path=nowhere"], "does not exist"),
        (["--config_files=missing.yaml"], "no file"),
        (["--checkpoint=missing.pth"], "no file"),
        (["--fair.rerenk=[pct]"], "'rerank'"),
        (["--fair.rerank=[ii_goot]"], "fair.train"),
        (["--fair.train=[iigoot]"], "'ii_goot'"),
        (["--fair.pct.solvr=kl"], "'solver'"),
        (["--fair.pct.tradeoff=2"], "fair.pct.tradeoff"),
        (["--fair.item_groups.field=knid"], "'kind'"),
        (["--fair.item_groups={field: quality, at_least: 99}"], "is empty"),
        (["--fair.item_groups={field: kind, at_least: 1}"], "one number per item"),
        (["--fair.item_groups={field: kind, contains: News}"], "'news'"),
        (["--fair.item_groups.field=tags", "--fair.rerank=[pct]"], "contains"),
        (["--fair.user_groups={field: gender, advantaged: X}"], "'X'"),
        (["--fair.user_groups.top=5"], "fair.user_groups.top"),
        (["--fair.user_weights=gender"], "one number per user"),
        (["--fair.traffic=gender"], "one number per user"),
        (["--fair.weighting=[1,0.5]", "--topk=3"], "one for each rank"),
        (["--fair.weighting=[1,-1]"], "above 0"),
        (["--fair.rules=[{field: kind}]"], "`min`, `max`, `coverage` or `per_list`"),
        (["--fair.rules=[{field: kind, contains: News, min: 0.1}]"], "'news'"),
        (["--fair.rules=[{field: kind, min: 0.5, max: 0.1}]"], "above `max`"),
        (["--fair.user_groups={field: gender}", "--metrics=[XiUOF]"], "advantaged group"),
        (["--fair.user_groups=[{top: 0.1}, {top: 0.1}]"], "twice"),
        (["--fair.frontier=Gini"], "fair.frontier"),
        (["--fair.proposed=pct"], "not in this run"),
        (["--metrics=[TargetDistance]"], "needs a target"),
        (["--fair.rescore=[pct]"], "fair.rerank"),
        (["--fair.target={focus: 0.3, other: 0.3}"], "sum to 0.6"),
        (["--fair.target={fcus: 0.3, other: 0.7}"], "'focus'"),
        (["--fair.target={focus: {min: 0.3}}", "--fair.rerank=[pct]"], "optimal"),
        (["--fair.reference={ndcg@5: 0.1}"], "'ndcg@10'"),
        (["--fair.backbone=[{tune: {seed: [1, 2]}}]"], "shares 'seed'"),
        (["--fair.backbone=[{tune: {weight_decy: [0, 1]}}]"], "'weight_decay'"),
        (["--fair.rerank=[ufr]", "--eval_args.split={LS: test_only}"], "validation"),
        (["--model=BPR,EASE", "--fair.train=[ii_goot]"], "gradient"),
        (["--model=KD_DAGFM", "--teacher=print(1)"], "teacher"),
        (["--output=/dev/null/out"], "cannot write"),
        (["rernak"], "'rerank'"),
    ],
)
def test_bad_input(flags, message, data_path, capsys):
    defaults = {"--dataset": "tiny", "--data_path": data_path}
    unset = [f"{key}={value}" for key, value in defaults.items() if not any(f.startswith(key) for f in flags)]
    assert main([*flags, *unset]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) == 1
    assert not list(Path.cwd().iterdir())


def test_no_setting_is_evaluated(data_path):
    code = "__import__('pathlib').Path('ran').touch()"
    main(["-d", "tiny", f"--data_path={data_path}", "--epochs=1", f"--wandb_project={code}", "--output=out"])
    assert Path("out/results.json").exists()
    assert not Path("ran").exists()


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: torch.save({"config": MakesAFolder()}, path),
        lambda path: torch.save(MakesAFolder(), path, _use_new_zipfile_serialization=False),
        lambda path: path.write_bytes(pickle.dumps(MakesAFolder())),
        lambda path: torch.save({"weights": torch.ones(1)}, path),
        lambda path: path.write_text("not a checkpoint"),
    ],
)
def test_a_checkpoint_cannot_run_code(write, capsys):
    write(Path("model.pth"))
    assert main(["--checkpoint=model.pth"]) == 2
    assert "checkpoint" in capsys.readouterr().err
    assert not Path("ran").exists()


def test_torchs_own_safeguard_stays_on(data_path):
    main(["-d", "tiny", f"--data_path={data_path}", "--epochs=1"])
    torch.save(MakesAFolder(), "model.pth")
    with pytest.raises(pickle.UnpicklingError):
        torch.load("model.pth")
