"""`compare --log` on simulated logs whose truth is known.

python benchmarks/clicks.py [--users 30000] [--seeds 20] [--first-seed 0] [--worlds saturate scale] [--jobs 1]

`optimal` raises a group of items from about 5% of the exposure to 30%. The goal is an estimated change in
clicks within 2 points of the true one, and an interval that covers it at least 90% of the time.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from click_worlds import WORLDS, Shop

import recbole_fair as rf

FAIR = {"rules": ["group=indie>=30%"], "cost_curve": []}


class Trial(NamedTuple):
    """The true change in clicks and its estimate, as shares. The estimate is NaN if none was given."""

    true: float
    change: float
    margin: float
    unknown: float


def trial(world: str, n_users: int, seed: int) -> Trial:
    shop = Shop(WORLDS[world], n_users, [list(WORLDS).index(world), seed])
    results = rf.compare(**shop.tables(), fair=FAIR)
    before, after = (shop.true_clicks(shop.matrix(results.lists(row))) for row in results.rows)
    found = results.rows[-1].clicks
    if found.change is None:
        return Trial(after / before - 1, np.nan, np.nan, np.nan)
    return Trial(after / before - 1, found.change, found.high - found.change, found.unknown)


def line(name: str, trials: list[Trial]) -> str:
    true, change, margin, unknown = 100 * np.array(trials).T
    given = ~np.isnan(change)
    errors, count = (change - true)[given], given.sum()
    cells = [name, f"{true.mean():+.1f}%", f"{count} of {len(trials)}"]
    if count:
        cells += [
            f"{unknown[given].mean():.0f}%",
            f"{errors.mean():+.1f}",
            f"{np.abs(errors).max():.1f}",
            f"±{margin[given].mean():.1f}",
        ]
        cells += [str(np.sum(np.abs(errors) <= limit)) for limit in (2, margin[given])]
    cells += ["–"] * (9 - len(cells))
    return f"| {' | '.join(cells)} |".replace("-", "−")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=30_000)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--worlds", nargs="+", default=[""], help="parts of their names")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    print(
        "| the log | true change | estimates given | unknown | mean error | largest error | mean interval "
        "| within 2 points | covered |"
    )
    print("|---" + "|--:" * 8 + "|")
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for name in (name for name in WORLDS if any(part in name for part in arguments.worlds)):
            print(line(name, list(pool.map(partial(trial, name, arguments.users), seeds))), flush=True)


if __name__ == "__main__":
    main()
