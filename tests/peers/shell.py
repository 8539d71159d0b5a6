"""Runs SQL in the shell."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from rows import Rows

TIMEOUT_SECONDS = 120


class ShellError(Exception):
    pass


@dataclass(frozen=True)
class Shell:
    binary: Path
    warehouse: Path

    def run(self, *statements: str) -> Rows:
        """Runs them in one process, and returns all the rows that they printed."""
        command = [
            str(self.binary),
            "--warehouse",
            str(self.warehouse),
            "-q",
            "--format",
            "nd-json",
            "-f",
            "/dev/stdin",
        ]
        script = "".join(f"{statement};\n" for statement in statements)
        try:
            shell = subprocess.run(
                command, input=script, capture_output=True, encoding="utf-8", timeout=TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise ShellError(f"no answer in {TIMEOUT_SECONDS} s") from None
        if shell.returncode:
            asked = "; ".join(statement[:100] for statement in statements)
            raise ShellError(f"{' '.join(shell.stderr.split())[:500]} (exit code {shell.returncode} from {asked})")
        return [json.loads(line) for line in shell.stdout.splitlines() if line.startswith("{")]
