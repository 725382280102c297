"""A fork server that imports torch while the command line is still loading and reading its files."""

import atexit
import contextlib
import threading

from harness.host.devices import resolve_device
from harness.process.spawner import ForkServer
from harness.schema.errors import HarnessError

JUDGE_MODULE = "harness.judge.main"
_waiting: list[tuple[dict[str, str], ForkServer]] = []
_lock = threading.Lock()


def start(device: str) -> None:
    # The command itself reports a device that is not there.
    with contextlib.suppress(HarnessError):
        settings = resolve_device(device).settings()
        server = ForkServer(settings)
        server.preload(JUDGE_MODULE, ())
        _waiting.append((settings, server))
        atexit.register(_end_unused)


def take(settings: dict[str, str]) -> ForkServer | None:
    with _lock:
        return _waiting.pop()[1] if _waiting and _waiting[0][0] == settings else None


def _end_unused() -> None:
    for _, server in _waiting:
        server.close(patience_s=0)
