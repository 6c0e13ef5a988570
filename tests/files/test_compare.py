from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.cli.main import main
from recbole_fair.core.notes import Notes
from recbole_fair.files.reading.columns import USUAL
from recbole_fair.files.reading.source import Source
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.scored import read_scores
from recbole_fair.files.systems.settings import table_settings

RNG = np.random.default_rng(0)
SCORES, GROUPS = RNG.normal(size=(60, 30)), (np.arange(30) % 3 == 0).astype(int)
PART = RNG.choice(["history", "validation", "held_out", ""], SCORES.shape, p=[0.15, 0.1, 0.1, 0.65])


def long(mask, **columns):
    users, items = np.nonzero(mask)
    return pd.DataFrame({"user_id": users, "item_id": items, **columns}).sample(frac=1, random_state=0)


TABLES = {
    "scores": long(np.ones_like(SCORES), score=SCORES.ravel()),
    "items": pd.DataFrame({"item_id": np.arange(30), "group": GROUPS}),
    **{name: long(name == PART) for name in ("history", "validation", "held_out")},
}
FAIR = {"rerank": ["pct", "boosting"], "cost_curve": []}


def read(keep_seen=False, **tables):
    sources = {
        name: Source(Path(name), spellings=USUAL, data=table) for name, table in (TABLES | tables).items()
    }
    inputs = Inputs(sources.pop("scores"), **sources, keep_seen=keep_seen)
    return read_scores(inputs, table_settings({}, inputs, reranks=True).fair, Notes())


def test_each_split_hides_what_was_seen_before_it():
    _, reported, validation = read()
    assert np.array_equal(np.isinf(validation.scores.matrix.toarray()), PART == "history")
    assert np.array_equal(
        np.isinf(reported.scores.matrix.toarray()), np.isin(PART, ["history", "validation"])
    )
    assert np.array_equal(validation.relevant.toarray(), PART == "validation")
    assert np.array_equal(read(keep_seen=True)[1].scores.matrix.toarray(), SCORES)


def test_the_history_of_users_without_scores_counts_and_its_times_are_known():
    history = pd.DataFrame(
        {"user_id": [0, 0, 1, 99], "item_id": [4, 4, 5, 5], "label": [1, 1, 0, 1], "time": [30, 10, 5, 20]}
    )
    known, reported, _ = read(history=history)
    assert (len(reported.users), len(known.user_ids)) == (60, 61)
    assert known.counts.sum(axis=0)[[4, 5]].tolist() == [2, 2]
    events = known.events()
    assert list(zip(events.users, events.items, events.times, strict=True)) == [
        (0, 4, 30),
        (0, 4, 10),
        (60, 5, 20),
    ]


def test_lists_and_metrics_are_those_of_the_array_interface():
    results = rf.compare(**TABLES, fair=FAIR, k=5)
    assert results.to_frame()["rerank"].tolist() == ["none", "pct", "boosting"]
    counts = (PART == "history") @ np.eye(2)[GROUPS]
    history = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    hidden = np.where(np.isin(PART, ["history", "validation"]), -np.inf, SCORES)
    for row in results.rows:
        expected = rf.rerank(hidden, GROUPS, history, [0.5, 0.5], row.rerank, k=5)
        assert results.lists(row)["item_id"].astype(int).tolist() == expected.items.ravel().tolist()
        assert row.metrics["c_kl@5"] == pytest.approx(expected.c_kl)
        hits = np.take_along_axis(PART == "held_out", expected.items, axis=1).any(axis=1)
        assert row.metrics["hit@5"] == pytest.approx(hits[(PART == "held_out").any(axis=1)].mean())


def test_held_out_items_change_no_list():
    fair = FAIR | {"rerank": ["optimal", "ufr"]}
    one, other = (
        rf.compare(**TABLES | {"held_out": long(part == PART)}, fair=fair) for part in ("held_out", "")
    )
    for row in range(3):
        pd.testing.assert_frame_equal(one.lists(row), other.lists(row))


@pytest.mark.parametrize(
    ("asked", "status", "saved"),
    [
        (["--rule=group=b>=50%"], 0, True),
        (["--rule=group=b>=50%", "--method=optimal,calibrated"], 0, True),
        (["--rule=group=b>=90%"], 3, False),
        (["--target=b>=90%"], 3, False),
        (["--method=pct"], 0, False),  # equal shares are out of reach, but nobody asked for them
    ],
)
def test_the_command_fails_and_saves_no_prices_if_no_method_meets_what_was_asked(
    tmp_path, monkeypatch, asked, status, saved
):
    monkeypatch.chdir(tmp_path)
    Path("scores.csv").write_text("user_id,item_id,score\nann,x,0.9\nann,y,0.8\nbo,x,0.9\nbo,z,0.1\n")
    Path("items.csv").write_text("item_id,group\nx,a\ny,b\nz,a\nw,c\n")
    Path("history.csv").write_text("user_id,item_id\nann,w\nbo,w\n")
    files = [f"--{name}={name}.csv" for name in ("scores", "items", "history")]
    assert main(["compare", *files, "--k=1", "--fair.cost_curve=[]", "--save-for-serving", *asked]) == status
    assert any(row.prices for row in rf.Results.load("fair_output").rows) is saved
    if status:  # without a wish for prices, a miss is a finding like any other
        assert main(["compare", *files, "--k=1", "--fair.cost_curve=[]", *asked]) == 0


def test_the_command_gives_the_same_results_and_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in TABLES.items():
        table.to_parquet(f"{name}.parquet")
    files = [f"--{name.replace('_', '-')}={name}.parquet" for name in TABLES]
    assert (
        main(["compare", *files, "--method=pct", "--method=boosting", "--fair.cost_curve=[]", "--output=o"])
        == 0
    )
    assert [row.metrics for row in rf.Results.load("o").rows] == [
        row.metrics for row in rf.compare(**TABLES, fair=FAIR).rows
    ]
    assert Path("o/report.html").exists()


def test_a_rule_alone_brings_the_reranker_that_meets_it():
    rule = {"field": "group", "contains": 1, "min": 0.6}
    rows = rf.compare(TABLES["scores"], TABLES["items"], fair={"rules": [rule], "cost_curve": []}).rows
    assert [(row.rerank, row.target, row.rules[0].met) for row in rows] == [
        ("none", "", False),
        ("optimal", "", True),
    ]


def test_every_reading_flag_has_an_argument_with_the_same_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.csv").write_text("u;a;0,9\nu;b;0,8\nv;a;0,9\nv;b;0,1\nv;x;5\n")
    Path("i.csv").write_text("sku,kind\na,low\nb,hé\n", encoding="cp1252")
    Path("h.csv").write_text("user_id,item_id\nu,a/b\n")
    flags = (
        "--scores=s.csv --items=i.csv --held-out=h.csv --names=user_id,item_id,score --decimal-comma --k=1"
    )
    flags += " --items-columns=item_id=sku --items-encoding=cp1252 --held-out-list-separator=/ --padding=x"
    assert main(f"compare {flags} --group-column=kind --rule=kind=hé>=50% --output=o".split()) == 0
    results = rf.compare(
        "s.csv",
        "i.csv",
        held_out="h.csv",
        names=["user_id", "item_id", "score"],
        decimal_comma=True,
        k=1,
        columns={"items": {"item_id": "sku"}},
        encoding={"items": "cp1252"},
        list_separator={"held_out": "/"},
        padding="x",
        group_column="kind",
        fair={"rules": ["kind=hé>=50%"]},
    )
    assert results.lists()["item_id"].tolist() == ["b", "a"]
    assert [row.metrics for row in results.rows] == [row.metrics for row in rf.Results.load("o").rows]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keep_sen": True}, "Did you mean 'keep_seen'"),
        ({"columns": {"item": "sku"}}, "Did you mean 'item_id'"),
        ({"encoding": {"item": "cp1252"}}, "Did you mean 'items'"),
        ({"names": {"users": ["a"]}}, "in Python, users="),
        ({"group_column": "a", "fair": {"item_groups": {"field": "b"}}}, "Keep one"),
        ({"fair": {"target": "demand"}}, "in Python, history="),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(rf.InputError, match=message):
        rf.compare(TABLES["scores"], TABLES["items"], **arguments)
