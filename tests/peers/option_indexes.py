"""File indexes: each side must skip by the other's as many files as by its own, and lose no row."""

import re
from typing import Any

from stage import Stage, same, scenario
from turns import KEYED, Pair, Table

FILES = 4
# Each type, with the value that it has for a number, and that value in SQL.
TYPES: dict[str, tuple[Any, str]] = {
    "TINYINT": (lambda n: n - 20, "{}"),
    "SMALLINT": (lambda n: n * 100 - 900, "{}"),
    "INT": (lambda n: n * 70000 - 900000, "{}"),
    "BIGINT": (lambda n: (n - 9) * 2**40, "{}"),
    "FLOAT": (lambda n: n / 4 - 3.125, "CAST({} AS FLOAT)"),
    "DOUBLE": (lambda n: n / 4 - 3.125, "CAST({} AS DOUBLE)"),
    "STRING": (lambda n: f"é{n:03}" * (n % 5 + 1), "'{}'"),
    "DATE": (lambda n: f"{1950 + n}-03-04", "DATE '{}'"),
    "TIMESTAMP(3)": (lambda n: f"{1950 + n}-03-04T05:06:07.123", "CAST('{}' AS TIMESTAMP(3))"),
    "TIMESTAMP(6)": (lambda n: f"{1950 + n}-03-04T05:06:07.123456", "CAST('{}' AS TIMESTAMP(6))"),
}
COLUMNS = {"k": "INT NOT NULL"} | {f"c{number}": name for number, name in enumerate(TYPES)}
INDEXED = ",".join(list(COLUMNS)[1:])


def files_that_we_read(table: Table, conditions: list[str]) -> list[int]:
    plans = table.shell.run(*(f"EXPLAIN FORMAT indent SELECT * FROM db.{table.name} WHERE {c}" for c in conditions))
    return [int(found) for plan in plans for found in re.findall(r"files_kept=(\d+)", plan["plan"])]


def check_indexes(stage: Stage, options: dict[str, str]) -> None:
    pair = Pair.create(stage, COLUMNS, options | {"metadata.stats-mode": "none", "write-only": "true"})
    for file in range(FILES):
        numbers = [10 * file + n for n in (3, 1, 4, 1, 5, 9, 2, 6)]
        pair.insert(*((10 * file + k, *(make(n) for make, _ in TYPES.values())) for k, n in enumerate(numbers)))
    wanted = [(f"c{number}", make(21), sql) for number, (make, sql) in enumerate(TYPES.values())]
    conditions = [f"{column} = {sql.format(value)}" for column, value, sql in wanted]
    for table in pair.both:
        unskipped = table.java("read", filters=[[[column, "=", value]] for column, value, _ in wanted])
        for rows in unskipped:
            assert {21, 23} <= {row["k"] for row in rows} <= set(range(20, 30)), (table.name, rows)
        same(files_that_we_read(table, conditions), [1] * len(TYPES))
        counts = table.shell.run(*(f"SELECT count(*) AS n FROM db.{table.name} WHERE {c}" for c in conditions))
        same(counts, [{"n": 2}] * len(TYPES))
        same({row["status"] for row in table.shell.run(f"CALL sys.verify('db.{table.name}', true)")}, {"ok"})


@scenario
def bloom_filters(stage: Stage) -> None:
    sized = {f"file-index.bloom-filter.{column}.items": "1000" for column in INDEXED.split(",")}
    embedded = {"file-index.in-manifest-threshold": "1 mb"}
    for options in (
        {},
        embedded,
        KEYED | {"deletion-vectors.enabled": "true", "deletion-vectors.merge-on-read": "true"},
    ):
        check_indexes(stage, {"file-index.bloom-filter.columns": INDEXED} | sized | options)


@scenario
def bitmaps(stage: Stage) -> None:
    for options in ({}, {"file-index.bitmap.c2.version": "1", "file-index.bitmap.c6.index-block-size": "64 b"}):
        check_indexes(stage, {"file-index.bitmap.columns": INDEXED} | options)


@scenario
def a_timestamp_that_orc_has_changed_is_still_found(stage: Stage) -> None:
    table = Table(stage, stage.shell(), "t", {"k": "INT", "at": "TIMESTAMP(3)"})
    table.create({"file.format": "orc", "file-index.bitmap.columns": "at"})
    table.java("write", rows=table.rows((1, "1969-12-31T23:59:59.999000000")))
    same(table.javas_rows(), table.rows((1, "1970-01-01T00:00:00.999000000")))
    same(table.shell.run("SELECT k FROM db.t WHERE \"at\" = TIMESTAMP '1970-01-01 00:00:00.999'"), [{"k": 1}])
