"""A window over points in Hilbert order, and points in polygons. DuckDB spatial reads the same files."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import duckdb_extensions

import tables
from measure import Bench
from sides import Run, open_paimon

WINDOW_POINTS_AT_SCALE_1, JOIN_POINTS_AT_SCALE_1, POLYGONS = 10_000_000, 1_000_000, 1000
# Multiples of these, modulo 1, spread evenly over a square and lie far from the ones before them.
POINT = "ST_Point((value * 0.7548776662466927) % 1.0 * 1000, (value * 0.5698402909980532) % 1.0 * 1000)"
COLUMNS = "(id BIGINT, place GEOMETRY(EPSG:3857))"
# A thousandth of the square.
WINDOW = "ST_MakeEnvelope(410.0, 615.0, 450.0, 640.0)"
IN_WINDOW = f"SELECT count(*), sum(id) FROM points WHERE ST_Intersects(place, {WINDOW})"
JOIN = "SELECT count(*), sum(p.id), sum(z.id) FROM visits p JOIN zones z ON ST_Contains(z.place, p.place)"


def warehouse(bench: Bench) -> Path:
    """The polygons are circles that cover a point about once. We order the rows, and Java writes the tables."""

    def build(folder: Path) -> None:
        contents = {
            "points": f"{POINT} FROM range({int(WINDOW_POINTS_AT_SCALE_1 * bench.scale)})",
            "visits": f"{POINT} FROM range({int(JOIN_POINTS_AT_SCALE_1 * bench.scale)})",
            "zones": f"ST_Buffer({POINT}, 18) FROM range({POLYGONS})",
        }
        with bench.programs.ours() as ours, bench.programs.java() as java:
            ours.sql(*open_paimon(folder))
            for table, content in contents.items():
                ours.sql(f"CREATE TABLE draft {COLUMNS}", f"INSERT INTO draft SELECT value, {content}")
                if table == "points":
                    ours.sql("CALL sys.compact(table => 'draft', order_strategy => 'hilbert', order_by => 'place')")
                ours.sql(f"CREATE TABLE {table} {COLUMNS} WITH ({tables.listed(tables.JAVA_LAYOUT)})")
                java.do("copy", folder / "default.db" / table, folder / "default.db" / "draft")
                ours.sql("DROP TABLE draft")

    return tables.once(bench.data / f"java-spatial-{bench.scale:g}", build)


def spatial(bench: Bench, _writer: str) -> None:
    folder = warehouse(bench)
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    duckdb_extensions.import_extension("spatial", con=connection)
    connection.load_extension("spatial")
    # We keep footers in memory too.
    connection.execute("SET parquet_metadata_cache = true")
    for table in ("points", "visits", "zones"):
        connection.read_parquet(f"{folder}/default.db/{table}/bucket-0/*.parquet").create_view(table)

    def in_duckdb(query: str) -> Run:
        started = time.perf_counter()
        rows = connection.execute(query).fetchall()
        return Run(time.perf_counter() - started, [[str(value) for value in row] for row in rows])

    with bench.programs.ours() as ours, bench.programs.ours() as unpruned:
        ours.sql(*open_paimon(folder))
        unpruned.sql(*open_paimon(folder), "SET datafusion.execution.parquet.pruning = false")
        sides: dict[str, Callable[[], Run]] = {
            "DuckDB": partial(in_duckdb, IN_WINDOW),
            "DuckDB &&": partial(in_duckdb, f"{IN_WINDOW} AND place && {WINDOW}"),
            "unpruned": partial(unpruned.sql, IN_WINDOW),
            "ours": partial(ours.sql, IN_WINDOW),
        }
        times = bench.medians("a spatial window", sides)
        bench.goal("A spatial window", "time / DuckDB with `&&`", times["ours"] / times["DuckDB &&"], 1)
        times = bench.medians(
            "points in polygons", {"DuckDB": partial(in_duckdb, JOIN), "ours": partial(ours.sql, JOIN)}
        )
        bench.goal("Points in polygons", "time / DuckDB", times["ours"] / times["DuckDB"], 1)
