"""A JSON Lines file of jobs, read as people really save it."""

import codecs
import contextlib
import json
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import webencodings

from harness.batch.job import SWITCHES, Job, JobId, is_id
from harness.schema.errors import HarnessError, UsageError
from harness.schema.problem import MOST_TOLERANCE
from harness.schema.text import did_you_mean

_KEYS = ("id", "problem", "submission")
_UNDECODED = "\udcff"
# Bytes that are not text cost their own line, and not the whole file.
codecs.register_error("mark-undecoded", lambda error: (_UNDECODED, error.end))  # type: ignore[attr-defined]


class JobsFile:
    """Works from a copy on disk: the jobs may come from a pipe, be edited meanwhile, or be millions."""

    problems_without_entry = 0

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = _copy_of(path)
        weakref.finalize(self, self._text.close)
        self._skipped: set[int] = set()
        self.complaints: list[str] = []
        first_seen: dict[JobId, int] = {}
        for number, line in self._lines():
            try:
                job = _parse(line)
                if (first := first_seen.setdefault(job.id, number)) != number:
                    raise ValueError(f"the id {job.id!r} is already used on line {first}")
            except ValueError as error:
                self._skipped.add(number)
                self.complaints.append(f"{path}, line {number}: {error}.")
        if not first_seen:
            first_complaint = f" {self.complaints[0]}" if self.complaints else ""
            raise UsageError(
                f"'{path}' holds no job. Each line must be one object, such as "
                f'{{"id": "a", "problem": "causal_conv1d", "submission": "a.py"}}.{first_complaint}'
            )

    def __iter__(self) -> Iterator[Job]:
        return (_parse(line) for number, line in self._lines() if number not in self._skipped)

    def _lines(self) -> Iterator[tuple[int, str]]:
        self._text.seek(0)
        for number, line in enumerate(self._text, start=1):
            # Files that were joined have a byte-order mark in the middle too.
            if stripped := line.lstrip("\ufeff").strip():
                yield number, stripped


def _copy_of(path: Path) -> IO[str]:
    try:
        with contextlib.ExitStack() as undo:
            copy = undo.enter_context(
                tempfile.TemporaryFile("w+", encoding="utf-8", errors="surrogateescape")
            )
            copy.writelines(_text_of(path))
            copy.flush()
            # It lives as long as the JobsFile.
            undo.pop_all()
    except OSError as error:
        raise HarnessError(
            f"Cannot write a temporary copy of '{path}': {error.strerror}. Set TMPDIR to a folder with room."
        ) from None
    return copy


def _text_of(path: Path) -> Iterator[str]:
    try:
        with open(path, "rb") as original:
            yield from webencodings.iter_decode(original, "utf-8", "mark-undecoded")[0]
    except OSError as error:
        raise UsageError(f"Cannot read '{path}': {error.strerror}.") from None


def _parse(line: str) -> Job:
    if _UNDECODED in line:
        raise ValueError("it is not UTF-8")
    try:
        fields = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"it is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
        ) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    for key in _KEYS:
        if key not in fields:
            misspelt = [other for other in fields if other not in _KEYS and did_you_mean(other, [key])]
            raise ValueError(f"it has no '{key}'" + (f", only {misspelt[0]!r}" if misspelt else ""))
    if not is_id(fields["id"]):
        raise ValueError("'id' must be a string or a whole number")
    for key in _KEYS[1:]:
        if not isinstance(fields[key], str) or not fields[key]:
            raise ValueError(f"'{key}' must be a string that is not empty")
    for key in SWITCHES:
        if not isinstance(fields.get(key), bool | None):
            raise ValueError(f"'{key}' must be true or false")
    tolerance = fields.get("tolerance")
    if tolerance is not None and not (type(tolerance) in (int, float) and 0 <= tolerance <= MOST_TOLERANCE):
        raise ValueError("'tolerance' must be a number from 0 to a million")
    return Job(**{key: fields[key] for key in (*_KEYS, *SWITCHES, "tolerance") if key in fields})
