"""The reads that a cases.tsv lists."""

import json
from dataclasses import dataclass
from pathlib import Path

from rows import Rows
from schemas import Schema, read_schemas, table_folder


@dataclass(frozen=True)
class Case:
    folder: Path
    name: str
    from_clause: str
    java_arguments: str

    def expected_rows(self) -> Rows:
        with (self.folder / "expected" / f"{self.name}.jsonl").open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    def schema(self) -> Schema:
        """The newest schema or, in time travel, the snapshot's."""
        target, *settings = self.java_arguments.split()
        table, _, suffix = target.partition("$")
        folder = table_folder(self.folder / "warehouse", table)
        if suffix.startswith("branch_"):
            folder = folder / "branch" / suffix.replace("_", "-", 1)
        schemas = read_schemas(folder)
        match settings[0].split("=") if settings else None:
            case ["scan.tag-name", tag]:
                snapshot = json.loads((folder / "tag" / f"tag-{tag}").read_text())
            case ["scan.snapshot-id", snapshot_id]:
                snapshot = json.loads((folder / "snapshot" / f"snapshot-{snapshot_id}").read_text())
            case ["scan.timestamp-millis", millis]:
                snapshots = [json.loads(file.read_text()) for file in folder.glob("snapshot/snapshot-*")]
                snapshot = max((s for s in snapshots if s["timeMillis"] <= int(millis)), key=lambda s: s["id"])
            case _:
                return schemas[max(schemas)]
        return schemas[snapshot["schemaId"]]


def read_cases(folder: Path) -> list[Case]:
    return [Case(folder, *line.split("\t")) for line in (folder / "cases.tsv").read_text().splitlines()[1:]]
