"""Checks docs/guarantees.md on real processes: races and kills, the disk, signals and oversized files."""

from stage import run_scenarios

if __name__ == "__main__":
    run_scenarios(__doc__, "guarantee", ("disk", "limits", "races"))
