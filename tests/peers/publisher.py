"""Runs the shell's `publish` command."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class Configuration:
    format_version: int
    # "default" or "latest".
    visibility: str = "default"

    def options(self) -> dict[str, str]:
        options = {"storage": "hadoop-catalog", "format-version": str(self.format_version)}
        if self.visibility != "default":
            options["visibility"] = self.visibility
        return {f"metadata.iceberg.{key}": value for key, value in options.items()}

    def __str__(self) -> str:
        return f"v{self.format_version} {self.visibility}"


@dataclass(frozen=True)
class Outcome:
    """One line of the command's output."""

    status: str
    snapshot_id: str
    hidden_files: str
    # The metadata location, or the error.
    detail: str


class BadOutput(Exception):
    pass


def publish(
    binary: Path, warehouse: Path, configuration: Configuration, table: str | None = None
) -> dict[str, Outcome]:
    command = [str(binary), "publish", "--warehouse", str(warehouse), *(["--table", table] if table else [])]
    for key, value in configuration.options().items():
        command += ["--option", f"{key}={value}"]
    shell = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    lines = [line.split("\t", 4) for line in shell.stdout.splitlines()]
    if not lines or any(len(line) != 5 for line in lines):
        raise BadOutput(f"not five fields a table: {shell.stdout[-200:]!r} {shell.stderr.strip()[-300:]}")
    outcomes = {name: Outcome(*rest) for name, *rest in lines}
    if bool(shell.returncode) != any(outcome.status == "failed" for outcome in outcomes.values()):
        raise BadOutput(f"exit code {shell.returncode} contradicts the report: {shell.stderr.strip()[-300:]}")
    return outcomes


def metadata_folder(warehouse: Path, table: str) -> Path:
    return warehouse.joinpath("iceberg", *table.split("."), "metadata")


def hinted_metadata(warehouse: Path, table: str) -> Path:
    """The file that a Hadoop catalog would load."""
    folder = metadata_folder(warehouse, table)
    return folder / f"v{(folder / 'version-hint.text').read_text().strip()}.metadata.json"
