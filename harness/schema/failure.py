"""Why a task did not succeed, as a value that can pass between processes."""

import traceback
from dataclasses import dataclass

from harness.schema.errors import Cause, HarnessError, ProblemError, UnsupportedError
from harness.schema.result import Finding, Verdict

_ERRORS = {Verdict.PROBLEM_ERROR: ProblemError, Verdict.UNSUPPORTED: UnsupportedError}


@dataclass(frozen=True)
class Failure:
    verdict: Verdict
    message: str
    detail: str = ""
    finding: Finding | None = None
    """The rule that was broken, if any."""
    cause: Cause | None = None

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        """Any exception but a HarnessError is a bug of ours, and comes with its traceback."""
        if not isinstance(error, HarnessError):
            detail = "".join(traceback.format_exception(error, limit=-20))
            return cls(Verdict.HARNESS_ERROR, f"The harness failed: {error!r}", detail)
        message, _, detail = str(error).partition("\n")
        return cls(Verdict.of_error(error), message, detail, cause=error.cause)

    def as_error(self) -> HarnessError:
        kind = _ERRORS.get(self.verdict, HarnessError)
        return kind(f"{self.message}\n{self.detail}".strip(), cause=self.cause)
