"""Checks a scheduler and two executor processes: TPC-H against DuckDB, kills, and what a plan holds."""

from stage import run_scenarios

if __name__ == "__main__":
    run_scenarios(__doc__, "cluster", ("tpch", "faults", "plans"))
