"""What the checks share: their command line, the Java processes and the final count."""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

RUN = Path(__file__).resolve().parent / "run"
SAMPLE_TABLES = RUN.parent.parent / "tables"


def parse_arguments(description: str | None, takes_tables: bool = True) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("binary", type=Path, help="the datafusion-paimon shell")
    if takes_tables:
        source = parser.add_mutually_exclusive_group()
        source.add_argument(
            "--tables", type=Path, default=SAMPLE_TABLES, metavar="FOLDER", help="default: tests/tables"
        )
        source.add_argument("--generate", type=int, metavar="SEED", help="have Java Paimon write random tables")
    parser.add_argument("name_parts", nargs="*", metavar="NAME_PART", help="check only names that contain one of these")
    arguments = parser.parse_intermixed_args()
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} does not exist")
    arguments.binary = arguments.binary.resolve()
    return arguments


def select(names: Iterable[str], arguments: argparse.Namespace) -> list[str]:
    """The names that the command line asks for, in their order. Exits if one of its name parts matches none."""
    known, parts = list(names), arguments.name_parts
    if unmatched := [part for part in parts if not any(part in name for name in known)]:
        sys.exit(f"no name contains {' or '.join(map(repr, unmatched))}; the names are {', '.join(known)}")
    return [name for name in known if not parts or any(part in name for part in parts)]


@contextmanager
def tables_folder(arguments: argparse.Namespace) -> Iterator[Path]:
    """A folder with warehouse/, expected/ and cases.tsv."""
    if arguments.generate is None:
        yield arguments.tables.resolve()
        return
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([RUN, "generate", folder, str(arguments.generate)], check=True)
        yield Path(folder)


class JavaError(Exception):
    pass


class JavaProcess:
    """One JVM that answers a line of JSON with another. It ends when its input closes."""

    def __init__(self, peer: str, *arguments: str) -> None:
        self.peer, pipe = peer, subprocess.PIPE
        self.process = subprocess.Popen([RUN, peer, *arguments], stdin=pipe, stdout=pipe, encoding="utf-8")
        self.lock = threading.Lock()

    def ask(self, **request: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        with self.lock:
            print(json.dumps(request, default=str), file=self.process.stdin, flush=True)
            line = self.process.stdout.readline()
        if not line:
            sys.exit(f"{self.peer} stopped")
        answer = json.loads(line)
        if "error" in answer:
            raise JavaError(answer["error"])
        return answer["result"]

    def __enter__(self) -> "JavaProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()


class Tally:
    def __init__(self) -> None:
        self.passed = self.failed = 0

    def record(self, name: str, fault: str | None) -> bool:
        """Counts one check, and says whether it passed."""
        if fault:
            self.failed += 1
            print(f"FAIL {name}: {fault}", flush=True)
        else:
            self.passed += 1
        return not fault

    def finish(self) -> NoReturn:
        print(f"{self.passed} passed, {self.failed} failed")
        sys.exit(1 if self.failed or not self.passed else 0)
