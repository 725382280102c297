"""Each kernel's resources, from what `ptxas -v` prints."""

import re
import subprocess
from collections.abc import Mapping

from harness.core.compilation import Kernel
from harness.worker.compiling import listings
from harness.worker.compiling.ledger import Ledger

_KERNEL = re.compile(
    r"Compiling entry function '(?P<symbol>[^']+)' for 'sm_(?P<arch>\d+)[a-z]?'"
    r".*?Function properties for (?P=symbol)\s+(?P<stack>\d+) bytes stack frame"
    r".*?Used (?P<registers>\d+) registers(?:[^\n]*?(?P<shared>\d+) bytes smem)?",
    re.DOTALL,
)


def kernels_in(log: str, ledger: Ledger, files: Mapping[str, bytes]) -> list[Kernel]:
    """`files` are the PTX and the cubins of the same build."""
    found = list(_KERNEL.finditer(log))
    wanted = [match for match in found if int(match["arch"]) == ledger.target.number]
    if found and not wanted:
        built = ", ".join(sorted({f"sm_{match['arch']}" for match in found}))
        ledger.warn(
            "other-architecture",
            f"The entry asks for {built}, so these figures are not for sm_{ledger.target.number}, "
            "where it may not run.",
        )
    return [_kernel(match, files if ledger.keeps_code else None) for match in wanted or found]


def demangled(symbol: str, *options: str) -> str:
    return subprocess.run(["c++filt", *options, symbol], capture_output=True, text=True).stdout.strip()


def _kernel(match: re.Match[str], files: Mapping[str, bytes] | None) -> Kernel:
    name = demangled(match["symbol"], "--no-params") or match["symbol"]
    code = listings.code_of(match["symbol"], match["arch"], files) if files else None
    return Kernel(name, int(match["registers"]), int(match["stack"]), int(match["shared"] or 0), code=code)
