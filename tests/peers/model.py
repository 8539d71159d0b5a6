"""The rows that a table should hold, worked out from the statements alone."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

from rows import Row, Rows
from samples import nullable_sample, sample
from schemas import Field, Schema, parse_field
from table_kinds import Kind


class Model:
    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.columns = [parse_field(name, None, spec) for name, spec in kind.columns.items()]
        self.rows: Rows = []
        self.turn = 0

    @property
    def schema(self) -> Schema:
        return Schema(tuple(self.columns), list(self.kind.key), list(self.kind.partition), self.kind.options)

    def copy(self) -> "Model":
        return deepcopy(self)

    def draw(self, numbers: Iterable[int]) -> Rows:
        """New rows. A number always has the same key, and other values each time."""
        self.turn += 1
        live = {row["n"] for row in self.rows}
        return [{c.name: self.value(c, n, i, n in live) for c in self.columns} for i, n in enumerate(numbers)]

    def value(self, column: Field, n: int, position: int, is_live: bool) -> Any:
        kind, name = self.kind, column.name
        if name == "n":
            return n
        if name in kind.partition:
            number = (n + self.turn * kind.is_cross_partition) % kind.partition_count
            return sample(column, number) if name in kind.key else nullable_sample(column, number)
        if name in kind.key:
            return sample(column, n)
        if name == kind.options.get("sequence.field"):
            # Only a live row gets a late version: what follows a delete depends on when compaction ran.
            return -self.turn if is_live and n % 2 else self.turn
        if name == "v":
            return None if (n + self.turn) % 5 == 0 else 100 * self.turn + position
        return nullable_sample(column, position + (self.turn - 1) * 11)

    def insert(self, rows: Rows) -> None:
        if not self.kind.key:
            self.rows += deepcopy(rows)
            return
        by_key = {values(row, self.kind.key): row for row in self.rows}
        for row in deepcopy(rows):
            key = values(row, self.kind.key)
            by_key[key] = self.merged(by_key[key], row) if key in by_key else row
        self.rows = list(by_key.values())

    def merged(self, old: Row, new: Row) -> Row:
        engine, sequence = self.kind.engine, self.kind.options.get("sequence.field")
        if engine == "first-row" or (sequence and new[sequence] < old[sequence]):
            return old
        if engine == "deduplicate":
            return new
        row = old | {name: value for name, value in new.items() if value is not None}
        if engine == "aggregation" and None not in (old["v"], new["v"]):
            row["v"] = old["v"] + new["v"]
        return row

    def overwrite(self, rows: Rows) -> None:
        replaced = {values(row, self.kind.partition) for row in rows}
        self.delete(lambda row: values(row, self.kind.partition) in replaced)
        self.insert(rows)

    def update(self, is_chosen: Callable[[Row], bool], changes: Callable[[Row], Row]) -> int:
        chosen = list(filter(is_chosen, self.rows))
        for row in chosen:
            row.update(changes(row))
        return len(chosen)

    def delete(self, is_chosen: Callable[[Row], bool]) -> Rows:
        deleted = list(filter(is_chosen, self.rows))
        self.rows = [row for row in self.rows if not is_chosen(row)]
        return deleted

    def reshape(self, columns: list[Field], renamed: dict[str, str]) -> None:
        """`renamed` gives a new name's old one."""
        self.columns = columns
        self.rows = [{c.name: row.get(renamed.get(c.name, c.name)) for c in columns} for row in self.rows]


def values(row: Row, names: tuple[str, ...]) -> tuple[Any, ...]:
    return tuple(row[name] for name in names)
