import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from benchmarks.click_worlds import WORLDS, Shop, World
from recbole_fair.cli.audit_and_compare import compare
from recbole_fair.results import Results

FAIR = {"rules": ["group=indie>=15%"], "cost_curve": []}


@pytest.fixture(scope="module")
def shop():
    return Shop(World(underrated=1.2), 4000, seed=0)


@pytest.fixture(scope="module")
def compared(shop):
    return rf.compare(**shop.tables(), fair=FAIR, k=[5, 10])


def test_every_row_has_an_estimate(shop, compared):
    own, reranked = compared.rows
    before, after = (shop.true_clicks(shop.matrix(compared.lists(row))) for row in compared.rows)
    assert own.metrics["clicks@10"] == pytest.approx(before, rel=0.05) and own.clicks.change == 0
    assert reranked.clicks.low < after / before - 1 < reranked.clicks.high
    assert reranked.metrics["clicks@10"] == reranked.clicks.clicks > reranked.metrics["clicks@5"] > 0


def test_optimal_gets_more_clicks_by_aiming_at_them(shop, compared):
    by_score = rf.compare(**shop.tables(), fair={**FAIR, "optimal": {"aim": "score"}})
    aimed, plain = (shop.true_clicks(shop.matrix(one.lists())) for one in (compared, by_score))
    assert compared.rows[1].details["aims_at"] == "clicks" and compared.rows[1].complies
    assert aimed > 1.005 * plain
    lists = compared.lists()
    assert lists["score"].to_numpy() == pytest.approx(
        shop.scores[lists["user_id"].astype(int), lists["item_id"].astype(int)]
    )


def test_clicked_items_in_the_history_still_teach_the_chance(shop):
    tables = shop.tables()
    history = tables["log"].query("click == 1")[["user_id", "item_id"]]
    own = rf.compare(**tables, history=history).rows[0]
    unseen = np.where(
        pd.crosstab(history.user_id, history.item_id).reindex_like(pd.DataFrame(shop.scores)) > 0,
        -99,
        shop.scores,
    )
    assert own.metrics["clicks@10"] == pytest.approx(shop.true_clicks(np.argsort(-unseen)[:, :10]), rel=0.05)


def test_the_command_opens_with_each_rules_change(shop, tmp_path, capsys):
    tables = shop.tables()
    tables["items"]["brand"] = tables["items"]["item_id"] % 5
    tables["log"] = tables["log"].rename(columns={"click": "label"})
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    flags = [f"--{name}={tmp_path / name}.csv" for name in tables]
    compare([*flags, "--rule=group=indie>=15%", "--rule=brand<=21%", f"--output={tmp_path / 'out'}"])
    printed = " ".join(capsys.readouterr().out.split())
    results = Results.load(tmp_path / "out")
    assert [point.clicks.clicks for point in results.rule_costs] == [
        point.metrics["clicks@10"] for point in results.rule_costs
    ]
    for text in printed, (tmp_path / "out" / "report.html").read_text():
        assert "optimal changes the clicks by an estimated" in text and "The log says nothing about" in text
        assert "Adding “each brand ≤ 21%”" in text


def test_the_report_says_why_there_is_no_number(tmp_path):
    tables = Shop(WORLDS["scores that are only ranks"], 1500, seed=0).tables()
    results = rf.compare(**tables, fair=FAIR, output=tmp_path)
    assert [row.metrics["clicks@10"] for row in results.rows] == [None, None]
    assert "cannot be told apart" in (tmp_path / "report.html").read_text()
    assert rf.compare(**tables, fair={**FAIR, "weighting": "log"}).rows[0].metrics["clicks@10"] > 0


@pytest.mark.parametrize("rows", ["click >= 0", "click == 1"])
def test_a_click_log_given_as_held_out_is_sent_to_log(shop, rows):
    tables = shop.tables()
    held_out = tables.pop("log").query(rows).drop(columns="rank")
    with pytest.raises(rf.InputError, match=r"is a log of clicks.*--log"):
        rf.compare(**tables, held_out=held_out)
    assert rf.compare(**tables, held_out=held_out, trust_held_out=True).rows[0].metrics["hit@10"] > 0


def test_the_choices_of_users_who_follow_the_scores_are_no_log(shop):
    tables, noise = shop.tables(), np.random.default_rng(0).gumbel(size=shop.scores.shape)
    chosen = pd.DataFrame({"user_id": range(4000), "item_id": (1.5 * shop.scores + noise).argmax(axis=1)})
    results = rf.compare(tables["scores"], tables["items"], held_out=chosen)
    assert results.rows[0].metrics["hit@10"] > 0.7 and not any("--log" in note for note in results.notes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.drop(columns="click"), "no column 'click'"),
        (lambda log: log[log.click == 1], "Every row"),
    ],
)
def test_a_log_needs_its_clicks_and_its_misses(change, message):
    tables = Shop(World(), 50, seed=0).tables()
    with pytest.raises(rf.InputError, match=message):
        rf.compare(**{**tables, "log": change(tables["log"])})


def test_propensities_count_the_same_if_each_impression_is_logged_as_a_request():
    shop = Shop(World(explores=True), 3000, seed=0)
    tables = shop.tables()
    apart = tables | {"log": tables["log"].assign(request_id=range(len(tables["log"])))}
    whole, single = (rf.compare(**one, fair=FAIR).rows[1].clicks for one in (tables, apart))
    assert (single.change, single.high) == pytest.approx((whole.change, whole.high), abs=1e-6)
