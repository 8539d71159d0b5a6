"""What reaches a local disk, and when."""

import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from shell import Shell
from stage import Stage, options, same, scenario

PUBLISHED = options({"storage": "table-location", "format-version": "3"})


@scenario
def files_are_synced_before_they_are_named(stage: Stage) -> None:
    """Replays the system calls. At a power cut, only synced content under a synced folder entry is sure to stay."""
    shell, trace = stage.shell(), stage.folder / "trace"
    statements = [
        f"CREATE TABLE t (k BIGINT, p INT, s STRING) PARTITIONED BY (p) WITH ({PUBLISHED},"
        "'deletion-vectors.enabled' = 'true', 'file.compression' = 'none', 'parquet.block.size' = '4 mb')",
        # One file is large enough to be written in parts.
        "INSERT INTO t SELECT value, least(value, 1), repeat(value::STRING, 200) FROM range(40000)",
        "DELETE FROM t WHERE k = 5",
    ]
    calls = "trace=fsync,fdatasync,link,linkat,rename,renameat,renameat2,mkdir,mkdirat"
    strace = ["strace", "--seccomp-bpf", "-f", "-y", "-z", "-s", "4096", "-e", calls, "-o", str(trace)]
    subprocess.run(strace + shell.command("-c", *statements), check=True, stdout=subprocess.DEVNULL)

    synced: set[str] = set()
    unsafe: set[str] = set()
    commits, in_parts = 0, False
    for call, arguments in re.findall(r"(?m)^\d+ +(\w+)\((.*)\) += 0", trace.read_text()):
        paths = re.findall(r'"(.*?)"', arguments) or re.findall(r"<(.*?)>", arguments)
        if not paths[-1].startswith(str(shell.warehouse)):
            if call.endswith("sync"):
                unsafe -= {f"entry of {shell.warehouse}"}
        elif call.endswith("sync"):
            synced.add(paths[0])
            unsafe = {what for what in unsafe if what != f"content of {paths[0]}" and not is_entry_in(what, paths[0])}
        else:
            if re.search(r"/(snapshot-\d+|v\d+\.metadata\.json|schema-\d+)$", paths[-1]):
                assert paths[0] in synced and not unsafe, f"{paths[-1]} appears before {unsafe or 'its content'}"
                commits += 1
            in_parts |= "#" in paths[0]
            unsafe.add(f"entry of {paths[-1]}")
            if not call.startswith("mkdir") and paths[0] not in synced:
                unsafe.add(f"content of {paths[-1]}")
    same((commits, in_parts, unsafe), (5, True, set()))


def is_entry_in(what: str, folder: str) -> bool:
    return what.startswith("entry of ") and str(Path(what.removeprefix("entry of ")).parent) == folder


def fill_up(shell: Shell) -> None:
    """Frees one page after another, so that each file of a commit in turn is the one that finds the disk full."""
    shell.run(f"CREATE TABLE t (k INT) WITH ({PUBLISHED})", "INSERT INTO t VALUES (0)")
    ballast, failures = shell.warehouse / "ballast", set()
    for pages in range(1, 100):
        subprocess.run(["dd", "if=/dev/zero", f"of={ballast}", "bs=4096"], stderr=subprocess.DEVNULL)
        subprocess.run(["truncate", f"--size=-{4096 * (pages - 1)}", ballast], check=True)
        [before] = shell.run("SELECT count(*) AS n FROM t")
        insert = subprocess.run(shell.command("-c", "INSERT INTO t VALUES (1)"), capture_output=True, text=True)
        is_committed = insert.returncode == 0 or "is committed" in insert.stderr
        assert insert.returncode == 0 or "No space left on device" in insert.stderr, insert.stderr
        same(shell.run("SELECT count(*) AS n FROM t"), [{"n": before["n"] + is_committed}])
        same([row for row in shell.run("CALL sys.verify('t')") if row["status"] not in ("ok", "stale")], [])
        ballast.unlink()
        shell.run("CALL sys.publish_iceberg('t')")
        same([row["status"] for row in shell.run("CALL sys.verify('t')")], ["ok"])
        if insert.returncode == 0:
            break
        failures.add(is_committed)
    same((insert.returncode, failures), (0, {False, True}))


@scenario
def a_full_disk_loses_nothing(stage: Stage) -> None:
    """A small file system is mounted where only a child process sees it."""
    shell = stage.shell()
    shell.warehouse.mkdir()
    mounted = ["sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"', str(shell.warehouse)]
    child = [sys.executable, __file__, str(shell.binary), str(shell.warehouse)]
    done = subprocess.run(["unshare", "--map-root-user", "--mount", *mounted, *child], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-800:]


@scenario
def ctrl_c_commits_nothing(stage: Stage) -> None:
    shell = stage.shell()
    shell.run("CREATE TABLE t (k BIGINT) WITH ('target-file-row-num' = '10000')", "INSERT INTO t VALUES (-1)")
    command = shell.command("-c", "INSERT INTO t SELECT value FROM range(1000000000000)")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while len(list(shell.warehouse.rglob("*.parquet"))) < 4 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        error = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and error.count("\n") == 1 and "interrupted" in error, json.dumps(error)
    same(shell.run("SELECT * FROM t"), [{"k": -1}])
    same([row["status"] for row in shell.run("CALL sys.verify('t')")], ["ok"])


@scenario
def ctrl_c_is_heard_while_every_worker_is_busy(stage: Stage) -> None:
    shell = stage.shell()
    shell.run("CREATE TABLE t AS SELECT value AS k FROM range(300000)")
    command = shell.command("-c", "SELECT 1", "SELECT max(md5((x.k + y.k)::STRING)) FROM t x, t y")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout and process.stdout.readline()
        time.sleep(2)
        process.send_signal(signal.SIGINT)
        try:
            same(process.communicate(timeout=30)[1], "Error: interrupted\n")
        finally:
            process.kill()


if __name__ == "__main__":
    fill_up(Shell(Path(sys.argv[1]), Path(sys.argv[2])))
