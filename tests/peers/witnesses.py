"""Runs one step on a table, then asks the shell, Java Paimon and the Iceberg readers what it holds."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from audience import Audience, without_nan
from filters import Condition, Filter, draw_filters, kept, makes_a_literal
from harness import JavaProcess
from metadata_rules import broken_rules
from model import Model
from promises import Promise, State, ask_promise
from publisher import hinted_metadata
from rows import copied_rows, difference
from shell import Shell
from table_kinds import Kind

DATABASE = "db"
FILTERS_PER_STEP = 3
LOOKUPS_PER_STEP = 3


class Diverged(Exception):
    """The table and the model differ, so later steps would only repeat the fault."""


@dataclass
class Witnesses:
    kind: Kind
    shell: Shell
    paimon: JavaProcess
    audience: Audience
    name: str
    step: str = "create"
    # The head of the last first publication or rebuild, and the last promise that the shell's publisher made.
    rebuilt_at: State | None = None
    published: Promise | None = None

    @property
    def table(self) -> str:
        return f"{DATABASE}.{self.kind.name}"

    @property
    def label(self) -> str:
        return f"{self.name}, {self.step}"

    @property
    def is_published(self) -> bool:
        return "metadata.iceberg.storage" in self.kind.options

    @property
    def visibility(self) -> str:
        return self.kind.options.get("metadata.iceberg.visibility", "default")

    def java(self, action: str, suffix: str = "", **request: Any) -> Any:
        return self.paimon.ask(action=action, warehouse=self.shell.warehouse, table=self.table + suffix, **request)

    def record(self, what: str, fault: str | None) -> bool:
        return self.audience.tally.record(f"{self.label}, {what}", fault)

    def after_ours(self, step: str, model: Model, *statements: str, count: int | None = None) -> None:
        """The first statement must return `count`."""
        self.step = step
        self.compare(model, statements, count)
        if self.is_published:
            self.check_publication()

    def after_javas(self, step: str, model: Model, action: str, **request: Any) -> None:
        self.step = step
        self.java(action, **request)
        self.compare(model, (), None)
        if self.published and self.visibility == "latest":
            self.audience.check(f"{self.label}, stale", self.metadata_file(), self.published, "latest")
        elif self.published and self.published.head:
            promise = ask_promise(self.paimon, self.shell.warehouse, self.table, self.rebuilt_at)
            if self.java_publishes_as_promised():
                java_iceberg = self.audience.readers[0]
                self.audience.check_one(
                    java_iceberg, self.label, self.metadata_file(), replace(promise, tags={}), "default"
                )
            if promise.head and promise.head.snapshot_id > self.published.head.snapshot_id:
                self.rebuilt_at = None

    def java_publishes_as_promised(self) -> bool:
        """Java publishes no 32-bit vectors, and only the top level of a first-row table."""
        options = self.kind.options
        has_narrow_vectors = "deletion-vectors.enabled" in options and "deletion-vectors.bitmap64" not in options
        return not has_narrow_vectors and self.kind.engine != "first-row"

    def compare(self, model: Model, statements: tuple[str, ...], count: int | None) -> None:
        copy = self.shell.warehouse / "read-back.arrow"
        copy.unlink(missing_ok=True)
        printed = self.shell.run(*statements, f"COPY (SELECT * FROM {self.table}) TO '{copy}' STORED AS ARROW")
        if count is not None:
            self.record("row count", None if printed[0] == {"count": count} else f"{printed[0]}, not {count}")
        we_agree = self.record("our read", difference(copied_rows(copy), model.rows, model.schema))
        if not (self.java_reads("Java's read", model) and we_agree):
            raise Diverged
        filters = self.filters(model)
        self.record("Java's filters", self.java_fault(model, filters))

    def java_reads(self, what: str, model: Model, suffix: str = "", options: dict[str, str] | None = None) -> bool:
        return self.record(what, self.java_fault(model, [()], suffix=suffix, options=options or {}))

    def java_fault(self, model: Model, filters: list[Filter], **request: Any) -> str | None:
        asked = [[(c.column.name, c.test, c.value) for c in conditions] for conditions in filters]
        for conditions, unskipped in zip(filters, self.java("read", filters=asked, **request), strict=True):
            got, wanted = (without_nan(kept(rows, conditions), conditions) for rows in (unskipped, model.rows))
            if fault := difference(got, wanted, model.schema):
                return f"{' and '.join(map(str, conditions)) or 'all rows'}: {fault}"
        return None

    def filters(self, model: Model) -> list[Filter]:
        """Lookups of the newest keys, by which Java skips buckets, and filters, by which it skips files."""
        names = self.kind.key or self.kind.options.get("bucket-key", "n").split(",")
        key = [column for column in model.columns if column.name in names]
        usable = [row for row in model.rows if all(makes_a_literal(column, row[column.name]) for column in key)]
        lookups = [tuple(Condition(c, "=", row[c.name]) for c in key) for row in usable[-LOOKUPS_PER_STEP:]]
        count = max(FILTERS_PER_STEP, len(self.kind.own_columns) // 2)
        return lookups + draw_filters(self.label, model.schema, model.columns, model.rows, count)

    def metadata_file(self) -> Path:
        return hinted_metadata(self.shell.warehouse, self.table)

    def check_publication(self) -> None:
        promise = self.published = ask_promise(self.paimon, self.shell.warehouse, self.table, self.rebuilt_at)
        assert promise.head
        # A rollback past the last rebuild continues from a snapshot of that rebuild.
        if not self.rebuilt_at or promise.head.snapshot_id < self.rebuilt_at.snapshot_id:
            self.rebuilt_at = promise.head
        format_version = int(self.kind.options.get("metadata.iceberg.format-version", 2))
        self.record("metadata", next(broken_rules(self.metadata_file(), format_version), None))
        self.audience.check(self.label, self.metadata_file(), promise, self.visibility)
