"""Small commits to a large table with a `lookup` changelog, from writers that stay open."""

import itertools

import tables
from measure import Bench, check_agreement
from sides import Run, open_paimon

ROWS_AT_SCALE_1 = 10_000_000
KEYS = 1000
BUCKETS = 4
# Both sides build their lookup files in the first commits.
WARM_UP_COMMITS = 5
COMMITS_A_ROUND = 10
# A prime, so that a commit's keys are scattered and differ from those of the others.
STRIDE = 7_368_787


def lookup_commit(bench: Bench, _writer: str) -> None:
    """A round is several commits, so that it includes the compactions that fall due."""
    rows, scratch = int(ROWS_AT_SCALE_1 * bench.scale), tables.emptied(bench.data / "scratch")
    with bench.programs.ours() as ours, bench.programs.java() as java:
        ours.sql(
            *open_paimon(scratch),
            "CREATE TABLE ours (k BIGINT PRIMARY KEY, version BIGINT, note STRING)"
            f" WITH ('bucket' = '{BUCKETS}', 'changelog-producer' = 'lookup')",
            f"INSERT OVERWRITE ours SELECT value, 0, md5(CAST(value AS STRING)) FROM range({rows})",
        )
        javas = tables.copy_table(scratch / "default.db" / "ours", scratch / "default.db" / "javas")
        ours.sql(*open_paimon(scratch), fresh=True)
        versions = {"ours": itertools.count(1), "java": itertools.count(1)}

        def commit(side: str) -> float:
            version = next(versions[side])
            if side == "java":
                return java.do("upsert", javas, version, KEYS, STRIDE, rows).seconds
            keys = f"range({version * KEYS}, {(version + 1) * KEYS})"
            return ours.sql(f"INSERT INTO ours SELECT value * {STRIDE} % {rows}, {version}, 'new' FROM {keys}").seconds

        def mean_of(side: str, commits: int) -> Run:
            return Run(sum(commit(side) for _ in range(commits)) / commits, [])

        first = {side: mean_of(side, WARM_UP_COMMITS).seconds for side in versions}
        sides = {"ours": lambda: mean_of("ours", COMMITS_A_ROUND), "java": lambda: mean_of("java", COMMITS_A_ROUND)}
        times = bench.medians("a commit with a lookup changelog", sides, compare=False)
        for query in (
            "SELECT count(*), sum(version), sum(k * version), sum(length(note)) FROM {}",
            'SELECT sum(changelog_record_count) FROM "{}$snapshots"',
        ):
            found, expected = (ours.sql(query.format(table)).rows for table in ("ours", "javas"))
            check_agreement("lookup commits", "ours", found, expected)
        work = f"A commit of {KEYS} keys with a lookup changelog"
        bench.goal(work, "time / Java", times["ours"] / times["java"], 1)
        bench.goal(work, f"the first {WARM_UP_COMMITS} / Java", first["ours"] / first["java"], 1)
