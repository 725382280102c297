"""The C++ and CUDA that an entry compiles."""

import ast
import re
from collections.abc import Iterator

from harness.lint.program import Program, argument
from harness.lint.values import within

_LOAD_INLINE = "torch.utils.cpp_extension.load_inline"
_CUDA_BUILDERS = (
    *("torch.cuda._compile_kernel", "torch.cuda._utils._nvrtc_compile", "torch.cuda.jiterator"),
    *("cuda.bindings", "cuda.nvrtc", "cuda.cuda", "cuda.core", "cupy", "pycuda"),
)
_COMMENT_OR_LITERAL = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*+"?', re.DOTALL)


def builds_cuda(program: Program, call: ast.Call, name: str) -> bool:
    if name == _LOAD_INLINE:
        sources = argument(call, 2, "cuda_sources")
        return sources is not None and program.values.truth(sources) is not False
    return within(name, *_CUDA_BUILDERS)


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
