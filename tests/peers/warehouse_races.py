"""Two Java writers and two of the shell's commit to one table at once. Some are killed while they hold the lock."""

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
MAX_LEAD = 20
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
            # The shell takes its statements all at once, so it gets few.
            keys = [next(self.race.keys) for _ in range(COMMITS if self.side == "java" else MAX_LEAD)]
            self.race.wait_while_ahead(self.side)
            script = db.stage.folder / f"{self.name}.sql"
            script.write_text("".join(f"INSERT INTO {db.name}.t VALUES ({key});\n" for key in keys))
            command = [RUN, "catalog-requests"] if self.side == "java" else db.shell.command("-f", str(script))
            with (
                suppress(BrokenPipeError),
                subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as process,
            ):
                self.process, self.commits = process, 0
                try:
                    self.commit_each(keys, process)
                finally:
                    process.kill()

    def commit_each(self, keys: list[int], process: subprocess.Popen) -> None:
        race = self.race
        for key in keys:
            if self.side == "java":
                race.wait_while_ahead("java")
                request = {"action": "write", "catalog": race.db.options, "table": f"{race.db.name}.t", "rows": [[key]]}
                print(json.dumps(request), file=process.stdin, flush=True)
            answer = process.stdout.readline().strip()
            if answer in ('{"result":true}', '{"count":1}'):
                race.acknowledged[key] = self.side
                self.commits += 1
            if not answer or race.is_over():
                return


class Race:
    def __init__(self, db: Database) -> None:
        self.db, self.keys = db, itertools.count()
        self.acknowledged: dict[int, str] = {}
        self.kills: Counter[str] = Counter()
        self.deadline = time.monotonic() + 1800

    def wait_while_ahead(self, side: str) -> None:
        """Neither side may run the race alone, as the faster build would."""
        while (
            2 * list(self.acknowledged.values()).count(side) - len(self.acknowledged) > MAX_LEAD and not self.is_over()
        ):
            time.sleep(0.01)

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
        if (
            process is None
            or writer.commits < 3
            or process.poll() is not None
            or self.kills[writer.side] == KILLS_A_SIDE
        ):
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
