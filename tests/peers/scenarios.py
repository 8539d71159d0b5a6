"""Publications with Java Paimon committing in between."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from audience import Audience
from harness import JavaProcess
from metadata_rules import broken_rules
from promises import Promise, State, ask_promise
from publisher import Configuration, hinted_metadata, publish

KEYED = {"primary-key": "k", "bucket": "2"}
UNCOMPACTED = KEYED | {"write-only": "true"}
VECTORS_32 = KEYED | {"deletion-vectors.enabled": "true"}
VECTORS_64 = VECTORS_32 | {"deletion-vectors.bitmap64": "true"}
JAVA_PUBLISHER_OFF = {"metadata.iceberg.storage": "disabled"}
LATEST = Configuration(3, "latest")


@dataclass
class Stage:
    """One scenario's table, of `k INT, v STRING`."""

    binary: Path
    warehouse: Path
    table: str
    paimon: JavaProcess
    audience: Audience
    is_keyed: bool = False
    writes: int = 0
    rebuilt_at: State | None = None

    def java(self, action: str, **request: Any) -> None:
        self.paimon.ask(action=action, warehouse=self.warehouse, table=self.table, **request)

    def create(self, options: dict[str, str]) -> None:
        self.is_keyed = "primary-key" in options
        self.java("create", columns={"k": "INT", "v": "STRING"}, options=options)

    def write(self, options: dict[str, str] | None = None) -> None:
        """A large first commit, then small ones that add, replace and delete, so that old files stay."""
        turn = self.writes = self.writes + 1
        rows = [{"k": k, "v": f"first {k * 7919 % 1009}"} for k in range(2000)]
        if turn > 1:
            rows = [{"k": k, "v": f"turn {turn}"} for k in (0, 1, 10 * turn, 10 * turn + 1, 2000 + turn)]
        deleted = [{"k": 100 + turn, "v": None}] if self.is_keyed and turn > 1 else []
        self.java("write", rows=rows, deleted=deleted, options=options or {})

    def promise(self) -> Promise:
        return ask_promise(self.paimon, self.warehouse, self.table, self.rebuilt_at)

    def expect(self, step: str, promise: Promise, visibility: str) -> None:
        self.audience.check(f"{self.table}, {step}", hinted_metadata(self.warehouse, self.table), promise, visibility)

    def publish_and_check(self, step: str, configuration: Configuration) -> Promise:
        outcome, promise = publish(self.binary, self.warehouse, configuration, self.table)[self.table], self.promise()
        self.rebuilt_at = self.rebuilt_at or promise.head
        if self.record(step, outcome.detail if outcome.status == "failed" else None):
            rules = broken_rules(hinted_metadata(self.warehouse, self.table), configuration.format_version)
            self.record(f"{step}, metadata", next(rules, None))
            self.expect(step, promise, configuration.visibility)
        return promise

    def record(self, step: str, fault: str | None) -> bool:
        return self.audience.tally.record(f"{self.table}, {step}", fault)


def taking_turns(options: dict[str, str], configuration: Configuration, stage: Stage) -> None:
    """Java's publisher extends our metadata, and ours repairs what it dropped."""
    stage.create(options | configuration.options())
    stage.write(JAVA_PUBLISHER_OFF)
    if stage.is_keyed:
        stage.java("compact", options=JAVA_PUBLISHER_OFF)
    stage.java("tag", name="opening", options=JAVA_PUBLISHER_OFF)
    stage.publish_and_check("our first turn", configuration)
    for turn in (1, 2):
        stage.write()
        if turn == 2 and stage.is_keyed:
            stage.java("compact")
        # Java publishes no 32-bit vectors, so its own turn on such a table is wrong until ours repairs it.
        if options != VECTORS_32:
            java_iceberg, metadata_file = stage.audience.readers[0], hinted_metadata(stage.warehouse, stage.table)
            label = f"{stage.table}, Java's turn {turn}"
            # Java may drop tags, which our next turn must bring back.
            stage.audience.check_one(java_iceberg, label, metadata_file, replace(stage.promise(), tags={}), "default")
        # Java wrote the newest version, so ours is a rebuild.
        stage.rebuilt_at = None
        stage.publish_and_check(f"our repair of Java's turn {turn}", configuration)
        stage.write(JAVA_PUBLISHER_OFF)
        stage.publish_and_check(f"our turn after a commit that Java did not publish, {turn}", configuration)


def latest_by_override(options: dict[str, str], stage: Stage) -> None:
    """A Java commit leaves Iceberg stale, never wrong, and the next publication catches up."""
    stage.create(options)
    stage.write()
    stage.write()
    published = stage.publish_and_check("first publication", LATEST)
    for turn in (1, 2):
        noted = hinted_metadata(stage.warehouse, stage.table)
        stage.write()
        if turn == 2:
            stage.java("compact")
            stage.java("tag", name="compacted")
            stage.write()
        stage.expect(f"stale after Java's commit {turn}", published, "latest")
        earlier, published = published, stage.publish_and_check(f"caught up {turn}", LATEST)
        if turn == 1:
            stage.audience.check(f"{stage.table}, the previous metadata file", noted, earlier, "latest")


def latest_beside_javas_publisher(stage: Stage) -> None:
    """Java would extend `latest` metadata into wrong rows, so it is refused where the table has Java's publisher on."""
    stage.create(UNCOMPACTED | Configuration(3).options())
    stage.write()
    stage.write()
    outcome = publish(stage.binary, stage.warehouse, LATEST, stage.table)[stage.table]
    stage.record("refusal", None if outcome.status == "failed" else f"{outcome.status}, not refused")


SCENARIOS: dict[str, Callable[[Stage], None]] = {
    "scenario.turns_append_v2": partial(taking_turns, {}, Configuration(2)),
    "scenario.turns_append_v3": partial(taking_turns, {}, Configuration(3)),
    "scenario.turns_keyed_v2": partial(taking_turns, UNCOMPACTED, Configuration(2)),
    "scenario.turns_keyed_v3": partial(taking_turns, UNCOMPACTED, Configuration(3)),
    "scenario.turns_vectors32": partial(taking_turns, VECTORS_32, Configuration(3)),
    "scenario.turns_vectors64": partial(taking_turns, VECTORS_64, Configuration(3)),
    "scenario.latest_keyed": partial(latest_by_override, UNCOMPACTED),
    "scenario.latest_vectors32": partial(latest_by_override, VECTORS_32),
    "scenario.latest_beside_javas_publisher": latest_beside_javas_publisher,
}
