"""Passing the code that Helion generates between an entry's workers, through the entry's own cache.

Helion spends nine tenths of a shape's compile time on tracing it in Python, and keeps none of that on disk.
"""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import types
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import helion
import torch
import triton
from helion.runtime.kernel import Kernel
from torch._inductor.codecache import PyCodeCache

from harness.host.atomic_file import write_atomically
from harness.patches.patching import wrap

_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device)
_RUNS = "_harness_runs"
_leaving = False


class _Opaque(Exception):
    """The code depends on a value that cannot be compared with another worker's."""


def take_from_others(warn: Callable[[str, str], None], *, strict_configs: bool) -> None:
    """Has each kernel use the code that another worker left for the same call, if it is there in time."""

    def taken(kernel: Any, args: tuple[Any, ...]) -> Any:
        with contextlib.suppress(_Opaque, OSError):
            file = _file_for(kernel, args, strict_configs)
            found = json.loads(file.read_text("utf-8"))
            # An entry that makes a new kernel on every call must pay for that, as it would on its own.
            file.unlink()
            for rule, message in found["warnings"]:
                warn(rule, message)
            return getattr(PyCodeCache.load(found["code"]), kernel.name)
        return None

    def call_without_tracing(call: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return call(kernel, *args, **kwargs)
        args = kernel.normalize_args(*args, **kwargs) if kwargs else args
        runs, signature = vars(kernel).setdefault(_RUNS, {}), _signature(args)
        if signature not in runs:
            runs[signature] = taken(kernel, args) if signature and not _leaving else None
        return run(*args) if (run := runs[signature]) else call(kernel, *args)

    def bind_and_keep(bind: Any, kernel: Any, args: Any) -> Any:
        """An entry that binds a kernel itself may change its config, so this call is left to Helion."""
        if not torch.compiler.is_compiling():
            vars(kernel).setdefault(_RUNS, {})[_signature(args)] = None
        return bind(kernel, args)

    wrap(Kernel, __call__=call_without_tracing, bind=bind_and_keep)


def leave_for_others(warnings: Collection[tuple[str, str]], *, strict_configs: bool) -> None:
    """Stores each kernel's code. This worker then takes none itself: it is meant for the judged worker."""
    global _leaving
    left, _leaving = set(), True

    def call_and_leave(call: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        args = kernel.normalize_args(*args, **kwargs) if kwargs else args
        result = call(kernel, *args)
        bound = kernel.bind(args)
        # In Helion's reference mode, no code is generated.
        if (signature := _signature(args)) and bound._run and (bound, signature) not in left:
            left.add((bound, signature))
            code = Path(bound._run.__code__.co_filename).read_text("utf-8")
            with contextlib.suppress(_Opaque):
                text = json.dumps({"code": code, "warnings": list(warnings)})
                write_atomically(_file_for(kernel, args, strict_configs), text)
        return result

    wrap(Kernel, __call__=call_and_leave)


def _signature(args: Any) -> tuple[Any, ...] | None:
    """All that Helion can tell of the arguments, or None for a call that is left to Helion alone."""
    parts: list[Any] = []
    first_with_storage: dict[int, int] = {}
    for position, arg in enumerate(args):
        if type(arg) in (torch.Tensor, torch.nn.Parameter) and arg.layout == torch.strided:
            alias = first_with_storage.setdefault(arg.untyped_storage().data_ptr(), position)
            place = (arg.device, arg.data_ptr() % 16, arg.storage_offset(), alias, arg is args[alias])
            parts.append((arg.dtype, arg.shape, arg.stride(), place))
        elif isinstance(value := arg.value if isinstance(arg, helion.language.constexpr) else arg, _PLAIN):
            parts.append((type(arg), type(value), value))
        else:
            return None
    return tuple(parts)


def _file_for(kernel: Any, args: tuple[Any, ...], strict_configs: bool) -> Path:
    # Otherwise one trace serves many shapes, and depends on which of them came first.
    if not kernel.settings.static_shapes or kernel._key_fn:
        raise _Opaque
    machine = torch.cuda.get_device_name() if torch.cuda.is_initialized() else "cpu"
    versions = torch.__version__, triton.__version__, importlib.metadata.version("helion")
    facts = (
        (machine, versions, strict_configs),
        (torch.get_default_dtype(), torch.is_autocast_enabled(), torch.is_grad_enabled()),
        [config.config for config in kernel.configs],
        {name: value for name, value in kernel.settings.to_dict().items() if _shapes_the_code(name)},
        _signature(args),
        list(_described(kernel.fn, set())),
    )
    name = hashlib.sha256(repr(facts).encode()).hexdigest()
    return Path(os.environ["HELION_CACHE_DIR"], "generated", f"{name}.json")


def _shapes_the_code(setting: str) -> bool:
    """The search's settings include a seed that is new in each process."""
    return setting == "autotune_effort" or not setting.startswith("autotune")


def _described(value: Any, seen: set[int]) -> Iterator[object]:
    """A function of the entry's, with the present value of every global that it can reach."""
    if isinstance(value, _PLAIN):
        yield value
    elif isinstance(value, tuple | list):
        yield type(value), [list(_described(item, seen)) for item in value]
    elif isinstance(value, types.FunctionType) and _is_entrys(value.__code__.co_filename):
        yield value.__module__, value.__qualname__, value.__code__.co_firstlineno
        if id(value) not in seen:
            seen.add(id(value))
            names = sorted(value.__globals__.keys() & _names_in(value.__code__))
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            constants = [str(annotation) for annotation in value.__annotations__.values()]
            yield from _described([names, constants, cells, value.__defaults__, value.__kwdefaults__], seen)
            yield from _described([value.__globals__[name] for name in names], seen)
    elif isinstance(value, types.FunctionType) and value.__module__.startswith(
        ("helion.", "torch.", "triton.")
    ):
        yield value.__module__, value.__qualname__
    elif isinstance(value, types.ModuleType) and not _is_entrys(getattr(value, "__file__", None) or ""):
        yield value.__name__
    else:
        raise _Opaque


def _is_entrys(file: str) -> bool:
    return os.path.dirname(file) == os.getcwd()


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)
