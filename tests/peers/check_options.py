"""Runs the same statements in the shell and in Java Paimon, on tables with the options of production jobs."""

from pathlib import Path

from stage import run_scenarios

if __name__ == "__main__":
    modules = sorted(Path(__file__).parent.glob("option_*.py"))
    run_scenarios(__doc__, "option", tuple(module.stem.removeprefix("option_") for module in modules))
