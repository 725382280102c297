"""Finding the CUDA in an entry that ignores the current stream. The wrapper must then use the default one."""

import re
from collections.abc import Iterator

from harness.core.entry import Entry
from harness.core.text import printable

_STREAM = "at::cuda::getCurrentCUDAStream()"
_COMMENT = re.compile(r"(?m)^[ \t]*//.*")
_BRACKETS = re.compile(r"\([^()]*\)|\{[^{}]*\}|<[\w\s:,]*>")
_DEFAULT = r"(0|NULL|nullptr|cudaStream(Default|Legacy|PerThread))"
_CALLS = {
    r"\bcudaMem(cpy|set)(2D|ToSymbol|FromSymbol)?\s*\(": f"Use its Async form, on {_STREAM}",
    r"\bgetDefaultCUDAStream\b": f"Use {_STREAM}",
    rf"\bcudaStream_t\s+\w+\s*=\s*{_DEFAULT}\s*;": f"Set it to {_STREAM}",
}


def default_stream_uses(entry: Entry) -> list[str]:
    """Each such line, with what to write in its place. A false alarm costs only speed."""
    found = []
    for file, text in entry.files.items():
        lines, code = text.split("\n"), _COMMENT.sub("", text)
        for start, remedy in sorted(_faults(code)):
            line = 1 + code.count("\n", 0, start)
            place = f"{file}, line {line}" if entry.is_folder else f"Line {line}"
            found.append(printable(f"{place}: {lines[line - 1].strip()[:200]}\n  {remedy}."))
    return list(dict.fromkeys(found))


def _faults(code: str) -> Iterator[tuple[int, str]]:
    for launch in re.finditer(r"<<<([^;]*?)>>>(?!>)", code):
        flat, count = launch[1].replace("\\\n", ""), 1
        while count:
            flat, count = _BRACKETS.subn("#", flat)
        given = [it.strip() for it in flat.split(",")]
        if len(given) in (2, 3) or re.fullmatch(f"#?{_DEFAULT}", given[-1]):
            shared = "0" if len(given) == 2 else "shared_bytes"
            yield (
                launch.start(),
                f"Launch with <<<grid, block, {shared}, {_STREAM}>>>, from <ATen/cuda/CUDAContext.h>",
            )
    for pattern, remedy in _CALLS.items():
        yield from ((it.start(), remedy) for it in re.finditer(pattern, code))
    if "cublasSetStream" not in code:
        yield from (
            (it.start(), f"Call cublasSetStream with {_STREAM}") for it in re.finditer(r"cublasCreate", code)
        )
