"""Paimon's schema files, read without the code under test."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

INTEGERS = ("TINYINT", "SMALLINT", "INT", "BIGINT")
FLOATS = ("FLOAT", "DOUBLE")
TIMESTAMPS = ("TIMESTAMP", "TIMESTAMP_LTZ")
SPATIAL = ("GEOMETRY", "GEOGRAPHY")
ALIASES = {"CHAR": "STRING", "VARCHAR": "STRING", "VARBINARY": "BINARY", "BYTES": "BINARY"}


@dataclass(frozen=True)
class Field:
    """A column, a row's field, or an unnamed child: `element`, `key` or `value`, which have no id."""

    name: str
    id: int | None
    kind: str
    precision: int = 0
    scale: int = 0
    children: tuple["Field", ...] = ()
    # A multiset's kind is MAP, and its values are counts.
    is_multiset: bool = False
    # The kind before aliases apply, such as CHAR for a STRING.
    declared: str = ""

    def walk(self, parent: str = "") -> Iterator[tuple[str, "Field"]]:
        """This field and all below it, each with its dotted path."""
        yield parent + self.name, self
        for child in self.children:
            yield from child.walk(f"{parent}{self.name}.")

    def contains(self, *kinds: str) -> bool:
        return any(field.kind in kinds for _, field in self.walk())


def parse_field(name: str, field_id: int | None, spec: str | dict[str, Any]) -> Field:
    if isinstance(spec, str):
        kind = re.split(r"[ (]", spec)[0] + ("_LTZ" if "LOCAL TIME ZONE" in spec else "")
        digits = re.search(r"\((\d+)(?:, *(\d+))?\)", spec)
        precision, scale = (int(digits[1]), int(digits[2] or 0)) if digits else (0, 0)
        return Field(name, field_id, ALIASES.get(kind, kind), precision, scale, declared=kind)
    kind = spec["type"].split()[0]
    if kind == "ROW":
        children = [parse_field(child["name"], child["id"], child["type"]) for child in spec["fields"]]
    elif kind == "MULTISET":
        kind, children = "MAP", [parse_field("key", None, spec["element"]), Field("value", None, "INT")]
    else:
        children = [parse_field(part, None, spec[part]) for part in ("element", "key", "value") if part in spec]
    return Field(name, field_id, kind, children=tuple(children), is_multiset=spec["type"].startswith("MULTISET"))


@dataclass(frozen=True)
class Schema:
    columns: tuple[Field, ...]
    primary_keys: list[str]
    partition_keys: list[str]
    options: dict[str, str]

    def walk(self) -> Iterator[tuple[str, Field]]:
        for column in self.columns:
            yield from column.walk()

    def is_on(self, option: str) -> bool:
        return self.options.get(option, "false").lower() == "true"


def table_folder(warehouse: Path, table: str) -> Path:
    database, name = table.split(".")
    return warehouse / f"{database}.db" / name


def table_names(warehouse: Path) -> list[str]:
    return sorted(f"{folder.parent.parent.stem}.{folder.parent.name}" for folder in warehouse.glob("*.db/*/schema"))


def read_schemas(folder: Path) -> dict[int, Schema]:
    """A table's or branch's schemas by id, oldest first."""
    stored = sorted((json.loads(file.read_text()) for file in folder.glob("schema/schema-*")), key=lambda s: s["id"])
    return {
        schema["id"]: Schema(
            tuple(parse_field(field["name"], field["id"], field["type"]) for field in schema["fields"]),
            schema["primaryKeys"],
            schema["partitionKeys"],
            schema["options"],
        )
        for schema in stored
    }
