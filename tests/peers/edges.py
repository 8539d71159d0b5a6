"""Writes whose records Java would merge wrongly if they were stored as they come, and the checksums of our pages."""

import pyarrow.parquet as pq

from harness import JavaProcess, Tally
from shell import Shell

AGGREGATES = "'merge-engine' = 'aggregation', 'fields.v.aggregate-function'"
KEYED = "(k INT PRIMARY KEY, p INT, v INT"
SPANNING = f"{KEYED}) PARTITIONED BY (p) WITH"
KINDS = f"{KEYED}, op STRING) WITH ('rowkind.field' = 'op',"

# A table's definition, its statements or inserted values, and its rows as k, p, v.
CASES: dict[str, tuple[str, list[str], list[tuple[int, int, int | None]]]] = {
    "deleted_sum": (
        f"{KEYED} NOT NULL) WITH ({AGGREGATES} = 'sum', 'aggregation.remove-record-on-delete' = 'true')",
        ["(1, 1, 10)", "DELETE FROM {} WHERE k = 1", "(1, 1, 5)"],
        [(1, 1, 5)],
    ),
    "retracted_product": (
        f"{KINDS} {AGGREGATES} = 'product')",
        ["(1, 1, 2, '+I')", "(1, 1, 2, '-U'), (1, 1, 3, '+U')"],
        [(1, 1, 3)],
    ),
    "early_retraction": (f"{KINDS} {AGGREGATES} = 'sum')", ["(1, 1, 2, '-U')", "(1, 1, 5, '+I')"], [(1, 1, 5)]),
    "wrapped_sum": (
        f"{KEYED}) WITH ({AGGREGATES} = 'sum')",
        ["(1, 1, 2000000000)", "(1, 1, 2000000000)"],
        [(1, 1, -294967296)],
    ),
    "moved_despite_ignore_delete": (f"{SPANNING} ('ignore-delete' = 'true')", ["(1, 1, 1)", "(1, 2, 2)"], [(1, 2, 2)]),
    "unsummed_partition": (
        f"{SPANNING} ('merge-engine' = 'aggregation', 'fields.default-aggregate-function' = 'sum')",
        ["(1, 1, 1)", "(1, 1, 2)"],
        [(1, 1, 3)],
    ),
    "moved_and_cleared": (
        f"{SPANNING} ('merge-engine' = 'partial-update')",
        ["(1, 1, 1), (2, 1, 2)", "UPDATE {} SET p = 2 WHERE k = 1", "UPDATE {} SET v = NULL WHERE k = 2"],
        [(1, 2, 1), (2, 1, None)],
    ),
}


def check_merged_rows(shell: Shell, paimon: JavaProcess, tally: Tally) -> None:
    for name, (definition, steps, expected) in CASES.items():
        statements = [f"INSERT INTO {name} VALUES {step}" if step[0] == "(" else step.format(name) for step in steps]
        shell.run(f"CREATE TABLE {name} {definition}", *statements)
        [rows] = paimon.ask(action="read", warehouse=shell.warehouse, table=f"default.{name}", filters=[[]])
        found = sorted((row["k"], row["p"], row["v"]) for row in rows)
        tally.record(f"edges {name}", None if found == expected else f"Java reads {found}, not {expected}")


def check_page_checksums(shell: Shell, tally: Tally) -> None:
    """Arrow's reader must accept our checksums, and by them notice a flipped bit."""
    options = "'file.compression' = 'none', 'parquet.enable.dictionary' = 'false', 'parquet.page.size' = '1 kb'"
    shell.run(f"CREATE TABLE pages WITH ({options}) AS SELECT value FROM range(5000) ORDER BY value")
    [file] = shell.warehouse.glob("default.db/pages/*/*.parquet")
    values = pq.read_table(file, page_checksum_verification=True)["value"].to_pylist()
    tally.record("edges checksums", None if values == list(range(5000)) else "Arrow reads other values")

    content = bytearray(file.read_bytes())
    content[content.index((4321).to_bytes(8, "little") + (4322).to_bytes(8, "little"))] ^= 1
    file.write_bytes(content)
    try:
        pq.read_table(file, page_checksum_verification=True)
        fault: str | None = "Arrow did not notice"
    except OSError as error:
        fault = None if "CRC" in str(error) else str(error)
    tally.record("edges flipped bit", fault)
