"""What `lift` costs beside the backbone's training, and how it grows with the number of users.

python benchmarks/lift.py --data_path dataset --users 100000 1000000
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scale import interactions

import recbole_fair as rf
from recbole_fair.core.scores import Batch, Scores
from recbole_fair.core.users_and_items import Events, UsersAndItems
from recbole_fair.rescoring.lift import LiftOptions, lift
from recbole_fair.rescoring.stage import RescoringContext, Validation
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


def generated(n_users: int, n_items: int) -> float:
    """Seconds to fit, and to rescore all items for every user. Each user's last item is the validation."""
    rng, shape = np.random.default_rng(0), (n_users, n_items)
    users, items = interactions(n_users, n_items)
    items = items[np.lexsort((rng.random(len(users)), users))]
    last = np.diff(users, append=n_users) > 0
    events = Events(users[~last], items[~last], np.flatnonzero(~last))
    counts = pairs_matrix(events.users, events.items, shape).astype(np.float32)
    known = UsersAndItems(None, None, counts, lambda field: [], lambda field: [], lambda: events)
    noise = rng.standard_normal((2**22 // n_items, n_items))
    scores = SameScores((noise + np.log1p(counts.sum(axis=0))).astype(np.float32), n_users)
    validation = Validation(scores, np.arange(n_users), pairs_matrix(users[last], items[last], shape))

    started = time.perf_counter()
    rescoring = lift(RescoringContext(known, (), validation, seed=0), LiftOptions())
    for batch in scores:
        rescoring.apply(batch, batch.rows)
    return time.perf_counter() - started


def beside_training(data_path: str) -> tuple[float, float]:
    """Seconds of BPR's training, and those that `lift` adds to the run."""
    given = gather_settings(["lift"], {}) | {"dataset": "amazon-beauty", "data_path": data_path}
    given["fair"] = {"rescore": ["lift"], "cost_curve": []}
    with tempfile.TemporaryDirectory() as output:
        plain, lifted = (row.seconds for row in rf.run(config_dict=given, output=output, quiet=True).rows)
    return plain["train"], lifted["rescore"] + lifted["score"] - plain["score"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_path", help="the folder that holds amazon-beauty; without it, only growth")
    parser.add_argument("--users", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--items", type=int, default=10_000)
    arguments = parser.parse_args()
    generated(3000, 2000)  # compiles
    if arguments.data_path:
        training, added = beside_training(arguments.data_path)
        print(f"Beauty: lift {added:.1f} s, training {training:.0f} s: {added / training:.3f} (goal: 0.1)")
    small, large = (generated(n_users, arguments.items) for n_users in arguments.users)
    few, many = arguments.users
    print(f"{few:,} users {small:.1f} s, {many:,} users {large:.1f} s: {large / small:.1f}× (goal: 15×)")
    print(f"Peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB (goal: 8 GB)")


if __name__ == "__main__":
    main()
