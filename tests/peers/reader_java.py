"""Java Iceberg's generic reader."""

from functools import reduce
from typing import Any

from filters import Condition
from harness import JavaProcess
from promises import Promise
from readers import FilterLimit, Reader, Scan, iceberg_value
from rows import Rows
from schemas import TIMESTAMPS

TESTS = {"=": "eq", "<": "lt", "<=": "lt-eq", ">": "gt", ">=": "gt-eq", "IS NULL": "is-null"}


def is_on_milliseconds(condition: Condition, promise: Promise) -> bool:
    versions = [column for column in promise.all_columns() if column.id == condition.column.id]
    return condition.value is not None and any(v.kind in (*TIMESTAMPS, "TIME") and v.precision <= 3 for v in versions)


def is_beside_a_variant(condition: Condition, promise: Promise) -> bool:
    return condition.column.id in (0, 1) and any(column.contains("VARIANT") for column in promise.all_columns())


class JavaIceberg(Reader):
    name = "Java Iceberg"
    ignores_name_mapping = True
    reads_orc_and_avro = True
    filter_limits = (
        FilterLimit("it takes a row group's millisecond statistics for microseconds", is_on_milliseconds, prunes=True),
        FilterLimit("a variant's two parts reuse field ids 0 and 1 in the files", is_beside_a_variant, prunes=True),
    )

    def __init__(self, process: JavaProcess) -> None:
        self.process = process

    def read(self, scan: Scan) -> Rows:
        terms = [term for condition in scan.conditions for term in terms_of(condition)]
        where = reduce(lambda left, right: {"type": "and", "left": left, "right": right}, terms) if terms else None
        return self.process.ask(
            location=scan.metadata_file, columns=scan.names, filter=where, tag=scan.tag, prune_only=scan.prune_only
        )


def terms_of(condition: Condition) -> list[dict[str, Any]]:
    term = {"type": TESTS[condition.test], "term": condition.column.name}
    if condition.value is None:
        return [term]
    # Iceberg's expressions sort null first, so engines add this to get SQL's meaning.
    return [term | {"type": "not-null"}, term | {"value": iceberg_value(condition)}]
