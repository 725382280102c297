"""Running an entry's calls under the profiler, and auditing the trace of them."""

import contextlib
from collections.abc import Iterator

import torch

from harness.core import limits
from harness.core.errors import UnsupportedError
from harness.core.messages import Done, StartTrace, StopTrace, Trace
from harness.core.verdict import Verdict
from harness.judge.audit.evidence import Evidence
from harness.judge.audit.trace import cut_into_windows
from harness.judge.call_loop import CallLoop
from harness.judge.rejection import Rejection
from harness.runtime.tracer import Tracer

# A new trace begins after this much time in calls. Some libraries launch kernels by the hundred thousand, and
# one trace of all their calls would overflow.
_LONGEST_TRACE_US = 1_000_000


class TraceAuditor:
    def __init__(self, loop: CallLoop) -> None:
        self.loop, self.evidence = loop, Evidence(loop.problem.rules)
        self._is_tracing = False

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Make every call inside this, so that the entry never sees inputs while no trace is running."""
        self._start_trace()
        self.loop.after_right_answer = self._renew_long_trace
        try:
            yield
        except Rejection as rejection:
            if self._is_tracing and self.loop.worker.alive:
                self._raise_cause_of(rejection)
            raise
        self._audit()

    def _raise_cause_of(self, rejection: Rejection) -> None:
        """Reports a broken rule in place of the wrong answer that it explains, such as an unjoined stream."""
        try:
            self._audit()
        except Rejection as found:
            broke_rule = found.finding and found.finding.rule != "tampering"
            if broke_rule and rejection.verdict is Verdict.WRONG_ANSWER:
                raise found from None

    def _start_trace(self) -> None:
        self.loop.worker.ask(StartTrace(), Done, "between calls")
        self.loop.records, self._is_tracing = [], True

    def _renew_long_trace(self) -> None:
        if sum(record.wall_us for record in self.loop.records) > _LONGEST_TRACE_US:
            # Reading a long trace takes seconds of host time, in which a GPU is idle.
            with self.loop.context.lock.lent() if self.loop.context.on_gpu else contextlib.nullcontext():
                self._audit()
                self._start_trace()

    def _audit(self) -> None:
        traced, self._is_tracing = self.loop.records, False
        trace = self.loop.worker.ask(StopTrace(), Trace, "between calls")
        try:
            self.evidence.refuse_banned(trace)
            if trace.overflowed:
                raise Rejection(
                    Verdict.UNSUPPORTED,
                    f"The entry launched more than {limits.LAUNCHES:,} kernels in a call, too many to audit.",
                )
            if self.loop.context.on_gpu:
                if traced and not trace.activities:
                    _require_working_profiler()
                allowances = [(it.poison_fills, it.output_copies) for it in traced]
                windows = cut_into_windows(trace, allowances, sum(it.evictions for it in traced))
                for record, window in zip(traced, windows, strict=True):
                    record.window = window
        finally:
            # In a first call, an autotuner's trials spend most of the GPU's time in torch, clearing L2.
            self.evidence.add(trace, (it.window for it in traced if it.window and not it.is_first))


def _require_working_profiler() -> None:
    """An empty trace is held against the entry only if the judge's own is not empty too."""
    tracer = Tracer(gpu=True, operators=False)
    torch.ones(1, device="cuda").item()
    if not tracer.stop().activities:
        raise UnsupportedError(
            "The profiler records nothing on this GPU, so no call can be audited. "
            "Stop any other profiler, such as nsys or DCGM's, and check that CUPTI suits the driver."
        )
