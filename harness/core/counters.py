"""What Nsight Compute's hardware counters say of an entry (docs/counters.md)."""

from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

# An entry could forge a report, so decoding refuses figures that would break the arithmetic on them.
Percent = Annotated[float, Meta(ge=0, le=100)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]


@dataclass(frozen=True)
class CostlyLine:
    """A line of the entrant's own source."""

    file: str
    line: int
    sample_percent: Percent
    """Its share of the kernel's samples, which is about its share of the time."""
    reason: str = ""


@dataclass(frozen=True)
class KernelCounters:
    """All launches of one kernel in one call. A figure is None if this GPU has no such counter."""

    name: str
    launches: Count
    time_us: Amount
    memory_percent: Percent | None = None
    """The throughput of DRAM, as a share of its peak."""
    compute_percent: Percent | None = None
    bytes_moved: Count | None = None
    """Read from DRAM and written to it."""
    occupancy_percent: Percent | None = None
    occupancy_limit: str = ""
    """Such as "registers" or "too few blocks"."""
    stall_percents: dict[str, Percent] = field(default_factory=dict)
    """The main reasons that warps waited, the commonest first."""
    uncoalesced_percent: Percent | None = None
    """The share of global memory's sectors that coalesced access would not have needed."""
    bank_conflict_percent: Percent | None = None
    """The share of shared memory's transactions that are due to conflicts."""
    spilled_bytes: Count | None = None
    """Read from local memory and written to it."""
    lines: tuple[CostlyLine, ...] = ()
    cache_percent: Percent | None = None
    """The throughput of the busier of L1 and L2. Shared memory is part of L1."""
    tensor_percent: Percent | None = None
    """The share of the time that the tensor cores were busy."""
    fma_percent: Percent | None = None
    """The same for the ordinary multiply-add units."""
    blocks: Count | None = None
    registers: Count | None = None
    wasted_percents: dict[str, Percent] = field(default_factory=dict)
    """The share of the time that the memory system spent on each of "uncoalesced", "bank-conflicts" and
    "spills"."""
    worst_lines: dict[str, CostlyLine] = field(default_factory=dict)
    """The line with the most of each of those, and with the most "instructions"."""


@dataclass(frozen=True)
class Advice:
    flaw: str
    """A short name, such as "uncoalesced"."""
    text: str
    kernel: str = ""
    file: str | None = None
    line: int | None = None
    gain_us: float = 0.0
    """A rough estimate of the time that the flaw costs each call."""


@dataclass(frozen=True)
class CaseCounters:
    label: str
    """Of a benchmark case. Its Timing has the bytes and FLOPs that it needs, and the GPU's peaks."""
    kernels: tuple[KernelCounters, ...]
    """The longest first."""
    advice: tuple[Advice, ...] = ()
    """What to try first comes first. It is empty if no flaw was found."""
    multiprocessors: Count = 0
    l2_bytes: Count = 0
    fma_tflops: Amount = 0.0
    """The GPU's peak in float32, without tensor cores."""


@dataclass(frozen=True)
class Counters:
    cases: tuple[CaseCounters, ...] = ()
    report: bytes = b""
    """The .ncu-rep file, for Nsight Compute's viewer."""
