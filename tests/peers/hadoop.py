"""Starts HDFS and a Hive metastore, with or without Kerberos, and writes the site files that lead to them."""

import os
import socket
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness import RUN
from servers import free_port, peer, running
from stage import Stage

REALM = "EXAMPLE.TEST"
USER = f"loader@{REALM}"
TICKET_SECONDS = 20
FAILOVER = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"


def write_site(file: Path, settings: dict[str, str]) -> None:
    properties = "".join(f"<property><name>{k}</name><value>{v}</value></property>\n" for k, v in settings.items())
    file.write_text(f'<?xml version="1.0"?>\n<configuration>\n{properties}</configuration>\n')


@dataclass(frozen=True)
class Hadoop:
    # Has the site files, and with Kerberos krb5.conf and the keytabs.
    conf: Path
    port: int
    environment: dict[str, str]

    def fail_over(self) -> None:
        """Returns when the other name node is active."""
        with socket.create_connection(("127.0.0.1", self.port)) as control:
            control.sendall(b"!")
            control.recv(1)


def start_hdfs(stage: Stage, conf: Path, core: dict[str, str], hdfs: dict[str, str], **variables: str) -> Hadoop:
    port = free_port()
    name_service = {
        "dfs.nameservices": "lake",
        "dfs.ha.namenodes.lake": "a,b",
        "dfs.namenode.rpc-address.lake.a": f"localhost:{port + 1}",
        "dfs.namenode.rpc-address.lake.b": f"localhost:{port + 2}",
        "dfs.client.failover.proxy.provider.lake": FAILOVER,
        "dfs.replication": "1",
    }
    write_site(conf / "core-site.xml", {"fs.defaultFS": "hdfs://lake"} | core)
    write_site(conf / "hdfs-site.xml", name_service | hdfs)
    environment = os.environ | {"HADOOP_CONF_DIR": str(conf)} | variables
    stage.stack.enter_context(peer("hdfs", conf, port, environment))
    return Hadoop(conf, port, environment)


@cache
def plain(stage: Stage) -> Hadoop:
    (conf := stage.folder / "hadoop").mkdir()
    return start_hdfs(stage, conf, {}, {})


def start_kdc(stage: Stage, conf: Path) -> dict[str, str]:
    """Returns the variables that lead to it."""
    address = f"127.0.0.1:{(port := free_port())}"
    (conf / "krb5.conf").write_text(
        f"[libdefaults]\ndefault_realm = {REALM}\ndns_lookup_kdc = false\ndns_lookup_realm = false\nrdns = false\n"
        f'dns_canonicalize_hostname = false\nqualify_shortname = ""\nudp_preference_limit = 1\nclockskew = 3\n'
        f"[realms]\n{REALM} = {{\nkdc = {address}\n}}\n"
    )
    (conf / "kdc.conf").write_text(
        f"[kdcdefaults]\nkdc_listen = {address}\nkdc_tcp_listen = {address}\n"
        f"[realms]\n{REALM} = {{\ndatabase_name = {conf}/principals\nkey_stash_file = {conf}/stash\n}}\n"
    )
    variables = {"KRB5_CONFIG": str(conf / "krb5.conf"), "KRB5CCNAME": f"FILE:{conf}/no-tickets"}
    environment = os.environ | variables | {"KRB5_KDC_PROFILE": str(conf / "kdc.conf")}
    subprocess.run([RUN, "kdb5_util", "create", "-s", "-P", "dummy"], env=environment, check=True, capture_output=True)
    keytabs = {"hdfs/localhost": "hdfs", "HTTP/localhost": "hdfs", "hive/localhost": "hive", "reader": "reader"}
    # The loader's is not the first in its keytab.
    keytabs |= {"other": "loader", "loader": "loader"}
    script = "".join(
        f"addprinc -randkey {name}\nktadd -k {conf}/{file}.keytab {name}\n" for name, file in keytabs.items()
    )
    script += f"modprinc -maxlife {TICKET_SECONDS}s loader\n"
    subprocess.run([RUN, "kadmin.local"], input=script.encode(), env=environment, check=True, capture_output=True)
    stage.stack.enter_context(running([RUN, "krb5kdc", "-n"], port, conf / "kdc.log", environment))
    return variables


@cache
def kerberized(stage: Stage) -> Hadoop:
    """HDFS and a metastore, both with encryption on the wire."""
    (conf := stage.folder / "kerberized").mkdir()
    variables = start_kdc(stage, conf)
    hdfs = {
        "dfs.block.access.token.enable": "true",
        "dfs.data.transfer.protection": "privacy",
        "ignore.secure.ports.for.testing": "true",
        "dfs.web.authentication.kerberos.principal": f"HTTP/localhost@{REALM}",
    }
    for node in ("namenode", "datanode"):
        hdfs |= {
            f"dfs.{node}.kerberos.principal": f"hdfs/localhost@{REALM}",
            f"dfs.{node}.keytab.file": f"{conf}/hdfs.keytab",
        }
    core = {"hadoop.security.authentication": "kerberos", "hadoop.rpc.protection": "privacy"}
    hadoop = start_hdfs(stage, conf, core, hdfs | {"dfs.permissions.superusergroup": "none"}, **variables)
    port = free_port()
    hive = {
        "hive.metastore.uris": f"thrift://localhost:{port}",
        "hive.metastore.warehouse.dir": "/warehouse",
        "hive.metastore.sasl.enabled": "true",
        "hive.metastore.kerberos.principal": f"hive/_HOST@{REALM}",
    }
    own = {
        "hive.metastore.kerberos.principal": f"hive/localhost@{REALM}",
        "hive.metastore.kerberos.keytab.file": f"{conf}/hive.keytab",
    }
    write_site(conf / "hive-site.xml", hive | own)
    stage.stack.enter_context(
        peer("metastore", conf, port, hadoop.environment | {"KRB5CCNAME": tickets(hadoop, "hive", "hive/localhost")})
    )
    write_site(conf / "hive-site.xml", hive)
    return hadoop


def tickets(hadoop: Hadoop, keytab: str, principal: str) -> str:
    """Runs kinit, and returns the ticket cache."""
    cache_name = f"{hadoop.conf}/{keytab}.tickets"
    command = [RUN, "kinit", "-kt", hadoop.conf / f"{keytab}.keytab", "-c", cache_name, principal]
    subprocess.run(command, env=hadoop.environment, check=True)
    return cache_name
