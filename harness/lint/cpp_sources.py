"""The C++ and CUDA builds of an entry: what they compile, with which arguments, and whether they must run."""

import ast
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from harness.lint.parsing import Function, children, reachable, strings_in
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
_POSITIONAL = {_LOAD_INLINE: ("name", "cpp_sources", "cuda_sources"), _LOAD: ("name", "sources")}
_WITHOUT_EFFECT = ("verbose", "keep_intermediates", "use_pch")
_INCLUDES = "extra_include_paths"
_ARCHITECTURES = "TORCH_CUDA_ARCH_LIST"
_Simple = ast.Expr | ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return | ast.Import | ast.ImportFrom
_Conditional = ast.IfExp | ast.BoolOp | ast.Lambda | ast.comprehension


@dataclass(frozen=True)
class InlineBuilds:
    calls: tuple[dict[str, Any], ...]
    """Each call's arguments, by name."""
    architectures: str | None
    """What the entry sets TORCH_CUDA_ARCH_LIST to."""


def builds_cuda(program: Program, call: ast.Call, name: str) -> bool:
    if name == _LOAD_INLINE:
        sources = argument(call, 2, "cuda_sources")
        return sources is not None and program.values.truth(sources) is not False
    if name == _LOAD:
        return any(file.endswith(".cu") for file in _files_loaded_by(program, call))
    return within(name, *_CUDA_BUILDERS)


def _files_loaded_by(program: Program, load: ast.Call) -> list[str]:
    sources = argument(load, 1, "sources")
    return program.files_named(program.path_parts(sources)) if sources else []


def compiled_files(program: Program) -> set[str]:
    """The entry's files that are passed to a build that certainly runs, and the files that those include."""
    builds = [call for call, name in program.calls if name in _POSITIONAL and call in program.reached]
    parts = list(program.dependencies(builds)) if program.other_texts else []
    named = program.files_named(parts)
    texts = [*strings_in(parts), *(program.other_texts[file] for file in named)]
    return {*named, *included_by(texts, program.other_texts)}


def included_by(texts: Iterable[str], files: Mapping[str, str]) -> set[str]:
    """The files that the texts include, directly or not. Only the last part of a path is compared."""

    def includes(text: str) -> list[str]:
        names = set(map(posixpath.basename, _INCLUDE.findall(text)))
        return [file for file in files if posixpath.basename(file) in names] if names else []

    direct = {file for text in texts for file in includes(text)}
    return set(reachable(direct, lambda file: includes(files[file])))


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
    traced = set(program.dependencies(sources))
    for node in program.nodes(ast.Constant):
        if isinstance(node.value, str) and not isinstance(program.scopes.parent[node], ast.Expr):
            yield node, node.value, node in traced


def without_comments(code: str) -> str:
    """Blanks out C++ comments and string literals. Line breaks are kept, so line numbers still hold."""
    return _COMMENT_OR_LITERAL.sub(lambda match: " " + "\n" * match[0].count("\n"), code)


def inline_builds(program: Program) -> InlineBuilds:
    """The `load_inline` and `load` calls whose arguments can be read without running the entry.

    They are built ahead of time. A misread call only wastes time: builds are cached by their arguments, so
    the entry would not find that one.
    """
    calls = []
    for call, name in program.calls:
        if name in _POSITIONAL and call in program.maybe_reached:
            given = _constant_arguments(program, call, _POSITIONAL[name])
            if given is not None and not _needs_files(program, given) and given not in calls:
                calls.append(given)
    settings = (
        program.values.text(statement.value)
        for statement in program.nodes(ast.Assign)
        if isinstance(target := statement.targets[0], ast.Subscript)
        and program.values.name(target.value) == "os.environ"
        and program.values.text(target.slice) == _ARCHITECTURES
    )
    return InlineBuilds(tuple(calls), next(settings, None))


def _constant_arguments(
    program: Program, call: ast.Call, positional: tuple[str, ...]
) -> dict[str, Any] | None:
    if len(call.args) > len(positional):
        return None
    nodes = dict(zip(positional, call.args, strict=False)) | {it.arg or "": it.value for it in call.keywords}
    given = {key: program.values.of(node) for key, node in nodes.items() if key not in _WITHOUT_EFFECT}
    if "sources" in given and not _is_plain(given["sources"]):
        given["sources"] = _files_loaded_by(program, call)
    if isinstance(folders := nodes.get(_INCLUDES), ast.List) and not _is_plain(given[_INCLUDES]):
        given[_INCLUDES] = [_own_folder(program, it) for it in folders.elts]
    return given if all(map(_is_plain, given.values())) else None


def _own_folder(program: Program, path: ast.expr) -> str | None:
    """The entry's folder that an expression such as `str(HERE / "include")` stands for."""
    parts = program.path_parts(path)
    if not (start := next((it for it in parts if isinstance(it, ast.Name) and it.id == "__file__"), None)):
        return program.values.text(path)
    strings = sorted(
        (it for it in parts if isinstance(it, ast.Constant)), key=lambda it: (it.lineno, it.col_offset)
    )
    folder = posixpath.join(posixpath.dirname(program.file_of(start)), *(str(it.value) for it in strings))
    return (folder or ".") if any(file.startswith(folder) for file in program.other_texts) else None


def _is_plain(value: object) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, str) for item in value)
    return value is None or isinstance(value, str | bool)


def _needs_files(program: Program, given: dict[str, Any]) -> bool:
    """The entry may write sources or headers before it builds, and they would not be there yet."""
    if "sources" in given:
        sources = given["sources"] if isinstance(given["sources"], list) else [given["sources"]]
        return not (sources and all(source in program.other_texts for source in sources))
    return bool(given.get("build_directory") or (given.get(_INCLUDES) and not program.other_texts))


def sure_cuda_build(program: Program) -> ast.Call | None:
    """A CUDA build that runs on every path through the entry, which therefore cannot work without a GPU."""
    builds = {call for call, name in program.calls if builds_cuda(program, call, name)}
    if not builds:
        return None
    starts = [program.scopes.main.node]
    if len(program.entry_points) == 1 and isinstance(entry := program.entry_points[0].value, ast.stmt):
        starts.append(entry)
    always_run = reachable(starts, lambda node: _run_by(program, node))
    return next((node for node in always_run if isinstance(node, ast.Call) and node in builds), None)


def _run_by(program: Program, node: ast.AST) -> Iterator[ast.AST]:
    """The code that runs whenever this node does."""
    if isinstance(node, ast.Call) and isinstance(callee := program.values.of(node.func), Function):
        yield callee
    for name in program.scopes.imported.get(node, ()):
        yield from (program.scopes.files[file].node for file in program.scopes.modules.run_by(name))
    if isinstance(node, ast.ClassDef):
        yield from (part for part in node.body if getattr(part, "name", "") in ("__init__", "forward"))
    elif isinstance(node, ast.Module | Function | ast.With | ast.If):
        yield from _unconditional(program, node.body)
    elif not isinstance(node, _Conditional):
        yield from children(node)


def _unconditional(program: Program, block: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in block:
        if statement not in program.reached or isinstance(statement, Function | ast.ClassDef):
            continue
        if isinstance(statement, _Simple | ast.With) or _is_first_use(statement):
            yield statement
        if any(isinstance(node, ast.Return) for node in ast.walk(statement)):
            return


def _is_first_use(statement: ast.stmt) -> bool:
    """Recognises a build on first use, as in `if module is None: module = load_inline(...)`."""
    match statement:
        case ast.If(ast.Compare(ast.Name(), [ast.Is()], [ast.Constant(None)])):
            return True
    return False
