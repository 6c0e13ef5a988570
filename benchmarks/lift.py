"""What `lift` costs: for one request, beside SASRec's training, and as the users grow in number.

python benchmarks/lift.py --data_path dataset --users 100000 1000000
"""

import argparse
import resource
import tempfile
import time
import timeit
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scale import interactions

import recbole_fair as rf
from recbole_fair.core.histories import Histories
from recbole_fair.core.scores import Batch, Scores
from recbole_fair.core.users_and_items import Events, UsersAndItems
from recbole_fair.rescoring.lift import FittedLift, LiftOptions, fit_lift
from recbole_fair.rescoring.rescorer import RescoringContext, ValidationLists
from recbole_fair.settings.sources import gather_settings
from recbole_fair.sparse import pairs_matrix


@dataclass(frozen=True)
class SameScores(Scores):
    """A model that costs nothing: one block of scores serves every batch of users."""

    block: np.ndarray
    n_users: int

    def __iter__(self) -> Iterator[Batch]:
        for rows in np.array_split(np.arange(self.n_users), -(-self.n_users // len(self.block))):
            yield Batch(rows, self.block[: len(rows)])


def generated(n_users: int, n_items: int) -> tuple[float, FittedLift]:
    """The seconds to fit and to rescore all items for every user, and what was fitted."""
    rng, shape = np.random.default_rng(0), (n_users, n_items)
    users, items = interactions(n_users, n_items)
    items = items[np.lexsort((rng.random(len(users)), users))]
    last = np.diff(users, append=n_users) > 0  # the validation items
    events = Events(users[~last], items[~last], np.flatnonzero(~last))
    counts = pairs_matrix(events.users, events.items, shape).astype(np.float32)
    item_ids = np.arange(n_items).astype(str)
    known = UsersAndItems(None, item_ids, counts, lambda field: [], lambda field: [], lambda: events)
    noise = rng.standard_normal((2**22 // n_items, n_items))
    scores = SameScores((noise + np.log1p(counts.sum(axis=0))).astype(np.float32), n_users)
    relevant = pairs_matrix(users[last], items[last], shape)

    started = time.perf_counter()
    histories = Histories.of_users(events, n_users)
    validation = ValidationLists(scores, np.arange(n_users), relevant, histories, in_future=True)
    fitted, _ = fit_lift(RescoringContext(known, (), validation, seed=0), LiftOptions())
    for batch in scores:
        fitted.apply(replace(batch, histories=histories.take(batch.rows)), batch.rows)
    return time.perf_counter() - started, fitted


def one_request(lift: rf.Lift) -> None:
    """Time 500 text ids for a history of 20: random items, and the likeliest, which cost the most."""
    rng, ids = np.random.default_rng(0), np.array(lift.item_ids)
    past, scores = rng.choice(ids, 20, replace=False).tolist(), rng.random(500)
    likeliest = ids[np.argsort(-lift.rescore(ids, None, past))[:500]].tolist()
    floor = (
        min(timeit.repeat(lambda: np.argsort(scores), timer=time.process_time, number=200, repeat=20)) / 200
    )
    for kind, candidates in {"random": rng.choice(ids, 500).tolist(), "likeliest": likeliest}.items():
        timer = timeit.Timer(
            lambda candidates=candidates: lift.rescore(candidates, scores, past), timer=time.process_time
        )
        seconds = min(timer.repeat(number=200, repeat=20)) / 200
        print(f"500 {kind} candidates: {seconds * 1e6:.0f} µs, {seconds / floor:.0f}× argsort (goal: 30×)")


def beside_training(data_path: str) -> tuple[float, float]:
    """The seconds that `pct_table1`'s SASRec trains on the CPU, and those that `lift` adds to its run."""
    given = gather_settings(["pct_table1"], {})
    given |= {"model": "SASRec", "data_path": data_path, "use_gpu": False}
    backbone = [rule for rule in given["fair"]["backbone"] if rule["model"] == "SASRec"]
    given["fair"] = {"rescore": ["lift"], "cost_curve": [], "backbone": backbone}
    with tempfile.TemporaryDirectory() as output:
        plain, lifted = (row.seconds for row in rf.run(config_dict=given, output=output, quiet=True).rows)
    return plain["train"], lifted["rescore"] + lifted["score"] - plain["score"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_path", help="the folder that holds amazon-beauty; without it, no SASRec")
    parser.add_argument("--users", type=int, nargs="*", default=[100_000, 1_000_000], help="two, or none")
    parser.add_argument("--items", type=int, default=10_000)
    arguments = parser.parse_args()
    one_request(rf.Lift.of(generated(20_000, arguments.items)[1]))  # this also compiles the kernels
    if arguments.users:
        few, many = arguments.users
        small, large = (generated(n_users, arguments.items)[0] for n_users in (few, many))
        print(f"{few:,} users {small:.1f} s, {many:,} users {large:.1f} s: {large / small:.1f}× (goal: 15×)")
        print(f"Peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB (goal: 8 GB)")
    if arguments.data_path:
        training, added = beside_training(arguments.data_path)
        print(f"Beauty: lift {added:.1f} s, SASRec {training:.0f} s: {added / training:.3f} (goal: 0.1)")


if __name__ == "__main__":
    main()
