"""A numbered series of distinct values for each type, the awkward ones first."""

import math
import struct
from datetime import date, datetime, timedelta
from typing import Any

from schemas import FLOATS, INTEGERS, SPATIAL, TIMESTAMPS, Field

BITS = {"TINYINT": 8, "SMALLINT": 16, "INT": 32, "BIGINT": 64}
# Around the seven bytes that a binary row holds inline, and the sixteen that statistics keep.
STRINGS = [
    "plain",
    "a/b=c%2F",
    "é 日本",
    "",
    " ",
    "it's \"#*:?\\{}[]^",
    "a+b~\t",
    "7 bytes",
    "8 bytes.",
    "sixteen letters.",
]
STRINGS += ["seventeen letters", "\U0001f600" * 17, "\uffee" * 3, "\U0010ffff" * 17]
BINARIES = ["", "00", "7f", "80", "01" * 7, "01" * 8, "fe" + "ff" * 20, "ff" * 17]
NUMBERS = [0.1, 1e10, -1.5, 1e-5, 100.0, 1234567.0, 12345678.0, 0.001]
INSTANTS = ["2024-01-01T00:00:00.000000000", "2024-01-01T10:20:30.100000000", "2024-01-01T10:20:30.123000000"]
INSTANTS += ["1969-12-31T23:59:59.999999999", "2024-02-29T10:20:00.000001000", "1900-01-01T00:00:01.000000001"]
SHAPES = [
    struct.pack("<BIdd", 1, 1, 10.5, 59.9),
    struct.pack(">BIdd", 0, 1, -179.5, -45.0),
    struct.pack("<BIddd", 1, 1001, 1, 2, 3),
    struct.pack("<BII4d", 1, 2, 2, 170, 0, -170, 5),
    struct.pack("<BIII8d", 1, 3, 1, 4, 0, 0, 4, 0, 4, 4, 0, 0),
    struct.pack("<BII", 1, 7, 0),
    struct.pack("<BIIBIdd", 1, 7, 1, 1, 1, 3, 4),
]


def sample(field: Field, number: int) -> Any:
    """Never NULL itself. Only booleans, small integers and timestamps cut to few digits repeat."""
    kind = field.kind

    def pick(awkward: list[Any], ordinary: Any) -> Any:
        return awkward[number] if number < len(awkward) else ordinary

    # Both signs, in no order.
    scattered = (number * 7919 % 10007 + 2) * (-1) ** number
    if kind == "BOOLEAN":
        return number % 2 == 0
    if kind in INTEGERS:
        limit = 2 ** (BITS[kind] - 1)
        return pick([0, -1, limit - 1, -limit], (scattered * 1_000_003**2 + limit) % (2 * limit) - limit)
    if kind in FLOATS:
        value = pick(NUMBERS, scattered / 7)
        return struct.unpack("f", struct.pack("f", value))[0] if kind == "FLOAT" else value
    if kind == "DECIMAL":
        most = 10**field.precision - 1
        return decimal(pick([0, -1, most, -most, 128, -129], scattered * (most // 10010)), field.scale)
    if kind == "STRING":
        return pick(STRINGS, f"{scattered}" + " and so on" * (number % 5))
    if kind == "BINARY":
        return pick(BINARIES, struct.pack("<h", scattered).hex() * (1 + number % 10))
    if kind == "DATE":
        return pick(
            ["1970-01-01", "1969-12-31", "0001-01-01", "9999-12-31"], str(date(2000, 1, 1) + timedelta(scattered))
        )
    if kind in (*TIMESTAMPS, "TIME"):
        at = datetime(1980, 1, 1) + timedelta(seconds=scattered * 86399)
        text = pick(INSTANTS, f"{at.isoformat()}.{number * 123456789 % 10**9:09}")
        return text[: 20 + field.precision].ljust(29, "0")[11 if kind == "TIME" else 0 :]
    if kind in SPATIAL:
        return pick(SHAPES, struct.pack("<BIdd", 1, 1, scattered / 60, scattered / 120)).hex()
    if kind == "VARIANT":
        return {"id": scattered, "tags": ["é", None, True][: number % 4], "inner": {"text": "long " * (number % 20)}}
    return nested_sample(field, number)


def nested_sample(field: Field, number: int) -> Any:
    parts, numbers = field.children, range(number, number + number % 4)
    if field.kind == "ARRAY":
        return [nullable_sample(parts[0], each) for each in numbers]
    if field.kind == "MAP" and field.is_multiset:
        return [[sample(parts[0], each), 1 + each % 3] for each in numbers]
    if field.kind == "MAP":
        return [[sample(parts[0], each), nullable_sample(parts[1], each)] for each in numbers]
    return {part.name: nullable_sample(part, number + i) for i, part in enumerate(parts)}


def nullable_sample(field: Field, number: int) -> Any:
    """The series with NULLs among it, and the floats that make poor keys."""
    if number % 7 == 6:
        return None
    if field.kind in FLOATS and number in range(28, 32):
        return [math.nan, math.inf, -math.inf, -0.0][number - 28]
    return sample(field, number - number // 7)


def decimal(unscaled: int, scale: int) -> str:
    whole, fraction = divmod(abs(unscaled), 10**scale)
    return f"{'-' if unscaled < 0 else ''}{whole}" + (f".{fraction:0{scale}}" if scale else "")
