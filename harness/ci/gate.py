"""The gate: verify the problems, and check the entries as far as this machine can."""

import dataclasses
import os
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from harness.backends.compiler import Compiler
from harness.backends.evaluation import LocalEvaluator
from harness.backends.verification import verify_problem
from harness.ci import outcomes
from harness.ci.changes import Change
from harness.ci.entrant import trespasses
from harness.ci.plan import Plan, make_plan
from harness.ci.report import GateCheck, refused_file
from harness.lint.report import lint
from harness.schema.entry import Entry
from harness.schema.errors import HarnessError, UnsupportedError, UsageError
from harness.schema.options import Options
from harness.schema.problem import Problem
from harness.schema.result import Verdict

# Each thread holds a judge and a worker, and on a GPU both hold a benchmark's tensors.
_MOST_THREADS_ON_CPU, _THREADS_ON_GPU = 8, 3
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Gate:
    root: Path
    evaluator: LocalEvaluator
    compiler: Compiler
    options: Options

    def run(
        self, changes: Sequence[Change] | None = None, entrant: str | None = None
    ) -> Generator[GateCheck, None, None]:
        """Checks come in a fixed order, each as soon as it is known."""
        if entrant is not None and (refusals := trespasses(changes or (), entrant)):
            # Nothing may run now: a problem's code, which may have been edited, runs outside the sandbox.
            yield from refusals
            return
        plan = make_plan(self.root, changes)
        yield from plan.settled
        for check in self._carry_out(plan):
            unseen = entrant is not None and check.status == "not_run" and check.reach == "neither"
            yield dataclasses.replace(check, status="error") if unseen else check

    def _carry_out(self, plan: Plan) -> Iterator[GateCheck]:
        cores = min(len(os.sched_getaffinity(0)), _MOST_THREADS_ON_CPU)
        pool = ThreadPoolExecutor(_THREADS_ON_GPU if self.evaluator.device.is_gpu else cores)
        try:
            pending = [self._start_problem(pool, path, problem) for path, problem in plan.problems.items()]
            pending += [self._start_entry(pool, path, problem) for path, problem in plan.entries.items()]
            for finish in pending:
                yield finish()
        finally:
            # After an interrupt, closing the evaluator and the compiler ends what is under way.
            pool.shutdown(wait=False, cancel_futures=True)

    def _start_problem(
        self, pool: ThreadPoolExecutor, path: str, problem: Problem
    ) -> Callable[[], GateCheck]:
        verifying = _start(pool, self._verify, path, problem)

        def finish() -> GateCheck:
            check, duration_s = verifying.result()
            return dataclasses.replace(check, duration_s=round(duration_s, 3))

        return finish

    def _verify(self, path: str, problem: Problem) -> GateCheck:
        try:
            return outcomes.problem_check(path, verify_problem(self.evaluator, problem))
        except HarnessError as error:
            message, _, detail = str(error).partition("\n")
            check = GateCheck(
                "problem", path, "error", message, detail, verdict=Verdict.of_error(error).value
            )
            return (
                dataclasses.replace(check, status="not_run") if isinstance(error, UnsupportedError) else check
            )

    def _start_entry(self, pool: ThreadPoolExecutor, path: str, problem: Problem) -> Callable[[], GateCheck]:
        try:
            submission = dataclasses.replace(Entry.read(self.root / path), path=path)
        except UsageError as error:
            refusal = refused_file(path, str(error))
            return lambda: refusal
        on_gpu = self.evaluator.device.is_gpu
        options = dataclasses.replace(self.options, mode="leaderboard" if on_gpu else "test")
        judging = _start(pool, self.evaluator.evaluate, problem, submission, options)
        compiling = None
        if not on_gpu and not lint(problem, submission).refusal(on_gpu=True):
            compiling = _start(pool, self.compiler.compile, problem, submission, options)

        def finish() -> GateCheck:
            result, judging_s = judging.result()
            build, compiling_s = compiling.result() if compiling else (None, 0.0)
            check = outcomes.entry_check(path, result, build)
            return dataclasses.replace(check, duration_s=round(judging_s + compiling_s, 3))

        return finish


def _start(
    pool: ThreadPoolExecutor, function: Callable[..., T], *arguments: object
) -> Future[tuple[T, float]]:
    """Its result comes with the seconds that it took."""

    def timed() -> tuple[T, float]:
        started = time.monotonic()
        return function(*arguments), time.monotonic() - started

    return pool.submit(timed)
