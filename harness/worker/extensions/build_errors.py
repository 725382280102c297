"""Turning a compiler's log into an error whose line numbers refer to the entry's Python file."""

import collections
import re
from collections.abc import Mapping
from pathlib import Path

from harness.host.toolkit import CannotBuildHere
from harness.schema.entry import MAIN_FILE

# nvcc and NVRTC write `file(12):`, and gcc `file:12:5:`.
_PLACE = re.compile(
    r"(?:/[^:(\n]*/)?(?P<file>[^\s/:(][^/:(\n]*)(?:\((?P<nvcc>\d+)\)|:(?P<gcc>\d+)(?::\d+)?):"
)
_NINJA_CHATTER = re.compile(
    r"\[\d+/\d+\] |FAILED: |ptxas info |\s+\d+ bytes stack|ninja: |.*-DTORCH_EXTENSION_NAME="
)
_ERROR = re.compile(
    r"\b(?:error|fatal)\b[^:\n]{0,12}:|undefined reference|multiple definition|cannot find -l", re.IGNORECASE
)
_MISSING_LIBRARY = re.compile(
    r"\b(Python\.h|(?:cublas|cusparse|cusolver|curand|cufft|cudnn|nvrtc)\w*\.h): No such file"
    r"|(unsupported GNU version)"
)
_NEIGHBOURS = 6


class BuildError(RuntimeError):
    """A compiler refused the entry's C++."""


class CompilerFailed(Exception):
    """Its text is the compilers' log, as it came."""


def build_failure(log: str, sources: Mapping[str, str]) -> Exception:
    """`sources` holds the text of each compiled file, by its name. The first error leads the message."""
    if missing := _MISSING_LIBRARY.search(log):
        return CannotBuildHere(
            f"the build needs {missing[1]}, which is not installed. Install the full CUDA toolkit and "
            "Python's headers"
            if missing[1]
            else "this nvcc does not support this gcc. Set CC and CXX to an older one"
        )
    lines = [
        _relocated(line, sources)
        for line in log.splitlines()
        if line.strip() and not _NINJA_CHATTER.match(line)
    ]
    headline = next(filter(_ERROR.search, lines), "the build failed")
    return BuildError("\n".join(lines if lines[:1] == [headline] else [headline, *lines]))


def first_error(log: str) -> str:
    errors = (line for line in log.splitlines() if _ERROR.search(line) and not _NINJA_CHATTER.match(line))
    return re.sub(r"/\S*/", "", next(errors, "the build failed"))[:300]


def _relocated(line: str, sources: Mapping[str, str]) -> str:
    place = _PLACE.match(line)
    if not place or place["file"] not in sources:
        return line
    compiled_line = int(place["nvcc"] or place["gcc"])
    number = line_in_entry(sources[place["file"]], compiled_line)
    where = f"{MAIN_FILE}, line {number}" if number else f"{place['file']}, line {compiled_line}"
    return f"{where}:{line[place.end() :]}"


def line_in_entry(source: str, line_number: int) -> int | None:
    """Finds the line of the entry's file that holds this line of C++.

    The same text may appear twice, or be built by an f-string, so the line and its neighbours each vote.
    """
    compiled, index = source.split("\n"), line_number - 1
    try:
        written = [_bare(line) for line in Path(MAIN_FILE).read_text(encoding="utf-8").split("\n")]
    except (OSError, UnicodeError):
        return None
    voters: dict[int, list[int]] = collections.defaultdict(list)
    for at in range(max(index - _NEIGHBOURS, 0), min(index + _NEIGHBOURS + 1, len(compiled))):
        if text := _bare(compiled[at]):
            for number, line in enumerate(written, start=1):
                if text == line or (len(text) > 8 and text in line):
                    voters[number + index - at].append(at - index)
    supported = {number: steps for number, steps in voters.items() if min(steps) <= 0 <= max(steps)}
    return max(
        supported, key=lambda number: sum(1 / (1 + abs(step)) for step in supported[number]), default=None
    )


def _bare(line: str) -> str:
    return re.sub(r"([{}])\1+", r"\1", re.sub(r"[\s\\]", "", line))
