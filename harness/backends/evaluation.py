"""Evaluations on this machine: lint, judge, stamp."""

import dataclasses
import os
import shlex
import time
from pathlib import Path

from harness.backends.judge_pool import JudgePool, OnProgress
from harness.host.devices import Device
from harness.lint.report import LintReport, lint
from harness.process.sandbox import chosen_mechanisms
from harness.schema.entry import Entry
from harness.schema.errors import HarnessError
from harness.schema.options import Options
from harness.schema.problem import Problem
from harness.schema.result import Result, Verdict
from harness.schema.tasks import Job


class LocalEvaluator:
    """Keeps its processes warm until it is closed. Safe to call from several threads."""

    def __init__(self, device: Device, root: Path) -> None:
        chosen_mechanisms()
        self.device = device
        self.judges = JudgePool(device.settings())
        self._private_paths = (str(root.resolve()), os.getcwd(), os.path.expanduser("~"))

    def evaluate(
        self,
        problem: Problem,
        submission: Entry,
        options: Options,
        on_progress: OnProgress | None = None,
    ) -> Result:
        """Every failure is a verdict, never an exception."""
        started = time.monotonic()
        report = lint(problem, submission, rules=options.static_checks)
        job = self.job(problem, submission, options, report)
        if refusal := report.refusal(on_gpu=self.device.is_gpu):
            result = unjudged(problem.name, submission.path, *refusal)
        else:
            try:
                result = self.judges.run("evaluate", job, Result, problem, on_progress)
            except HarnessError as error:
                result = unjudged(problem.name, submission.path, Verdict.of_error(error), str(error))
        return self._stamp(result, job, report, started)

    def job(self, problem: Problem, submission: Entry, options: Options, report: LintReport) -> Job:
        return Job(problem, submission, options, report.imports, self._private_paths)

    def _stamp(self, result: Result, job: Job, report: LintReport, started: float) -> Result:
        """Add what the judge was not asked to know."""
        return dataclasses.replace(
            result,
            findings=(*report.findings, *result.findings),
            escape_hatch_percent=report.escape_hatch_percent,
            replay=self._replay_command(result, job),
            mode=job.options.mode,
            source_sha256=job.submission.sha256,
            problem_sha256=job.problem.sha256,
            duration_s=round(time.monotonic() - started, 3),
        )

    def _replay_command(self, result: Result, job: Job) -> str | None:
        if result.accepted or result.seed is None:
            return None
        options = job.options
        words = ["kh", "eval", job.problem.origin, job.submission.path, "--mode", options.mode]
        words += ["--device", "cuda" if self.device.is_gpu else "cpu", "--seed", str(result.seed)]
        for flag, value in (("--timeout", options.timeout_s), ("--memory-gb", options.memory_gb)):
            words += [flag, f"{value:g}"] if value else []
        words += ["--strict-configs"] * options.strict_configs + ["--no-static-checks"] * (
            not options.static_checks
        )
        return shlex.join([*words, *job.problem.variant.flags()])

    def close(self) -> None:
        self.judges.close()

    def __enter__(self) -> "LocalEvaluator":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def unjudged(problem_name: str, submission_path: str, verdict: Verdict, text: str) -> Result:
    """The result of an evaluation that ended before the judge could give one."""
    message, _, detail = text.partition("\n")
    return Result(
        problem=problem_name, submission=submission_path, verdict=verdict, message=message, detail=detail
    )
