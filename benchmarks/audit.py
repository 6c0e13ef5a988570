"""`recbole-fair audit` from a log to its report, against the time that pandas takes to read the log.

python benchmarks/audit.py [--rows 10000000] [--groups 5000] [--logs users requests]

The goals are under 3 GB, and at most 1.5× that time with integer ids and 2× with text. Only the command's
time includes starting Python.
In the log `users`, each user has one list and all ids are numbers, which pandas reads fastest. In `requests`,
ids are text and each user has four lists.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from rerank_files import time_command, time_pandas

from recbole_fair.files.writing.tables import write_table

N_ITEMS, K = 50_000, 10
GOALS = {"users": 1.5, "requests": 2}


def write_inputs(folder: Path, log: str, n_rows: int, n_groups: int) -> None:
    rng = np.random.default_rng(0)

    def ids(pattern: str, count: int) -> pa.Array:
        return pa.array(np.arange(count) if log == "users" else [pattern.format(n) for n in range(count)])

    n_lists, items = n_rows // K, ids("B{:09d}", N_ITEMS)
    brands = [f"brand {n}" for n in rng.permutation(N_ITEMS) % n_groups]
    write_table(folder / "items.csv", {"item_id": items, "brand": brands})
    first = (N_ITEMS * rng.random((n_lists, 1)) ** 3).astype(int)
    shown = (first + rng.integers(1, 500, (n_lists, K)).cumsum(axis=1)).ravel() % N_ITEMS
    lists = np.repeat(np.arange(n_lists), K)
    columns = {"user_id": lists, "item_id": items.take(shown), "rank": np.tile(np.arange(1, K + 1), n_lists)}
    if log == "requests":
        users = ids("user-{:07d}", n_lists // 4).take(rng.integers(n_lists // 4, size=n_lists)[lists])
        columns |= {"user_id": users, "request_id": ids("req-{:08x}", n_lists).take(lists)}
    write_table(folder / "served.csv", columns)


def time_audit(folder: Path) -> tuple[float, float, float]:
    files = [
        f"--lists={folder / 'served.csv'}",
        f"--items={folder / 'items.csv'}",
        f"--output={folder / 'out'}",
    ]
    return time_command(["audit", *files, "--group-column=brand", "--rule=brand<=5%"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--groups", type=int, default=5000)
    parser.add_argument("--logs", nargs="+", choices=["users", "requests"], default=["users", "requests"])
    arguments = parser.parse_args()
    for log in arguments.logs:
        with tempfile.TemporaryDirectory() as name:
            small, large = Path(name, "small"), Path(name, "large")
            # A child inherits its parent's peak memory, so the parent does no heavy work.
            with ProcessPoolExecutor(1) as worker:
                worker.submit(write_inputs, small, log, 10_000, arguments.groups).result()
                worker.submit(write_inputs, large, log, arguments.rows, arguments.groups).result()
                reading, reading_cpu = min(worker.map(time_pandas, [large / "served.csv"] * 2))
            start_up, _, _ = min(time_audit(small) for _ in range(2))
            seconds, cpu, peak = time_audit(large)
            print(
                f"{log}: {arguments.rows:,} rows, {(large / 'served.csv').stat().st_size / 1e6:,.0f} MB; "
                f"pandas.read_csv {reading:.2f} s ({reading_cpu:.2f} s of CPU)\n"
                f"  audit {seconds:.2f} s = {seconds / reading:.2f}× pandas "
                f"(goal {GOALS[log]}×; {cpu:.2f} s of CPU), "
                f"peak {peak:.2f} GB (goal 3); {start_up:.2f} s for 10,000 rows, "
                f"and {(seconds - start_up) / reading:.2f}× pandas beyond that"
            )


if __name__ == "__main__":
    main()
