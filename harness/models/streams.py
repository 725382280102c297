"""Finding the CUDA in an entry that ignores the current stream. The wrapper must then use the default one."""

import ast
import re
from collections.abc import Iterator

from harness.core.entry import Entry
from harness.core.text import printable

_STREAM = "at::cuda::getCurrentCUDAStream()"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_BRACKETS = re.compile(r"\([^()]*\)|\{[^{}]*\}|<[\w\s:,]*>")
_DEFAULT = r"(0|NULL|nullptr|cudaStream(Default|Legacy|PerThread))"
_CALLS = {
    r"\bcudaMem(cpy|set)(2D|ToSymbol|FromSymbol)?\s*\(": f"Use its Async form, on {_STREAM}",
    r"\bgetDefaultCUDAStream\b": f"Use {_STREAM}",
    rf"\bcudaStream_t\s+\w+\s*=\s*{_DEFAULT}\s*;": f"Set it to {_STREAM}",
}


def default_stream_uses(entry: Entry) -> list[str]:
    """Each such line, with what to write in its place."""
    found = []
    for file, text in entry.files.items():
        lines = text.split("\n")
        for first_line, source in _cpp_in(file, text):
            code = _COMMENT.sub(lambda it: "\n" * it[0].count("\n"), source)
            for start, remedy in sorted(_faults(code)):
                line = first_line + code.count("\n", 0, start)
                place = f"{file}, line {line}" if entry.is_folder else f"Line {line}"
                found.append(printable(f"{place}: {lines[line - 1].strip()[:200]}\n  {remedy}."))
    return list(dict.fromkeys(found))


def _cpp_in(file: str, text: str) -> Iterator[tuple[int, str]]:
    if file.endswith((".cu", ".cuh", ".cpp", ".cc", ".h", ".hpp")):
        yield 1, text
    pending: list[ast.AST] = [ast.parse(text)] if file.endswith(".py") else []
    while pending:
        match pending.pop():
            case ast.Expr(ast.Constant()):
                pass
            case ast.JoinedStr() | ast.Constant(str()) as string:
                # As it is written, so that an escaped line break does not shift the line numbers.
                yield string.lineno, "\n".join(text.split("\n")[string.lineno - 1 : string.end_lineno])
            case node:
                pending += reversed(list(ast.iter_child_nodes(node)))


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
