"""Queries on local files: ours, the limit's and paimon-rust's."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import queries
import tables
from measure import Bench, Times, check_agreement, note
from sides import Run, Worker, open_paimon, open_plain, open_rust

LIVE = {
    "lineitem": "lineitem",
    "vectors": "vectors_live",
    **dict.fromkeys(["keyed", *tables.ENGINES], "keyed_live"),
}


def starters(bench: Bench) -> dict[str, Callable[[], Worker]]:
    programs = bench.programs
    return {"limit": programs.limit, "ours": programs.ours} | ({"rust": programs.rust} if bench.has_peers else {})


class Readers:
    def __init__(self, bench: Bench, writer: str, warehouse: Path, workers: dict[str, Worker]) -> None:
        self.bench, self.writer, self.warehouse, self.workers = bench, writer, warehouse, workers

    def in_new_process(self, side: str, table: str, query: str) -> Run:
        """Starting the process is not timed, and opening the table is."""
        with starters(self.bench)[side]() as worker:
            return worker.sql(*self.opening(side, [table]), query, fresh=True)

    def opening(self, side: str, names: list[str]) -> list[str]:
        if side == "limit":
            return [open_plain(self.warehouse, LIVE.get(name, name), name) for name in names]
        return (open_paimon if side == "ours" else open_rust)(self.warehouse)

    def open(self, *names: str) -> None:
        for side, worker in self.workers.items():
            worker.sql(*self.opening(side, list(names)), fresh=True)

    def time(self, table: str, name: str, query: str, cold: bool = False) -> Times:
        """A cold run is in a new process. The files are still in the operating system's cache."""

        def run(side: str) -> Callable[[], Run]:
            ask = partial(self.in_new_process, side, table) if cold else self.workers[side].sql
            return partial(ask, query.format(table=table))

        work = f"{self.writer}: {table}, {name}" + (", cold" if cold else "")
        return self.bench.medians(work, {side: run(side) for side in self.workers})

    def goal(self, work: str, measure: str, ratio: float, most: float) -> None:
        self.bench.goal(f"{work} ({self.writer})", measure, ratio, most)

    def peer_goal(self, work: str, measure: str, times: list[Times], most: float) -> None:
        if self.bench.has_peers:
            self.goal(work, measure, statistics.geometric_mean(one["ours"] / one["rust"] for one in times), most)

    def bar(self, label: str, times: list[Times]) -> None:
        ratios = {side: statistics.geometric_mean(one[side] / one["limit"] for one in times) for side in self.workers}
        self.bench.bars.setdefault(label, ratios)


@contextmanager
def readers(bench: Bench, writer: str) -> Iterator[Readers]:
    warehouse = tables.warehouse(bench.programs, bench.data, bench.scale, writer)
    with ExitStack() as stack:
        workers = {side: stack.enter_context(start()) for side, start in starters(bench).items()}
        yield Readers(bench, writer, warehouse, workers)
        note(f"{writer}: peak memory", {side: worker.peak_mebibytes() for side, worker in workers.items()}, "MiB")


def slowest(times: list[Times]) -> float:
    return max(one["ours"] / one["limit"] for one in times)


def tpch(bench: Bench, writer: str) -> None:
    with readers(bench, writer) as read:
        read.open(*tables.TPCH)
        times = [read.time("TPC-H", name, query) for name, query in queries.tpch(bench.scale).items()]
        total = {side: sum(one[side] for one in times) for side in read.workers}
        note(f"{writer}: TPC-H, total", {side: seconds * 1000 for side, seconds in total.items()}, "ms")
        read.goal("TPC-H", "total / limit", slowest([total]), 1.03)
        read.goal("TPC-H", "worst query / limit", slowest(times), 1.15)
        read.peer_goal("TPC-H", "total / paimon-rust", [total], 1)
        read.bar("TPC-H, append", [total])


def vectors(bench: Bench, writer: str) -> None:
    with readers(bench, writer) as read:
        read.open("vectors")
        times = [read.time("vectors", name, query) for name, query in queries.SCANS.items()]
        read.time("vectors", "COUNT(*)", queries.COUNT)
        read.goal("Deletion vectors", "worst scan / limit", slowest(times), 1.15)
        read.bar("10% under vectors", times)


def keyed(bench: Bench, writer: str) -> None:
    with readers(bench, writer) as read:
        every = queries.SCANS | {"COUNT(*)": queries.COUNT}
        cold = [read.time("keyed", name, query, cold=True) for name, query in every.items()]
        read.open("keyed")
        warm = [read.time("keyed", name, query) for name, query in every.items()][:-1]
        plan = read.workers["ours"].sql(queries.COUNT.format(table="keyed"), plan_only=True).rows[0][0]
        read.peer_goal("Keyed, first query", "geometric mean / paimon-rust", cold, 1 / 2)
        read.goal("Keyed, first query", "Q1 / limit", slowest(cold[:1]), 1.6)
        read.goal("Keyed, first query", "worst scan / limit", slowest(cold[:-1]), 1.6)
        read.goal("Keyed, later scans", "worst scan / limit", slowest(warm), 1.25)
        read.goal("Keyed, later `COUNT(*)`", "scans in its plan", plan.count("DataSourceExec"), 0)
        read.bar("Keyed, first query", cold[:-1])
        read.bar("Keyed, later queries", warm)


def published(bench: Bench, writer: str) -> None:
    """First queries of the keyed table, where its newest snapshot is published as `latest`."""
    with readers(bench, writer) as read:
        scratch = tables.emptied(bench.data / "scratch")
        for name in ("keyed", "keyed_live"):
            tables.copy_table(read.warehouse / "default.db" / name, scratch / "default.db" / name)
        read.warehouse = scratch
        options = ",".join(f"{key}={value}" for key, value in tables.LATEST.items())
        read.workers["ours"].sql(*open_paimon(scratch), f"CALL sys.publish_iceberg('keyed', '{options}')")
        cold = [read.time("keyed", f"{name}, published", query, cold=True) for name, query in queries.SCANS.items()]
        read.goal("Keyed and published, first query", "Q1 / limit", slowest(cold[:1]), 1.3)
        read.goal("Keyed and published, first query", "worst scan / limit", slowest(cold), 1.3)
        read.bar("Keyed, first, published", cold)


def by_key(bench: Bench, writer: str) -> None:
    with readers(bench, writer) as read:
        read.open("keyed")
        for name, query in queries.BY_KEY.items():
            read.goal(f"{name} on the primary key", "time / limit", slowest([read.time("keyed", name, query)]), 1)


def commit(bench: Bench, writer: str) -> None:
    """Another process replaces 1,000 rows, spread over the whole key range, before each first query."""
    source = tables.warehouse(bench.programs, bench.data, bench.scale, writer)
    warehouse, ratios = tables.emptied(bench.data / "scratch"), []
    step, commits = int(bench.scale * 6000) // 32 * 32, itertools.count()
    with bench.programs.ours() as ours, bench.programs.ours() as other, bench.programs.limit() as limit:
        limit.sql(open_plain(source, "keyed_live"))
        for number, (name, query) in enumerate(queries.SCANS.items()):
            table = tables.copy_table(source / "default.db" / "keyed", warehouse / "default.db" / f"t{number}").name
            ours.sql(*open_paimon(warehouse), query.format(table=table), fresh=True)
            other.sql(*open_paimon(warehouse), open_plain(source, "keyed_live"), fresh=True)
            warm = partial(ours.sql, query.format(table=table))

            def first(table: str = table, warm: Callable[[], Run] = warm) -> Run:
                # TPC-H uses eight of every 32 order keys.
                spread = f"l_linenumber = 1 AND l_orderkey % {step} = {(1 + 32 * next(commits)) % step}"
                other.sql(f"INSERT INTO {table} SELECT * FROM keyed_live WHERE {spread}")
                return warm()

            # The medians leave out their first round, which would hide a cost that only the first commits have.
            early = {place: first().seconds * 1000 for place in ("first commit", "second commit")}
            note(f"{writer}: keyed, {name}", early, "ms")
            times = bench.medians(f"{writer}: keyed, {name}, after a commit", {"first": first, "warm": warm})
            check_agreement(name, "ours", warm().rows, limit.sql(query.format(table="keyed_live")).rows)
            ratios.append(times["first"] / times["warm"])
    bench.goal(f"First query after a commit ({writer})", "worst scan / warm", max(ratios), 1.2)


def lookups(bench: Bench, writer: str) -> None:
    with readers(bench, writer) as read:
        read.open("vectors")
        middle = f"SELECT min(l_orderkey) FROM vectors WHERE l_linenumber = 1 AND l_orderkey > {bench.scale * 3e6:.0f}"
        query = queries.lookup(read.workers["limit"].sql(middle).rows[0][0])
        for cold in (True, False):
            times = []
            for table in ("lineitem", "vectors", "keyed"):
                read.open(table)
                times.append(read.time(table, "key lookup", query, cold))
            if bench.has_peers:
                worst = max(times, key=lambda one: one["ours"] / one["rust"])
                read.peer_goal(f"Key lookup, {'cold' if cold else 'warm'}", "worst table / paimon-rust", [worst], 1)


def engines(bench: Bench, writer: str) -> None:
    with readers(bench, writer) as read:
        for table, options in tables.ENGINES.items():
            read.open(table)
            times = [read.time(table, name, query) for name, query in queries.SCANS.items()]
            read.peer_goal(f"`{options['merge-engine']}`", "geometric mean / paimon-rust", times, 1 / 1.5)
            read.bar(options["merge-engine"], times)
