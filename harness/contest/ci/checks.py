"""What the gate found, made from the judge's results and the compiler's reports."""

from dataclasses import dataclass
from typing import Literal

from harness.core.compilation import CompileReport
from harness.core.result import Result
from harness.core.verdict import Finding, Verdict
from harness.core.verification import VerifyReport

Reach = Literal["run", "compiled", "neither"]
Status = Literal["passed", "not_run", "failed", "error"]


@dataclass(frozen=True)
class GateCheck:
    kind: Literal["file", "problem", "entry"]
    path: str
    """Relative to the workspace."""
    status: Status
    """`failed` means that the thing checked is at fault, and `error` that something else is."""
    message: str
    detail: str = ""
    reach: Reach | None = None
    """For an entry: how far it got."""
    verdict: str | None = None
    findings: tuple[Finding, ...] = ()
    duration_s: float = 0.0

    @property
    def exit_status(self) -> int:
        return {"failed": 1, "error": 3}.get(self.status, 0)


def refused_file(path: str, message: str) -> GateCheck:
    return GateCheck("file", path, "failed", message)


def problem_check(path: str, report: VerifyReport) -> GateCheck:
    if report.passed:
        return GateCheck("problem", path, "passed", f"Verified on {report.cases} cases.")
    first, *rest = report.failures
    return GateCheck("problem", path, "failed", first, "\n".join(rest))


def entry_check(path: str, result: Result, build: CompileReport | None) -> GateCheck:
    """`build` is None on a GPU, and for an entry that the static checks refused."""
    reach: Reach = "neither"
    if result.verdict is not Verdict.UNSUPPORTED and result.cases:
        reach = "run"
    elif build and not build.failure and build.kernels:
        reach = "compiled"
    findings = tuple(dict.fromkeys((*result.findings, *(build.findings if build else ()))))

    def check(status: Status, verdict: str, message: str, detail: str = "") -> GateCheck:
        return GateCheck("entry", path, status, message, detail, reach, verdict, findings)

    steps: list[Result | CompileReport] = [result, build] if build else [result]
    for step in steps:
        if step.verdict not in (Verdict.ACCEPTED, Verdict.UNSUPPORTED, "compiled"):
            status: Status = "failed" if Verdict(step.verdict).exit_status == 1 else "error"
            return check(status, str(step.verdict), step.message, step.detail)
    built = _describe_build(build)
    if result.accepted:
        return check("passed", result.verdict.value, f"{result.message} {built}".strip())
    verdict = "compiled" if reach == "compiled" else result.verdict.value
    return check("not_run", verdict, f"Not run, so it may be wrong. {built}".strip(), result.message)


def _describe_build(build: CompileReport | None) -> str:
    if build is None:
        return ""
    if build.failure:
        return f"Not compiled. {build.message}"
    return f"Compiled {len(build.kernels)} kernel(s) for {build.arch}." if build.kernels else ""
