"""Long runs of calls, which are cut into several traces."""

import itertools
import json
import math
from types import SimpleNamespace
from unittest import mock

import pytest
from support import rules_of, write_problem

from harness.core import limits
from harness.core.codec import encode
from harness.core.errors import UnsupportedError
from harness.core.messages import Activity, Reading, StartTrace, Trace
from harness.core.options import Options
from harness.core.problem import Case, Rules
from harness.judge.audit.auditor import TraceAuditor
from harness.judge.call_loop import CallRecord
from harness.judge.rejection import Rejection
from harness.judge.timing.case_timing import CaseTiming, Effort, sample_interleaved
from harness.judge.timing.gpu_lock import GpuLock
from harness.judge.timing.overhead import overhead_of

NAMES = ("kh_evict", "kh_blocker", "own", "kh_fence")


class ScriptedGpu:
    """A call loop and its worker, whose trace holds only the calls since it was started."""

    context = SimpleNamespace(on_gpu=True, lock=GpuLock(None, pytest.fail))
    problem = SimpleNamespace(rules=Rules(), mean="geometric")
    empty_gap_us = judges_overhead_us = 2.0
    task = SimpleNamespace(options=Options(mode="benchmark"))
    alive = True

    def __init__(self, **trace_fields):
        self.worker, self.traces, self._fields, self.empty_windows = self, [], trace_fields, []
        self._kernel_us = itertools.count(1)

    def ask(self, message, reply, where):
        if isinstance(message, StartTrace):
            return self.traces.append([])
        return Trace((*NAMES, "at::fill"), tuple(self.traces[-1]), (), **self._fields)

    def run(self, kernel_us, wall_s, gap_us=2.0, **fields):
        now, event_us = len(self.records) * 10**10, kernel_us + gap_us
        self.traces[-1] += [
            Activity(index, 7, now + index * 10**9, now + index * 10**9 + kernel_us * 1000)
            for index in range(len(NAMES))
        ]
        reading = Reading(event_us, blocker_expired=False)
        self.records.append(CallRecord(wall_us=wall_s * 1e6, reading=reading, stamped_us=event_us, **fields))
        return self.records[-1]

    def call(self, case, wall_s=0.4, **options):
        """Each call's kernel takes a microsecond longer than the last."""
        record = self.run(next(self._kernel_us), wall_s)
        self.after_right_answer()
        return record

    def spin(self, spin_us):
        return self.run(spin_us, 0.01, self.empty_gap_us, spin_us=spin_us)


def test_every_call_keeps_its_own_window_across_traces():
    gpu = ScriptedGpu()
    with TraceAuditor(gpu).tracing():
        records = [gpu.call(None) for _ in range(7)]
    assert [len(trace) // len(NAMES) for trace in gpu.traces] == [3, 3, 1]
    assert [record.window.span_us for record in records] == [1, 2, 3, 4, 5, 6, 7]


def test_an_autotuners_first_call_does_not_make_the_entry_torchs():
    gpu = ScriptedGpu(own_kernels={"own": "triton"})
    with (auditor := TraceAuditor(gpu)).tracing():
        gpu.run(500, 0.1, is_first=True)
        gpu.traces[-1][2] = gpu.traces[-1][2]._replace(name_index=len(NAMES))
        gpu.run(2, 0.1)
    seen = auditor.evidence
    assert (seen.language, seen.own_kernel_percent, seen.library_kernels) == ("triton", 100, {"at::fill"})


def test_interleaved_cases_each_get_the_times_of_their_own_calls():
    gpu = ScriptedGpu()
    timings = [CaseTiming(gpu, Case("benchmark", {"N": size})) for size in (1, 2)]
    with TraceAuditor(gpu).tracing():
        sample_interleaved(timings, Effort(most_samples=3, budget_s=60), lambda timing, done: None)
    first, second = (timing.finish() for timing in timings)
    # Calls 1 and 2 are the warm-ups, and the order of the cases alternates.
    assert (first.kernel_samples_us, second.kernel_samples_us) == ((3, 6, 7), (4, 5, 8))
    assert (first.samples_us, first.overhead_us, first.includes_host_time) == ((3, 6, 7), 2, False)


class SteadyGpu(ScriptedGpu):
    """Its kernel takes 100 us and 101 us by turns, and its events add 2 us."""

    def __init__(self, empty_gap_us=2.0):
        super().__init__()
        self.empty_gap_us, self._kernel_us = empty_gap_us, itertools.cycle([100, 101])

    def timed(self, effort, slowdown=1.0):
        timing = CaseTiming(self, Case("benchmark", {"N": 1}))
        with TraceAuditor(self).tracing():
            sample_interleaved([timing], effort, lambda timing, done: None, lambda: slowdown)
        return timing.finish()


@pytest.mark.parametrize(("slowdown", "samples"), [(0.2, 48), (1.2, 48), (2, 8), (10, 3)])
def test_an_entry_gets_fewer_samples_the_further_it_is_behind_its_baseline(slowdown, samples):
    assert len(SteadyGpu().timed(Effort(48, 60, enough_precision=0.005), slowdown).samples_us) == samples


def test_a_long_call_that_is_far_behind_is_timed_once():
    gpu = SteadyGpu()
    gpu._kernel_us, gpu.quickest_us = itertools.repeat(200_000), {Case("benchmark", {"N": 1}).id: 201_000}
    assert len(gpu.timed(Effort(48, 60, enough_precision=0.005), slowdown=10).samples_us) == 1


class StalledGpu(SteadyGpu):
    """The blocker expires on the calls with these numbers. Without it, the host adds 1,000 us to a call."""

    def __init__(self, stalled, late_fence_us=0):
        super().__init__()
        self._stalled, self._late_fence_us, self.calls = stalled, late_fence_us, 0

    def call(self, case, blocker_cap_us, **options):
        self.calls += 1
        is_held = blocker_cap_us and self.calls not in self._stalled
        record = self.run(100 if is_held else 1100, 0.01)
        record.reading = Reading(record.reading.event_us, blocker_expired=not is_held)
        record.stamped_us += 0 if is_held else self._late_fence_us
        return record


@pytest.mark.parametrize(
    ("stalled", "median_us", "calls"),
    [((), 100, 4), ((1, 2, 3), 100, 11), ((2, 3), 100, 9), (range(99), 1100, 7)],
    ids=["never", "in the warm-up", "in most samples", "always, as it waits for the GPU"],
)
def test_a_passing_stall_does_not_put_host_time_in_the_score(stalled, median_us, calls):
    timing = (gpu := StalledGpu(stalled)).timed(Effort(3, 60))
    assert (timing.median_us, timing.includes_host_time, gpu.calls) == (median_us, median_us > 100, calls)


@pytest.mark.parametrize(("late_fence_us", "median_us"), [(90, 1100), (200, 1200), (5000, 6000)])
def test_an_entry_that_waits_is_not_refused_for_a_late_fence_and_gains_nothing_by_forging_one(
    late_fence_us, median_us
):
    assert StalledGpu(range(99), late_fence_us).timed(Effort(3, 60)).median_us == median_us


def test_only_a_case_whose_median_is_unsure_gets_more_samples():
    gpu, times_us = ScriptedGpu(), {1: itertools.repeat(100), 2: itertools.cycle([100, 110])}
    gpu.call = lambda case, **options: gpu.run(next(times_us[case.shape["N"]]), 0.001)
    timings = [CaseTiming(gpu, Case("benchmark", {"N": size})) for size in times_us]
    with TraceAuditor(gpu).tracing():
        sample_interleaved(timings, Effort(30, 60, enough_precision=0.005), lambda timing, done: None)
    assert [len(timing.finish().samples_us) for timing in timings] == [8, 30]


@pytest.mark.parametrize(("measured_us", "subtracted_us"), [(1.0, 1.15), (1.9, 2), (9.0, 2)])
def test_the_overhead_is_never_far_above_an_empty_kernels_nor_takes_a_time_below_the_trace(
    measured_us, subtracted_us
):
    timing = SteadyGpu(measured_us).timed(Effort(3, 60))
    assert (timing.overhead_us, timing.median_us) == (subtracted_us, round(103 - subtracted_us, 3))


@pytest.mark.parametrize(
    ("empty_gap_us", "subtracted_us"), [(200, 2.85), (math.inf, 2.85), (math.nan, 0), (-math.inf, 0)]
)
def test_an_entry_that_forges_the_empty_windows_and_the_trace_gains_little(empty_gap_us, subtracted_us):
    assert overhead_of([empty_gap_us] * 8, call_gaps_us=[200] * 8, judges_us=2.5) == subtracted_us


def test_too_many_launches_are_not_called_cheating():
    gpu = ScriptedGpu(overflowed=True)
    tracing = TraceAuditor(gpu).tracing()
    with pytest.raises(Rejection, match="more than 1,500,000 kernels") as caught, tracing:
        gpu.call(None, wall_s=5)
    assert caught.value.verdict == "unsupported"


@pytest.mark.parametrize(
    ("judges_own", "error"), [((), UnsupportedError), ((Activity(0, 7, 0, 1),), Rejection)]
)
def test_an_empty_trace_is_the_entrys_doing_only_if_the_profiler_works(monkeypatch, judges_own, error):
    tracer = SimpleNamespace(stop=lambda: Trace(NAMES, judges_own, ()))
    monkeypatch.setattr("harness.judge.audit.auditor.Tracer", lambda **options: tracer)
    monkeypatch.setattr("harness.judge.audit.auditor.torch", mock.Mock())
    gpu = ScriptedGpu()
    with pytest.raises(error), TraceAuditor(gpu).tracing():
        gpu.records.append(CallRecord())


def test_the_fullest_trace_fits_in_a_message():
    hour_ns = 3600 * 10**9
    assert len(json.dumps(encode([Activity(999, 999, hour_ns, hour_ns)]))) * limits.LAUNCHES < (
        limits.MESSAGE_BYTES
    )


@pytest.mark.parametrize("slow_call", [1, 2], ids=["in a later trace", "in a trace that is renewed"])
def test_a_banned_operator_is_found_around_a_slow_call(judge, tmp_path, device, slow_call):
    folder = write_problem(tmp_path / "double")
    with (folder / "problem.toml").open("a") as settings:
        settings.write('[rules]\nbanned = ["cumsum"]\n')
    source = f"""
        import itertools, time
        calls = itertools.count(1)
        def custom_kernel(data):
            call = next(calls)
            if call == {slow_call}:
                time.sleep(1.1)
            if call == 2:
                data[0].cumsum(0)
            return 2 * data[0]
    """
    assert rules_of(judge(source, folder, device, static_checks=False)) == {"banned-operator"}


@pytest.mark.gpu
def test_an_entry_that_launches_kernels_by_the_hundred_thousand_is_accepted(judge, tmp_path):
    source = """
        def custom_kernel(data):
            out = 2 * data[0]
            for _ in range(200_000):
                out.neg_()
            return out
    """
    result = judge(source, write_problem(tmp_path / "double"), "cuda")
    assert result.accepted, result.message
