"""The partitions, tags, consumers and changelogs that survive the same commits by Java Paimon and by the shell."""

import json
import os
import time
from datetime import UTC, datetime, timedelta

from stage import Stage, same, scenario
from turns import KEYED, Pair, Table

COLUMNS = {"k": "INT NOT NULL", "v": "INT"}
DATED = {"k": "INT NOT NULL", "dt": "STRING", "hr": "STRING"}
EXPIRING = {"partition": "dt,hr", "partition.expiration-time": "2 d", "partition.expiration-check-interval": "0 s"}
HOUR_MILLIS = 3_600_000


def days_ago(days: int, spelling: str) -> str:
    return (datetime.now(UTC) - timedelta(days=days)).strftime(spelling)


@scenario
def partitions_by_their_values(stage: Stage) -> None:
    formatter, pattern = "partition.timestamp-formatter", "partition.timestamp-pattern"
    for spelling, options in [
        ("%Y-%m-%d", {}),
        ("%Y-%m-%d", {"primary-key": "k,dt,hr", "bucket": "1", "deletion-vectors.enabled": "true"}),
        ("%Y-%m-%d", {pattern: "$dt $hr:00:00"}),
        ("%Y%m%d", {formatter: "yyyyMMdd"}),
        ("%Y%m%d", {formatter: "yyyyMMddHH", pattern: "$dt$hr"}),
        ("%d.%m.%y", {formatter: "dd.MM.yy", pattern: "$dt"}),
        ("%Y-%m-%d", {"partition.expiration-max-num": "2"}),
        ("%Y-%m-%d", {"partition.expiration-batch-size": "1"}),
        ("%Y-%m-%d", {"partition.expiration-check-interval": "36500 d", "end-input.check-partition-expire": "true"}),
    ]:
        pair = Pair.create(stage, DATED, EXPIRING | options)
        dates = [days_ago(days, spelling) for days in (0, 1, 4, 5, 400)] + ["no date"]
        pair.insert(*((1, date, "07") for date in dates))
        same(len(pair.agreed("partitions")), 4 if "partition.expiration-max-num" in options else 3)
        pair.agreed_rows()
        same(pair.ours.numbers("snapshot"), pair.javas.numbers("snapshot"))


@scenario
def partitions_by_their_last_write(stage: Stage) -> None:
    options = {"partition.expiration-strategy": "update-time", "partition.expiration-time": "3 s"}
    pair = Pair.create(stage, DATED, EXPIRING | options)
    pair.insert((1, "idle", "0"), (1, "busy", "0"))
    time.sleep(3.5)
    pair.insert((2, "busy", "0"))
    same(pair.agreed("partitions"), [{"dt": "busy", "hr": "0"}])
    same(len(pair.agreed_rows()), 2)


@scenario
def write_only_leaves_partitions_and_tags(stage: Stage) -> None:
    pair = Pair.create(stage, DATED, EXPIRING | {"write-only": "true", "tag.automatic-creation": "process-time"})
    pair.insert((1, "2001-01-01", "0"))
    same((len(pair.agreed("partitions")), pair.agreed("tags")), (1, {}))


def backdate(table: Table, snapshot_id: int, millis: int) -> None:
    file = table.folder / f"snapshot/snapshot-{snapshot_id}"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"timeMillis": millis}))


TAG_DESIGNS: list[dict[str, str]] = [
    {},
    {"tag.period-formatter": "without_dashes"},
    {"tag.creation-period": "hourly"},
    {"tag.creation-period": "hourly", "tag.period-formatter": "without_dashes_and_spaces"},
    {"tag.creation-period": "two-hours"},
    {"tag.creation-period-duration": "6 h"},
    {"tag.creation-delay": "5 h"},
    {"tag.automatic-completion": "true"},
    {"tag.num-retained-max": "2"},
    {"tag.default-time-retained": "7 d"},
    {"sink.process-time-zone": "Asia/Shanghai", "sink.watermark-time-zone": "GMT-08:00"},
]
# The hours before today's midnight at which the earlier commits were made.
COMMIT_HOURS = (150, 149, 140, 120, 119, 70, 45, 44)


def midnight_millis() -> int:
    return int(time.time()) // 86400 * 24 * HOUR_MILLIS


@scenario
def tags_by_process_time(stage: Stage) -> None:
    """Earlier commits had no tags, and one writer catches up on them."""
    for design in TAG_DESIGNS:
        pair = Pair.create(stage, COLUMNS, {})
        for number, hours in enumerate(COMMIT_HOURS, 1):
            for table in pair.both:
                table.java("write", rows=table.rows((number, 0)))
                backdate(table, number, midnight_millis() - hours * HOUR_MILLIS + 1)
        for table in pair.both:
            table.alter(design | {"tag.automatic-creation": "process-time"})
        for _ in range(2):
            pair.insert((0, 0))
            assert len(pair.agreed("tags")) > 1, design


@scenario
def tags_by_watermark(stage: Stage) -> None:
    for design in TAG_DESIGNS:
        pair = Pair.create(stage, COLUMNS, design | {"tag.automatic-creation": "watermark"})
        for hours in COMMIT_HOURS:
            for table in pair.both:
                watermark = midnight_millis() - hours * HOUR_MILLIS
                table.java(
                    "write_with_watermark", rows=table.rows((0, 0)), watermark=watermark, options={"write-only": "true"}
                )
        pair.insert((0, 0))
        assert len(pair.agreed("tags")) > 1, design


@scenario
def tags_expire_whoever_made_them(stage: Stage) -> None:
    pair = Pair.create(stage, COLUMNS, {})
    pair.insert((1, 1))
    for table in pair.both:
        table.shell.run(
            f"CALL sys.create_tag('db.{table.name}', 'brief', time_retained => '1 s')",
            f"CALL sys.create_tag('db.{table.name}', 'old', time_retained => '1 d')",
            f"CALL sys.rename_tag('db.{table.name}', 'old', 'renamed')",
        )
        table.java("tag", name="for ever")
    time.sleep(2)
    pair.insert((2, 2))
    same(pair.agreed("tags"), {"for ever": [1, None], "renamed": [1, 86400]})
    pair.ours.shell.run("CALL sys.replace_tag('db.ours', 'for ever', 2, '2 h')")
    same(pair.ours.java("tags")["for ever"], [2, 7200])


@scenario
def consumers_hold_snapshots_until_they_expire(stage: Stage) -> None:
    options = {"snapshot.num-retained.min": "1", "snapshot.num-retained.max": "1", "consumer.expiration-time": "1 h"}
    pair = Pair.create(stage, COLUMNS, options)
    for table in pair.both:
        (table.folder / "consumer").mkdir()
        for name, position in [("slow", 1), ("quick", 3)]:
            (table.folder / f"consumer/consumer-{name}").write_text(json.dumps({"nextSnapshot": position}))
    for number in range(3):
        pair.insert((number, 0))
    same([table.numbers("snapshot") for table in pair.both], [[1, 2, 3]] * 2)
    for table in pair.both:
        os.utime(table.folder / "consumer/consumer-slow", (time.time() - 7200,) * 2)
    pair.insert((3, 0))
    for table in pair.both:
        same(table.numbers("snapshot"), [3, 4])
        same([file.name for file in table.folder.glob("consumer/consumer-*")], ["consumer-quick"])


@scenario
def changelogs_outlive_their_snapshots(stage: Stage) -> None:
    retention = {"snapshot.num-retained.min": "2", "snapshot.num-retained.max": "2"}
    retention |= {"changelog.num-retained.min": "2", "changelog.num-retained.max": "7"}
    for producer in ("input", "lookup", "none"):
        pair = Pair.create(stage, COLUMNS, KEYED | retention | {"changelog-producer": producer})
        for number in range(4 if producer != "lookup" else 6):
            pair.insert((1, number), (number + 2, 0))
        if producer != "lookup":
            pair.javas.java("compact")
            pair.ours.shell.run("CALL sys.compact('db.ours')")
            for number in range(4):
                pair.insert((1, number + 10))
        for folder in ("snapshot", "changelog"):
            same(pair.ours.numbers(folder), pair.javas.numbers(folder))
        same(len(pair.ours.numbers("changelog")), 5)
        wanted = pair.javas.changelog()
        assert len(wanted) > 2
        for table in pair.both:
            now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}"
            table.shell.run(f"CALL sys.remove_orphan_files('db.{table.name}', '{now}')")
            same(table.changelog(), wanted)
            same({row["status"] for row in table.shell.run(f"CALL sys.verify('db.{table.name}', true)")}, {"ok"})
