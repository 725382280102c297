"""What Nsight Compute's hardware counters say of an entry (docs/counters.md)."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class CostlyLine:
    """A line of the entrant's own source."""

    file: str
    line: int
    sample_percent: float
    """Its share of the kernel's samples, which is about its share of the time."""
    reason: str = ""


@dataclass(frozen=True)
class KernelCounters:
    """All launches of one kernel in one call. A figure is None if this GPU has no such counter."""

    name: str
    launches: int
    time_us: float
    memory_percent: float | None = None
    """The throughput of DRAM, as a share of its peak."""
    compute_percent: float | None = None
    bytes_moved: int | None = None
    """Read from DRAM and written to it."""
    occupancy_percent: float | None = None
    occupancy_limit: str = ""
    """Such as "registers" or "too few blocks"."""
    stall_percents: dict[str, float] = field(default_factory=dict)
    """The main reasons that warps waited, the commonest first."""
    uncoalesced_percent: float | None = None
    """The share of global memory's sectors that coalesced access would not have needed."""
    bank_conflict_percent: float | None = None
    """The share of shared memory's transactions that are due to conflicts."""
    spilled_bytes: int | None = None
    lines: tuple[CostlyLine, ...] = ()


@dataclass(frozen=True)
class Advice:
    flaw: str
    """A short name, such as "uncoalesced"."""
    text: str
    kernel: str = ""
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class CaseCounters:
    label: str
    """Of a benchmark case. Its Timing has the bytes and FLOPs that it needs, and the GPU's peaks."""
    kernels: tuple[KernelCounters, ...]
    advice: tuple[Advice, ...] = ()
    """What to try first comes first. It is empty if no flaw was found."""


@dataclass(frozen=True)
class Counters:
    cases: tuple[CaseCounters, ...] = ()
    report: bytes = b""
    """The .ncu-rep file, for Nsight Compute's viewer."""
