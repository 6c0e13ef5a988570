"""Rules, traffic, several user groupings and curves in a RecBole run, recomputed from the written lists."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.plugin.training import training_methods
from recbole_fair.reranking.problem import rerankers
from recbole_fair.rescoring.rescorer import rescorers
from tests.experiment.helpers import read, run
from tests.synthetic import write_dataset, write_table

ATTENTION = [1, 0.4, 0.6, 0.2]
RULES = [
    {"field": "tags", "contains": "arts", "min": 0.45},
    {"field": "quality", "max": 0.14},
    {"field": "kind", "contains": "sport", "coverage": 1},
]


@pytest.fixture(scope="module")
def ruled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ruled")
    data_path = write_dataset(folder / "data")
    people = [(f"u{user}", "FMX"[user % 3], 20 + user, 1 + user % 4) for user in range(60)]
    header = ["user_id:token", "gender:token", "age:float", "visits:float"]
    write_table(Path(data_path, "tiny", "tiny.user"), header, people)
    fair = {
        "item_groups": {"field": "kind"},
        "rules": RULES,
        "weighting": ATTENTION,
        "traffic": "visits",
        "user_groups": [{"field": "gender"}, {"field": "age", "bins": [30, 50]}],
        "rerank": ["optimal", "pct"],
        "cost_curve": None,
    }
    return folder, run(data_path, folder, fair=fair)


def test_every_row_is_judged_by_every_rule(ruled):
    _, results = ruled
    for row in results.rows:
        lists = results.lists(row)
        item, user = (lists[column].str[1:].astype(int) for column in ("item_id", "user_id"))
        exposure = np.array(ATTENTION)[lists["rank"] - 1] * (1 + user % 4)
        exposure /= exposure.sum()
        values = [
            exposure[item % 3 == 2].sum(),
            exposure.groupby(item % 10).sum().max(),
            item[item % 3 == 1].nunique() / 17,
        ]
        assert [rule.value for rule in row.rules] == pytest.approx(values)
        assert [rule.met for rule in row.rules] == [values[0] >= 0.45, values[1] <= 0.14, values[2] == 1]
    assert [(row.complies, row.obeys_rules) for row in results.rows] == [
        (False, None),
        (True, True),
        (False, False),
    ]


def test_rules_alone_set_no_target(ruled):
    _, results = ruled
    assert {(row.target, row.target_met) for row in results.rows} == {("", None)}
    assert results.rows[2].metrics == results.rows[0].metrics
    assert any("'pct' follows a target" in note for note in results.notes)


def test_what_each_rule_costs_and_the_frontier(ruled):
    _, results = ruled
    assert [cost.without for cost in results.rule_costs] == [rule.rule for rule in results.rows[0].rules]
    assert not results.cost_curve and results.frontier_metric == "group_gini@4"
    ends = results.frontier[0], results.frontier[-1]
    assert [point.metrics for point in ends] == [row.metrics for row in results.rows[:2]]


def test_many_groups_lead_with_the_provider_metrics(ruled):
    shown = {info.metric for info in ruled[1].metrics.values() if info.shown}
    assert {"group_gini", "group_entropy", "mmf", "min_max_ratio", "ndkl", "ndcg_each"} <= shown
    assert not {"e_m", "cov_m", "mrr", "target_distance"} & shown


def test_each_user_grouping_is_measured(ruled):
    folder, results = ruled
    row = results.rows[0]
    users = read(folder, row.per_user)
    assert len(row.user_means) == 6
    for means in row.user_means:
        members = users[users[f"group: {means.grouping}"] == means.group]
        assert (means.lists, means.metrics["ndcg@4"]) == pytest.approx(
            (len(members), members["ndcg@4"].mean())
        )
    by_gender = users.groupby("group: gender")["ndcg@4"].mean()
    assert row.metrics["uof_ndcg@4"] == pytest.approx(by_gender.max() - by_gender.min())
    assert "xi_uof_ndcg@4" not in row.metrics


def test_results_as_frames(ruled):
    folder, results = ruled
    frame = results.to_frame()
    assert list(frame.rerank) == ["none", "optimal", "pct"] and list(frame.rules_met) == [False, True, False]
    assert frame["ndcg@4"][1] == results.rows[1].metrics["ndcg@4"]
    assert list(results.lists("optimal")) == ["user_id", "rank", "item_id", "score", "group"]
    pd.testing.assert_frame_equal(rf.Results.load(folder).lists(1), results.lists("optimal"))
    assert "optimal" in results._repr_html_() and len(repr(results)) < 2000


def test_a_run_without_rerankers_reports_no_target(data_path, tmp_path):
    assert run(data_path, tmp_path, epochs=1).rows[0].target == ""


def test_a_run_that_uses_no_user_groups_is_not_refused_over_them(tmp_path):
    rows = [("early", f"i{n}", n) for n in range(20)]
    rows += [(f"u{u}", f"i{(u + 3 * n) % 30}", 100 + 10 * n + u) for u in range(9) for n in range(8)]
    data_path = write_dataset(tmp_path / "data", rows=rows)
    settings = {"eval_args": {"split": {"RS": [8, 1, 1]}, "order": "TO", "group_by": None}, "epochs": 1}
    unset = {"user_groups": None}
    assert run(data_path, tmp_path, fair=unset, metrics=["NDCG"], **settings).rows
    assert run(data_path, tmp_path, fair={"user_groups": {"top": 0.1}}, metrics=["NDCG"], **settings).rows
    assert any("not compared" in note for note in run(data_path, tmp_path, fair=unset, **settings).notes)
    with pytest.raises(rf.InputError, match="no advantaged user"):
        run(data_path, tmp_path, fair=unset, metrics=["NDCG", "UOF"], **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"valid_metric": "NDCG_dis@10"}, "needs an advantaged group"),
        ({"metrics": ["NDCG", "Hit_adv"]}, "needs an advantaged group"),
        ({"valid_metric": "TargetDistance@10"}, "needs a target"),
    ],
)
def test_a_metric_that_would_have_no_value_is_refused(settings, message, data_path, tmp_path):
    with pytest.raises(rf.InputError, match=message):
        run(data_path, tmp_path, fair={"user_groups": {"activity": 2}}, **settings)
    assert not list(tmp_path.glob("models/*"))


def test_the_cost_curve_keeps_the_users_budget(data_path, tmp_path):
    def c_kl(budget):
        fair = {
            "item_groups": {"field": "kind", "contains": "news"},
            "rerank": ["optimal"],
            "cost_curve": [0.4],
        }
        (point,) = run(data_path, tmp_path, fair=fair | {"optimal": {"max_c_kl": budget}}).cost_curve
        return point.metrics["c_kl@10"]

    assert c_kl(0.06) <= 0.06 < c_kl(5)


def test_a_frontier_sweeps_rerankers_and_training_methods_on_every_seed(data_path, tmp_path):
    fair = {
        "item_groups": {"field": "kind"},
        "seeds": [1, 2],
        "train": ["ips"],
        "ips": {training_methods["ips"].knob.option: [0.2, 1.0]},
        "rerank": ["tfrom", "det_const_sort"],
        "frontier": "TargetDistance",
    }
    results = run(data_path, tmp_path, fair=fair, epochs=2)
    for seed in (1, 2):
        points = [point for point in results.frontier if point.seed == seed]
        assert [point.value for point in points if point.train == "ips"] == [0.2, 1.0]
        distances = [point.metrics["target_distance@10"] for point in points if point.rerank == "tfrom"]
        assert distances[-1] < 0.01 < distances[0]
        assert all(point.validation.keys() == point.metrics.keys() for point in points)


@pytest.fixture
def registries_restored():
    before = [(registry, dict(registry)) for registry in (rerankers, rescorers)]
    yield
    for registry, entries in before:
        registry.clear()
        registry.update(entries)


def test_a_method_gets_what_it_declares_whatever_else_is_listed(data_path, tmp_path, registries_restored):
    class Deep(rf.Options):
        top_n: int = 25

    seen = []

    @rf.register_reranker("spy", options=Deep, follows_target=False)
    def spy(problem, options):
        seen.append(problem)
        return rf.Selection(np.tile(np.arange(problem.k), (len(problem.history), 1)))

    for others in ([], ["ufr", "optimal"]):
        run(data_path, tmp_path, fair={"rerank": ["spy", *others]}, topk=[2])
    alone, among = seen
    assert np.array_equal(alone.candidates.items, among.candidates.items)
    assert among.validation is among.oracle is None

    rf.rerank(np.random.default_rng(0).random((3, 50)), np.arange(50) % 2, np.zeros((3, 2)), None, "spy", k=2)
    assert seen[-1].candidates.items.shape[1] == alone.candidates.items.shape[1] == 27
    assert seen[-1].minority == 0


def test_an_outside_rescorer_comes_before_every_reranker(data_path, tmp_path, registries_restored):
    for first in (3, 7):  # registered again, as from a notebook cell

        @rf.register_rescorer("favour")
        def favour(context, options, first=first):
            bonus = 100 * (context.known.item_ids == f"i{first}")
            return rf.Rescoring(lambda batch, users: batch.on_host() + bonus)

    fair = {"rescore": ["favour"], "rerank": ["calibrated"]}
    results = run(data_path, tmp_path, fair=fair, repeatable=True, epochs=1)
    assert [(row.rescore, row.rerank) for row in results.rows[1:3]] == [
        ("none", "calibrated"),
        ("favour", "none"),
    ]
    assert set(results.lists(3).query("rank == 1").item_id) == {"i7"}
    with pytest.raises(rf.InputError, match="built in"):
        rf.register_reranker("pct")(favour)


def test_a_damaged_stored_model_is_trained_again(data_path, tmp_path):
    first = run(data_path, tmp_path).rows[0]
    path = tmp_path / first.checkpoint
    path.write_bytes(path.read_bytes()[:500])
    assert run(data_path, tmp_path).rows[0].metrics == first.metrics
