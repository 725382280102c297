"""What all quick builds share, made once for each torch and compiler.

That is the compiled runtime, and a survey of the names that torch's real headers bring with them. The survey
tells which standard headers an entry gets only through torch's, and which of its own names would clash.
"""

import functools
import hashlib
import json
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness.builds import torch_extensions
from harness.builds.extension import NO_CMAKE, Extension, scratch_folder, toolchain
from harness.builds.quick.declared import SCOPES, Declared, declared_in, files_in, words_in
from harness.core.codec import decode, to_json
from harness.host.atomic_file import write_atomically
from harness.host.toolkit import find_cuda_home

PACKAGE = Path(__file__).parent
STAND_IN_HEADERS = PACKAGE / "include"
GENERATED_HEADERS = ("generated_includes.h", "generated_methods.h", "generated_operators.h")
HALF_HEADERS = ("c10/util/Half.h", "c10/util/BFloat16.h")
# Added only for an entry that uses one of their names. A name goes to the first header that declares it.
_OPTIONAL_HEADERS = (
    *("math.h", "cfloat", "climits", "cassert", "cstdio", "stdlib.h", "cstring", "ctime", "cctype", "cerrno"),
    *("limits", "algorithm", "numeric", "tuple", "array", "vector", "string_view", "string", "stdexcept"),
    *("functional", "map", "memory", "iostream", "sstream"),
    *("cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h", *HALF_HEADERS),
)
_PROBES = {
    ".cpp": ("torch/extension.h",),
    ".cu": ("torch/extension.h", "cuda.h", "cuda_runtime.h", "c10/cuda/CUDAGuard.h"),
}
_MARK = "kh_quick_end_of_types"


@dataclass(frozen=True)
class Survey:
    """The names that the real and the stand-in headers declare, in one language: C++ or CUDA."""

    real: Declared
    stand_in: Declared
    optional: dict[str, Declared]
    """What each optional header adds to the stand-in. torch/types.h includes them all."""
    repeats: set[str]
    """torch's headers that torch/types.h has already included."""


@dataclass(frozen=True)
class Kit:
    folder: Path
    standards: list[str]
    """The -std flags that torch's headers are known to work under."""
    surveys: dict[str, Survey]

    @property
    def runtime(self) -> Path:
        return self.folder / "runtime.o"

    @functools.cached_property
    def real_words(self) -> set[str]:
        return set((self.folder / "words.txt").read_text("utf-8").split())


def kit_in(caches: Sequence[Path]) -> Kit:
    """Takes the kit from the first cache that has it. If none does, it is made in the last."""
    folders = [cache / f"quick-build-{_kit_key()}" for cache in caches]
    folder = next((it for it in folders if (it / "survey.json").exists()), None)
    return _read(folder or _make(folders[-1]))


@functools.cache
def code_hash() -> str:
    files = sorted(path for path in PACKAGE.rglob("*") if path.suffix in (".h", ".cpp", ".py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _kit_key() -> str:
    facts = code_hash(), toolchain(with_cuda=bool(find_cuda_home()))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


@functools.cache
def _read(folder: Path) -> Kit:
    stored = json.loads((folder / "survey.json").read_bytes())
    return Kit(folder, stored["standards"], decode(dict[str, Survey], stored["surveys"]))


def _make(folder: Path) -> Path:
    print("Preparing the quick build, which is done once.")
    probes = _Probes()
    with ThreadPoolExecutor(8) as pool:
        runtime = pool.submit(probes.compile_runtime)
        real = dict(zip(probes.commands, pool.map(probes.real, probes.commands), strict=True))
        surveys = {suffix: probes.survey(suffix, text, pool) for suffix, text in real.items()}
        write_atomically(folder / "runtime.o", runtime.result())
    words = words_in(re.sub(r"\n# .*", "", "".join(real.values())))
    write_atomically(folder / "words.txt", "\n".join(words))
    standards = re.findall(r"-std=\S+", probes.commands[".cpp"].line)
    if "__cplusplus < 201703L" in (torch_extensions.include_roots()[0] / "ATen/ATen.h").read_text("utf-8"):
        standards.append("-std=c++17")
    # Written last, as it marks the kit as complete.
    write_atomically(folder / "survey.json", to_json({"standards": standards, "surveys": surveys}))
    shutil.rmtree(probes.folder)
    return folder


class _Probes:
    """Small sources, run through the preprocessor with the flags of a real build."""

    def __init__(self) -> None:
        self.folder = scratch_folder()
        suffixes = list(_PROBES) if find_cuda_home() else [".cpp"]
        for name in GENERATED_HEADERS:
            write_atomically(self.folder / "kh_quick" / name, "")
        self._stand_in = f"-I{STAND_IN_HEADERS}", f"-I{self.folder}"
        sources = tuple(self.folder / f"probe{suffix}" for suffix in suffixes)
        extension = Extension("probe", sources, (), ("-arch=sm_80", NO_CMAKE), with_cuda=".cu" in suffixes)
        self.commands = dict(zip(suffixes, torch_extensions.compile_commands(extension), strict=True))
        self._names_in = functools.cache(
            lambda suffix, header: declared_in(self._preprocess(suffix, _including(header)))
        )

    def compile_runtime(self) -> bytes:
        flags = *self._stand_in, "-O1", "-fvisibility=hidden"
        return self.commands[".cpp"].compile(PACKAGE / "runtime.cpp", flags)

    def real(self, suffix: str) -> str:
        return self._preprocess(
            suffix, f"{_including('torch/types.h')}{_MARK};\n{_including(*_PROBES[suffix])}"
        )

    def survey(self, suffix: str, real: str, pool: ThreadPoolExecutor) -> Survey:
        files = files_in(real.partition(_MARK)[0])
        headers = [it for it in _OPTIONAL_HEADERS if any(file.endswith(f"/{it}") for file in files)]
        # A standard header declares the same for both compilers, and nvcc is the slower.
        suffixes = [suffix if it.startswith(("cuda", "c10")) else ".cpp" for it in headers]
        optional = pool.map(self._names_in, suffixes, headers)
        stand_in = declared_in(self._preprocess(suffix, _including(*_PROBES[suffix]), self._stand_in))
        # The real Half.h is used, so the headers that it needs must stay real too.
        files -= files_in(self._preprocess(suffix, _including(*HALF_HEADERS)))
        roots = [f"{root}/" for root in torch_extensions.include_roots()]
        return Survey(
            real=declared_in(real),
            stand_in=stand_in,
            optional={it: _without(names, stand_in) for it, names in zip(headers, optional, strict=True)},
            repeats={file.removeprefix(root) for file in files for root in roots if file.startswith(root)},
        )

    def _preprocess(self, suffix: str, text: str, flags: Sequence[str] = ()) -> str:
        source = self.folder / f"{hashlib.sha256(repr((text, flags)).encode()).hexdigest()[:16]}{suffix}"
        source.write_text(text, "utf-8")
        return self.commands[suffix].preprocess(source, flags)


def _including(*headers: str) -> str:
    return "".join(f"#include <{header}>\n" for header in headers)


def _without(names: Declared, others: Declared) -> Declared:
    return {scope: names[scope] - others[scope] for scope in SCOPES}
