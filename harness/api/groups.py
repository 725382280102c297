"""Judging completions side by side, and each distinct entry once."""

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from harness.api.reply import entry_in_reply
from harness.api.session import Session, name_of
from harness.backends.evaluation import unjudged
from harness.schema.entry import MAIN_FILE
from harness.schema.errors import HarnessError
from harness.schema.options import Options
from harness.schema.problem import Problem, Variant
from harness.schema.result import Result
from harness.schema.tasks import Evaluate

# A result takes a few kB, and at most about 100.
_MOST_REMEMBERED = 1024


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
            error = HarnessError("The reward was closed or interrupted before this entry's turn.")
            return unjudged(error, self.task.problem, self.task.entry, self.task.options)


class GroupJudge:
    """Safe to call from several threads, whose entries then share one queue."""

    def __init__(self, session: Session, options: Options, variant: Variant) -> None:
        self.session, self._options, self._variant = session, options, variant
        self._lock = threading.Lock()
        self._threads: ThreadPoolExecutor | None = None
        self._known: dict[tuple[str, str, str | None], Future[Result]] = {}
        """By problem and entry, with the latest used last."""

    def results(self, samples: Sequence[Sample]) -> list[Result]:
        """Whatever goes wrong with one sample is its result, and leaves the others alone."""
        self.session.require_open()
        problems: dict[str, Problem | HarnessError] = {}
        started: list[Result | _Pending] = []
        try:
            started += (self._start(sample, problems) for sample in samples)
            return [it if isinstance(it, Result) else it.result() for it in started]
        except BaseException:
            # After Ctrl-C, Python would otherwise judge the whole queue before it exits.
            for pending in started:
                if isinstance(pending, _Pending):
                    pending.future.cancel()
            raise

    def close(self) -> None:
        self.session.close()
        if self._threads and not self.session.is_inherited:
            self._threads.shutdown(wait=False, cancel_futures=True)

    def _start(self, sample: Sample, problems: dict[str, Problem | HarnessError]) -> Result | _Pending:
        if (given := repr((sample.problem, sample.problem_source))) not in problems:
            try:
                problems[given] = self.session.problem(sample.problem, sample.problem_source, self._variant)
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
                    self._threads = self._threads or ThreadPoolExecutor(self.session.backend.capacity())
                except HarnessError as error:
                    return unjudged(error, problem, task.entry, self._options)
                future = self._threads.submit(self._run, task)
            self._known[key] = future
            if len(self._known) > _MOST_REMEMBERED:
                del self._known[next(iter(self._known))]
        return _Pending(task, future)

    def _run(self, task: Evaluate) -> Result:
        try:
            return self.session.backend.run(task)
        except HarnessError as error:
            return unjudged(error, task.problem, task.entry, task.options)


def _was_not_judged(future: Future[Result]) -> bool:
    """A server may have come back since, or a disk been cleared."""
    if not future.done():
        return False
    return future.cancelled() or future.exception() is not None or future.result().verdict.exit_status == 3
