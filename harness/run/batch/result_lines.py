"""Reading a batch's output, to resume it or to report on it."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from harness.core.codec import decode
from harness.core.errors import UsageError
from harness.core.result import SCHEMA, Result
from harness.run.batch.job import JobId, is_id

Settings = dict[str, bool | int | float | str | None]
"""What a job was judged with."""
_LINE_START = b'{"id": '


class Line(NamedTuple):
    """`settings`, `notes` and `files` are empty if the release that wrote the line did not store them."""

    number: int
    id: JobId
    rules: Settings
    settings: Settings
    notes: dict[str, Any]
    files: dict[str, str]
    result: Result


class ResultLines:
    """Raises UsageError, which ends with `advice`, if the file is not a batch's output."""

    def __init__(self, path: Path, advice: str) -> None:
        self._path, self._advice = path, advice
        self.torn_at: int | None = None
        """After `read`: the offset of a half-written last line."""

    def read(self, file: Iterable[bytes]) -> Iterator[Line]:
        offset, seen_result, torn_number = 0, False, None
        for number, line in enumerate(file, start=1):
            offset += len(line)
            if line.isspace():
                continue
            if torn_number is not None:
                raise self._not_ours(torn_number)
            try:
                fields = json.loads(line)
            except (ValueError, RecursionError):
                if not _may_be_torn(line, seen_result):
                    raise self._not_ours(number) from None
                torn_number, self.torn_at = number, offset - len(line)
                continue
            yield self._decode(number, fields)
            seen_result = True

    def _decode(self, number: int, fields: object) -> Line:
        if not isinstance(fields, dict) or not is_id(fields.get("id")) or "schema" not in fields:
            raise self._not_ours(number)
        if fields["schema"] != SCHEMA:
            raise self._not_ours(number, f"is not of schema {SCHEMA}, which this release writes")
        try:
            rules, settings = (decode(Settings, fields.get(key, {})) for key in ("rules", "settings"))
            notes = decode(dict[str, Any], fields.get("notes", {}))
            files, result = decode(dict[str, str], fields.get("files", {})), decode(Result, fields)
        except ValueError:
            raise self._not_ours(number) from None
        if not all(0 <= (time_us or 0) < math.inf for time_us in (result.score_us, result.baseline_us)):
            raise self._not_ours(number, "has an impossible time")
        return Line(number, fields["id"], rules, settings, notes, files, result)

    def _not_ours(self, number: int, reason: str = "is not a batch's result") -> UsageError:
        return UsageError(f"Line {number} of '{self._path}' {reason}. {self._advice}")


def _may_be_torn(line: bytes, after_results: bool) -> bool:
    # After a power cut, the part that never reached the disk reads as zeros.
    written = line.rstrip(b"\0")
    if after_results:
        return line.startswith((b"{", b"\0"))
    return bool(written) and not line.endswith(b"\n") and written.startswith(_LINE_START[: len(written)])
