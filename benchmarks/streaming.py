"""`recbole-fair rerank --prices` on scores that come in no useful order. The goal is under 1.5 GB.

python benchmarks/streaming.py [--rows 50000000] [--format parquet|csv]

Each user's rows are spread over the whole table, and the history is a fifth as long as the scores.
"""

import argparse
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from rerank_files import time_command

from recbole_fair.files.writing.tables import write_batches, write_table

N_ITEMS, N_CANDIDATES, HISTORY_LENGTH, SAMPLE = 50_000, 100, 20, 5000


def rows(n_users: int, per_user: int, indie: np.ndarray, seed: int) -> Iterator[pa.RecordBatch]:
    """One row for every user, then a second one for every user, and so on."""
    random = np.random.default_rng(seed)
    items = random.integers(N_ITEMS, size=n_users)
    for _ in range(per_user):
        items = (items + random.integers(1, N_ITEMS // per_user, n_users)) % N_ITEMS
        scores = (random.standard_normal(n_users) - 0.3 * indie[items]).astype(np.float32)
        yield pa.record_batch({"user_id": np.arange(n_users), "item_id": items, "score": scores})


def write_inputs(folder: Path, n_users: int, suffix: str) -> None:
    indie, ids = np.random.default_rng(0).random(N_ITEMS) < 0.2, np.arange(N_ITEMS)
    items = {"item_id": ids, "group": np.where(indie, "indie", "major"), "brand": np.sqrt(ids).astype(int)}
    write_table(folder / "items.csv", items)
    for size, count in {"sample": SAMPLE, "all": n_users}.items():
        for name, per_user in {"scores": N_CANDIDATES, "history": HISTORY_LENGTH}.items():
            first = next(batches := rows(count, per_user, indie, per_user))
            write_batches(folder / f"{size}-{name}.{suffix}", first.schema, chain([first], batches))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, suffix = Path(temporary), arguments.format
        with ProcessPoolExecutor(1) as pool:  # a command's peak memory starts from its parent's
            pool.submit(write_inputs, folder, arguments.rows // N_CANDIDATES, suffix).result()

        def rerank(size: str, *flags: str) -> tuple[float, float, float]:
            files = (f"--{name}={folder}/{size}-{name}.{suffix}" for name in ("scores", "history"))
            return time_command(["rerank", *files, f"--output={folder}/lists.{suffix}", *flags])

        rules = ["--target=indie>=30%", "--rule=brand<=0.8%"]
        rerank("sample", f"--items={folder}/items.csv", *rules, f"--save-prices={folder}/prices.json")
        wall, cpu, memory = rerank("all", f"--prices={folder}/prices.json")
    print(f"{arguments.rows:,} rows, with every rule met: {wall:.0f} s, {cpu:.0f} s of CPU.")
    print(f"Peak memory: {memory:.2f} GB. The goal is under 1.5 GB.")


if __name__ == "__main__":
    main()
