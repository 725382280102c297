"""A solution file as an entry: its sources, its entry point and its calling convention.

A C++ solution gets a Python file that builds and calls it, as its original harness would.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

from harness.core import entry_files, limits
from harness.core.entry import MAIN_FILE, Convention, Entry, EntryPoint
from harness.core.errors import UsageError
from harness.core.text import decode_text, printable
from harness.formats.sol.json_files import checked, parsed, quoted

# JSON escapes make source text longer, so the file may be larger than the limit on sources.
_LARGEST_FILE_BYTES = 4 * limits.SOURCE_BYTES
_LOADER_FUNCTION = "run"
_COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")
# Linking a library needs its development files, which many machines lack, so each is linked only if called.
_CALLS = {"-lcuda": re.compile(r"\bcu[A-Z]\w+\s*\("), "-lcublas": re.compile(r"\bcublas[A-Z]\w+\s*\(")}
_INCLUDES_CUTLASS = re.compile(r'#\s*include\s*[<"](?:cutlass|cute)/')
_NAMES_ARCHITECTURE = re.compile("-gencode|-arch")
_CUTLASS = 'CUTLASS = os.environ.get("CUTLASS_DIR", "/usr/local/cutlass")\n'
_ON_B200 = """\
if torch.cuda.is_available() and torch.cuda.get_device_capability() == (10, 0):
    # Only this target has the card's tensor memory and its instructions.
    os.environ.update(TORCH_CUDA_ARCH_LIST="10.0a")
"""


@dataclass(frozen=True)
class Source:
    path: str
    content: str | None = None
    """If this is missing, the file is read from the solution's folder."""


@dataclass(frozen=True)
class CompileOptions:
    cflags: list[str] = field(default_factory=list)
    cuda_cflags: list[str] = field(default_factory=lambda: ["-O3", "--use_fast_math"])
    ld_flags: list[str] | None = None


@dataclass(frozen=True)
class Spec:
    entry_point: str
    language: str | None = None
    """FlashInfer-Bench's key. SOL-ExecBench has `languages`."""
    languages: list[str] = field(default_factory=list)
    target_hardware: list[str] = field(default_factory=list)
    destination_passing_style: bool = True
    binding: Literal["torch", "tvm-ffi"] | None = None
    compile_options: CompileOptions | None = None

    @property
    def is_flashinfer(self) -> bool:
        return self.language is not None and not self.languages


@dataclass(frozen=True)
class Solution:
    spec: Spec
    sources: list[Source]


def read_solution(path: str | Path) -> Entry:
    place = f"'{printable(str(path))}'"
    try:
        text = decode_text(_read(Path(path), _LARGEST_FILE_BYTES))
    except UnicodeError:
        raise UsageError(f"{place} is not UTF-8 text. Save it as UTF-8.") from None
    solution = checked(Solution, parsed(text, place, UsageError), place, UsageError)
    try:
        return _entry_of(solution, path)
    except UsageError as error:
        raise UsageError(f"The solution {place} cannot be an entry. {error}") from None


def _entry_of(solution: Solution, path: str | Path) -> Entry:
    spec, files = solution.spec, _files_of(solution.sources, Path(path).parent)
    file, _, function = spec.entry_point.rpartition("::")
    if not (file and function.isidentifier()):
        raise UsageError(f'Its entry_point is {quoted(spec.entry_point)}. Write it as "FILE::FUNCTION".')
    if (file := _tidy(file)) not in files:
        raise UsageError(f"Its entry point is in {quoted(file)}, which is not one of its sources.")
    if not file.endswith(".py"):
        files[MAIN_FILE] = _loader_for(spec, files, function)
        file, function = MAIN_FILE, _LOADER_FUNCTION
    convention: Convention = "destination" if spec.destination_passing_style else "arguments"
    return Entry.from_files(files, str(path), EntryPoint(function, convention, file))


def _files_of(sources: list[Source], folder: Path) -> dict[str, str | bytes]:
    names = [_tidy(source.path) for source in sources]
    # Check the names first, so that no path outside the solution's folder is ever opened.
    kept = entry_files.checked_names(names)
    files: dict[str, str | bytes] = {}
    for name, source in zip(names, sources, strict=True):
        if name in files:
            raise UsageError(f"It lists the source {quoted(name)} twice.")
        if name in kept:
            files[name] = source.content or _beside(folder, name, may_be_empty=source.content == "")
            entry_files.require_small({each: len(contents) for each, contents in files.items()})
    return files


def _beside(folder: Path, name: str, *, may_be_empty: bool) -> bytes:
    path = folder / name
    if os.path.realpath(path) != os.path.join(os.path.realpath(folder), name):
        raise UsageError(f"{quoted(name)} is reached through a link. Put a copy of the file in its place.")
    if os.path.isfile(path):
        return _read(path, limits.SOURCE_BYTES)
    if may_be_empty:
        return b""
    raise UsageError(f"The source {quoted(name)} has no content, and no such file lies beside the solution.")


def _tidy(name: str) -> str:
    """Drops a leading "./", but keeps any "..", which is refused."""
    return str(PurePosixPath(name))


def _read(path: Path, most_bytes: int) -> bytes:
    if len(contents := entry_files.read_file(path, most_bytes)) > most_bytes:
        raise UsageError(f"'{printable(str(path))}' is larger than the limit of {most_bytes >> 20} MiB.")
    return contents


def _loader_for(spec: Spec, files: dict[str, str | bytes], function: str) -> str:
    # SOL-ExecBench compiles only top-level files, so those in subfolders may be meant only for #include.
    sources = [name for name in files if name.endswith(_COMPILED) and (spec.is_flashinfer or "/" not in name)]
    if not sources:
        raise UsageError("Its entry point is not in a .py file, and it has no C++ or CUDA source to compile.")
    code = "\n".join(entry_files.text_of(name, contents) for name, contents in files.items())
    binding = spec.binding or ("tvm-ffi" if spec.is_flashinfer else "torch")
    build = _with_tvm_ffi(sources, code) if binding == "tvm-ffi" else _with_torch(spec, sources, code)
    return f"""\
# Written by kernel-harness, to build this solution's C++ as its specification says.
{build}
function = getattr(module, {function!a})


def {_LOADER_FUNCTION}(*arguments):
    return function(*arguments)
"""


def _with_torch(spec: Spec, sources: list[str], code: str) -> str:
    # SOL-ExecBench also leaves out the default flags when a solution has no compile options at all.
    options = spec.compile_options or CompileOptions(cuda_cflags=[])
    uses_cutlass = _INCLUDES_CUTLASS.search(code)
    includes = '".", f"{CUTLASS}/include", f"{CUTLASS}/tools/util/include"' if uses_cutlass else '"."'
    picks_target = "B200" in spec.target_hardware and not any(
        map(_NAMES_ARCHITECTURE.search, options.cuda_cflags)
    )
    return f"""\
import os

import torch
from torch.utils.cpp_extension import load

{_CUTLASS if uses_cutlass else ""}{_ON_B200 if picks_target else ""}module = load(
    name="benchmark_kernel",
    sources={sources!a},
    extra_cflags={options.cflags!a},
    extra_cuda_cflags={options.cuda_cflags!a},
    extra_ldflags={_libraries(code, "-lcuda") if options.ld_flags is None else options.ld_flags!a},
    extra_include_paths=[{includes}],
)"""


def _with_tvm_ffi(sources: list[str], code: str) -> str:
    return f"""\
import tvm_ffi
import tvm_ffi.cpp

library = tvm_ffi.cpp.build(
    name="solution",
    cpp_files={[name for name in sources if not name.endswith(".cu")]!a},
    cuda_files={[name for name in sources if name.endswith(".cu")]!a},
    extra_include_paths=["."],
    extra_ldflags={_libraries(code, "-lcuda", "-lcublas")!a},
    build_directory="tvm_ffi_build",
)
module = tvm_ffi.load_module(library)"""


def _libraries(code: str, *flags: str) -> list[str]:
    return [flag for flag in flags if _CALLS[flag].search(code)]
