"""Telling the kernels that an entry brought from a library's, and switching the former off."""

import collections
import contextlib
import ctypes
import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from harness.core.languages import Language
from harness.patches import launchers
from harness.runtime.tracer import Launches
from harness.worker import kernel_languages, linkage

_QUALIFIED_NAME = re.compile(r"(?:\w+::)*\w+(?=[<(]|$)")
INDUCTOR_KERNEL = re.compile(r"triton_(poi|red|per|tem|for|spl|unk)_")
# The magic number of the fat binaries that nvcc embeds, and a library that an extension may call instead.
_SIGNS_OF_GPU_CODE = (bytes.fromhex("50ed55ba"), b"libcublas")
_C_LAUNCHERS = (
    *("cudaLaunchKernel", "__cudaLaunchKernel", "cudaLaunchKernelExC", "cudaLaunchCooperativeKernel"),
    *("cudaLaunchKernel_ptsz", "__cudaLaunchKernel_ptsz", "cuLaunchKernel", "cuLaunchKernelEx"),
)


def name_parts(kernel: str) -> list[str]:
    """`ours` and `scan`, for `void ours::scan<4>(float*)`."""
    found = _QUALIFIED_NAME.search(kernel.replace("(anonymous namespace)::", ""))
    return found[0].split("::") if found else [kernel]


class OwnKernels:
    def __init__(self, files: Mapping[str, str], folders: Collection[Path]) -> None:
        """`folders` are those that the entry can write to, and so the only ones that hold what it built."""
        source = "\n".join(files.values())
        self._source, self._folders = source, folders
        self._words = set(re.findall(r"\w+", source))
        self._functions = set(re.findall(r"\bdef\s+(\w+)", source))

    def among(
        self, names: Collection[str], triton_kernels: Collection[str], launches: Launches
    ) -> dict[str, Language]:
        binaries = functools.cache(self._binaries)
        languages = {
            name: self._triton_language(name)
            if name in triton_kernels
            else self._language(name, launches, binaries)
            for name in (*names, *triton_kernels)
        }
        return {name: language for name, language in languages.items() if language}

    def _triton_language(self, name: str) -> Language | None:
        # torch.compile numbers the entry's own kernels when it takes them over.
        if functions := self._functions & {name, re.sub(r"_\d+$", "", name)}:
            return "gluon" if functions & kernel_languages.gluon_functions else "triton"
        return "helion" if name.startswith("_helion_") else None

    def _language(
        self, name: str, launches: Launches, binaries: Callable[[], list[bytes]]
    ) -> Language | None:
        if name in launches.by_torch or name.startswith(("Memcpy", "Memset")):
            return None
        if name.startswith(kernel_languages.KERNEL_PREFIXES):
            return kernel_languages.language_of(name, self._functions)
        parts = name_parts(name)
        if "__global__" in self._source and self._words >= set(parts):
            return "cuda"
        if language := kernel_languages.language_of(name, self._functions):
            return language
        if "triton" in self._words and (language := self._triton_language(name)):
            return language
        mangled = "".join(f"{len(part)}{part}" for part in parts) if name != parts[0] else name
        if any(mangled.encode() in binary for binary in binaries()):
            return "cuda"
        # An extension can call cuBLAS, and a graph replays torch's kernels. Failing those, a compiler such
        # as CuPy's made the kernel for the entry.
        return None if binaries() or name in launches.by_graph or INDUCTOR_KERNEL.match(name) else "cuda"

    @contextlib.contextmanager
    def switched_off(self) -> Iterator[None]:
        """Makes their launches do nothing, except from a graph or through a launcher that we do not know."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(launchers.switched_off())
            # sched_yield ignores its arguments and returns 0, which is CUDA's code for success.
            nothing = linkage.address_of_function(ctypes.CDLL(None).sched_yield)
            regions = linkage.built_in(self._folders)
            stack.callback(linkage.redirect(regions, dict.fromkeys(_launcher_addresses(), nothing)))
            yield

    def _binaries(self) -> list[bytes]:
        """The entry's libraries that hold or call GPU code. That leaves out Triton's launchers."""
        # From memory, since a library's file may be gone: TileLang deletes each once it is loaded.
        contents: dict[str, bytes] = collections.defaultdict(bytes)
        for region in linkage.built_in(self._folders):
            if region.permissions.startswith("r"):
                contents[region.path] += ctypes.string_at(region.start, region.end - region.start)
        return [it for it in contents.values() if any(name in it for name in _SIGNS_OF_GPU_CODE)]


def _launcher_addresses() -> list[int]:
    paths = {it.path for it in linkage.library_regions() if re.search(r"/libcuda(rt)?[-.]", it.path)}
    functions = (getattr(ctypes.CDLL(path), name, None) for path in paths for name in _C_LAUNCHERS)
    return [linkage.address_of_function(function) for function in functions if function]
