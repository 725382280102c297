"""What the gate found: made from results and compilers' reports, and written for GitHub and as JUnit XML."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from harness.core.compilation import CompileReport
from harness.core.result import Result
from harness.core.text import printable
from harness.core.verdict import Finding, Verdict
from harness.core.verification import VerifyReport

Reach = Literal["run", "compiled", "neither"]
Status = Literal["passed", "not_run", "failed", "error"]
_LEVELS = {"failed": "error", "error": "error", "not_run": "warning"}
_IN_MESSAGE = {ord(character): f"%{ord(character):02X}" for character in "%\r\n"}
_IN_PROPERTY = _IN_MESSAGE | {ord(":"): "%3A", ord(","): "%2C"}
_ELEMENTS = {"failed": "failure", "error": "error", "not_run": "skipped"}
_COUNTS = {"failures": "failed", "errors": "error", "skipped": "not_run"}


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


def annotations(check: GateCheck) -> Iterator[str]:
    on_a_line = [finding for finding in check.findings if finding.line]
    for finding in on_a_line:
        message = f"{finding.message} {finding.remedy}"
        path = f"{check.path}/{finding.file}" if finding.file else check.path
        yield _command(finding.severity, path, finding.rule, message, finding.line)
    said = any(finding.severity == "error" and finding.message in check.message for finding in on_a_line)
    if (level := _LEVELS.get(check.status)) and not said:
        yield _command(level, check.path, check.verdict or "refused", f"{check.message}\n{check.detail}")


def _command(level: str, path: str, title: str, message: str, line: int | None = None) -> str:
    properties = {"file": path, "line": line, "title": f"kh gate: {title}"}
    listed = ",".join(
        f"{name}={printable(str(value)).translate(_IN_PROPERTY)}"
        for name, value in properties.items()
        if value
    )
    return f"::{level} {listed}::{printable(message).strip().translate(_IN_MESSAGE)}"


def junit_xml(checks: Sequence[GateCheck]) -> bytes:
    """An entry that was not run is skipped, never passed."""
    counts = {name: str(sum(check.status == status for check in checks)) for name, status in _COUNTS.items()}
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", counts, name="kh gate", tests=str(len(checks)))
    for check in checks:
        path = _text(check.path)
        case = ElementTree.SubElement(
            suite, "testcase", classname=check.kind, name=path, file=path, time=f"{check.duration_s:.3f}"
        )
        if check.reach:
            properties = ElementTree.SubElement(case, "properties")
            ElementTree.SubElement(properties, "property", name="reach", value=check.reach)
        if tag := _ELEMENTS.get(check.status):
            ElementTree.SubElement(case, tag, message=_text(check.message)).text = _text(check.detail)
        else:
            ElementTree.SubElement(case, "system-out").text = _text(check.message)
    ElementTree.indent(suites)
    document: bytes = ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _text(text: str) -> str:
    """Drops the characters that XML forbids. ElementTree writes them, and readers then refuse the file."""
    return re.sub("[\ufffe\uffff]", "", printable(text))
