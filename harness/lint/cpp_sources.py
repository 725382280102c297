"""The C++ and CUDA that an entry compiles."""

import ast
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping

from harness.lint.program import Program, argument
from harness.lint.values import within

_LOAD_INLINE = "torch.utils.cpp_extension.load_inline"
_LOAD = "torch.utils.cpp_extension.load"
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]{1,300})', re.MULTILINE)
_CUDA_BUILDERS = (
    *("torch.cuda._compile_kernel", "torch.cuda._utils._nvrtc_compile", "torch.cuda.jiterator"),
    *("cuda.bindings", "cuda.nvrtc", "cuda.cuda", "cuda.core", "cupy", "pycuda"),
)
_COMMENT_OR_LITERAL = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*+"?', re.DOTALL)


def builds_cuda(program: Program, call: ast.Call, name: str) -> bool:
    if name == _LOAD_INLINE:
        sources = argument(call, 2, "cuda_sources")
        return sources is not None and program.values.truth(sources) is not False
    if name == _LOAD:
        return any(file.endswith(".cu") for file in files_loaded_by(program, call))
    return within(name, *_CUDA_BUILDERS)


def files_loaded_by(program: Program, load: ast.Call) -> list[str]:
    sources = argument(load, 1, "sources")
    return program.files_named(program.path_parts(sources)) if sources else []


def compiled_files(program: Program) -> set[str]:
    """The entry's files that a build which surely runs is given, with all that those include."""
    builds = [
        call for call, name in program.calls if name in (_LOAD, _LOAD_INLINE) and call in program.reached
    ]
    parts = list(program.behind(builds, set())) if program.other_texts else []
    strings = (it.value for it in parts if isinstance(it, ast.Constant) and isinstance(it.value, str))
    named = program.files_named(parts)
    return {
        *named,
        *included_by([*strings, *map(program.other_texts.__getitem__, named)], program.other_texts),
    }


def included_by(texts: Iterable[str], files: Mapping[str, str]) -> set[str]:
    """The files that the texts include, directly or not. Only the last part of a path is compared."""
    found: set[str] = set()
    pending = list(texts)
    while pending:
        names = set(map(posixpath.basename, _INCLUDE.findall(pending.pop())))
        new = {file for file in files if posixpath.basename(file) in names} - found if names else set()
        found |= new
        pending += map(files.__getitem__, new)
    return found


def compiled_strings(program: Program) -> Iterator[tuple[ast.Constant, str, bool]]:
    """If the entry builds C++: each of its strings, and whether it feeds a `load_inline` that surely runs."""
    builds = [call for call, name in program.calls if within(name, "torch.utils.cpp_extension")]
    if not builds:
        return
    sources = [
        source
        for call in builds
        if call in program.reached and program.values.name(call.func) == _LOAD_INLINE
        for source in (argument(call, 1, "cpp_sources"), argument(call, 2, "cuda_sources"))
        if source
    ]
    traced = set(program.behind(sources, set()))
    for node in program.nodes(ast.Constant):
        if isinstance(node.value, str) and not isinstance(program.scopes.parent[node], ast.Expr):
            yield node, node.value, node in traced


def without_comments(code: str) -> str:
    """Blanks out C++ comments and string literals. Line breaks are kept, so line numbers still hold."""
    return _COMMENT_OR_LITERAL.sub(lambda match: " " + "\n" * match[0].count("\n"), code)
