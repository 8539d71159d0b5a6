"""The REST catalog: commits through the server, paging, expiring credentials and DLF's signatures."""

import json
import re
import subprocess
import time
from urllib.parse import parse_qsl, urlsplit

from harness import RUN
from proxy import Forward, Proxy, Reply, Request, reply
from servers import free_port, running, s3_client
from stage import Stage, same, scenario, scenarios_for
from warehouses import TOKEN, Database, cluster, s3_options


def behind(stage: Stage, rule) -> Proxy:
    return Proxy(stage.port("paimon-rest"), rule)


@scenario
def the_server_writes_every_snapshot(stage: Stage) -> None:
    db = Database.fresh(stage, "rest").create("CREATE TABLE t (k INT, p STRING) PARTITIONED BY (p)")
    with behind(
        stage, lambda request, forward: reply(403, {"message": "no"}) if "commit" in request.path else forward(request)
    ) as proxy:
        db.with_options({"uri": proxy.url}).refusal("INSERT INTO t VALUES (1, 'a')", "403")
    same([file.name for file in (db.folder / "t").rglob("*") if file.is_file()], ["schema-0"])

    db.run("INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'b')", "CALL sys.create_tag('t', 'first')")
    db.run("CALL sys.create_branch('t', 'b', 'first')", "INSERT INTO \"t$branch_b\" VALUES (4, 'c')")
    db.run("DELETE FROM t WHERE k = 1")
    same(sorted(db.java("partitions"), key=str), [[{"p": "a"}, 1, 1], [{"p": "b"}, 1, 1]])
    db.expect("t$branch_b", (1, "a"), (2, "a"), (3, "b"), (4, "c"))
    db.run("CALL sys.delete_branch('t', 'b')", "CALL sys.rollback_to('t', 'first')", "INSERT INTO t VALUES (5, 'e')")
    db.expect("t", (1, "a"), (2, "a"), (3, "b"), (5, "e"))

    # A server may write the file later. A file that it does not know is refused.
    newest = db.folder / "t/snapshot/snapshot-2"
    content = newest.read_text()
    newest.unlink()
    same(db.run("SELECT count(*) AS n FROM t"), [{"n": 4}])
    newest.write_text(content)
    stage.shell(str(db.folder.parent)).run(f"INSERT INTO {db.name}.t VALUES (6, 'f')")
    db.refusal("SELECT * FROM t", "has not committed", "snapshot-3")


@scenario
def a_commit_whose_answer_is_lost_lands_once(stage: Stage) -> None:
    db = Database.fresh(stage, "rest").create("CREATE TABLE t (k INT)")
    for key, takes_effect in enumerate((True, False)):
        lost = []

        def lose_one(request: Request, forward: Forward, lost=lost, takes_effect=takes_effect) -> Reply | None:
            if not request.path.endswith("/commit") or lost:
                return forward(request)
            lost.append(takes_effect and forward(request))
            return None

        with behind(stage, lose_one) as proxy:
            db.with_options({"uri": proxy.url}).run(f"INSERT INTO t VALUES ({key})")
        assert lost
    with behind(stage, lambda request, forward: None if "commit" in request.path else forward(request)) as proxy:
        db.with_options({"uri": proxy.url}).refusal("INSERT INTO t VALUES (9)", "may or may not have happened")
    db.expect("t", (0,), (1,))


@scenario
def alterations_give_the_schema_of_a_plain_folder(stage: Stage) -> None:
    statements = [
        "CREATE TABLE t (k INT PRIMARY KEY, s INT, a INT NOT NULL, b STRING, r ROW<x INT, y INT>, l ARRAY<INT>)"
        " WITH ('bucket' = '1', 'sequence.field' = 's',"
        " 'merge-engine' = 'aggregation', 'fields.a.aggregate-function' = 'sum')",
        "INSERT INTO t VALUES (1, 1, 1, 'b', named_struct('x', 1, 'y', 2), [1])",
        *(
            f"ALTER TABLE t {change}"
            for change in [
                "ADD COLUMN c STRING COMMENT 'new' AFTER k",
                "ADD COLUMNS (d ROW<p INT, q INT> FIRST, e INT)",
                "RENAME COLUMN a TO total",
                "ALTER COLUMN total TYPE BIGINT",
                "ALTER COLUMN total DROP NOT NULL",
                "ALTER COLUMN b COMMENT 'text'",
                "ALTER COLUMN b FIRST",
                "ADD COLUMN r.z STRING",
                "RENAME COLUMN r.x TO w",
                "DROP COLUMN r.y",
                "ALTER COLUMN l TYPE ARRAY<BIGINT>",
                "DROP COLUMN e",
                "SET ('snapshot.time-retained' = '2 h', 'comment' = 'a table', 'x' = 'y')",
                "RESET ('x')",
            ]
        ),
    ]
    outcomes = []
    for kind in ("folder", "rest"):
        db = Database.fresh(stage, kind).create(*statements)
        schema = json.loads(max((db.folder / "t/schema").glob("schema-*"), key=lambda f: int(f.name[7:])).read_text())
        outcomes.append((schema | {"timeMillis": 0}, db.run("SELECT * FROM t")))
    same(outcomes[1], outcomes[0])


@scenario
def pages_and_odd_names(stage: Stage) -> None:
    names = ["a b", "a+b", "a%2Fb", "größe?#", "z"]
    db = Database.fresh(stage, "rest").create(
        *(f'CREATE TABLE "{name}" AS SELECT {i} AS k' for i, name in enumerate(names))
    )

    def two_a_page(request: Request, forward: Forward) -> Reply:
        if request.method == "GET" and re.search(r"/(tables|databases)(\?|$)", request.path):
            request.path += ("&" if "?" in request.path else "?") + "maxResults=2"
        return forward(request)

    with behind(stage, two_a_page) as proxy:
        db.with_options({"uri": proxy.url}).expect_tables(*names)
        assert any("pageToken" in request.path for request in proxy.requests)
    for i, name in enumerate(names):
        db.expect(name, (i,))


@scenario
def credentials_that_expire(stage: Stage) -> None:
    """Moto takes any key, so the proxy before it decides which have expired."""
    lifetime, expiries, used = 6, {}, set()
    s3_client(stage.url("glue"), "vended")

    def check_key(request: Request, forward: Forward) -> Reply:
        key = re.search("Credential=([^/]*)", request.headers["Authorization"])[1]
        used.add(key)
        return forward(request) if time.time() < expiries.get(key, 0) else Reply(403, b"")

    def vend(request: Request, forward: Forward) -> Reply:
        if "/config" in request.path:
            return reply(200, {"defaults": {"prefix": "paimon"}, "overrides": {"data-token.enabled": "true"}})
        if not request.path.endswith("/token"):
            return forward(request)
        expiries[key := f"key-{len(expiries)}"] = time.time() + lifetime
        return reply(
            200, {"token": s3_options(store.url) | {"s3.access-key": key}, "expiresAtMillis": int(expiries[key] * 1000)}
        )

    port = free_port()
    server = [
        RUN,
        "paimon-rest",
        stage.folder / "vending",
        str(port),
        "warehouse=s3://vended/w",
        *(f"{k}={v}" for k, v in s3_options(stage.url("glue")).items()),
    ]
    with (
        running(server, port, stage.folder / "vending.log"),
        Proxy(stage.port("glue"), check_key) as store,
        Proxy(port, vend) as catalog,
    ):
        db = Database.fresh(stage, "rest", extra={"uri": catalog.url}).create("CREATE TABLE t (k INT)")
        used.clear()
        ingest = db.shell.subcommand("ingest", "--table", f"{db.name}.t", "--format", "json", "--commit-interval", "1s")
        with subprocess.Popen(ingest, stdin=subprocess.PIPE, text=True) as writer:
            for key in range(3):
                print(json.dumps({"k": key}), file=writer.stdin, flush=True)
                time.sleep(lifetime)
        assert writer.returncode == 0 and len(used) > 2, used
        with cluster(db) as scheduler:
            total = stage.shell("w", *db.shell.flags, "--cluster", scheduler).run(
                f"SELECT sum(k) AS k FROM {db.name}.t"
            )
        same(total, [{"k": 3}])
        db.run("ALTER TABLE t RENAME TO u")
        same(db.run("SELECT count(*) AS n FROM u"), [{"n": 3}])


@scenarios_for(("default",), ("openapi",))
def dlf_signatures_are_javas(stage: Stage, algorithm: str) -> None:
    signed = []

    def as_bearer(request: Request, forward: Forward) -> Reply:
        signed.append((request, dict(request.headers)))
        request.headers.replace_header("Authorization", f"Bearer {TOKEN}")
        return forward(request)

    keys = {"AccessKeyId": "dummy-id", "AccessKeySecret": "dummy-secret", "SecurityToken": "dummy-session"}
    (file := stage.folder / "dlf.json").write_text(json.dumps(keys))
    in_options = dict(
        zip(("dlf.access-key-id", "dlf.access-key-secret", "dlf.security-token"), keys.values(), strict=True)
    )
    with behind(stage, as_bearer) as proxy:
        dlf = {"uri": proxy.url, "token.provider": "dlf", "dlf.region": "cn-test", "dlf.signing-algorithm": algorithm}
        for source in (in_options, {"dlf.token-path": str(file)}):
            Database.fresh(stage, "rest", extra=dlf | source).create('CREATE TABLE "a+ü b" AS SELECT 1 AS k')
    same({request.method for request, _ in signed}, {"GET", "POST"})
    for request, headers in signed:
        url = urlsplit(request.path)
        parts = {
            "method": request.method,
            "path": url.path,
            "query": dict(parse_qsl(url.query)),
            "body": request.body.decode(),
        }
        javas = stage.catalogs.ask(action="sign", algorithm=algorithm, headers=headers, **parts)
        ours = {name.lower(): value for name, value in headers.items()}
        same({name: ours.get(name.lower()) for name in javas}, javas)
