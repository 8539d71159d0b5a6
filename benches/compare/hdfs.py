"""Scans of a table on HDFS, with its one data node on loopback."""

from contextlib import ExitStack
from functools import partial

import hadoop
import tables
from measure import Bench
from sides import open_paimon
from stage import Stage

ROWS_AT_SCALE_1 = 6_000_000
WAREHOUSE = "hdfs://lake/warehouse"
# The columns that Java's "scan" reads, and what it makes of them.
QUERY = "SELECT sum(k) + sum(amount) + sum(octet_length(note)) FROM t"


def hdfs(bench: Bench, _writer: str) -> None:
    rows = int(ROWS_AT_SCALE_1 * bench.scale)
    with ExitStack() as stack:
        cluster = hadoop.plain(Stage(bench.programs.binary, tables.emptied(bench.data / "scratch"), stack))
        ours = stack.enter_context(bench.programs.ours(cluster.environment))
        java = stack.enter_context(bench.programs.java(cluster.environment))
        ours.sql(
            *open_paimon(WAREHOUSE),
            "CREATE TABLE t WITH ('target-file-size' = '32 mb') AS"
            " SELECT value AS k, value * 7919 % 100003 AS amount, md5(CAST(value AS STRING)) AS note"
            f" FROM range({rows})",
        )
        sides = {"java": partial(java.do, "scan", f"{WAREHOUSE}/default.db/t"), "ours": partial(ours.sql, QUERY)}
        times = bench.medians("a scan of HDFS", dict(sides))
    bench.goal("A scan of HDFS", "time / Java", times["ours"] / times["java"], 1)
