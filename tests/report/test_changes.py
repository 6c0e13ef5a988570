"""`report A B` on real audits and comparisons."""

import json
import shutil
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.cli.report import main
from recbole_fair.report.blocks import gather
from recbole_fair.report.findings.changes import what_changed
from recbole_fair.report.two_runs import compare_runs, match_blocks
from recbole_fair.results import Results

N_ITEMS = 120
ITEMS = pd.DataFrame({"item_id": range(N_ITEMS)}).assign(
    brand=lambda items: "b" + (items.item_id % 20).astype(str),
    maker=lambda items: np.where(items.item_id < 30, "indie", "major"),
)


def week(seed, n_users=600, indie=0.0, first_user=0):
    """Three visits of each user, who keeps a taste of their own from week to week."""
    users = np.repeat(np.arange(first_user, first_user + n_users), 3)
    taste, random = np.random.default_rng(0).normal(size=(4000, N_ITEMS))[users], np.random.default_rng(seed)
    scores = taste + random.normal(size=taste.shape) + indie * (ITEMS.maker == "indie").to_numpy()
    requests, ranks = np.indices((len(users), 5)).reshape(2, -1)
    log = {"request_id": requests, "user_id": users[requests], "rank": ranks + 1}
    return pd.DataFrame(log).assign(
        item_id=np.argsort(-scores)[:, :5].ravel(), click=1 * (random.random(len(ranks)) < 0.1)
    )


def audit(folder, log, rules):
    """The results, stored in `folder` with their files but without a report."""
    results = rf.audit(log, ITEMS, group_column="brand", fair={"rules": rules})
    shutil.copytree(results._folder, folder)
    results.save(folder / "results.json")
    return folder


def changes(*folders):
    pairs = match_blocks(*(gather(Results.load(folder)) for folder in folders))
    ((blocks, matches, moves),) = compare_runs(pairs, folders)
    return matches, moves, " ".join(what_changed(blocks[1], matches, moves))


RULES = ["maker=indie>=22%", "brand<=9%", "brand<=1 per list"]


def test_a_real_change_is_found_and_opens_the_page(tmp_path, capsys):
    a, b = audit(tmp_path / "a", week(1), RULES), audit(tmp_path / "b", week(2, indie=-0.3), RULES)
    (match,), (moves,), _ = changes(a, b)
    indie, brand, per_list = match.rules
    assert indie.test.sign == -1 and indie.test.mean == pytest.approx(indie.values[1] - indie.values[0])
    assert brand.test is not None and per_list.values == tuple(one.value for one in per_list.verdicts)
    assert len(moves.tests) == 10 and all(moves.tests.values())
    main([str(a), str(b), "--output", str(tmp_path)])
    assert "“maker = indie ≥ 22%” was met in A, and is MISSED in B" in " ".join(
        capsys.readouterr().out.split()
    )


def test_the_margin_is_that_of_a_paired_test_over_users(tmp_path):
    logs = week(1, 2000), week(2, 2000)
    (match,), _, _ = changes(
        *(audit(tmp_path / name, log, RULES[:1]) for name, log in zip("ab", logs, strict=True))
    )
    weights = 1 / np.log2(np.arange(2, 7))
    before, after = (((log.item_id < 30).to_numpy().reshape(-1, 3, 5) @ weights).mean(axis=1) for log in logs)
    moved = (after - before) / weights.sum()
    assert match.rules[0].test.mean == pytest.approx(moved.mean())
    assert match.rules[0].test.margin == pytest.approx(2 * moved.std() / 2000**0.5, rel=0.3)


@pytest.mark.parametrize("rule", [*RULES, "coverage(brand)>=50%"])
def test_each_run_is_checked_against_the_rules_of_the_other(tmp_path, rule):
    log = week(1, 100, indie=-1)
    a, b = audit(tmp_path / "a", log, []), audit(tmp_path / "b", week(2, 100), [rule])
    (expected,) = Results.load(audit(tmp_path / "c", log, [rule])).rows[0].rules
    (found,) = changes(a, b)[0][0].rules
    assert found.asked == (False, True)
    assert (found.verdicts[0].met, found.verdicts[0].value) == (expected.met, pytest.approx(expected.value))


def test_noise_and_a_longer_log_are_no_change(tmp_path):
    sizes = [(150, 0), (150, 0), (150, 100), (900, 1000), (40, 2000), (300, 3000)]
    folders = [
        audit(
            tmp_path / str(seed), week(seed + 1, n_users, first_user=first), [*RULES, "coverage(brand)>=90%"]
        )
        for seed, (n_users, first) in enumerate(sizes)
    ]
    for a, b in pairwise(folders):
        assert changes(a, b)[2].startswith("Nothing that was tested changed")


def test_a_rare_group_that_a_short_log_lacks_by_chance_is_no_change(tmp_path):
    def stored(name, n_lists, n_indie):
        log = pd.DataFrame({"user_id": range(n_lists), "item_id": 50, "rank": 1})
        log.loc[: n_indie - 1, "item_id"] = 0
        return audit(tmp_path / name, log, ["maker=indie>=0.2%"])

    month = stored("month", 15_000, 45)
    (match,), (moves,), _ = changes(month, stored("day", 600, 0))  # 1.8 are expected, and none in 1 of 6 days
    assert match.rules[0].test.p > 0.1 and not any(test.sign for test in moves.tests.values() if test)
    (match,), _, _ = changes(month, stored("fortnight", 7500, 0))
    assert match.rules[0].test.sign == -1


def as_format_2(folder):
    """Remove what results of format 2 lack."""
    stored = json.loads((folder / "results.json").read_text())
    stored = {**stored, "format": 2, "smaller_is_better": []}
    del stored["log"]
    for row in stored["rows"]:
        del row["tallies"], row["resampled"], row["target_rule"]
    (folder / "results.json").write_text(json.dumps(stored))
    return folder


def test_older_results_are_tested_by_their_lists(tmp_path):
    a, b = audit(tmp_path / "a", week(1), RULES[:1]), audit(tmp_path / "b", week(2, indie=-0.3), RULES[:1])
    (match,), (moves,), _ = changes(a, b)
    (older,), (older_moves,), _ = changes(as_format_2(a), b)
    assert older.rules[0].test.margin == pytest.approx(match.rules[0].test.margin)
    assert [test.p for test in older_moves.tests.values()] == pytest.approx(
        [t.p for t in moves.tests.values()]
    )
    assert "was met in A, and is MISSED in B" in (told := changes(a, as_format_2(b))[2])
    assert "which cannot be tested" in told


def test_an_older_rule_on_the_main_groups_is_tested_too(tmp_path):
    a, b = audit(tmp_path / "a", week(1, 200), RULES[1:2]), audit(tmp_path / "b", week(2, 200), [])
    (expected,) = changes(a, b)[0][0].rules
    (found,) = changes(as_format_2(a), as_format_2(b))[0][0].rules
    assert found.verdicts[1].value == pytest.approx(expected.verdicts[1].value)
    assert found.test.margin == pytest.approx(expected.test.margin)


def test_two_comparisons_are_checked_against_each_others_rules(tmp_path):
    scores = week(1, 200).drop_duplicates(["user_id", "item_id"]).eval("score = -rank - request_id % 3 / 4")
    for name, rule in ("a", "maker=indie>=30%"), ("b", "maker=indie<=20%"):
        table = scores[["user_id", "item_id", "score"]]
        rf.compare(table, ITEMS, group_column="brand", fair={"rules": [rule]}, k=3, output=tmp_path / name)
    _, reranked = changes(tmp_path / "a", tmp_path / "b")[0]
    assert [[one.met for one in rule.verdicts] for rule in reranked.rules] == [[True, False], [False, True]]
    assert all(rule.test.sign == -1 for rule in reranked.rules)
