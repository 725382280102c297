"""Fork servers that a test process starts once and lends out, since each takes seconds to import torch.

A borrower gets one only if its own would have had the same environment. Tests of how a server starts and
ends borrow none: they run `support.KH` or make their own backend.
"""

import importlib
import json
import socket
import sys

from harness.sandbox import spawner
from harness.sandbox.child_environment import child_environment

COMPILING = {"CUDA_VISIBLE_DEVICES": ""}
INTERPRETING = COMPILING | {"TRITON_INTERPRET": "1"}
_started = []


class Borrowed(spawner.Spawner):
    alive = True

    def close(self, patience_s=0):
        """It is the lender's to close."""


def start():
    """They import nothing until they are asked for a child."""
    _started.extend((child_environment(it), spawner.ForkServer(it)) for it in (INTERPRETING, COMPILING))


def close():
    while _started:
        _started.pop()[1].close()


def on_offer():
    """Pairs of a server's environment and the descriptor of its socket."""
    return [(environment, server._requests.fileno()) for environment, server in _started if server.alive]


def borrow(settings, offers):
    for environment, fd in offers:
        if environment == child_environment(settings):
            return Borrowed(socket.fromfd(fd, socket.AF_UNIX, socket.SOCK_SEQPACKET))
    return None


def lend_to(backend):
    for pool in (backend.compilers, *(device.judges for device in backend.devices)):
        pool._server = borrow(pool._settings, on_offer())
    return backend


if __name__ == "__main__":
    # `kh`, with the offers as its first argument.
    offered, start_own = json.loads(sys.argv.pop(1)), spawner.ForkServer

    class BorrowedIfPossible(spawner.ForkServer):
        def __new__(cls, settings):
            return borrow(settings, offered) or start_own(settings)

    spawner.ForkServer = BorrowedIfPossible
    importlib.import_module("harness.__main__")
