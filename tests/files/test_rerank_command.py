import csv
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from recbole_fair.cli.rerank import main
from recbole_fair.core import scores as score_sources
from recbole_fair.errors import InputError
from recbole_fair.reranking.api import rerank
from recbole_fair.serving.prices import Prices

FILES = {
    "scores": "user_id,item_id,score\nu,007,4\nu,7,3\nu,NA,2.5\nu,1e3,0\nv,7,9\nv,007,8\nv,1e3,-1\n",
    "items": "item_id,quality,grade\n007,[low],1\n7,[low],2\nNA,high,7\n1e3,high,8.5\n",
    "history": "user_id,item_id\nu,007\nv,NA\nv,NA\n",
}
FLAGS = ["--scores=scores.csv", "--items=items.csv", "--history=history.csv", "--output=lists.csv"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(flags="", status=0, **files):
        for name, text in (FILES | files).items():
            Path(f"{name}.csv").write_text(text)
        given = {flag.partition("=")[0] for flag in flags.split()}
        usual = [*FLAGS, "--group-column=quality", "--k=2", "--method=pct"]
        assert main([flag for flag in usual if flag.partition("=")[0] not in given] + flags.split()) == status
        return Path("lists.csv").read_text().splitlines()[1:]

    return run


def printed(output, metric):
    """The metric's value before and after, from the table that has it."""
    header, _, *rows = re.search(rf"^Method .*{metric}.*\n.*\n.*\n.*", output, re.MULTILINE)[0].splitlines()
    return [float(row[header.index(metric) :].split()[0]) for row in rows]


def test_a_worked_example(run, capsys):
    # Two of the four places must go to `high`. u has one; a second costs u 3, and v 9.
    flags = "--method=optimal --weighting=uniform --max-c-kl=100 --held-out=test.csv"
    lists = run(flags, test="user_id,item_id\nu,1e3\nu,gone\n")
    assert lists == ["u,1,NA,2.5,high", "u,2,1e3,0,high", "v,1,7,9,[low]", "v,2,007,8,[low]"]
    output = capsys.readouterr().out
    assert printed(output, "E_m") == [0.75, 0.5]
    assert printed(output, "COV_m") == [1, 1]
    assert printed(output, "Hit") == [0, 1]
    assert printed(output, "NDCG")[1] == pytest.approx(1 / (np.log2(3) + 1), abs=1e-4)
    assert printed(output, "MeanScore") == pytest.approx([22.5 / 4, 19.5 / 4], abs=1e-3)
    assert "“equal” is met" in output
    assert sorted(path.stem for path in Path().iterdir()) == sorted([*FILES, "test", "lists"])


def test_seen_items_stay_out_unless_kept_and_short_lists_stay_short(run):
    assert [row.split(",")[2] for row in run("--method=none --k=4")] == ["7", "NA", "1e3", "7", "007", "1e3"]
    assert run("--method=none --keep-seen")[0] == "u,1,007,4,[low]"


def test_a_missed_target_is_said(run, capsys):
    run("--target high=1,[low]=0", status=3)
    assert "is MISSED" in capsys.readouterr().out


def test_groupings(run, capsys):
    def groups(flags, **files):
        return [row.split(",")[-1] for row in run(f"--method=none {flags}", **files)[:2]]

    several = "item_id,quality\n007,a\n7,a; b\nNA,c\n1e3,c\n"
    assert groups("--group-column=grade --at-least=7") == ["other", "focus"]
    assert groups("--group-separator=;", items=several) == ["a|b", "c"]
    assert groups("--group-separator=; --contains=b", items=several) == ["focus", "other"]
    assert groups("--allow-unlabelled --split=quality=none", items=several.replace("NA,c\n", "")) == [
        "a; b",
        "(unlabelled)",
    ]
    assert groups("--contains=b", items=several.replace("a; b", "['a' 'b']")) == ["focus", "other"]
    assert "(unlabelled): 1." in capsys.readouterr().out


@pytest.fixture(scope="module")
def larger():
    rng = np.random.default_rng(0)
    scores = rng.integers(0, 30, (60, 40)) / 4  # with ties
    scores[rng.random(scores.shape) < rng.random((60, 1)) * 0.8] = -np.inf
    return scores, rng.random(scores.shape) < 0.1, (np.arange(40) % 4 == 0).astype(int)


def as_files(larger, seed):
    scores, seen, groups = larger
    rows = {
        "scores": [f"{u},{i},{scores[u, i]}" for u, i in np.argwhere(np.isfinite(scores))],
        "history": [f"{u},{i}" for u, i in np.argwhere(seen)],
        "items": [f"{i},g{group},0" for i, group in enumerate(groups)],
    }
    for lines in rows.values():
        random.Random(seed).shuffle(lines)
    return {name: "\n".join([FILES[name].split("\n")[0], *lines]) for name, lines in rows.items()}


@pytest.mark.parametrize("method", ["pct", "optimal", "calibrated", "boosting", "regexp"])
def test_files_in_any_row_order_give_the_lists_of_the_array_interface(run, larger, method, monkeypatch):
    monkeypatch.setattr(score_sources, "BATCH_CELLS", 200)
    scores, seen, groups = larger
    counts = seen @ np.eye(2)[groups]
    history = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    # The command evens the cost over user groups of its own, which the arrays do not have.
    options = {"cost": "least_total"} if method == "optimal" else {}
    flags = f"--method={method} --k=5" + "".join(f" --option={key}={options[key]}" for key in options)
    unseen = np.where(seen, -np.inf, scores)
    expected = rerank(unseen, groups, history, [0.5, 0.5], method, k=5, **options).items
    for seed in (0, 1):
        rows = csv.reader(run(flags, **as_files(larger, seed)))
        assert [tuple(map(int, row[:3])) for row in rows] == [
            (user, rank + 1, expected[user, rank]) for user, rank in np.argwhere(expected >= 0)
        ]


def test_the_even_cost_does_not_depend_on_the_order_of_the_rows(run, larger):
    one, other = (run("--k=5", **as_files(larger, seed)) for seed in (0, 1))
    assert one == other


def test_tfrom_takes_users_in_the_order_of_the_file(run):
    header, *rows = FILES["scores"].splitlines()
    assert run("--method=tfrom --best-score=highest", scores="\n".join([header, *rows[::-1]]))[0].startswith(
        "v,"
    )


def test_saved_prices_can_be_loaded(run, larger):
    run("--method=optimal --k=5 --target=g1>=40% --save-prices=p.json", **as_files(larger, 0))
    assert tuple(Prices.load("p.json").group_names) == ("g0", "g1")


TEN = "user_id,item_id,score\n" + "".join(f"u{u},b,.2\nu{u},a,.1\nu{u},c,.9\n" for u in range(10))
ABC = {
    "scores": TEN,
    "items": "item_id,quality,brand\na,A,x\nb,B,y\nc,C,y\n",
    "history": "user_id,item_id\nu0,a",
}


def shown(lists):
    return "".join(sorted(row.split(",")[2] for row in lists))


def test_repeated_targets_and_rules_all_hold(run):
    flags = "--method=optimal --k=1 --keep-seen --max-c-kl=100"
    assert shown(run(f"{flags} --target=A>=0.3 --target=B>=0.2", **ABC)) == "aaabbccccc"
    assert shown(run(f"{flags} --rule=brand<=60% --rule=quality=B>=10%", **ABC)) == "aaaabccccc"


def test_a_miss_ends_with_status_3_only_if_the_user_asked(run, capsys):
    only_low = "user_id,item_id,score\nu,7,3\nv,7,9\n"
    assert len(run("--target=equal", status=3, scores=only_low)) == 2
    assert "The tradeoff of pct is" in capsys.readouterr().out
    run("", scores=only_low)
    assert "“equal” is MISSED" in capsys.readouterr().out
    run("--method=none --rule=quality<=60%", status=3)
    run("--method=optimal --target=equal --save-prices=p.json", status=3, scores=only_low)
    assert not Path("p.json").exists()


@pytest.mark.parametrize(
    "budget", ["--max-c-kl=0", "--option=max_c_kl=0", "--fair.optimal.max_c_kl=0", "-c budget.yaml"]
)
@pytest.mark.parametrize("target", ["", "--target=equal"])
def test_a_missed_budget_ends_with_status_3_however_it_was_given(run, larger, budget, target):
    Path("budget.yaml").write_text("fair: {optimal: {max_c_kl: 0}}")
    run(f"--method=optimal --k=5 --save-prices=p.json {budget} {target}", status=3, **as_files(larger, 0))
    assert not Path("p.json").exists()


@pytest.mark.parametrize("asked", ["--fair.target=equal", "--fair.rules=[quality<=60%]", "-c asked.yaml"])
def test_so_does_a_missed_target_or_rule(run, asked):
    Path("asked.yaml").write_text("fair: {target: equal}")
    run(f"--method=none {asked}", status=3, scores="user_id,item_id,score\nu,7,3\nv,7,9\n")


@pytest.mark.parametrize("mask", ["-1e9", "-3.4028235e+38"])
def test_masks_are_counted_and_never_shown(run, capsys, mask):
    scores = f"user_id,item_id,score\nu,7,.9\nu,NA,{mask}\nv,7,.5\nv,1e3,{mask}\n"
    assert shown(run("--method=optimal", scores=scores)) == "77"
    assert "taken for masks, and never shown: 2." in capsys.readouterr().out


def test_padding_is_no_item(run):
    padded = FILES["scores"] + "v,-1,\nv,-1,\nv,[PAD],9\nw,0,9\nw,0,9\n"
    assert run("--padding=0", scores=padded) == run()


def test_each_file_has_its_own_columns_and_encoding(run, tmp_path):
    expected = run()
    assert run("--scores-names=user_id,item_id,score", scores=FILES["scores"].split("\n", 1)[1]) == expected
    assert run("--item-column=film", scores=FILES["scores"].replace("item_id", "film")) == expected
    assert run("--items-columns=item_id=sku", items=FILES["items"].replace("item_id", "sku")) == expected
    Path("wide.txt").write_text(FILES["history"], encoding="utf-16")
    assert run("--history=wide.txt --history-encoding=utf-16") == expected
    with pytest.raises(InputError, match=r"--history-encoding cp1252.*utf-16"):
        run("--history=wide.txt")


def test_settings_come_from_a_config_file_and_flags_beat_it(run):
    Path("c.yaml").write_text(
        "epochs: 3\ntopk: 1\nfair: {rules: [{field: brand, max: 0.6}], optimal: {max_c_kl: 99}}"
    )
    flags = "--method=optimal --k=1 --keep-seen -c c.yaml"
    assert shown(run(flags, **ABC)) == "aaaacccccc"
    assert shown(run(f"{flags} --rule=quality=B>=0.2", **ABC)) == "aaaabbcccc"


def test_formulas_stay_text_and_the_run_says_so(run, capsys):
    files = {name: text.replace("v,", "=2+2,") for name, text in FILES.items()}
    assert run("--method=none", **files)[0].startswith("'=2+2,1,7,")
    assert "apostrophe" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "files", "message"),
    [
        ("--score-column=rating", {}, "scores.csv, line 1: there is no column 'rating'"),
        ("", {"scores": FILES["scores"] + "w,7,abc\n"}, "scores.csv, line 9: 'score' holds 'abc'"),
        ("", {"scores": FILES["scores"] + "w,7,inf\n"}, "line 9: the score is infinite"),
        ("", {"scores": FILES["scores"] + 'w,7,"0,5"\n'}, "--decimal-comma"),
        ("", {"scores": FILES["scores"] + "\nu,7,3\n"}, "line 10: user 'u'.*item '7', on line 3"),
        ("", {"scores": FILES["scores"] + "u,07,3\n"}, "scores.csv, line 9: item '07' has no group"),
        ("", {"history": FILES["history"] + "u,old\n"}, "history.csv, line 5: item 'old' has no group"),
        ("", {"items": FILES["items"] + "new,,1\n"}, "items.csv, line 6: item 'new' has no group"),
        ("", {"items": FILES["items"] + "7,high,2\n"}, "line 6: item_id '7' is already on line 3"),
        ("", {"history": "user_id,item_id\nU,7\nV,7\n"}, "user ids mostly fail.*'U'.*'u'"),
        ("", {"history": FILES["scores"]}, "--keep-seen"),
        ("--contains=high", {"items": FILES["items"] + "new,old|high,1\n"}, "--split 'quality="),
        ("--at-least=3", {}, "items.csv, line 2: 'quality' holds"),
        ("--output=./scores.csv", {}, "is also an input"),
        ("--output=.", {}, "is not a file"),
        ("--method=optimal --save-prices=lists.csv", {}, "Two outputs"),
        ("--save-prices=p.json", {}, "needs --method optimal"),
        ("--max-c-kl=1", {}, "applies to: optimal"),
        ("--option solvr=lp", {}, "Did you mean 'solver'"),
        ("--method=optimum", {}, "Did you mean 'optimal'"),
        ("--target=hihg=1", {}, "Did you mean 'high'"),
        ("--target=high>=0.3", {}, "needs exact shares"),
        ("--k=1 --k=2", {}, "--k is given twice"),
        ("--target=equal --target=high=1", {}, "no other fits"),
        ("--target=high>=0.1 --target=high>=0.2", {}, "gives 'high' twice"),
        ("--target=equal --fair.target=avg_equal", {}, "both set fair.target"),
        ("--tradeoff=0.1 --option=tradeoff=0.2", {}, "both set fair.pct.tradeoff"),
        ("--method=pct,optimal", {}, "recbole-fair compare"),
        ("--epochs=3", {}, "There is no --epochs"),
        ("--output=l.xlsx", {}, ".xlsx files are not written"),
        ("--user-column=item_id", {}, "named for two things"),
        ("--user-column=usr", {}, "no column 'usr'"),
        ("--contains=high", {"items": FILES["items"] + "new,high [low],1\n"}, "--split 'quality="),
        ("--rule=maker<=0.5", {}, "items.csv, line 1: there is no column 'maker'"),
        ("--k=0", {}, "--k is 0"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, flags, files, message):
    with pytest.raises(InputError, match=message):
        run(flags, **files)
    assert sorted(path.stem for path in Path().iterdir()) == sorted(FILES)
    assert Path("scores.csv").read_text() == (FILES | files)["scores"]


@pytest.mark.slow
def test_the_command_loads_neither_recbole_nor_torch_nor_matplotlib(run):
    run()
    script = (
        "import sys; from recbole_fair.cli.main import main; assert main(sys.argv[1:]) == 0; "
        "assert not {'recbole', 'torch', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, "rerank", *FLAGS, "--group-column=quality"], check=True)


def test_ranks_stand_in_for_scores_and_are_never_read_as_scores(run):
    ranks = "user_id,item_id,rank\nu,1e3,3\nu,7,1\nu,NA,2\nv,7,1\n"
    assert run("--method=none --rank-column=rank", scores=ranks)[:2] == ["u,1,7,-1,[low]", "u,2,NA,-2,high"]
    with pytest.raises(InputError, match="--rank-column rank"):
        run("--score-column=rank", scores=ranks)
