"""A `kh serve` on loopback for the benchmarks, with plain HTTP to reach it."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.running import REPO

KH = [sys.executable, "-m", "harness"]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(REPO), os.getenv("PYTHONPATH")]))}
DOUBLE_ENTRY = "def custom_kernel(data):\n    return data[0] + data[0]\n"
_DOUBLE = {
    "problem.toml": 'schema = 1\ninputs = ["x"]\ntests = [{ N = 7 }]\nbenchmarks = [{ N = 4096 }]\n'
    "[check]\ntolerance = { rtol = 1e-5, atol = 1e-5 }\n",
    "inputs.py": "import torch\ndef generate(rng, N):\n"
    "    return (torch.randn(N, generator=rng, device=rng.device),)\n",
    "reference.py": "def reference(x):\n    return 2 * x\n",
    "task.py": "",
}
_ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_MAKE_TOKENS = """
import inspect, logging, pathlib, sys
logging.disable(logging.INFO)
from harness.service.settings import configure
configure(pathlib.Path())
from harness.service.accounts import token_for
# Another checkout may not ask before it makes accounts with similar names.
new = {"new": True} if "new" in inspect.signature(token_for).parameters else {}
print(*(token_for(name, organiser=name == "organiser", **new) for name in sys.argv[1:]))
"""


def new_workspace(root: Path) -> Path:
    """With `double`, a problem that a CPU judges in a fraction of a second."""
    (root / "problems" / "double").mkdir(parents=True)
    for name, text in _DOUBLE.items():
        (root / "problems" / "double" / name).write_text(text)
    return root


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Server:
    def __init__(self, root: Path, *options: str, checkout: Path = REPO) -> None:
        self.environment = ENVIRONMENT | {"PYTHONPATH": f"{checkout}{os.pathsep}{ENVIRONMENT['PYTHONPATH']}"}
        self.root, self.port, self._options = root, free_port(), options
        self.url, self.log = f"http://127.0.0.1:{self.port}", root / "server.log"

    def start(self) -> None:
        with self.log.open("a") as log:
            command = [*KH, "serve", "--port", str(self.port), *self._options]
            self.process = subprocess.Popen(
                command, cwd=self.root, env=self.environment, stdout=log, stderr=log
            )

    def await_health(self) -> None:
        while True:
            with contextlib.suppress(OSError, http.client.HTTPException):
                if self.call("GET", "/healthz")[0] == 200:
                    return
            if self.process.poll() is not None:
                raise RuntimeError(f"kh serve ended:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.1)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def tokens(self, *names: str) -> list[str]:
        """What `kh token` does, for many names in one process."""
        command = [sys.executable, "-c", _MAKE_TOKENS, *names]
        return subprocess.check_output(command, cwd=self.root, env=self.environment, text=True).split()

    def call(self, method: str, path: str, token: str | None = None, body: Any = None) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        ) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read()


def submission(problem: str, source: str, key: str) -> dict[str, Any]:
    entry = {"path": "entry.py", "files": {"submission.py": source}}
    return {"kind": "submit", "problem": problem, "entry": entry, "key": key}


@contextlib.contextmanager
def dask_cluster(folder: Path) -> Iterator[str]:
    """A scheduler and one worker. Yields the address once the worker has joined."""
    port, log = free_port(), folder / "dask.log"
    address = f"tcp://127.0.0.1:{port}"
    worker = ["worker", address, "--resources", "GPU=1", "--nthreads", "1", "--no-nanny"]
    with contextlib.ExitStack() as stack, log.open("w") as file:
        processes = []
        for words in (["scheduler", "--port", str(port)], worker):
            command = [sys.executable, "-m", "dask", *words, *_ON_LOOPBACK]
            processes.append(subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=file, stderr=file))
            stack.callback(processes[-1].kill)
        while "Registered to" not in log.read_text():
            if any(it.poll() is not None for it in processes):
                raise RuntimeError(f"Dask ended:\n{log.read_text()[-3000:]}")
            time.sleep(0.1)
        yield address
