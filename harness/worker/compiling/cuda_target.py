"""Compiling an extension without linking it, and handing the entry a stand-in."""

import re
import subprocess
from typing import Any, NoReturn

from harness.builds.build_errors import BuildError
from harness.builds.cuda_build import build_only_for, built_product
from harness.builds.extension import Extension, scratch_folder
from harness.host.atomic_file import write_atomically
from harness.host.toolkit import CannotBuildHere, require_host_compiler
from harness.worker.compiling import ptxas_log
from harness.worker.compiling.ledger import CannotFollow, Ledger

_PLAIN_FUNCTION = re.compile(r"_Z(\d+)(\w+)")


class _Module:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)

        def not_run(*args: Any, **kwargs: Any) -> NoReturn:
            raise CannotFollow(f"the call of {self.__name__}.{name}, whose C++ runs only on a GPU")

        return not_run


class ExtensionCompiler:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # Without this, an entry that builds on first use would repeat a failed build for every shape.
        self._failures: dict[str, Exception] = {}

    def load(self, extension: Extension) -> Any:
        build_only_for(self._ledger.target.capability)
        asked = extension.key()
        if asked in self._failures:
            raise self._failures[asked]
        try:
            folder, symbols, built = built_product(extension, link=False)
            library = folder / "stand_in.so"
            if not library.exists():
                write_atomically(library, _stand_in_library(extension, symbols.decode()))
        except (BuildError, CannotBuildHere) as error:
            self._failures[asked] = error
            raise
        self._ledger.kernels |= dict.fromkeys(
            ptxas_log.kernels_in(built.log, self._ledger, built.device_code)
        )
        if extension.is_python_module:
            return _Module(extension.name)
        self._ledger.loaded_stand_in = True
        return str(library)


def _stand_in_library(extension: Extension, listing: str) -> bytes:
    """A stub library with the objects' exported functions, so that ctypes finds them. Each returns 0."""
    symbols = re.findall(r"^.*: (\w+) (\w)(?: [\da-f ]*)?$", listing, re.MULTILINE)
    defined = {name for name, kind in symbols if kind != "U"}
    if not extension.ldflags:
        _refuse_undefined({name for name, _ in symbols} - defined, extension)
    exported = sorted({name for name, kind in symbols if kind == "T"})
    source = "".join(f"long {name}(void) {{ return 0; }}\n" for name in exported)
    library = scratch_folder() / "stand_in.so"
    command: list[Any] = [require_host_compiler(), "-xc", "-", "-w", "-shared", "-nostdlib", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    return library.read_bytes()


def _refuse_undefined(symbols: set[str], extension: Extension) -> None:
    """Catches a declaration that differs from its definition. It would compile, but fail to load on a GPU."""
    words = set(re.findall(r"\w+", "\n".join(extension.texts().values())))
    for symbol in sorted(symbols):
        plain = _PLAIN_FUNCTION.match(symbol)
        # torch's own functions outside any namespace all start with THP.
        if plain and (name := plain[2][: int(plain[1])]) in words and not name.startswith("THP"):
            raise BuildError(
                f"undefined symbol: {ptxas_log.demangled(symbol)} is declared, "
                "but no source defines it with these parameters"
            )
