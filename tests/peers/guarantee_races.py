"""Eight processes change one table while others read it, and are killed at random.

RACE_COMMITS sets how many acknowledged writes end a race, and RACE_SEED the statements and the kills.
"""

import json
import os
import random
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from threading import Event, Lock

import reader_duckdb
from catalog_s3 import BUCKET, client, shell_on
from shell import Shell, ShellError
from stage import Stage, options, same, scenario

COMMITS, SEED = int(os.environ.get("RACE_COMMITS", "50")), int(os.environ.get("RACE_SEED", "1"))
WRITERS, STATEMENTS_A_PROCESS, KILLED_SHARE = 8, 12, 0.4
APPEND = "'deletion-vectors.enabled' = 'true'"
KEYED = "'primary-key' = 'k', 'bucket' = '2'"
SETTINGS = (
    options({"storage": "hadoop-catalog", "format-version": "3", "visibility": "latest"})
    + ", 'snapshot.num-retained.min' = '20', 'snapshot.num-retained.max' = '20', 'commit.max-retry-wait' = '300 ms'"
)
UPKEEP = ["CALL sys.compact('t')", "CALL sys.expire_snapshots('t', 10)", "CALL sys.publish_iceberg('t')"]
# What a statement may say in a race, and what is then known of its change.
OUTCOMES = {
    "is committed": "acknowledged",
    "may or may not have happened": "unknown",
    "nothing was committed": "refused",
    "has just expired": "refused",
    "it keeps snapshots": "refused",
    "publish again": "refused",
}
SUMMARY = "SELECT max(n) AS n, count(*) - 1 AS inserted FROM {}"


@dataclass
class Ledger:
    """What became of each write, by its kind and number."""

    outcomes: dict[tuple[str, int], str] = field(default_factory=dict)
    events: Counter[str] = field(default_factory=Counter)
    lock: Lock = field(default_factory=Lock)

    def note(self, kind: str, number: int, outcome: str) -> None:
        with self.lock:
            self.events[f"{kind} {outcome}"] += 1
            if kind in ("insert", "update"):
                self.outcomes[kind, number] = outcome

    def acknowledged(self, *kinds: str) -> int:
        return sum(self.events[f"{kind} acknowledged"] for kind in kinds or ("insert", "update"))


def statement(dice: random.Random, number: int) -> tuple[str, str]:
    """An update also logs its number, so that a lost and a repeated one cannot cancel out."""
    kind = dice.choices(["insert", "update", "upkeep"], [5, 3, 2])[0]
    return kind, {
        "insert": f"INSERT INTO t VALUES ({number}, 0, ''), ({-number}, 0, '')",
        "update": f"UPDATE t SET n = n + 1, log = log || ' {number}' WHERE k = 0",
        "upkeep": dice.choice(UPKEEP),
    }[kind]


def outcome_of(error: str) -> str:
    found = next((outcome for words, outcome in OUTCOMES.items() if words in error), None)
    assert found and "panic" not in error, error
    return found


def write(shell: Shell, writer: int, ledger: Ledger, done: Event) -> None:
    dice, numbers = random.Random(SEED * WRITERS + writer), count(writer + 1, WRITERS)
    while not done.is_set():
        script = [
            (number, *statement(dice, number)) for _, number in zip(range(STATEMENTS_A_PROCESS), numbers, strict=False)
        ]
        last = dice.randrange(1, len(script)) if dice.random() < KILLED_SHARE else None
        command, pipe = shell.command("-c", *(sql for _, _, sql in script)), subprocess.PIPE
        with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=shell.environment) as process:
            assert process.stdout and process.stderr
            # Each statement prints one line.
            answered, started = 0, time.monotonic()
            for _ in process.stdout:
                number, kind, _ = script[answered]
                ledger.note(kind, number, "acknowledged")
                answered += 1
                if answered == last:
                    time.sleep(dice.random() * (time.monotonic() - started) / answered)
                if ledger.acknowledged() >= COMMITS:
                    done.set()
                if answered == last or done.is_set():
                    process.kill()
            error = process.stderr.read()
        if answered < len(script):
            number, kind, _ = script[answered]
            ledger.note(kind, number, "killed" if process.returncode == -9 else outcome_of(error.splitlines()[-1]))


def read(shell: Shell, ledger: Ledger, done: Event) -> None:
    """A query sees whole commits and all that were acknowledged before it. The published rows never go back."""
    catalog = f"CREATE CATALOG ice WITH ('type' = 'iceberg', 'warehouse' = '{shell.url or shell.warehouse}/iceberg')"
    published_before = (0, 0)
    while not done.wait(0.2):
        updates, inserts = ledger.acknowledged("update"), ledger.acknowledged("insert")
        try:
            table, published = shell.run(catalog, SUMMARY.format("t"), SUMMARY.format("ice.default.t"))
        except ShellError as error:
            assert "has just expired" in error.stderr, error.stderr
            ledger.note("read", 0, "outlived its snapshot")
            continue
        assert table["n"] >= updates and table["inserted"] >= 2 * inserts, f"{table} after {updates}, {inserts}"
        assert table["inserted"] % 2 == 0 and published["inserted"] % 2 == 0, f"half a commit: {table}, {published}"
        now = (published["n"], published["inserted"])
        assert now[0] >= published_before[0] and now[1] >= published_before[1], f"{now} after {published_before}"
        published_before = now
        ledger.note("read", 0, "answered")


def watch(hint: Callable[[], bytes], done: Event) -> None:
    highest = 0
    while not done.wait(0.01):
        version = int(hint())
        assert version >= highest, f"the version hint went from {highest} to {version}"
        highest = version


def check_rows(shell: Shell, ledger: Ledger) -> list[tuple[int, int, str]]:
    rows = [(row["k"], row["n"], row["log"]) for row in shell.run("SELECT * FROM t ORDER BY k")]
    [(_, increments, log)] = [row for row in rows if row[0] == 0]
    same(increments, len(log.split()))
    same(sorted(-key for key, _, _ in rows), [key for key, _, _ in rows])
    found = Counter(
        [("update", int(number)) for number in log.split()] + [("insert", key) for key, _, _ in rows if key > 0]
    )
    for write, outcome in (dict.fromkeys(found, "never sent") | ledger.outcomes).items():
        allowed = {"acknowledged": [1], "killed": [0, 1], "unknown": [0, 1]}.get(outcome, [0])
        assert found[write] in allowed, f"{write} was {outcome}, and is there {found[write]} times"
    return rows


def race(shell: Shell, design: str, hint: Callable[[], bytes]) -> list[tuple[int, int, str]]:
    shell.run(
        f"CREATE TABLE t (k INT, n INT, log STRING) WITH ({design}, {SETTINGS})", "INSERT INTO t VALUES (0, 0, '')"
    )
    ledger, done, started = Ledger(), Event(), time.monotonic()
    with ThreadPoolExecutor(WRITERS + 3) as pool:
        threads = [pool.submit(write, shell, writer, ledger, done) for writer in range(WRITERS)]
        threads += [pool.submit(read, shell, ledger, done) for _ in range(2)] + [pool.submit(watch, hint, done)]
        for thread in threads:
            thread.add_done_callback(lambda _: done.set())
    for thread in threads:
        thread.result()
    [newest] = shell.run('SELECT max(snapshot_id) AS snapshots FROM "t$snapshots"')
    print(
        f"{shell.url or 'local'}, {design}: {time.monotonic() - started:.0f} s,",
        json.dumps(newest | dict(sorted(ledger.events.items()))),
    )

    # What the killed writers left goes, and nothing else.
    time.sleep(1)
    shell.run("CALL sys.publish_iceberg('t')", "CALL sys.remove_orphan_files('t', now())")
    same([row for row in shell.run("CALL sys.verify('t')") if row["status"] != "ok"], [])
    return check_rows(shell, ledger)


@scenario
def on_a_local_folder(stage: Stage) -> None:
    for design in (APPEND, KEYED):
        shell = stage.shell()
        table = shell.warehouse / "iceberg" / "default" / "t"
        rows = race(shell, design, (table / "metadata" / "version-hint.text").read_bytes)
        same(reader_duckdb.connection().execute("FROM iceberg_scan(?) ORDER BY k", [str(table)]).fetchall(), rows)


@scenario
def on_s3(stage: Stage) -> None:
    s3 = client(stage)

    def hint(folder: str) -> bytes:
        key = f"{folder}/iceberg/default/t/metadata/version-hint.text"
        return bytes(s3.get_object(Bucket=BUCKET, Key=key)["Body"].read())

    for design in (APPEND, KEYED):
        folder = stage.fresh_name()
        race(shell_on(stage, folder), design, partial(hint, folder))
