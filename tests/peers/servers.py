"""Starts servers on loopback, and ends them."""

import random
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import ClientError

from harness import RUN

START_SECONDS = 180
KEY, SECRET, REGION = "dummy-key", "dummy-secret", "us-east-1"


def free_port() -> int:
    """One below the ephemeral range, with the neighbours and the gRPC ports that the S3 server also takes."""
    while True:
        port = random.randrange(12000, 22000)
        try:
            with ExitStack() as held:
                for other in (base + step for base in (port, port + 10000) for step in range(4)):
                    held.enter_context(socket.create_server(("127.0.0.1", other)))
            return port
        except OSError:
            continue


@contextmanager
def running(
    command: Sequence[str | Path], port: int, log: Path, environment: dict[str, str] | None = None
) -> Iterator[None]:
    with log.open("w") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not accepts(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command} did not start: {log.read_text()[-2000:]}")
            time.sleep(0.2)
        yield
    finally:
        process.kill()
        process.wait()


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def peer(name: str, folder: Path, port: int | None = None, environment: dict[str, str] | None = None) -> Iterator[int]:
    """Yields the port of one of the servers that `run` knows."""
    port, home = port or free_port(), folder / name
    home.mkdir()
    with running([RUN, name, home, str(port)], port, folder / f"{name}.log", environment):
        yield port


def s3_client(url: str, bucket: str) -> Any:
    """Creates the bucket on a new server, and waits until it takes writes: the port opens before that."""
    s3 = boto3.client("s3", endpoint_url=url, aws_access_key_id=KEY, aws_secret_access_key=SECRET, region_name=REGION)
    for attempts_left in reversed(range(60)):
        try:
            if all(known["Name"] != bucket for known in s3.list_buckets()["Buckets"]):
                s3.create_bucket(Bucket=bucket)
            s3.put_object(Bucket=bucket, Key="ready", Body=b"yes" * 1000)
            break
        except ClientError:
            if not attempts_left:
                raise
            time.sleep(1)
    return s3
