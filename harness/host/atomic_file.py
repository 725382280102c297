"""Writing a file so that a kill at any moment leaves the old contents or the new."""

import os
import secrets
import shutil
from pathlib import Path

from harness.core.errors import HarnessError, os_errors_as


def write_atomically(path: Path, contents: str | bytes, *, private: bool = False) -> None:
    """A private file is never, even for a moment, readable by another user."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    mode = 0o600 if private else 0o666
    with os_errors_as(HarnessError, f"Cannot write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(contents.encode() if isinstance(contents, str) else contents)
                file.flush()
                os.fsync(file.fileno())
            if path.exists() and not private:
                shutil.copymode(path, partial)
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def write_output(path: Path, contents: bytes) -> None:
    """For a path that the user gave: a link, a pipe or /dev/stdout is written through, and not replaced."""
    if os.path.isfile(path) or not os.path.exists(path):
        write_atomically(Path(os.path.realpath(path)) if os.path.islink(path) else path, contents)
        return
    with os_errors_as(HarnessError, f"Cannot write {path}"):
        path.write_bytes(contents)
