"""The steps that a table goes through, each applied to the table and to its model."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import md5

from literals import literal
from model import Model
from rows import Rows
from schemas import Field
from twins import compare_with_twin
from witnesses import DATABASE, Witnesses

BULK_ROWS = 12_000


def values_sql(model: Model, rows: Rows) -> str:
    tuples = (", ".join(literal(column, row[column.name]) for column in model.columns) for row in rows)
    return "VALUES " + ", ".join(f"({each})" for each in tuples)


class History:
    def __init__(self, witnesses: Witnesses) -> None:
        self.witnesses, self.kind, self.table = witnesses, witnesses.kind, witnesses.table
        self.model = Model(self.kind)
        self.tags: dict[str, Model] = {}

    def whole(self) -> None:
        compare_with_twin(self.witnesses, self.model, self.create())
        self.insert("second insert", [*range(30, 60), 31, 55])
        self.tag("early")
        self.modify()
        self.branch("early")
        self.compact("minor")
        self.java_writes("Java's write", range(0, 80, 2))
        self.alter()
        self.insert("insert after Java's write", range(50, 90))
        self.java_maintains()
        self.overwrite(range(0, 90, 3))
        self.roll_back()
        self.compact("full")
        self.insert("insert after compaction", range(0, 100, 9))
        self.expire()
        self.java_writes("Java's last write", range(0, 110, 3))

    def short(self) -> None:
        compare_with_twin(self.witnesses, self.model, self.create())
        self.update()
        self.java_writes("Java's write", range(0, 60, 2))
        self.delete()
        self.compact("full")
        self.insert("insert after compaction", range(30, 70, 3))
        self.java_compacts()

    def in_bulk(self) -> None:
        """Enough rows for several batches, and for several files in a bucket."""
        numbers = (i * 7919 % BULK_ROWS for i in range(BULK_ROWS))
        rows = [{"n": n, "v": -n, "s": md5(b"%d" % n).hexdigest(), "renamed": None, "dropped": 1} for n in numbers]
        self.model.insert(rows)
        source = f"SELECT value * 7919 % {BULK_ROWS} AS n FROM range({BULK_ROWS})"
        insert = f"INSERT INTO {self.table} SELECT n, -n, md5(CAST(n AS VARCHAR)), NULL, 1 FROM ({source})"
        self.ours("first insert", f"CREATE DATABASE {DATABASE}", self.kind.create_sql(self.table), insert)
        self.java_writes("Java's write", range(0, BULK_ROWS + 500, 97))
        self.update()
        self.compact("full")

    def without_javas_writes(self) -> None:
        self.create()
        self.modify()
        self.compact("full")

    def ours(self, step: str, *statements: str, count: int | None = None) -> None:
        self.witnesses.after_ours(step, self.model, *statements, count=count)

    def call(self, procedure: str, *arguments: str) -> str:
        return f"CALL sys.{procedure}({', '.join([f'table => {self.table!r}', *arguments])})"

    def create(self) -> Rows:
        rows = self.model.draw(range(42))
        self.model.insert(rows)
        insert = f"INSERT INTO {self.table} {values_sql(self.model, rows)}"
        self.ours("first insert", f"CREATE DATABASE {DATABASE}", self.kind.create_sql(self.table), insert)
        return rows

    def insert(self, step: str, numbers: Iterable[int]) -> None:
        rows = self.model.draw(numbers)
        self.model.insert(rows)
        self.ours(step, f"INSERT INTO {self.table} {values_sql(self.model, rows)}", count=len(rows))

    def overwrite(self, numbers: Iterable[int]) -> None:
        rows = self.model.draw(numbers)
        self.model.overwrite(rows)
        self.ours("overwrite", f"INSERT OVERWRITE {self.table} {values_sql(self.model, rows)}", count=len(rows))

    def modify(self) -> None:
        """As far as Java allows it for the merge engine."""
        if self.kind.can_update:
            self.update()
        if self.kind.can_delete:
            self.delete()
        if self.kind.can_update:
            self.merge()

    def update(self) -> None:
        moved = {"p": "moved"} if self.kind.is_cross_partition else {}
        count = self.model.update(
            lambda row: row["n"] % 4 == 1, lambda row: {"v": row["n"] + 7, "s": "updated"} | moved
        )
        changes = "v = n + 7, s = 'updated'" + (", p = 'moved'" if moved else "")
        self.ours("update", f"UPDATE {self.table} SET {changes} WHERE n % 4 = 1", count=count)

    def delete(self) -> None:
        count = len(self.model.delete(lambda row: row["n"] % 5 == 2))
        self.ours(
            "delete", f"DELETE FROM {self.table} WHERE n IN (SELECT n FROM {self.table} WHERE n % 5 = 2)", count=count
        )

    def merge(self) -> None:
        model, deletes = self.model, self.kind.can_delete
        source = model.draw(range(20, 70, 2))
        numbers, present = {row["n"] for row in source}, {row["n"] for row in model.rows}
        added = [row for row in source if row["n"] not in present]
        count = len(model.delete(lambda row: deletes and row["n"] in numbers and row["n"] % 3 == 0)) + len(added)
        count += model.update(lambda row: row["n"] in numbers, lambda row: {"v": -row["n"], "s": "merged"})
        model.insert(added)
        names = [column.name for column in model.columns]
        clauses = [
            f"MERGE INTO {self.table} AS t",
            f"USING ({values_sql(model, source)}) AS src({', '.join(names)}) ON t.n = src.n",
            *(["WHEN MATCHED AND src.n % 3 = 0 THEN DELETE"] if deletes else []),
            "WHEN MATCHED THEN UPDATE SET v = -src.n, s = 'merged'",
            f"WHEN NOT MATCHED THEN INSERT ({', '.join(names)}) VALUES ({', '.join(f'src.{name}' for name in names)})",
        ]
        self.ours("merge", " ".join(clauses), count=count)

    def alter(self) -> None:
        changed = {"v": Field("v", None, "BIGINT"), "renamed": Field("anew", None, "STRING")}
        columns = [changed.get(column.name, column) for column in self.model.columns if column.name != "dropped"]
        self.model.reshape([*columns, replace(changed["renamed"], name="added")], {"anew": "renamed"})
        changes = ["ADD COLUMN added STRING", "RENAME COLUMN renamed TO anew", "DROP COLUMN dropped"]
        self.ours(
            "alter", *(f"ALTER TABLE {self.table} {change}" for change in [*changes, "ALTER COLUMN v TYPE BIGINT"])
        )

    def compact(self, strategy: str) -> None:
        self.ours(f"{strategy} compaction", self.call("compact", f"compact_strategy => '{strategy}'"))

    def tag(self, name: str) -> None:
        self.tags[name] = self.model.copy()
        self.ours(f"tag {name}", self.call("create_tag", f"tag => '{name}'"))
        self.check_tags()

    def check_tags(self) -> None:
        for name, model in self.tags.items():
            self.witnesses.java_reads(f"Java's read of tag {name}", model, options={"scan.tag-name": name})

    def branch(self, tag: str) -> None:
        model = self.tags[tag].copy()
        rows = model.draw(range(50, 66))
        model.insert(rows)
        insert = f'INSERT INTO {DATABASE}."{self.kind.name}$branch_side" {values_sql(model, rows)}'
        self.ours("branch", self.call("create_branch", "branch => 'side'", f"tag => '{tag}'"), insert)
        self.witnesses.java_reads("Java's read of the branch", model, "$branch_side")

    def roll_back(self) -> None:
        undone = self.model.copy()
        insert = f"INSERT INTO {self.table} {values_sql(undone, undone.draw(range(80, 120)))}"
        self.tags["late"] = self.model.copy()
        self.ours(
            "rollback", self.call("create_tag", "tag => 'late'"), insert, self.call("rollback_to", "tag => 'late'")
        )

    def expire(self) -> None:
        del self.tags["late"]
        self.ours(
            "expiry",
            self.call("delete_branch", "branch => 'side'"),
            self.call("delete_tag", "tag => 'late'"),
            self.call("expire_snapshots", "retain_max => 1", "retain_min => 1"),
            self.call("remove_orphan_files", f"older_than => '{datetime.now(UTC):%Y-%m-%d %H:%M:%S}'"),
        )
        self.check_tags()

    def java_writes(self, step: str, numbers: Iterable[int]) -> None:
        rows = self.model.draw(numbers)
        self.model.insert(rows)
        deleted = self.model.delete(lambda row: self.kind.engine == "deduplicate" and row["n"] % 11 == 3)
        self.witnesses.after_javas(step, self.model, "write", rows=rows, deleted=deleted)

    def java_compacts(self) -> None:
        options = {"compaction.min.file-num": "2"}
        self.witnesses.after_javas("Java's compaction", self.model, "compact", options=options)

    def java_maintains(self) -> None:
        self.java_compacts()
        self.witnesses.java("expire")
        # Java's expiry publishes nothing, and may delete the files of a stale publication.
        self.ours("Java's expiry", *([self.call("publish_iceberg")] if self.witnesses.is_published else []))
        self.check_tags()
