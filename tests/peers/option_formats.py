"""ORC and Avro files in other time zones, by level, and as Java Iceberg reads them."""

from dataclasses import replace
from pathlib import Path

from harness import JavaProcess
from publisher import hinted_metadata
from rows import Rows, copied_rows
from stage import Stage, same, scenario
from table_kinds import ATOMS, NESTED
from turns import KEYED, Pair, Table, in_order

TIMES = {"k": "INT NOT NULL", "wall": "TIMESTAMP(6)", "instant": "TIMESTAMP(6) WITH LOCAL TIME ZONE", "day": "DATE"}
MOMENTS = [
    "2024-01-15T12:00:00.123456",
    "2024-07-15T23:59:59.999999",
    "2024-11-03T01:30:00.000000",
    "2015-01-01T00:00:00.000000",
    "2014-12-31T23:59:59.500000",
    "1988-07-01T12:00:00.000001",
    "1969-06-30T10:00:00.250000",
    "1899-05-01T00:00:00.000000",
    "1500-03-01T08:00:00.000000",
    "2150-07-01T00:00:00.000000",
]


def our_rows(table: Table, condition: str = "true") -> Rows:
    file = table.shell.warehouse / "copy.arrow"
    file.unlink(missing_ok=True)
    table.shell.run(f"COPY (SELECT * FROM db.{table.name} WHERE {condition}) TO '{file}' STORED AS ARROW")
    return in_order(copied_rows(file))


def extensions(table: Table, prefix: str = "data") -> set[str]:
    return {file.suffix for file in table.folder.glob(f"bucket-*/{prefix}-*")}


@scenario
def timestamps_of_a_jvm_in_another_zone(stage: Stage) -> None:
    """The shell reads what that JVM reads back, and that JVM reads what the shell writes."""
    for zone in ("Asia/Shanghai", "America/Los_Angeles", "GMT+05:30"):
        with JavaProcess("paimon-program", f"-Duser.timezone={zone}", "PaimonRequests") as java:
            for file_format, legacy in [("orc", "true"), ("orc", "false"), ("avro", "true")]:
                options = {"file.format": file_format, "orc.timestamp-ltz.legacy.type": legacy}
                pair = Pair.create(stage, TIMES, options)
                rows = pair.ours.rows(*((k, f"{at}000", f"{at}000", at[:10]) for k, at in enumerate(MOMENTS)))
                place = {"warehouse": str(pair.ours.shell.warehouse)}
                for row in rows:
                    java.ask(action="write", table="db.javas", rows=[row], **place)
                pair.ours.shell.run(pair.ours.insert(rows).replace("000'", "'"))
                read = [
                    in_order(java.ask(action="read", table=f"db.{t.name}", filters=[None], **place)[0])
                    for t in pair.both
                ]
                same(read[1], rows)
                same(our_rows(pair.ours), rows)
                same(our_rows(pair.javas), read[0])
                for row in read[0]:
                    literal = "CAST('{}' AS TIMESTAMP(6))"
                    times = (f"{name} = {literal.format(row[name][:-3])}" for name in ("wall", "instant"))
                    same(our_rows(pair.javas, f"{' AND '.join(times)} AND day = DATE '{row['day']}'"), [row])


@scenario
def a_process_forgets_the_instants_from_before_their_option_changed(stage: Stage) -> None:
    """Without the option, Java's instant is eight hours earlier, and then loses to the shell's."""
    options = KEYED | {"file.format": "orc", "sequence.field": "instant", "write-only": "true"}
    table = Pair.create(stage, TIMES | {"v": "STRING"}, options).javas
    with JavaProcess("paimon-program", "-Duser.timezone=Asia/Shanghai", "PaimonRequests") as java:
        noon = "2024-01-15T12:00:00.000000000"
        rows = table.rows((1, noon, noon, None, "java"))
        java.ask(action="write", table="db.javas", rows=rows, warehouse=str(table.shell.warehouse))
    table.shell.run("INSERT INTO db.javas (k, instant, v) VALUES (1, '2024-01-15T08:00:00Z', 'shell')")
    query, alter = "SELECT v FROM db.javas", "ALTER TABLE db.javas SET ('orc.timestamp-ltz.legacy.type' = 'false')"
    same(table.shell.run(query, alter, query), [{"v": "java"}, {"v": "shell"}])


@scenario
def styles_by_level_and_for_the_changelog(stage: Stage) -> None:
    options = {
        "file.format.per.level": "0:avro,5:orc",
        "file.compression.per.level": "0:snappy,5:zlib",
        "metadata.stats-mode.per.level": "0:none",
        "changelog-producer": "input",
        "changelog-file.format": "parquet",
        "changelog-file.compression": "gzip",
    }
    pair = Pair.create(stage, {"k": "INT NOT NULL", "v": "STRING"}, KEYED | options)
    pair.insert((1, "a"), (2, "b"))
    pair.insert((1, "c"))
    same([extensions(table) for table in pair.both], [{".avro"}] * 2)
    same([extensions(table, "changelog") for table in pair.both], [{".parquet"}] * 2)
    same([file["facts"]["statistics columns"] for table in pair.both for file in table.java("files")], [[]] * 4)
    pair.javas.java("compact")
    pair.ours.shell.run("CALL sys.compact('db.ours')")
    same([Path(file["path"]).suffix for table in pair.both for file in table.java("files")], [".orc"] * 2)
    pair.agreed_rows()
    same(pair.ours.changelog(), pair.javas.changelog())


SAMPLES = {
    "flag": True, "tiny": -3, "small": 300, "big": 2**40, "f32": 1.5, "f64": -2.25, "d9": "12.50", "d18": "7",
    "d38": "-1.0000000001", "words": "é", "bounded": "b", "raw": "00ff", "dated": "2024-02-29",
    "clock": "01:02:03.456000000", "padded": "ab", "fixed": "0102", "list": [1, None], "lists": [["a"], []],
    "pairs": [["a", "1.50"]], "by_number": [[1, "a"]], "bag": [["a", 2]], "plain_record": {"x": 1},
    "records": [{"a": "2024-01-01", "b": "x"}],
} | dict.fromkeys(("ts3", "ts6", "ltz3", "ltz6"), "2024-01-15T12:00:00.123000000")  # fmt: skip
SAMPLE_TYPES = (ATOMS | NESTED) | {
    "padded": "CHAR(5)",
    "fixed": "BINARY(2)",
    "by_number": {"type": "MAP", "key": "INT", "value": "STRING"},
    "bag": {"type": "MULTISET", "element": "STRING"},
    "plain_record": {"type": "ROW", "fields": [{"id": 0, "name": "x", "type": "BIGINT"}]},
}
# The samples whose files must be copied, or else refused, by format and `orc.timestamp-ltz.legacy.type`.
MISREAD = {
    ("orc", "true"): {"clock", "padded", "ltz3", "ltz6"},
    ("orc", "false"): {"clock", "padded"},
    ("avro", "true"): {"clock", "ts3", "ts6", "ltz3", "ltz6"},
}


@scenario
def java_iceberg_reads_what_is_published(stage: Stage) -> None:
    faults = []
    for (file_format, legacy), misread in MISREAD.items():
        options = {"file.format": file_format, "orc.timestamp-ltz.legacy.type": legacy}
        base = Table(stage, stage.shell(), "", {})
        for name, value in SAMPLES.items():
            table = replace(base, name=name, columns={"k": "INT NOT NULL", "v": SAMPLE_TYPES[name]})
            table.create(KEYED | options)
            rows = table.rows((1, value), (2, None))
            table.java("write", rows=rows)
            table.java("compact")
            publish = f"CALL sys.publish_iceberg('db.{name}', 'metadata.iceberg.storage=hadoop-catalog')"
            if name in misread:
                without_copies = publish.replace("')", ",metadata.iceberg.copy-files=none')")
                table.shell.refusal(without_copies, '"v"', file_format.upper(), "copy-files")
            table.shell.run(f"ALTER TABLE db.{name} RENAME COLUMN v TO w", publish)
            location = hinted_metadata(table.shell.warehouse, f"db.{name}")
            try:
                got = stage.java.ask(location=location, columns=["k", "w"], prune_only=True)
                same(got, [{"k": row["k"], "w": row["v"]} for row in rows])
            except Exception as error:
                faults.append(f"{file_format} {name}: {str(error)[:70]}")
    same(faults, [])
