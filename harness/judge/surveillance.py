"""Running calls under a trace, and auditing it."""

import contextlib
from collections.abc import Iterator

from harness.judge.evidence import Evidence
from harness.judge.examiner import Examiner
from harness.judge.rejection import Rejection
from harness.judge.trace_audit import Window, cut_into_windows
from harness.model.messages import Done, StartTrace, StopTrace, Trace
from harness.model.result import Verdict


class Surveillance:
    def __init__(self, examiner: Examiner, evidence: Evidence) -> None:
        self.examiner, self.evidence = examiner, evidence
        self.trace = Trace((), (), ())
        """The latest one."""
        self.windows: list[Window] = []
        """One for each call of the latest trace, on a GPU."""

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The judge writes inputs only in here, so the entry never sees any that the trace does not cover."""
        self.examiner.records = []
        self.examiner.contestant.ask(StartTrace(), Done, "between calls")
        try:
            yield
        except Rejection as rejection:
            # A broken rule explains a wrong answer, as with a stream that was never joined.
            if rejection.verdict is Verdict.WRONG_ANSWER and self.examiner.contestant.alive:
                try:
                    self._audit()
                except Rejection as found:
                    if found.finding and found.finding.rule != "tampering":
                        raise found from None
            elif self.examiner.contestant.alive:
                with contextlib.suppress(Rejection):
                    self._audit()
            raise
        self._audit()

    def _audit(self) -> None:
        self.trace = self.examiner.contestant.ask(StopTrace(), Trace, "between calls")
        self.windows = []
        try:
            self.evidence.refuse_banned(self.trace)
            if self.examiner.context.on_gpu:
                allowances = [(record.poison_fills, record.output_copies) for record in self.examiner.records]
                self.windows = cut_into_windows(self.trace, allowances)
        finally:
            self.evidence.add(self.trace, self.windows)
