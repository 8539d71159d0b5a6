"""How the REST client signs in, follows the server's configuration, and keeps secrets."""

import json
import time
from dataclasses import replace
from urllib.parse import parse_qs

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from proxy import Forward, Reply, Request, error, reply
from rest_table import rest_table
from servers import KEY, SECRET
from stage import Stage, same, scenario


@scenario
def follows_the_configuration(stage: Stage) -> None:
    prefix = "/v1/arn%3Aone/two/"

    def prefixed(request: Request, forward: Forward) -> Reply:
        if request.kind == "config":
            same(request.path, "/v1/config?warehouse=My%20Lake%26more")
            return reply(
                200,
                {
                    "defaults": {"header.X-Team": "theirs", "header.X-Zone": "a"},
                    "overrides": {"prefix": "arn%3Aone/two"},
                },
            )
        if not request.path.startswith(prefix) or (request.headers["X-Team"], request.headers["X-Zone"]) != (
            "Ours",
            "a",
        ):
            return error(400, "wrong prefix or headers")
        return forward(replace(request, path=request.path.replace(prefix, "/v1/")))

    with rest_table(stage, prefixed) as table:
        table.create(
            more={
                "rest.warehouse": "My Lake&more",
                "rest.prefix": "mine",
                "rest.header.X-Team": "Ours",
                "rest.anything": "x",
            }
        )
        table.run("INSERT INTO t VALUES (1, 'a')")
        table.expect((1, "a"))


@scenario
def lists_page_by_page(stage: Stage) -> None:
    def paged(request: Request, forward: Forward) -> Reply:
        route, _, query = request.path.partition("?")
        if request.method != "GET" or not route.endswith("/tables"):
            return forward(request)
        names, at = (
            json.loads(forward(replace(request, path=route)).body)["identifiers"],
            len(parse_qs(query).get("pageToken", [""])[0]),
        )
        return reply(
            200, {"identifiers": names[at : at + 1], "next-page-token": "&" * (at + 1) if at + 1 < len(names) else None}
        )

    with rest_table(stage, paged) as table:
        table.run(*(f"CREATE TABLE {name} WITH ({table.options()}) AS SELECT 1 AS k" for name in "abc"))
        connect = f"CREATE CATALOG ice WITH ('type' = 'iceberg', 'catalog-type' = 'rest', 'uri' = '{table.proxy.url}')"
        same(
            [row["table_name"] for row in table.run(connect, f"SHOW TABLES FROM ice.{table.database}")],
            ["a", "b", "c"],
        )


@scenario
def renews_oauth2_tokens(stage: Stage) -> None:
    # Each token is good for three requests. The first also has a stated life, which ends during its first use.
    uses: list[int] = []
    rejected: list[str] = []

    def guarded(request: Request, forward: Forward) -> Reply:
        if request.kind == "tokens":
            wanted = {
                "grant_type": ["client_credentials"],
                "client_id": ["me"],
                "client_secret": ["a&b:c=d"],
                "scope": ["all"],
            }
            if parse_qs(request.body.decode()) != wanted:
                return reply(400, {"error": "invalid_client"})
            uses.append(0)
            return reply(
                200,
                {
                    "access_token": f"token-{len(uses)}",
                    "token_type": "bearer",
                    "expires_in": 1 if len(uses) == 1 else 3600,
                },
            )
        uses[-1] += 1
        if request.headers["Authorization"] != f"Bearer token-{len(uses)}" or uses[-1] > 3:
            rejected.append(request.kind)
            return error(401, "expired")
        time.sleep(1 if len(uses) == 1 else 0)
        return forward(request)

    with rest_table(stage, guarded) as table:
        table.create(more={"rest.credential": "me:a&b:c=d", "rest.scope": "all"})
        table.run("INSERT INTO t VALUES (1, 'a')", "INSERT INTO t VALUES (2, 'b')")
        table.expect((1, "a"), (2, "b"))
        assert uses[0] == 1 and rejected, (uses, rejected)
        table.shell.refusal(
            f"ALTER TABLE {table.name} SET ('metadata.iceberg.rest.credential' = 'me:wrong')",
            "invalid_client",
            "OAuth2",
        )


@scenario
def signs_as_botocore_does(stage: Stage) -> None:
    def verified(request: Request, forward: Forward) -> Reply:
        given = dict(part.strip().split("=") for part in request.headers["Authorization"].split(" ", 1)[1].split(","))
        headers = {name: request.headers[name] for name in given["SignedHeaders"].split(";")}
        signed = AWSRequest(request.method, f"http://{request.headers['Host']}{request.path}", headers, request.body)
        signed.context["timestamp"] = request.headers["X-Amz-Date"]
        signer = SigV4Auth(Credentials(KEY, SECRET), "s3tables", "eu-west-1")
        is_right = given["Signature"] == signer.signature(
            signer.string_to_sign(signed, signer.canonical_request(signed)), signed
        )
        is_right &= (
            headers["x-amz-content-sha256"] == signer.payload(signed)
            and headers["original-authorization"] == "Bearer abcd"
        )
        return forward(request) if is_right else error(403, "wrong signature")

    for start in ("rest.", "rest.rest."):
        with rest_table(stage, verified) as table:
            table.shell = replace(
                table.shell, environment=stage.shell(AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET).environment
            )
            signing = {"sigv4-enabled": "true", "signing-name": "s3tables", "signing-region": "eu-west-1"}
            more = {"rest.token": "abcd", "rest.warehouse": "arn:aws:s3tables:x/a b", "table": "t u"}
            table.create(more={start + key: value for key, value in signing.items()} | more)
            table.run("INSERT INTO t VALUES (1, 'a')", "INSERT INTO t VALUES (2, 'b')")
            same(table.python.list_tables(table.database), [(table.database, "t u")])


@scenario
def shows_and_publishes_no_secret(stage: Stage) -> None:
    def echoing(request: Request, forward: Forward) -> Reply:
        return error(403, f"not with {request.headers['Authorization']} and {request.headers['X-Pass']}")

    with rest_table(stage) as table:
        table.create(more={"rest.token": "hush-token", "rest.header.X-Pass": "hush-header"})
        table.run("INSERT INTO t VALUES (1, 'a')", "INSERT INTO t VALUES (2, 'b')")
        same({request.headers["Authorization"] for request in table.proxy.requests}, {"Bearer hush-token"})
        shown = table.run(
            'SELECT * FROM "t$options"',
            'SELECT * FROM "t$schemas"',
            "SHOW CREATE TABLE t",
            "EXPLAIN FORMAT indent SELECT * FROM t",
        )
        files = [file.read_text() for file in table.shell.warehouse.rglob("*.json")]
        table.proxy.rule = echoing
        said = table.shell.refusal(
            f"INSERT INTO {table.name} VALUES (3, 'c')", "403", "not with", "check the credentials"
        )
        assert files and "hush" not in json.dumps([shown, files, said, table.metadata()])


@scenario
def follows_no_redirect(stage: Stage) -> None:
    with rest_table(stage) as table:
        table.proxy.rule = lambda *_: Reply(307, b"", (("Location", f"{table.proxy.url}/elsewhere"),))
        table.create()
        table.shell.refusal(f"INSERT INTO {table.name} VALUES (1, 'a')", "is committed", "redirects are not followed")
        same([request.path for request in table.proxy.requests], ["/v1/config"])


@scenario
def gives_up_on_a_silent_service(stage: Stage) -> None:
    with rest_table(stage, lambda *_: time.sleep(100)) as table:
        table.create()
        table.shell.refusal(
            f"INSERT INTO {table.name} VALUES (1, 'a')", "is committed", table.proxy.url, "does not answer"
        )
        same((len(table.proxy.requests), table.run("SELECT k FROM t")), (3, [{"k": 1}]))
