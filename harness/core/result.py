"""The result of one evaluation: a stored, versioned format (docs/records.md)."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from harness.core.codec import encode
from harness.core.counters import Counters
from harness.core.debugging import CallChoice
from harness.core.feedback import feedback
from harness.core.languages import Language
from harness.core.options import Mode
from harness.core.problem import CaseKind, Mean
from harness.core.timestamps import now
from harness.core.verdict import Finding, Verdict

SCHEMA = 1
TIMING_METHODS = {None: 1, "cpu": 1, "cuda": 2}
"""By device type. Raise one when new times cannot be compared with recorded ones, which all become stale."""
NOT_CONFIRMED = "time-not-confirmed"
"""Names the warning that the judge's own clock did not confirm a measured time."""
Build = Literal["quick", "plain"]


@dataclass(frozen=True)
class KernelTime:
    """The launches and the time of one kernel per call, averaged over the timed calls."""

    name: str
    launches: float
    time_us: float


@dataclass(frozen=True)
class Launch:
    name: str
    stream: int
    start_us: float
    time_us: float


@dataclass(frozen=True)
class Profile:
    """In profile mode: the median call's launches, and the GPU's bandwidth and FLOP/s to compare with."""

    launches: tuple[Launch, ...]
    copy_gb_per_s: float | None = None
    matmul_tflops: float | None = None


@dataclass(frozen=True)
class Timing:
    samples_us: tuple[float, ...]
    median_us: float
    interval_us: tuple[float, float]
    kernel_samples_us: tuple[float, ...] = ()
    kernel_us: float | None = None
    baseline_us: float | None = None
    floor_us: float | None = None
    floor_kernel_us: float | None = None
    bytes_moved: int | None = None
    flops: int | None = None
    includes_host_time: bool = False
    kernels: tuple[KernelTime, ...] = ()
    profile: Profile | None = None
    bound: Literal["memory", "arithmetic"] | None = None
    """Which of the two sets the floor."""
    sustained_us: float | None = None
    """The mean time of back-to-back calls, by the judge's clock. Measured if the time may rank or win."""
    overhead_us: float | None = None
    """What CUDA events add to a kernel's time. It has been subtracted from each sample."""


@dataclass(frozen=True)
class CaseResult:
    kind: CaseKind
    label: str
    shape: dict[str, Any]
    passed: bool
    calls: int
    timing: Timing | None = None
    weight: float = 1.0


@dataclass(frozen=True)
class Environment:
    device: str = ""
    """The name that the hardware reports. Each has its own board."""
    device_type: Literal["cpu", "cuda"] | None = None
    interpreted: bool = False
    """Kernels ran in Triton's interpreter: checked, but not timed."""
    versions: dict[str, str] = field(default_factory=dict)
    hardware: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    protections_off: tuple[str, ...] = ()
    other_gpu_processes: int = 0


@dataclass(frozen=True)
class DeviceSurvey:
    environment: Environment
    copy_gb_per_s: float | None = None
    matmul_tflops: dict[str, float] | None = None


@dataclass(frozen=True)
class Observation:
    """What the judge saw of one evaluation. The backend makes the Result from it."""

    language: Language | None = None
    warnings: tuple[Finding, ...] = ()
    seed: int | None = None
    environment: Environment = Environment()
    cases: tuple[CaseResult, ...] = ()
    log: str = ""
    own_kernel_percent: float | None = None
    failed_draws: tuple[str, ...] = ()
    trivial_answers: tuple[str, ...] = ()
    passing_tolerance: float | None = None
    build: Build | None = None
    failed_call: CallChoice | None = None
    counters: Counters | None = None


@dataclass(frozen=True, kw_only=True)
class Result:
    schema: int = SCHEMA
    problem: str
    submission: str
    verdict: Verdict
    message: str
    detail: str = ""
    """Got beside expected, a compiler's output, or a traceback through the entry's own lines."""
    replay: str | None = None
    debug: str | None = None
    language: Language | None = None
    score_us: float | None = None
    interval_us: tuple[float, float] | None = None
    kernel_us: float | None = None
    baseline_us: float | None = None
    floor_us: float | None = None
    escape_hatch_percent: float | None = None
    findings: tuple[Finding, ...] = ()
    mode: Mode = "benchmark"
    seed: int | None = None
    source_sha256: str = ""
    problem_sha256: str = ""
    timing_method: int = TIMING_METHODS[None]
    created_at: str = field(default_factory=now)
    duration_s: float = 0.0
    environment: Environment = Environment()
    cases: tuple[CaseResult, ...] = ()
    log: str = ""
    own_kernel_percent: float | None = None
    failed_draws: tuple[str, ...] = ()
    trivial_answers: tuple[str, ...] = ()
    passing_tolerance: float | None = None
    build: Build | None = None
    mean: Mean = "geometric"
    counters: Counters | None = None

    def __post_init__(self) -> None:
        if self.score_us is not None and not self.accepted:
            raise ValueError("only an accepted result can have a score")

    @property
    def accepted(self) -> bool:
        return self.verdict is Verdict.ACCEPTED

    @property
    def speedup(self) -> float | None:
        """The speed-up over the baseline, capped at 1 if the judge's own clock could not confirm the time."""
        return counted_speedup(self, self.baseline_us, self.score_us)

    def feedback(self) -> str:
        """What to tell the model that wrote the entry (docs/agents.md)."""
        return feedback(self)

    def to_json(self) -> str:
        return json.dumps(encode(self), allow_nan=False)


def is_todays_method(timing_method: int, device_type: str | None) -> bool:
    """Whether a time can be compared with new ones."""
    return timing_method == TIMING_METHODS[device_type]


def counted_speedup(result: Result, baseline_us: float | None, score_us: float | None) -> float | None:
    if not (baseline_us and score_us):
        return None
    # The warning is also given when the judge replaced a time with its own longer measurement, which counts.
    is_unconfirmed = any(it.rule == NOT_CONFIRMED for it in result.findings) and any(
        it.timing and it.timing.sustained_us is None for it in result.cases
    )
    return min(baseline_us / score_us, 1.0) if is_unconfirmed else baseline_us / score_us
