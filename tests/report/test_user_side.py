import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy import stats

from recbole_fair.report import write_report
from recbole_fair.report.blocks import gather
from recbole_fair.report.per_user import UserReader, UserValues, read_stored
from recbole_fair.results import Results
from tests.report.reading import compared, estimate, figure, marks, printed, read, said, series
from tests.report.stored import METHODS, Method, described, make_row, save, store

EFFECTS = [
    Method(),
    Method("narrows", gain_dis=0.1),
    Method("lifts_all", gain=0.05),
    Method("pulls_down", gain_adv=-0.1),
    Method("widens", gain_adv=0.1),
    Method("overshoots", gain_dis=0.5),
    Method("idle"),
]
REGIONS = ("north", "=south", "007", "(unlabelled)")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = store(tmp_path_factory.mktemp("gaps"), EFFECTS, n_users=400, regions=REGIONS)
    write_report(path)
    return path


@pytest.fixture(scope="module")
def gaps(path):
    return pd.read_csv(path.with_name("gaps.csv"), dtype={"group": str}).fillna({"outcome": ""})


def values(path, train):
    (row,) = [row for row in Results.load(path).rows if row.train == train]
    table = pd.read_csv(path.parent / row.per_user)
    return [table["ndcg@10"][table.user_group == side] for side in ("advantaged", "disadvantaged")]


def test_gaps_and_their_changes_are_welchs(path, gaps):
    before, after = values(path, "base"), values(path, "lifts_all")
    line = gaps.query("train == 'lifts_all' and quantity == 'gap'").iloc[0]
    assert line.value == pytest.approx(after[0].mean() - after[1].mean())
    assert np.log(line.p) == pytest.approx(np.log(stats.ttest_ind(*after, equal_var=False).pvalue))
    change = stats.ttest_ind(after[0] - before[0], after[1] - before[1], equal_var=False)
    assert line.change_p == pytest.approx(change.pvalue)
    assert line.change + line.change_ci_users == pytest.approx(change.confidence_interval().high)


def test_what_happened(path, gaps):
    assert gaps.query("quantity == 'gap'").set_index("train").outcome.to_dict() == {
        "base": "",
        "narrows": "the gap narrowed; “disadvantaged” rose",
        "lifts_all": "everybody rose",
        "pulls_down": "the gap narrowed; “advantaged” was pulled down",
        "widens": "the gap widened; “advantaged” rose",
        "overshoots": "the gap reversed and grew; “disadvantaged” rose",
        "idle": "",
    }
    text = said(path)
    assert "Under narrows, the gap narrowed to 0." in text
    assert "; accuracy fell for the most active 10% of users." in text


def test_a_widened_gap_is_told_before_a_general_rise(tmp_path):
    methods = [Method(), Method("lifts_all", gain=0.05), Method("widens", gain_adv=0.1)]
    text = said(store(tmp_path, methods, n_users=400))
    assert text.index("Under widens, the gap widened") < text.index("Under lifts_all, everybody rose")


def test_gaps_are_marked_in_the_main_table(path):
    comparison = compared(path)
    assert marks(comparison, "uof_ndcg@10") == ["", "*", "", "*", "°", "°", ""]
    assert marks(comparison, "xi_uof_ndcg@10") == ["", "*", "*", "°", "", "*", ""]


@pytest.mark.parametrize(
    ("gain", "told", "mark"), [(0.5, "reversed and grew", -1), (0.25, "reversed and shrank", 1)]
)
def test_a_reversed_gap_is_judged_by_its_size(tmp_path, gain, told, mark):
    comparison = compared(store(tmp_path, [Method(), Method("mine", gain_dis=gain)], n_users=400))
    before, after = comparison.breakdowns[0].standings.values()
    assert after.gap.mean < 0 and after.gap_moved == told and -after.gap_change.sign == mark
    assert after.gap_change.mean == pytest.approx(-after.gap.mean - before.gap.mean)
    assert marks(comparison, "uof_ndcg@10") == ["", "*" if mark > 0 else "°"]


def test_xi_uof_has_the_stored_value_and_an_interval(path, gaps):
    found = gaps.query("quantity == 'xi_uof'")
    assert found.value.tolist() == pytest.approx(
        [row.metrics["xi_uof_ndcg@10"] for row in Results.load(path).rows]
    )
    assert found.ci_users.iloc[0] > 0 and found.adjusted_p.iloc[0] < 1e-6


def test_a_given_reference_has_no_variance(tmp_path):
    row = make_row(tmp_path, Method(), 1)
    path = save(tmp_path, [row], settings={"fair": {"reference": {"NDCG@10": 0.3}}})
    _, low = values(path, "base")
    found = estimate(compared(path), "base", "xi_uof_ndcg@10")
    assert found.user_margin == pytest.approx(0.9 * stats.t.ppf(0.975, 179) * stats.sem(low))


def test_a_checkpoint_of_another_method_is_not_taken_for_the_reference(tmp_path):
    found = estimate(compared(store(tmp_path, [Method("mine", gain=-0.1)])), "mine", "xi_uof_ndcg@10")
    assert found.mean > 0 and np.isnan(found.user_margin)


def test_every_group_is_named_and_the_unlabelled_are_no_side(path, gaps):
    regions = gaps.query("grouping == 'region' and train == 'base'")
    means, spread = regions.iloc[:4], regions.iloc[4]
    assert means.group.tolist() == ["north", "'=south", "007", "(unlabelled)"]
    assert (spread.quantity, spread.users) == ("spread", 300)
    assert spread.value == pytest.approx(np.ptp(means.value[:3].to_numpy()))
    assert figure(path, "users-region").y.labels == [f"{name} (100)" for name in REGIONS]


def test_ndcg_each_leads_and_says_why(tmp_path):
    row = make_row(tmp_path, Method(), 1)
    table = pd.read_csv(tmp_path / row.per_user, dtype=str, keep_default_na=False)
    table.assign(**{"ndcg_each@10": 0.125}).to_csv(tmp_path / row.per_user, index=False)
    row.metrics |= {f"{key}@10": 0.125 for key in ("ndcg_each", "ndcg_each_adv", "ndcg_each_dis")}
    path = save(tmp_path, [row], metrics=described("NDCG", "UOF", "XiUOF", "NDCG_each", "ndcg_each_dis"))
    write_report(path)
    text = " ".join(printed(path).split())
    assert "NDCG_each@10 by user group" in text and "NDCG@10 by user group" not in text
    assert "is 0.1250 for the most active 10% of users and 0.1250" in text
    assert "because plain NDCG rises" in read(path, "report.html")
    assert figure(path, "users-top 10%").x.title == "NDCG_each@10"


@pytest.mark.parametrize("form", ["parquet", "format 1"])
def test_other_forms_give_the_same_numbers(tmp_path, form):
    path = store(tmp_path, METHODS, seeds=(1, 2), n_users=60)
    names = "table.csv", "significance.csv", "gaps.csv"
    write_report(path)
    expected, stored = [read(path, name) for name in names], json.loads(path.read_text())
    for row in stored["rows"]:
        file = tmp_path / row["per_user"]
        if form == "parquet":
            pq.write_table(read_stored(file, ["user_id"], ["history_length"]), file.with_suffix(".parquet"))
            row["per_user"] = row["per_user"].replace(".csv", ".parquet")
        else:
            table = pd.read_csv(file, dtype=str, keep_default_na=False)
            table.drop(columns="group: top 10%").to_csv(file, index=False)
            del row["user_means"], row["rescore"], row["rules"]
    if form == "format 1":
        stored = {key: value for key, value in stored.items() if key not in ("metrics", "tiers")} | {
            "format": 1
        }
    path.write_text(json.dumps(stored))
    write_report(path)
    assert [read(path, name) for name in names] == expected


def test_the_worst_group_raises_few_false_alarms_though_chance_picks_it(tmp_path):
    """Four groups are served alike, and the second method changes half of the lists but not their quality."""
    rng, row = np.random.default_rng(0), make_row(tmp_path, Method(), 1, n_users=400, regions=tuple("abcd"))
    (block,) = gather(Results.load(save(tmp_path, [row])))
    reader, worst = UserReader(tmp_path, block), replace(block.accuracy, facet="worst")
    owners, alarms = reader.read_one(row).owners, []
    for _ in range(300):
        before, other = (rng.random((2, 400)) < rng.beta(1, 2, 400)) / np.log2(rng.integers(2, 12, (2, 400)))
        after = np.where(rng.random(400) < 0.5, before, other)
        files = [{1: UserValues(owners, {"ndcg@10": values})} for values in (after, before)]
        alarms.append(reader.test(*files, worst).p < 0.05)
    assert 0 < np.mean(alarms) < 0.07


def test_the_activity_plots_have_intervals(tmp_path):
    path = store(tmp_path, [EFFECTS[0], EFFECTS[2]], n_users=3000)  # a small bin would borrow its variance
    users = {name: pd.concat(values(path, name)).sort_index() for name in ("base", "lifts_all")}
    lengths = pd.read_csv(path.parent / Results.load(path).rows[0].per_user).history_length
    lightest = lengths < compared(path).activity_edges[1]
    for name, sample in (
        ("activity", users["lifts_all"]),
        ("activity-change", users["lifts_all"] - users["base"]),
    ):
        line = series(figure(path, name), "lifts_all")
        expected = stats.ttest_1samp(sample[lightest], 0).confidence_interval()
        assert (line.low[0], line.high[0]) == pytest.approx((expected.low, expected.high))
