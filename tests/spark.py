"""A Spark session on this machine's loopback address."""

import sys
from contextlib import contextmanager

import pytest


@contextmanager
def local_spark(folder, n_partitions):
    sql = pytest.importorskip("pyspark.sql")
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.adaptive.enabled": "false",  # it would merge these small partitions
        "spark.sql.shuffle.partitions": str(n_partitions),
        "spark.sql.execution.arrow.maxRecordsPerBatch": "77",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with sql.SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
            yield spark
