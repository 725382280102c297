"""Writing a file whose path the user gave."""

import os
from pathlib import Path

from harness.host.atomic_file import write_atomically
from harness.schema.errors import HarnessError


def write_output(path: Path, contents: bytes) -> None:
    """A link is followed, and a pipe or a device such as /dev/stdout is written to. Neither is replaced."""
    if os.path.isfile(path) or not os.path.exists(path):
        write_atomically(Path(os.path.realpath(path)) if os.path.islink(path) else path, contents)
        return
    try:
        path.write_bytes(contents)
    except OSError as error:
        raise HarnessError(f"Cannot write {path}: {error.strerror}.") from None
