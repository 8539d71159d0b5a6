"""Values and conditions in the shell's SQL."""

import json
from typing import Any

from filters import Condition, quoted
from schemas import FLOATS, SPATIAL, TIMESTAMPS, Field


def literal(column: Field, value: Any) -> str:
    """A literal of the column's own type, so that no cast on the column hides it from pruning."""
    if value is None:
        return "NULL"
    if column.kind in TIMESTAMPS:
        digits = 3 if column.precision <= 3 else 6 if column.precision <= 6 else 9
        return f"CAST('{value[: 20 + digits]}' AS TIMESTAMP({digits}))"
    if column.kind == "DECIMAL":
        return f"CAST('{value}' AS DECIMAL({column.precision}, {column.scale}))"
    if column.kind in (*FLOATS, "DATE"):
        return f"CAST('{value}' AS {column.kind})"
    if column.kind in ("BINARY", *SPATIAL):
        return f"X'{value}'"
    if column.kind == "VARIANT":
        return f"parse_json({quoted(json.dumps(value))})"
    if column.children:
        return nested_literal(column, value)
    return quoted(value) if isinstance(value, str) else str(value)


def nested_literal(column: Field, value: Any) -> str:
    parts = column.children
    if column.kind == "ARRAY":
        return f"[{', '.join(literal(parts[0], item) for item in value)}]"
    if column.kind == "MAP":
        return "MAP {" + ", ".join(f"{literal(parts[0], key)}: {literal(parts[1], item)}" for key, item in value) + "}"
    return f"named_struct({', '.join(f'{quoted(part.name)}, {literal(part, value[part.name])}' for part in parts)})"


def condition_sql(condition: Condition) -> str:
    test = f'"{condition.column.name}" {condition.test}'
    return test if condition.value is None else f"{test} {literal(condition.column, condition.value)}"
