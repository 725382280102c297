"""An entry: its files, its entry point, and how that is called.

The files are decoded once, so that the text that is checked is the text that runs.
"""

import hashlib
import importlib.util
import json
import re
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Literal

from harness.schema import limits
from harness.schema.errors import UsageError
from harness.schema.problem import Problem
from harness.schema.text import decode_text

MAIN_FILE = "submission.py"
"""The name of the file that holds the entry point, whatever the user called it."""
_CODING_COMMENT = re.compile(r"\A((?:[ \t\f]*(?:#.*)?\n)??[ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+")


@dataclass(frozen=True)
class EntryPoint:
    name: str
    convention: Literal["data", "arguments", "model"]
    """Called as `name(data)`, as `name(*data)`, or built once as a model that is then called with `*data`."""


@dataclass(frozen=True)
class Entry:
    path: str
    """As the user gave it; for messages only."""
    files: dict[str, str]
    entry_point: EntryPoint | None = None
    """None leaves it to the usual names."""
    defect: str | None = None
    """Why the file is not source text at all."""

    @property
    def source(self) -> str:
        return self.files.get(MAIN_FILE, "")

    @property
    def sha256(self) -> str:
        """A lone file has the hash of its text, which is what records hold."""
        if self.entry_point is None and self.files.keys() <= {MAIN_FILE}:
            return hashlib.sha256(self.source.encode()).hexdigest()
        whole = json.dumps([self.files, self.entry_point and astuple(self.entry_point)], sort_keys=True)
        # No source text holds a NUL, so no lone file can have this hash.
        return hashlib.sha256(b"\0" + whole.encode()).hexdigest()

    def entry_points(self, problem: Problem) -> tuple[EntryPoint, ...]:
        """The first of these that the main file defines is called."""
        if self.entry_point:
            return (self.entry_point,)
        usual = (EntryPoint("custom_kernel", "data"), EntryPoint("ModelNew", "model"))
        return *usual[:: -1 if problem.format == "kernelbench" else 1], EntryPoint(
            problem.plain_name, "arguments"
        )

    @classmethod
    def read(cls, path: str | Path) -> "Entry":
        try:
            with open(path, "rb") as file:
                return cls.from_bytes(file.read(limits.SOURCE_BYTES + 1), str(path))
        except FileNotFoundError:
            raise UsageError(f"There is no file '{path}'.") from None
        except IsADirectoryError:
            raise UsageError(f"'{path}' is a folder; an entry is one Python file.") from None
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot read '{path}': {getattr(error, 'strerror', error)}.") from None

    @classmethod
    def from_bytes(cls, raw: bytes, path: str = MAIN_FILE) -> "Entry":
        if len(raw) > limits.SOURCE_BYTES:
            return cls(
                path, {}, defect=f"The file is larger than the limit of {limits.SOURCE_BYTES >> 20} MiB."
            )
        try:
            return cls.from_text(_decode_python(raw), path)
        except (UnicodeError, LookupError):
            return cls(path, {}, defect="The file is binary, or not UTF-8. Save it as UTF-8 Python source.")

    @classmethod
    def from_text(cls, source: str, path: str = MAIN_FILE) -> "Entry":
        try:
            raw = source.encode()
        except UnicodeError:
            return cls(path, {}, defect="The source is not valid Unicode text.")
        source = decode_text(raw)
        if len(raw) > limits.SOURCE_BYTES:
            defect = f"The source is larger than the limit of {limits.SOURCE_BYTES >> 20} MiB."
        elif "\0" in source:
            defect = "The file is binary, not Python source."
        elif not source.strip():
            defect = "The file is empty."
        else:
            # The text is stored as UTF-8, and another declared codec would make it read as other code.
            return cls(path, {MAIN_FILE: _CODING_COMMENT.sub(r"\1utf-8", source, count=1)})
        return cls(path, {}, defect=defect)


def _decode_python(raw: bytes) -> str:
    try:
        # The space keeps a final carriage return, which would be dropped and so change the hash.
        return importlib.util.decode_source(raw + b" ")[:-1]
    except SyntaxError:
        # Python refuses UTF-16 and a misspelt coding comment, but stored entries may have either.
        return decode_text(raw)
