"""Turning a compiler's log into an error whose line numbers refer to the entry's own files."""

import os
import re
from collections.abc import Mapping

from harness.builds.extension import SCRATCH_PREFIX
from harness.core.source_lines import Place, file_at, place_of_text
from harness.host.toolkit import CannotBuildHere
from harness.runtime.places import name_of, own_files, own_texts
from harness.sandbox import scratch

# nvcc and NVRTC write `file(12):`, and gcc `file:12:5:`.
_PLACE = re.compile(
    r"(?P<folder>/[^:(\n]*/)?(?P<file>[^\s/:(][^/:(\n]*)(?:\((?P<nvcc>\d+)\)|:(?P<gcc>\d+)(?::\d+)?):"
)
_NINJA_CHATTER = re.compile(
    r"\[\d+/\d+\] |FAILED: |ptxas info |\s+\d+ bytes stack|ninja: |.*-DTORCH_EXTENSION_NAME="
)
_ERROR = re.compile(
    r"\b(?:error|fatal)\b[^:\n]{0,12}:|undefined reference|multiple definition|cannot find -l", re.IGNORECASE
)
_CUDA_LIBRARY = r"(?:cublas|cusparse|cusolver|curand|cufft|cudnn|nvrtc)\w*"
_MISSING_LIBRARY = re.compile(
    rf"\b(?P<header>Python\.h|{_CUDA_LIBRARY}\.h): No such file|cannot find -l(?P<library>{_CUDA_LIBRARY})"
    r"|\b(?P<cutlass>(?:cutlass|cute)/[\w/]+\.h(?:pp)?): No such file|unsupported GNU version"
)


class BuildError(RuntimeError):
    """A compiler refused the entry's C++."""


class CompilerFailed(Exception):
    """Its text is the compilers' log, as it came."""


def build_failure(log: str, sources: Mapping[str, str]) -> Exception:
    """`sources` holds the text of each compiled file, by its name. The first error leads the message."""
    if (missing := _MISSING_LIBRARY.search(log)) and (reason := _what_is_missing(missing)):
        return CannotBuildHere(reason)
    lines = [
        _relocated(line, sources)
        for line in log.splitlines()
        if line.strip() and not _NINJA_CHATTER.match(line)
    ]
    headline = next(filter(_ERROR.search, lines), "the build failed")
    return BuildError("\n".join(lines if lines[:1] == [headline] else [headline, *lines]))


def _what_is_missing(found: re.Match[str]) -> str | None:
    if found["cutlass"]:
        # With CUTLASS in place, the header's name is the entry's mistake.
        return (
            None
            if os.environ.get("CUTLASS_DIR")
            else "the build needs CUTLASS's headers. Set CUTLASS_DIR to a clone of it"
        )
    if needed := found["header"] or found["library"]:
        remedy = "Install the full CUDA toolkit and Python's headers"
        return f"the build needs {needed}, which is not installed. {remedy}"
    return "this nvcc does not support this gcc. Set CC and CXX to an older one"


def first_error(log: str) -> str:
    errors = (line for line in log.splitlines() if _ERROR.search(line) and not _NINJA_CHATTER.match(line))
    return re.sub(r"/\S*/", "", next(errors, "the build failed"))[:300]


def _relocated(line: str, sources: Mapping[str, str]) -> str:
    if not (found := _PLACE.match(line)):
        return line
    compiled_line, rest = int(found["nvcc"] or found["gcc"]), line[found.end() :]
    if file := _own_file(os.path.normpath((found["folder"] or "") + found["file"])):
        return f"{Place(file, compiled_line)}:{rest}"
    if found["file"] not in sources:
        return line
    place = place_of_text(own_texts(), sources[found["file"]], compiled_line)
    return f"{place or Place(found['file'], compiled_line)}:{rest}"


def _own_file(path: str) -> str | None:
    if SCRATCH_PREFIX in path or not (os.sep + scratch.PREFIX in path or name_of(path)):
        return None
    return file_at(own_files().values(), path)
