"""Compiling entries for a GPU, the same way with one or without."""

import os
from pathlib import Path

from harness.backends.judge_pool import JudgePool, OnProgress
from harness.lint.report import lint
from harness.process.sandbox import chosen_mechanisms
from harness.schema.compilation import DEFAULT_ARCH, CompileReport, CompileRequest
from harness.schema.entry import Entry
from harness.schema.errors import HarnessError
from harness.schema.options import Options
from harness.schema.problem import Problem
from harness.schema.result import Finding, Verdict
from harness.schema.tasks import Job


class Compiler:
    """Keeps its processes warm until it is closed. Safe to call from several threads."""

    def __init__(self, root: Path) -> None:
        chosen_mechanisms()
        # Triton chooses between interpreting and compiling as it is imported, so these are not the judges'.
        self._judges = JudgePool({"CUDA_VISIBLE_DEVICES": ""})
        self._private_paths = (str(root.resolve()), os.getcwd(), os.path.expanduser("~"))

    def compile(
        self,
        problem: Problem,
        submission: Entry,
        options: Options,
        arch: str = DEFAULT_ARCH,
        on_progress: OnProgress | None = None,
    ) -> CompileReport:
        """Every failure is a report, never an exception."""
        report = lint(problem, submission, rules=False)
        if refusal := report.refusal(on_gpu=True):
            return not_compiled(problem.name, submission.path, arch, *refusal, report.findings)
        request = CompileRequest(Job(problem, submission, options, report.imports, self._private_paths), arch)
        try:
            return self._judges.run("compile", request, CompileReport, problem, on_progress)
        except HarnessError as error:
            return not_compiled(problem.name, submission.path, arch, Verdict.of_error(error), str(error))

    def close(self) -> None:
        self._judges.close()

    def __enter__(self) -> "Compiler":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def not_compiled(
    problem: str, path: str, arch: str, verdict: Verdict, text: str, findings: tuple[Finding, ...] = ()
) -> CompileReport:
    message, _, detail = text.partition("\n")
    return CompileReport(
        problem=problem,
        submission=path,
        arch=arch,
        failure=verdict,
        message=message,
        detail=detail,
        findings=findings,
    )
