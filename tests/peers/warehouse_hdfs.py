"""HDFS with a name service, a failover and Kerberos."""

import json
import re
import subprocess
import threading
import time
from dataclasses import replace

import hadoop
from harness import RUN
from servers import free_port
from stage import Stage, same, scenario
from warehouses import Database


@scenario
def every_statement_and_each_spelling(stage: Stage) -> None:
    db, cluster = Database.fresh(stage, "folder", "hdfs"), hadoop.plain(stage)
    db.create(
        "CREATE TABLE t (k INT, p STRING, v STRING, PRIMARY KEY (k, p)) PARTITIONED BY (p)"
        " WITH ('bucket' = '1', 'deletion-vectors.enabled' = 'true',"
        " 'metadata.iceberg.storage' = 'hadoop-catalog', 'metadata.iceberg.format-version' = '3')",
        "INSERT INTO t VALUES (1, 'a b', 'x'), (2, '50%/:', 'x')",
        "CALL sys.create_tag('t', 'first')",
        "UPDATE t SET v = 'y'",
        "CALL sys.create_branch('t', 'b', 'first')",
        "CALL sys.rollback_to('t', 'first')",
        "CALL sys.delete_branch('t', 'b')",
        "DELETE FROM t WHERE k = 1",
        "CALL sys.compact('t')",
        "CALL sys.expire_snapshots('t', retain_max => 1, retain_min => 1)",
        "CALL sys.remove_orphan_files('t')",
        "CREATE TABLE big AS SELECT md5(CAST(value AS STRING)) AS text FROM range(800000)",
    )
    db.expect("t", (2, "50%/:", "x"))
    same([found["status"] for found in db.run("CALL sys.verify('t', true)")], ["ok"])
    same(db.run("SELECT sum(length(text)) AS n FROM big"), [{"n": 32 * 800_000}])

    path = db.options["warehouse"].removeprefix("hdfs://lake")
    query = f"SELECT k FROM {db.name}.t"
    for url in (f"hdfs://{path}", f"hdfs:{path}", f"hdfs://lake{path}/"):
        same(stage.shell(url, HADOOP_CONF_DIR=str(cluster.conf)).run(query), [{"k": 2}])
    stage.shell(f"hdfs://{path}").refusal(query, "names no name node")
    stage.shell(f"hdfs://127.0.0.1:{free_port()}/w").refusal(query, "cannot connect", "check its address")
    stranger = replace(db.shell, environment=cluster.environment | {"HADOOP_USER_NAME": "stranger"})
    stranger.refusal(f"INSERT INTO {db.name}.t VALUES (3, 'c', 'z')", "Permission denied")


@scenario
def commits_go_on_through_a_failover(stage: Stage) -> None:
    db = Database.fresh(stage, "folder", "hdfs").create("CREATE TABLE t (k INT)")
    ingest = db.shell.subcommand("ingest", "--table", f"{db.name}.t", "--format", "json", "--commit-interval", "100ms")
    failovers = threading.Thread(target=lambda: [(time.sleep(3), hadoop.plain(stage).fail_over()) for _ in range(2)])
    sent = 0
    with subprocess.Popen(ingest, stdin=subprocess.PIPE, text=True) as writer:
        failovers.start()
        while failovers.is_alive():
            print(json.dumps({"k": sent}), file=writer.stdin, flush=True)
            sent += 1
            time.sleep(0.2)
    same(writer.returncode, 0)
    db.expect("t", *((key,) for key in range(sent)))


@scenario
def ingest_from_a_keytab_is_published(stage: Stage) -> None:
    cluster = hadoop.kerberized(stage)
    conf = cluster.conf
    site = {"metastore": "hive", "hive-conf-dir": str(conf), "hadoop-conf-dir": str(conf), "lock.enabled": "true"}
    anonymous = Database(
        stage, "secured", site | {"warehouse": "/lake", "security.kerberos.krb5-conf.path": f"{conf}/krb5.conf"}
    )
    login = {
        "security.kerberos.login.principal": hadoop.USER,
        "security.kerberos.login.keytab": f"{conf}/loader.keytab",
    }
    db = anonymous.with_options(login)
    replace(anonymous.shell, environment=cluster.environment).refusal("SELECT 1", "needs a Kerberos ticket", "kinit")
    db.with_options({"security.kerberos.login.keytab": f"{conf}/reader.keytab"}).shell.refusal(
        "SELECT 1", "cannot log in"
    )

    publication = {"storage": "hive-catalog", "hive-conf-dir": conf, "table": "published"}
    options = [flag for key, value in publication.items() for flag in ("--option", f"metadata.iceberg.{key}={value}")]
    ingest = db.create().shell.subcommand(
        "ingest", "--table", "secured.t", "--format", "json", "--commit-interval", "1s", *options
    )
    with subprocess.Popen(ingest, stdin=subprocess.PIPE, text=True) as writer:
        print(json.dumps({"k": 1}), file=writer.stdin, flush=True)
        time.sleep(hadoop.TICKET_SECONDS + 10)
        # The other name node, too, wants a ticket that is newer than the first.
        cluster.fail_over()
        print(json.dumps({"k": 2}), file=writer.stdin, flush=True)
    same(writer.returncode, 0)

    after_kinit = cluster.environment | {"KRB5CCNAME": hadoop.tickets(cluster, "reader", "reader")}
    same(replace(anonymous.shell, environment=after_kinit).run("SELECT sum(k) AS k FROM secured.t"), [{"k": 3}])
    read = subprocess.run([RUN, "iceberg-rows", "secured.published"], env=after_kinit, capture_output=True, text=True)
    assert sorted(read.stdout.split()) == ["Record(1)", "Record(2)"], [
        read.stdout,
        *re.findall(".*Exception.*", read.stderr),
    ]
