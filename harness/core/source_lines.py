"""From a line that a compiler or a GPU tool names to the line that the entrant wrote."""

import collections
import functools
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

# Helion writes such a comment above the code that it generates for each statement.
_ORIGIN = re.compile(r"\s*# src\[([^\]]+):(\d+)\]")
_NEIGHBOURS = 6
# A shorter line, such as a closing brace, could come from anywhere.
_TELLING_CHARS = 9


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


def entrants_line(files: Mapping[str, str], path: str, text: str, line: int) -> Place | None:
    """Where a line of the file at `path` is in the entry's `files`, or None if it is a library's.

    `text` is that file's text. If it is empty, only the entry's own files can be recognised, by their paths.
    """
    file = file_at(files, path)
    # A library may have a file of the same name.
    if file and (not text or _bare_lines(text) == _bare_lines(files[file])):
        return Place(file, line) if 0 < line <= len(_bare_lines(files[file])) else None
    if not 0 < line <= len(_bare_lines(text)):
        return None
    generated = text.split("\n")[:line]
    return place_behind_helion(files, generated) or place_of_text(files, text, line, strict=True)


def file_at(names: Iterable[str], path: str) -> str | None:
    """Each process has its own copy of the entry's folder, so the end of the path decides."""
    whole = f"/{posixpath.normpath(path)}"
    return max((name for name in names if whole.endswith(f"/{name}")), key=len, default=None)


def place_behind_helion(names: Iterable[str], generated: Sequence[str]) -> Place | None:
    """The entry's line from which the last of these lines was generated, if Helion generated it."""
    place = None
    by_last_part = {posixpath.basename(name): name for name in reversed(list(names))}
    for text in reversed(generated):
        if (origin := _ORIGIN.match(text)) and origin[1] in by_last_part:
            place = Place(by_last_part[origin[1]], int(origin[2]))
        elif place and not text.lstrip().startswith("#"):
            break
    return place


def place_of_text(files: Mapping[str, str], source: str, line: int, *, strict: bool = False) -> Place | None:
    """Finds the line of the entry's files that holds this line of C++ or Triton.

    The same text may appear twice, or be built by an f-string, so the line and its neighbours each vote.
    `strict` is for a source that may be a library's, and so may share a line with the entry by chance.
    """
    nearby = enumerate(_bare_lines(source)[: max(line + _NEIGHBOURS, 0)], start=1 - line)
    passage = {step: text for step, text in nearby if text and step >= -_NEIGHBOURS}
    voters: dict[Place, list[int]] = collections.defaultdict(list)
    for file, written in files.items():
        for step, text in passage.items():
            for number, own in enumerate(_bare_lines(written), start=1):
                if text == own or (len(text) >= _TELLING_CHARS and text in own):
                    voters[Place(file, number - step)].append(step)
    votes = {place: _votes(steps) for place, steps in voters.items() if min(steps) <= 0 <= max(steps)}
    best = max(votes, key=votes.__getitem__, default=None)
    if best and strict:
        telling = {step for step, text in passage.items() if len(text) >= _TELLING_CHARS}
        agreeing = telling.intersection(voters[best])
        return best if _votes(agreeing) >= 1 and len(agreeing) >= min(2, len(telling)) else None
    return best


def _votes(steps: Iterable[int]) -> float:
    return sum(1 / (1 + abs(step)) for step in steps)


@functools.lru_cache(maxsize=512)
def _bare_lines(text: str) -> tuple[str, ...]:
    """Without what changes when a Python string is evaluated or a file is saved."""
    return tuple(re.sub(r"([{}])\1+", r"\1", re.sub(r"[^\S\n]|[\\\ufeff]", "", text)).split("\n"))
