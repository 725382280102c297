"""A compiler's complaint, with its lines counted in the entry's file."""

import collections
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.worker.cuda_toolkit import CannotBuildHere
from harness.worker.entry import FILE_NAME

# nvcc and NVRTC write `file(12):`, and gcc `file:12:5:`.
_PLACE = re.compile(
    r"(?:/[^:(\n]*/)?(?P<file>[^\s/:(][^/:(\n]*)(?:\((?P<nvcc>\d+)\)|:(?P<gcc>\d+)(?::\d+)?):"
)
_NINJA_CHATTER = re.compile(r"\[\d+/\d+\] |FAILED: |ninja: |.*-DTORCH_EXTENSION_NAME=")
_ERROR = re.compile(r"\b(?:error|fatal)\b[^:\n]{0,12}:|undefined reference|cannot find -l", re.IGNORECASE)
_MISSING_LIBRARY = re.compile(
    r"\b(Python\.h|(?:cublas|cusparse|cusolver|curand|cufft|cudnn|nvrtc)\w*\.h): No such file"
    r"|(unsupported GNU version)"
)
_NEIGHBOURS = 6


class BuildError(RuntimeError):
    def __init__(self, message: str, line: int | None) -> None:
        super().__init__(message)
        self.line = line


def build_failure(log: str, sources: Mapping[str, str]) -> Exception:
    """`sources` holds the text of each compiled file, by its name. The first error leads the message."""
    if missing := _MISSING_LIBRARY.search(log):
        return CannotBuildHere(
            f"the build needs {missing[1]}, which is not installed. Install the full CUDA toolkit and "
            "Python's headers"
            if missing[1]
            else "this nvcc does not support this gcc. Set CC and CXX to an older one"
        )
    entry = Path(FILE_NAME).read_text(encoding="utf-8").split("\n") if os.path.exists(FILE_NAME) else []
    lines = [
        _relocated(line, sources, entry)
        for line in log.splitlines()
        if line.strip() and not _NINJA_CHATTER.match(line)
    ]
    headline, number = next((pair for pair in lines if _ERROR.search(pair[0])), ("the build failed", None))
    rest = [text for text, _ in lines]
    return BuildError("\n".join(rest if rest[:1] == [headline] else [headline, *rest]), number)


def _relocated(line: str, sources: Mapping[str, str], entry: Sequence[str]) -> tuple[str, int | None]:
    place = _PLACE.match(line)
    if not place or place["file"] not in sources:
        return line, None
    compiled_line = int(place["nvcc"] or place["gcc"])
    number = _line_in_entry(sources[place["file"]].split("\n"), compiled_line - 1, entry)
    where = f"{FILE_NAME}, line {number}" if number else f"{place['file']}, line {compiled_line}"
    return f"{where}:{line[place.end() :]}", number


def _line_in_entry(compiled: Sequence[str], index: int, entry: Sequence[str]) -> int | None:
    """The line and its neighbours vote, since the same text may stand twice, or be built by an f-string."""
    written = [_bare(line) for line in entry]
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
