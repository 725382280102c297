"""How the judge ends an evaluation that the entry has failed."""

from harness.schema.errors import Cause
from harness.schema.failure import Failure
from harness.schema.result import Finding, Verdict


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
