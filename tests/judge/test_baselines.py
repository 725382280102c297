"""Timing trusted code while other jobs stall the driver."""

import statistics
from types import SimpleNamespace

import pytest

from harness.core.messages import Activity, Reading, Trace
from harness.judge.timing import baselines
from harness.runtime.gpu_timer import TimedCall

NAMES = ("kh_evict", "kh_blocker", "own", "kh_fence")


class ScriptedTimer:
    """Also its own tracer. The blocker expires on the `stalled` calls, and the host then adds 1,000 us."""

    def __init__(self, stalled, kernel_us=100):
        self._stalled, self.kernel_us, self.calls, self._activities = stalled, kernel_us, 0, []

    def kernel(self):
        return self.kernel_us

    def spin(self):
        return 1

    def run(self, call, blocker_cap_us):
        self.calls += call == self.kernel
        is_held = blocker_cap_us and (call == self.spin or self.calls not in self._stalled)
        span_us, now = call() + (0 if is_held else 1000), len(self._activities) * 10**9
        self._reading = Reading(span_us + 2, blocker_expired=not is_held)
        self._activities += [
            Activity(index, 7, now + index * 10**9, now + index * 10**9 + span_us * 1000)
            for index in range(len(NAMES))
        ]

    def read(self):
        return self._reading

    def start_tracing(self, **options):
        self._activities = []
        return self

    def stop(self):
        return Trace(NAMES, tuple(self._activities), ())


@pytest.mark.parametrize(
    ("stalled", "time_us"),
    [((), 100), ((2,), 100), (range(29), 100), (range(3, 20), 100), (range(999), 1100)],
    ids=["never", "in the warm-up", "until after the samples", "in most samples", "it waits for the GPU"],
)
def test_a_passing_stall_does_not_lengthen_a_baseline(monkeypatch, stalled, time_us):
    timer = ScriptedTimer(stalled)
    monkeypatch.setattr(baselines, "Tracer", timer.start_tracing)
    monkeypatch.setattr("harness.runtime.gpu_timer._BUDGET_S", 60)
    measured = baselines.time_callable(SimpleNamespace(on_gpu=True, start_timer=lambda: timer), timer.kernel)
    assert (measured.event_us, measured.kernel_us, measured.overhead_us) == (time_us, time_us, 2)


def test_a_long_call_that_waits_for_the_gpu_is_not_tried_again(monkeypatch):
    monkeypatch.setattr("harness.runtime.gpu_timer._BUDGET_S", 0)
    timer = ScriptedTimer(range(999), kernel_us=200_000)
    assert (statistics.median(TimedCall(timer, timer.kernel).samples_us()), timer.calls) == (201_002, 5)
