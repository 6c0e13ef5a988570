import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import recbole_fair as rf
from recbole_fair.cli.rerank import main
from recbole_fair.files.writing.recommendations import read_lists
from recbole_fair.serving import shuffling
from tests.rescoring import shop as ring
from tests.serving import shop
from tests.serving.test_prices import RELEASED
from tests.serving.traffic import BRANDS, GROUPS, N_ITEMS, requests
from tests.spark import local_spark

N_USERS = 400
RULES = ["--target=indie>=30%", "--rule=brand<=6%", "--rule=tail>=80%", "--max-c-kl=least"]


def long_form(matrix, name):
    users, items = np.indices(matrix.shape).reshape(2, -1)
    return pd.DataFrame({"user_id": [f"u{user}" for user in users], "item_id": items, name: matrix.ravel()})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Tables with their rows in no order, and the prices and lists of a fit on all of them."""
    folder = tmp_path_factory.mktemp("tables")
    long_form(requests(0, N_USERS)[0], "score").sample(frac=1, random_state=0).to_parquet(
        folder / "scores.parquet"
    )
    seen = long_form(np.random.default_rng(0).random((N_USERS, N_ITEMS)) < 0.08 - 0.05 * GROUPS, "seen")
    seen[seen.seen].sample(frac=1, random_state=0).to_parquet(folder / "history.parquet")
    items = {"item_id": range(N_ITEMS), "group": np.where(GROUPS, "indie", "major"), "brand": BRANDS}
    pd.DataFrame(items).to_csv(folder / "items.csv", index=False)
    files = [f"--{name.partition('.')[0]}={folder / name}" for name in os.listdir(folder)]  # noqa: PTH208
    assert (
        main([*files, *RULES, f"--output={folder / 'fit.csv'}", f"--save-prices={folder / 'prices.json'}"])
        == 0
    )
    return folder


@pytest.fixture
def run(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*flags, **files):
        usual = {"scores": "scores.parquet", "history": "history.parquet", "prices": "prices.json"}
        files = {name: folder / file for name, file in usual.items()} | files
        status = main(
            [*(f"--{name}={file}" for name, file in files.items() if file), "--output=lists.csv", *flags]
        )
        return status, in_order(read_lists(Path("lists.csv")))

    return run


def in_order(lists):
    return lists.astype({"rank": int}).sort_values(["user_id", "rank"], ignore_index=True)


def tables(folder):
    return [pd.read_parquet(folder / f"{name}.parquet") for name in ("scores", "history")]


def from_batches(scores, history, prices, **options):
    batches = [batch for part in (scores, history) for batch in pa.table(part).to_batches(999)]
    return in_order(pa.Table.from_batches(rf.rerank_batches(batches, prices, **options)).to_pandas())


def test_streamed_lists_are_those_of_the_fit_and_of_single_requests(folder, run):
    lists, prices, (scores, history) = (
        run("--no-adapt")[1],
        rf.Prices.load(folder / "prices.json"),
        tables(folder),
    )
    assert (lists == in_order(read_lists(folder / "fit.csv"))).all(axis=1).mean() > 0.8  # near ties
    table = prices.groups_of(range(N_ITEMS))
    for user in ("u0", "u7", "u399"):
        own = scores[scores.user_id == user].sort_values("item_id").score.to_numpy()
        seen = history.item_id[history.user_id == user].to_numpy()
        own[seen] = -np.inf
        positions = prices.rerank(own, table, np.bincount(table[seen, 0], minlength=2) / len(seen), user)
        assert lists.item_id[lists.user_id == user].tolist() == list(map(str, positions))


def test_neither_the_order_of_rows_nor_the_memory_changes_a_list(folder, run, monkeypatch):
    expected, (scores, history) = run()[1], tables(folder)
    Path("parts").mkdir()
    for part in range(3):
        scores[::-1][part::3].to_parquet(f"parts/{part}.parquet")
    monkeypatch.setattr(shuffling, "ROWS_IN_MEMORY", 5000)
    monkeypatch.setattr(shuffling, "BITS", 2)
    assert run(scores="parts")[1].equals(expected)
    assert sorted(path.name for path in Path().iterdir()) == ["lists.csv", "parts"]
    assert from_batches(scores, history, rf.Prices.load(folder / "prices.json")).equals(expected)
    scores.groupby("user_id").agg(list).to_parquet("nested.parquet")
    assert run(scores="nested.parquet", items=folder / "items.csv")[1].equals(expected)
    monkeypatch.setattr(shuffling, "ROWS_IN_MEMORY", 100)
    with pytest.raises(rf.InputError, match="has more than 100 rows"):
        run()


def test_rows_go_on_after_some_that_give_no_request(folder, run, monkeypatch):
    scores, history = tables(folder)
    scores = scores[scores.user_id.isin(["u1", "u2", "u3"])]
    Path("parts").mkdir()
    scores.assign(item_id=-1).to_parquet("parts/0.parquet")  # nothing but padding
    scores.to_parquet("parts/1.parquet")
    monkeypatch.setattr(shuffling, "ROWS_IN_MEMORY", 1000)  # most of the files then hold only history
    lists = run(scores="parts")[1]
    assert len(lists) == 30 and lists.equals(
        from_batches(scores, history, rf.Prices.load(folder / "prices.json"))
    )


def test_a_rule_that_fixed_prices_miss_is_met_by_default(folder, run, capsys, caplog, monkeypatch):
    scores, history = tables(folder)
    for name, table in {"scores": scores.assign(score=scores.score * 1.5), "history": history}.items():
        copies = [table.assign(user_id=table.user_id + f"-{copy}") for copy in range(10)]
        pd.concat(copies).to_parquet(f"{name}.parquet")
    files = {"scores": "scores.parquet", "history": "history.parquet"}
    status, lists = run("--no-adapt", **files)
    attention = 1 / np.log2(lists["rank"] + 1)
    share = attention[lists.group == "indie"].sum() / attention.sum()
    assert status == 3
    assert f"is MISSED: “indie” gets {share:.1%}" in capsys.readouterr().out
    status, lists = run(**files)
    assert status == 0
    given = *map(pd.read_parquet, files.values()), rf.Prices.load(folder / "prices.json")
    assert from_batches(*given).equals(lists) and "MISSED" not in caplog.text
    from_batches(*given, adapt=False)
    assert f"is MISSED: “indie” gets {share:.1%}" in caplog.text
    pd.read_parquet("scores.parquet")[::-1].to_parquet("scores.parquet")
    monkeypatch.setattr(shuffling, "ROWS_IN_MEMORY", 100_000)
    assert run("--adapt", **files)[1].equals(lists)


def test_a_miss_on_few_lists_is_not_blamed_on_the_candidates(folder, run, capsys):
    scores, _ = tables(folder)
    scores[scores.user_id.isin(scores.user_id.unique()[:3])].to_parquet("few.parquet")
    assert run(scores="few.parquet")[0] == 3
    assert "need thousands of lists" in capsys.readouterr().out


def test_prices_of_0_1_0_take_the_groups_from_the_items(run):
    Path("s.csv").write_text("user_id,item_id,score\nu,x,1\nv,x,-1e9\nu,y,3\nu,z,2\nv,y,0\nv,-1,5\n")
    Path("i.csv").write_text("item_id,kind\nx,c\ny,a\nz,a\n")
    files = {"scores": "s.csv", "history": None, "prices": RELEASED / "floor.json"}
    status, lists = run("--group-column=kind", items="i.csv", **files)
    # Group c's price is worth more than half of the range of u's scores, and less than all of it.
    assert (status, lists.item_id.tolist(), lists.group.tolist()) == (0, list("yxzy"), list("acaa"))
    with pytest.raises(rf.InputError, match=r"list no items.*--items"):
        run(**files)


@pytest.mark.parametrize(
    ("flags", "files", "message"),
    [
        (["--k=5"], {}, "--k does not go with --prices"),
        (["--fair.target=equal"], {}, "does not go with --prices"),
        ([], {"history": None}, "Give --history"),
        ([], {"history": "user_id,item_id\n0,1\n"}, "no known item for any user"),
        ([], {"scores": "user_id,item_id,score\nu0,a,2\nu0,b,2\n"}, "No item of .* is in the catalogue"),
        ([], {"scores": "user_id,item_id,score\nu0,1,inf\n"}, "line 2: the score is infinite"),
        ([], {"scores": "user_id,item_id,score\n,1,1\n"}, "line 2: the user or the item is empty"),
        (
            [],
            {"scores": "user_id,item_id,score\nu0,1,2\nu1,1,2\nu0,1,3\n"},
            "'u0' has two scores for item '1'",
        ),
        ([], {"scores": "user_id,item_id,score\n"}, "no candidate"),
        ([], {"items": "item_id,group,brand\n1,Indie,0\n"}, "none of the groups of “target”"),
        (
            [],
            {"items": "item_id,group\n1,indie\n"},
            "no column 'brand', which gives the groups of “each brand",
        ),
    ],
)
def test_mistakes_are_named_and_leave_no_output(run, flags, files, message):
    for name, text in files.items():
        Path(f"{name}.csv").write_text(text or "")
    with pytest.raises(rf.InputError, match=message):
        run(*flags, **{name: text and f"{name}.csv" for name, text in files.items()})
    assert len(list(Path().iterdir())) == len(files)


def test_bad_batches(folder, caplog):
    prices, rows = rf.Prices.load(folder / "prices.json"), {"user_id": [1], "item_id": [2]}
    for batch, message in [
        (pa.record_batch(rows), "no column 'score'"),
        (pa.record_batch(rows | {"score": [[1.0]]}), "holds lists"),
        (pa.record_batch(rows | {"score": ["high"]}), "not a number"),
        (rows, "Arrow record batches"),
    ]:
        with pytest.raises(rf.InputError, match=message):
            list(rf.rerank_batches([batch], prices))
    assert not list(rf.rerank_batches([], prices))
    assert len(list(rf.rerank_batches([pa.record_batch(rows | {"score": [1]})], prices))) == 1
    assert "no user had rows marked 'seen'" in caplog.text


def test_prices_fitted_on_distances_take_distances(run):
    items = shop.catalogue()
    distances = shop.long_scores(items, 400, 0).assign(score=lambda rows: 10 - rows.score)
    prices = shop.fit(items, *shop.RULES, "--best-score=lowest", scores=distances)
    own = distances[:60]
    expected = prices.recommend(own.item_id, own.score, key="u0")
    assert own.score[own.item_id.isin(expected)].mean() < own.score.mean() - 0.5
    prices.save("p.json")
    own.to_csv("s.csv", index=False)
    for flags in ([], ["--best-score=lowest"]):
        assert run(*flags, scores="s.csv", history=None, prices="p.json")[1].item_id.tolist() == expected


@pytest.fixture(scope="module")
def lifted():
    """Prices with a lift and a rule by sex, today's tables, and the lists that single requests get."""
    tables = {
        "scores": ring.SCORES,
        "history": ring.HISTORY,
        "validation": ring.VALIDATION,
        "users": ring.USERS,
    }
    rules = "--rule=group=small>=45% by sex", "--rule=group<=3 per list"
    with ring.brief_training():
        prices = shop.fit(
            ring.ITEMS, *rules, "--k=5", "--fair.rescore=lift", "--fair.lift.candidates=5", **tables
        )
    prices = prices.with_items(ring.ITEMS[:70])
    scores = ring.SCORES.query("user_id < 60 and item_id < 70").sort_values("item_id")
    # The latest item is one that the user did not like.
    history = pd.concat([ring.HISTORY.assign(label=1), ring.VALIDATION.assign(label=0)])
    expected = []
    for user, own in scores.groupby("user_id"):
        past = history[history.user_id == user].sort_values("timestamp").item_id.tolist()
        asked = own.item_id, own.score.where(own.item_id != past[-1], -np.inf), past[:-1], user
        ids = prices.recommend(*asked, user={"sex": ring.USERS.sex[user]})
        expected += [(str(user), rank, str(item)) for rank, item in enumerate(ids, 1)]
    return prices, {"scores": scores, "history": history, "users": ring.USERS}, sorted(expected)


def as_rows(lists):
    return list(in_order(lists)[["user_id", "rank", "item_id"]].itertuples(index=False, name=None))


def test_streams_apply_the_lift_to_the_history_in_its_order(lifted, run):
    prices, tables, expected = lifted
    offered = {(str(user), str(item)) for user, item in tables["scores"][["user_id", "item_id"]].to_numpy()}
    added = [int(item) for user, _, item in expected if (user, item) not in offered]
    assert added and max(added) < 70

    prices.save("p.json")
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    assert (
        as_rows(run("--no-adapt", prices="p.json", **{name: f"{name}.csv" for name in tables})[1]) == expected
    )
    parts = [tables["scores"], tables["history"].assign(seen=True), tables["users"]]
    batches = [batch for part in parts for batch in pa.table(part).to_batches(999)]
    assert (
        as_rows(pa.Table.from_batches(rf.rerank_batches(batches, prices, adapt=False)).to_pandas())
        == expected
    )


def test_a_history_that_marks_only_its_hits_is_read_as_in_the_fit(lifted):
    prices, tables, expected = lifted
    history = tables["history"].assign(seen=True, label=lambda rows: rows.label.where(rows.label > 0))
    parts = [tables["scores"], history, tables["users"]]
    batches = [batch for part in parts for batch in pa.table(part).to_batches(999)]
    lists = pa.Table.from_batches(rf.rerank_batches(batches, prices, adapt=False))
    assert as_rows(lists.to_pandas()) == expected


def test_prices_open_only_with_their_own_lift(lifted, tmp_path):
    lifted[0].save(tmp_path / "p.json")
    with pytest.raises(rf.InputError, match="Use `recommend`"):
        lifted[0].rerank([1], [[0, 0, 0]], None)
    with (tmp_path / "p.lift.npz").open("ab") as file:
        file.write(b" ")
    with pytest.raises(rf.InputError, match="is not the lift that these prices"):
        rf.Prices.load(tmp_path / "p.json")
    (tmp_path / "p.lift.npz").unlink()
    with pytest.raises(rf.InputError, match="which is missing"):
        rf.Prices.load(tmp_path / "p.json")


@pytest.mark.slow
def test_spark_keeps_the_rules_or_returns_the_lists_of_one_process(folder, lifted, tmp_path):
    prices = rf.Prices.load(folder / "prices.json")
    expected = from_batches(*tables(folder), prices, adapt=False)
    with local_spark(tmp_path, n_partitions=4) as spark:
        scores, history = (
            spark.read.parquet(str(folder / f"{name}.parquet")) for name in ("scores", "history")
        )
        scattered = scores.repartition(5)
        lists = rf.rerank_spark(scattered, prices, history, adapt=False)
        assert lists.rdd.getNumPartitions() == 4
        assert in_order(lists.toPandas()).equals(expected)
        items = shop.catalogue()
        shop.long_scores(items, 16_000).assign(score=lambda rows: 2 * rows.score).to_parquet(
            tmp_path / "many"
        )
        lists_of_many = rf.rerank_spark(spark.read.parquet(str(tmp_path / "many")), shop.fitted()).toPandas()
        by_user = lists_of_many.sort_values("rank").groupby("user_id").item_id.agg(list)
        assert 0.3 <= shop.shares(by_user, items, "group")["indie"] < 0.31
        with pytest.raises(Exception, match="rows lie in two partitions"):
            scattered.mapInArrow(partial(rf.rerank_batches, prices=prices), lists.schema).collect()

        prices, given, expected = lifted
        frames = {}
        for name, table in given.items():
            table.to_parquet(tmp_path / f"{name}.parquet", index=False)
            frames[name] = spark.read.parquet(str(tmp_path / f"{name}.parquet"))
        assert as_rows(rf.rerank_spark(prices=prices, adapt=False, **frames).toPandas()) == expected
