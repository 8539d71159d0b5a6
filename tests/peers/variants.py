"""Decodes Parquet's variant encoding. One value has many encodings, and unshredding may choose any."""

import struct
from decimal import Decimal
from typing import Any

NULL, TRUE, FALSE, DOUBLE, LONG_STRING = 0, 1, 2, 7, 16
INTEGER_BYTES = {3: 1, 4: 2, 5: 4, 6: 8}
DECIMAL_BYTES = {8: 4, 9: 8, 10: 16}


def decode(metadata: bytes, value: bytes) -> Any:
    """The value as JSON would hold it, with decimals as Decimal."""
    width = (metadata[0] >> 6) + 1
    [count] = unsigned(metadata, 1, width, 1)
    offsets = unsigned(metadata, 1 + width, width, count + 1)
    text = metadata[1 + width * (count + 2) :]
    return decode_value([text[offsets[i] : offsets[i + 1]].decode() for i in range(count)], value)


def unsigned(data: bytes, start: int, width: int, count: int) -> list[int]:
    return [int.from_bytes(data[start + i * width : start + (i + 1) * width], "little") for i in range(count)]


def decode_value(names: list[str], data: bytes) -> Any:
    basic_type, header = data[0] & 3, data[0] >> 2
    if basic_type == 0:
        return decode_primitive(header, data[1:])
    if basic_type == 1:
        return data[1 : 1 + header].decode()

    is_object = basic_type == 2
    count_width = 4 if header & (16 if is_object else 4) else 1
    id_width = (header >> 2 & 3) + 1 if is_object else 0
    offset_width = (header & 3) + 1
    [count] = unsigned(data, 1, count_width, 1)
    offsets_at = 1 + count_width + count * id_width
    values = data[offsets_at + (count + 1) * offset_width :]
    items = [decode_value(names, values[offset:]) for offset in unsigned(data, offsets_at, offset_width, count)]
    if not is_object:
        return items
    return dict(zip((names[i] for i in unsigned(data, 1 + count_width, id_width, count)), items, strict=True))


def decode_primitive(kind: int, data: bytes) -> Any:
    if kind in (NULL, TRUE, FALSE):
        return None if kind == NULL else kind == TRUE
    if kind in INTEGER_BYTES:
        return int.from_bytes(data[: INTEGER_BYTES[kind]], "little", signed=True)
    if kind in DECIMAL_BYTES:
        return Decimal(f"{int.from_bytes(data[1 : 1 + DECIMAL_BYTES[kind]], 'little', signed=True)}e-{data[0]}")
    if kind == DOUBLE:
        return struct.unpack_from("<d", data)[0]
    if kind == LONG_STRING:
        return data[4 : 4 + int.from_bytes(data[:4], "little")].decode()
    raise ValueError(f"variant type {kind} cannot come from JSON")
