import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from recbole.data.dataset import Dataset

import recbole_fair as rf
from recbole_fair.cli.main import main
from recbole_fair.experiment.plan import plan_jobs
from recbole_fair.pipeline.sweeps import divide
from tests.experiment.helpers import by_method, read, run
from tests.synthetic import KINDS, interactions, write_dataset

WEIGHTS = 1 / np.log2(np.arange(2, 12))
NEWS = {"field": "kind", "contains": "news"}


@pytest.fixture(scope="module")
def finished(data_path, tmp_path_factory):
    output = tmp_path_factory.mktemp("out")
    fair = {"item_groups": NEWS, "train": ["ii_goot"], "rerank": ["pct"], "cost_curve": [0.2, 0.6]}
    metrics = ["NDCG", "Hit", "C_KL", "E_m", "COV_m", "UOF", "XiUOF", "ItemCoverage"]
    return output, run(data_path, output, fair=fair, metrics=metrics)


def test_results_file_has_the_documented_rows(finished):
    output, results = finished
    stored = json.loads((output / "results.json").read_text())
    assert stored["format"] == 3
    assert [(row["train"], row["rerank"]) for row in stored["rows"]] == [
        (train, rerank) for train in ("base", "ii_goot") for rerank in ("none", "pct")
    ]
    assert stored["rows"][3]["metrics"] == results.rows[3].metrics
    assert stored["settings"]["fair"]["pct"]["solver"] == "kl"
    for row in results.rows:
        for path in (row.recommendations, row.per_user, row.checkpoint, *row.plans.values()):
            assert (output / path).is_file()
    assert len(results.rows[2].curves["inter_loss"]) == 3
    assert [point.metrics["e_m@10"] for point in results.cost_curve] == pytest.approx([0.2, 0.6], abs=0.02)


def test_metrics_follow_from_the_written_lists(finished, data_path):
    output, results = finished
    splits = plan_jobs({"dataset": "tiny", "data_path": data_path})[0].load()[0].splits

    def items_by_user(part):
        frame = pd.DataFrame(part.inter_feat.numpy())
        return {
            splits.user_ids[u]: set(splits.item_ids[rows.item_id]) for u, rows in frame.groupby("user_id")
        }

    train, valid, test = (items_by_user(part) for part in (splits.train, *splits.parts.values()))
    advantaged = sorted(train, key=lambda user: -len(train[user]))[:12]
    for row in results.rows:
        lists = read(output, row.recommendations)
        assert list(lists) == ["user_id", "rank", "item_id", "score", "group"]
        ndcg, exposure, kl = {}, [], []
        for user, rows in lists.groupby("user_id"):
            assert list(rows["rank"]) == list(range(1, 11))
            assert not set(rows.item_id) & (train[user] | valid[user])
            ndcg[user] = WEIGHTS @ rows.item_id.isin(test[user]) / WEIGHTS[: len(test[user])].sum()
            q = WEIGHTS @ (rows.group == "focus") / WEIGHTS.sum()
            p = np.mean([int(item[1:]) % 3 == 0 for item in train[user]])
            ps, qs = np.maximum([[p, 1 - p], [q, 1 - q]], 1e-6)
            exposure.append(q)
            kl.append(ps @ np.log(ps / qs))
        adv = np.mean([ndcg[user] for user in advantaged])
        dis = np.mean([value for user, value in ndcg.items() if user not in advantaged])
        p_a = results.rows[0].metrics["ndcg_adv@10"]
        expected = {
            "ndcg@10": np.mean(list(ndcg.values())),
            "e_m@10": np.mean(exposure),
            "c_kl@10": np.mean(kl),
            "cov_m@10": lists.item_id[lists.group == "focus"].nunique() / 17,
            "itemcoverage@10": lists.item_id.nunique() / 51,  # RecBole counts its padding item
            "ndcg_adv@10": adv,
            "ndcg_dis@10": dis,
            "uof_ndcg@10": abs(adv - dis),
            "xi_uof_ndcg@10": 0.2 * max(p_a - adv, 0) + 0.8 * max(p_a - dis, 0),
        }
        assert {key: row.metrics[key] for key in expected} == pytest.approx(expected)


def test_per_user_means_equal_the_table(finished):
    output, results = finished
    for row in results.rows:
        values = read(output, row.per_user)
        for key in ("ndcg@10", "hit@10", "mrr@10", "c_kl@10", "e_m@10"):
            assert values[key].mean() == pytest.approx(row.metrics[key], abs=1e-12)
        disadvantaged = values[values.user_group == "disadvantaged"]
        assert disadvantaged["hit@10"].mean() == pytest.approx(row.metrics["hit_dis@10"])


def test_nothing_is_written_outside_the_output(data_path, tmp_path):
    run(data_path, tmp_path / "out", fair={"train": ["inter"]}, save_dataset=True, save_dataloaders=True)
    assert not list(Path.cwd().iterdir())
    assert "inter_loss" in (tmp_path / "out/runs/001/run.log").read_text()


@pytest.mark.parametrize("model", ["BPR", "LightGCN", "NeuMF", "SASRec"])
@pytest.mark.parametrize("mode", ["full", "uni35", "pop35"])
def test_pct_meets_the_target(model, mode, data_path, tmp_path):
    fair = {"item_groups": NEWS, "rerank": ["pct"], "target": {"focus": 0.4, "other": 0.6}}
    results = run(data_path, tmp_path, model, fair, epochs=1, eval_args={"mode": mode})
    assert results.rows[1].metrics["e_m@10"] == pytest.approx(0.4, abs=0.01)
    assert ("leave-one-out" in results.rows[1].protocol) == (model == "SASRec")


@pytest.mark.parametrize(
    ("fair", "sizes"),
    [
        ({"item_groups": {"field": "kind"}}, {"arts": 16, "news": 17, "sport": 17}),
        ({"item_groups": {"field": "quality", "at_least": 7}}, {"focus": 15, "other": 35}),
        ({"item_groups": {"field": "tags", "contains": "arts"}}, {"focus": 16, "other": 34}),
        ({"item_groups": {"field": "tags"}}, {"arts": 16, "news": 33, "sport": 33}),
        ({"item_groups": {"tail": 0.58}}, {"focus": 29, "other": 21}),
        ({"user_groups": {"field": "gender", "advantaged": "M"}}, {"M": 45, "not M": 15}),
        ({"user_groups": {"top": 0.001}}, {"advantaged": 1, "disadvantaged": 59}),
    ],
)
def test_groupings(fair, sizes, data_path, tmp_path):
    load_col = {"item": ["item_id", "quality"]}
    results = run(data_path, tmp_path, fair=fair, epochs=1, load_col=load_col, normalize_all=True)
    found = [group for group in results.groups if group.group in sizes]
    assert {group.group: group.size for group in found} == sizes
    assert sum(group.history_share for group in found) == pytest.approx(1)


def test_several_lengths_measure_prefixes_of_one_list(data_path, tmp_path):
    results = run(data_path, tmp_path, fair={"item_groups": NEWS, "rerank": ["pct"]}, topk=[3, 5])
    row = results.rows[1]
    lists = read(tmp_path, row.recommendations)
    top = lists[lists["rank"] <= 3]
    assert lists["rank"].max() == 5
    assert row.metrics["e_m@3"] == pytest.approx(
        (WEIGHTS[top["rank"] - 1] @ (top.group == "focus")) / WEIGHTS[:3].sum() / 60
    )
    assert list(row.validation) == ["mrr@10"]


def test_short_lists_hold_no_filler(data_path, tmp_path):
    results = run(data_path, tmp_path, eval_args={"mode": "uni2"}, metrics=["NDCG", "ItemCoverage"])
    lists = read(tmp_path, results.rows[0].recommendations)
    assert lists.groupby("user_id").size().min() == 3
    assert results.rows[0].metrics["itemcoverage@10"] == pytest.approx(lists.item_id.nunique() / 51)


def test_repeated_pairs_stay_hidden_and_are_counted(tmp_path):
    rows = interactions()
    again = [(user, item, 100) for user, item, time in rows if time == 0 and user in ("u1", "u2")]
    data_path = write_dataset(tmp_path / "data", rows=rows + again)
    split = {"split": {"LS": "valid_and_test"}, "order": "TO"}
    results = run(data_path, tmp_path, eval_args=split, topk=[50])
    lists = read(tmp_path, results.rows[0].recommendations)
    assert not {(user, item) for user, item, _ in again} & set(zip(lists.user_id, lists.item_id, strict=True))
    assert results.rows[0].metrics["hit@50"] == pytest.approx(58 / 60)
    assert "0 validation and 2 test pairs repeat" in results.notes[0]


def test_unlabelled_items_form_an_announced_group(tmp_path):
    data_path = write_dataset(tmp_path / "data")
    items = Path(data_path, "tiny", "tiny.item")
    items.write_text("".join(items.read_text().splitlines(keepends=True)[:-5]))
    results = run(data_path, tmp_path, fair={"item_groups": {"field": "kind"}, "rerank": ["optimal"]})
    target = {group.group: group.low for group in results.rows[1].exposure}
    assert target == pytest.approx({**dict.fromkeys(KINDS, 0.3), "(unlabelled)": 0.1})
    assert any("5 of 50 items have no" in note for note in results.notes)


@pytest.mark.parametrize(
    ("valid_metric", "of_base", "of_method"),
    [
        ("XiUOF@10", "ndcg@10", "xi_uof_ndcg@10"),
        ("uof_hit@5", "hit@5", "uof_hit@5"),
        ("NDCG_dis@10", "ndcg_dis@10", "ndcg_dis@10"),
        ("C_KL@10", "ndcg@10", "c_kl@10"),
        ("GroupGini@10", "ndcg@10", "group_gini@10"),
        ("ItemCoverage@10", "ndcg@10", "itemcoverage@10"),
    ],
)
def test_fairness_metrics_can_stop_training(valid_metric, of_base, of_method, data_path, tmp_path):
    fair = {"train": ["intra"], "report_on": "valid"}
    results = run(data_path, tmp_path, fair=fair, valid_metric=valid_metric, topk=[5, 10], epochs=6)
    once = run(data_path, tmp_path, fair=fair, valid_metric=valid_metric, topk=[5, 10], epochs=1)
    for row, key in zip(results.rows, (of_base, of_method), strict=True):
        assert row.validation[key] == pytest.approx(row.metrics[key], abs=1e-4)
    assert list(results.rows[0].validation) == [of_base]
    assert results.rows[0].validation[of_base] >= once.rows[0].validation[of_base]


def test_a_method_that_stops_on_fairness_keeps_nearly_its_best_accuracy(data_path, tmp_path):
    def kept(valid_metric, epochs=12):
        fair = {"train": ["ips"], "report_on": "valid"}
        settings = {"metrics": ["NDCG", "GiniIndex"], "valid_metric": valid_metric, "stopping_step": 12}
        return [
            row.metrics["ndcg@10"]
            for row in run(data_path, tmp_path, fair=fair, epochs=epochs, **settings).rows
        ]

    (base, method), (best_base, best_method) = kept("GiniIndex@10"), kept("NDCG@10")
    assert base == best_base and method >= 0.9 * best_method > kept("NDCG@10", epochs=1)[1]


def test_a_training_methods_strength_is_not_tuned_to_the_weakest(data_path, tmp_path):
    fair = {"train": ["pop_reg"], "pop_reg": {"weight": [0, 10]}, "target": "equal"}
    weak, strong = run(data_path, tmp_path, fair=fair, epochs=8).trials
    assert weak.unfairness != strong.unfairness
    assert min(weak, strong, key=lambda trial: trial.unfairness).chosen


def test_recboles_shannon_entropy_is_not_shown_as_an_entropy(data_path, tmp_path):
    results = run(data_path, tmp_path, metrics=["NDCG", "ShannonEntropy"], epochs=1)
    assert results.metrics["shannonentropy@10"].direction == 0
    assert "Entropy" not in (tmp_path / "table.md").read_text().split("\n\n")[1]
    with pytest.raises(rf.InputError, match="ItemEntropy"):
        run(data_path, tmp_path, valid_metric="ShannonEntropy@10")


@pytest.mark.skipif(not hasattr(Dataset, "time_based_split"), reason="RecBole 1.2.0 has no TS split")
def test_a_split_by_date_is_named_by_the_shares_that_it_has(data_path):
    protocol = {"split": {"TS": [0.8, 0.1, 0.1]}, "order": "TO"}
    (job,) = plan_jobs({"dataset": "tiny", "data_path": data_path, "eval_args": protocol})
    splits = job.load()[0].splits
    sizes = [len(part) for part in (splits.train, *splits.parts.values())]
    shares = "/".join(f"{100 * size / sum(sizes):.0f}" for size in sizes)
    assert shares != "80/10/10" and f" {shares} split" in splits.protocol("test")


def test_exposure_is_judged_by_its_distance_from_the_target(data_path, tmp_path):
    def best(share):
        fair = {"target": {"focus": share, "other": 1 - share}, "report_on": "valid", "train": ["ips"]}
        return run(data_path, tmp_path, fair=fair, valid_metric="E_m@10", epochs=20).rows[1].metrics["e_m@10"]

    assert best(0.0) < best(1.0)


def test_settings_without_effect_are_announced(data_path, tmp_path):
    results = run(Path(data_path), tmp_path, fair={"pct": {"solver": "lp"}}, checkpoint_dir="x", nproc=1)
    assert [note.split()[0] for note in results.notes] == ["fair.pct", "checkpoint_dir"]


def test_labels_that_may_be_mistakes_are_announced(tmp_path):
    data_path = write_dataset(tmp_path / "data")
    items = Path(data_path, "tiny", "tiny.item")
    items.write_text(items.read_text().replace("\tarts\t", "\tNA\t").replace("i0\tnews", "i0\tNEWS"))
    notes = run(data_path, tmp_path, fair={"item_groups": {"field": "kind"}}).notes
    assert "'NA' counts as a real label, on 16 items" in notes[0]
    assert "'NEWS' and 'news'" in notes[1]
    notes = run(data_path, tmp_path, fair={"item_groups": {"field": "tags"}}, seq_separator="|").notes
    assert "splits no 'tags'" in notes[0]


def test_lists_without_brackets_and_shares_in_percent(data_path, tmp_path):
    Path("typed.yaml").write_text(
        "epochs: 1\nmetrics: NDCG, E_m\ntopk: 5, 10\nfair:\n  rerank: pct, tfrom\n  seeds: 1, 2\n"
        "  target: {focus: 70%, other: 30%}\n  cost_curve: []"
    )
    results = rf.run("BPR", "tiny", "typed.yaml", {"data_path": data_path}, tmp_path, quiet=True)
    assert len(results.rows) == 6
    assert [group.low for group in results.rows[0].exposure] == [0.7, 0.3]
    assert set(results.rows[0].metrics) == {f"{name}@{k}" for name in ("ndcg", "e_m", "mrr") for k in (5, 10)}


def test_the_cost_curve_tunes_a_knob_that_was_fixed_for_the_target(data_path, tmp_path):
    fair = {
        "item_groups": NEWS,
        "rerank": ["regexp"],
        "regexp": {"tradeoff": [1.0, 0.1]},
        "cost_curve": [0.2, 0.6],
    }
    points = run(data_path, tmp_path, fair=fair).cost_curve
    assert [point.metrics["e_m@10"] for point in points] == pytest.approx([0.2, 0.6], abs=0.03)


def test_the_cost_curve_asks_for_no_share_that_is_too_small_to_meet():
    assert divide(0.8, np.array([0, 0.6, 0.2, 0.00004]), least=0.0005) == pytest.approx([0, 0.6, 0.2, 0])
    assert divide(0.5, np.array([0, 0.9, 0.1]), least=0.04) == pytest.approx([0, 0.45, 0.05])
    assert divide(0.1, np.array([0, 0.9, 0.1]), least=0.2) == pytest.approx([0, 0.1, 0])


def test_swept_options_of_the_same_name_stay_apart(data_path, tmp_path):
    fair = {"train": ["intra"], "rerank": ["ufr"], "sweep": "all", "ufr": {"epsilon": [0.01, 0.02]}}
    results = run(
        data_path, tmp_path, fair={**fair, "intra": {"transport": "sinkhorn", "epsilon": [0.1, 0.05]}}
    )
    assert results.rows[-1].variant == "intra.epsilon=0.05, epsilon=0.02"


def test_a_floor_on_one_group_makes_the_run_about_that_group(data_path, tmp_path, capsys):
    fair = {"item_groups": {"field": "tags"}, "target": {"news": {"min": 0.75}}, "rerank": ["optimal"]}
    results = run(data_path, tmp_path, fair={**fair, "cost_curve": [0.1, 0.75]})
    base, floored = results.rows
    assert floored.minority == "news"
    assert floored.exposure[1].exposure == pytest.approx(0.75, abs=0.002)
    at_its_own_floor = base.metrics | {"target_distance@10": 0}
    assert [point.metrics for point in results.cost_curve] == [at_its_own_floor, floored.metrics]
    main(["report", str(tmp_path)])
    assert re.search(r"news +at least 75% +\S+ MISSED +75.\d%", capsys.readouterr().out)

    narrowed = {"fair.item_groups.contains": "arts", "fair.cost_curve": []}
    again = rf.run(config_dict=narrowed, checkpoint=tmp_path / base.checkpoint, output=tmp_path, quiet=True)
    assert again.focus == "the items whose tags contains arts"


def test_given_reference_replaces_the_base_run(data_path, tmp_path):
    row = run(data_path, tmp_path, fair={"reference": {"NDCG@10": 0.99}}).rows[0]
    assert row.metrics["xi_uof_ndcg@10"] == pytest.approx(0.99 - row.metrics["ndcg@10"])


def test_sweeps_select_on_validation_data(data_path, tmp_path):
    fair = {
        "train": ["inter"],
        "inter": {"inter_weight": [0.001, 10]},
        "rerank": ["calibrated"],
        "calibrated": {"tradeoff": [0.0, 0.9]},
        "backbone": [{"tune": {"learning_rate": [1e-6, 0.05]}}],
    }
    results = run(data_path, tmp_path, fair=fair, epochs=6)
    assert len(results.rows) == 4
    for (train, rerank), row in by_method(results).items():
        trials = [trial for trial in results.trials if (trial.train, trial.rerank) == (train, rerank)]
        (chosen,) = [trial for trial in trials if trial.chosen]
        assert len(trials) == (4 if (train, rerank) == ("inter", "none") else 2)
        assert chosen.value == max(trial.value for trial in trials)
        assert (
            chosen.options.items() <= (row.backbone_options | row.train_options | row.rerank_options).items()
        )
    assert results.rows[0].backbone_options == {"learning_rate": 0.05}


def test_models_seeds_targets_shares_and_variants_each_get_rows(data_path, tmp_path):
    fair = {
        "seeds": [1, 2],
        "target": ["equal", "avg_equal"],
        "user_groups": {"top": [0.1, 0.3]},
        "rerank": ["pct"],
        "pct": {"solver": ["kl", "global"]},
        "sweep": "all",
    }
    results = run(data_path, tmp_path, ["BPR", "Pop"], fair, epochs=1)
    keys = {(r.model, r.seed, r.target, r.user_groups, r.rerank, r.variant) for r in results.rows}
    assert len(keys) == len(results.rows) == 2 * 2 * 2 * 2 * 3
    assert len({row.checkpoint for row in results.rows}) == 4


def test_own_checkpoint_keeps_its_method_and_numbers(finished, tmp_path):
    output, results = finished
    checkpoint = output / results.rows[2].checkpoint
    again = rf.run(config_file_list=["pct"], checkpoint=checkpoint, output=tmp_path, quiet=True)
    assert [(row.train, row.metrics) for row in again.rows] == [
        ("ii_goot", r.metrics) for r in results.rows[2:]
    ]

    other_users = {"fair.user_groups": {"top": 0.5}}
    with pytest.raises(rf.InputError, match="needs P_A"):
        rf.run(config_dict=other_users, checkpoint=checkpoint, output=tmp_path, quiet=True)
    with pytest.raises(rf.InputError, match="needs P_A"):
        rf.run(config_dict={"topk": [5]}, checkpoint=checkpoint, output=tmp_path, quiet=True)
    partly = {**other_users, "fair.reference": {"ndcg@10": 0.5}}
    notes = rf.run(config_dict=partly, checkpoint=checkpoint, output=tmp_path, quiet=True).notes
    assert any("no ξ-UOF, for hit@10" in note for note in notes)
    for changed in ({"seed": 1}, {"eval_args": {"order": "TO"}}, {"embedding_size": 4}, {"model": "NeuMF"}):
        with pytest.raises(rf.InputError, match="was trained with"):
            rf.run(config_dict=changed, checkpoint=checkpoint, output=tmp_path, quiet=True)
    other_data = {"data_path": write_dataset(tmp_path / "other", seed=3)}
    with pytest.raises(rf.InputError, match="is not what"):
        rf.run(config_dict=other_data, checkpoint=checkpoint, output=tmp_path, quiet=True)


def test_without_combine_only_base_is_reranked(data_path, tmp_path):
    results = run(data_path, tmp_path, fair={"train": ["s_dro"], "rerank": ["pct"], "combine": False})
    assert list(by_method(results)) == [("base", "none"), ("base", "pct"), ("s_dro", "none")]
    assert results.rows[-1].target == "equal"
