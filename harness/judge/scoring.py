"""The figures and remarks that follow from an evaluation's cases."""

import dataclasses
from collections.abc import Iterator, Sequence

from harness.schema.result import CaseResult, Environment, Finding, Result
from harness.schema.statistics import geometric_interval, geometric_mean


def scored(result: Result) -> Result:
    timings = [case.timing for case in result.cases if case.timing]
    if not timings:
        return result
    return dataclasses.replace(
        result,
        score_us=geometric_mean(timing.median_us for timing in timings),
        interval_us=geometric_interval([timing.interval_us for timing in timings]),
        kernel_us=geometric_mean(timing.kernel_us for timing in timings),
        baseline_us=geometric_mean(timing.baseline_us for timing in timings),
        floor_us=geometric_mean(timing.floor_us for timing in timings),
    )


def accepted_message(cases: Sequence[CaseResult], environment: Environment) -> str:
    checked = f"Right on all {sum(case.calls for case in cases)} calls of {len(cases)} cases"
    if environment.interpreted:
        return f"{checked}, in Triton's interpreter on the CPU: checked, but not timed."
    return f"{checked}, on {environment.device}."


def standing_warnings(cases: Sequence[CaseResult], environment: Environment) -> Iterator[Finding]:
    if environment.other_gpu_processes:
        message = f"{environment.other_gpu_processes} other process(es) on the GPU may have slowed the entry."
        yield Finding("gpu-shared", "warning", message, remedy="Time it again on an idle card.")
    if environment.device_type == "cuda" and any(
        case.timing and case.timing.includes_host_time for case in cases
    ):
        message = "The entry waits for the GPU inside a call, so its time includes host time."
        yield Finding(
            "synchronises", "warning", message, remedy="Avoid .item(), .cpu(), .tolist() and synchronize()."
        )
    if environment.protections_off:
        message = f"The sandbox ran without protection for: {', '.join(environment.protections_off)}."
        yield Finding(
            "sandbox-partial", "warning", message, remedy="Use --require-sandbox to refuse such a machine."
        )
