"""For `kh debug`: which call to make, and how it went."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.problem import DISTRIBUTIONS, Case
from harness.core.verdict import Finding

DRAW_NAMES = DISTRIBUTIONS | {"weights": "perturbed weights", "broadcast-gradient": "a gradient of stride 0"}
"""Every other draw: name on the command line -> words in messages."""


@dataclass(frozen=True)
class CallChoice:
    """One call of an evaluation. With the evaluation's seed, this decides the call's inputs."""

    case: int = 1
    """Counted from 1 through the tests, the benchmarks, and then the hidden cases of the seed."""
    call: int = 1
    draw: str | None = None
    backward: bool = False

    @classmethod
    def of(cls, cases: Sequence[Case], listed: Case, called: Case, call: int) -> "CallChoice":
        """`called` is the case `listed`, with the call's own draw and direction."""
        draws = {words: name for name, words in DRAW_NAMES.items() if words != listed.distribution}
        draw = draws.get(called.distribution or "")
        return cls(cases.index(listed) + 1, call, draw, called.direction != listed.direction)

    def words(self) -> list[str]:
        words = ["--case", str(self.case), *["--call", str(self.call)] * (self.call > 1)]
        return words + (["--draw", self.draw] if self.draw else []) + ["--backward"] * self.backward


@dataclass(frozen=True)
class DebugReport:
    problem: str
    submission: str
    verdict: str
    """`right`, or a failure. Never `accepted`, which one call cannot earn."""
    exit_status: int
    message: str
    detail: str
    findings: tuple[Finding, ...]
