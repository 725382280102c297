"""Reading names out of C++ without parsing it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.builds.extension import Extension
from harness.core.building import TORCH_HEADER

LITERAL = r""""(?:\\.|[^"\\\n])*+"|'(?<![\da-fA-F]')(?:\\.|[^'\\\n])*+'"""
_COMMENT_OR_LITERAL = re.compile(rf"(?P<comment>//[^\n]*|/\*.*?\*/)|{LITERAL}", re.DOTALL)
# A raw string, or a line break escaped inside a word or a comment, would mislead the patterns here.
_MISLEADING = re.compile(r'R"|//.*\\\s*$|[\w/*]\\\n[\w/*]|\\[ \t]+$|\r', re.MULTILINE)
INCLUDE = re.compile(r"^[ \t]*#[ \t]*include\b[ \t]*(.*?)[ \t]*$", re.MULTILINE)
_CALL = re.compile(r"(?:(?<=[^\w\s.:])(?<!->)|\breturn\b|\belse\b|(?<=[^:]:))\s*([A-Za-z_]\w*)\s*\(")
_KEYWORDS = {
    "if",
    "for",
    "while",
    "switch",
    "return",
    "sizeof",
    "alignas",
    "decltype",
    "static_assert",
    "catch",
}


def is_readable(source: str) -> bool:
    return not _MISLEADING.search(source)


def without_comments(source: str) -> str:
    """Every line keeps its number."""

    def blank(match: re.Match[str]) -> str:
        # Escaped line breaks, so that a comment inside a #define does not end it.
        return " " + " \\\n" * match[0].count("\n") if match["comment"] else match[0]

    return re.sub(r"[ \t]+$", "", _COMMENT_OR_LITERAL.sub(blank, source), flags=re.MULTILINE)


def bare_code(source: str) -> str:
    """Without comments, #include lines, or the insides of strings."""
    return re.sub(LITERAL, '""', INCLUDE.sub("", without_comments(source)))


@dataclass(frozen=True)
class Mentions:
    words: frozenset[str]
    unqualified: frozenset[str]
    called: frozenset[str]
    """Unqualified calls. The compiler also looks for these in the namespaces of their arguments."""
    members: frozenset[str]
    in_std: frozenset[str]
    in_torch: frozenset[str]

    @classmethod
    def of(cls, code: str) -> "Mentions":
        def after(prefix: str) -> frozenset[str]:
            return frozenset(re.findall(rf"(?:{prefix})\s*(?=([A-Za-z_]\w*))", code))

        unqualified = re.sub(r"(?:\.|->)\s*(?:template\s+)?[A-Za-z_]\w*", " ", code)
        unqualified = re.sub(r"(?:\b(?!return\b|else\b)\w+\s*|>)(?:::\s*\w+\s*)+", " ", unqualified)
        return cls(
            words=frozenset(re.findall(r"\b[A-Za-z_]\w*", code)),
            unqualified=frozenset(re.findall(r"\b[A-Za-z_]\w*", unqualified)),
            called=frozenset(_CALL.findall(code)) - _KEYWORDS,
            members=after(r"\.|->"),
            in_std=after(r"\bstd\s*::"),
            in_torch=after(r"\b(?:torch|at|c10)\s*::"),
        )


@dataclass(frozen=True)
class Unit:
    """A source with the entry's own headers in place, so that all its code is examined as one text."""

    text: str
    lines: dict[tuple[Path, int], int]
    """For a line of the source or of a header, its number in `text`."""

    @classmethod
    def of(cls, source: Path, extension: Extension) -> "Unit":
        found = list(_lines(source, extension, set()))
        numbers = {(path, line): number for number, (path, line, _) in enumerate(found, 1)}
        return cls("\n".join(text for _, _, text in found), numbers)


def _lines(path: Path, extension: Extension, seen: set[Path]) -> Iterator[tuple[Path, int, str]]:
    seen.add(whole := path.resolve())
    text = path.read_text("utf-8", "replace")
    text = without_comments(text) if is_readable(text) else text
    for number, line in enumerate(text.split("\n"), 1):
        include = INCLUDE.match(line)
        header = _own_header(include[1], path, extension) if include else None
        yield whole, number, "" if header else line
        if header and header.resolve() not in seen:
            yield from _lines(header, extension, seen)


def _own_header(spelling: str, includer: Path, extension: Extension) -> Path | None:
    name = spelling[1:-1]
    if not spelling.startswith('"') or TORCH_HEADER.match(name):
        return None
    places = (Path(folder, name) for folder in (str(includer.parent), *extension.include_paths))
    found = next((place for place in places if os.path.isfile(place)), None)
    return found if found and found.resolve().is_relative_to(Path.cwd()) else None
