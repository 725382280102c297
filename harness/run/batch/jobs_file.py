"""Reading a JSON Lines file of jobs, allowing for byte-order marks, blank lines and bad lines."""

import codecs
import contextlib
import difflib
import functools
import json
import re
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import webencodings

from harness.core.errors import HarnessError, UsageError, os_errors_as
from harness.core.options import OPTIONS, read_options
from harness.core.text import did_you_mean
from harness.run.batch.job import Job, JobId, Place, is_id

_PROBLEM_KEYS, _ENTRY_KEYS = ("problem", "problem_source"), ("submission", "source", "reply")
_KEYS = ("id", *_PROBLEM_KEYS, *_ENTRY_KEYS)
_ORDINARY_WORDS = ("model", "speed")
"""These keys are one letter from `mode` and `seed`, but are more likely the user's own than typos."""
_UNDECODED = "\udcff"
# Mark bytes that cannot be decoded, so that only their line is skipped and not the whole file.
codecs.register_error("mark-undecoded", lambda error: (_UNDECODED, error.end))  # type: ignore[attr-defined]


class JobsFile:
    """Reads from a copy on disk, since the jobs may come from a pipe, be edited or not fit in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems_without_entry: Mapping[int, int] = {}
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
            # Concatenated files can have a byte-order mark in the middle too.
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
            # Leave the copy open. The JobsFile closes it.
            undo.pop_all()
    except OSError as error:
        raise HarnessError(
            f"Cannot write a temporary copy of '{path}': {error.strerror}. Set TMPDIR to a folder with room."
        ) from None
    return copy


def _text_of(path: Path) -> Iterator[str]:
    with os_errors_as(UsageError, f"Cannot read '{path}'"), open(path, "rb") as original:
        yield from webencodings.iter_decode(original, "utf-8", "mark-undecoded")[0]


def _parse(line: str) -> Job:
    if _UNDECODED in line:
        raise ValueError("it is not UTF-8")
    try:
        fields = json.loads(line)
        # Python writes a table's missing value as NaN, which is not JSON, so a note keeps it as null.
        storable = json.loads(json.dumps(fields), parse_constant=lambda name: None)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"it is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
        ) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    _first_given(fields, ("id",))
    if not is_id(fields["id"]):
        raise ValueError("'id' must be a string or a whole number")
    given = {key: fields[key] for key in (_first_given(fields, it) for it in (_PROBLEM_KEYS, _ENTRY_KEYS))}
    _check_types(given)
    if "source" in given and fields.get("reply") is not None:
        raise ValueError("it has both 'source' and 'reply'")
    for key in fields:
        if option := _nearly_an_option(key):
            raise ValueError(f"{key!r} is no option. Write '{option}', or give a note another name")
    own = {key: fields[key] for key in OPTIONS if fields.get(key) is not None}
    _check_options(own)
    notes = {key: storable[key] for key in fields if not (key == "id" or key in given or key in OPTIONS)}
    return Job(fields["id"], **given, own_options=own, place=Place.of_job(fields), notes=notes)


@functools.lru_cache(maxsize=1024)
def _nearly_an_option(key: str) -> str | None:
    """The option that the key misspells, or spells as a flag. Any other key is the user's own note."""
    if key in OPTIONS or key.lower() in _ORDINARY_WORDS:
        return None
    word = re.sub(r"^no|[\W_]", "", key.lower().lstrip("-"))
    for option in OPTIONS:
        for name in (option.replace("_", ""), re.sub(r"_(s|gb)$", "", option)):
            is_close = abs(len(word) - len(name)) <= 1 and difflib.get_close_matches(word, [name], cutoff=0.8)
            if is_close or (word[:1] == name[0] and sorted(word) == sorted(name)):
                return option
    return None


def _first_given(fields: dict[str, Any], keys: tuple[str, ...]) -> str:
    """Which of `keys` the job uses. A path beats text, since a job with a path may use `source` as a note."""
    # A table that is saved as JSON has null in the columns that a row does not use.
    present = sorted((key for key in keys if key in fields), key=lambda key: fields[key] is None)
    if present:
        return "reply" if fields[present[0]] is None and "reply" in present else present[0]
    misspelt = [other for other in fields if other not in _KEYS and did_you_mean(other, keys)]
    others = f" (nor {' or '.join(map(repr, keys[1:]))})" if keys[1:] else ""
    raise ValueError(f"it has no '{keys[0]}'" + (f", only {misspelt[0]!r}" if misspelt else others))


def _check_types(given: dict[str, Any]) -> None:
    """Check the keys' types. A `reply` may be anything, since a model's bad reply gets a verdict."""
    for key, value in given.items():
        if key in ("problem", "submission") and not (isinstance(value, str) and value):
            raise ValueError(f"'{key}' must be a string that is not empty")
        if key == "problem_source" and not isinstance(value, str):
            raise ValueError("'problem_source' must be a string")
        if key == "source" and not isinstance(value, str | dict):
            raise ValueError("'source' must be a string, or an object of file names and texts")


def _check_options(own: dict[str, Any]) -> None:
    try:
        if own:
            read_options(own)
    except UsageError as error:
        raise ValueError(str(error).replace("Bad", "it has a bad", 1).removesuffix(".")) from None
