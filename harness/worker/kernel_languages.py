"""The languages with a compiler of their own, and Gluon: what each needs in a worker, and its kernels."""

import functools
import os
import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import NoReturn

from harness.core.languages import COMPILERS, LANGUAGES, Language
from harness.patches import launchers
from harness.patches.patching import NeedsGpu, after_import

KERNEL_PREFIXES = tuple(it.kernel_prefix for it in COMPILERS.values() if it.kernel_prefix)
gluon_functions: set[str] = set()


def prepare(cache: Path, *, on_gpu: bool) -> None:
    """`cache` is the entry's own."""
    # Each would otherwise keep its kernels under the worker's home, which is new on every run.
    os.environ.update(
        {name: str(cache / name.lower()) for it in COMPILERS.values() for name in it.cache_variables}
    )
    note_gluon = functools.partial(launchers.note_gluon_functions, gluon_functions.add, on_gpu=on_gpu)
    after_import("triton.experimental.gluon", note_gluon)
    if not on_gpu:
        refuse_what_cannot_compile()


def refuse_what_cannot_compile() -> None:
    """After the import, so that a library that is missing is reported as that."""
    for name, compiler in COMPILERS.items():
        reason = f"the entry uses {LANGUAGES[name].label}, which is compiled and run only on a GPU"
        after_import(compiler.module, functools.partial(_refuse, reason))


def language_of(kernel: str, functions: Collection[str]) -> Language | None:
    """Each compiler names a kernel after its Python function, which must be among the entry's."""
    for name, it in COMPILERS.items():
        patterns = (it.kernel_prefix + function + it.kernel_suffix for function in functions)
        # Without a prefix, a kernel of any other language could have such a name.
        if (it.kernel_prefix or it.module in sys.modules) and any(re.fullmatch(p, kernel) for p in patterns):
            return name
    return None


def _refuse(reason: str) -> NoReturn:
    raise NeedsGpu(reason)
