"""Audits of logs as they are: with times, surfaces, guests and clicks."""

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.cli.main import main
from recbole_fair.errors import InputError
from recbole_fair.results.tallies import StoredTallies
from tests.files.logs import ITEMS, USERS, make_log, shares, with_exposure

LOG = make_log()
ROWS = with_exposure(LOG)
INDIE = {"field": "maker", "contains": "indie", "min": 0.2}
FAIR = {"item_groups": {"field": "maker"}, "rules": [INDIE, "brand<=16%"]}


def audit(log=LOG, **options):
    return rf.audit(log, ITEMS, **{"fair": FAIR} | options)


@pytest.fixture(scope="module")
def sliced():
    fair = FAIR | {"user_groups": {"field": "country"}}
    return audit(users=USERS, fair=fair, by=["day", "surface"])


def test_each_slice_has_each_rules_value_and_verdict(sliced):
    found = sliced.slices()
    assert list(found.columns[:7]) == ["day", "surface", "rule", "value", "low", "high", "met"]
    assert len(found) == 9 * 2 * 2 and found["value"].between(found["low"], found["high"]).all()
    found = found.set_index(["day", "surface", "rule"])
    for (day, surface), rows in ROWS.groupby(["day", "surface"]):
        indie, brands = (
            found.loc[day, surface, "maker = indie ≥ 20%"],
            found.loc[day, surface, "each brand ≤ 16%"],
        )
        share, by_brand = shares(rows, "maker")["indie"], shares(rows, "brand").sort_values(ascending=False)
        assert (indie["value"], indie["met"]) == (pytest.approx(share), share >= 0.2)
        assert (brands["value"], brands["worst_group"]) == (pytest.approx(by_brand.max()), by_brand.index[0])
        assert set(brands["missed_by"].split(", ")) - {""} == set(by_brand.index[by_brand > 0.16])
        assert indie["lists"] == rows["request_id"].nunique()
        assert indie["clicks@6"] == pytest.approx(rows["click"].sum() / indie["lists"])


def test_slices_change_no_figure_of_the_whole_log(sliced):
    whole = audit()
    assert whole.rows[0].rules == sliced.rows[0].rules
    assert whole.slices()["value"].tolist() == pytest.approx([rule.value for rule in whole.rows[0].rules])


def test_clicks_are_per_list_by_rank_item_group_and_user_group(sliced):
    assert sliced.rows[0].metrics["clicks@6"] == pytest.approx(LOG["click"].sum() / 600)
    countries = ROWS["country"].fillna("(unlabelled)").mask(ROWS["user_id"].isna(), "(guests)")
    found = sliced.clicks().set_index(["grouping", "group"])
    for grouping, groups in {
        "rank": ROWS["rank"].astype(str),
        "brand": ROWS["brand"],
        "country": countries,
    }.items():
        assert len(found.loc[grouping]) == groups.nunique()
        for group, rows in ROWS.groupby(groups):
            n_lists = rows["request_id"].nunique() if grouping == "country" else 600
            expected = [
                rows["click"].sum() / n_lists,
                rows["click"].sum() / LOG["click"].sum(),
                rows["exposure"].sum() / 600,
            ]
            assert found.loc[
                (grouping, group), ["per_list", "click_share", "exposure_share"]
            ].tolist() == pytest.approx(expected)


def test_a_user_who_got_no_list_is_no_list_without_a_click():
    held_out = pd.concat([LOG.dropna()[:40], pd.DataFrame({"user_id": [5000], "item_id": [1]})])
    results = audit(held_out=held_out[["user_id", "item_id"]])
    assert results.rows[0].metrics["clicks@6"] == pytest.approx(LOG["click"].sum() / 600)
    assert results.log.whole.lists == 600


def test_where_keeps_the_rows_that_meet_every_condition():
    results = audit(users=USERS, where={"country": ["DE", "FR"], "surface": "home", "month": "2024-02"})
    rows = ROWS.query("country in ['DE', 'FR'] and surface == 'home' and day >= '2024-02'")
    assert results.rows[0].rules[0].value == pytest.approx(shares(rows, "maker")["indie"])
    with pytest.raises(InputError, match=r"no row has 'de' as its country\. Did you mean 'DE'"):
        audit(users=USERS, where={"country": "de"})
    with pytest.raises(InputError, match=r"no column 'surfce'.*Did you mean 'surface'"):
        audit(by="surfce")


NEW_YEAR = pd.to_datetime(["2023-12-31 23:59:59", "2024-01-01 00:00:00", "2024-01-07 12:00:00"])
SECONDS = NEW_YEAR.to_numpy().astype("datetime64[s]").astype(np.int64)
TIMES = {
    "typed": NEW_YEAR,
    "typed in another zone": NEW_YEAR.tz_localize("UTC").tz_convert("Asia/Tokyo"),
    "text": NEW_YEAR.astype(str),
    "text with offsets": ["2024-01-01T08:59:59+09:00", "2023-12-31T19:00:00.5-05:00", "2024-01-07T12:00:00Z"],
    "text from BigQuery": NEW_YEAR.astype(str) + " UTC",
    "dates": NEW_YEAR.date,
    "digits": [20231231, 20240101, 20240107],
    "seconds": SECONDS + 0.25,
    "milliseconds": SECONDS * 10**3,
    "nanoseconds": SECONDS * 10**9,
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("written", TIMES)
def test_days_weeks_and_months_come_from_any_time_column(written, stream):
    log = pd.DataFrame({"request_id": [1, 2, 3], "item_id": 0, "rank": 1, "timestamp": TIMES[written]})
    found = audit(log, by="day,week,month", stream=stream, fair={"rules": [INDIE]}).slices()
    assert found[["day", "week", "month"]].to_numpy().tolist() == [
        ["2023-12-31", "2023-12-25", "2023-12"],
        ["2024-01-01", "2024-01-01", "2024-01"],
        ["2024-01-07", "2024-01-01", "2024-01"],
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_a_logs_own_days_come_before_those_of_its_times(stream):
    local = (LOG["timestamp"] + pd.Timedelta(hours=9)).dt.floor("D")
    found = audit(LOG.assign(day=local), by="day", stream=stream).slices()
    expected = LOG.groupby(local.astype(str))["request_id"].nunique()
    assert found.groupby("day")["lists"].first().to_dict() == expected.to_dict()


@pytest.mark.parametrize("stream", [False, True])
def test_weeks_follow_a_logs_own_days_in_their_zone(stream):
    days = NEW_YEAR.normalize().tz_localize("Europe/Berlin")
    log = pd.DataFrame({"request_id": [1, 2, 3], "item_id": 0, "rank": 1, "day": days})
    found = audit(log, by="week", stream=stream, fair={"rules": [INDIE]}).slices()
    assert found[["week", "lists"]].to_numpy().tolist() == [["2023-12-25", 1], ["2024-01-01", 2]]


@pytest.mark.parametrize("written", ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_the_digits_of_a_date_and_a_time_are_no_unix_time(written):
    times = NEW_YEAR.strftime(written).astype("int64")
    log = pd.DataFrame({"request_id": [1, 2, 3], "item_id": 0, "rank": 1, "timestamp": times})
    with pytest.raises(InputError, match="which is no Unix time"):
        audit(log, by="day")


@pytest.mark.parametrize("stream", [False, True])
def test_a_wanted_value_that_no_row_has_is_named(stream):
    notes = audit(where={"surface": ["home", "hom"]}, stream=stream).notes
    assert [note for note in notes if "no row has" in note] == [
        "lists: no row has 'hom' as its surface. Did you mean 'home'?"
    ]
    with pytest.raises(InputError, match="no row meets all the conditions"):
        audit(LOG.assign(copy=LOG["request_id"]), where={"request_id": 1, "copy": 2}, stream=stream)
    with pytest.raises(InputError, match="at least one value"):
        audit(where={"surface": []}, stream=stream)


def test_slices_can_be_selected_by_their_verdicts_though_one_shows_nothing():
    found = audit(
        LOG.assign(item_id=LOG["item_id"].where(LOG["surface"] != "home", -1)), by="surface"
    ).slices()
    assert found["met"].isna().tolist() == (found["surface"] == "home").tolist()
    assert len(found[found["met"]]) + len(found[~found["met"]]) == len(found) - 1
    assert "home" not in found.query("beyond_noise")["surface"].tolist()


def test_a_time_may_also_tell_a_users_requests_apart():
    log = LOG.dropna()
    by_time = audit(log.drop(columns="request_id"), by="day", columns={"request_id": "timestamp"})
    pd.testing.assert_frame_equal(by_time.slices(), audit(log, by="day").slices())


def test_a_log_needs_no_users_but_a_column_that_may_name_them_is_not_passed_over():
    guests = audit(LOG.drop(columns="user_id"))
    assert guests.rows[0].rules[0].value == pytest.approx(shares(ROWS, "maker")["indie"])
    renamed = LOG.rename(columns={"user_id": "customerId"})
    with pytest.raises(InputError, match="user_id=customerId"):
        audit(renamed)
    assert audit(renamed, columns={"user_id": "none"}).log == guests.log
    with pytest.raises(InputError, match="name the column that tells them apart"):
        audit(LOG[["item_id", "rank"]])
    with pytest.raises(InputError, match="nothing else says which list"):
        audit(LOG.drop(columns="request_id"))


def test_single_impressions_without_ids_count_by_their_ranks():
    log = LOG.sample(frac=1, random_state=0)[["timestamp", "item_id", "rank", "click"]]
    results = audit(log.rename(columns={"rank": "position"}))
    rows = ROWS.assign(exposure=1 / np.log2(ROWS["rank"] + 1))
    assert results.rows[0].rules[0].value == pytest.approx(shares(rows, "maker")["indie"])
    assert results.rows[0].metrics["clicks@6"] == pytest.approx(LOG["click"].mean())


def test_repeating_each_users_requests_narrows_no_interval():
    log = LOG.dropna()
    repeated = pd.concat(log.assign(request_id=log["request_id"] + 1000 * copy) for copy in range(10))
    once, tenfold = (audit(one).slices()[["value", "low", "high"]] for one in (log, repeated))
    pd.testing.assert_frame_equal(once, tenfold)


def test_the_stored_tallies_give_the_rules_values_again(tmp_path):
    results = audit(output=tmp_path)
    tallies = StoredTallies.load(tmp_path / results.rows[0].tallies)
    values, left_out = tallies.values(tallies.rules[1])
    assert values == pytest.approx(shares(ROWS, "brand").to_numpy())
    worst = left_out[:, values.argmax()]
    assert worst == pytest.approx(results.rows[0].resampled["rule: each brand ≤ 16%"])


def test_a_bad_day_is_shown_and_only_a_rule_with_by_is_gated_on_it(tmp_path, capsys):
    log = make_log(4000).drop(columns="user_id")
    log.loc[(log["timestamp"].dt.day == 30) & (log["item_id"] % 8 == 0), "item_id"] += 1
    log.to_csv(tmp_path / "log.csv", index=False)
    ITEMS.to_csv(tmp_path / "items.csv", index=False)
    command = [
        "audit",
        f"--lists={tmp_path}/log.csv",
        f"--items={tmp_path}/items.csv",
        f"--output={tmp_path}/o",
    ]

    assert main([*command, "--rule=maker=indie>=20%", "--by=day", "--where=surface=home,search"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "The rule is met overall, but not in 1 of 9 days." in said
    assert "holds overall, but is MISSED beyond the noise in 1 of 9 days. It is 2024-01-30" in said
    assert "“maker = indie ≥ 20%”, by day" in (tmp_path / "o" / "report.html").read_text(encoding="utf-8")
    assert pd.read_csv(tmp_path / "o" / "slices.csv").query("beyond_noise")["day"].tolist() == ["2024-01-30"]

    assert main([*command, "--rule=maker=indie>=20% by day"]) == 3
    (rule,) = rf.Results.load(tmp_path / "o").rows[0].rules
    assert (rule.segment, rule.segments_missed) == ("2024-01-30", 1)


def test_an_item_in_several_groups_counts_for_each_under_a_rule_and_is_divided_in_the_main_grouping():
    results = audit(
        fair={"item_groups": {"field": "tags"}, "rules": ["maker<=90%", "tags<=40%"]}, by="surface"
    )
    tagged = ROWS.assign(part=1 / ROWS["tags"].str.len().clip(lower=1)).explode("tags")
    in_full = tagged.query("tags == 't2'").groupby("surface")["exposure"].sum()
    found = results.slices().query("rule == 'each tags ≤ 40%'")["value"]
    assert found.tolist() == pytest.approx((in_full / ROWS.groupby("surface")["exposure"].sum()).tolist())
    divided = (tagged["click"] * tagged["part"]).groupby(tagged["tags"]).sum()
    assert results.clicks().set_index("group").loc[divided.index, "clicks"].tolist() == pytest.approx(
        divided.tolist()
    )
