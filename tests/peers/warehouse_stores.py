"""Azure against Azurite, and mocks of what OSS, Google Cloud Storage, ADLS Gen2 and S3A do otherwise than S3."""

import json
import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

from pyarrow import fs

from cases import read_cases
from catalog_s3 import LIFE_OF_A_TABLE
from harness import SAMPLE_TABLES
from proxy import Forward, Proxy, Reply, Request, Rule
from rows import copied_rows, difference
from servers import KEY, SECRET, s3_client
from shell import Shell
from stage import Stage, same, scenario, scenarios_for, tuples

# As `run azurite` has them.
ACCOUNT, ACCOUNT_KEY = "dummy", "ZHVtbXkta2V5"
ONE_PUT_AT_A_TIME = threading.Lock()


def azure_files(stage: Stage) -> fs.FileSystem:
    address = f"127.0.0.1:{stage.port('azurite')}"
    places = {
        f"{api}_storage_{part}": v
        for api in ("blob", "dfs")
        for part, v in (("authority", address), ("scheme", "http"))
    }
    return fs.AzureFileSystem(ACCOUNT, account_key=ACCOUNT_KEY, **places)


def on_azure(stage: Stage, url: str, container: str, scheme: str = "abfs") -> Shell:
    azure_files(stage).create_dir(container)
    key = ("--catalog-option", f"fs.azure.account.key.{ACCOUNT}.dfs.core.windows.net={ACCOUNT_KEY}")
    host = f"{ACCOUNT}.{'blob' if scheme == 'wasb' else 'dfs'}.core.windows.net"
    endpoint = {"AZURE_STORAGE_ENDPOINT": f"{url}/{ACCOUNT}", "AZURE_ALLOW_HTTP": "true"}
    return stage.shell(f"{scheme}://{container}@{host}/w", *key, **endpoint)


def with_own_condition(header: str, value: str, conflict: int) -> Rule:
    """Refuses S3's conditions, and has this header in their place. Moto, behind it, checks no signature."""

    def rule(request: Request, forward: Forward) -> Reply:
        if request.method != "PUT":
            return forward(request)
        if request.headers["If-None-Match"] or request.headers["If-Match"]:
            return Reply(400, b"<Error><Code>NotImplemented</Code></Error>")
        if request.headers[header] == value:
            request.headers["If-None-Match"] = "*"
        with ONE_PUT_AT_A_TIME:
            answer = forward(request)
        return Reply(conflict, b"<Error><Code>FileAlreadyExists</Code></Error>") if answer.status == 412 else answer

    return rule


def like_gcs(request: Request, forward: Forward) -> Reply:
    del request.headers["Authorization"]
    request.headers["Authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={KEY}/20260101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=0"
    )
    answer = with_own_condition("x-goog-if-generation-match", "0", 412)(request, forward)
    return Reply(answer.status, answer.body, (*answer.headers, ("x-goog-generation", "1")))


@contextmanager
def shell_on(stage: Stage, store: str) -> Iterator[Shell]:
    bucket = f"bucket{stage.fresh_name()}"
    if store == "azure":
        yield on_azure(stage, stage.url("azurite"), bucket)
        return
    s3_client(stage.url("glue"), bucket)
    with Proxy(
        stage.port("glue"), like_gcs if store == "gcs" else with_own_condition("x-oss-forbid-overwrite", "true", 409)
    ) as mock:
        if store == "gcs":
            account = {
                "gcs_base_url": mock.url,
                "disable_oauth": True,
                "client_email": "",
                "private_key": "",
                "private_key_id": "",
            }
            yield stage.shell(f"gs://{bucket}/w", GOOGLE_SERVICE_ACCOUNT_KEY=json.dumps(account))
        else:
            given = {"endpoint": mock.url, "accessKeyId": KEY, "accessKeySecret": SECRET}
            yield stage.shell(
                f"oss://{bucket}/w", *(f"--catalog-option=fs.oss.{key}={value}" for key, value in given.items())
            )


@scenarios_for(("azure",), ("oss",), ("gcs",))
def writes_maintains_and_races(stage: Stage, store: str) -> None:
    with shell_on(stage, store) as shell:
        shell.run(
            *LIFE_OF_A_TABLE,
            "CREATE TABLE d.big WITH ('file.compression' = 'none')"
            " AS SELECT repeat(md5(value::STRING), 1000) AS s FROM range(800)",
            "CREATE TABLE d.raced (k INT) WITH ('commit.max-retries' = '30')",
        )
        same(tuples(shell.run("SELECT * FROM d.t")), [(1, "a b", 10), (2, "é+&", 2)])
        same([found["status"] for found in shell.run("CALL sys.verify('d.t', true)")], ["ok"])
        same(shell.run("SELECT sum(length(s)) AS n FROM d.big"), [{"n": 800 * 32000}])
        with ThreadPoolExecutor(4) as pool:
            list(
                pool.map(
                    lambda k: shell.run(*(f"INSERT INTO d.raced VALUES ({k + n})" for n in range(4))), range(0, 16, 4)
                )
            )
        same(tuples(shell.run("SELECT * FROM d.raced")), [(k,) for k in range(16)])
        same(shell.run("DROP DATABASE d CASCADE", "SHOW DATABASES"), [{"database_name": "default"}])


@scenario
def azure_holds_what_java_wrote(stage: Stage) -> None:
    shell, cases, files = (
        on_azure(stage, stage.url("azurite"), "java", "wasb"),
        read_cases(SAMPLE_TABLES),
        azure_files(stage),
    )
    for file in (SAMPLE_TABLES / "warehouse").rglob("*"):
        if file.is_file():
            with files.open_output_stream(
                f"java/w/{file.relative_to(SAMPLE_TABLES / 'warehouse')}", compression=None
            ) as blob:
                blob.write(file.read_bytes())
    copies = {case.name: stage.folder / f"azure-{case.name}.arrow" for case in cases}
    shell.run(*(f"COPY (SELECT * FROM {case.from_clause}) TO '{copies[case.name]}' STORED AS ARROW" for case in cases))
    assert cases
    for case in cases:
        same(
            (case.name, difference(copied_rows(copies[case.name]), case.expected_rows(), case.schema())),
            (case.name, None),
        )


def dropped_database_is_gone(shell: Shell, add_markers) -> None:
    shell.run("CREATE DATABASE d", "CREATE TABLE d.t AS SELECT 1 AS k")
    add_markers(["d.db", "d.db/t", "d.db/t/bucket-0", "d.db/t/empty", "d.db/t/empty/inner"])
    same(
        shell.run("SELECT * FROM d.t", "DROP DATABASE d CASCADE", "SHOW DATABASES"),
        [{"k": 1}, {"database_name": "default"}],
    )


@scenario
def the_markers_of_s3a_go_with_their_database(stage: Stage) -> None:
    """Moto keeps markers as S3 does. SeaweedFS checks the signature of the request that deletes one."""
    for server in ("glue", "s3"):
        s3 = s3_client(stage.url(server), bucket := "marked")
        keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT_URL": stage.url(server)}
        dropped_database_is_gone(
            stage.shell(f"s3a://{bucket}/w", **keys),
            lambda folders, s3=s3, bucket=bucket: [
                s3.put_object(Bucket=bucket, Key=f"w/{folder}/") for folder in folders
            ],
        )


@scenario
def the_directories_of_adls_go_with_their_database(stage: Stage) -> None:
    directories: set[str] = set()

    def with_directories(request: Request, forward: Forward) -> Reply:
        answer = forward(request)
        for path in re.findall(
            rf"DELETE \S*/{ACCOUNT}/adls/(\S+)", f"{request.method} {request.path} {request.body[:9999]!r}"
        ):
            if not any(other.startswith(f"{unquote(path)}/") for other in directories):
                directories.discard(unquote(path))
        query = parse_qs(urlsplit(request.path).query)
        if "delimiter" not in query:
            return answer
        inside = [path for path in directories if f"{path.rpartition('/')[0]}/" == query["prefix"][0]]
        listed = "".join(
            f"<BlobPrefix><Name>{path}/</Name></BlobPrefix>"
            for path in inside
            if f">{path}/<".encode() not in answer.body
        )
        body = answer.body.replace(b"<Blobs/>", b"<Blobs></Blobs>").replace(b"<Blobs>", f"<Blobs>{listed}".encode())
        return Reply(answer.status, body, (("Content-Type", "application/xml"),))

    with Proxy(stage.port("azurite"), with_directories) as mock:
        dropped_database_is_gone(
            on_azure(stage, mock.url, "adls"), lambda folders: directories.update(f"w/{f}" for f in folders)
        )
