"""`recbole-fair rerank` from file to file, against the time that pandas takes to read the scores.

python benchmarks/rerank_files.py [--users 100000] [--candidates 200] [--methods optimal pct]
python benchmarks/rerank_files.py --against CHECKOUT_OF_0.1.0

The aim is at most 3× that time, in under 3 GB. The command's time includes starting Python; pandas' does not.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_fair.files.writing.tables import write_table

N_ITEMS, HISTORY_LENGTH = 50_000, 10
BYTECODE = tempfile.TemporaryDirectory()


def write_inputs(folder: Path, n_users: int, n_candidates: int) -> None:
    rng = np.random.default_rng(0)
    high = rng.random(N_ITEMS) < 0.2
    write_table(
        folder / "items.csv", {"item_id": np.arange(N_ITEMS), "quality": np.where(high, "high", "low")}
    )
    steps = rng.integers(1, N_ITEMS // n_candidates, (n_users, n_candidates), dtype=np.int32)
    items = (rng.integers(N_ITEMS, size=(n_users, 1)) + steps.cumsum(axis=1)) % N_ITEMS
    items = rng.permuted(items, axis=1).ravel()
    users = np.repeat(np.arange(n_users), n_candidates)
    scores = (rng.standard_normal(len(items)) - 0.3 * high[items]).astype(np.float32)
    write_table(folder / "scores.csv", {"user_id": users, "item_id": items, "score": scores})
    users = np.repeat(np.arange(n_users), HISTORY_LENGTH)
    write_table(folder / "history.csv", {"user_id": users, "item_id": rng.integers(N_ITEMS, size=len(users))})


def time_pandas(path: Path) -> tuple[float, float]:
    """Seconds on the clock, and seconds of CPU."""
    start, cpu_start = time.perf_counter(), time.process_time()
    pd.read_csv(path)
    return time.perf_counter() - start, time.process_time() - cpu_start


def time_rerank(folder: Path, method: str, checkout: Path | None = None) -> tuple[float, float, float]:
    files = [f"--{name}={folder / name}.csv" for name in ("scores", "history", "items")]
    flags = ["--group-column=quality", f"--method={method}", f"--output={folder / 'lists.csv'}"]
    return time_command(["rerank", *files, *flags], checkout)


def time_command(arguments: list[str], checkout: Path | None = None) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and peak memory in GB. `checkout` holds another version."""
    start = time.perf_counter()
    # An installed package has its bytecode, whatever this environment says.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": BYTECODE.name}
    command = [sys.executable, "-m", "recbole_fair", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment, cwd=checkout)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"recbole-fair {' '.join(arguments)} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--candidates", type=int, default=200)
    parser.add_argument("--methods", nargs="+", default=["optimal", "pct"])
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="time that version's pct too")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        small, large = Path(name, "small"), Path(name, "large")
        # A child inherits its parent's peak memory, so the parent does no heavy work.
        with ProcessPoolExecutor(1) as worker:
            worker.submit(write_inputs, small, 1000, arguments.candidates).result()
            worker.submit(write_inputs, large, arguments.users, arguments.candidates).result()
            reading, reading_cpu = min(worker.map(time_pandas, [large / "scores.csv"] * 2))
        megabytes = (large / "scores.csv").stat().st_size / 1e6
        print(f"{arguments.users:,} users × {arguments.candidates} candidates, {megabytes:,.0f} MB")
        print(f"pandas.read_csv: {reading:.2f} s ({reading_cpu:.2f} s of CPU)")
        taken = {}
        for method in arguments.methods:
            time_rerank(small, method)  # compiles the kernels
            start_up, start_up_cpu, _ = time_rerank(small, method)
            seconds, cpu, peak = taken[method] = time_rerank(large, method)
            print(
                f"{method}: {seconds:.2f} s = {seconds / reading:.2f}× pandas ({cpu:.2f} s of CPU), "
                f"peak {peak:.2f} GB; {start_up:.2f} s for 1,000 users ({start_up_cpu:.2f} s of CPU)"
            )
        if arguments.against and "pct" in taken:
            time_rerank(small, "pct", arguments.against)
            ratios = np.divide(taken["pct"], time_rerank(large, "pct", arguments.against))
            print("pct against it: time {:.2f}× (goal 1×), CPU {:.2f}×, memory {:.2f}×".format(*ratios))


if __name__ == "__main__":
    main()
