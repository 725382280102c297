"""Tuning shape by shape: search, then let the judge's loop say whether the winner is really faster."""

import dataclasses
import time
from collections.abc import Iterator, Sequence

from harness.backends.comparing import compare_entries
from harness.backends.evaluation import LocalEvaluator
from harness.backends.judge_pool import OnProgress
from harness.lint.report import lint
from harness.schema.entry import Entry
from harness.schema.errors import HarnessError, ProblemError, UnsupportedError
from harness.schema.options import Options
from harness.schema.problem import Case, Problem
from harness.schema.tuning import Found, SearchRequest
from harness.tuning.config_table import ConfigTable, Key
from harness.tuning.journal import Journal, Outcome

_FIRST_GUESS_OF_OVERHEAD_S = 5.0
_LEAST_SEARCH_S = 4.0


class Tuner:
    def __init__(
        self, evaluator: LocalEvaluator, problem: Problem, raw: bytes, path: str, options: Options
    ) -> None:
        self._evaluator, self._problem, self._options = evaluator, problem, options
        self._raw, self._submission = raw, Entry.from_bytes(raw, path)
        self._table = ConfigTable(raw)
        first = problem.cases_of("benchmark")[0]
        self._table.require_keys_like(_key(first), list(first.shape))
        self.journal = Journal(self._submission.sha256, problem.sha256, evaluator.device.gpu_uuid)

    def tune(self, cases: Sequence[Case], deadline: float, on_progress: OnProgress) -> Iterator[Outcome]:
        """Stops early if the time left is too little for a search. The journal keeps what was done."""
        waiting = [case for case in cases if case.label not in self.journal.outcomes]
        overhead_s = _FIRST_GUESS_OF_OVERHEAD_S
        for done, case in enumerate(waiting):
            started = time.monotonic()
            if deadline - started < overhead_s + _LEAST_SEARCH_S:
                return
            search_s = max(_LEAST_SEARCH_S, (deadline - started) / (len(waiting) - done) - overhead_s)
            outcome = self._tune_shape(case, search_s, on_progress)
            self.journal.add(outcome)
            yield outcome
            overhead_s = max(_FIRST_GUESS_OF_OVERHEAD_S, time.monotonic() - started - search_s)

    def tuned_source(self) -> bytes:
        raw = self._raw
        # A new row goes to the top of the table, so this order leaves them in the problem's.
        for case in reversed(self._problem.cases_of("benchmark")):
            if (outcome := self.journal.outcomes.get(case.label)) and outcome.config:
                raw = ConfigTable(raw).with_config(_key(case), outcome.config)
        return raw

    def _tune_shape(self, case: Case, search_s: float, on_progress: OnProgress) -> Outcome:
        try:
            found = self._search(case, search_s, on_progress)
            outcome = Outcome(case.label, "kept: nothing faster was found", configs_tried=found.configs_tried)
            if found.config is None:
                return outcome
            candidate = Entry.from_bytes(self._table.with_config(_key(case), found.config), "the candidate")
            pair = (self._submission, candidate)
            measured = compare_entries(
                self._evaluator, self._problem, pair, self._options, (case.label,), on_progress
            ).overall
        except (ProblemError, UnsupportedError):
            raise
        except HarnessError as error:
            return Outcome(case.label, f"kept: {str(error).splitlines()[0]}", failed=True)
        if not measured.second_is_faster:
            return dataclasses.replace(
                outcome, note="kept: the winner was not measurably faster", measured=measured
            )
        return dataclasses.replace(outcome, note="replaced", config=found.config, measured=measured)

    def _search(self, case: Case, budget_s: float, on_progress: OnProgress) -> Found:
        report = lint(self._problem, self._submission, rules=False)
        job = self._evaluator.job(self._problem, self._submission, self._options, report)
        return self._evaluator.judges.run(
            "tune", SearchRequest(job, case, budget_s), Found, self._problem, on_progress
        )


def _key(case: Case) -> Key:
    return tuple(tuple(value) if isinstance(value, list) else value for value in case.shape.values())
