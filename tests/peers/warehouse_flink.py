"""What a running Flink job makes of a second writer. docs/warehouses.md has the table of these outcomes."""

import subprocess
import time
from collections.abc import Callable

from harness import RUN
from stage import Stage, same, scenario, tuples
from warehouses import Database

KEYED = "(k INT, p STRING, v INT, PRIMARY KEY (k, p)) PARTITIONED BY (p)"
KEYED += " WITH ('bucket' = '1', 'num-sorted-run.compaction-trigger' = '3'"
LOOKUP = "'changelog-producer' = 'lookup', 'deletion-vectors.enabled' = 'true'"
TABLES = {
    "appended": "(k INT, p STRING, v INT) WITH ('bucket' = '-1'",
    "compacted_by_us": f"{KEYED}, 'write-only' = 'true'",
    "looked_up_by_us": f"{KEYED}, 'write-only' = 'true', {LOOKUP}",
    "other_partition": KEYED,
    "with_sequence": f"{KEYED}, 'write-only' = 'true', 'sequence.field' = 'v'",
    "same_bucket": f"{KEYED}, 'write-only' = 'true'",
    "compacted_by_both": KEYED,
}
ROUNDS = 5


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.3)


@scenario
def beside_a_running_job(stage: Stage) -> None:
    db = Database.fresh(stage, "postgres").create(
        "CREATE TABLE feed (k INT, p STRING, v INT) WITH ('continuous.discovery-interval' = '200 ms')",
        *(f"CREATE TABLE {name} {definition})" for name, definition in TABLES.items()),
    )
    pasted = ", ".join(f"'{key}' = '{value}'" for key, value in db.options.items())
    # Flink forgets a bucket that gets no row between two checkpoints, and then sees what others have done.
    busy = f"SELECT * FROM {db.name}.feed UNION ALL SELECT 9999, 'flink', 0 FROM ticks"
    inserts = [f"INSERT INTO {db.name}.{name} {busy}" for name in TABLES]
    watched = [
        flag
        for name in ("compacted_by_us", "looked_up_by_us", "with_sequence")
        for flag in ("--table", f"{db.name}.{name}")
    ]
    log, pipe = stage.folder / "flink.log", subprocess.PIPE

    def feed(version: int) -> None:
        """Flink updates key 0, and adds a key that shows when it has committed."""
        db.run(f"INSERT INTO feed VALUES (0, 'flink', {version}), ({version}, 'flink', {version})")
        counts = " + ".join(f"(SELECT count(*) FROM {name} WHERE k = {version})" for name in TABLES)
        wait_until(
            lambda: flink.poll() is not None or db.run(f"SELECT {counts} AS n") == [{"n": len(TABLES)}], "Flink commits"
        )

    with (
        log.open("w") as output,
        subprocess.Popen([RUN, "flink-job", pasted, *inserts], stdin=pipe, stdout=output) as flink,
        subprocess.Popen(
            db.shell.subcommand("compact", *watched, "--watch", "500ms"), stdout=pipe, text=True
        ) as compactor,
    ):
        try:
            versions = range(10, 10 * ROUNDS + 1, 10)
            for version in versions:
                feed(version)
                if version == versions[-1]:
                    break
                keys = ", ".join(f"({key}, 'flink', {version + 1})" for key in range(-300, 1))
                db.run(
                    *(
                        f"INSERT INTO {name} VALUES (0, 'ours', {version + 1})"
                        for name in ("appended", "other_partition")
                    ),
                    *(f"INSERT INTO {name} VALUES {keys}" for name in ("with_sequence", "same_bucket")),
                )
            assert flink.poll() is None, log.read_text()[-1500:]
            last = versions[-1]

            def key_zero(table: str) -> list[tuple]:
                return tuples(db.run(f"SELECT p, v FROM {table} WHERE k = 0"))

            same(key_zero("appended"), [*(("flink", v) for v in versions), *(("ours", v + 1) for v in versions[:-1])])
            for table in ("compacted_by_us", "looked_up_by_us", "with_sequence"):
                db_rows = [row for row in db.java("read", table) if row[0] == 0]
                same((table, key_zero(table), db_rows), (table, [("flink", last)], [[0, "flink", last]]))
            same(key_zero("other_partition"), [("flink", last), ("ours", last - 9)])
            # The hazard: Flink numbers its records from memory, so its later update loses to our earlier one.
            same(key_zero("same_bucket"), [("flink", last - 9)])

            # The other one: Flink's next compaction takes files that ours has replaced.
            for version in range(last + 10, last + 200, 10):
                db.run("CALL sys.compact('compacted_by_both')")
                if flink.poll() is None:
                    feed(version)
                else:
                    break
            assert "conflicts detected" in log.read_text(), log.read_text()[-1500:]
        finally:
            compactor.terminate()
        lines = compactor.communicate()[0]
    assert f"{db.name}.compacted_by_us\tcompacted" in lines and "\tfailed" not in lines, lines
