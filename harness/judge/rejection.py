"""The exceptions with which the judge ends an evaluation that the entry has failed."""

from dataclasses import dataclass

from harness.core.errors import Cause
from harness.core.messages import Culprit, GuardReport
from harness.core.problem import Case
from harness.core.text import printable
from harness.core.verdict import Failure, Finding, Verdict

_BOUNDS_REMEDY = (
    "Check the masks and bounds of its loads and stores, above all in the first and the last block. "
    "In a model, another tensor or unmapped memory may lie there. To find the line, add --sanitize."
)


class Rejection(Exception):
    def __init__(
        self,
        verdict: Verdict,
        message: str,
        detail: str = "",
        finding: Finding | None = None,
        cause: Cause | None = None,
    ) -> None:
        super().__init__(message)
        self.verdict, self.message, self.detail, self.finding = verdict, message, detail, finding
        self.failure = Failure(verdict, message, detail, finding, cause)


def failure_of(error: Exception) -> Failure:
    return error.failure if isinstance(error, Rejection) else Failure.of(error)


def violation(rule: str, message: str, remedy: str = "") -> Rejection:
    return Rejection(Verdict.RULE_VIOLATION, message, finding=Finding(rule, "error", message, remedy=remedy))


@dataclass(frozen=True)
class BadAccess:
    """An access outside a tensor, as the memory guard reports it, with what is needed to repeat the call."""

    where: str
    case: Case
    seed: int
    at_end: bool
    """Whether the tensors lay against the end of their mappings, rather than the start."""
    access: str
    culprit: Culprit | None


class OutOfBounds(Rejection):
    def __init__(self, bad: BadAccess) -> None:
        self.bad_access, where = bad, bad.where
        kernel = f"the kernel {printable(bad.culprit.name)[:120]}" if bad.culprit else "a kernel"
        message = f"{where[0].upper()}{where[1:]}: {kernel} {bad.access}."
        super().__init__(Verdict.RUNTIME_ERROR, message, _BOUNDS_REMEDY)


def describe_access(report: GuardReport, edge: int | None, *, wrote: bool) -> str:
    """The guard numbers the edges: 2n is the start of its nth tensor, and 2n + 1 is the end."""
    if edge is None:
        return "made an illegal memory access, outside its tensors"
    number, is_after = divmod(edge, 2)
    tensor = printable(report.tensors[number])[:200] if 0 <= number < len(report.tensors) else "a tensor"
    return f"{'wrote' if wrote else 'read'} {'past the end' if is_after else 'before the start'} of {tensor}"
