"""Planning and publishing tables of many files, each with one row, a hundred to a partition.

Java wrote the table `append`, and this crate wrote `keyed`.
"""

import re
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import duckdb
import duckdb_extensions

import tables
from changelog import KEYS, STRIDE
from changelog import ROWS_AT_SCALE_1 as KEYED_ROWS_AT_SCALE_1
from measure import Bench, check_agreement
from sides import Run, Worker, literal, open_paimon
from tables import LATEST, PUBLISHED

FILES_A_PARTITION, FEW_FILES = 100, 1000
# Otherwise a commit would also expire a snapshot, once the stored table is an hour old.
KEEPS_SNAPSHOTS = {"snapshot.time-retained": "10000 d"}
COLUMNS = "(k BIGINT, p BIGINT, v BIGINT, s STRING) PARTITIONED BY (p)"


def warehouse(bench: Bench, files: int) -> Path:
    def build(folder: Path) -> None:
        options = "'primary-key' = 'p,k', 'bucket' = '1', 'target-file-row-num' = '1', 'write-only' = 'true'"
        with bench.programs.ours() as ours, bench.programs.java() as java:
            ours.sql(*open_paimon(folder), f"CREATE TABLE append {COLUMNS}")
            java.do("fill", folder / "default.db" / "append", files // FILES_A_PARTITION, FILES_A_PARTITION)
            ours.sql(f"CREATE TABLE keyed {COLUMNS} WITH ({options})")
            ours.sql(f"INSERT INTO keyed SELECT value, value / {FILES_A_PARTITION}, 0, 'text' FROM range({files})")

    return tables.once(bench.data / f"files-{files}", build)


def files_planned(ours: Worker, *statements: str, fresh: bool) -> Run:
    run = ours.sql(*statements, fresh=fresh, plan_only=True)
    return Run(run.seconds, [re.findall(r"files_kept=(\d+)", run.rows[0][0])])


def plan(bench: Bench, _writer: str) -> None:
    """Our time covers parsing SQL and optimizing the plan. The peers only list their splits."""
    folder = warehouse(bench, bench.files)
    with bench.programs.ours() as ours, bench.programs.rust() as rust, bench.programs.java() as java:
        for table in ("append", "keyed"):
            for part, partition in {"one partition": [bench.files // FILES_A_PARTITION // 2], "all": []}.items():
                query = f"SELECT * FROM {table}" + "".join(f" WHERE p = {value}" for value in partition)
                words = [folder / "default.db" / table, *partition]
                sides: dict[str, Callable[[], Run]] = {
                    "cold": partial(files_planned, ours, *open_paimon(folder), query, fresh=True),
                    "warm": partial(files_planned, ours, query, fresh=False),
                    "rust": partial(rust.sql, "\t".join(map(str, ["PLAN", *words]))),
                    "java": partial(java.do, "plan", *words),
                }
                if not partition:
                    names, manifests = (
                        f'SELECT file_name FROM "{table}$manifests"',
                        folder / "default.db" / table / "manifest",
                    )
                    sides["apache-avro"] = partial(ours.decode_manifests, names, manifests)
                times = bench.medians(f"planning {table}, {part}", sides)
                work, peer = f"Planning {part}, {table}", min(times["rust"], times["java"])
                bench.goal(work, "cold / the faster peer", times["cold"] / peer, 1 / 2)
                bench.goal(work, "warm / cold", times["warm"] / times["cold"], 0.1)
                if not partition:
                    bench.goal(work, "cold / decoding alone with apache-avro", times["cold"] / times["apache-avro"], 1)


def published_rows(warehouse: Path, table: str) -> list[list[str]]:
    """The rows that the manifests count, as DuckDB reads them."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for extension in ("avro", "iceberg"):
        duckdb_extensions.import_extension(extension, con=connection)
        connection.load_extension(extension)
    entries = f"iceberg_metadata({literal(warehouse / 'iceberg' / 'default' / table)})"
    signed = "if(manifest_content = 'DATA', record_count, -record_count)"
    counted = connection.execute(f"SELECT sum({signed}) FROM {entries} WHERE status <> 'DELETED'").fetchall()
    return [[str(counted[0][0])]]


def publish(bench: Bench, _writer: str) -> None:
    """Java publishes the newest snapshot alone, and we all that are retained. So the goal is for a table with one."""
    scratch = tables.emptied(bench.data / "scratch")
    table = tables.copy_table(warehouse(bench, bench.files) / "default.db" / "append", scratch / "default.db" / "t")
    call = "CALL sys.publish_iceberg('t', options => 'metadata.iceberg.storage=hadoop-catalog')"
    with bench.programs.ours() as ours, bench.programs.java() as java:

        def run(work: Callable[[], Run]) -> Run:
            tables.emptied(scratch / "iceberg")
            return Run(work().seconds, published_rows(scratch, "t"))

        sides: dict[str, Callable[[], Run]] = {
            "ours": partial(run, partial(ours.sql, *open_paimon(scratch), call, fresh=True)),
            "java": partial(run, partial(java.do, "publish", table)),
        }
        bench.medians(f"publishing, {bench.files // 1000} snapshots retained", sides)
        tables.emptied(scratch / "iceberg")
        ours.sql("CALL sys.expire_snapshots(table => 't', retain_max => 1)")
        times = bench.medians("publishing, one snapshot retained", sides)
    bench.goal(f"Publishing {bench.files:,} files", "time / Java", times["ours"] / times["java"], 0.3)
    for name, options in {"append": PUBLISHED, "keyed": LATEST}.items():
        commit_again(bench, name, options)


def commit_again(bench: Bench, table: str, options: dict[str, str]) -> None:
    """Times a whole `INSERT` of one row with its publication. In the keyed table, it replaces a row."""
    scratch, keys = tables.emptied(bench.data / "scratch"), count()
    with bench.programs.ours() as few, bench.programs.ours() as many:
        workers = {FEW_FILES: few, bench.files: many}
        for files, worker in workers.items():
            folder = scratch / str(files)
            tables.copy_table(warehouse(bench, files) / "default.db" / table, folder / "default.db" / table)
            alter = f"ALTER TABLE {table} SET ({tables.listed(options | KEEPS_SNAPSHOTS)})"
            worker.sql(*open_paimon(folder), alter, f"CALL sys.publish_iceberg('{table}')")

        def insert(files: int, cold: bool) -> Run:
            key = next(keys)
            statement = f"INSERT INTO {table} VALUES ({key}, {key // FILES_A_PARTITION}, 1, 'new')"
            return workers[files].sql(*open_paimon(scratch / str(files))[: 2 * cold], statement, fresh=cold)

        for cold in (False, True):
            work = f"One more commit, {table}, {'cold' if cold else 'warm'}"
            times = bench.medians(work, {f"{files:,}": partial(insert, files, cold) for files in workers})
            bench.goal(work, f"time / at {FEW_FILES:,} files", times[f"{bench.files:,}"] / times[f"{FEW_FILES:,}"], 2)
        for files, worker in workers.items():
            expected = worker.sql(f"SELECT count(*) FROM {table}").rows
            check_agreement("publishing", "DuckDB", published_rows(scratch / str(files), table), expected)


def position_deletes(bench: Bench, _writer: str) -> None:
    """Times the publication alone of a commit of scattered keys, with the process open."""
    rows, scratch = int(KEYED_ROWS_AT_SCALE_1 * bench.scale), tables.emptied(bench.data / "scratch")
    with bench.programs.ours() as ours:
        ours.sql(
            *open_paimon(scratch),
            "CREATE TABLE v2 (k BIGINT PRIMARY KEY, version BIGINT, note STRING) WITH ('bucket' = '4')",
            f"INSERT INTO v2 SELECT value, 0, md5(CAST(value AS STRING)) FROM range({rows})",
        )
        tables.copy_table(scratch / "default.db" / "v2", scratch / "default.db" / "v3")
        ours.sql(*open_paimon(scratch), fresh=True)
        commits = {"v2": count(1), "v3": count(1)}

        def commit_and_publish(table: str) -> Run:
            number = next(commits[table])
            keys = f"range({number * KEYS}, {(number + 1) * KEYS})"
            ours.sql(f"INSERT INTO {table} SELECT value * {STRIDE} % {rows}, {number}, 'new' FROM {keys}")
            options = LATEST | {"metadata.iceberg.format-version": table[1:]}
            listed = ",".join(f"{key}={value}" for key, value in options.items())
            return Run(
                ours.sql(f"CALL sys.publish_iceberg('{table}', '{listed}')").seconds, published_rows(scratch, table)
            )

        times = bench.medians("publishing a commit", {table: partial(commit_and_publish, table) for table in commits})
        check_agreement("position deletes", "DuckDB", published_rows(scratch, "v2"), [[str(rows)]])
    bench.goal(f"Publishing a commit of {KEYS} keys", "format 2 / format 3", times["v2"] / times["v3"], 2)
