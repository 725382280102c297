"""How the judge ends an evaluation that the entry has failed."""

from harness.schema.result import Finding, Verdict


class Rejection(Exception):
    def __init__(
        self, verdict: Verdict, message: str, detail: str = "", finding: Finding | None = None
    ) -> None:
        super().__init__(message)
        self.verdict, self.message, self.detail, self.finding = verdict, message, detail, finding


def violation(rule: str, message: str, remedy: str = "") -> Rejection:
    return Rejection(Verdict.RULE_VIOLATION, message, finding=Finding(rule, "error", message, remedy=remedy))
