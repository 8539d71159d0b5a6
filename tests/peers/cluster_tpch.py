"""TPC-H's answers on tables in which rows are superseded or deleted."""

import math
import subprocess
from decimal import Decimal
from typing import Any

import duckdb
import duckdb_extensions

from ballista import Cluster
from harness import RUN
from stage import Stage, same, scenario

KEYS = {
    "region": "r_regionkey",
    "nation": "n_nationkey",
    "supplier": "s_suppkey",
    "customer": "c_custkey",
    "part": "p_partkey",
    "partsupp": "ps_partkey,ps_suppkey",
    "orders": "o_orderkey",
    "lineitem": "l_orderkey,l_linenumber",
}


def is_same(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, float | Decimal):
        # DataFusion cuts a decimal quotient off after six places.
        return math.isclose(float(ours), float(theirs), rel_tol=1e-9, abs_tol=2e-6)
    return str(ours) == str(theirs)


def check(stage: Stage, is_keyed: bool) -> None:
    files, duck = stage.folder / stage.fresh_name(), duckdb.connect(config={"autoinstall_known_extensions": False})
    subprocess.run([RUN, "tpchgen-cli", "parquet", "--scale-factor=0.01", f"--output-dir={files}"], check=True)
    duckdb_extensions.import_extension("tpch", con=duck)
    duck.load_extension("tpch")
    local, load, repair = stage.shell(), [], []
    for table, key in KEYS.items():
        duck.read_parquet(f"{files}/{table}.parquet").create_view(table)
        first, source = key.split(",")[0], f"'{files}/{table}.parquet'"
        if is_keyed:
            # A third of the rows are wrong at first, and are replaced through the cluster.
            options = f"'primary-key' = '{key}', 'bucket' = '4', 'write-only' = 'true'"
            numbers = [name for name, kind, *_ in duck.execute(f"DESCRIBE {table}").fetchall() if "DECIMAL" in kind]
            spoilt = ", ".join(f"CASE WHEN {first} % 3 = 0 THEN -{name} ELSE {name} END AS {name}" for name in numbers)
            columns = f"* REPLACE ({spoilt})" if spoilt else "*"
            load += [f"CREATE TABLE {table} WITH ({options}) AS SELECT {columns} FROM {source}"]
            load += [f"CREATE TABLE true_{table} AS SELECT * FROM {source} WHERE {first} % 3 = 0"]
            repair += [f"INSERT INTO {table} SELECT * FROM true_{table}"]
        else:
            options = "'deletion-vectors.enabled' = 'true', 'target-file-row-num' = '5000'"
            load += [f"CREATE TABLE {table} WITH ({options}) AS SELECT * FROM {source}"]
            load += [f"CREATE TABLE true_{table} AS SELECT * FROM {source} WHERE {first} % 3 = 0"]
            repair += [f"DELETE FROM {table} WHERE {first} % 3 = 0", f"INSERT INTO {table} SELECT * FROM true_{table}"]
    local.run(*load)
    with Cluster(stage) as cluster:
        cluster.add_executor()
        cluster.add_executor()
        shell = cluster.connect(local)
        shell.run(*repair)
        plan = shell.run("EXPLAIN FORMAT indent SELECT sum(l_tax) FROM lineitem")[-1]["plan"]
        assert ("files_resolved=0" if is_keyed else "deletion_vectors=0") not in plan, plan
        queries = duck.execute("SELECT query_nr, query FROM tpch_queries()").fetchall()
        same(len(queries), 22)
        for number, query in queries:
            query = query.strip().removesuffix(";")
            _, plan, *found = shell.run(f"EXPLAIN FORMAT indent {query}", query)
            assert "ClusterExec" in plan["plan"], f"Q{number} did not run on the cluster"
            expected = duck.execute(query).fetchall()
            # JSON leaves a NULL out.
            rows = [[value for value in row if value is not None] for row in expected]
            same([len(row) for row in found], [len(row) for row in rows])
            for ours, theirs in zip(found, rows, strict=True):
                assert all(map(is_same, ours.values(), theirs)), f"Q{number} has {ours}, not {theirs}"


@scenario
def on_keyed_tables(stage: Stage) -> None:
    check(stage, is_keyed=True)


@scenario
def under_deletion_vectors(stage: Stage) -> None:
    check(stage, is_keyed=False)
