"""Describing an exception in the entrant's terms."""

import bdb
import contextlib
import importlib.util
import os
import re
import traceback
from collections.abc import Iterator
from typing import NoReturn

import torch

from harness.core import limits
from harness.core.errors import Cause
from harness.core.languages import COMPILERS
from harness.core.messages import FailureKind, Raised
from harness.core.source_lines import place_behind_helion, place_of_text
from harness.core.text import printable
from harness.host.toolkit import CannotBuildHere
from harness.lint.c_signature import BadSignature
from harness.patches.patching import NeedsGpu
from harness.runtime.places import name_of, own_texts
from harness.runtime.shortage import cause_of
from harness.worker.entry import PACKAGE, NoEntryPoint, NoGradient

_COMPILER_ERRORS = {
    "SyntaxError",
    "CompilationError",
    "OutOfResources",
    "PTXASError",
    "BuildError",
    "InductorError",
}
_COMPILING_STEPS = {
    ("triton.runtime.jit", "_pack_args"),
    ("triton.runtime.jit", "_do_compile"),
    *(step for it in COMPILERS.values() for step in it.steps),
}
_OUR_LIMITS = (CannotBuildHere, NeedsGpu)
_NEEDS_GPU = re.compile(
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|CUDA_HOME environment|0 active drivers"
    r"|requires CUDA|libcuda\.so|libnvrtc|dummy base class|Cannot get CUDA generator"
)
# torch raises a plain error when the host is full, and when the GPU is full under the memory guard.
_NO_MEMORY = re.compile(r"can't allocate memory|CUDA error: out of memory")
_PTXAS_COMPLAINT = re.compile(r"^ptxas .*(?:error|fatal) +:.*", re.MULTILINE)
_NVCC_COMPLAINT = re.compile(r"\(\d+\): error: (.*)")
_REFUSED_BREAKPOINT = re.compile(
    r"built-in function breakpoint|\bbreakpoint'? is not defined|BreakpointInDevice"
)
AT_A_BREAKPOINT = "the entry has a breakpoint, and the judge has no terminal. Remove it, or use `kh debug`"
_SHOWN_FRAMES = 12
# Only these count as libraries. If any name did, an entry could get out of a verdict by inventing one.
# The keys are the names that are imported, and the values are the packages to install.
_LIBRARIES = {
    **{name: name for name in ("torch", "triton", "helion", "numpy", "scipy", "numba", "pycuda", "jax")},
    **{name: name for name in ("taichi", "einops", "transformers", "xformers", "bitsandbytes")},
    **{name: name for name in ("torchao", "torchvision", "torchaudio", "vllm", "deepspeed", "ninja")},
    **{name: name for name in ("setuptools", "pybind11", "packaging", "opt_einsum")},
    **{name: it.install_as for it in COMPILERS.values() for name in (it.module, it.module.partition(".")[0])},
    # These are not installed from PyPI under their own names.
    **dict.fromkeys(("aiter", "apex", "deep_gemm", "triton_kernels"), ""),
    "causal_conv1d": "causal-conv1d",
    "cuda": "cuda-bindings",
    "cuda.bindings": "cuda-bindings",
    "cuda.core": "cuda-core",
    "cuda.tile": "cuda-tile",
    "cudnn": "nvidia-cudnn-frontend",
    "cupy": "cupy",
    "fla": "fla-core",
    "flash_attn": "flash-attn",
    "flashinfer": "flashinfer-python",
    "liger_kernel": "liger-kernel",
    "mamba_ssm": "mamba-ssm",
    "nvmath": "nvmath-python",
    "quack": "quack-kernels",
    "sgl_kernel": "sgl-kernel",
    "transformer_engine": "transformer-engine",
    "tvm": "apache-tvm",
    "tvm_ffi": "apache-tvm-ffi",
    "warp": "warp-lang",
}


def describe_failure(error: BaseException, *, on_gpu: bool) -> Raised:
    names = tuple(kind.__name__ for kind in type(error).__mro__)
    text = _text_of(error).replace(os.getcwd() + os.sep, "")
    kind = _kind_of(error, text, on_gpu)
    if isinstance(error, NoEntryPoint | NoGradient | BadSignature):
        return Raised(kind, names, text, "")
    if isinstance(error, SystemExit):
        text = f"the entry called exit({error.code!r}) instead of returning"
    lines = [
        f'File "{file}", line {frame.lineno}, in {frame.name}\n    {frame.line}'
        for frame in traceback.extract_tb(error.__traceback__)
        if (file := name_of(frame.filename))
    ]
    full = printable(f"{names[0]}: {text}".strip(": "), limits.TEXT_CHARS)
    summary = f"{names[0]}: {_headline(error, text)}".strip(": ")
    if any(isinstance(it, bdb.BdbQuit) for it in _causes(error)):
        summary, full = AT_A_BREAKPOINT, ""
    elif _REFUSED_BREAKPOINT.search(summary):
        summary, full = (
            "a kernel with a breakpoint cannot compile. Remove it, or use `kh debug --device cpu`",
            "",
        )
    elif library := missing_library(error):
        remedy = f". Install it: pip install {_LIBRARIES[library]}" if _LIBRARIES[library] else ""
        summary = f"the entry needs the Python package {library}, which is not installed{remedy}"
        kind = "unsupported"
    elif kind == "unsupported":
        summary = text if isinstance(error, _OUR_LIMITS) else f"the entry needs a GPU ({summary})"
    shown = "\n".join([*lines[-_SHOWN_FRAMES:], full]).rstrip()
    # Python turns SIGINT into this exception.
    cause = Cause.KILLED if isinstance(error, KeyboardInterrupt) else cause_of(error)
    missing = str(error.name).removeprefix(f"{PACKAGE}.") if isinstance(error, ModuleNotFoundError) else None
    return Raised(kind, names, printable(summary)[:500], shown, cause, missing_module=missing)


def refuse_breakpoint(*args: object, **kwargs: object) -> NoReturn:
    """For sys.breakpointhook. With no terminal, pdb would raise this too, after writing to the log."""
    raise bdb.BdbQuit


def missing_library(error: BaseException) -> str | None:
    """Tells a library that this machine lacks, which is no fault of the entry, from a wrong import."""
    if not isinstance(error, ModuleNotFoundError) or error.name not in _LIBRARIES:
        return None
    # The entry can raise the error itself, with any name.
    with contextlib.suppress(ImportError, ValueError):
        if importlib.util.find_spec(error.name):
            return None
    return error.name


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _headline(error: BaseException, text: str) -> str:
    """Triton's compiler puts a source excerpt first, and the reason last or in the cause."""
    if any(kind.__name__ == "CompilationError" for kind in type(error).__mro__):
        *_, root = _causes(error)
        reason = (getattr(root, "error_message", None) or _text_of(root)).strip().partition("\n")[0]
        return _place_in_kernel(error) + reason
    if type(error).__name__ == "PTXASError" and (complaint := _PTXAS_COMPLAINT.search(text)):
        return complaint[0]
    # TileLang puts the whole of the CUDA that it generated before nvcc's words.
    if "tl_templates" in text and (complaint := _NVCC_COMPLAINT.search(text)):
        return f"nvcc refused the generated CUDA: {complaint[1]}"
    return text.strip().partition("\n")[0]


def _place_in_kernel(error: BaseException) -> str:
    """The entry's line in the innermost of its functions. Triton counts lines from a function's start."""
    for cause in reversed(list(_causes(error))):
        source, line = getattr(cause, "src", None), getattr(getattr(cause, "node", None), "lineno", None)
        if not (isinstance(source, str) and isinstance(line, int)):
            continue
        files = own_texts()
        if place := place_behind_helion(files, source.split("\n")[:line]) or place_of_text(
            files, source, line
        ):
            return f"{place}: "
    return ""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(16):
        if error is None:
            return
        yield error
        error = error.__cause__


def _kind_of(error: BaseException, text: str, on_gpu: bool) -> FailureKind:
    classes = [kind for cause in _causes(error) for kind in type(cause).__mro__]
    names = {kind.__name__ for kind in classes}
    if any(issubclass(kind, _OUR_LIMITS) for kind in classes) or (not on_gpu and _NEEDS_GPU.search(text)):
        return "unsupported"
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or _NO_MEMORY.search(text):
        return "memory"
    if isinstance(error, NoGradient):
        return "no-gradient"
    from_helion = any(kind.__module__ == "helion.exc" for kind in classes)
    if (
        from_helion
        or _came_of_compiling(error)
        or names & _COMPILER_ERRORS
        or isinstance(error, NoEntryPoint | BadSignature | ImportError)
    ):
        return "compile"
    return "runtime"


def _came_of_compiling(error: BaseException) -> bool:
    """A compiler refuses some kernels with a plain RuntimeError or AssertionError."""
    steps = {
        (frame.f_globals.get("__name__"), frame.f_code.co_name)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    }
    return not isinstance(error, OSError) and not steps.isdisjoint(_COMPILING_STEPS)
