"""disqualified.json: the authors and entries that an organiser has taken out of the ranks, and why."""

import json
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.core.codec import encode, from_json
from harness.core.errors import UsageError
from harness.core.settings import read_text
from harness.host.atomic_file import write_atomically

FILE = "disqualified.json"
VERSION = 1
Subject = tuple[str, str | None, str | None]
"""An author, a problem and a source's hash, as a Disqualification has them."""
_editing = threading.Lock()


@dataclass(frozen=True)
class Disqualification:
    author: str
    reason: str
    problem: str | None = None
    """None means every problem."""
    source_sha256: str | None = None
    """None means every entry. An entry is identified by its source, so renaming it does not help."""

    @property
    def subject(self) -> Subject:
        return self.author, self.problem, self.source_sha256

    def covers(self, *subject: str | None) -> bool:
        """Whether it applies to any of a subject's entries."""
        return all(None in pair or pair[0] == pair[1] for pair in zip(self.subject, subject, strict=True))


@dataclass(frozen=True)
class _File:
    schema: int
    disqualified: tuple[Disqualification, ...] = ()


def read_disqualified(root: Path) -> tuple[Disqualification, ...]:
    if not os.path.lexists(path := root / FILE):
        return ()
    try:
        contents = from_json(_File, read_text(path, UsageError))
    except ValueError as error:
        raise UsageError(f"{path} cannot be used: {error}.") from None
    if contents.schema != VERSION:
        raise UsageError(f"{path} has version {contents.schema}, and this kernel-harness reads {VERSION}.")
    if not all(it.reason.strip() for it in contents.disqualified):
        raise UsageError(f"{path} has an empty reason. Give one: it is shown on the board.")
    return contents.disqualified


def write_disqualified(root: Path, disqualified: Iterable[Disqualification]) -> None:
    contents = encode(_File(VERSION, tuple(disqualified)))
    write_atomically(root / FILE, json.dumps(contents, indent=1, ensure_ascii=False) + "\n")


def disqualify(root: Path, subjects: Iterable[Subject], reason: str) -> None:
    """A new reason replaces the old."""
    new = (Disqualification(author, reason, *scope) for author, *scope in subjects)
    with _editing:
        write_disqualified(root, {it.subject: it for it in (*read_disqualified(root), *new)}.values())


def reinstate(root: Path, subjects: set[Subject]) -> tuple[int, list[Disqualification]]:
    """Returns how many disqualifications were lifted, and the others that still affect the subjects."""
    with _editing:
        before = read_disqualified(root)
        write_disqualified(root, left := [it for it in before if it.subject not in subjects])
    return len(before) - len(left), [it for it in left if any(it.covers(*subject) for subject in subjects)]
