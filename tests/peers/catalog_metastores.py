"""Publication to a Hive metastore and to Glue."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.catalog.hive import HiveCatalog

from proxy import Proxy
from servers import KEY, REGION, SECRET, free_port
from stage import Stage, options, same, scenario, tuples

GLUE_CLIENT = "com.amazonaws.glue.catalog.metastore.AWSCatalogMetastoreClient"


class Metastore:
    def __init__(self, stage: Stage, is_glue: bool) -> None:
        self.stage, self.is_glue, self.database = stage, is_glue, stage.fresh_name()
        self.shell = stage.shell(AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET)
        self.shell.run(f"CREATE DATABASE {self.database}")
        self.python: Catalog
        if is_glue:
            self.uri = stage.url("glue")
            given = {"endpoint": self.uri, "region": REGION, "access-key-id": KEY, "secret-access-key": SECRET}
            self.python = GlueCatalog("checked", None, **{f"glue.{key}": value for key, value in given.items()})
            self.options = options({"storage": "hive-catalog", "hive-client-class": GLUE_CLIENT})
            self.options += f", 'aws.region' = '{REGION}', 'aws.glue.endpoint' = '{self.uri}'"
        else:
            self.uri = f"thrift://127.0.0.1:{stage.port('metastore')}"
            self.python = HiveCatalog("checked", **{"uri": self.uri, "hive.hive2-compatible": "true"})
            self.options = options({"storage": "hive-catalog", "uri": self.uri})

    def run(self, *statements: str) -> None:
        self.shell.run(f"USE {self.database}", *statements)

    def expect(self, name: str, *rows: tuple[Any, ...]) -> None:
        found = self.python.load_table(name).scan().to_arrow()
        same(tuples(found.to_pylist()), list(rows))
        if not self.is_glue:
            catalog = {"type": "hive", "uri": self.uri}
            same(tuples(self.stage.java.ask(catalog=catalog, table=name, columns=found.column_names)), list(rows))


def both(stage: Stage) -> list[Metastore]:
    return [Metastore(stage, is_glue=False), Metastore(stage, is_glue=True)]


@scenario
def follows_a_table_through_its_life(stage: Stage) -> None:
    for store in both(stage):
        name, latest = f"{store.database}.t", options({"format-version": "3", "visibility": "latest"})
        store.run(
            "CREATE TABLE t (k INT PRIMARY KEY, gone ARRAY<ROW<x DECIMAL(5, 1)>>, v STRING)"
            f" WITH ({store.options}, {latest})"
        )
        store.run("INSERT INTO t (k, v) VALUES (1, 'a'), (2, 'b')", "ALTER TABLE t DROP COLUMN gone")
        store.expect(name, (1, "a"), (2, "b"))
        store.run("DELETE FROM t WHERE k = 1")
        store.expect(name, (2, "b"))
        store.run(
            "CALL sys.rollback_to('t', snapshot_id => 1)", *(f"UPDATE t SET v = '{n}' WHERE k = 2" for n in range(9))
        )
        store.expect(name, (1, "a"), (2, "8"))
        same(len(list(store.shell.warehouse.rglob("catalog-v*"))), 6)
        pointer = store.python.load_table(name).metadata_location
        store.run("CALL sys.publish_iceberg('t')")
        same(store.python.load_table(name).metadata_location, pointer)
        store.run("ALTER TABLE t RENAME TO u")
        store.expect(f"{store.database}.u", (1, "a"), (2, "8"))
        same(store.python.list_tables(store.database), [(store.database, "u")])
        store.run("DROP TABLE u")
        same(store.python.list_tables(store.database), [])


@scenario
def takes_aliases_and_several_databases(stage: Stage) -> None:
    for store in both(stage):
        databases = [stage.fresh_name(), stage.fresh_name()]
        aliases = options({"database": ";".join(databases), "table": "Other", "storage-location": "table-location"})
        store.run(
            f"CREATE TABLE t (k INT) WITH ({store.options}, {aliases})",
            "INSERT INTO t VALUES (1)",
            "INSERT INTO t VALUES (2)",
        )
        for database in databases:
            store.expect(f"{database}.other", (1,), (2,))
        store.run("DROP TABLE t")
        same([store.python.list_tables(database) for database in databases], [[], []])


@scenario
def leaves_another_table_alone(stage: Stage) -> None:
    for store in both(stage):
        name, theirs = f"{store.database}.t", pa.schema([("other", pa.int64())])
        store.python.create_namespace(store.database)
        pointer = store.python.create_table(name, theirs, f"file:{stage.folder / store.database}").metadata_location
        store.run(f"CREATE TABLE t (k INT) WITH ({store.options})")
        store.shell.refusal(f"INSERT INTO {name} VALUES (1)", "is committed", "another table")
        store.run("DROP TABLE t")
        same(store.python.load_table(name).metadata_location, pointer)


@scenario
def concurrent_writers_end_at_the_newest_snapshot(stage: Stage) -> None:
    def insert(store: Metastore, first: int) -> None:
        store.run(*(f"INSERT INTO t VALUES ({first + n})" for n in range(4)))

    for store in both(stage):
        store.run(f"CREATE TABLE t (k INT) WITH ({store.options})")
        with ThreadPoolExecutor() as pool:
            list(pool.map(insert, [store] * 3, (0, 4, 8)))
        store.expect(f"{store.database}.t", *((k,) for k in range(12)))


@scenario
def finds_the_metastore_in_hive_site(stage: Stage) -> None:
    store = Metastore(stage, is_glue=False)
    uris = f"thrift://127.0.0.1:{free_port()}, {store.uri}"
    (store.shell.warehouse / "hive-site.xml").write_text(
        f"""<?xml version="1.0"?>
        <?xml-stylesheet type="text/xsl" href="configuration.xsl"?>
        <configuration><!-- The first is down. -->
          <property><name>hive.metastore.uris</name><value>\n{uris}\n</value>
            <description>A &amp; B</description></property>
          <property><name>empty</name><value/></property>
        </configuration>"""
    )
    given = options({"storage": "hive-catalog", "hive-conf-dir": str(store.shell.warehouse)})
    store.run(f"CREATE TABLE t (k INT) WITH ({given})", "INSERT INTO t VALUES (1)")
    store.expect(f"{store.database}.t", (1,))


@scenario
def hive_takes_geometry(stage: Stage) -> None:
    store = Metastore(stage, is_glue=False)
    store.run(f"CREATE TABLE t (k INT, g GEOMETRY) WITH ({store.options}, {options({'format-version': '3'})})")
    store.run("INSERT INTO t VALUES (1, ST_Point(1, 2))")
    same(
        stage.java.ask(catalog={"type": "hive", "uri": store.uri}, table=f"{store.database}.t", columns=["k"]),
        [{"k": 1}],
    )


@scenario
def glue_archives_no_version_unless_asked(stage: Stage) -> None:
    store = Metastore(stage, is_glue=True)
    for name, more, skips in [("t", "", True), ("u", ", 'metadata.iceberg.glue.skip-archive' = 'false'", False)]:
        with Proxy(stage.port("glue")) as proxy:
            given = store.options.replace(store.uri, proxy.url) + more
            store.run(f"CREATE TABLE {name} WITH ({given}) AS SELECT 1 AS k", f"INSERT INTO {name} VALUES (2)")
        updates = [request for request in proxy.requests if request.headers["x-amz-target"].endswith("UpdateTable")]
        same({request.json["SkipArchive"] for request in updates}, {skips})
