"""A table that is published to Iceberg's reference REST catalog through a proxy, and its readers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.request import urlopen

from pyiceberg.catalog.rest import RestCatalog

from proxy import Forward, Proxy, Reply, Request, Rule, error, reply
from rows import Rows
from stage import Stage, options, same, tuples

REGISTER = "POST /v1/{prefix}/namespaces/{namespace}/register"


def plainly(request: Request, forward: Forward) -> Reply | None:
    return forward(request)


def without_registration(request: Request, forward: Forward) -> Reply | None:
    """Like the services that can only create a table."""
    if request.kind == "register":
        return error(406, "no registration here")
    answer = forward(request)
    if request.kind != "config":
        return answer
    config = json.loads(answer.body)
    config["endpoints"].remove(REGISTER)
    return reply(200, config)


class RestTable:
    def __init__(self, stage: Stage, proxy: Proxy) -> None:
        self.stage, self.proxy, self.shell, self.database = stage, proxy, stage.shell(), stage.fresh_name()
        self.name = f"{self.database}.t"
        self.python = RestCatalog("checked", uri=stage.url("rest-catalog"))
        self.shell.run(f"CREATE DATABASE {self.database}")

    def run(self, *statements: str) -> Rows:
        return self.shell.run(f"USE {self.database}", *statements)

    def options(self, more: dict[str, str] | None = None) -> str:
        return options({"storage": "rest-catalog", "rest.uri": self.proxy.url} | (more or {}))

    def create(self, columns: str = "(k INT, v STRING)", more: dict[str, str] | None = None) -> None:
        self.run(f"CREATE TABLE t {columns} WITH ({self.options(more)})")

    def metadata(self) -> Any:
        with urlopen(f"{self.stage.url('rest-catalog')}/v1/namespaces/{self.database}/tables/t") as answer:
            return json.load(answer)["metadata"]

    def history(self) -> list[int]:
        return sorted(snapshot["snapshot-id"] for snapshot in self.metadata()["snapshots"])

    def expect(self, *rows: tuple[Any, ...], tag: str | None = None) -> None:
        """PyIceberg, Java Iceberg and the read-back catalog must all find these rows."""
        table, uri = self.python.load_table(self.name), self.stage.url("rest-catalog")
        found = table.scan(snapshot_id=table.refs()[tag].snapshot_id if tag else None).to_arrow()
        same(tuples(found.to_pylist()), list(rows))
        catalog = {"type": "rest", "uri": uri}
        same(
            tuples(self.stage.java.ask(catalog=catalog, table=self.name, columns=found.column_names, tag=tag)),
            list(rows),
        )
        connect = f"CREATE CATALOG ice WITH ('type' = 'iceberg', 'catalog-type' = 'rest', 'uri' = '{uri}')"
        version = f" VERSION AS OF '{tag}'" if tag else ""
        same(tuples(self.shell.run(connect, f"SELECT * FROM ice.{self.name}{version}")), list(rows))
        metadata = self.metadata()
        schema_ids = {schema["schema-id"] for schema in metadata["schemas"]}
        assert {snapshot["schema-id"] for snapshot in metadata["snapshots"]} <= schema_ids


@contextmanager
def rest_table(stage: Stage, rule: Rule = plainly) -> Iterator[RestTable]:
    with Proxy(stage.port("rest-catalog"), rule) as proxy:
        yield RestTable(stage, proxy)
