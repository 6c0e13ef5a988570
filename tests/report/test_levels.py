"""The comparison at equal fairness, on frontiers whose answers can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

from recbole_fair.errors import InputError
from recbole_fair.files.writing.tables import write_table
from recbole_fair.report import write_report
from recbole_fair.report.equal_fairness import EqualFairness
from recbole_fair.report.frontier import Frontier
from recbole_fair.report.sections.trade_off import equal_fairness_table
from recbole_fair.results import SweepPoint
from tests.report.reading import compared, printed, prose, read
from tests.report.stored import Method, make_row, save

USERS = 200
# By method and setting: fairness (lower is fairer) and accuracy. The levels are 0.9, 0.7, 0.4 and 0.1.
CURVES = {
    "none": {None: (1, 0.5)},
    "optimal": {0.5: (0.5, 0.45), 1: (0, 0.3)},
    "coarse": {1: (0, 0.3)},
    "weak": {1: (0.8, 0.499), 2: (0.6, 0.498)},
    "reversed": {0: (0, 0.1), 1: (0.5, 0.4), 9: (0.95, 0.49)},
}


def store(folder, curves=CURVES, seeds=(1,), on_test=lambda method, seed: (0, 0), metric="c_kl@10", **fields):
    """`on_test` is what the reported split adds to the validation values."""
    random, points = np.random.default_rng(0), []
    for seed in seeds:
        for method, settings in curves.items():
            for value, pair in settings.items():
                fairness, accuracy = np.add(pair, on_test(method, seed))
                noise, path = random.normal(0, 0.02, USERS), f"frontier/{len(points)}.parquet"
                values = {"user_id": [f"u{user}" for user in range(USERS)]}
                write_table(folder / path, values | {"ndcg@10": accuracy + noise - noise.mean()})
                about = {"model": "BPR", "dataset": "toy", "seed": seed, "rerank": method, "per_user": path}
                about |= {"knob": "" if value is None else "weight", "value": value}
                about |= {"validation": {metric: pair[0], "ndcg@10": pair[1]}}
                points.append(SweepPoint(**about, metrics={metric: fairness, "ndcg@10": accuracy}))
    rows = [make_row(folder, Method(), seed, n_users=20) for seed in seeds]
    return save(folder, rows, frontier=points, frontier_metric=metric, **fields)


def table_of(path):
    return EqualFairness.of(Frontier.of(compared(path).block), path.parent)


def cells(path):
    return {row[0]: list(map(str, row[1:-1])) for row in equal_fairness_table(table_of(path)).rows}


def test_a_worked_example(tmp_path):
    path = store(tmp_path, seeds=(1, 2))
    assert [level.value for level in table_of(path).levels] == [0.9, 0.7, 0.4, 0.1]
    assert cells(path) == {
        "coarse": ["0.4800▽", "0.4400▽", "0.3800▽", "0.3200▽"],  # not charged for overshooting
        "weak": ["0.4995△", "0.4985△", "–", "–"],
        "reversed": ["0.4800▽", "0.4400▽", "0.3400▽", "0.1600▽"],
        "optimal": ["0.4900‡", "0.4700‡", "0.4200†", "0.3300†"],
    }


def test_the_test_is_paired_over_the_blended_users(tmp_path):
    path = store(tmp_path)
    write_report(path)
    base, half, full, coarse = (
        pd.read_parquet(tmp_path / f"frontier/{n}.parquet")["ndcg@10"] for n in range(4)
    )
    expected = ttest_rel(0.1 * base + 0.9 * coarse, 0.2 * half + 0.8 * full)
    line = pd.read_csv(tmp_path / "equal_fairness.csv").set_index(["rerank", "level"]).loc["coarse", 0.1]
    assert line["p"] == pytest.approx(expected.pvalue) and line["adjusted_p"] > line["p"]
    assert line["settings"] == "seed 1: 10.0% untouched and 90.0% weight=1"
    for text in prose(path), read(path, "table.md"), read(path, "table.tex"), printed(path):
        assert "NDCG@10 at equal" in text and "0.4985" in text


@pytest.mark.parametrize(("metric", "noise"), [("c_kl@10", (0, 0.3)), ("uof_ndcg@10", (0.3, 0.3))])
def test_the_reported_labels_choose_nothing(tmp_path, metric, noise):
    def chosen(folder, **options):
        levels = table_of(store(folder, metric=metric, **options)).levels
        blends = [(level.value, one.blends[1]) for level in levels for one in level.standings.values()]
        return [(value, point.per_user, share) for value, blend in blends for point, share in blend]

    random = np.random.default_rng(1)
    assert chosen(tmp_path / "a") == chosen(tmp_path / "b", on_test=lambda *_: random.normal(0, noise))


def test_fairness_that_reads_no_labels_is_equal_on_the_reported_split(tmp_path):
    table = table_of(store(tmp_path, on_test=lambda method, seed: (0.019 if method == "weak" else 0, 0)))
    for level in table.levels:
        assert [one.fairness for one in level.standings.values()] == pytest.approx(
            [level.value] * len(level.standings)
        )
    assert all(
        one.against_ours for curve, one in table.levels[1].standings.items() if curve is not table.ours
    )


def test_levels_that_read_no_labels_start_from_the_reported_lists(tmp_path):
    path = store(tmp_path, on_test=lambda method, seed: (-0.2 if method == "none" else 0, 0))
    assert [level.value for level in table_of(path).levels] == [0.72, 0.56, 0.32, 0.08]


@pytest.mark.parametrize(("off", "shown"), [(0.2, "0.4985 (0.85)"), (0.019, "0.4985 (0.71)")])
def test_cells_that_end_up_unequal_say_so_and_are_not_tested(tmp_path, off, shown):
    path = store(
        tmp_path, metric="uof_ndcg@10", on_test=lambda method, seed: (off if method == "weak" else 0, 0)
    )
    assert cells(path)["weak"][1] == shown and cells(path)["optimal"][1] == "0.4700†"


def test_dominated_settings_are_left_out(tmp_path):
    curves = CURVES | {"dips": {1: (0.8, 0.49), 2: (0.6, 0.1), 3: (0.3, 0.44)}}
    path = store(tmp_path, curves)
    assert cells(path)["dips"][1:3] == ["0.4800△", "0.4500△"]
    frontier = table_of(path).frontier
    assert [one.value for one in frontier.without_dominated(frontier.curves[-1]).settings] == [1, 3]


def test_a_proposed_method_takes_the_place_of_ours(tmp_path):
    found = cells(store(tmp_path, tiers={"optimal": 2, "weak": 3}))
    assert list(found)[-1] == "weak" and found["weak"][1] == "0.4985†"
    assert found["optimal"][1:3] == ["0.4700▽", "0.4200"]


def test_within_a_tier_the_method_that_gets_furthest_is_ours(tmp_path):
    found = cells(store(tmp_path, tiers={"weak": 2, "reversed": 2}))
    assert list(found)[-1] == "reversed" and found["coarse"][3] == "0.3200△"


def test_a_knob_that_overshoots_is_entered_at_its_weak_end(tmp_path):
    curves = CURVES | {"overshoots": {1: (0.6, 0.48), 2: (0.8, 0.2)}}
    assert cells(store(tmp_path, curves))["overshoots"][:2] == ["0.4950△", "0.4850△"]


def test_a_level_must_be_reached_in_every_seed(tmp_path):
    path = store(tmp_path, seeds=(1, 2))
    results = compared(path).block.results
    for point in (point for point in results.frontier if (point.rerank, point.seed) == ("weak", 2)):
        point.metrics["c_kl@10"] = 0.8
    results.save(path)
    assert cells(path)["weak"][1] == "–"


def test_exposure_is_followed_up_to_its_target(tmp_path):
    curves = {"none": {None: (0.1, 0.5)}, "boosting": {0: (0, 0.4), 1: (0.5, 0.3), 2: (1, 0.1)}}
    assert table_of(store(tmp_path, curves, metric="e_m@10")).levels[-1].value == 0.46


def test_no_table_if_nothing_is_fairer(tmp_path):
    assert table_of(store(tmp_path, {"none": {None: (1, 0.5)}, "worse": {1: (2, 0.4)}})) is None


def test_a_lost_file_is_named(tmp_path):
    path = store(tmp_path)
    (tmp_path / "frontier/1.parquet").unlink()
    with pytest.raises(InputError, match=r"1\.parquet"):
        write_report(path)
