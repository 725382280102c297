"""Telling a library that this machine lacks, which is no fault of the entry, from a wrong import."""

import difflib
import re
import sys

# A module with a name like these was left behind, or is a problem's hidden file.
_HELPER_FILE = re.compile(
    r"(my|custom|fused)_\w+|\w+_(utils?|helpers?|cuda|ext|extension)|utils?|helpers?|common|config|src|main"
    r"|kernel|models?|solution|reference|inputs|task|problem|eval"
)
_ALWAYS_INSTALLED = ("torch", "triton", "helion", "numpy")
# By the name that is imported: libraries whose package is called something else, or that are languages.
_PACKAGES = {
    "tilelang": "tilelang",
    "cutlass": "nvidia-cutlass-dsl",
    "cutlass.cute": "nvidia-cutlass-dsl",
    "cuda": "cuda-bindings",
    "cuda.bindings": "cuda-bindings",
    "cuda.tile": "cuda-tile",
    "cudnn": "nvidia-cudnn-frontend",
    "tvm_ffi": "apache-tvm-ffi",
}


def missing_library(error: BaseException) -> str | None:
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    if name in _PACKAGES:
        return name
    # A dotted name is missing from a package that was found.
    if not name or "." in name or name in sys.stdlib_module_names or _HELPER_FILE.fullmatch(name):
        return None
    return None if name not in _ALWAYS_INSTALLED and _is_misspelt(name) else name


def why_unsupported(library: str) -> str:
    remedy = f". Install it: pip install {_PACKAGES[library]}" if library in _PACKAGES else ""
    return f"the entry needs the Python package {library}, which is not installed{remedy}"


def _is_misspelt(name: str) -> bool:
    """Real packages often lengthen a well-known name, as torchao does, so the lengths must be close."""
    of_like_length = [known for known in _ALWAYS_INSTALLED if abs(len(known) - len(name)) <= 1]
    return bool(difflib.get_close_matches(name.lower(), of_like_length, cutoff=0.8))
