"""Builds the TPC-H warehouses, once for each scale and writer.

| Table | Rows |
|---|---|
| TPC-H's eight | Append tables |
| `vectors` | `lineitem`, with 10% of its rows under deletion vectors |
| `keyed` | `lineitem` by key, in four buckets. Four more runs replace 20% of the rows and raise their prices |
| `partial`, `aggregated` | The files of `keyed`, under the other merge engines |
| `vectors_live`, `keyed_live` | Append tables with the rows that those should return |

Rows are chosen by `l_partkey`, which scatters them over the files: the worst case for a reader.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from harness import RUN
from sides import Programs, java_command, literal, open_paimon

TPCH = ["region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem"]
# A write-only table keeps its runs apart.
KEYED = {"primary-key": "l_orderkey,l_linenumber", "bucket": "4", "write-only": "true"}
LINEITEMS = {"vectors": {"deletion-vectors.enabled": "true"}, "vectors_live": {}, "keyed": KEYED, "keyed_live": {}}
ENGINES = {
    "partial": {"merge-engine": "partial-update"},
    "aggregated": {"merge-engine": "aggregation", "fields.l_extendedprice.aggregate-function": "max"},
}
# Java would put nearly all of a table into one row group, which keeps every reader to one core.
JAVA_LAYOUT = {"parquet.block.size": str(8 << 20)}
PUBLISHED = {"metadata.iceberg.storage": "hadoop-catalog"}
LATEST = PUBLISHED | {"metadata.iceberg.format-version": "3", "metadata.iceberg.visibility": "latest"}
# What the verbs of Worker.java write and read.
PLAIN_COLUMNS = "(k BIGINT NOT NULL, version BIGINT, note STRING)"
IS_DELETED = "l_partkey % 100 < 10"
LAST_RUN = "CASE WHEN l_partkey % 100 < 20 THEN 1 + l_partkey % 4 ELSE 0 END"


def once(folder: Path, build: Callable[[Path], object]) -> Path:
    """An interrupted build leaves only a scratch folder behind."""
    if not folder.exists():
        print(f"building {folder}", file=sys.stderr)
        scratch = emptied(folder.with_name(f"{folder.name}.partial"))
        build(scratch)
        scratch.rename(folder)
    return folder


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def copy_table(source: Path, target: Path, options: dict[str, str] | None = None) -> Path:
    """Data files are shared by hard links."""
    shutil.copytree(
        source, target, copy_function=lambda a, b: (os.link if a.endswith(".parquet") else shutil.copy)(a, b)
    )
    file = target / "schema" / "schema-0"
    schema = json.loads(file.read_text())
    schema["options"] |= options or {}
    file.write_text(json.dumps(schema))
    return target


def generate(kind: str, scale: float, folder: Path, *flags: str) -> None:
    subprocess.run([RUN, "tpchgen-cli", kind, f"--scale-factor={scale}", f"--output-dir={folder}", *flags], check=True)


def listed(options: dict[str, str]) -> str:
    return ", ".join(f"{literal(key)} = {literal(value)}" for key, value in options.items())


def create_table(name: str, source: Path, options: dict[str, str]) -> str:
    def sql_type(kind: pa.DataType) -> str:
        names = {"int32": "INT", "int64": "BIGINT", "date32[day]": "DATE", "decimal128(15, 2)": "DECIMAL(15, 2)"}
        return names.get(str(kind), "STRING")

    columns = ", ".join(f"{field.name} {sql_type(field.type)}" for field in pyarrow.parquet.read_schema(source))
    return f"CREATE TABLE {name} ({columns})" + (f" WITH ({listed(options)})" if options else "")


def keyed_statements() -> list[str]:
    def raised(by: str) -> str:
        return f"SELECT * REPLACE (l_extendedprice + {by} AS l_extendedprice) FROM source_lineitem"

    return [
        "INSERT INTO keyed SELECT * FROM source_lineitem",
        *(f"INSERT INTO keyed {raised(str(run))} WHERE {LAST_RUN} = {run}" for run in range(1, 5)),
        f"INSERT INTO keyed_live {raised(LAST_RUN)}",
    ]


def load_statements() -> list[str]:
    return [
        *(f"INSERT INTO {table} SELECT * FROM source_{table}" for table in TPCH),
        "INSERT INTO vectors SELECT * FROM source_lineitem",
        f"DELETE FROM vectors WHERE {IS_DELETED}",
        f"INSERT INTO vectors_live SELECT * FROM source_lineitem WHERE NOT ({IS_DELETED})",
        *keyed_statements(),
    ]


def source(data: Path, scale: float) -> Path:
    """The generator's own Parquet files."""
    return once(data / f"source-{scale:g}", lambda folder: generate("parquet", scale, folder))


def warehouse(programs: Programs, data: Path, scale: float, writer: str) -> Path:
    files = source(data, scale)

    def build(folder: Path) -> None:
        layout = JAVA_LAYOUT if writer == "java" else {}
        with programs.ours() as ours:
            ours.sql(*open_paimon(folder))
            for name in [*TPCH, *LINEITEMS]:
                options = LINEITEMS.get(name, {})
                ours.sql(
                    create_table(name, files / f"{name if name in TPCH else 'lineitem'}.parquet", layout | options)
                )
            if writer == "java":
                load_with_java(folder, scale)
            else:
                for table in TPCH:
                    path = literal(files / f"{table}.parquet")
                    ours.sql(f"CREATE EXTERNAL TABLE source_{table} STORED AS PARQUET LOCATION {path}")
                ours.sql(*load_statements())
        for name, options in ENGINES.items():
            copy_table(folder / "default.db" / "keyed", folder / "default.db" / name, options)

    return once(data / f"{writer}-{scale:g}", build)


def keyed_warehouse(programs: Programs, data: Path, scale: float) -> Path:
    """`keyed` and `keyed_live` alone, from Java's writer."""
    # Only its columns are needed.
    columns = source(data, 0.01) / "lineitem.parquet"

    def build(folder: Path) -> None:
        with programs.ours() as ours:
            ours.sql(*open_paimon(folder))
            ours.sql(*(create_table(name, columns, JAVA_LAYOUT | LINEITEMS[name]) for name in ("keyed", "keyed_live")))
        load_with_java(folder, scale, "--tables=lineitem")

    return once(data / f"java-keyed-{scale:g}", build)


def written_by_java(programs: Programs, folder: Path, options: dict[str, str], *verbs: tuple[object, ...]) -> Path:
    """A warehouse whose table `t` has `PLAIN_COLUMNS`, and is filled by these verbs of Worker.java."""

    def build(scratch: Path) -> None:
        with programs.ours() as ours, programs.java() as java:
            ours.sql(*open_paimon(scratch), f"CREATE TABLE t {PLAIN_COLUMNS} WITH ({listed(options)})")
            for verb, *arguments in verbs:
                java.do(verb, scratch / "default.db" / "t", *arguments)

    return once(folder, build)


def load_with_java(warehouse: Path, scale: float, *flags: str) -> None:
    text = warehouse / "text"
    generate("tbl", scale, text, *flags)
    subprocess.run([*java_command("Load.java"), warehouse, text], check=True, stdout=sys.stderr)
    shutil.rmtree(text)
