"""Whether this machine can judge entries. One that cannot can still send them to a server."""

import importlib.util
import sys

from harness.core.errors import UnsupportedError

_USE_A_SERVER = "To judge on a server, run `kh login URL`, then add --server URL or set KH_SERVER."


def is_linux() -> bool:
    return sys.platform == "linux"


def require_linux(what: str) -> None:
    if not is_linux():
        raise UnsupportedError(f"{what} needs Linux (on Windows, WSL 2). {_USE_A_SERVER}")


def require_judging() -> None:
    require_linux("Judging on this machine")
    if importlib.util.find_spec("torch") is None:
        raise UnsupportedError(
            "Judging on this machine needs torch, which is not installed. Install kernel-harness with its "
            f"dependencies. {_USE_A_SERVER}"
        )
