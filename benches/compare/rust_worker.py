"""paimon-rust behind the requests of worker.rs. It has two statements more: OPEN WAREHOUSE, and PLAN FOLDER [P]."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from pypaimon_rust.datafusion import PaimonCatalog, SQLContext


def plan(folder: str, partition: str = "") -> list[Any]:
    table = Path(folder)
    reader = (
        PaimonCatalog({"warehouse": str(table.parent.parent)}).get_table(f"default.{table.name}").new_read_builder()
    )
    if partition:
        reader = reader.with_filter({"method": "equal", "field": "p", "literals": [int(partition)]})
    return [reader.new_scan().plan()]


def run(context: SQLContext, statement: str) -> list[Any]:
    if statement.startswith("OPEN "):
        context.register_catalog("lake", {"warehouse": statement.removeprefix("OPEN ")})
        return []
    if statement.startswith("PLAN\t"):
        return plan(*statement.split("\t")[1:])
    return list(context.sql(statement))


def rows_of(part: Any) -> list[list[str]]:
    if hasattr(part, "splits"):
        # Each file of a planned table has one row.
        return [[str(sum(split.row_count() for split in part.splits()))]]
    columns = (column.to_pylist() for column in part.columns)
    return [["" if value is None else str(value) for value in row] for row in zip(*columns, strict=True)]


def main() -> None:
    context = SQLContext()
    for request in map(json.loads, sys.stdin):
        if request["fresh"]:
            context = SQLContext()
        started = time.perf_counter()
        parts = [run(context, statement) for statement in request["statements"]][-1]
        seconds = time.perf_counter() - started
        print(json.dumps({"seconds": seconds, "rows": [row for part in parts for row in rows_of(part)]}), flush=True)


main()
