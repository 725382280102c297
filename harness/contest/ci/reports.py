"""The gate's checks for a CI system: as GitHub's workflow commands, and as JUnit XML."""

import re
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from harness.contest.ci.checks import GateCheck
from harness.core.text import printable

_LEVELS = {"failed": "error", "error": "error", "not_run": "warning"}
_IN_MESSAGE = {ord(character): f"%{ord(character):02X}" for character in "%\r\n"}
_IN_PROPERTY = _IN_MESSAGE | {ord(":"): "%3A", ord(","): "%2C"}
_ELEMENTS = {"failed": "failure", "error": "error", "not_run": "skipped"}
_COUNTS = {"failures": "failed", "errors": "error", "skipped": "not_run"}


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
