"""A streamed audit gives the figures of one in memory, however the log is stored and ordered."""

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.cli.main import main
from recbole_fair.errors import InputError
from recbole_fair.files.reading import text, typed
from recbole_fair.files.systems import log_blocks
from recbole_fair.serving import shuffling
from tests.files.logs import ITEMS, USERS, assert_same_figures, make_log
from tests.spark import local_spark

LOG = make_log()
FAIR = {
    "item_groups": {"field": "maker"},
    "target": "avg_equal",
    "user_groups": {"field": "country"},
    "rules": [
        "brand<=16%",
        "tags<=40%",
        "coverage(brand)>=90%",
        {"field": "brand", "per_list": {"max": 2}},
        {"field": "maker", "contains": "indie", "min": 0.24, "by": "country"},
    ],
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Blocks end within lists, and whatever can spill to disk does."""
    monkeypatch.setattr(typed, "BATCH_VALUES", 397)
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 20_000)
    monkeypatch.setattr(log_blocks, "KEYS_IN_MEMORY", 250)
    monkeypatch.setattr(log_blocks, "_ENDS_HELD", 2)
    monkeypatch.setattr(log_blocks, "_FILE_BITS", 2)
    monkeypatch.setattr(shuffling, "ROWS_IN_MEMORY", 2000)
    monkeypatch.setattr(shuffling, "BITS", 2)


def audit(log, **options):
    return rf.audit(log, ITEMS, **{"users": USERS, "fair": FAIR, "by": ["week", "surface"]} | options)


@pytest.fixture(scope="module")
def in_memory():
    return audit(LOG)


def as_folder(log, folder):
    for surface, rows in log.groupby("surface"):
        (folder / f"surface={surface}").mkdir()
        rows.drop(columns="surface").to_parquet(folder / f"surface={surface}" / "part.parquet")
    return folder


def as_csv(log, folder):
    log.to_csv(folder / "log.csv", index=False)
    return folder / "log.csv"


def as_text_in_parquet(log, folder):
    log.astype("string").to_parquet(folder / "log.parquet")
    return folder / "log.parquet"


FORMS = {
    "a frame": lambda log, _: log,
    "a folder": as_folder,
    "CSV": as_csv,
    "text in Parquet": as_text_in_parquet,
    "shuffled": lambda log, _: log.sample(frac=1, random_state=0),
    "rank by rank": lambda log, _: log.sort_values(["rank", "request_id"]),
    "upside down": lambda log, _: log[::-1],
    "one row far from its list": lambda log, _: pd.concat([log[:500], log[501:], log[500:501]]),
    "a list in each row": lambda log, _: log.groupby("request_id", as_index=False).agg(
        {"user_id": "first", "timestamp": "first", "surface": "first", "item_id": list, "click": list}
    ),
    "ordered by score": lambda log, _: (
        log.assign(score=-log["rank"]).drop(columns="rank").sort_values(["request_id", "item_id"])
    ),
    "categories": lambda log, _: log.astype(dict.fromkeys(["user_id", "item_id", "surface"], "category")),
    "ranks from 0": lambda log, _: log.assign(rank=log["rank"] - 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_stream_gives_the_figures_of_an_audit_in_memory(form, in_memory, tmp_path):
    streamed = audit(FORMS[form](LOG, tmp_path), stream=True)
    assert streamed.log.streamed and not in_memory.log.streamed
    assert {"clicks@6", "e_m@6", "cov_m@6"} <= streamed.rows[0].metrics.keys()
    assert_same_figures(streamed, in_memory)


def with_late_surprises(log):
    """Only the last rows show that ranks count from 0, and have padding and an unknown item."""
    last = log[log["request_id"] == log["request_id"].max()].iloc[[0, 0, 0]]
    return pd.concat([log, last.assign(request_id=-5, rank=[0, 2, 6], item_id=[777, -1, 3])])


SIGNED_IN = LOG[LOG["user_id"] < 90]
CASES = {
    "late surprises": (with_late_surprises(LOG), {}),
    "a cut-off and a filter": (LOG, {"k": 3, "where": {"country": ["DE", "FR"], "month": "2024-02"}}),
    "each list's own top": (LOG.assign(rank=LOG["rank"] + LOG["request_id"] % 7), {"first_rank": "each"}),
    "single impressions": (LOG.assign(request_id=np.arange(len(LOG))), {}),
    "no request": (
        SIGNED_IN[SIGNED_IN["request_id"].isin(SIGNED_IN.groupby("user_id")["request_id"].min())].drop(
            columns="request_id"
        ),
        {},
    ),
    "traffic and two targets": (
        SIGNED_IN,
        {"fair": FAIR | {"traffic": "visits", "target": ["equal", "avg_equal"]}},
    ),
    "a history": (LOG, {"history": SIGNED_IN[::3], "fair": {"rules": ["tail>=70%"]}}),
    "no ids": (
        LOG.sample(frac=1, random_state=0).drop(columns=["user_id", "request_id"]),
        {"users": None, "fair": {"rules": ["brand<=16%"]}},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_stream_reads_a_log_as_memory_does(case):
    log, options = CASES[case]
    assert_same_figures(audit(log, stream=True, **options), audit(log, **options))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: pd.concat([log, log[5:6]]), "Keep one row for each rank"),
        (lambda log: log.assign(rank=log["rank"].mask(log.index == 900, 1.5)), "row 901: 'rank' holds 1.5"),
        (
            lambda log: log.assign(click=log["click"].mask(log.index == 900, -1)),
            "row 901: 'click' holds '-1'",
        ),
        (
            lambda log: log.assign(item_id=log["item_id"].mask(log.index == 900)),
            "row 901: 'item_id' is empty",
        ),
        (lambda log: log.assign(surface=log["rank"]), "'surface' differs between the rows of one list"),
        (lambda log: log.assign(timestamp="31/01/2024"), "holds '31/01/2024'"),
        (lambda log: log.assign(rank=log["rank"] - log["request_id"] % 2), "count their ranks from 1, and"),
        (lambda log: log.assign(item_id=log["item_id"].map("0{}".format)), "ids mostly fail to match"),
        (lambda log: log.assign(rank=log["rank"] * 500), "the limit is 1,000"),
        (lambda log: log.assign(timestamp=45321.5), "holds 45321.5, which is no Unix time"),
        (lambda log: log[:0], "no rows"),
    ],
)
def test_a_faulty_log_is_refused_either_way(change, message, stream):
    with pytest.raises(InputError, match=message):
        audit(change(LOG), stream=stream)


def test_a_log_beyond_the_limit_on_rows_is_streamed_unless_its_lists_are_needed(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("RECBOLE_FAIR_MAX_ROWS", "1000")
    ITEMS.to_csv(tmp_path / "items.csv", index=False)
    files = [
        f"--lists={as_csv(LOG, tmp_path)}",
        f"--items={tmp_path / 'items.csv'}",
        f"--output={tmp_path / 'o'}",
    ]
    assert main(["audit", *files, "--rule=brand<=10%", "--by=day"]) == 3
    results = rf.Results.load(tmp_path / "o")
    assert results.log.streamed and results.log.whole.lists == 600
    assert "not measured: NDKL" in capsys.readouterr().out
    assert "b3" in (tmp_path / "o" / "report.html").read_text()
    with pytest.raises(InputError, match="its lists were not kept"):
        results.lists()
    with pytest.raises(InputError, match=r"more than 1,000 rows.*Without the metric NDKL it is streamed"):
        audit(tmp_path / "log.csv", metrics=["NDKL"])


@pytest.mark.slow
def test_spark_gives_the_same_figures(in_memory, tmp_path):
    shuffled = LOG.sample(frac=1, random_state=0).assign(**{"page.url": "unread"})
    shuffled.to_parquet(tmp_path / "log.parquet", coerce_timestamps="us", index=False)
    with local_spark(tmp_path, n_partitions=3) as spark:
        frame = spark.read.parquet(str(tmp_path / "log.parquet"))
        assert_same_figures(audit(frame), in_memory)
        with pytest.raises(InputError, match=r"no row has 'hom' as its surface. Did you mean 'home'"):
            audit(frame, where={"surface": "hom"})
