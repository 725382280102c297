"""The `load_inline` calls of an entry that can be read without running it."""

import ast
from dataclasses import dataclass
from typing import Any

from harness.lint.program import Program

_LOAD_INLINE = "torch.utils.cpp_extension.load_inline"
_POSITIONAL = ("name", "cpp_sources", "cuda_sources")
_WITHOUT_EFFECT = ("verbose", "keep_intermediates", "use_pch")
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
        if name == _LOAD_INLINE and call in program.maybe_reached and len(call.args) <= len(_POSITIONAL):
            nodes = dict(zip(_POSITIONAL, call.args, strict=False)) | {
                it.arg or "": it.value for it in call.keywords
            }
            given = {
                key: program.values.of(node) for key, node in nodes.items() if key not in _WITHOUT_EFFECT
            }
            if all(map(_is_plain, given.values())) and not _needs_files(given) and given not in calls:
                calls.append(given)
    settings = (
        program.values.text(statement.value)
        for statement in program.nodes(ast.Assign)
        if isinstance(target := statement.targets[0], ast.Subscript)
        and program.values.name(target.value) == "os.environ"
        and program.values.text(target.slice) == _ARCHITECTURES
    )
    return InlineBuilds(tuple(calls), next(settings, None))


def _is_plain(value: object) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, str) for item in value)
    return value is None or isinstance(value, str | bool)


def _needs_files(given: dict[str, Any]) -> bool:
    """The entry may write headers before it builds, and they would not be there yet."""
    return any(given.get(key) for key in ("extra_include_paths", "build_directory"))
