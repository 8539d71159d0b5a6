"""Filters drawn from a table's own values, and the rows that each should keep."""

import math
import operator
import random
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, zip_longest
from typing import Any

from rows import Row, Rows
from schemas import FLOATS, INTEGERS, TIMESTAMPS, Field, Schema

ORDERED = (*INTEGERS, *FLOATS, *TIMESTAMPS, "DECIMAL", "STRING", "BINARY", "DATE", "TIME")
COMPARISONS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def sort_key(column: Field, value: Any) -> Any:
    """Text, hex and ISO dates already sort as their values do. NaN is the largest float, as in DataFusion."""
    if column.kind in FLOATS:
        return (1, 0.0) if math.isnan(value) else (0, value)
    return Decimal(value) if column.kind == "DECIMAL" else value


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@dataclass(frozen=True)
class Condition:
    column: Field
    # One of COMPARISONS, or IS NULL.
    test: str
    value: Any = None

    def holds(self, row: Row) -> bool:
        value = row[self.column.name]
        if self.test == "IS NULL" or value is None:
            return self.test == "IS NULL" and value is None
        return COMPARISONS[self.test](sort_key(self.column, value), sort_key(self.column, self.value))

    def __str__(self) -> str:
        return f"{self.column.name} {self.test}" + ("" if self.value is None else f" {self.value!r}")


# All of its conditions must hold.
Filter = tuple[Condition, ...]


def kept(rows: Rows, conditions: Filter) -> Rows:
    return [row for row in rows if all(condition.holds(row) for condition in conditions)]


def makes_a_literal(column: Field, value: Any) -> bool:
    if value is None or column.kind not in (*ORDERED, "BOOLEAN"):
        return False
    if column.kind in FLOATS:
        # Engines disagree on whether the two zeros are equal.
        return math.isfinite(value) and value != 0
    # The shell splits a script by lines.
    return not isinstance(value, str) or "\n" not in value


def lookups(schema: Schema, rows: Rows, dice: random.Random) -> list[Filter]:
    """Equality on a whole key, which is what lets a reader skip buckets."""
    columns = {column.name: column for column in schema.columns}
    bucket_key = [name for name in schema.options.get("bucket-key", "").split(",") if name]
    found = []
    for key in filter(
        None, [schema.primary_keys, bucket_key or schema.primary_keys, schema.primary_keys or bucket_key]
    ):
        if usable := [row for row in rows if all(makes_a_literal(columns[name], row[name]) for name in key)]:
            row = dice.choice(usable)
            found.append(tuple(Condition(columns[name], "=", row[name]) for name in key))
    return found


def column_filters(column: Field, rows: Rows, dice: random.Random) -> list[Filter]:
    values = [row[column.name] for row in rows if makes_a_literal(column, row[column.name])]
    values.sort(key=lambda value: sort_key(column, value))
    found: list[Filter] = [(Condition(column, "IS NULL"),)]
    if values:
        found.append((Condition(column, "=", dice.choice(values)),))
    if values and column.kind in ORDERED:
        found.append((Condition(column, dice.choice(["<", ">"]), dice.choice(values)),))
        # The ends are where truncated or rounded statistics lose a row.
        found.append((dice.choice([Condition(column, "<=", values[0]), Condition(column, ">=", values[-1])]),))
        low, high = sorted(dice.choices(range(len(values)), k=2))
        found.append((Condition(column, ">=", values[low]), Condition(column, "<", values[high])))
    dice.shuffle(found)
    return found


def draw_filters(seed: str, schema: Schema, columns: list[Field], rows: Rows, count: int) -> list[Filter]:
    """Key lookups, then one filter a column in turn, partition columns first. The same seed gives the same filters."""
    dice = random.Random(seed)
    rows = sorted(rows, key=repr)
    shuffled = sorted(dice.sample(columns, len(columns)), key=lambda column: column.name not in schema.partition_keys)
    in_turn = chain.from_iterable(zip_longest(*(column_filters(column, rows, dice) for column in shuffled)))
    by_key = [found for found in lookups(schema, rows, dice) if all(part.column in columns for part in found)]
    return list(dict.fromkeys(filter(None, chain(by_key[: max(1, count // 6)], in_turn))))[:count]
