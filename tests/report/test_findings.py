"""The answer with which a page opens, on results whose truth the tests choose."""

import re

import pytest
from scipy import stats

import recbole_fair as rf
from recbole_fair.report import names, write_report
from recbole_fair.report.findings.users import who_lost_most
from recbole_fair.report.sections.methods import DESCRIPTIONS
from recbole_fair.report.who_pays import lost_most
from recbole_fair.reranking.problem import rerankers
from recbole_fair.rescoring.rescorer import rescorers
from recbole_fair.results import Results, SweepPoint
from tests.report.reading import compared, figures, found, printed, prose, read, said
from tests.report.stored import METHODS, Method, add_rule, make_row, save, store, store_audit
from tests.report.test_comparison import per_user
from tests.report.test_levels import store as store_frontier


def held(train="base", rerank="pct", gain=-0.05, **fields):
    return Method(train, rerank, gain=gain, met=True, fields=fields)


@pytest.mark.parametrize(
    ("methods", "opening"),
    [
        (
            [held(), held(rerank="tfrom", gain=-0.1)],
            "Use base + pct. It is clearly the most accurate method that",
        ),
        ([held(), held(rerank="tfrom", gain=-0.0501)], "Use “base + tfrom” or “base + pct”."),
        ([held(), held("ii_goot", gain=-0.0499)], "Use base + pct. No method that meets the target is"),
        ([held(), held("ii_goot", gain=-0.01)], "Use ii_goot + pct."),
        (
            [held(), held(rerank="cheat", gain=0.3, reads_test_labels=True)],
            "base + pct meets the target, at a",
        ),
        ([Method(rerank="boosting", gain=0.1, met=False)], "No method meets the target."),
    ],
)
def test_no_method_is_recommended_on_noise(tmp_path, methods, opening):
    assert found(store(tmp_path, [Method(), *methods])).answer[0].startswith(opening)


def test_without_demands_the_base_stays_unless_it_is_beaten(tmp_path):
    for name, gain, opening in ("a", 0.0001, "No method is more accurate than base"), ("b", 0.05, "Use ips."):
        path = store(tmp_path / name, [Method(), Method("ips", gain=gain)], target="")
        assert found(path).answer[0].startswith(opening)


def test_the_cost_has_its_paired_interval(tmp_path):
    path = store(tmp_path, METHODS[:2])
    after, before = (per_user(path, "base", rerank)["ndcg@10"] for rerank in ("pct", "none"))
    low, high = (-end / before.mean() for end in stats.ttest_rel(after, before).confidence_interval())
    cost = f"{before.mean():.4f} to {after.mean():.4f}: −{1 - after.mean() / before.mean():.1%}"
    assert f"{cost} (95% interval −{low:.1%} to −{high:.1%})" in said(path)


def test_a_clear_loss_is_told_though_a_smaller_group_has_a_larger_one_by_chance(tmp_path):
    comparison = compared(store(tmp_path, METHODS[:2], regions=("north", "south")))
    (changes,) = comparison.group_changes.values()
    for one in changes:
        is_worst_of_its_grouping = any(one is worst for worst in lost_most(changes))
        one.change.adjusted_p = one.change.p = 0.5 if is_worst_of_its_grouping else 0.001
    (sentence,) = who_lost_most(comparison)
    assert "clearly lose" in sentence and sentence.endswith("but within the noise.")


def test_a_loss_of_all_groups_singles_none_out(tmp_path):
    assert "every group of users clearly loses accuracy" in said(store(tmp_path, METHODS[:2], n_users=600))


def test_several_models_can_be_told_apart_in_the_overview(tmp_path):
    rows = [
        make_row(tmp_path, method, seed, model=model)
        for seed, model in enumerate(["BPR", "EASE"])
        for method in METHODS[:2]
    ]
    path = save(tmp_path, rows)
    write_report(path)
    overview = re.findall("<li>.*?</li>", read(path, "report.html"))
    for line, row in zip(overview, rows[1::2], strict=True):
        assert row.model in line and f"accuracy (NDCG@10) is {row.metrics['ndcg@10']:.4f}" in line


def test_misses_and_test_labels_are_told(tmp_path):
    text = said(store(tmp_path))
    assert "missed by base + boosting" in text
    assert text.count("ufr_oracle") == 1 and "Test labels are read by base + ufr_oracle" in text


def test_groups_have_the_users_words(tmp_path):
    rows = [make_row(tmp_path, method, 1) for method in METHODS[:2]]
    words = {"item_groups": "tail 80%", "focus": "the 80% of items with the fewest training interactions"}
    path = save(tmp_path, rows, settings={"fair": {"items_are": "films"}}, **words)
    write_report(path)
    assert "the least popular 80% of films get 33.3% of the exposure, against a target of 50%" in said(path)
    for text in prose(path).split("Protocol and settings")[-2], printed(path):
        assert "Most active 10%" in text and not re.search("focus|top 10%|“advantaged", text)


@pytest.mark.parametrize(
    ("field", "plural"),
    [
        ("brand", "brands"),
        ("category", "categories"),
        ("genres", "genres"),
        ("class", "classes"),
        ("release_year", "release years"),
        ("maker_id", "values of maker_id"),
        ("is_new", "values of is_new"),
    ],
)
def test_plurals(field, plural):
    assert names.plural(field) == plural


def test_an_audit_names_every_brand_over_its_cap(tmp_path):
    path = store_audit(tmp_path)
    first, second, *_ = found(path).answer
    assert first == "8 of 2,000 brands are over their cap of 1.5% of the exposure."
    assert re.findall(r"brand (\d+) \(", second) == list("01234567")
    assert figures(path)[0].title == "Brands under the rule “each brand ≤ 1.5%”"
    assert " ".join(printed(path).split()).startswith(f"Audit of BPR {first} {second}")


def test_a_real_audit_opens_with_the_missed_rule_and_lets_one_look_a_brand_up(tmp_path):
    items = [{"item_id": item, "brand": f"b{item}", "group": "ab"[item % 2]} for item in range(30)]
    log = [{"user_id": user, "item_id": max(user % 60 - 30, 0), "rank": 1} for user in range(120)]
    rf.audit(log, items, fair={"rules": ["brand<=10%"]}, output=tmp_path)
    path = tmp_path / "results.json"
    assert figures(path)[0].title == "Brands under the rule “each brand ≤ 10%”"
    assert "Look up one of 30 brands" in read(path, "report.html")


@pytest.mark.parametrize(("gain", "is_clear"), [(-0.0301, False), (0.01, True)])
def test_a_rule_is_the_dearest_only_beyond_the_noise(tmp_path, gain, is_clear):
    """Without rule a, the light users gain. Without rule b, everybody gets back `gain` + 0.05."""
    obeys = {"obeys_rules": True}
    methods = Method(), Method(rerank="optimal", gain=-0.05, fields=obeys)
    rows = [add_rule(tmp_path, make_row(tmp_path, m, 1, target=""), "a", {"x": 0.1}, 0.2) for m in methods]
    points = []
    for rule, method in {"a": Method(gain=-0.05, gain_dis=0.022), "b": Method(gain=gain)}.items():
        row = make_row(tmp_path, method, 1, target="")
        about = row.model_dump(include={"model", "dataset", "seed", "metrics", "per_user"})
        points.append(SweepPoint(**about, rerank="optimal", without=rule))
    path = save(tmp_path, rows, rule_costs=points)
    costs = {text[1]: text for text in found(path).answer if "changes accuracy by" in text}
    assert all("(95% interval −" in text and "pay most (−" in text for text in costs.values())
    assert "most active" not in costs["a"]
    assert ("clearly the dearest" in costs["b"]) is is_clear
    assert ("differ by no more than the noise" in said(path)) is not is_clear
    assert figures(path)[0].name == "rule-costs"


def test_a_proposed_method_opens_with_its_result_at_equal_fairness(tmp_path):
    path = store_frontier(tmp_path, settings={"fair": {"proposed": ["optimal"]}})
    results = Results.load(path)
    results.rows.append(make_row(tmp_path, Method(rerank="optimal", gain=-0.05, met=True), 1, n_users=200))
    results.rows[0] = make_row(tmp_path, Method(), 1, n_users=200)
    results.save(path)
    first, second, *_ = found(path).answer
    assert first == (
        "At equal fairness, optimal (proposed) beats the best baseline at 2 of 4 levels and loses to it at 2."
    )
    assert "(NDCG@10) is 0.3300, and that of the best baseline, coarse, is 0.3200" in second
    write_report(path)
    page, tex = (path.with_name(name).read_text(encoding="utf-8") for name in ("report.html", "table.tex"))
    assert re.findall(r'<section id="(\w+)"', page)[0] == figures(path)[0].name == "frontier"
    assert tex.count("optimal (proposed) &") == 3 and "The best baseline is weak at 0.9 and 0.7" in tex


def test_every_built_in_method_has_its_line():
    from recbole_fair.plugin.training.methods import training_methods

    built_in = rerankers.built_in | rescorers.built_in | training_methods.built_in
    assert built_in - {"none"} == set(DESCRIPTIONS)
