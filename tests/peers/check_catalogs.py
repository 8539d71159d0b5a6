"""Checks the shell against real S3, REST, Hive and Glue servers, and its own REST catalog against real clients."""

import importlib
import tempfile
import traceback
from contextlib import ExitStack
from pathlib import Path

from harness import Tally, is_selected, parse_arguments
from stage import SCENARIOS, Stage

TOPICS = ("rest", "rest_client", "metastores", "s3", "serve")


def main() -> None:
    arguments, tally = parse_arguments(__doc__, takes_tables=False), Tally()
    for topic in TOPICS:
        importlib.import_module(f"catalog_{topic}")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        stage = Stage(arguments.binary, Path(folder), stack)
        for name, scenario in SCENARIOS.items():
            if is_selected(name, arguments):
                try:
                    scenario(stage)
                    tally.record(name, None)
                except Exception as error:
                    frames = [
                        frame for frame in traceback.extract_tb(error.__traceback__) if "/catalog_" in frame.filename
                    ]
                    tally.record(name, f"line {frames[0].lineno}: {type(error).__name__}: {str(error)[:900]}")
    tally.finish()


if __name__ == "__main__":
    main()
