"""The options of an evaluation, each declared once.

Its flag, its keyword, its key in a job, its place in a replay command, the check on a resumed batch and
the server's allow-list all come from that declaration.
"""

import dataclasses
import numbers
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec

from harness.core.codec import DecodeError, decode
from harness.core.errors import UsageError
from harness.core.settings import in_words
from harness.core.text import did_you_mean

Mode = Literal["test", "benchmark", "leaderboard", "profile"]
Limit = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
ErrorBound = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
TOLERANCE_MARK = "-tol-"


@dataclass(frozen=True)
class Option:
    name: str
    kind: Any
    default: Any
    help: str
    flag: str
    metavar: str | None = None
    set_by: Literal["entrant", "contest", "organiser"] = "organiser"
    """Who may set it on a server. A contest's `[rules]` decide for every run that is recorded."""
    changes_verdict: bool = True

    @property
    def negative_flag(self) -> str:
        return self.flag.replace("--", "--no-")

    def words(self, value: object) -> list[str]:
        """The command-line arguments that set this option to `value`."""
        if value == self.default:
            return []
        if isinstance(value, bool):
            return [self.flag if value else self.negative_flag]
        return [self.flag, str(value)]

    def checked(self, value: object) -> Any:
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            # Convert NumPy's numbers to Python's.
            value = int(value) if isinstance(value, numbers.Integral) else float(value)
        try:
            return decode(self.kind, value)
        except DecodeError:
            raise UsageError(f"Bad option {self.name}: expected {in_words(self.kind)}.") from None


def option(default: Any, help: str, **further: Any) -> Any:
    """Declare a field of Options or Variant. `further` sets other fields of Option."""
    return dataclasses.field(default=default, metadata={"help": help, **further})


@dataclass(frozen=True)
class Options:
    """How one entry is judged."""

    mode: Mode = option(
        "benchmark",
        "test: the test shapes. benchmark: also time the benchmark shapes. leaderboard: also hidden cases. "
        "profile: benchmark, with each kernel's share of the time.",
        set_by="entrant",
    )
    seed: int | None = option(None, "Replay the inputs of an earlier run.", set_by="entrant")
    timeout_s: Limit | None = option(
        None,
        "The time limit for the import, and for each call.",
        flag="--timeout",
        metavar="SECONDS",
        set_by="entrant",
    )
    memory_gb: Limit | None = option(
        None, "The most host memory that the entry may use.", metavar="GB", set_by="entrant"
    )
    strict_configs: bool = option(
        False, "Fail on Helion config keys that this GPU cannot honour.", set_by="entrant"
    )
    static_checks: bool = option(True, "Lint the entry before it is run.")
    require_sandbox: bool = option(
        False, "Refuse to run if any protection is missing.", set_by="entrant", changes_verdict=False
    )
    allow_partial_sandbox: bool = option(
        False, "Let `kh batch` or `kh mcp` run without a protection.", changes_verdict=False
    )
    robust: bool = option(
        True, "Refuse an entry that fails on other draws of the inputs, or only warn.", set_by="contest"
    )
    require_kernel: bool = option(
        False, "Refuse an answer that the entry's own kernels did not make.", set_by="contest"
    )
    plain_build: bool = option(False, "Build extensions exactly as torch would.", set_by="entrant")
    sanitize: bool = option(
        False,
        "Also run the test cases under compute-sanitizer. What it finds fails.",
        set_by="entrant",
    )
    counters: bool = option(False, "Profile, with Nsight Compute's hardware counters.", set_by="entrant")

    def __post_init__(self) -> None:
        if self.counters and self.mode == "benchmark":
            object.__setattr__(self, "mode", "profile")
        if self.counters and self.mode != "profile":
            raise UsageError(f"--counters makes a profile, so it cannot be used in {self.mode} mode.")

    @property
    def uses_a_tool(self) -> bool:
        """Whether the entry is also run under Nsight Compute or compute-sanitizer."""
        return self.sanitize or self.counters

    def stricter_rules(self) -> dict[str, bool]:
        """Whether each of STRICTER_RULES is on, in the form that a result's settings store."""
        return {name: getattr(self, name) for name in STRICTER_RULES}


@dataclass(frozen=True)
class Variant:
    """Changes to the problem itself, where its format allows them. The defaults change nothing."""

    precision: Literal["fp32", "fp16", "bf16"] | None = option(None, "For a KernelBench problem.")
    tf32: bool | None = option(None, "Allow TF32 in a KernelBench problem.")
    baseline: Literal["eager", "compile"] = option(
        "eager", "Time the reference as it is, or under torch.compile."
    )
    tolerance: ErrorBound | None = option(
        None, "Use rtol = atol = X in place of the problem's. It has a board of its own.", metavar="X"
    )
    shrink: bool = option(False, "Check a KernelBench problem at a size that needs no GPU. It is not timed.")

    def __post_init__(self) -> None:
        if self.tolerance is not None:
            # It becomes part of a name, so 0, 0.0 and -0.0 must have one spelling.
            object.__setattr__(self, "tolerance", abs(float(self.tolerance)))

    @property
    def tolerance_suffix(self) -> str:
        """What the tolerance adds to the problem's name."""
        return "" if self.tolerance is None else f"{TOLERANCE_MARK}{self.tolerance}"


def _declared(kind: type) -> dict[str, Option]:
    types = typing.get_type_hints(kind, include_extras=True)
    return {
        it.name: Option(
            it.name, types[it.name], it.default, **{"flag": f"--{it.name.replace('_', '-')}", **it.metadata}
        )
        for it in dataclasses.fields(kind)
    }


OPTIONS = _declared(Options) | _declared(Variant)
STRICTER_RULES = tuple(name for name, it in OPTIONS.items() if it.set_by == "contest")
"""The options that can refuse an entry which is right on the problem's own inputs."""
AS_WRITTEN = Variant()


def read_options(given: Mapping[str, Any]) -> tuple[Options, Variant]:
    """Check the keywords of a call or the keys of a job, and split them into Options and Variant."""
    for name in given.keys() - OPTIONS.keys():
        raise UsageError(f"There is no option '{name}'.{did_you_mean(name, OPTIONS)}")
    values = {name: OPTIONS[name].checked(value) for name, value in given.items()}
    return decode(Options, values), decode(Variant, values)


def flags(*chosen: Options | Variant) -> list[str]:
    """The command-line arguments for each option that can change a verdict and is not at its default."""
    values = [(OPTIONS[name], value) for it in chosen for name, value in vars(it).items()]
    return [word for it, value in values if it.changes_verdict for word in it.words(value)]
