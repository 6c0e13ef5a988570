"""A streamed audit by day, from a folder of Parquet files to its report, against pyarrow's scan of them.

python benchmarks/streamed_audit.py [--rows 200000000] [--groups 5000] [--ids numbers text] [--spark]

The goals are under 1.5 GB, and at most 2× the scan's time. The scan reads every batch on all cores and does
nothing with it. Only the audit's time includes starting Python. With --spark, a local Spark with two workers
audits the same files, and must give the same figures. The log takes about 5 bytes of disk for each row.
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq
from rerank_files import time_command

import recbole_fair as rf

N_ITEMS, K, DAYS, LISTS_AT_ONCE = 50_000, 10, 30, 100_000
RULE = "brand<=5%"


def write_inputs(folder: Path, ids: str, n_rows: int, n_groups: int) -> None:
    """A file for each day. A tenth of the lists are guests', and a user has ten lists on average."""
    rng, n_lists = np.random.default_rng(0), n_rows // K

    def named(prefix: str, numbers: pa.Array) -> pa.Array:
        return (
            numbers if ids == "numbers" else pc.binary_join_element_wise(prefix, numbers.cast("string"), "")
        )

    (folder / "log").mkdir(parents=True)
    brands = [f"brand {number}" for number in rng.permutation(N_ITEMS) % n_groups]
    catalogue = named("item-", pa.array(np.arange(N_ITEMS)))
    pq.write_table(pa.table({"item_id": catalogue, "brand": brands}), folder / "items.parquet")

    def rows_of(requests: np.ndarray) -> pa.Table:
        count, each = len(requests), np.repeat(np.arange(len(requests)), K)
        first = (N_ITEMS * rng.random((count, 1)) ** 3).astype(int)
        items = (first + rng.integers(1, 500, (count, K)).cumsum(axis=1)).ravel() % N_ITEMS
        users = pa.array(rng.integers(n_lists // 10, size=count), mask=rng.random(count) < 0.1)
        times = np.datetime64("2024-03-01", "ms") + (requests * (DAYS * 86_400_000 / n_lists)).astype(int)
        ranks = np.tile(np.arange(1, K + 1), count)
        columns = {
            "request_id": named("request-", pa.array(requests)).take(each),
            "user_id": named("user-", users).take(each),
            "timestamp": pa.array(times[each], pa.timestamp("ms", "UTC")),
            "item_id": catalogue.take(items),
            "rank": ranks,
            "click": (rng.random(len(ranks)) < 0.1 / ranks).astype(int),
        }
        return pa.table(columns)

    for day, requests in enumerate(np.array_split(np.arange(n_lists), DAYS)):
        tables = map(rows_of, np.array_split(requests, -(-len(requests) // LISTS_AT_ONCE)))
        first = next(tables)
        with pq.ParquetWriter(folder / "log" / f"part-{day:02d}.parquet", first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)


def time_scan(folder: Path) -> tuple[float, float]:
    """Seconds on the clock, and seconds of CPU."""
    start, cpu_start = time.perf_counter(), time.process_time()
    for _ in pyarrow.dataset.dataset(folder / "log").to_batches():
        pass
    return time.perf_counter() - start, time.process_time() - cpu_start


def time_audit(folder: Path) -> tuple[float, float, float]:
    files = [f"--lists={folder / 'log'}", f"--items={folder / 'items.parquet'}", f"--output={folder / 'out'}"]
    return time_command(["audit", *files, "--group-column=brand", f"--rule={RULE}", "--by=day", "--stream"])


def check_spark(folder: Path) -> float:
    """Audit the log with Spark, compare its figures with the command's, and return the seconds it took."""
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {"spark.ui.enabled": "false", "spark.driver.memory": "3g", "spark.local.dir": str(folder)}
    settings |= {"spark.driver.host": "127.0.0.1", "spark.sql.shuffle.partitions": "8"}
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
        start, log = time.perf_counter(), spark.read.parquet(str(folder / "log"))
        results = rf.audit(
            log, folder / "items.parquet", group_column="brand", fair={"rules": RULE}, by="day"
        )
        seconds = time.perf_counter() - start
    streamed = rf.Results.load(folder / "out")
    pd.testing.assert_frame_equal(results.slices(), streamed.slices(), rtol=1e-8)
    pd.testing.assert_frame_equal(results.clicks(), streamed.clicks(), rtol=1e-8)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000_000)
    parser.add_argument("--groups", type=int, default=5000)
    parser.add_argument("--ids", nargs="+", choices=["numbers", "text"], default=["numbers", "text"])
    parser.add_argument("--spark", action="store_true")
    arguments = parser.parse_args()
    for ids in arguments.ids:
        with tempfile.TemporaryDirectory() as name:
            small, large = Path(name, "small"), Path(name, "large")
            # A child inherits its parent's peak memory, so the parent does no heavy work.
            with ProcessPoolExecutor(1) as worker:
                worker.submit(write_inputs, small, ids, 30_000, arguments.groups).result()
                worker.submit(write_inputs, large, ids, arguments.rows, arguments.groups).result()
                scan, scan_cpu = min(worker.map(time_scan, [large] * 2))
            start_up, _, _ = min(time_audit(small) for _ in range(2))
            seconds, cpu, peak = time_audit(large)
            print(
                f"ids as {ids}: {arguments.rows:,} rows; the scan {scan:.2f} s ({scan_cpu:.2f} s of CPU)\n"
                f"  audit {seconds:.2f} s = {seconds / scan:.2f}× the scan (goal 2×; {cpu:.2f} s of CPU), "
                f"peak {peak:.2f} GB (goal 1.5); {start_up:.2f} s for 30,000 rows",
                flush=True,
            )
            if arguments.spark:
                with ProcessPoolExecutor(1) as worker:
                    seconds = worker.submit(check_spark, large).result()
                print(f"  Spark gives the same figures, in {seconds:.0f} s")


if __name__ == "__main__":
    main()
