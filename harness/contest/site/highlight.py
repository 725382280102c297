"""Source as HTML, with the C++ and CUDA inside a Python file's strings coloured as such."""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pygments  # type: ignore[import-untyped]
from markupsafe import Markup, escape
from pygments.formatters.html import HtmlFormatter  # type: ignore[import-untyped]
from pygments.lexers.c_like import CudaLexer  # type: ignore[import-untyped]
from pygments.lexers.python import PythonLexer  # type: ignore[import-untyped]
from pygments.token import String  # type: ignore[import-untyped]

from harness.core.text import printable

# Highlighting is slow, and any visitor can trigger it. These limits cover all the files of a page.
_MOST_COLOURED_CHARACTERS, _MOST_LINES = 60_000, 10_000
_CPP_SUFFIXES = (".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
_LOOKS_LIKE_CPP = re.compile(
    r"__global__|__device__|#include\b|#define\b|\bconstexpr\b|\b(?:torch|at)::Tensor\b"
)
_COMMENT_OR_STRING = re.compile(
    r"""#[^\n]*|(?P<quotes>"{3}|'{3})(?P<body>(?:\\.|.)*?)(?:(?P=quotes)|\Z)"""
    r"""|"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?""",
    re.DOTALL,
)


@dataclass(frozen=True)
class Listing:
    name: str
    text: str
    lines: list[Markup]
    lines_cut: int
    anchor: str
    """What comes before a line's number in a link to it."""


def listings(files: Mapping[str, str], main_file: str, prefix: str = "") -> dict[str, Listing]:
    """The main file comes first. `prefix` keeps the anchors apart, on a page with several entries."""
    found: dict[str, Listing] = {}
    characters_left, lines_left = _MOST_COLOURED_CHARACTERS, _MOST_LINES
    for index, name in enumerate(sorted(files, key=lambda name: name != main_file)):
        lines = printable(files[name]).removesuffix("\n").split("\n")
        shown = lines[:lines_left]
        source, lines_left = "\n".join(shown), lines_left - len(shown)
        if shown and len(source) <= characters_left:
            html, characters_left = highlighted(source, name), characters_left - len(source)
        else:
            html = list(map(escape, shown))
        found[name] = Listing(
            name, files[name], html, len(lines) - len(shown), prefix + (f"F{index}L" if index else "L")
        )
    return found


@functools.lru_cache(maxsize=128)
def highlighted(source: str, file_name: str) -> list[Markup]:
    """One piece of HTML a line. That is safe: Pygments escapes the text, and closes its tags on each line."""
    tokens = (_cuda if file_name.endswith(_CPP_SUFFIXES) else _python_with_cuda)(source + "\n")
    html = pygments.format(tokens, HtmlFormatter(nowrap=True))
    return [Markup(line) for line in html.removesuffix("\n").split("\n")]


def _python_with_cuda(source: str) -> Iterator[tuple[Any, str]]:
    done = 0
    for found in _COMMENT_OR_STRING.finditer(source):
        if found["body"] and _LOOKS_LIKE_CPP.search(found["body"]):
            yield from _tokens(PythonLexer(), source[done : found.start()])
            yield String, found["quotes"]
            yield from _cuda(found["body"])
            yield String, source[found.end("body") : found.end()]
            done = found.end()
    yield from _tokens(PythonLexer(), source[done:])


def _cuda(source: str) -> Iterator[tuple[Any, str]]:
    return _tokens(CudaLexer(), source)


def _tokens(lexer: Any, source: str) -> Iterator[tuple[Any, str]]:
    """Unlike `get_tokens`, this adds and strips no line ends, so the pieces join up to the same text."""
    return ((kind, text) for _, kind, text in lexer.get_tokens_unprocessed(source))
