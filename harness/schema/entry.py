"""An entry's source, decoded once, so that the text that is checked is the text that runs."""

import hashlib
import io
import re
import tokenize
from dataclasses import dataclass
from pathlib import Path

from harness.schema import limits
from harness.schema.errors import UsageError
from harness.schema.text import decode_text

_CODING_COMMENT = re.compile(r"\A((?:[ \t\f]*(?:#.*)?\n)??[ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+")


@dataclass(frozen=True)
class Entry:
    path: str
    """As the user gave it; for messages only."""
    source: str
    defect: str | None = None
    """Why the file is not source text at all."""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()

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
    def from_bytes(cls, raw: bytes, path: str = "submission.py") -> "Entry":
        if len(raw) > limits.SOURCE_BYTES:
            return cls(path, "", f"The file is larger than the limit of {limits.SOURCE_BYTES >> 20} MiB.")
        try:
            source = decode_text(raw, _declared_encoding(raw))
        except (UnicodeError, LookupError):
            return cls(path, "", "The file is binary, or not UTF-8. Save it as UTF-8 Python source.")
        return cls.from_text(source, path)

    @classmethod
    def from_text(cls, source: str, path: str = "submission.py") -> "Entry":
        try:
            raw = source.encode()
        except UnicodeError:
            return cls(path, "", "The source is not valid Unicode text.")
        if len(raw) > limits.SOURCE_BYTES:
            return cls(path, "", f"The source is larger than the limit of {limits.SOURCE_BYTES >> 20} MiB.")
        source = decode_text(raw)
        if "\0" in source:
            return cls(path, "", "The file is binary, not Python source.")
        if not source.strip():
            return cls(path, "", "The file is empty.")
        # The text is stored as UTF-8, and another declared codec would make it read as other code.
        return cls(path, _CODING_COMMENT.sub(r"\1utf-8", source, count=1))


def _declared_encoding(raw: bytes) -> str:
    try:
        return tokenize.detect_encoding(io.BytesIO(raw).readline)[0]
    except SyntaxError:
        return "utf-8-sig"
