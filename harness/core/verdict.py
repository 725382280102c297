"""Verdicts, findings, and why a task failed, as values that can pass between processes."""

import enum
import traceback
from dataclasses import dataclass
from typing import Literal

from harness.core.errors import Cause, HarnessError, ProblemError, UnsupportedError


class Verdict(enum.StrEnum):
    ACCEPTED = "accepted"
    WRONG_ANSWER = "wrong_answer"
    RULE_VIOLATION = "rule_violation"
    COMPILE_ERROR = "compile_error"
    RUNTIME_ERROR = "runtime_error"
    TIMEOUT = "timeout"
    MEMORY_LIMIT = "memory_limit"
    UNSUPPORTED = "unsupported"
    PROBLEM_ERROR = "problem_error"
    HARNESS_ERROR = "harness_error"

    @property
    def exit_status(self) -> int:
        if self is Verdict.ACCEPTED:
            return 0
        return 3 if self in (Verdict.UNSUPPORTED, Verdict.PROBLEM_ERROR, Verdict.HARNESS_ERROR) else 1

    @classmethod
    def of_error(cls, error: HarnessError) -> "Verdict":
        return next(
            (verdict for verdict, kind in _ERRORS.items() if isinstance(error, kind)), cls.HARNESS_ERROR
        )


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Literal["error", "warning"]
    message: str
    line: int | None = None
    remedy: str = ""
    file: str | None = None
    """Its path in the entry's folder. None for a lone file."""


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
