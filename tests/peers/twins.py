"""Compares a table's first commit with the one that Java Paimon makes of the same definition and rows."""

import json
import math
import re
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import duckdb

from model import Model
from rows import Rows, difference
from schemas import table_folder
from witnesses import Witnesses

FAULTS_SHOWN = 12
SCHEMA_KEYS = ("version", "highestFieldId", "partitionKeys", "primaryKeys")
UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# Java states two things that Parquet lets a writer leave out: MAP_KEY_VALUE on a map's repeated group, and the
# default CRS.
PARQUET_COLUMNS = """
    SELECT name, type, type_length, repetition_type, num_children, nullif(converted_type, 'MAP_KEY_VALUE'), scale,
        precision, field_id, replace(logical_type, 'crs=OGC:CRS84', 'crs=<null>')
    FROM parquet_schema(?) OFFSET 1
"""

# What FileListing.java says of each file.
Files = list[dict[str, Any]]


def compare_with_twin(witnesses: Witnesses, model: Model, rows: Rows) -> None:
    kind, record = witnesses.kind, witnesses.record
    witnesses.step = "beside Java's table"
    ours, twin = (table_folder(witnesses.shell.warehouse, witnesses.table + suffix) for suffix in ("", "_twin"))
    keys = {"primary-key": ",".join(kind.key), "partition": ",".join(kind.partition)}
    options = {key: value for key, value in (kind.options | keys).items() if value and "iceberg" not in key}
    witnesses.java("create", "_twin", columns=kind.columns, options=options)
    if "first-field-id" in options:
        # Java always numbers from 0, so it is given our schema to write by.
        shutil.copyfile(ours / "schema/schema-0", twin / "schema/schema-0")
        record("first field id", contrast({"id": schema_of(ours)["field 0"]["id"]}, {"id": 1}))
    else:
        record("schema", contrast(schema_of(ours), schema_of(twin)))
    witnesses.java("write", "_twin", rows=rows, options={"metadata.iceberg.storage": "disabled"})

    our_files, javas_files = witnesses.java("files"), witnesses.java("files", "_twin")
    record("folders and file names", contrast(layout(ours), layout(twin)))
    if our_files[0]["path"].endswith(".parquet"):
        record("Parquet schema", contrast(parquet_facts(our_files[0]["path"]), parquet_facts(javas_files[0]["path"])))
    wrong_sizes = [file["path"] for file in our_files if Path(file["path"]).stat().st_size != file["size"]]
    record("file sizes", f"wrong for {wrong_sizes[0]}" if wrong_sizes else None)
    if kind.has_dynamic_buckets:
        record("bucket sizes", overfull(our_files, int(options["dynamic-bucket.target-row-num"])))
    elif record("buckets", difference(placed(our_files), placed(javas_files), model.schema)):
        own, javas = entries(our_files), entries(javas_files)
        if not our_files[0]["path"].endswith(".parquet"):
            # Here Java counts the NULLs of nested columns, and its bounds in ORC pass over NaN.
            columns = (c for c in model.schema.columns if c.children or c.contains("FLOAT", "DOUBLE"))
            left_out = ("statistics columns", *(f"min, max and nulls of value {c.name} in" for c in columns))
            own, javas = ({k: v for k, v in facts.items() if not k.startswith(left_out)} for facts in (own, javas))
        record("manifest entries", contrast(own, javas))


def contrast(ours: dict[str, Any], javas: dict[str, Any]) -> str | None:
    pairs = {
        key: [json.dumps(side.get(key, "absent"), ensure_ascii=False) for side in (ours, javas)] for key in ours | javas
    }
    faults = [f"{key} is {one[:300]}, not {other[:300]}" for key, (one, other) in pairs.items() if one != other]
    return f"{len(faults)} differ: {'; '.join(faults[:FAULTS_SHOWN])}" if faults else None


def schema_of(folder: Path) -> dict[str, Any]:
    schema = json.loads((folder / "schema/schema-0").read_text())
    return {key: schema[key] for key in SCHEMA_KEYS} | {f"field {i}": f for i, f in enumerate(schema["fields"])}


def layout(folder: Path) -> dict[str, Any]:
    """The paths of the files, less their random and counted parts. EARLIEST is a hint that a writer may leave out."""
    paths = (str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file() and file.name != "EARLIEST")
    return {re.sub(rf"{UUID}-\d+(-crc[0-9a-f]{{8}})?", "*", path): "present" for path in paths}


def parquet_facts(path: str) -> dict[str, Any]:
    # DuckDB takes these characters in a path for a pattern.
    pattern = re.sub(r"[*?\[]", r"[\g<0>]", path)
    with duckdb.connect() as connection:
        columns = connection.execute(PARQUET_COLUMNS, [pattern]).fetchall()
        codecs = connection.execute("SELECT DISTINCT compression FROM parquet_metadata(?)", [pattern]).fetchall()
    return {f"node {i}": column for i, column in enumerate(columns)} | {"compression": codecs}


def placed(files: Files) -> Rows:
    return [{"n": row["n"], "partition": f["partition"], "bucket": f["bucket"]} for f in files for row in f["rows"]]


def entries(files: Files) -> dict[str, Any]:
    places = [f"bucket {file['bucket']} with row {min(row['n'] for row in file['rows'])}" for file in files]
    facts = {
        f"{name} in {at}": without_nan_bounds(fact)
        for at, file in zip(places, files, strict=True)
        for name, fact in file["facts"].items()
    }
    return facts | {"number of files": len(files)}


def without_nan_bounds(fact: Any) -> Any:
    """Java takes NaN for the largest float. Engines disagree on that, so unknown bounds are as right."""
    has_nan = isinstance(fact, list) and any(isinstance(part, float) and math.isnan(part) for part in fact)
    return [None, None, *fact[2:]] if has_nan else fact


def overfull(files: Files, target: int) -> str | None:
    """Which key goes to which dynamic bucket is the writer's choice."""
    fullest = max(Counter((row["partition"], row["bucket"]) for row in placed(files)).values())
    return f"a bucket has {fullest} keys, above the target of {target}" if fullest > target else None
