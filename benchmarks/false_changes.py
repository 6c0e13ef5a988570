"""How often `recbole-fair report A B` finds a change where there is none, and where there is one.

python benchmarks/false_changes.py [--pairs 200] [--jobs 1]

A and B are two weeks of one simulated system. Users keep their taste, and a few of them make most requests.
With no real change, the goal is that at most 5% of the reports call anything a change.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import recbole_fair as rf
from recbole_fair.report.blocks import gather
from recbole_fair.report.two_runs import compare_runs, match_blocks

N_ITEMS, K = 300, 5
INDIE = np.arange(N_ITEMS) % 4 == 0
ITEMS = pd.DataFrame(
    {"item_id": range(N_ITEMS), "brand": np.arange(N_ITEMS) // 3, "maker": np.where(INDIE, "indie", "major")}
)
POPULARITY = -0.8 * np.log1p(np.arange(N_ITEMS))
FAIR = {"rules": ["maker=indie>=30%", "brand<=15%", "coverage(maker)>=80%", "brand<=1 per list"]}


class Weeks(NamedTuple):
    """The users of A and of B, and how much B's system lowers the scores of the indie items."""

    first: range
    second: range
    lowered: float = 0.0


CASES = {
    "the same 500 users": Weeks(range(500), range(500)),
    "500 users, half of them new": Weeks(range(500), range(250, 750)),
    "300 users, then 1,500 others": Weeks(range(300), range(300, 1800)),
    "40 users, then 40 others": Weeks(range(40), range(40, 80)),
    "the same 500 users, and a real change": Weeks(range(500), range(500), 0.2),
}


def week(users: range, lowered: float, seed: int, number: int) -> pd.DataFrame:
    people, random = np.random.default_rng(seed), np.random.default_rng([seed, number])
    taste = people.normal(size=(1800, N_ITEMS)) + people.normal(0, 0.5, (1800, 1)) * INDIE
    activity, clickiness = people.lognormal(0, 1, 1800), people.beta(2, 18, 1800)
    visitors = np.repeat(users, 1 + random.poisson(activity[users]))
    scores = POPULARITY + taste[visitors] + random.normal(size=(len(visitors), N_ITEMS)) - lowered * INDIE
    requests, ranks = np.indices((len(visitors), K)).reshape(2, -1)
    log = pd.DataFrame({"request_id": requests, "user_id": visitors[requests], "rank": ranks + 1})
    clicks = random.random(len(log)) < clickiness[visitors[requests]]
    return log.assign(item_id=np.argsort(-scores)[:, :K].ravel(), click=clicks)


def finds_a_change(weeks: Weeks, seed: int) -> bool:
    logs = week(weeks.first, 0, seed, 1), week(weeks.second, weeks.lowered, seed, 2)
    runs = [rf.audit(log, ITEMS, group_column="brand", fair=FAIR) for log in logs]
    folders = [Path(run._folder) for run in runs]  # scratch folders, since no report is asked for
    ((_, matches, moves),) = compare_runs(match_blocks(*map(gather, runs)), folders)
    tests = [*matches[0].tests, *(test for one in moves for test in one.tests.values())]
    return any(test.sign for test in tests if test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    print("| the two weeks | reports that find a change |\n|---|--:|")
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for name, weeks in CASES.items():
            found = sum(pool.map(partial(finds_a_change, weeks), range(arguments.pairs)))
            print(f"| {name} | {found} of {arguments.pairs} |", flush=True)


if __name__ == "__main__":
    main()
