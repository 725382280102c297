"""A problem as plain data. It carries its own files, so it can be sent to another machine."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta

from harness.core.languages import LANGUAGES, Language
from harness.core.options import AS_WRITTEN, Variant
from harness.core.settings import LARGEST, NotNegative

Seconds = Annotated[float, Meta(ge=0.1, le=1e6)]
CaseKind = Literal["test", "hidden", "benchmark"]
HalfPrecision = Literal["float16", "bfloat16"]
Mean = Literal["geometric", "arithmetic", "last"]
"""With "last", every benchmark is checked and timed, but only the last one's time is the score."""
DISTRIBUTIONS = {
    "both-signs": "inputs of both signs",
    "negative": "negative inputs",
    "small": "small inputs",
    "uneven": "inputs whose scale varies with position",
    "zero-rows": "rows of zeros",
    "heavy-tails": "inputs with heavy tails",
    "large": "large inputs",
}
"""The other distributions that the judge can apply to any inputs: name in settings -> words in messages."""


@dataclass(frozen=True)
class Tolerance:
    """|got - expected| <= atol + rtol * |expected| + rms * rms(expected). All zero means exact."""

    rtol: NotNegative = 0.0
    atol: NotNegative = 0.0
    rms: NotNegative = 0.0

    def __str__(self) -> str:
        terms = [f"{name}={value:g}" for name, value in vars(self).items() if value]
        return ", ".join(terms) or "exact"


@dataclass(frozen=True)
class MatchRule:
    """What a case requires of each output, in addition to its tolerance."""

    share: float
    largest_error: float | None = None
    """No element may be further off than this."""
    allows_negative_infinity: bool = False
    """Allow -inf where the reference also has -inf. No other non-finite value ever passes."""
    adds_tolerances: bool = True
    """If False, an element's allowed error is the larger of atol and rtol * |expected|, not their sum."""
    share_at_source: float | None = None
    """The share that the problem's original harness requires, if that ignores the share in the problem."""


@dataclass(frozen=True)
class Case:
    kind: CaseKind
    shape: dict[str, Any]
    raises: str | None = None
    """The exception that the entry must raise, in place of an answer."""
    distribution: str | None = None
    """How the inputs' values are drawn. None is the problem's own way."""
    direction: Literal["forward", "backward"] = "forward"
    """A backward case grades the gradients as well as the output."""
    tolerance: Tolerance | None = None
    """Overrides the problem's tolerance."""
    weight: float = 1.0
    """A benchmark's weight in the score, relative to the other benchmarks."""

    @cached_property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.shape.items()) or "default"

    @property
    def id(self) -> str:
        """Unique among the cases of a problem."""
        return "/".join(filter(None, (self.kind, self.label, self.raises, self.distribution, self.direction)))


@dataclass(frozen=True)
class Check:
    tolerances: dict[str, Tolerance] = field(default_factory=dict)
    """By the output's dtype name, or under "default"."""
    widen: bool = True
    """Run the reference on float64 copies of the inputs."""
    gradients: tuple[str, ...] = ()
    trials: int = 2
    """How often each test case is called. Calls after the second are made only while time remains."""
    keep_distribution: tuple[str, ...] = ()
    """The inputs that keep their own distribution when the judge tries other distributions."""
    may_ignore: tuple[str, ...] = ()
    """Inputs that the answer need not depend on, such as a tensor that gives only its dtype."""
    computed_in: HalfPrecision | None = None
    """The dtype in which entries are meant to multiply, where the problem's own tensors are wider."""

    def precision_bytes(self, itemsize: int) -> int:
        """The size of the dtype whose rounding errors a result with elements of this size may have."""
        return min(itemsize, 2) if self.computed_in else itemsize

    def for_case(self, case: Case) -> "Check":
        return replace(self, tolerances={"default": case.tolerance}) if case.tolerance else self

    def tolerance_for(self, dtype: str) -> Tolerance | None:
        return self.tolerances.get(dtype, self.tolerances.get("default"))


@dataclass(frozen=True)
class Rules:
    banned: tuple[str, ...] = ()
    languages: tuple[Language, ...] = tuple(LANGUAGES)
    max_escape_hatch_percent: float = 100.0
    inputs_writable: bool = False
    zeroed_outputs: bool = False
    """The outputs that an entry is passed hold zeros, not NaNs."""


@dataclass(frozen=True)
class Limits:
    timeout_s: Seconds = 180.0
    memory_gb: Annotated[float, Meta(ge=0.1, le=LARGEST)] = 16.0


@dataclass(frozen=True)
class Needs:
    """What a machine must have to run a problem."""

    packages: tuple[str, ...] = ()
    compute_capability: int | None = None
    """The minimum major version."""
    obstacle: str | None = None
    """Why no machine can run it. Completes the sentence "The problem ..."."""


@dataclass(frozen=True)
class Problem:
    name: str
    format: str
    title: str
    statement: str
    sha256: str
    origin: str
    """What to type to name this problem again."""
    files: dict[str, str]
    visible_files: tuple[str, ...]
    """The files that an entry can import."""
    cases: tuple[Case, ...]
    inputs: tuple[str, ...] = ()
    output_axes: tuple[str, ...] = ()
    check: Check = Check()
    rules: Rules = Rules()
    limits: Limits = Limits()
    variant: Variant = AS_WRITTEN
    aliases: tuple[str, ...] = ()
    """What the problem is called where it comes from, with its public name first."""
    needs: Needs = Needs()
    own_checker: str | None = None
    """The name of the problem's own function for checking outputs, if it has one."""
    mean: Mean = "geometric"
    """How the benchmarks' times are averaged into the score."""
    backward_of: tuple[str, ...] = ()
    """If set, the last input is the gradient of the output, and the entry returns these inputs' gradients."""
    format_version: int = 1
    is_model: bool = False
    """The reference is a torch module `Model`, and an entry is usually a class `ModelNew`."""
    entry_function: str | None = None
    """What the format calls an entry's function, if that takes the inputs as separate arguments."""
    public_files: tuple[str, ...] = ()
    """The files that a server may show to entrants. The rest may give hidden cases away."""

    @property
    def plain_name(self) -> str:
        """The name without the --tolerance suffix. An entry may also give its function this name."""
        return self.name.removesuffix(self.variant.tolerance_suffix)

    @property
    def gradient_inputs(self) -> tuple[int, ...]:
        return tuple(map(self.inputs.index, self.check.gradients))

    def cases_of(self, kind: CaseKind) -> tuple[Case, ...]:
        return tuple(case for case in self.cases if case.kind == kind)
