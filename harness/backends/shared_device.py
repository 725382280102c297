"""Many evaluations on one device at once, each with the verdict and the time it would get alone."""

import functools
import re
from pathlib import Path

from harness.backends.evaluation import LocalEvaluator
from harness.backends.failure import failure_result
from harness.backends.judge_pool import OnProgress
from harness.backends.turns import Turns
from harness.host.devices import Device
from harness.schema.entry import Entry
from harness.schema.options import Options
from harness.schema.problem import Problem, Variant
from harness.schema.result import Result, Verdict

# A shortage can strike the judge, the problem's code or the entry, and each library words it differently.
_SHORTAGE = re.compile(
    r"out.?of.?memory|MemoryError|ALLOC(ATION)?_FAILED|MemoryAllocation|allocate memory|SIGKILL"
    r"|CUBLAS_STATUS_NOT_INITIALIZED|CUDNN_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR)|unable to find an engine",
    re.IGNORECASE,
)


class SharedDevice:
    """Safe to call from several threads. On a GPU, the judges' own lock lets one time alone."""

    def __init__(self, device: Device, root: Path) -> None:
        self._evaluator = LocalEvaluator(device, root)
        self._turns = Turns()
        self._too_large_to_share: set[tuple[str, Variant]] = set()

    def evaluate(
        self,
        problem: Problem,
        submission: Entry,
        options: Options,
        on_progress: OnProgress | None = None,
    ) -> Result:
        """Every failure is a verdict, never an exception."""
        attempt = functools.partial(self._attempt, problem, submission, options, on_progress)
        if options.mode != "test" and not self._evaluator.device.is_gpu:
            with self._turns.alone():
                return attempt()
        judges, posed = self._evaluator.judges, (problem.sha256, problem.variant)
        if posed not in self._too_large_to_share:
            with self._turns.together() as turn:
                idle_judges_hold_memory = judges.idle_count > 1
                result = attempt()
            if not (_ran_short(result) and (turn.had_company or idle_judges_hold_memory)):
                return result
        with self._turns.alone():
            if judges.idle_count > 1 or posed not in self._too_large_to_share:
                judges.retire_idle()
            result = attempt()
            if not _ran_short(result):
                self._too_large_to_share.add(posed)
            return result

    def close(self) -> None:
        self._evaluator.close()

    def _attempt(
        self, problem: Problem, submission: Entry, options: Options, on_progress: OnProgress | None
    ) -> Result:
        try:
            return self._evaluator.evaluate(problem, submission, options, on_progress)
        except Exception as error:
            return failure_result(error, problem, submission, options)


def _ran_short(result: Result) -> bool:
    if result.verdict is Verdict.MEMORY_LIMIT:
        return True
    return not result.accepted and bool(_SHORTAGE.search(f"{result.message}\n{result.detail}"))
