"""Who may run beside whom on a device. The evaluator beneath is scripted, since no GPU is needed to tell."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import PROBLEMS

from harness.backends import local, shared_device
from harness.backends.local import LocalPool
from harness.formats.catalog import describe
from harness.host.devices import Device
from harness.schema.entry import Entry
from harness.schema.options import Options
from harness.schema.result import Result, Verdict

GPUS = [Device("GPU-0"), Device("GPU-1")]


class Rig:
    """`behave(call)` gives a verdict and a message."""

    def __init__(self, monkeypatch, devices, behave):
        self.calls, self._running, self._behave, self._lock = [], [], behave, threading.Lock()
        self.judges = SimpleNamespace(idle_count=0, retire_idle=lambda: self.calls.append("retire"))
        monkeypatch.setattr(shared_device, "LocalEvaluator", self._evaluator)
        self.pool = LocalPool(devices, Path())

    def _evaluator(self, device, root):
        return SimpleNamespace(device=device, judges=self.judges, evaluate=lambda *_: self._evaluate(device))

    def _evaluate(self, device):
        with self._lock:
            self._running.append(device)
            self.calls.append(call := SimpleNamespace(device=device, others=self._running.count(device) - 1))
        try:
            verdict, message = self._behave(call)
        finally:
            self._running.remove(device)
        return Result(problem="p", submission="s", verdict=verdict, message=message)

    def run(self, count, mode="test"):
        job = describe(PROBLEMS / "causal_conv1d"), Entry.from_text("pass"), Options(mode=mode)
        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(lambda _: self.pool.evaluate(*job).verdict, range(count)))


def meeting(count, verdict=Verdict.ACCEPTED, message=""):
    """The first `count` calls wait for each other and end as given. Later ones are accepted."""
    barrier, tickets = threading.Barrier(count, timeout=30), threading.Semaphore(count)

    def behave(call):
        if not tickets.acquire(blocking=False):
            time.sleep(0.02)
            return Verdict.ACCEPTED, ""
        barrier.wait()
        return verdict, message

    return behave


def test_every_gpu_gets_several_jobs_at_once(monkeypatch):
    rig = Rig(monkeypatch, GPUS, meeting(4))
    assert rig.run(4, "benchmark") == [Verdict.ACCEPTED] * 4
    assert sorted(call.device.gpu_uuid for call in rig.calls) == ["GPU-0", "GPU-0", "GPU-1", "GPU-1"]


@pytest.mark.parametrize(("request_", "expected"), [("auto", GPUS), ("cuda", GPUS), ("cuda:0", GPUS[:1])])
def test_which_gpus_are_used(monkeypatch, request_, expected):
    monkeypatch.setattr(local, "resolve_device", lambda request: GPUS[0])
    monkeypatch.setattr(local, "visible_gpus", lambda: GPUS)
    assert local.devices_for(request_) == expected


def test_on_the_cpu_only_untimed_jobs_overlap(monkeypatch):
    rig = Rig(monkeypatch, [Device()], meeting(3))
    assert rig.run(3, "test") + rig.run(3, "benchmark") == [Verdict.ACCEPTED] * 6
    assert [call.others for call in rig.calls] == [0, 1, 2, 0, 0, 0]


@pytest.mark.parametrize(
    "failure",
    [
        (Verdict.MEMORY_LIMIT, ""),
        (Verdict.PROBLEM_ERROR, "failed while making inputs: OutOfMemoryError"),
        (Verdict.RUNTIME_ERROR, "CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"),
        (Verdict.HARNESS_ERROR, "The worker could not start CUDA: CUDA error: out of memory"),
    ],
)
def test_a_shortage_in_company_is_tried_again_alone(monkeypatch, failure):
    rig = Rig(monkeypatch, GPUS[:1], meeting(2, *failure))
    assert rig.run(2) + rig.run(3) == [Verdict.ACCEPTED] * 5
    assert rig.calls.pop(2) == "retire"
    assert [call.others for call in rig.calls] == [0, 1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(("idle_judges", "attempts"), [(1, 1), (3, 2)])
def test_a_shortage_with_the_device_to_itself_is_believed(monkeypatch, idle_judges, attempts):
    rig = Rig(monkeypatch, GPUS[:1], lambda call: (Verdict.MEMORY_LIMIT, ""))
    rig.judges.idle_count = idle_judges
    assert rig.run(1) == [Verdict.MEMORY_LIMIT]
    assert len([call for call in rig.calls if call != "retire"]) == attempts


def test_other_failures_are_not_tried_again(monkeypatch):
    rig = Rig(monkeypatch, GPUS[:1], meeting(2, Verdict.RUNTIME_ERROR, "an illegal memory access"))
    assert rig.run(2) == [Verdict.RUNTIME_ERROR] * 2


def test_a_bug_of_ours_costs_one_job(monkeypatch):
    assert Rig(monkeypatch, GPUS, lambda call: 1 / 0).run(1) == [Verdict.HARNESS_ERROR]
