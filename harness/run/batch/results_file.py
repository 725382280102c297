"""A batch's output, and its only state: one line a job, a result with what it was judged from."""

import contextlib
import fcntl
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Container, Iterator
from pathlib import Path
from typing import BinaryIO, Self

from harness.core.codec import encode
from harness.core.errors import HarnessError, UsageError, os_errors_as
from harness.core.options import STRICTER_RULES
from harness.core.result import Result
from harness.run.batch.job import Job
from harness.run.batch.result_lines import Line, ResultLines, Settings


class ResultsFile:
    """Locked for as long as it is open. The kernel releases the lock if its holder is killed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = _open_locked(path)
        self._lines = ResultLines(path, "The file was left as it is: give another --out.")

    def read(self) -> Iterator[Line]:
        """Raises UsageError if the file is not a batch's output."""
        self._file.seek(0)
        return self._lines.read(self._file)

    def mend(self, dropped_lines: Container[int]) -> None:
        """Call between `read` and `append`. Removes a half-written last line and `dropped_lines`."""
        with self._writing():
            if self._lines.torn_at is not None:
                self._file.truncate(self._lines.torn_at)
            if dropped_lines:
                self._rewrite_without(dropped_lines)
            size = os.fstat(self._file.fileno()).st_size
            if size and os.pread(self._file.fileno(), 1, size - 1) != b"\n":
                self._write(b"\n")

    def append(self, job: Job, settings: Settings, result: Result, files: dict[str, str]) -> None:
        rules = _rules_in(settings)
        fields = {"id": job.id, "notes": job.notes} | ({"rules": rules} if rules else {}) | encode(result)
        fields |= {"settings": settings, "files": files}
        with self._writing():
            self._write(json.dumps(fields, allow_nan=False).encode() + b"\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        os.lseek(self._file.fileno(), 0, os.SEEK_END)
        while data:
            data = data[os.write(self._file.fileno(), data) :]
        os.fsync(self._file.fileno())

    def _rewrite_without(self, dropped_lines: Container[int]) -> None:
        """Replaces the file atomically. The new one is locked first, so no other batch can take it."""
        real = self.path.resolve()
        fd, partial = tempfile.mkstemp(dir=real.parent, prefix=".", suffix=".partial")
        with contextlib.ExitStack() as undo:
            undo.callback(Path(partial).unlink, missing_ok=True)
            new = undo.enter_context(open(fd, "r+b"))
            fcntl.flock(fd, fcntl.LOCK_EX)
            shutil.copymode(real, partial)
            self._file.seek(0)
            new.writelines(line for number, line in enumerate(self._file, 1) if number not in dropped_lines)
            new.flush()
            os.fsync(fd)
            os.replace(partial, real)
            undo.pop_all()
        self._file.close()
        self._file = new

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        return os_errors_as(HarnessError, f"Cannot write '{self.path}'")


def _rules_in(settings: Settings) -> Settings:
    """The settings that change what counts as correct, where they differ from the problem as written."""
    rules: Settings = {name: True for name in STRICTER_RULES if settings[name]}
    return rules if settings["tolerance"] is None else rules | {"tolerance": settings["tolerance"]}


def _open_locked(path: Path) -> BinaryIO:
    try:
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISDIR(mode := path.stat().st_mode):
                raise UsageError(f"--out must name an ordinary file, and '{path}' is a folder.")
            if not stat.S_ISREG(mode):
                raise HarnessError(f"Cannot write '{path}': a batch needs an ordinary file, to resume from.")
        path.parent.mkdir(parents=True, exist_ok=True)
        while True:
            with contextlib.ExitStack() as undo:
                file = undo.enter_context(open(path, "a+b"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Another batch may have put a new file in its place before we had the lock.
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    undo.pop_all()
                    return file
    except BlockingIOError:
        raise UsageError(f"Another batch is writing '{path}'. Wait for it, or give another --out.") from None
    except OSError as error:
        raise HarnessError(f"Cannot write '{path}': {error.strerror}.") from None
