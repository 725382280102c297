"""The start and the end of a child's output, however much it writes."""

from harness.schema import limits
from harness.schema.text import printable

_HALF = limits.LOG_BYTES // 2


class BoundedLog:
    def __init__(self) -> None:
        self._head = b""
        self._tail = b""
        self._total_bytes = 0

    def add(self, chunk: bytes) -> None:
        self._total_bytes += len(chunk)
        room = _HALF - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-_HALF:]

    def text(self) -> str:
        cut = self._total_bytes - len(self._head) - len(self._tail)
        gap = f"\n[... {cut} bytes cut ...]\n".encode() if cut else b""
        return printable((self._head + gap + self._tail).decode(errors="replace"))
