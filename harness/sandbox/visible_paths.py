"""What a sandboxed entry may read: the system, the Python environment and the compilers."""

import contextlib
import glob
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.sandbox import compilers, scratch

_ANY_SCRATCH = f"{scratch.PREFIX}*"
_PACKAGE = Path(__file__).resolve().parent.parent
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys", "/nix/store", "/run/opengl-driver")
_SETTINGS = ("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release")
_ACCOUNTS = ("passwd", "group", "nsswitch.conf")
_DEVICES = ("null", "zero", "full", "random", "urandom", "dxg", "nvidia*", "nvidia-caps/*")


def devices() -> list[str]:
    return [path for name in _DEVICES for path in glob.glob(f"/dev/{name}") if not os.path.isdir(path)]


def bundled_problems() -> list[str]:
    """These folders of an installed package must stay hidden: they hold references and hidden shapes."""
    packages = (_PACKAGE, *(Path(folder, _PACKAGE.name) for folder in sys.path))
    folders = (package / "bundled_problems" for package in packages)
    return sorted({os.path.realpath(folder) for folder in folders if os.path.isdir(folder)})


def paths_to(folders: Iterable[str], readable: Iterable[str]) -> list[str]:
    """Every path by which the folders can be reached from a readable one. A link such as /lib adds one."""
    return [
        str(path / folder.relative_to(real))
        for folder in map(Path, folders)
        for path in map(Path, readable)
        if folder.is_relative_to(real := path.resolve())
    ]


def readable(private: Iterable[str], extra: Iterable[str] = (), temporary: str | None = None) -> list[str]:
    """No path in the list lies inside another, and none holds a private folder.

    The other children's folders in `temporary` are private too, even those that are yet to be made.
    """
    # Every worker waits for this, and with Path objects it takes several times as long.
    hidden = set(map(os.path.realpath, private))
    if temporary:
        hidden.add(str(Path(temporary, _ANY_SCRATCH)))
    if (_PACKAGE.parent / "pyproject.toml").exists():
        hidden.add(str(_PACKAGE.parent))
    wanted = {os.path.abspath(path) for path in {*_candidates(), *extra} if path and os.path.exists(path)}
    wanted |= set(map(os.path.realpath, wanted))
    allowed = {part for path in wanted - {"/"} for part in _without(path, hidden)}
    folders = tuple(os.path.join(path, "") for path in allowed)
    return sorted(path for path in allowed if not path.startswith(folders))


def _candidates() -> Iterator[str]:
    yield from _SYSTEM
    yield from (f"/etc/{name}" for name in (*_SETTINGS, *_ACCOUNTS))
    yield from (sys.prefix, sys.base_prefix, str(_PACKAGE), *sys.path)
    for variable in ("CUDA_HOME", "CUDA_PATH", "CUTLASS_DIR", "LD_LIBRARY_PATH", "CPATH", "LIBRARY_PATH"):
        yield from os.environ.get(variable, "").split(os.pathsep)
    for settings in glob.glob("/etc/ld.so.conf.d/*.conf"):
        yield from (line.strip() for line in Path(settings).read_text().splitlines() if line.startswith("/"))
    yield from compilers.needed_paths()


def _without(path: str, hidden: set[str]) -> Iterator[str]:
    """`path` itself, or its other children if it holds a private folder, such as a workspace in /usr/src."""
    real = os.path.realpath(path)
    if real in hidden:
        return
    inside = os.path.join(real, "")
    if not any(folder.startswith(inside) for folder in hidden):
        yield path
        return
    holds_scratch = inside + _ANY_SCRATCH in hidden
    with contextlib.suppress(FileNotFoundError, PermissionError):
        for name in os.listdir(path):
            child = os.path.join(path, name)
            if os.path.exists(child) and not (holds_scratch and name.startswith(scratch.PREFIX)):
                yield from _without(child, hidden)
