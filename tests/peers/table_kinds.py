"""The kinds of table that the shell writes for Java Paimon."""

from dataclasses import dataclass, field
from typing import Any

from filters import quoted

# A type as a schema file has it.
Type = str | dict[str, Any]


def array(element: Type) -> Type:
    return {"type": "ARRAY", "element": element}


def mapping(key: Type, value: Type) -> Type:
    return {"type": "MAP", "key": key, "value": value}


def row(**fields: Type) -> Type:
    """Java numbers the fields again when it creates a table."""
    return {"type": "ROW", "fields": [{"id": i, "name": n, "type": t} for i, (n, t) in enumerate(fields.items())]}


def without(columns: dict[str, Type], *names: str) -> dict[str, Type]:
    return {name: spec for name, spec in columns.items() if name not in names}


def type_sql(spec: Type) -> str:
    if isinstance(spec, str):
        return spec
    parts = [f"{part['name']} {type_sql(part['type'])}" for part in spec.get("fields", [])]
    parts += [type_sql(spec[part]) for part in ("element", "key", "value") if part in spec]
    return f"{spec['type']}<{', '.join(parts)}>"


# Every table has these. Statements choose rows by `n` and change `v` and `s`, and ALTER takes the other two.
COMMON: dict[str, Type] = {"n": "INT", "v": "INT", "s": "STRING", "renamed": "STRING", "dropped": "INT"}


@dataclass(frozen=True)
class Kind:
    name: str
    options: dict[str, str] = field(default_factory=dict)
    own_columns: dict[str, Type] = field(default_factory=dict)
    key: tuple[str, ...] = ()
    partition: tuple[str, ...] = ()
    partition_count: int = 3
    # Whether it differs from another kind only in how values are stored, and so gets the short history.
    is_variation: bool = False

    @property
    def columns(self) -> dict[str, Type]:
        return COMMON | self.own_columns

    @property
    def engine(self) -> str | None:
        return self.options.get("merge-engine", "deduplicate") if self.key else None

    @property
    def can_update(self) -> bool:
        return self.engine in (None, "deduplicate", "partial-update")

    @property
    def can_delete(self) -> bool:
        return self.engine in (None, "deduplicate")

    @property
    def has_dynamic_buckets(self) -> bool:
        return bool(self.key) and "bucket" not in self.options

    @property
    def is_cross_partition(self) -> bool:
        return bool(self.key) and not set(self.partition) <= set(self.key)

    def create_sql(self, table: str) -> str:
        parts = [f"{name} {type_sql(spec)}" for name, spec in self.columns.items()]
        parts += [f"PRIMARY KEY ({', '.join(self.key)}) NOT ENFORCED"] if self.key else []
        options = ", ".join(f"{quoted(key)} = {quoted(value)}" for key, value in self.options.items())
        partitioning = f" PARTITIONED BY ({', '.join(self.partition)})" if self.partition else ""
        return f"CREATE TABLE {table} ({', '.join(parts)}){partitioning}" + (f" WITH ({options})" if options else "")


V2 = {"metadata.iceberg.storage": "hadoop-catalog"}
V3 = V2 | {"metadata.iceberg.format-version": "3"}
LATEST = V3 | {"metadata.iceberg.visibility": "latest"}
VECTORS_32 = {"deletion-vectors.enabled": "true"}
VECTORS_64 = VECTORS_32 | {"deletion-vectors.bitmap64": "true"}
FIXED = {"bucket": "3"}
DYNAMIC = {"dynamic-bucket.target-row-num": "12"}
HIVE = {"bucket": "5", "bucket-function.type": "hive"}
MOD = {"bucket": "5", "bucket-function.type": "mod"}
BUSY = {
    "num-sorted-run.compaction-trigger": "2",
    "manifest.merge-min-count": "2",
    "snapshot.num-retained.min": "2",
    "snapshot.num-retained.max": "3",
}
SMALL_FILES = {"target-file-size": "16 kb"}
ORC = {"file.format": "orc", "orc.timestamp-ltz.legacy.type": "false"}
AVRO = {"file.format": "avro"}
LOOKUP = {"changelog-producer": "lookup"}
INDEXES = {
    "file-index.bitmap.columns": "s",
    "file-index.bloom-filter.columns": "v",
    "file-index.bloom-filter.v.items": "200",
}
SUMS = {"merge-engine": "aggregation", "fields.v.aggregate-function": "sum"}

NUMBERS: dict[str, Type] = {
    "flag": "BOOLEAN",
    "tiny": "TINYINT",
    "small": "SMALLINT",
    "big": "BIGINT",
    "f32": "FLOAT",
    "f64": "DOUBLE",
    "d9": "DECIMAL(9, 2)",
    "d18": "DECIMAL(18, 0)",
    "d38": "DECIMAL(38, 10)",
}
TEXTS: dict[str, Type] = {"words": "STRING", "bounded": "VARCHAR(100)", "raw": "BYTES"}
TIMES: dict[str, Type] = {
    "dated": "DATE",
    "ts3": "TIMESTAMP(3)",
    "ts6": "TIMESTAMP(6)",
    "ltz3": "TIMESTAMP(3) WITH LOCAL TIME ZONE",
    "ltz6": "TIMESTAMP(6) WITH LOCAL TIME ZONE",
}
# Iceberg has no such timestamps, and PyIceberg cannot read a table with such a time.
OTHER_TIMES: dict[str, Type] = {
    "clock": "TIME(3)",
    "ts0": "TIMESTAMP(0)",
    "ts9": "TIMESTAMP(9)",
    "ltz9": "TIMESTAMP(9) WITH LOCAL TIME ZONE",
}
NESTED: dict[str, Type] = {
    "list": array("INT"),
    "lists": array(array("STRING")),
    "pairs": mapping("STRING", "DECIMAL(20, 2)"),
    "record": row(x="BIGINT", deeper=row(y="TIMESTAMP(6)", z=array("DOUBLE"))),
    "records": array(row(a="DATE", b="STRING")),
}
SHAPES: dict[str, Type] = {"shape": "GEOMETRY(OGC:CRS84)", "projected": "GEOMETRY(EPSG:3857)"}
PLACES: dict[str, Type] = {"place": "GEOGRAPHY(OGC:CRS84, spherical)", "route": "GEOGRAPHY(EPSG:4326, karney)"}
WITH_FRACTIONS = ("ts3", "ts6", "ts9", "ltz3", "ltz6", "ltz9", "record")
ATOMS = NUMBERS | TEXTS | TIMES | OTHER_TIMES
BAG: dict[str, Type] = {"bag": {"type": "MULTISET", "element": "STRING"}}
EVERY_TYPE = ATOMS | NESTED | BAG | {"doc": "VARIANT"} | SHAPES | PLACES
PARTITION_TYPES = without(ATOMS, "raw", "bounded")
P: dict[str, Type] = {"p": "STRING"}


def keyed_by(name: str, columns: dict[str, Type], options: dict[str, str]) -> Kind:
    key = tuple(columns) if len(columns) == 1 else (*columns, "n")
    return Kind(name, options, columns, key, is_variation=True)


def odd_partitions(name: str, options: dict[str, str]) -> Kind:
    return Kind(name, options, PARTITION_TYPES, (), tuple(PARTITION_TYPES), partition_count=14, is_variation=True)


KINDS = [
    Kind("append_plain", V2),
    Kind("append_partitioned", V3, P, partition=("p",)),
    Kind("append_bucketed", FIXED | {"bucket-key": "n"}),
    Kind("append_vectors32", VECTORS_32 | V3, P, partition=("p",)),
    Kind("append_vectors64", VECTORS_64),
    Kind("append_bucketed_vectors", VECTORS_64 | FIXED | {"bucket-key": "n"}),
    Kind("keyed_fixed", FIXED | V2, key=("n",)),
    Kind("keyed_partitioned", {"bucket": "2"}, P, ("p", "n"), ("p",)),
    Kind("keyed_busy", FIXED | BUSY | V2, key=("n",)),
    Kind("keyed_latest", FIXED | LATEST, key=("n",)),
    Kind("keyed_vectors32", FIXED | VECTORS_32, key=("n",)),
    Kind("keyed_vectors64", FIXED | VECTORS_64 | V3, key=("n",)),
    Kind("dynamic", DYNAMIC, P, ("p", "n"), ("p",)),
    Kind("dynamic_vectors", DYNAMIC | VECTORS_32 | V3, {"k": "STRING"}, ("k",)),
    Kind("cross_partition", DYNAMIC, P, ("n",), ("p",)),
    Kind("first_row", FIXED | V2 | {"merge-engine": "first-row"}, key=("n",)),
    Kind("partial_update", FIXED | {"merge-engine": "partial-update"}, key=("n",)),
    Kind("aggregation", FIXED | SUMS | V2, key=("n",)),
    Kind("aggregation_vectors", FIXED | SUMS | VECTORS_64, key=("n",)),
    Kind("sequence_field", FIXED | {"sequence.field": "version"}, {"version": "BIGINT"}, ("n",)),
    Kind("thin_mode", FIXED | {"data-file.thin-mode": "true"}, {"k": "STRING"}, ("k",)),
    Kind("changelog_input", FIXED | {"changelog-producer": "input"}, key=("n",)),
    Kind("changelog_lookup", FIXED | SUMS | LOOKUP, key=("n",)),
    Kind("indexed_append", INDEXES | VECTORS_32),
    Kind("indexed_keyed", FIXED | INDEXES | VECTORS_32, key=("n",)),
    Kind("orc_append", ORC | VECTORS_32, P, partition=("p",)),
    Kind("orc_keyed", FIXED | ORC | LOOKUP, key=("n",)),
    Kind("avro_append", AVRO),
    Kind("avro_partial_update", FIXED | AVRO | {"merge-engine": "partial-update"}, key=("n",)),
    Kind("formats_by_level", FIXED | BUSY | {"file.format.per.level": "0:avro,1:orc"}, key=("n",)),
    Kind("fields_from_1", FIXED | V2 | {"first-field-id": "1"}, NESTED, ("n",), is_variation=True),
    Kind("bucket_key", FIXED | {"bucket-key": "k"}, {"k": "DATE"}, ("n", "k"), is_variation=True),
    keyed_by("key_string", {"k": "STRING"}, FIXED),
    keyed_by("key_bytes", {"k": "BYTES"}, FIXED),
    keyed_by("key_decimal", {"k": "DECIMAL(30, 4)"}, FIXED),
    keyed_by("key_timestamp", {"k": "TIMESTAMP(6)"}, FIXED),
    keyed_by("key_every_type", ATOMS, FIXED),
    keyed_by("key_mod_int", {"k": "INT"}, MOD),
    keyed_by("key_mod_bigint", {"k": "BIGINT"}, MOD),
    # Java's hive function takes no timestamps, and the shell's no decimals either.
    keyed_by("key_hive", without(NUMBERS, "d9", "d18", "d38") | TEXTS | {"dated": "DATE"}, HIVE),
    Kind("types_append", {}, EVERY_TYPE, is_variation=True),
    Kind("types_keyed", {"bucket": "1"}, EVERY_TYPE, ("n",), is_variation=True),
    # The rows have times in the last second of 1969, which Java's ORC writer changes. option_formats.py has timestamps.
    Kind("types_orc", ORC, without(ATOMS | NESTED | BAG, *WITH_FRACTIONS), is_variation=True),
    Kind("types_avro", AVRO | FIXED, without(ATOMS, "ts9", "ltz9") | NESTED | BAG, ("n",), is_variation=True),
    Kind("types_published", V2, NUMBERS | TEXTS | TIMES | NESTED, is_variation=True),
    Kind("types_published_v3", V3 | VECTORS_64, SHAPES | {"doc": "VARIANT"}, is_variation=True),
    Kind("types_published_geography", V3, PLACES, is_variation=True),
    odd_partitions("partitions_legacy", {}),
    odd_partitions("partitions_not_legacy", {"partition.legacy-name": "false"}),
]

BULK_KINDS = [
    Kind("bulk_append", SMALL_FILES | VECTORS_32),
    Kind("bulk_keyed", SMALL_FILES | {"bucket": "1"}, key=("n",)),
    Kind("bulk_orc", SMALL_FILES | ORC | VECTORS_32 | {"bucket": "1"}, key=("n",)),
    Kind("bulk_avro", SMALL_FILES | AVRO | VECTORS_32),
    Kind("bulk_dynamic", SMALL_FILES | VECTORS_64 | {"dynamic-bucket.target-row-num": "7000"}, key=("n",)),
]

# What Java Paimon 0.9 and 1.0 read. 0.9 fails on a filter on TINYINT or SMALLINT, and 1.0 loses rows
# under a range of bytes, in Java Paimon 2.1's files too.
OLD_KINDS = [
    Kind("append", {}, P | without(NUMBERS | TEXTS | TIMES, "tiny", "small", "raw"), partition=("p",)),
    Kind("keyed", FIXED, key=("n",)),
    Kind("orc", FIXED | {"file.format": "orc"}, without(NUMBERS | TEXTS, "tiny", "small", "raw"), ("n",)),
    Kind("vectors", DYNAMIC | VECTORS_32, key=("n",)),
]
