"""The gate: verify the problems, and check the entries as far as this machine can."""

import dataclasses
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

from harness.contest.ci.changes import Change
from harness.contest.ci.checks import GateCheck, Status, entry_check, problem_check, refused_file
from harness.contest.ci.entrant import trespasses
from harness.contest.ci.plan import make_plan
from harness.contest.ci.slowdown import Records, against_record
from harness.core.entry import Entry
from harness.core.errors import HarnessError, UnsupportedError, UsageError
from harness.core.options import Options
from harness.core.problem import Problem
from harness.core.tasks import Compile, Evaluate
from harness.core.verdict import Failure
from harness.lint.report import lint
from harness.run.backend import Backend
from harness.run.verification import verify


@dataclasses.dataclass(frozen=True)
class Gate:
    root: Path
    backend: Backend
    options: Options
    records: Records | None = None
    """If given, an entry fails if it is measurably slower than its record."""

    def run(
        self, changes: Sequence[Change] | None = None, entrant: str | None = None
    ) -> Generator[GateCheck, None, None]:
        """Checks come in a fixed order, each as soon as it is known."""
        if entrant is not None and (refusals := trespasses(self.root, changes or (), entrant)):
            # Run nothing: the change may have edited a problem's code, which runs outside the sandbox.
            yield from refusals
            return
        plan = make_plan(self.root, changes)
        yield from plan.settled
        work = [(self._verify, *it) for it in plan.problems.items()]
        work += [(self._judge, *it) for it in plan.entries.items()]
        for check in self.backend.threads.map(lambda it: _timed(*it), work):
            unseen = entrant is not None and check.status == "not_run" and check.reach == "neither"
            yield dataclasses.replace(check, status="error") if unseen else check

    def _verify(self, path: str, problem: Problem) -> GateCheck:
        try:
            return problem_check(path, verify(self.backend, problem, self.root))
        except HarnessError as error:
            failure = Failure.of(error)
            status: Status = "not_run" if isinstance(error, UnsupportedError) else "error"
            return GateCheck(
                "problem", path, status, failure.message, failure.detail, verdict=failure.verdict.value
            )

    def _judge(self, path: str, problem: Problem) -> GateCheck:
        try:
            entry = dataclasses.replace(Entry.read(self.root / path), path=path)
        except UsageError as error:
            return refused_file(path, str(error).replace(str(self.root / path), path))
        on_gpu = any(device.gpu_uuid for device in self.backend.describe())
        recorded = self.records.row_of(self.root / path, problem) if self.records else None
        options = dataclasses.replace(self.options, mode="leaderboard" if on_gpu or recorded else "test")
        result, build = self.backend.run(Evaluate(problem, entry, options)), None
        if not on_gpu and not lint(problem, entry).refusal(on_gpu=True):
            build = self.backend.run(Compile(problem, entry, options))
        check = entry_check(path, result, build)
        if self.records is None or check.status != "passed":
            return check
        return against_record(
            check, recorded, result, lambda: self.backend.run(Evaluate(problem, entry, options))
        )


def _timed(check: Callable[[str, Problem], GateCheck], path: str, problem: Problem) -> GateCheck:
    started = time.monotonic()
    return dataclasses.replace(check(path, problem), duration_s=round(time.monotonic() - started, 3))
