"""Judging completions concurrently. Identical entries are judged only once."""

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass
from typing import Any

from harness.api.control import ControlledJudge, has_no_score
from harness.api.evaluator import Session, name_of
from harness.core.entry import MAIN_FILE
from harness.core.errors import HarnessError, UsageError
from harness.core.options import Options, Variant
from harness.core.problem import Problem
from harness.core.result import Result
from harness.core.tasks import Evaluate
from harness.core.verdict import Failure, Verdict
from harness.run.evaluation import unjudged
from harness.run.reply import entry_in_reply

# A result takes a few kB, and at most about 100.
_MOST_REMEMBERED = 1024
# A data set may begin with a few problems that cannot run here. This many failures mean a bad set-up.
_MOST_WITHOUT_A_SCORE = 64


@dataclass(frozen=True)
class Sample:
    reply: Any
    problem: Any
    problem_source: Any


@dataclass(frozen=True)
class _Pending:
    task: Evaluate
    future: Future[Result]

    def result(self) -> Result:
        try:
            return self.future.result()
        except CancelledError:
            error = HarnessError("The reward was closed or interrupted before this entry was judged.")
            return unjudged(error, self.task.problem, self.task.entry, self.task.options)


class GroupJudge:
    """Safe to call from several threads, whose entries then share one queue."""

    def __init__(self, session: Session, options: Options, variant: Variant) -> None:
        self.session, self._options, self._variant = session, session.backend.sandboxed(options), variant
        self._judge = ControlledJudge(lambda task: session.backend.run(task))
        self._without_a_score = 0
        self._lock = threading.Lock()
        self._known: dict[tuple[str, str, str | None], Future[Result]] = {}
        """A cache of results by problem and entry, with the most recently used last."""

    def results(self, samples: Sequence[Sample], *, is_only_problem: bool) -> list[Result]:
        """A mistake in the set-up raises an error. Any other failure affects only that sample's result."""
        self.session.require_open()
        problems: dict[str, Problem | HarnessError] = {}
        started: list[Result | _Pending] = []
        try:
            started += (self._start(sample, problems) for sample in samples)
            results = [it if isinstance(it, Result) else it.result() for it in started]
        except BaseException:
            # After Ctrl-C, Python would otherwise judge the whole queue before it exits.
            for pending in started:
                if isinstance(pending, _Pending):
                    pending.future.cancel()
            raise
        results = [self._judge.settled(result) for result in results]
        self._require_progress(results, is_only_problem)
        return results

    def _start(self, sample: Sample, problems: dict[str, Problem | HarnessError]) -> Result | _Pending:
        if (given := repr((sample.problem, sample.problem_source))) not in problems:
            try:
                problems[given] = self.session.problem(sample.problem, sample.problem_source, self._variant)
            except UsageError:
                raise
            except HarnessError as error:
                problems[given] = error
        if isinstance(problem := problems[given], HarnessError):
            return unjudged(problem, name_of(sample.problem), MAIN_FILE, self._options)
        task = Evaluate(problem, entry_in_reply(sample.reply, problem), self._options)
        key = (problem.sha256 + problem.name, task.entry.sha256, task.entry.defect)
        with self._lock:
            future = self._known.pop(key, None)
            if future is None or _was_not_judged(future):
                try:
                    future = self.session.backend.threads.submit(self._judge.judge, task)
                except HarnessError as error:
                    return unjudged(error, problem, task.entry, self._options)
            self._known[key] = future
            if len(self._known) > _MOST_REMEMBERED:
                del self._known[next(iter(self._known))]
        return _Pending(task, future)

    def _require_progress(self, results: list[Result], is_only_problem: bool) -> None:
        """Raises if no entry has ever been judged, and more tries are unlikely to change that."""
        for result in filter(has_no_score, () if self._judge.has_judged else results):
            self._without_a_score += 1
            is_lasting = is_only_problem and result.verdict is not Verdict.HARNESS_ERROR
            if is_lasting or self._without_a_score >= _MOST_WITHOUT_A_SCORE:
                message = f"The reward cannot score any entry. On {result.problem}: {result.message}"
                raise Failure(result.verdict, message, result.detail).as_error()


def _was_not_judged(future: Future[Result]) -> bool:
    """Such a result is not reused, since the server may have come back or disk space been freed."""
    if not future.done():
        return False
    return future.cancelled() or future.exception() is not None or future.result().verdict.exit_status == 3
