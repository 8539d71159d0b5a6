"""Two Java writers and two of the shell's commit to one table at once. Some are killed, also while they hold the lock."""

import itertools
import json
import os
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress

from harness import RUN
from stage import Stage, same, scenarios_for
from warehouses import Database

COMMITS = int(os.environ.get("RACE_COMMITS", "1000"))
KILLS_A_SIDE = 2
PATIENT = {"commit.max-retries": "10000", "commit.min-retry-wait": "1 ms", "commit.max-retry-wait": "50 ms"}
# Longer than a commit holds the lock, and shorter than any lock lives.
STALL_SECONDS = 1.5


class Writer(threading.Thread):
    """Commits one new key after another until the race ends, and starts its process again when that dies."""

    def __init__(self, race: "Race", side: str) -> None:
        super().__init__(daemon=True)
        self.race, self.side = race, side
        self.process: subprocess.Popen | None = None
        self.commits = 0

    def run(self) -> None:
        db, pipe = self.race.db, subprocess.PIPE
        while not self.race.is_over():
            keys = [next(self.race.keys) for _ in range(COMMITS)]
            script = db.stage.folder / f"{self.name}.txt"
            if self.side == "java":
                request = {"action": "write", "catalog": db.options, "table": f"{db.name}.t"}
                script.write_text("".join(json.dumps(request | {"rows": [[key]]}) + "\n" for key in keys))
            else:
                script.write_text("".join(f"INSERT INTO {db.name}.t VALUES ({key});\n" for key in keys))
            command = [RUN, "catalog-requests"] if self.side == "java" else db.shell.command("-f", "/dev/stdin")
            with (
                script.open() as lines,
                subprocess.Popen(command, stdin=lines, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as process,
            ):
                self.process, self.commits = process, 0
                for key, answer in zip(keys, process.stdout, strict=False):
                    if answer.strip() in ('{"result":true}', '{"count":1}'):
                        self.race.acknowledged[key] = self.side
                        self.commits += 1
                    if self.race.is_over():
                        process.kill()


class Race:
    def __init__(self, db: Database) -> None:
        self.db, self.keys = db, itertools.count()
        self.acknowledged: dict[int, str] = {}
        self.kills: Counter[str] = Counter()
        self.deadline = time.monotonic() + 1800

    def is_complete(self) -> bool:
        return len(self.acknowledged) >= COMMITS and self.kills.total() == 2 * KILLS_A_SIDE

    def is_over(self) -> bool:
        return self.is_complete() or time.monotonic() > self.deadline

    def holds_lock(self) -> bool:
        """Whether the same lock stays held, as it does only if the stopped process has it."""
        holder, end = self.db.java("lock_holder"), time.monotonic() + STALL_SECONDS
        commits = len(self.acknowledged)
        while holder and self.db.java("lock_holder") == holder and len(self.acknowledged) <= commits + 1:
            if time.monotonic() > end:
                return True
            time.sleep(0.05)
        return False

    def try_to_kill(self, writer: Writer) -> None:
        process = writer.process
        if process is None or writer.commits < 5 or self.kills[writer.side] == KILLS_A_SIDE:
            return
        process.send_signal(signal.SIGSTOP)
        if "lock.enabled" not in self.db.options or self.holds_lock():
            writer.commits = 0
            process.kill()
            self.kills[writer.side] += 1
        with suppress(ProcessLookupError):
            process.send_signal(signal.SIGCONT)


@scenarios_for(
    ("hive", "local"), ("hive", "s3"), ("postgres", "local"), ("postgres", "s3"), ("folder", "hdfs"), ("rest", "local")
)
def no_acknowledged_commit_is_lost(stage: Stage, kind: str, store: str) -> None:
    db = Database.fresh(stage, kind, store, {"lock-acquire-timeout": "8 s"} if kind == "postgres" else {})
    db.java("create", columns={"k": "INT"}, options=PATIENT | {"file.format": "avro"})
    race = Race(db)
    writers = [Writer(race, side) for side in ("java", "java", "shell", "shell")]
    for writer in writers:
        writer.start()
    for writer in itertools.cycle(writers):
        if race.is_over():
            break
        time.sleep(0.1)
        race.try_to_kill(writer)
    for writer in writers:
        writer.join()
    sides = Counter(race.acknowledged.values())
    print(f"{kind} on {store}: acknowledged {dict(sides)}, killed {dict(race.kills)}", flush=True)
    assert race.is_complete()

    stored = [key for (key,) in db.java("read")]
    same(sorted(row["k"] for row in db.run("SELECT k FROM t")), sorted(stored))
    same(len(set(stored)), len(stored))
    same(set(race.acknowledged) - set(stored), set())
