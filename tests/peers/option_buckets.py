"""Postponed buckets, `sys.rescale` and the time to live of keys, beside Java Paimon and Flink."""

import subprocess
import time

from harness import RUN
from stage import Stage, same, scenario
from turns import KEYED, Pair, Table

COLUMNS = {"k": "INT NOT NULL", "v": "BIGINT"}
PARTITIONED = {"k": "INT NOT NULL", "p": "STRING NOT NULL", "v": "BIGINT"}
POSTPONED = KEYED | {"bucket": "-2"}
SUM = {"merge-engine": "aggregation", "fields.v.aggregate-function": "sum"}
FLINKS_PAIMON = "1.3.1"


def values(table: Table) -> list[tuple[object, ...]]:
    return [tuple(row.values()) for row in table.agreed_rows()]


def bucket_counts(table: Table) -> set[int]:
    return {file["facts"]["total buckets"] for file in table.java("files") if file["bucket"] >= 0}


def check_lookups(table: Table) -> None:
    """Java finds a key only in the bucket that it hashes to."""
    rows = table.agreed_rows()
    found = table.java("read", filters=[[["k", "=", row["k"]]] for row in rows])
    assert all(row in unskipped for row, unskipped in zip(rows, found, strict=True))


@scenario
def the_shell_places_javas_postponed_rows(stage: Stage) -> None:
    for options in ({}, {"deletion-vectors.enabled": "true"}, {"changelog-producer": "lookup"}):
        sized = {"postpone.target-row-num-per-bucket": "10"}
        table = Table(stage, stage.shell(), "t", COLUMNS).create(POSTPONED | sized | options)
        table.java("write", rows=table.rows(*((k, 1) for k in range(25, 0, -1)), (3, 2)))
        table.java("write", rows=table.rows((4, 3)), deleted=table.rows((5, 0)))
        same(values(table), [])
        table.shell.run("CALL sys.compact('db.t')")
        same(values(table)[:5], [(1, 1), (2, 1), (3, 2), (4, 3), (6, 1)])
        same(bucket_counts(table), {3})
        check_lookups(table)

        # Older postponed rows must not overtake a statement.
        table.java("write", rows=table.rows((1, 5), (2, 5)))
        table.shell.run("INSERT INTO db.t VALUES (1, 6)")
        table.java("write", rows=table.rows((3, 7)))
        table.shell.run("UPDATE db.t SET v = v + 1 WHERE k = 3", "CALL sys.compact('db.t')")
        same(values(table)[:3], [(1, 6), (2, 5), (3, 8)])
        if "changelog-producer" in options:
            changes = [(kind, row["v"]) for commit in table.changelog() for kind, row in commit if row["k"] == 3]
            same(changes, [("+I", 2), ("-U", 2), ("+U", 7), ("-U", 7), ("+U", 8)])


@scenario
def flink_places_the_shells_postponed_rows(stage: Stage) -> None:
    options = {"postpone.batch-write-fixed-bucket": "false", "postpone.default-bucket-num": "2"}
    shell = stage.shell()
    plain = Table(stage, shell, "plain", COLUMNS).create(POSTPONED | options)
    summed = Table(stage, shell, "summed", COLUMNS).create(POSTPONED | options | SUM)
    for table in (plain, summed):
        shell.run(*(table.insert(table.rows((2, v), (1, v), (2, v + 10), (v + 2, 0))) for v in (1, 2)))
        same(values(table), [])
    script = stage.folder / "compact.sql"
    script.write_text("CALL sys.compact('db.plain');\nCALL sys.compact('db.summed');\n")
    subprocess.run([RUN, "flink-sql", FLINKS_PAIMON, shell.warehouse, script], check=True, capture_output=True)
    same(values(plain), [(1, 2), (2, 12), (3, 0), (4, 0)])
    same(values(summed), [(1, 3), (2, 26), (3, 0), (4, 0)])
    shell.run("DELETE FROM db.plain WHERE k = 3")
    same(values(plain), [(1, 2), (2, 12), (4, 0)])


@scenario
def a_batch_chooses_and_outgrows_its_buckets(stage: Stage) -> None:
    options = {"postpone.target-row-num-per-bucket": "10", "postpone.batch-write-fixed-bucket.rescale-load-factor": "2"}
    table = Table(stage, stage.shell(), "t", COLUMNS).create(POSTPONED | options | SUM)
    for rows, buckets in [(25, 4), (80, 4), (90, 16)]:
        table.shell.run(f"INSERT INTO db.t SELECT value, 1 FROM range({rows})")
        same(bucket_counts(table), {buckets})
    same(values(table), [(k, 3 if k < 25 else 2 if k < 80 else 1) for k in range(90)])
    check_lookups(table)


@scenario
def java_goes_on_after_a_rescale(stage: Stage) -> None:
    keyed = {"primary-key": "k,p"}
    for options in (keyed, keyed | SUM, keyed | {"deletion-vectors.enabled": "true"}, {"bucket-key": "k"}):
        pair = Pair.create(stage, PARTITIONED, {"partition": "p", "bucket": "2"} | options)
        for v in (1, 2):
            pair.insert(*((k, "ab"[k % 2], v) for k in range(v, 20)))
        pair.ours.alter({"bucket": "5"})
        pair.ours.shell.run("CALL sys.rescale('db.ours', partition => 'p=a')")
        same(bucket_counts(pair.ours), {2, 5})
        pair.ours.shell.run("CALL sys.rescale('db.ours')")
        same(bucket_counts(pair.ours), {5})
        for table in pair.both:
            table.java("write", rows=table.rows(*((k, "ab"[k % 2], 3) for k in range(10, 30))))
        pair.agreed_rows()
        check_lookups(pair.ours)


@scenario
def keys_are_forgotten_after_their_time_to_live(stage: Stage) -> None:
    options = {"primary-key": "k", "partition": "p", "cross-partition-upsert.index-ttl": "3 s"}
    pair = Pair.create(stage, PARTITIONED, options)
    pair.insert((1, "old", 1), (2, "old", 1))
    time.sleep(3.5)
    pair.insert((1, "new", 2), (3, "new", 2))
    pair.insert((3, "newer", 3))
    same([(row["k"], row["p"]) for row in pair.agreed_rows()], [(1, "new"), (1, "old"), (2, "old"), (3, "newer")])
    pair.ours.shell.run("DELETE FROM db.ours WHERE p = 'old'")
    same(values(pair.ours), [(1, "new", 2), (3, "newer", 3)])
