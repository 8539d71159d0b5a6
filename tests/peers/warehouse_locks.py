"""The shell waits for Java's lock, keeps its own alive, and commits nothing without it."""

import signal
import subprocess
import threading
import time

from proxy import Forward, Proxy, Reply, Request
from stage import Stage, same, scenario, scenarios_for
from warehouses import Database


@scenarios_for(("hive",), ("postgres",), ("mysql",))
def javas_lock_is_respected(stage: Stage, kind: str) -> None:
    db = Database.fresh(stage, kind).create("CREATE TABLE t (k INT)")
    impatient = db.with_options({"lock-acquire-timeout": "200 ms"})
    for statement in ("INSERT INTO t VALUES (1)", "ALTER TABLE t ADD COLUMN v INT"):
        db.java("hold_lock", seconds=6)
        impatient.refusal(statement, "nothing was committed", "'lock-acquire-timeout'")
        assert not (db.folder / "t/snapshot/snapshot-1").exists() and not (db.folder / "t/schema/schema-1").exists()
    db.run("INSERT INTO t VALUES (2)")
    db.expect("t", (2,))
    same(db.java("lock_holder"), "")


def on_snapshot_write(arrived: threading.Event, proceed: threading.Event):
    def rule(request: Request, forward: Forward) -> Reply:
        if request.method == "PUT" and request.path.endswith("/snapshot-2"):
            arrived.set()
            proceed.wait()
        return forward(request)

    return rule


@scenarios_for(("hive",), ("postgres",))
def a_slow_commit_keeps_its_lock_and_a_stopped_one_is_in_doubt(stage: Stage, kind: str) -> None:
    db = Database.fresh(stage, kind, "s3", {"lock-acquire-timeout": "4 s"})
    db.create("CREATE TABLE kept AS SELECT 1 AS k", "CREATE TABLE lost AS SELECT 1 AS k")
    for table in ("kept", "lost"):
        arrived, proceed = threading.Event(), threading.Event()
        with Proxy(stage.port("s3"), on_snapshot_write(arrived, proceed)) as proxy:
            command = db.with_options({"s3.endpoint": proxy.url}).shell.command(
                "-c", f"INSERT INTO {db.name}.{table} VALUES (2)"
            )
            writer = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
            assert arrived.wait(60)
            holder = db.java("lock_holder", table)
            if table == "lost":
                writer.send_signal(signal.SIGSTOP)
            # Longer than either lock lives without heartbeats.
            time.sleep(11)
            writer.send_signal(signal.SIGCONT)
            if table == "kept":
                assert holder and db.java("lock_holder", table) == holder
            proceed.set()
            error = writer.communicate()[1]
        assert error == "" if table == "kept" else "was lost" in error and "may or may not" in error, error


@scenario
def a_lost_lock_fails_the_commit_before_the_snapshot(stage: Stage) -> None:
    db = Database.fresh(stage, "postgres").create("CREATE TABLE t (k INT)")
    # The row goes when the shell is about to confirm it, as if another writer had taken it for expired.
    steal = (
        "CREATE FUNCTION steal() RETURNS trigger LANGUAGE plpgsql AS"
        f" $$ BEGIN DELETE FROM paimon_distributed_locks WHERE lock_id = 'jdbc.{db.name}.t'; RETURN NULL; END $$;"
        "CREATE TRIGGER steal BEFORE UPDATE ON paimon_distributed_locks FOR EACH ROW EXECUTE FUNCTION steal()"
    )
    db.java("sql", sql=steal)
    try:
        db.refusal("INSERT INTO t VALUES (1)", "was lost", "nothing was committed")
    finally:
        db.java("sql", sql="DROP FUNCTION steal CASCADE")
    same([file.name for file in (db.folder / "t").rglob("*") if file.is_file()], ["schema-0"])


@scenario
def a_lock_from_another_time_zone_is_not_taken_for_expired(stage: Stage) -> None:
    db = Database.fresh(stage, "postgres", extra={"lock-acquire-timeout": "2 s"}).create("CREATE TABLE t (k INT)")
    db.java(
        "sql", sql=f"INSERT INTO paimon_distributed_locks VALUES ('jdbc.{db.name}.t', now() - interval '8 hours', 480)"
    )
    db.refusal("INSERT INTO t VALUES (1)", "'lock-acquire-timeout'")
    # One that stays is a dead writer's.
    db.with_options({"lock-acquire-timeout": "1 min"}).run("INSERT INTO t VALUES (2)")
    db.expect("t", (2,))
