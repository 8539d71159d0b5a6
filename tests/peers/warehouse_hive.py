"""What is particular to the Hive catalog: its entries, partitions, external tables and TLS."""

import os
import subprocess

from hadoop import write_site
from servers import free_port, peer
from stage import Stage, same, scenario
from table_kinds import array, row
from warehouses import Database

PARTITIONED = {"partition": "p", "metastore.partitioned-table": "true"}


@scenario
def entries_are_as_javas(stage: Stage) -> None:
    db = Database.fresh(stage, "hive")
    types = ["BOOLEAN", "TINYINT", "BIGINT", "FLOAT", "DECIMAL(20, 3)", "CHAR(3)", "VARCHAR(9)", "STRING", "BYTES"]
    types += ["DATE", "TIME(3)", "TIMESTAMP(6)", "TIMESTAMP(6) WITH LOCAL TIME ZONE"]
    columns = {"k": "INT NOT NULL", "p": "STRING NOT NULL"} | {f"c{i}": kind for i, kind in enumerate(types)}
    options = PARTITIONED | {"primary-key": "k,p", "bucket": "2"}
    db.java("create", "javas", columns=columns | {"n": array(row(a="VARCHAR(4)"))}, options=options)
    declared = ", ".join(f"{name} {kind}" for name, kind in columns.items())
    pasted = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    db.run(f"CREATE TABLE Ours ({declared}, n ARRAY<ROW<a VARCHAR(4)>>) WITH ({pasted})")
    same(db.java("hive_entry", "ours"), db.java("hive_entry", "javas"))
    db.java("add_column", "javas", name="z")
    db.run("ALTER TABLE ours SET ('a' = 'b')", "ALTER TABLE ours ADD COLUMN z STRING", "ALTER TABLE ours RESET ('a')")
    same(db.java("hive_entry", "ours"), db.java("hive_entry", "javas"))


@scenario
def partitions_follow_the_table(stage: Stage) -> None:
    db = Database.fresh(stage, "hive")
    for table in ("javas", "t"):
        db.java("create", table, columns={"k": "INT", "p": "STRING"}, options=PARTITIONED)
    db.java("write", "javas", rows=[[1, "a"], [2, "b/c=d%"], [3, None]])
    db.run("INSERT INTO t VALUES (1, 'a'), (2, 'b/c=d%'), (3, NULL)")

    def listed(table: str = "t") -> list[list[str]]:
        return sorted(db.java("hive_entry", table)["partitions"])

    javas = listed("javas")
    same((len(javas), listed()), (3, javas))
    db.run("CALL sys.create_tag('t', 'all')", "ALTER TABLE t DROP PARTITION (p = 'a')")
    same(listed(), [partition for partition in javas if partition[0] != ["a"]])
    db.run("CALL sys.rollback_to('t', 'all')")
    same(listed(), javas)
    db.run("ALTER TABLE t RENAME TO u")
    same(listed("u"), javas)
    db.refusal("ALTER TABLE u RESET ('metastore.partitioned-table')", "cannot change a table's partition keys")
    stage.shell(db.options["warehouse"]).refusal(f"INSERT INTO {db.name}.u VALUES (4, 'e')", "'metastore' = 'hive'")
    db.run("TRUNCATE TABLE u")
    same(listed("u"), [])


@scenario
def external_tables_keep_their_files(stage: Stage) -> None:
    db = Database.fresh(stage, "hive")
    elsewhere = stage.folder / f"elsewhere-{db.name}"
    db.java("create", columns={"k": "INT"}, options={"path": f"file:{elsewhere}"})
    db.run("INSERT INTO t VALUES (1)", "ALTER TABLE t RENAME TO u", "INSERT INTO u VALUES (2)")
    db.expect("u", (1,), (2,))
    db.run("DROP TABLE u")
    db.expect_tables()
    db.refusal(f"CREATE TABLE v (other INT) WITH ('path' = '{elsewhere}')", "other columns")
    db.run(f"CREATE TABLE v (k INT) WITH ('path' = '{elsewhere}')")
    db.expect("v", (1,), (2,))


@scenario
def other_tables_are_left_alone(stage: Stage) -> None:
    db = Database.fresh(stage, "hive")
    publication = f"'metadata.iceberg.storage' = 'hive-catalog', 'metadata.iceberg.uri' = '{db.options['uri']}'"
    db.create(f"CREATE TABLE t WITH ({publication}, 'metadata.iceberg.table' = 'ice') AS SELECT 1 AS k")
    same([found["table_name"] for found in db.run(f"SHOW TABLES FROM {db.name}")], ["t"])
    for statement in ("SELECT * FROM ice", "DROP TABLE ice", "CREATE TABLE ice (k INT)"):
        db.refusal(statement, "is not a Paimon table")


@scenario
def over_tls(stage: Stage) -> None:
    (conf := stage.folder / "tls").mkdir()
    keystore = ["-keystore", conf / "server.p12", "-storepass", "dummy-password"]
    key = ["-genkeypair", "-keyalg", "RSA", "-dname", "CN=localhost", "-ext", "SAN=dns:localhost"]
    subprocess.run(["keytool", *key, *keystore], check=True, capture_output=True)
    listed = subprocess.run(["keytool", "-list", "-rfc", *keystore], check=True, capture_output=True)
    (conf / "trusted.pem").write_bytes(listed.stdout)
    site = {"use.SSL": "true", "keystore.path": str(keystore[1]), "keystore.password": "dummy-password"}
    site["uris"] = f"thrift://localhost:{(port := free_port())}"
    write_site(conf / "hive-site.xml", {f"hive.metastore.{key}": value for key, value in site.items()})
    db = Database.fresh(stage, "folder", extra={"metastore": "hive", "hive-conf-dir": str(conf)})
    with peer("metastore", conf, port, os.environ | {"HADOOP_CONF_DIR": str(conf)}):
        db.shell.refusal("SELECT 1", "TLS failed", "truststore.path")
        db.with_options({"hive.metastore.truststore.path": str(keystore[1])}).shell.refusal("SELECT 1", "keytool")
        db.with_options({"hive.metastore.use.SSL": "false"}).shell.refusal("SELECT 1", "use.SSL")
        db = db.with_options({"hive.metastore.truststore.path": str(conf / "trusted.pem"), "lock.enabled": "true"})
        same(db.create("CREATE TABLE t AS SELECT 1 AS k").run("SELECT * FROM t"), [{"k": 1}])
