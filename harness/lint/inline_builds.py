"""The `load_inline` and `load` calls of an entry that can be read without running it."""

import ast
import posixpath
from dataclasses import dataclass
from typing import Any

from harness.lint.cpp_sources import files_loaded_by
from harness.lint.program import Program

_POSITIONAL = {
    "torch.utils.cpp_extension.load_inline": ("name", "cpp_sources", "cuda_sources"),
    "torch.utils.cpp_extension.load": ("name", "sources"),
}
_WITHOUT_EFFECT = ("verbose", "keep_intermediates", "use_pch")
_INCLUDES = "extra_include_paths"
_ARCHITECTURES = "TORCH_CUDA_ARCH_LIST"


@dataclass(frozen=True)
class InlineBuilds:
    calls: tuple[dict[str, Any], ...]
    """Each call's arguments, by name."""
    architectures: str | None
    """What the entry sets TORCH_CUDA_ARCH_LIST to."""


def inline_builds(program: Program) -> InlineBuilds:
    """A wrong reading costs only time: a build is filed by what was built, so the entry would not find it."""
    calls = []
    for call, name in program.calls:
        if name in _POSITIONAL and call in program.maybe_reached and len(call.args) <= len(_POSITIONAL[name]):
            nodes = dict(zip(_POSITIONAL[name], call.args, strict=False)) | {
                it.arg or "": it.value for it in call.keywords
            }
            given = {
                key: program.values.of(node) for key, node in nodes.items() if key not in _WITHOUT_EFFECT
            }
            if "sources" in given and not _is_plain(given["sources"]):
                given["sources"] = files_loaded_by(program, call)
            if isinstance(folders := nodes.get(_INCLUDES), ast.List) and not _is_plain(given[_INCLUDES]):
                given[_INCLUDES] = [_own_folder(program, it) for it in folders.elts]
            if (
                all(map(_is_plain, given.values()))
                and not _needs_files(program, given)
                and given not in calls
            ):
                calls.append(given)
    settings = (
        program.values.text(statement.value)
        for statement in program.nodes(ast.Assign)
        if isinstance(target := statement.targets[0], ast.Subscript)
        and program.values.name(target.value) == "os.environ"
        and program.values.text(target.slice) == _ARCHITECTURES
    )
    return InlineBuilds(tuple(calls), next(settings, None))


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
