"""Timing with agreement checked, and the report."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from sides import Programs, Run

Rows = list[list[str]]
Times = dict[str, float]


def same_cell(left: str, right: str) -> bool:
    try:
        return math.isclose(float(left), float(right), rel_tol=1e-12)
    except ValueError:
        return left == right


def check_agreement(work: str, side: str, found: Rows, expected: Rows) -> None:
    agree = len(found) == len(expected) and all(
        len(left) == len(right) and all(map(same_cell, left, right))
        for left, right in zip(sorted(found), sorted(expected), strict=True)
    )
    if not agree:
        raise RuntimeError(f"{work}: {side} answers {found[:5]} in {len(found)} rows, not {expected[:5]}")


@dataclass
class Goal:
    work: str
    measure: str
    ratio: float
    # The highest ratio that meets it.
    most: float

    @property
    def row(self) -> str:
        verdict = "met" if self.ratio <= self.most else "**missed**"
        return f"| {self.work} | {self.measure} | {self.ratio:.2f} | {self.most:.2f} | {verdict} |"


@dataclass
class Bench:
    programs: Programs
    data: Path
    scale: float
    rounds: int
    files: int
    has_peers: bool
    goals: list[Goal] = field(default_factory=list)
    # For the chart: each side's time as a multiple of the limit's.
    bars: dict[str, Times] = field(default_factory=dict)

    def medians(self, work: str, sides: dict[str, Callable[[], Run]], compare: bool = True) -> Times:
        """Prints and returns seconds. Round 0 warms up, and the order turns, so that drift hits all sides alike."""
        times: dict[str, list[float]] = {side: [] for side in sides}
        order, expected = list(sides), None
        for round in range(self.rounds + 1):
            for side in order:
                run = sides[side]()
                if compare:
                    expected = expected or run.rows
                    check_agreement(work, side, run.rows, expected)
                times[side] += [run.seconds] * (round > 0)
            order = order[1:] + order[:1]
        if compare and not expected:
            raise RuntimeError(f"{work} returns no rows")
        medians = {side: statistics.median(seconds) for side, seconds in times.items()}
        note(work, {side: seconds * 1000 for side, seconds in medians.items()}, "ms")
        return medians

    def goal(self, work: str, measure: str, ratio: float, most: float) -> None:
        self.goals.append(Goal(work, measure, ratio, most))


def note(work: str, values: dict[str, float], unit: str) -> None:
    print(f"{work:<58}" + "".join(f"  {side} {value:>9.1f} {unit}" for side, value in values.items()), flush=True)
