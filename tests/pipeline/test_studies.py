"""What a study says of its methods, through `rf.compare`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.pipeline.selection import ValidatedSetting, ValidationGoal, best_setting
from recbole_fair.report.analysis import analyse
from recbole_fair.report.findings import findings
from tests.pipeline.shop import shop
from tests.test_docs import registries_restored  # noqa: F401

pytestmark = pytest.mark.usefixtures("registries_restored")

SHOP = shop()
KIND, BRAND = {"item_groups": {"field": "kind"}}, {"item_groups": {"field": "brand"}}


def study(metrics=None, output=None, **fair):
    results = rf.compare(**SHOP, fair=fair, k=5, metrics=metrics, output=output)
    return results, analyse(results, Path(results._folder))[0]


def entry(analysis, name):
    return next(one for one in analysis.block.entries if one.name == name)


def register_spreader(name="mine", **traits):
    """A reranker that adds `strength` to the scores of every brand but the most exposed."""

    class Strength(rf.Options):
        strength: float = 0.8

    @rf.register_reranker(name, options=Strength, follows_target=False, **traits)
    def spread(problem, options):
        labels = problem.membership.labels[problem.candidates.items]
        dominant = np.bincount(labels[:, : problem.k].ravel()).argmax()
        worth = problem.candidates.scores + options.strength * (labels != dominant)
        return rf.Selection(np.argsort(-worth, axis=1, kind="stable")[:, : problem.k])


@pytest.mark.parametrize(
    "demand",
    [
        {"target": {"fake": {"max": 0.1}}},
        {"target": {"fake": {"min": 0.05, "max": 0.1}}},
        {"target": {"real": {"min": 0.9}}, "minority": "fake"},
        {"rules": [{"field": "kind", "contains": "fake", "max": 0.1}], "cost_curve": [0.1, 0.9]},
    ],
)
def test_the_cost_curve_of_a_ceiling_sweeps_ceilings(demand):
    groups = {"item_groups": {"field": "kind", "contains": "fake"}} if "rules" in demand else KIND
    results, _ = study(rerank=["optimal"], **groups, **demand)
    base, capped = (row.metrics["ndcg@5"] for row in results.rows)
    curve = {point.share: point for point in results.cost_curve}
    assert capped < 0.8 * base and curve[0.1].metrics["ndcg@5"] == pytest.approx(capped, abs=0.01)
    assert curve[max(curve)].metrics["ndcg@5"] == pytest.approx(base, abs=0.01)
    assert all(p.bound == "at most" and p.metrics["e_m@5"] <= share + 1e-9 for share, p in curve.items())
    assert results.metrics["cov_m@5"].direction == 0


def test_a_floor_is_swept_as_a_floor_and_rewards_coverage():
    results, analysis = study(rerank=["optimal"], **KIND, target={"real": {"min": 0.7}}, cost_curve=[0.7])
    assert results.cost_curve[0].bound == "at least" and results.metrics["cov_m@5"].direction == 1
    assert [one.status for one in analysis.block.entries] == ["target missed", "met"]


def test_a_rescorers_gain_and_the_targets_cost_are_told_apart():
    held = SHOP["held_out"]

    @rf.register_rescorer("better")
    def better(context, options):
        users, items = (pd.Index(np.asarray(ids)) for ids in (context.known.user_ids, context.known.item_ids))
        bonus = np.zeros((len(users), len(items)))
        bonus[users.get_indexer(held.user_id.astype(str)), items.get_indexer(held.item_id.astype(str))] = 0.4
        return rf.Rescoring(lambda batch, rows: batch.on_host() + bonus[rows[:, None], batch.items])

    results, analysis = study(
        rescore=["better"], rerank=["optimal"], **KIND, target={"fake": {"max": 0.2}}, cost_curve=[]
    )
    base, _, rescored, both = (row.metrics["ndcg@5"] for row in results.rows)
    text = " ".join(findings(analysis).answer)
    assert f"First, better takes accuracy (NDCG@5) from {base:.4f} to {rescored:.4f}: +" in text
    assert (
        f"then takes it from {rescored:.4f} to {both:.4f}: −{1 - both / rescored:.1%} (95% interval" in text
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_infinite_metric_changes_no_other_test():
    rf.register_metric("Ratio")(
        lambda lists: np.where(np.arange(len(lists.items)) == lists.items[0, 0], np.inf, 0)
    )
    found = [study(metrics, **KIND, rerank=["fa_ir"]) for metrics in (["NDCG"], ["NDCG", "Ratio"])]
    alone, beside = ([t.adjusted_p for t in analysis.comparison.tests] for _, analysis in found)
    assert alone == beside and any("infinite" in note for note in found[1][0].notes)


@pytest.mark.parametrize(("strength", "tested"), [(0.1, False), (1.2, True)])
def test_accuracy_is_compared_only_at_like_fairness(strength, tested):
    register_spreader("mine"), register_spreader("theirs")
    options = {"mine": {"strength": 1.2}, "theirs": {"strength": strength}}
    _, analysis = study(
        ["NDCG", "GroupGini"], **BRAND, rerank=["theirs", "mine"], proposed=["mine"], **options
    )
    accuracy, gini = (
        analysis.comparison.estimates[entry(analysis, "mine"), c] for c in analysis.block.columns
    )
    assert bool(accuracy.against_baseline) is tested
    assert tested or gini.against_baseline.sign == -1
    assert ("No baseline is about as fair as mine" in " ".join(findings(analysis).answer)) is not tested


@pytest.mark.parametrize("knob", [None, rf.Knob("strength", (0, 1))])
@pytest.mark.parametrize(
    ("demand", "chosen"), [({}, 1), ({"target": {"b1": {"max": 0.5}}}, 0.6), ({"target": "equal"}, 0.6)]
)
def test_a_strength_is_tuned_under_fairness(knob, demand, chosen):
    register_spreader(knob=knob)
    results, _ = study(**BRAND, **demand, rerank=["mine"], mine={"strength": [0, 0.6, 1, 9]}, cost_curve=[])
    assert [trial.options["strength"] for trial in results.trials if trial.chosen] == [chosen]
    assert results.trials[0].value == max(trial.value for trial in results.trials)
    assert results.trials[0].unfairness == max(trial.unfairness or -9 for trial in results.trials)


def test_a_frontier_of_user_gaps_does_not_choose_the_strength_for_a_target():
    register_spreader()
    fair = {**BRAND, "target": "equal", "rerank": ["mine"], "mine": {"strength": [0, 0.6, 1, 9]}}
    plain, drawn = (study(**fair, cost_curve=[], **more)[0] for more in ({}, {"frontier": "UOF"}))
    assert [trial.unfairness for trial in drawn.trials] == [trial.unfairness for trial in plain.trials]
    assert [trial.options["strength"] for trial in drawn.trials if trial.chosen] == [0.6]


def test_a_strength_is_tuned_for_the_metric_that_it_improves():
    results, _ = study(**KIND, rerank=["calibrated"], calibrated={"weight": [0, 1000]})
    assert [trial.chosen for trial in results.trials] == [False, True]


def test_a_missed_budget_is_named_and_not_called_a_missed_target():
    _, analysis = study(**KIND, target={"fake": {"max": 0.01}}, optimal={"max_c_kl": 0}, cost_curve=[])
    answer = " ".join(findings(analysis).answer)
    assert "No method meets the target within its own constraints." in answer
    assert "The budget for C_KL of 0 is MISSED by optimal." in answer


def test_a_poor_model_cannot_win_by_fairness():
    tried = [
        ValidatedSetting(0.1, accuracy=0.01),
        ValidatedSetting(0.5, accuracy=0.19),
        ValidatedSetting(0.6, accuracy=0.2),
    ]
    assert best_setting(tried, ValidationGoal("group_gini", 10, -1)) == 1


@pytest.mark.parametrize(("held_out", "key"), [("held_out", "uof_ndcg_each@5"), ("validation", "uof_hit@5")])
def test_the_frontiers_uof_is_the_tables(held_out, key):
    tables = SHOP | {
        "held_out": SHOP["held_out"]
        if held_out == "held_out"
        else SHOP["held_out"].groupby("user_id").head(1)
    }
    fair = {**KIND, "rerank": ["calibrated"], "calibrated": {"weight": [0, 1]}, "frontier": "UOF"}
    results = rf.compare(**tables, fair=fair, k=5, metrics=["Hit", "UOF"])
    block = analyse(results, Path(results._folder))[0].block
    assert results.frontier_metric == key == block.facet(block.user_metrics[0], "uof").key


def test_a_frontier_of_the_worst_user_group_against_gini(tmp_path):
    register_spreader(knob=rf.Knob("strength", (0, 0.5, 1)))
    fair = {"user_groups": {"field": "region"}, "rerank": ["optimal", "mine"], "target": "equal"}
    names = {"mine": "Spreader", "optimal": "Ours"}
    results, analysis = study(
        ["NDCG"], tmp_path, **BRAND, **fair, frontier=["GroupGini", "NDCG_worst"], names=names
    )
    for row in results.rows:
        assert row.metrics["ndcg_worst@5"] == min(means.metrics["ndcg@5"] for means in row.user_means)
    table = pd.read_csv(tmp_path / "equal_fairness.csv").dropna(subset="fairness")
    assert set(zip(table.accuracy_metric, table.fairness_metric, strict=True)) == {
        ("ndcg_worst@5", "group_gini@5")
    }
    assert table.fairness.tolist() == pytest.approx(table.level.tolist())
    assert set(table.query("rerank == 'mine'").against) == {"Ours"}
    assert [curve.label for curve in analysis.equal_fairness.methods] == ["Spreader", "Ours"]
    assert "Spreader" in (tmp_path / "table.tex").read_text()
    worst = analysis.comparison.estimates[entry(analysis, "Ours"), analysis.frontier.accuracy]
    assert worst.against_base.difference.mean == pytest.approx(worst.against_base.by_seed[0])


def test_a_frontier_sweeps_the_knob_at_every_other_listed_option():
    cpfair = {"item_weight": [0, 0.1, 1], "user_weight": [0, 5]}
    results, analysis = study(["NDCG"], **BRAND, rerank=["cpfair"], cpfair=cpfair, frontier="GroupGini")
    swept = {(point.value, point.options) for point in results.frontier if point.rerank == "cpfair"}
    assert swept == {(value, f"user_weight={other}") for value in (0, 0.1, 1) for other in (0, 5)}
    assert len(analysis.frontier.curves[-1].settings) == 6 and analysis.equal_fairness.levels[0].standings


@pytest.mark.parametrize("metrics", [None, ["NDCG"]])
def test_the_findings_name_the_user_group_that_lost_most(metrics):
    fair = {"target": {"fake": {"max": 0.1}}, "user_groups": {"field": "region"}, "cost_curve": []}
    _, analysis = study(metrics, **KIND, **fair, rerank=["optimal"], optimal={"max_c_kl": 100})
    (sentence,) = [text for text in findings(analysis).answer if "clearly lose" in text]
    assert "Under optimal, users whose region is “south” clearly lose " in sentence and " items (" in sentence


def test_without_held_out_data_the_findings_name_the_largest_expected_loss(tmp_path):
    tables = {name: table for name, table in SHOP.items() if name != "held_out"}
    fair = {"target": {"fake": {"max": 0.1}}, "user_groups": {"field": "region"}, "cost_curve": []}
    results = rf.compare(**tables, fair=KIND | fair, k=5, output=tmp_path)
    (sentence,) = [text for text in findings(analyse(results, tmp_path)[0]).answer if "lose most" in text]
    most = max(loss for groups in results.rows[-1].details["group_weights"] for loss in groups["losses"])
    assert f"region is “south” are expected to lose most: {most:.1%} of their accuracy" in sentence


def test_lists_that_stay_as_they_are_have_no_group_that_gains_least():
    _, analysis = study(**KIND, target={"fake": {"min": 0.01}}, cost_curve=[])
    assert "Under optimal, no group of users loses." in findings(analysis).answer


def test_each_rules_cost_and_value_are_tested(tmp_path):
    rules = [{"field": "kind", "contains": "fake", "max": 0.1}, {"field": "brand", "max": 0.45}]
    _, analysis = study(
        None, tmp_path, rules=rules, rerank=["optimal"], cost_curve=[], user_groups={"field": "region"}
    )
    comparison, accuracy = analysis.comparison, analysis.block.accuracy
    for cost in comparison.rule_costs:
        assert cost.change.mean == pytest.approx(cost.with_all(accuracy) - cost.without(accuracy))
    dearest = comparison.dearest_rule
    assert "fake" in dearest.cost.rule and dearest.lead.sign == 1 and dearest.cost.by_user_group
    value = comparison.rule_estimates[entry(analysis, "optimal"), dearest.cost.rule]
    assert value.against_base.sign == -1 and 0 < value.user_margin < 0.05
    assert dearest.cost.rule in set(pd.read_csv(tmp_path / "significance.csv").metric)
    assert pd.read_csv(tmp_path / "table.csv")[f"{dearest.cost.rule} ci_users"].notna().all()


def test_accuracy_by_item_group_adds_up(tmp_path):
    results, _ = study(["Recall", "Recall_m"], tmp_path, **KIND)
    assert pd.read_csv(tmp_path / "groups.csv").recall.tolist() == pytest.approx(
        [group.recall for group in results.rows[0].exposure]
    )
    assert f"{results.rows[0].exposure[0].recall:.4f}" in (tmp_path / "report.html").read_text()
    lists, held = results.lists(0).astype({"user_id": int, "item_id": int}), SHOP["held_out"]
    found = held.merge(lists, how="left").merge(SHOP["items"]).assign(hit=lambda table: table["rank"].notna())
    for group in results.rows[0].exposure:
        own = found[found.kind == group.group]
        assert (group.held_out, group.recall) == pytest.approx((len(own), own.hit.mean()))
        assert group.discounted_recall == pytest.approx((1 / np.log2(own["rank"] + 1)).fillna(0).mean())
    by_user = found[found.kind == "fake"].groupby("user_id").hit.mean()
    assert results.rows[0].metrics["recall_m@5"] == pytest.approx(by_user.mean())


def test_a_metric_can_read_item_ids_and_popularity():
    rf.register_metric("FirstId")(lambda lists: lists.item_ids[lists.items[:, 0]].astype(float))
    results, _ = study(["Novelty", "FirstId"], **KIND)
    lists, popularity = results.lists(0).astype({"item_id": int}), SHOP["history"].item_id.value_counts()
    bits = np.log2(300 / lists.item_id.map(popularity).fillna(1))
    expected = {"novelty@5": bits.mean(), "firstid@5": lists.query("rank == 1").item_id.mean()}
    assert {key: results.rows[0].metrics[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("fair", "message"),
    [
        ({"names": {"optimum": "Ours"}}, "fair.names: there is no method 'optimum'"),
        ({"names": {"pct": "A", "optimal": "A"}}, "the same name"),
        ({"frontier": ["NDCG", "Hit", "MMF"]}, "or a pair"),
        ({"frontier": ["MMF", "MMF"]}, "two different metrics"),
    ],
)
def test_mistakes_are_named(fair, message):
    with pytest.raises(rf.InputError, match=message):
        study(**BRAND, **fair)
