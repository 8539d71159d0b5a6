"""The changelogs that compaction produces, and record-level expiry, beside Java Paimon's of the same commits."""

import json
import random
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rows import Rows
from stage import Stage, same, scenario
from turns import KEYED, Table, same_lists

COLUMNS = {"k": "INT NOT NULL", "a": "BIGINT", "b": "STRING", "seq": "BIGINT", "op": "STRING"}
# Enough rows for the oldest level to stay apart, and to get a lookup file.
LOADED_ROWS = 9000
COMMITS = 9
SUM = {"merge-engine": "aggregation", "fields.a.aggregate-function": "sum"}
RETRACTING_SUM = SUM | {f"fields.{name}.ignore-retract": "true" for name in ("b", "seq", "op")}
PARTIAL = {"merge-engine": "partial-update"}
LOOKUP = {"changelog-producer": "lookup"}
FULL = {"changelog-producer": "full-compaction"}
VECTORS = {"deletion-vectors.enabled": "true"}
DEDUPLICATED = {"changelog-producer.row-deduplicate": "true"}
IGNORING = DEDUPLICATED | {"changelog-producer.row-deduplicate-ignore-fields": "seq,op"}


@dataclass(frozen=True)
class Design:
    options: dict[str, str]
    # The kinds of record for keys of the first load.
    kinds: tuple[str, ...] = ("+I",)


DELETES = ("+I", "+U", "+U", "-D")
DESIGNS = {
    "lookup": Design(LOOKUP, DELETES),
    "lookup_vectors": Design(LOOKUP | VECTORS, DELETES),
    "lookup_dynamic": Design(LOOKUP | {"bucket": "-1"}, DELETES),
    "lookup_sequence": Design(LOOKUP | {"sequence.field": "seq"}, DELETES),
    "lookup_sequence_vectors": Design(LOOKUP | VECTORS | {"sequence.field": "seq"}),
    "lookup_first_row": Design(LOOKUP | {"merge-engine": "first-row"}),
    "lookup_sum": Design(LOOKUP | RETRACTING_SUM, ("+I", "+I", "-U")),
    "lookup_sum_vectors": Design(LOOKUP | VECTORS | SUM),
    "lookup_partial": Design(LOOKUP | PARTIAL),
    "lookup_groups": Design(
        LOOKUP | PARTIAL | {"fields.seq.sequence-group": "a", "fields.a.aggregate-function": "sum"}
    ),
    "lookup_deduplicated": Design(LOOKUP | DEDUPLICATED, DELETES),
    "lookup_ignoring": Design(LOOKUP | IGNORING, DELETES),
    "lookup_no_before": Design(LOOKUP | {"changelog-producer.ignore-update-before": "true"}, DELETES),
    "lookup_no_delete": Design(LOOKUP | {"changelog-producer.ignore-delete": "true"}, DELETES),
    "forced_sum": Design(SUM | {"force-lookup": "true"}),
    "full": Design(FULL, DELETES),
    "full_sequence": Design(FULL | {"sequence.field": "seq"}),
    "full_sum": Design(FULL | RETRACTING_SUM, ("+I", "+I", "-U")),
    "full_partial": Design(FULL | PARTIAL),
    "full_ignoring": Design(FULL | IGNORING | {"full-compaction.delta-commits": "3"}, DELETES),
}


def random_commits(name: str, design: Design) -> list[Rows]:
    dice = random.Random(name)

    def row(key: int, kind: str) -> dict[str, Any]:
        values = {"a": dice.choice([None, 1, 2]), "b": dice.choice([None, "x"]), "seq": dice.randrange(4)}
        return {"k": key, **values, "op": kind}

    def change() -> dict[str, Any]:
        if dice.random() < 0.2:
            return row(LOADED_ROWS + dice.randrange(20), "+I")
        return row(dice.randrange(0, LOADED_ROWS, LOADED_ROWS // 30), dice.choice(design.kinds))

    load = [row(key, "+I") | {"a": key, "b": str(dice.random())} for key in range(LOADED_ROWS)]
    return [load, *([change() for _ in range(25)] for _ in range(COMMITS))]


def compare_with_java(stage: Stage, name: str, design: Design) -> None:
    """Java writes one table, one process of the shell another, and they take turns on a third."""
    shell, commits = stage.shell(), random_commits(name, design)
    options = design.options | ({"rowkind.field": "op"} if len(design.kinds) > 1 else {})
    javas, ours, shared = (
        Table(stage, shell, table, COLUMNS).create(KEYED | options) for table in ("javas", "ours", "shared")
    )
    shell.run(*map(ours.insert, commits))
    for number, rows in enumerate(commits):
        javas.java("sink", rows=rows)
        if number % 2:
            shell.run(shared.insert(rows))
        else:
            shared.java("sink", rows=rows)
    rows = javas.javas_rows()
    same_lists(javas.our_rows(), rows, "our read of Java's row")
    if "full-compaction" not in design.options.values():
        levels = shell.run('SELECT DISTINCT level FROM db."ours$files"')
        assert len(levels) > 1 and {"level": 0} not in levels, levels
    for table in (ours, shared):
        same_lists(table.javas_rows(), rows, f"Java's read of {table.name}, row")
        same_lists(table.our_rows(), rows, f"our read of {table.name}, row")
        if "changelog-producer" in options:
            same_lists(table.changelog(), javas.changelog(), f"changelog of {table.name}, commit")


def comparison(name: str, design: Design) -> Callable[[Stage], None]:
    def compare(stage: Stage) -> None:
        compare_with_java(stage, name, design)

    compare.__name__ = name
    return compare


for design_name, table_design in DESIGNS.items():
    scenario(comparison(design_name, table_design))


def short(changelog: list[list[Any]], column: str = "a") -> list[list[str]]:
    return [[f"{kind} {row['k']} {row[column]}" for kind, row in commit] for commit in changelog]


@scenario
def statements(stage: Stage) -> None:
    """An update that lowers the sequence field rewrites the bucket, and still reaches the consumers."""
    for producer in (LOOKUP, FULL):
        table = Table(stage, stage.shell(), "t", COLUMNS).create(KEYED | producer | {"sequence.field": "seq"})
        table.shell.run(
            "INSERT INTO db.t (k, a, seq) VALUES (1, 10, 5), (2, 20, 5), (3, 30, 5)",
            "UPDATE db.t SET a = 11, seq = 1 WHERE k = 1",
            "DELETE FROM db.t WHERE k = 2",
            "CALL sys.compact('db.t')",
            "INSERT OVERWRITE db.t (k, a, seq) VALUES (4, 40, 1)",
            "INSERT INTO db.t (k, a, seq) VALUES (4, 41, 2)",
        )
        wanted = [["+I 1 10", "+I 2 20", "+I 3 30"], ["-U 1 10", "+U 1 11"], ["-D 2 20"], ["-U 4 40", "+U 4 41"]]
        same(short(table.changelog()), wanted)


@scenario
def dedicated_compaction(stage: Stage) -> None:
    """Under write-only, either side's compaction job logs what the other wrote."""
    for producer in (LOOKUP, FULL):
        table = Table(stage, stage.shell(), "t", COLUMNS).create(KEYED | producer | SUM | {"write-only": "true"})
        table.shell.run(*["INSERT INTO db.t (k, a) VALUES (1, 10)"] * 2)
        same(table.changelog(), [])
        table.java("compact")
        table.java("write", rows=[dict.fromkeys(COLUMNS) | {"k": 1, "a": 5}])
        table.shell.run("CALL sys.compact('db.t')")
        same(short(table.changelog()), [["+I 1 20"], ["-U 1 20", "+U 1 25"]])


@scenario
def ingest_waits_for_delta_commits(stage: Stage) -> None:
    table = Table(stage, stage.shell(), "t", COLUMNS).create(KEYED | FULL | {"full-compaction.delta-commits": "2"})
    lines = "".join(json.dumps({"k": 1, "a": value}) + "\n" for value in range(5))
    flags = ["--warehouse", str(table.shell.warehouse), "--table", "db.t", "--format", "json", "--commit-rows", "1"]
    subprocess.run([stage.binary, "ingest", *flags, "-"], input=lines, text=True, check=True, capture_output=True)
    same(short(table.changelog()), [["+I 1 1"], ["-U 1 1", "+U 1 3"], ["-U 1 3", "+U 1 4"]])


@scenario
def record_expiry(stage: Stage) -> None:
    now = int(time.time())
    old = now - 7200

    def timestamp(seconds: int) -> str:
        return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))

    times: list[tuple[str, Callable[[int], Any]]] = [
        ("INT", int),
        ("BIGINT", int),
        ("BIGINT", lambda seconds: seconds * 1000),
        ("TIMESTAMP(3)", timestamp),
    ]
    expiry = {"record-level.expire-time": "1 h", "record-level.time-field": "t"}
    for (kind, spell), options in zip(
        times * 2, [{}, SUM, PARTIAL, {}, LOOKUP, LOOKUP | SUM, FULL, VECTORS], strict=True
    ):
        shell, columns = stage.shell(), {"k": "INT NOT NULL", "a": "BIGINT", "t": kind}
        javas, ours = (
            Table(stage, shell, name, columns).create(KEYED | options | expiry) for name in ("javas", "ours")
        )
        commits = [[(1, old), (2, now), (3, None), (4, old), (5, now)], [(4, now), (5, old), (6, old), (2, now)]]
        for number, commit in enumerate(commits):
            rows = [{"k": key, "a": number + 1, "t": seconds and spell(seconds)} for key, seconds in commit]
            javas.java("sink", rows=rows)
            shell.run(ours.insert(rows))
            same(ours.javas_rows(), javas.javas_rows())
        javas.java("compact")
        shell.run("CALL sys.compact('db.ours')")
        same(ours.javas_rows(), javas.javas_rows())
        same([row["k"] for row in ours.our_rows()], [2, 3, 4, 5])
        if "changelog-producer" in options:
            same(ours.changelog(), javas.changelog())
