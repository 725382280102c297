"""When a stored source was handed in, for a source that has no record to give the time."""

import contextlib
import datetime
import os
import subprocess
from pathlib import Path

from harness.core.entry_files import listing
from harness.core.errors import UsageError, os_errors_as
from harness.core.timestamps import read_timestamp, timestamp


def arrival_time(path: Path) -> str:
    """When the file reached this branch, or, if it is not committed, when it was written.

    A pull request's author sets the dates of its commits, but not that of the merge: hence --first-parent.
    """
    every_file = ("--untracked-files=all", "--ignored", "-z", "--", path.name)
    with contextlib.suppress(UsageError, ValueError):
        changes = git(path.parent, "status", "--porcelain", *every_file).split("\0")
        # Ignore __pycache__, which appears when someone runs an entry's folder by hand.
        if all("/__pycache__/" in change for change in changes if change):
            date = git(path.parent, "log", "-1", "--first-parent", "--format=%cI", "--", path.name)
            return read_timestamp(date.strip())
    written = max(
        status.st_mtime for status in (path.stat(), *(listing(path).values() if path.is_dir() else ()))
    )
    return timestamp(datetime.datetime.fromtimestamp(written, datetime.UTC))


def is_shallow_clone(root: Path) -> bool:
    with contextlib.suppress(UsageError):
        return git(root, "rev-parse", "--is-shallow-repository").strip() == "true"
    return False


def git(folder: Path, *arguments: str, failure: str = "") -> str:
    command = ["git", "--literal-pathspecs", "--no-optional-locks", "-c", "log.showSignature=false"]
    with os_errors_as(UsageError, f"Cannot run git in {folder}"):
        done = subprocess.run([*command, *arguments], cwd=folder, capture_output=True)
    if done.returncode:
        raise UsageError(f"{failure}\n{done.stderr.decode(errors='replace')}".strip())
    return os.fsdecode(done.stdout)
