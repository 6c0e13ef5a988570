import numpy as np
import pandas as pd
import pytest
from scipy import stats

from recbole_fair.errors import InputError
from recbole_fair.report.blocks import gather
from recbole_fair.report.comparison import KL_EDGES
from recbole_fair.report.sections.results import column_cells, method_name
from recbole_fair.results import Results
from tests.report.reading import compared, estimate
from tests.report.stored import METHODS, Method, make_row, save, store


def per_user(path, train, rerank):
    rows = [row for row in Results.load(path).rows if (row.train, row.rerank) == (train, rerank)]
    return pd.concat(
        pd.read_csv(path.parent / r.per_user, dtype={"user_id": str}).fillna({"user_id": "NA"}) for r in rows
    )


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return store(tmp_path_factory.mktemp("results"), seeds=(1, 2, 3))


@pytest.fixture(scope="module")
def comparison(path):
    return compared(path)


@pytest.mark.parametrize(
    ("key", "groups"),
    [
        ("ndcg@10", ["advantaged", "disadvantaged"]),
        ("ndcg_adv@10", ["advantaged"]),
        ("ndcg_dis@10", ["disadvantaged"]),
    ],
)
def test_users_are_averaged_over_seeds_then_paired(path, comparison, key, groups):
    ours, base = (
        table[table.user_group.isin(groups)].groupby("user_id")["ndcg@10"].mean()
        for table in (per_user(path, "base", "ufr"), per_user(path, "base", "none"))
    )
    found = estimate(comparison, "base + ufr", key)
    assert found.mean == pytest.approx(ours.mean())
    assert found.user_margin == pytest.approx(stats.t.ppf(0.975, len(ours) - 1) * stats.sem(ours))
    assert found.against_base.difference.users == len(ours)
    assert found.against_base.difference.p == pytest.approx(stats.ttest_rel(ours, base).pvalue)


def test_all_tests_of_a_block_are_corrected_together(comparison):
    tests = comparison.tests
    expected = stats.false_discovery_control([test.p for test in tests], method="by")
    assert [test.adjusted_p for test in tests] == pytest.approx(expected)
    assert len(tests) == 8 * 4 + 2 * 4 - 1  # on C_KL, ii_goot's best baseline is the base


def test_coverage_has_an_interval_over_seeds_only(comparison):
    found = estimate(comparison, "ii_goot", "cov_m@10")
    assert found.seed_margin > 0 and np.isnan(found.user_margin) and not found.tests


def test_no_mark_against_two_of_three_seeds(tmp_path):
    rows = [make_row(tmp_path, Method(), seed) for seed in (1, 2, 3)]
    rows += [
        make_row(tmp_path, Method("mine", gain=g), seed) for seed, g in {1: 0.3, 2: -0.02, 3: -0.02}.items()
    ]
    comparison = compared(save(tmp_path, rows))
    test = estimate(comparison, "mine", "ndcg@10").against_base
    assert test.difference.adjusted_p < 1e-9 and test.seeds_agreeing == 1
    assert column_cells(comparison, comparison.block.accuracy)[1].marks == ""


def test_identical_columns_are_not_significant(comparison):
    test = estimate(comparison, "ii_goot", "ndcg_adv@10").against_base
    assert (test.difference.p, test.sign) == (1, 0)


def test_best_baseline(comparison):
    # boosting, which missed, and ufr_oracle are more accurate than these.
    assert estimate(comparison, "base + pct", "ndcg@10").against_baseline.other.name == "base + tfrom"
    assert estimate(comparison, "ii_goot", "ndcg@10").against_baseline.other.name == "s_dro"
    assert estimate(comparison, "ii_goot + pct", "ndcg@10").against_baseline is None
    assert estimate(comparison, "s_dro", "ndcg@10").against_baseline is None


def rivals(tmp_path, methods, **fields):
    rows = [make_row(tmp_path, method, 1, n_users=4) for method in [Method(), *methods]]
    (block,) = gather(Results.load(save(tmp_path, rows, **fields)))
    found = {entry.name: [other.name for other in block.baselines(entry)] for entry in block.entries}
    return {name: others for name, others in found.items() if others}


def test_a_method_is_tested_against_the_lower_tiers(tmp_path):
    lift = {"fields": {"rescore": "lift"}}
    methods = [Method("ii_goot"), Method("soft_sharing"), Method(**lift)]
    methods += [Method(rerank=name, met=True, **more) for name in ("pct", "optimal") for more in ({}, lift)]
    assert rivals(tmp_path, methods) == {
        "soft_sharing": ["base", "ii_goot"],
        "base + lift": ["base", "ii_goot"],
        "base + lift + pct": ["base + pct"],
        "base + optimal": ["base + pct"],
        "base + lift + optimal": ["base + lift + pct"],
    }


def test_a_proposed_method_is_tested_against_all_others(tmp_path):
    proposed = {"tiers": {"pct": 1, "mine": 2}, "settings": {"fair": {"proposed": ["mine"]}}}
    methods = [Method(rerank="cpfair"), Method(rerank="mine", met=True)]
    assert rivals(tmp_path, methods, **proposed) == {"base + mine": ["base + cpfair"]}
    methods = [Method("ips"), Method("mine"), Method(rerank="pct", met=True), Method("mine", "pct", met=True)]
    assert rivals(tmp_path, methods, **proposed) == {"mine": ["base", "ips"], "mine + pct": ["base + pct"]}


def test_a_baseline_on_another_checkpoint_is_no_rival(tmp_path):
    other = Method(rerank="tfrom", met=True, fields={"checkpoint": "other.pth"})
    comparison = compared(store(tmp_path, [*METHODS[:2], other]))
    assert estimate(comparison, "base + pct", "ndcg@10").against_baseline is None


def test_bold_and_marks(comparison):
    block = comparison.block
    columns = [column_cells(comparison, column) for column in (block.accuracy, block.column("c_kl"))]
    shown = {entry.name: cells for entry, *cells in zip(block.entries, *columns, strict=True)}
    assert [name for name, cells in shown.items() if cells[0].best] == ["ii_goot", "ii_goot + pct"]
    assert [cell.marks for cell in shown["base + pct"]] == ["°†", "*†"]
    assert not block.winners(block.column("e_m"))


def test_unfinished_seeds_and_a_miss_in_one(tmp_path):
    rows = [make_row(tmp_path, Method(), seed) for seed in (1, 2, 3)]
    rows += [make_row(tmp_path, Method(rerank="pct", gain=-0.1, met=seed == 1), seed) for seed in (1, 3)]
    comparison = compared(save(tmp_path, rows))
    entry = comparison.block.entries[1]
    assert (method_name(comparison.block, entry), entry.status) == (
        "base + pct [2 of 3 seeds]",
        "MISSED in 1 of 2",
    )
    test = estimate(comparison, "base + pct", "ndcg@10").against_base
    assert (len(test.by_seed), test.seeds_agreeing) == (2, 2)
    assert test.difference.mean == pytest.approx(-0.1, abs=0.005)


def test_blocks_are_compared_apart(tmp_path):
    settings = [{}, {"model": "NeuMF"}, {"dataset": "b"}, {"target": "avg_equal"}, {"user_groups": "top 1%"}]
    rows = [make_row(tmp_path, method, 1, **names) for names in settings for method in METHODS[:2]]
    assert [len(block.entries) for block in gather(Results.load(save(tmp_path, rows)))] == [2] * 5


def test_aggregates_for_the_figures(path, comparison):
    table, base = per_user(path, "base", "none"), comparison.block.base
    assert comparison.kl_distributions[base] == pytest.approx(
        [(table["c_kl@10"].dropna() <= edge).mean() for edge in KL_EDGES]
    )
    bins = pd.cut(table.history_length, [*comparison.activity_edges, np.inf], right=False)
    expected = table.groupby(bins, observed=False)["ndcg@10"].mean()
    assert comparison.accuracy_by_activity[base] == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), "Cannot read the per-user values"),
        (lambda file: file.write_text("a,b\n1,2\n"), "Cannot read the per-user values"),
        (lambda file: file.write_text(file.read_text().replace("\n007,", "\n7,")), "same users"),
    ],
)
def test_damaged_per_user_files_are_refused(tmp_path, damage, message):
    path = store(tmp_path, METHODS[:2])
    damage(tmp_path / Results.load(path).rows[1].per_user)
    with pytest.raises(InputError, match=message):
        compared(path)


def test_a_repeated_row_is_refused(tmp_path):
    with pytest.raises(InputError, match="'base' twice"):
        compared(store(tmp_path, [Method(), Method()]))
