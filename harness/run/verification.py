"""Verifying a problem: the judge's proofs, then its statement and the entries that are filed beside it."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from harness.core.entry import Entry
from harness.core.entry_files import is_left_out
from harness.core.errors import HarnessError, ProblemError, UsageError, os_errors_as
from harness.core.options import Options
from harness.core.problem import Problem
from harness.core.tasks import Evaluate, OnProgress, Progress, Verify, ignore_progress
from harness.core.text import did_you_mean
from harness.core.verdict import Verdict
from harness.core.verification import Proof, VerifyReport
from harness.formats.catalog import path_of, read_entry
from harness.run.backend import Backend
from harness.starters.problem import has_scaffolds_statement

_SCAFFOLDS_STATEMENT = (
    "The statement is still the one that `kh new --problem` wrote, and entrants will take it for the task. "
    "Rewrite README.md."
)
_ENTRIES = "entries"
# The verdicts with exit status 3 are not the entry's fault, so no entry can be expected to get one.
_VERDICTS = [verdict.value for verdict in Verdict if verdict.exit_status != 3]


def verify(
    backend: Backend, problem: Problem, root: Path, on_progress: OnProgress = ignore_progress
) -> VerifyReport:
    """The same problem and device give the same report. Raises ProblemError if the problem cannot run."""
    filed = list(filed_entries(path_of(problem, root)))
    report = backend.run(Verify(problem), on_progress)
    # As in `kh gate`: on a GPU, judge it like a submission; on the CPU, run only the tests.
    options = Options(mode="leaderboard" if report.device == "cuda" else "test", seed=0)
    proofs, warnings = list(report.proofs), list(report.warnings)
    warnings += [_SCAFFOLDS_STATEMENT] if has_scaffolds_statement(problem) else []
    for done, (name, wanted, entry) in enumerate(filed):
        on_progress(Progress(f"judging {name}", done, len(filed)))
        result = backend.run(Evaluate(problem, entry, options))
        if result.verdict is Verdict.UNSUPPORTED:
            warnings.append(f"{name} was not run here. {result.message}")
        elif result.verdict is Verdict.HARNESS_ERROR:
            raise HarnessError(f"{name} could not be judged. {result.message}")
        elif result.verdict is wanted:
            proofs.append(Proof(name, True, f"{name} gets {wanted}."))
        else:
            proofs.append(Proof(name, False, f"{name} gets {result.verdict}, not {wanted}. {result.message}"))
    return dataclasses.replace(report, proofs=tuple(proofs), warnings=tuple(warnings))


def filed_entries(problem_folder: Path) -> Iterator[tuple[str, Verdict, Entry]]:
    """The examples beside a problem: each one's path, the verdict that its folder is named for, and itself.

    They are not part of the Problem, so they do not affect its hash and are not sent along with it.
    """
    if not (problem_folder / _ENTRIES).is_dir():
        return
    for folder in _contents(problem_folder / _ENTRIES):
        if folder.name not in _VERDICTS:
            raise ProblemError(
                f"{folder} is not a folder named for a verdict.{did_you_mean(folder.name, _VERDICTS)} "
                f"File each entry under one of {', '.join(_VERDICTS)}."
            )
        for path in _contents(folder):
            try:
                entry = read_entry(path)
            except UsageError as error:
                raise ProblemError(str(error)) from None
            # A file that is not source text would get compile_error, and so pass unnoticed in that folder.
            if entry.defect:
                raise ProblemError(f"{path} is not an entry. {entry.defect}")
            yield path.relative_to(problem_folder).as_posix(), Verdict(folder.name), entry


def _contents(folder: Path) -> list[Path]:
    """The folder's contents, without Markdown notes, hidden files and `__pycache__`."""
    with os_errors_as(ProblemError, f"Cannot list {folder}"):
        return sorted(it for it in folder.iterdir() if not is_left_out(it.name) and it.suffix != ".md")
