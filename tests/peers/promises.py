"""What Java Paimon says that Iceberg readers must see."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import duckdb

from harness import JavaProcess
from rows import Rows
from schemas import Field, Schema, read_schemas, table_folder


@dataclass(frozen=True)
class State:
    """A snapshot as Promise.java describes it."""

    snapshot_id: int
    schema_id: int
    latest_rows: Rows
    default_rows: Rows
    # All of the snapshot's data files, those that Paimon reads, and those that the default visibility shows.
    live_files: int
    read_files: int
    default_files: int
    # The files of the buckets that need no merge.
    unmerged_files: list[str]

    def rows(self, visibility: str) -> Rows:
        return self.latest_rows if visibility == "latest" else self.default_rows

    def hidden_files(self, visibility: str) -> range:
        """Files that Paimon hides too may be counted or not."""
        shown = self.read_files if visibility == "latest" else self.default_files
        return range(self.read_files - shown, self.live_files - shown + 1)


@dataclass(frozen=True)
class Promise:
    table: str
    schemas: dict[int, Schema]
    head: State | None
    tags: dict[str, State]
    # Each data file's path and schema id.
    files: dict[str, int]
    # The paths that the default visibility shows at some snapshot.
    shown_by_default: list[str]
    # Whether a file on a level that the default visibility shows has delete rows.
    shows_retractions: bool

    @property
    def schema(self) -> Schema:
        return self.schemas[max(self.schemas)]

    @cached_property
    def files_without_ids(self) -> list[str]:
        """The Parquet files that have no field ids."""
        paths = [path for path in self.files if path.endswith(".parquet")]
        # DuckDB, because pyarrow 19 cannot open a file with a geometry column.
        with duckdb.connect() as connection:
            sql = "SELECT count(field_id) FROM parquet_schema(?)"
            return [path for path in paths if connection.execute(sql, [path]).fetchall() == [(0,)]]

    def shown_files(self, visibility: str) -> list[str]:
        return list(self.files) if visibility == "latest" else self.shown_by_default

    def other_formats(self, visibility: str) -> list[str]:
        """The ORC and Avro files that the visibility shows."""
        return [path for path in self.shown_files(visibility) if not path.endswith(".parquet")]

    def schemas_without_ids(self, visibility: str) -> set[int]:
        """The schemas of the shown files in which Iceberg finds no field ids."""
        shown = self.shown_files(visibility)
        return {self.files[path] for path in self.files_without_ids + self.other_formats(visibility) if path in shown}

    def all_columns(self) -> list[Field]:
        """Dropped ones too, since old files and old schemas still hold them."""
        return [column for schema in self.schemas.values() for column in schema.columns]


def ask_promise(paimon: JavaProcess, warehouse: Path, table: str, rebuilt_at: State | None = None) -> Promise:
    """For a first publication or a rebuild or, with the head of the last one, for an incremental publication."""
    rebuild = rebuilt_at and {"snapshot_id": rebuilt_at.snapshot_id, "files": rebuilt_at.unmerged_files}
    answer = paimon.ask(action="promise", warehouse=warehouse, table=table, rebuild=rebuild)
    head = State(**answer["head"]) if answer["head"] else None
    tags = {name: State(**state) for name, state in answer["tags"].items()}
    schemas = read_schemas(table_folder(warehouse, table))
    return Promise(table, schemas, head, tags, answer["files"], answer["shown_by_default"], answer["shows_retractions"])
