"""Compares the shell's answers with Java Paimon's rows: full scans, counts, limits, projections and filters."""

import random
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from cases import Case, read_cases
from filters import ORDERED, draw_filters, kept, sort_key
from harness import Tally, parse_arguments, select, tables_folder
from literals import condition_sql
from rows import Rows, bag, copied_rows, difference, project
from schemas import FLOATS, Schema

FILTERS_PER_CASE = 18
TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Query:
    sql: str
    rows: Rows
    # With a limit, any that many of the rows are right.
    limit: int | None = None

    def fault(self, got: Rows, schema: Schema) -> str | None:
        if self.limit is None:
            return difference(got, self.rows, schema)
        if len(got) != min(self.limit, len(self.rows)):
            return f"{len(got)} rows of {len(self.rows)}"
        return None if bag(got, schema) <= bag(self.rows, schema) else "rows that are not in the table"


def queries(case: Case, schema: Schema) -> Iterator[Query]:
    source, rows, dice = case.from_clause, case.expected_rows(), random.Random(case.name)
    yield Query(f"SELECT * FROM {source}", rows)
    yield Query(f"SELECT count(*) AS n FROM {source}", [{"n": len(rows)}])
    yield Query(f"SELECT * FROM {source} LIMIT 3", rows, limit=3)

    # A merge needs the key and sequence columns even when the query leaves them out.
    names = [column.name for column in dice.sample(schema.columns, min(2, len(schema.columns)))]
    selected = ", ".join(f'"{name}"' for name in names)
    yield Query(f"SELECT {selected} FROM {source}", project(rows, names))

    # Statistics alone may answer these. Not floats: the minimum of a NaN or of two zeros is the engine's choice.
    ordered = [column for column in schema.columns if column.kind in ORDERED and column.kind not in FLOATS]
    for column in dice.sample(ordered, min(2, len(ordered))):
        values = sorted((r[column.name] for r in rows if r[column.name] is not None), key=lambda v: sort_key(column, v))
        name = f'"{column.name}"'
        summary = {"low": values[0] if values else None, "high": values[-1] if values else None, "n": len(values)}
        yield Query(f"SELECT min({name}) AS low, max({name}) AS high, count({name}) AS n FROM {source}", [summary])

    filters = draw_filters(case.name, schema, list(schema.columns), rows, FILTERS_PER_CASE)
    for conditions in filters:
        where = " AND ".join(map(condition_sql, conditions))
        yield Query(f"SELECT * FROM {source} WHERE {where}", kept(rows, conditions))
    either = filters[:2]
    where = " OR ".join(" AND ".join(map(condition_sql, conditions)) for conditions in either)
    count = sum(any(kept([row], conditions) for conditions in either) for row in rows)
    yield Query(f"SELECT count(*) AS n FROM {source} WHERE {where}", [{"n": count}])


def first_fault(binary: Path, case: Case) -> str | None:
    schema = case.schema()
    asked = list(queries(case, schema))
    with tempfile.TemporaryDirectory() as out:
        files = [Path(out, f"{i}.arrow") for i in range(len(asked))]
        script = Path(out, "script.sql")
        copies = (
            f"COPY ({query.sql}) TO '{file}' STORED AS ARROW;\n" for query, file in zip(asked, files, strict=True)
        )
        script.write_text("".join(copies), encoding="utf-8")
        command = [str(binary), "--warehouse", str(case.folder / "warehouse"), "-q", "-f", str(script)]
        try:
            shell = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            return f"no answer in {TIMEOUT_SECONDS} s"
        if shell.returncode:
            last_written = max((i for i, file in enumerate(files) if file.exists()), default=-1)
            stopped_at = asked[min(last_written + 1, len(asked) - 1)]
            return f"exit code {shell.returncode} near {stopped_at.sql}: {shell.stderr.strip()[-400:]}"
        for query, file in zip(asked, files, strict=True):
            try:
                fault = query.fault(copied_rows(file), schema)
            except (pa.ArrowException, ValueError, TypeError, OverflowError, LookupError, AttributeError) as error:
                fault = f"a result that does not fit the column's type: {error!r}"
            if fault:
                return f"{query.sql}: {fault}"
    return None


def main() -> None:
    arguments, tally = parse_arguments(__doc__), Tally()
    with tables_folder(arguments) as folder, ThreadPoolExecutor(2) as pool:
        cases = read_cases(folder)
        selected = select((case.name for case in cases), arguments)
        cases = [case for case in cases if case.name in selected]
        for case, fault in zip(cases, pool.map(lambda case: first_fault(arguments.binary, case), cases), strict=True):
            tally.record(case.name, fault)
    tally.finish()


if __name__ == "__main__":
    main()
