"""What the client sends to the scheduler, and what it reads itself."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ballista import Cluster
from catalog_s3 import shell_on
from proxy import Proxy
from servers import KEY, SECRET
from stage import Stage, same, scenario


@contextmanager
def tapped(port: int) -> Iterator[tuple[int, bytearray]]:
    """A relay's port, and the bytes that went through it towards `port`."""
    sent = bytearray()

    def pump(source: socket.socket, target: socket.socket, record: bytearray) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                record += data
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=pump, args=(server, self.request, bytearray()), daemon=True).start()
                pump(self.request, server, sent)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay.server_address[1], sent
        finally:
            relay.shutdown()


@scenario
def a_plan_holds_no_secret_and_the_client_reads_no_data(stage: Stage) -> None:
    folder = stage.fresh_name()
    local = shell_on(stage, folder)
    local.run(
        "CREATE TABLE t (k BIGINT PRIMARY KEY, v BIGINT) WITH ('bucket' = '4', 'write-only' = 'true')",
        "ALTER TABLE t SET TBLPROPERTIES ('my.password' = 'table-secret', 'my.colour' = 'heliotrope')",
        "INSERT INTO t SELECT value, 1 FROM range(1000)",
    )
    with Cluster(stage) as cluster, Proxy(stage.port("s3")) as proxy, tapped(cluster.port) as (port, sent):
        cluster.add_executor(local.environment)
        shell = cluster.connect(shell_on(stage, folder, proxy.url), port)
        found = shell.run(
            "INSERT INTO t SELECT k, 2 FROM t WHERE k % 2 = 0", "SELECT count(*) AS n, sum(v) AS v FROM t"
        )
        same(found, [{"count": 500}, {"n": 1000, "v": 1500}])
        same({request.method for request in proxy.requests if request.path.endswith(".parquet")}, {"HEAD"})
        assert b"heliotrope" in sent
        same([secret for secret in (KEY, SECRET, "table-secret") if secret.encode() in sent], [])


@scenario
def a_plan_grows_with_files_and_not_with_deleted_rows(stage: Stage) -> None:
    local, sizes = stage.shell(), {}
    with Cluster(stage) as cluster, tapped(cluster.port) as (port, sent):
        cluster.add_executor()
        for files, every in [(2, 100_000), (2, 2), (400, 100_000)]:
            table, options = f"t_{files}_{every}", f"'target-file-row-num' = '{200_000 // files}'"
            local.run(
                f"CREATE TABLE {table} WITH ('deletion-vectors.enabled' = 'true', {options})"
                " AS SELECT * FROM range(200000)",
                f"DELETE FROM {table} WHERE value % {every} = 0",
            )
            sent.clear()
            found = cluster.connect(local, port).run(f"SELECT count(*) AS n FROM {table} WHERE value >= 0")
            same(found, [{"n": 200_000 - 200_000 // every}])
            sizes[files, every] = len(sent)
    print(f"bytes sent, by files and by one deleted row in so many: {sizes}")
    assert abs(sizes[2, 2] - sizes[2, 100_000]) < 200
    assert 0 < sizes[400, 100_000] - sizes[2, 100_000] < 400 * 100
