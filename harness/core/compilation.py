"""Compiling an entry for a GPU that need not be there: the messages and the report."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from harness.core.messages import Destinations, Raised
from harness.core.problem import CaseKind
from harness.core.verdict import Finding, Verdict


@dataclass(frozen=True)
class Architecture:
    capability: tuple[int, int]
    shared_bytes: int
    """The most shared memory that one block can request."""
    typical_gpu: str
    sm_count: int
    suffix: str = ""
    """With "a", CUDA may use the instructions that only this architecture has, such as wgmma."""

    @property
    def number(self) -> int:
        return self.capability[0] * 10 + self.capability[1]

    @property
    def name(self) -> str:
        """The part that follows `sm_` in nvcc's flags."""
        return f"{self.number}{self.suffix}"


ARCHITECTURES = {
    "sm_80": Architecture((8, 0), 163 << 10, "NVIDIA A100", 108),
    "sm_86": Architecture((8, 6), 99 << 10, "NVIDIA A10", 72),
    "sm_89": Architecture((8, 9), 99 << 10, "NVIDIA L40S", 142),
    "sm_90": Architecture((9, 0), 227 << 10, "NVIDIA H100", 132),
    "sm_90a": Architecture((9, 0), 227 << 10, "NVIDIA H100", 132, "a"),
    "sm_100": Architecture((10, 0), 227 << 10, "NVIDIA B200", 148),
    "sm_100a": Architecture((10, 0), 227 << 10, "NVIDIA B200", 148, "a"),
    "sm_120": Architecture((12, 0), 99 << 10, "NVIDIA GeForce RTX 5090", 170),
}
DEFAULT_ARCH = "sm_90"
AHEAD_GPU_BYTES = 1 << 30
"""The most that torch may allocate in a worker that compiles ahead."""
CODE_CHARS = 8 << 20
"""The code of all kernels together."""
# Each kernel counts as at least this much, which limits the number of files too.
_LEAST_CODE_CHARS = 16 << 10


@dataclass(frozen=True)
class Code:
    """What the compilers made of one kernel."""

    ptx: str
    sass: str
    triton: str = ""
    """The module that Helion generated."""


@dataclass(frozen=True)
class Kernel:
    name: str
    registers: int
    """Registers per thread."""
    spill_bytes: int
    """Each thread's stack frame: spilled registers, and arrays that could not stay in registers."""
    shared_bytes: int
    threads: int | None = None
    """Threads per block. None for a launch from C++, whose dynamic shared memory is unknown too."""
    cases: tuple[str, ...] = ()
    """The shapes that launch this kernel. Empty if it is launched from C++."""
    code: Code | None = None


def within_code_limit(kernels: Iterable[Kernel]) -> Iterator[Kernel]:
    """The same kernels, without the code of those that would take the total past the limit."""
    left = CODE_CHARS
    for kernel in kernels:
        size = max(sum(map(len, vars(kernel.code).values())), _LEAST_CODE_CHARS) if kernel.code else 0
        left -= size if (fits := size <= left) else 0
        yield kernel if fits else replace(kernel, code=None)


@dataclass(frozen=True)
class KeepCode:
    """Send each kernel's code with it."""


@dataclass(frozen=True)
class CompileCall:
    """Call the entry, compiling kernels in place of launching them. The blob holds the inputs."""

    gradient_inputs: tuple[int, ...] = ()
    destinations: Destinations | None = None


@dataclass(frozen=True)
class CompiledCall:
    kernels: tuple[Kernel, ...]
    warnings: tuple[tuple[str, str], ...]
    failure: Raised | None = None


@dataclass(frozen=True)
class CompiledCase:
    kind: CaseKind
    label: str
    passed: bool


@dataclass(frozen=True, kw_only=True)
class CompileReport:
    problem: str
    submission: str
    arch: str
    failure: Verdict | None = None
    message: str
    detail: str = ""
    kernels: tuple[Kernel, ...] = ()
    cases: tuple[CompiledCase, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def verdict(self) -> str:
        """Never `accepted`, since nothing was run."""
        return self.failure.value if self.failure else "compiled"

    @property
    def exit_status(self) -> int:
        return self.failure.exit_status if self.failure else 0
