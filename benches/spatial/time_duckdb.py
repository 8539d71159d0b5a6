"""Times a query over a folder's Parquet files. Arguments: FOLDER SQL ROUNDS THREADS. Prints [[seconds, row], ...]."""

import json
import sys
import time

import duckdb
import duckdb_extensions

folder, sql, rounds, threads = sys.argv[1:]
connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": int(threads)})
duckdb_extensions.import_extension("spatial", con=connection)
connection.load_extension("spatial")
# The other readers keep footers in memory too.
connection.execute("SET parquet_metadata_cache = true")
connection.read_parquet(f"{folder}/*.parquet").create_view("points")

runs = []
for _ in range(int(rounds) + 1):
    start = time.perf_counter()
    row = connection.execute(sql).fetchone()
    runs.append([time.perf_counter() - start, row])
print(json.dumps(runs[1:]))
