"""Executors die at a chosen request to the S3 server, so each kill falls inside a task."""

from collections.abc import Iterator
from contextlib import contextmanager

from ballista import Cluster
from catalog_s3 import keys_under, shell_on
from proxy import Forward, Proxy, Reply, Request
from shell import Shell
from stage import Stage, options, same, scenario

ROWS = 20_000
SUMMARY = "SELECT count(*) AS n, count(DISTINCT k) AS keys, sum(v) AS total FROM {}"
EXPECTED = [{"n": ROWS, "keys": ROWS, "total": ROWS + ROWS // 2}]
PUBLISHED = options({"storage": "hadoop-catalog", "format-version": "3", "visibility": "latest"})
TARGETS = {"append": PUBLISHED, "keyed": f"'primary-key' = 'k', 'bucket' = '8', {PUBLISHED}"}


def prepare(stage: Stage) -> tuple[str, Shell]:
    folder = stage.fresh_name()
    shell = shell_on(stage, folder)
    shell.run(
        "CREATE TABLE source (k BIGINT PRIMARY KEY, v BIGINT) WITH ('bucket' = '8', 'write-only' = 'true')",
        f"INSERT INTO source SELECT value, 1 FROM range({ROWS})",
        f"INSERT INTO source SELECT value, 2 FROM range(0, {ROWS}, 2)",
        *(f"CREATE TABLE {name} (k BIGINT, v BIGINT) WITH ({settings})" for name, settings in TARGETS.items()),
    )
    return folder, shell


@contextmanager
def doomed_executor(cluster: Cluster, folder: str, method: str) -> Iterator[None]:
    """It is killed once the store has done its first such request for a data file."""

    def rule(request: Request, forward: Forward) -> Reply | None:
        answer = forward(request)
        if request.method == method and request.path.endswith(".parquet"):
            process.kill()
            return None
        return answer

    with Proxy(cluster.stage.port("s3"), rule) as proxy:
        process = cluster.add_executor(shell_on(cluster.stage, folder, proxy.url).environment)
        yield
        same(process.wait(10), -9)


@scenario
def a_query_outlives_an_executor(stage: Stage) -> None:
    folder, local = prepare(stage)
    with Cluster(stage) as cluster:
        cluster.add_executor(local.environment)
        with doomed_executor(cluster, folder, "GET"):
            same(cluster.connect(local).run(SUMMARY.format("source")), EXPECTED)


@scenario
def an_insert_outlives_an_executor_and_adds_no_row_twice(stage: Stage) -> None:
    folder, local = prepare(stage)
    ice = f"CREATE CATALOG ice WITH ('type' = 'iceberg', 'warehouse' = '{local.url}/iceberg')"
    with Cluster(stage) as cluster:
        cluster.add_executor(local.environment)
        for table in TARGETS:
            with doomed_executor(cluster, folder, "PUT"):
                same(cluster.connect(local).run(f"INSERT INTO {table} SELECT * FROM source"), [{"count": ROWS}])
            same(local.run(ice, SUMMARY.format(table), SUMMARY.format(f"ice.default.{table}")), EXPECTED * 2)
            same(local.run(f'SELECT total_record_count AS n FROM "{table}$snapshots"'), [{"n": ROWS}])
            # The dead executor's file is in the store, and in no snapshot.
            stored = [key for key in keys_under(stage, f"{folder}/default.db/{table}") if key.endswith(".parquet")]
            assert len(stored) > len(local.run(f'SELECT file_path FROM "{table}$files"'))


@scenario
def losing_the_last_executor_is_an_error_and_commits_nothing(stage: Stage) -> None:
    folder, local = prepare(stage)
    with Cluster(stage) as cluster:
        shell = cluster.connect(local)
        for method, statement in {
            "GET": "SELECT * FROM source",
            "PUT": "INSERT INTO keyed SELECT * FROM source",
        }.items():
            with doomed_executor(cluster, folder, method):
                shell.refusal(statement, "executors were lost", "nothing was committed")
        shell.refusal("SELECT * FROM source", "has no executor")
    same(local.run('SELECT * FROM "keyed$snapshots"'), [])
    shell.refusal("SELECT 1", "no scheduler answers")


@scenario
def an_executor_with_another_store_commits_nothing(stage: Stage) -> None:
    folder, local = prepare(stage)

    def lose_files(request: Request, forward: Forward) -> Reply:
        is_lost = request.method == "PUT" and request.path.endswith(".parquet")
        return Reply(200, b"", (("ETag", '"0"'), ("Content-Length", "0"))) if is_lost else forward(request)

    with Cluster(stage) as cluster, Proxy(stage.port("s3"), lose_files) as proxy:
        cluster.add_executor(shell_on(stage, folder, proxy.url).environment)
        cluster.connect(local).refusal("INSERT INTO append SELECT * FROM source", "is not there", "same storage")
    same(local.run('SELECT * FROM "append$snapshots"'), [])
