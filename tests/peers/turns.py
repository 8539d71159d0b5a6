"""A table that the shell and Java Paimon both write, for the checks of table options."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rows import Rows
from schemas import table_folder
from shell import Shell
from stage import Stage, same
from table_kinds import Type

KEYED = {"primary-key": "k", "bucket": "1"}
MAX_LITERAL_ROWS = 100


def literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return f"named_struct({', '.join(f'{literal(name)}, {literal(item)}' for name, item in value.items())})"
    return "NULL" if value is None else f"'{value}'" if isinstance(value, str) else str(value)


def in_order(rows: Rows) -> Rows:
    return sorted(rows, key=lambda row: (row["k"], json.dumps(row)))


@dataclass
class Table:
    """Its columns include `k`."""

    stage: Stage
    shell: Shell
    name: str
    columns: dict[str, Type]

    @property
    def folder(self) -> Path:
        return table_folder(self.shell.warehouse, f"db.{self.name}")

    def java(self, action: str, **request: Any) -> Any:
        java = self.stage.paimon_program("OptionRequests")
        return java.ask(action=action, warehouse=str(self.shell.warehouse), table=f"db.{self.name}", **request)

    def create(self, options: dict[str, str]) -> "Table":
        self.java("create", columns=self.columns, options=options)
        return self

    def rows(self, *tuples: tuple[Any, ...]) -> Rows:
        return [dict(zip(self.columns, values, strict=True)) for values in tuples]

    def insert(self, rows: Rows) -> str:
        if len(rows) > MAX_LITERAL_ROWS:
            file = self.shell.warehouse / f"{self.stage.fresh_name()}.json"
            file.write_text("".join(json.dumps(row) + "\n" for row in rows))
            return f"INSERT INTO db.{self.name} SELECT {', '.join(self.columns)} FROM '{file}'"
        values = ", ".join(f"({', '.join(map(literal, row.values()))})" for row in rows)
        return f"INSERT INTO db.{self.name} VALUES {values}"

    def alter(self, options: dict[str, str]) -> None:
        pairs = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
        self.shell.run(f"ALTER TABLE db.{self.name} SET ({pairs})")

    def our_rows(self) -> Rows:
        return in_order([dict.fromkeys(self.columns) | row for row in self.shell.run(f"SELECT * FROM db.{self.name}")])

    def javas_rows(self) -> Rows:
        return in_order(self.java("read", filters=[None])[0])

    def agreed_rows(self) -> Rows:
        rows = self.javas_rows()
        same_lists(self.our_rows(), rows, f"our read of {self.name}, row")
        return rows

    def changelog(self) -> list[list[Any]]:
        return [sorted(commit, key=lambda record: record[1]["k"]) for commit in self.java("stream")]

    def numbers(self, folder: str) -> list[int]:
        """The ids of its snapshots or changelogs."""
        return sorted(int(file.name.split("-")[1]) for file in self.folder.glob(f"{folder}/{folder}-*"))


@dataclass
class Pair:
    """Two tables of one definition. Java writes the first, and the shell the second."""

    javas: Table
    ours: Table

    @staticmethod
    def create(stage: Stage, columns: dict[str, Type], options: dict[str, str]) -> "Pair":
        shell = stage.shell()
        return Pair(*(Table(stage, shell, name, columns).create(options) for name in ("javas", "ours")))

    @property
    def both(self) -> tuple[Table, Table]:
        return self.javas, self.ours

    def insert(self, *tuples: tuple[Any, ...]) -> None:
        rows = self.ours.rows(*tuples)
        self.javas.java("sink", rows=rows)
        self.ours.shell.run(self.ours.insert(rows))

    def agreed(self, action: str) -> Any:
        """What Java says of both."""
        wanted, got = (table.java(action) for table in self.both)
        if isinstance(wanted, list):
            wanted, got = (sorted(answer, key=json.dumps) for answer in (wanted, got))
        same(got, wanted)
        return wanted

    def agreed_rows(self) -> Rows:
        rows = self.javas.agreed_rows()
        same_lists(self.ours.agreed_rows(), rows, "the shell's table, row")
        return rows


def same_lists(got: list[Any], wanted: list[Any], what: str) -> None:
    for index, (one, other) in enumerate(zip(got, wanted, strict=False)):
        if isinstance(one, list) and one and isinstance(one[0], list):
            same_lists(one, other, f"{what} {index}, record")
        assert one == other, f"{what} {index}: got {one}, wanted {other}"
    assert len(got) == len(wanted), f"{what}s: got {len(got)}, wanted {len(wanted)}"
