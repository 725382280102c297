"""One evaluation, from the entry's text to its result. The judge's part is judge/tasks/judge_entry.py."""

import shlex
import time
from collections.abc import Callable
from dataclasses import replace

from harness.core.codec import decode
from harness.core.entry import Entry
from harness.core.entry_files import BadFolder
from harness.core.options import Options, flags
from harness.core.problem import Problem
from harness.core.result import TIMING_METHODS, Observation, Result
from harness.core.score import Scoring
from harness.core.tasks import Evaluate, Reply
from harness.core.verdict import Failure, Verdict
from harness.host.compatibility import require_supported_triton
from harness.host.devices import Device
from harness.lint.report import LintReport

_WORTH_DEBUGGING = (Verdict.WRONG_ANSWER, Verdict.RUNTIME_ERROR, Verdict.TIMEOUT)
Lint = Callable[..., LintReport]
"""`harness.lint.report.lint`, or a function that runs it elsewhere."""


def evaluate(
    task: Evaluate, device: Device, lint: Lint, judge: Callable[[tuple[str, ...]], Reply]
) -> tuple[Result, Failure | None]:
    """Lint the entry, call `judge` with its imports if the linter allows, and compute the score."""
    started, report, seen = time.monotonic(), LintReport(), Observation()
    try:
        report = lint(task.problem, task.entry, rules=task.options.static_checks)
        if not (failure := report.refusal(on_gpu=device.is_gpu)):
            require_supported_triton(report.imports, on_gpu=device.is_gpu)
            device.require_support_for(report.languages)
            reply = judge(report.imports)
            failure, seen = reply.failure, decode(Observation, reply.value or {})
    except BrokenPipeError:
        # The reader of the progress output has gone. That is not the entry's fault, so it is no verdict.
        raise
    except Exception as error:
        failure = Failure.of(error)

    timings = [case.timing for case in seen.cases if case.timing and not failure]
    scoring = Scoring.of(seen.cases, task.problem.mean)
    broken_rule = [failure.finding] if failure and failure.finding else []
    result = Result(
        problem=task.problem.name,
        submission=task.entry.path,
        verdict=failure.verdict if failure else Verdict.ACCEPTED,
        message=failure.message if failure else _accepted_message(seen),
        detail=failure.detail if failure else "",
        replay=_replay_command(task, seen) if failure and seen.seed is not None else None,
        language=seen.language,
        debug=_debug_command(task, seen) if failure and failure.verdict in _WORTH_DEBUGGING else None,
        score_us=scoring.score(timing.median_us for timing in timings),
        interval_us=scoring.interval(
            [timing.median_us for timing in timings],
            [timing.interval_us for timing in timings],
            on_gpu=seen.environment.device_type == "cuda",
        ),
        kernel_us=scoring.score(timing.kernel_us for timing in timings),
        baseline_us=scoring.score(timing.baseline_us for timing in timings),
        floor_us=scoring.score(timing.floor_us for timing in timings),
        escape_hatch_percent=report.escape_hatch_percent,
        findings=(*report.findings, *broken_rule, *seen.warnings),
        mode=task.options.mode,
        seed=seen.seed,
        source_sha256=task.entry.sha256,
        problem_sha256=task.problem.sha256,
        timing_method=TIMING_METHODS[seen.environment.device_type],
        duration_s=round(time.monotonic() - started, 3),
        environment=seen.environment,
        cases=seen.cases,
        log=seen.log,
        own_kernel_percent=seen.own_kernel_percent,
        failed_draws=seen.failed_draws,
        trivial_answers=seen.trivial_answers,
        passing_tolerance=seen.passing_tolerance,
        build=seen.build,
        mean=task.problem.mean,
        counters=seen.counters,
    )
    return result, failure


def unjudged(error: Exception, problem: Problem | str, entry: Entry | str, options: Options) -> Result:
    """The result of an evaluation that could not start. A problem or entry that did not load is a name."""
    failure = (
        Failure(Verdict.COMPILE_ERROR, str(error)) if isinstance(error, BadFolder) else Failure.of(error)
    )
    return Result(
        problem=problem if isinstance(problem, str) else problem.name,
        submission=entry if isinstance(entry, str) else entry.path,
        verdict=failure.verdict,
        message=failure.message,
        detail=failure.detail,
        mode=options.mode,
        source_sha256="" if isinstance(entry, str) else entry.sha256,
        problem_sha256="" if isinstance(problem, str) else problem.sha256,
    )


def _debug_command(task: Evaluate, seen: Observation) -> str | None:
    if not seen.failed_call:
        return None
    options = Options(
        seed=seen.seed, strict_configs=task.options.strict_configs, plain_build=task.options.plain_build
    )
    return _command("debug", task, seen, options, *seen.failed_call.words())


def _replay_command(task: Evaluate, seen: Observation) -> str:
    return _command("eval", task, seen, replace(task.options, seed=seen.seed))


def _command(verb: str, task: Evaluate, seen: Observation, options: Options, *more: str) -> str:
    words = ["kh", verb, task.problem.origin, task.entry.path, "--device", str(seen.environment.device_type)]
    return shlex.join([*words, *flags(options, task.problem.variant), *more])


def _accepted_message(seen: Observation) -> str:
    checked = f"Right on all {sum(case.calls for case in seen.cases)} calls of {len(seen.cases)} cases"
    if seen.environment.interpreted:
        return f"{checked}, in Triton's interpreter on the CPU: checked, but not timed."
    return f"{checked}, on {seen.environment.device}."
