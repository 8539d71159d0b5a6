"""A database in a Paimon catalog that both the shell and Java Paimon open, with the same options."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import hadoop
from servers import KEY, SECRET, free_port, running, s3_client
from shell import Shell
from stage import Stage, same, tuples

PASSWORD, TOKEN = "dummy-password", "dummy-token"
BUCKET = "lake"


@cache
def s3(stage: Stage) -> Any:
    return s3_client(stage.url("s3"), BUCKET)


def s3_options(url: str) -> dict[str, str]:
    return {"s3.endpoint": url, "s3.access-key": KEY, "s3.secret-key": SECRET, "s3.path.style.access": "true"}


def store_options(stage: Stage, store: str, folder: str) -> dict[str, str]:
    if store == "s3":
        s3(stage)
        return {"warehouse": f"s3://{BUCKET}/{folder}"} | s3_options(stage.url("s3"))
    if store == "hdfs":
        return {"warehouse": f"hdfs://lake/{folder}", "hadoop-conf-dir": str(hadoop.plain(stage).conf)}
    return {"warehouse": f"file:{stage.folder}/{folder}"}


def catalog_options(stage: Stage, kind: str) -> dict[str, str]:
    login = {"metastore": "jdbc", "jdbc.user": "paimon", "jdbc.password": PASSWORD}
    match kind:
        case "hive":
            return {"metastore": "hive", "uri": f"thrift://127.0.0.1:{stage.port('metastore')}"}
        case "postgres":
            return login | {"uri": f"jdbc:postgresql://127.0.0.1:{stage.port('postgres')}/postgres?ApplicationName=a"}
        case "mysql":
            tuning = "useSSL=false&allowPublicKeyRetrieval=true&serverTimezone=UTC"
            return login | {"uri": f"jdbc:mysql://127.0.0.1:{stage.port('mysql')}/paimon?{tuning}"}
        case "sqlite":
            return {"metastore": "jdbc", "uri": f"jdbc:sqlite:{stage.folder}/catalog.db"}
        case "rest":
            login = {"token.provider": "bear", "token": TOKEN}
            return login | {"metastore": "rest", "uri": stage.url("paimon-rest"), "warehouse": "w"}
    return {}


@dataclass(frozen=True)
class Database:
    stage: Stage
    name: str
    options: dict[str, str]

    @staticmethod
    def fresh(stage: Stage, kind: str, store: str = "local", extra: dict[str, str] | None = None) -> "Database":
        """It is not created yet."""
        name = stage.fresh_name()
        options = store_options(stage, store, f"warehouse-{name}") | catalog_options(stage, kind)
        # With its lock on, Java leaves a query open that keeps every other process from writing to SQLite.
        if kind in ("hive", "postgres", "mysql"):
            options |= {"lock.enabled": "true", "lock-check-max-sleep": "200 ms"}
        # The metastore has no driver for S3, and no settings for HDFS.
        if kind == "hive" and store != "local":
            options["location-in-properties"] = "true"
        return Database(stage, name, options | (extra or {}))

    def with_options(self, options: dict[str, str]) -> "Database":
        return replace(self, options=self.options | options)

    @property
    def shell(self) -> Shell:
        given = {key: value for key, value in self.options.items() if key != "warehouse"}
        flags = [flag for key, value in given.items() for flag in ("--catalog-option", f"{key}={value}")]
        return self.stage.shell(self.options["warehouse"], *flags)

    @property
    def folder(self) -> Path:
        """On the local disk."""
        rest = self.stage.folder / "paimon-rest"
        warehouse = rest if self.options.get("metastore") == "rest" else self.options["warehouse"].removeprefix("file:")
        return Path(warehouse) / f"{self.name}.db"

    def create(self, *statements: str) -> "Database":
        self.shell.run(f"CREATE DATABASE {self.name}", f"USE {self.name}", *statements)
        return self

    def run(self, *statements: str) -> list[dict[str, Any]]:
        return self.shell.run(f"USE {self.name}", *statements)

    def refusal(self, statement: str, *words: str) -> str:
        return self.shell.refusal(f"USE {self.name}; {statement}", *words)

    def java(self, action: str, table: str = "t", **request: Any) -> Any:
        return self.stage.catalogs.ask(action=action, catalog=self.options, table=f"{self.name}.{table}", **request)

    def expect(self, table: str, *rows: tuple[Any, ...]) -> None:
        """Both read these rows. NULLs are left out of them."""
        same(tuples(self.run(f'SELECT * FROM "{table}"')), sorted(rows))
        javas = [tuple(value for value in row if value is not None) for row in self.java("read", table)]
        same(sorted(javas), sorted(rows))

    def expect_tables(self, *names: str) -> None:
        same([row["table_name"] for row in self.run(f"SHOW TABLES FROM {self.name}")], sorted(names))
        same(self.java("tables"), sorted(names))


@contextmanager
def cluster(db: Database) -> Iterator[str]:
    """Yields the URL of a scheduler, whose one executor has the catalog's options."""
    binary, logs = db.stage.binary, db.stage.folder
    scheduler, executor = free_port(), free_port()
    url = f"df://127.0.0.1:{scheduler}"
    flags = [*db.shell.flags, "--catalog-option", f"warehouse={db.options['warehouse']}"]
    join = [binary, "executor", "--scheduler", url, "--listen", f"127.0.0.1:{executor}", *flags]
    with (
        running([binary, "scheduler", "--listen", f"127.0.0.1:{scheduler}"], scheduler, logs / "scheduler.log"),
        running(join, executor, logs / "executor.log"),
    ):
        yield url
