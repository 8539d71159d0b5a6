"""Files past a limit are refused by name, in little memory."""

import json
import os
import subprocess
import zlib
from pathlib import Path

from shell import Shell
from stage import Stage, scenario

MEBIBYTE = 1 << 20
SYNC = bytes(16)


def table(stage: Stage) -> tuple[Shell, Path]:
    shell = stage.shell()
    shell.run("CREATE TABLE t AS SELECT value AS k, md5(value::STRING) AS s FROM range(30000)")
    return shell, shell.warehouse / "default.db" / "t"


def refused(shell: Shell, file: Path, words: str, most_mebibytes: int = 100) -> None:
    """The memory is counted on top of what the shell takes for the simplest query."""

    def run(sql: str) -> tuple[int, str, int]:
        with subprocess.Popen(shell.command("-c", sql), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            assert process.stderr
            error = process.stderr.read().decode()
            _, status, usage = os.wait4(process.pid, 0)
        return os.waitstatus_to_exitcode(status), error, usage.ru_maxrss // 1024

    (_, _, least), (code, error, peak) = run("SELECT 1"), run("SELECT * FROM t WHERE k > 5")
    assert code == 1 and str(file) in error and words in error, f"exit code {code}: {error}"
    assert peak - least < most_mebibytes, f"{file.name} took {peak - least} MiB"


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def sized(data: bytes) -> bytes:
    return varint(2 * len(data)) + data


def container(fields: list[dict[str, object]], blocks: list[tuple[int, bytes]]) -> bytes:
    """Each block is a count of records and their deflated bytes."""
    schema = json.dumps({"type": "record", "name": "r", "fields": fields}).encode()
    header = b"Obj\x01\x04" + b"".join(map(sized, [b"avro.schema", schema, b"avro.codec", b"deflate"])) + b"\0" + SYNC
    return header + b"".join(varint(2 * count) + sized(data) + SYNC for count, data in blocks)


def deflated(data: bytes) -> bytes:
    return zlib.compress(data, wbits=-15)


def with_index_manifest(folder: Path, content: bytes) -> Path:
    snapshot, file = folder / "snapshot" / "snapshot-1", folder / "manifest" / "index-manifest-large"
    snapshot.write_text(json.dumps(json.loads(snapshot.read_text()) | {"indexManifest": file.name}))
    file.write_bytes(content)
    return file


@scenario
def huge_metadata_files(stage: Stage) -> None:
    shell, folder = table(stage)
    for file in [*folder.glob("s*/s*-[01]"), *folder.glob("manifest/*")]:
        size = file.stat().st_size
        os.truncate(file, 20 << 30)
        refused(shell, file, "past the limit")
        os.truncate(file, size)


@scenario
def deeply_nested_json(stage: Stage) -> None:
    shell, folder = table(stage)
    for file, key in (
        (folder / "snapshot" / "snapshot-1", '"properties"'),
        (folder / "schema" / "schema-0", '"fields": [{"type"'),
    ):
        file.write_text("{" + key + ": " + '{"element": ' * 1_000_000)
        refused(shell, file, "recursion limit")


@scenario
def avro_that_expands(stage: Stage) -> None:
    shell, folder = table(stage)
    names = ["_KIND", "_PARTITION", "_BUCKET", "_INDEX_TYPE", "_FILE_NAME", "_FILE_SIZE"]
    kinds = ["int", "bytes", "int", "string", "string", "long"]
    entry: list[dict[str, object]] = [{"name": name, "type": kind} for name, kind in zip(names, kinds, strict=True)]
    padded: list[dict[str, object]] = [*entry, {"name": "padding", "type": "bytes"}]
    nulls: list[dict[str, object]] = [*entry, {"name": "nulls", "type": {"type": "array", "items": "null"}}]
    large = deflated(bytes(6) + sized(bytes(32 * MEBIBYTE)))
    cases = [
        (container(entry, [(1, deflated(bytes(300 * MEBIBYTE)))]), "limit of 64 MiB", 300),
        (container(padded, [(1, large)] * 1000), "limit of 512 MiB", 800),
        (container(entry, [(1_000_000, deflated(bytes(6_000_000)))] * 1000), "limit of 2000000 records", 100),
        (container(nulls, [(1, deflated(bytes(6) + varint(1 << 62) + b"\0"))]), "Avro data", 100),
    ]
    for content, words, most_mebibytes in cases:
        refused(shell, with_index_manifest(folder, content), words, most_mebibytes)


@scenario
def parquet_footers_that_claim_too_much(stage: Stage) -> None:
    shell, folder = table(stage)
    [file] = folder.glob("bucket-0/*")
    size, version, group = file.stat().st_size, b"\x15\x02", b"\x35\x02\x18\x01g\x15\x02\x00"

    def schema(elements: list[bytes]) -> bytes:
        return version + b"\x19\xfc" + varint(len(elements)) + b"".join(elements)

    cases = [
        (schema([group] * 50_000) + b"\0", "limit of 100 levels"),
        (schema([b"\x48\x01g\x15" + varint(2 * (2**31 - 1)) + b"\0"]) + b"\0", "more columns than it has"),
        (schema([b"\x48\x01g\0"]) + b"\x16\x00\x19\xfc" + varint(2**31 - 1), "ends early"),
    ]
    for footer, words in cases:
        assert len(footer) + 8 < size
        file.write_bytes((footer + len(footer).to_bytes(4, "little") + b"PAR1").rjust(size, b"\0"))
        refused(shell, file, words)
