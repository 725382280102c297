"""The one way in which a library is changed. Plain assignment would do nothing if it had renamed the target.

An `owner` is a module, a class or an object, or the name of one, as in "triton.runtime.jit:JITFunction".
"""

import contextlib
import functools
import importlib.metadata
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import wrapt

from harness.core.errors import HarnessError

failures: list["PatchError"] = []
"""Those of this process so far. An entry may catch the exception, and must not then be judged unpatched."""
_hooked: set[str] = set()


class PatchError(HarnessError):
    def __init__(self, module: str, reason: str) -> None:
        """`module` is the one whose import applies the patch."""
        library = module.partition(".")[0]
        super().__init__(f"The harness cannot patch {library} {_version(library)}: {reason}")
        self.module = module
        failures.append(self)


class NeedsGpu(BaseException):
    """How a patch declines what it cannot do faithfully without a GPU. The verdict is then `unsupported`.

    It is not an `Exception`, so that neither an entry's fallback nor Triton's error wrapping can swallow it.
    """


class InterpreterLimit(NeedsGpu):
    """Its one argument names the feature that the kernel uses."""

    def __str__(self) -> str:
        return f"Triton's CPU interpreter cannot reproduce {self.args[0]}; judge this entry on a GPU"


def require(owner: Any, *names: str) -> Any:
    """Returns the owner, if it has all these attributes."""
    owner = pkgutil.resolve_name(owner) if isinstance(owner, str) else owner
    for name in names:
        # `hasattr` would find `__call__` and `__init__` on any class.
        is_class = isinstance(owner, type)
        if not (any(name in vars(it) for it in owner.__mro__[:-1]) if is_class else hasattr(owner, name)):
            kind = owner if is_class else type(owner)
            path = owner.__name__ if isinstance(owner, ModuleType) else f"{kind.__module__}.{kind.__name__}"
            raise PatchError(path.partition(".")[0], f"{path}.{name} is missing")
    return owner


def add(owner: Any, /, **values: Any) -> None:
    """Sets attributes that the library need not have."""
    for name, value in values.items():
        setattr(owner, name, value)


def replace(owner: Any, /, **values: Any) -> None:
    add(require(owner, *values), **values)


def wrap(owner: Any, /, **wrappers: Callable[..., Any]) -> None:
    """Each wrapper is called with the function that it replaces, and then with that function's arguments."""
    owner = require(owner, *wrappers)
    add(owner, **{name: _wrapped(getattr(owner, name), wrapper) for name, wrapper in wrappers.items()})


def _wrapped(original: Any, wrapper: Callable[..., Any]) -> Any:
    return functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))


@contextlib.contextmanager
def replaced(owner: Any, /, **values: Any) -> Iterator[None]:
    """Like `replace`, for the length of a `with` block."""
    owner = require(owner, *values)
    before = {name: getattr(owner, name) for name in values}
    add(owner, **values)
    try:
        yield
    finally:
        add(owner, **before)


def after_import(module: str, patch: Callable[[], object]) -> None:
    """Runs `patch` once the module has been imported, so that an entry pays only for libraries it uses."""

    def apply(_: ModuleType) -> None:
        try:
            patch()
        except PatchError as error:
            error.module = module
            raise
        except Exception as error:
            raise PatchError(module, repr(error)) from error

    _hooked.add(module)
    wrapt.register_post_import_hook(apply, module)


def hooked_modules() -> list[str]:
    """The modules that have patches, in the libraries that are installed."""
    return sorted(it for it in _hooked if importlib.util.find_spec(it.partition(".")[0]))


def release(library: str) -> tuple[int, ...]:
    """Its major and minor version, for a target that only some releases have."""
    return tuple(map(int, re.findall(r"\d+", _version(library))[:2]))


def _version(library: str) -> str:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return str(
            getattr(sys.modules.get(library), "__version__", "") or importlib.metadata.version(library)
        )
    return "(of an unknown version)"
