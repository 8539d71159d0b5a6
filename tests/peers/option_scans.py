"""What a query reads of a table that carries scan options, beside a batch query of Java Paimon."""

import json

from stage import Stage, same, scenario
from turns import Table

COLUMNS = {"k": "INT NOT NULL", "p": "STRING NOT NULL", "v": "INT"}
KEYED = {"primary-key": "k,p", "partition": "p", "bucket": "2"}


@scenario
def starting_points(stage: Stage) -> None:
    table = Table(stage, stage.shell(), "t", COLUMNS).create(KEYED)
    for v in (1, 2, 3):
        table.java("write_with_watermark", rows=table.rows((1, "a", v), (v + 1, "a", v)), watermark=100 * v)
        if v == 2:
            table.java("tag", name="second")
            table.java("compact")
    times = [json.loads((table.folder / f"snapshot/snapshot-{n}").read_text())["timeMillis"] for n in (1, 2)]
    for options, rows in [
        ({"scan.mode": "latest"}, 4),
        ({"scan.mode": "latest-full", "consumer-id": "c", "consumer.expiration-time": "1 d"}, 4),
        ({"scan.mode": "compacted-full"}, 3),
        ({"scan.mode": "from-snapshot", "scan.snapshot-id": "1"}, 2),
        ({"scan.mode": "from-snapshot-full", "scan.snapshot-id": "2"}, 3),
        ({"scan.tag-name": "second"}, 3),
        ({"scan.version": "second"}, 3),
        ({"scan.watermark": "150"}, 3),
        ({"scan.mode": "from-timestamp", "scan.timestamp-millis": str(times[1] - 1)}, 2),
        ({"scan.file-creation-time-millis": str(times[0])}, 4),
        ({"scan.creation-time-millis": str(times[0] + 1)}, 3),
    ]:
        table.alter(options)
        same((options, len(table.agreed_rows())), (options, rows))
        table.shell.run(f"ALTER TABLE db.t RESET ({', '.join(map(repr, options))})")


@scenario
def partitions_from_another_branch(stage: Stage) -> None:
    for option, wanted in [("scan.fallback-branch", [1, 1, 2]), ("scan.primary-branch", [1, 2, 2])]:
        table = Table(stage, stage.shell(), "t", COLUMNS).create(KEYED)
        table.shell.run(
            "CALL sys.create_branch('db.t', 'stream')",
            "INSERT INTO db.t VALUES (1, 'a', 1), (2, 'b', 1)",
            """INSERT INTO db."t$branch_stream" VALUES (3, 'b', 2), (4, 'c', 2)""",
        )
        table.alter({option: "stream"})
        same([row["v"] for row in table.agreed_rows()], wanted)
