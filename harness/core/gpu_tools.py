"""Running a worker under one of NVIDIA's tools: the messages between the judge and the tool's process."""

from dataclasses import dataclass
from typing import Literal

from harness.core.counters import Counters
from harness.core.source_lines import Place

Tool = Literal["ncu", "memcheck", "racecheck", "synccheck", "initcheck"]
CHECKS: tuple[Tool, ...] = ("memcheck", "racecheck", "synccheck", "initcheck")
"""compute-sanitizer makes one of these in each run."""
CASE_RANGE = "kh_case_"
"""With a number, it names the NVTX range of each call that Nsight Compute profiles."""


@dataclass(frozen=True)
class UseTool:
    """Start a worker under the tool. It answers the messages that follow, up to `LeaveTool`."""

    tool: Tool
    program: str
    imports: tuple[str, ...]
    """Libraries to import at once, while the judge is busy with another worker."""
    kernels: tuple[str, ...] = ()
    """The entry's own kernels, if they are known."""
    calls_a_library: bool = False
    """Whether it runs kernels that are neither its own nor torch's, such as cuBLAS's."""


@dataclass(frozen=True)
class LeaveTool:
    pass


@dataclass(frozen=True)
class ReadReport:
    files: dict[str, str]
    """The entry's sources."""
    labels: tuple[str, ...]
    """Of the cases that were profiled."""


@dataclass(frozen=True)
class Hazard:
    """One error or warning of compute-sanitizer."""

    text: str
    kernel: str
    lines: tuple[Place, ...] = ()
    """The entrant's own. A race has two."""


@dataclass(frozen=True)
class ToolReport:
    hazards: tuple[Hazard, ...] = ()
    counters: Counters | None = None
    complaint: str = ""
    """What the tool said, if it could not do its work."""
