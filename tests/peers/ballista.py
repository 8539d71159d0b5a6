"""A scheduler and its executors, as processes on loopback."""

import subprocess
import time
import urllib.error
import urllib.request
from contextlib import ExitStack
from dataclasses import replace

from servers import free_port, running
from shell import Shell
from stage import Stage


class Cluster(ExitStack):
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.stage, self.port = stage, free_port()
        self.executors: list[subprocess.Popen[bytes]] = []
        command = [str(stage.binary), "scheduler", "--listen", f"127.0.0.1:{self.port}", "--executor-timeout", "8s"]
        self.enter_context(running(command, self.port, stage.folder / f"scheduler-{self.port}.log"))

    def add_executor(self, environment: dict[str, str] | None = None) -> subprocess.Popen[bytes]:
        flags = ["--scheduler", f"df://127.0.0.1:{self.port}", "--slots", "2", "--work-dir", str(self.stage.folder)]
        process = subprocess.Popen([self.stage.binary, "executor", *flags], stdout=subprocess.DEVNULL, env=environment)
        self.callback(process.wait)
        self.callback(process.kill)
        self.executors.append(process)
        deadline = time.monotonic() + 60
        while self.registered() != sum(executor.poll() is None for executor in self.executors):
            assert process.poll() is None and time.monotonic() < deadline, "an executor did not register"
            time.sleep(0.1)
        return process

    def registered(self) -> int:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return int(direct.open(f"http://127.0.0.1:{self.port}/readyz").read().split()[1])
        except urllib.error.HTTPError:
            return 0

    def connect(self, shell: Shell, port: int | None = None) -> Shell:
        environment = (shell.environment or {}) | {"DATAFUSION_EXECUTION_TARGET_PARTITIONS": "4"}
        return replace(shell, flags=("--cluster", f"df://127.0.0.1:{port or self.port}"), environment=environment)
