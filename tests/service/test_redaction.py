import dataclasses

from harness.core.counters import Counters
from harness.core.result import NOT_CONFIRMED, CaseResult, Result
from harness.core.verdict import Finding, Verdict
from harness.service.redaction import public_result


def test_an_entrant_learns_that_a_time_was_raised_but_reads_nothing_that_the_entry_wrote():
    findings = tuple(Finding(rule, "warning", "N=77", remedy="N=77") for rule in (NOT_CONFIRMED, "made-up"))
    cases = (CaseResult("hidden", "N=77", {"N": 77}, passed=True, calls=2),)
    result = Result(
        problem="p", submission="s", verdict=Verdict.ACCEPTED, message="", findings=findings, cases=cases
    )
    shown = public_result(dataclasses.replace(result, counters=Counters(report=b"N=77")))
    assert shown.counters is None
    assert [finding.rule for finding in shown.findings] == [NOT_CONFIRMED]
    assert "N=77" not in shown.to_json()
