"""Who runs when, beside whom, and how often. The judges are scripted, since no GPU is needed to tell."""

import queue
import threading
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from batch_support import wait_until
from support import DOUBLE_ENTRY, PROBLEMS, write_problem

from harness.core.entry import Entry
from harness.core.errors import Cause
from harness.core.options import Options
from harness.core.tasks import Evaluate, Reply
from harness.core.verdict import Failure, Verdict
from harness.formats.catalog import describe
from harness.host.devices import Device
from harness.run import local
from harness.run.cancellation import Cancellation, Cancelled
from harness.run.scheduler import Ticket

GPUS = [Device("GPU-0"), Device("GPU-1")]
SHORTAGE = Failure(Verdict.RUNTIME_ERROR, "", cause=Cause.OUT_OF_MEMORY)
KILLED = Failure(Verdict.RUNTIME_ERROR, "", cause=Cause.KILLED)


def task_named(name, mode):
    return Evaluate(
        describe(PROBLEMS / "causal_conv1d"), Entry.from_text(DOUBLE_ENTRY, name), Options(mode=mode)
    )


class Rig:
    """`behave(call)` gives a Failure, or None for an accepted entry."""

    def __init__(self, monkeypatch, devices, behave, idle_judges=0, at_once=8, is_reused=False):
        self.calls, self._running, self._behave, self._lock = [], [], behave, threading.Lock()
        self.retirements = []

        def judges(settings, private_paths, cpu_lock):
            def run(task, imports, on_progress, new_judge):
                call = SimpleNamespace(gpu_uuid=settings["CUDA_VISIBLE_DEVICES"], name=task.entry.path)
                return self._run(call), is_reused and not new_judge

            def retire_idle(keep):
                self.retirements.append(keep)
                pool.idle_count = min(keep, pool.idle_count)

            pool = SimpleNamespace(idle_count=idle_judges, retire_idle=retire_idle, run=run)
            return pool

        monkeypatch.setattr(local, "JudgePool", judges)
        self.backend = local.LocalBackend(devices, Path(), at_once=at_once)

    def _run(self, call):
        with self._lock:
            call.others = self._running.count(call.gpu_uuid)
            self._running.append(call.gpu_uuid)
            self.calls.append(call)
        try:
            return Reply(failure=self._behave(call))
        finally:
            self._running.remove(call.gpu_uuid)

    def run(self, count, mode="test"):
        task = task_named("entry.py", mode)
        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(lambda _: self.backend.run(task).verdict, range(count)))


class Steps:
    """Jobs that run until the test ends them. One whose name starts with "check" is in test mode."""

    def __init__(self, monkeypatch, device, slots):
        self._endings, self._tickets, self.answers, self._inside = {}, {}, {}, set()
        rig = Rig(monkeypatch, [device], self._judge, at_once=slots)
        self._backend, self.cancellations = rig.backend, defaultdict(Cancellation)

    def send(self, *names):
        for name in names:
            self._endings[name], self.answers[name] = queue.SimpleQueue(), Future()
            ticket = Ticket(task_named(name, "test" if name.startswith("check") else "benchmark"))
            ticket.on_wait = ticket.on_start = lambda *machine, it=ticket: it.settled.release()
            ticket.settled, self._tickets[name] = threading.Semaphore(0), ticket
            threading.Thread(target=self._serve, args=(name,), daemon=True).start()
            assert ticket.settled.acquire(timeout=60)
        return self.running()

    def end(self, name, failure=None):
        """Returns once the job has its answer, or has asked for its next start."""
        ticket = self._tickets[name]
        wait_until(lambda: name in self._inside)
        ticket.settled = threading.Semaphore(0)
        self._endings[name].put(failure)
        assert ticket.settled.acquire(timeout=60)
        return self.running()

    def _judge(self, call):
        self._inside.add(call.name)
        ending = self._endings[call.name].get(timeout=60)
        self._inside.remove(call.name)
        return ending

    def running(self):
        return {name for name, ticket in self._tickets.items() if ticket.machine}

    def _serve(self, name):
        try:
            with self.cancellations[name].applied():
                self.answers[name].set_result(self._backend.serve(self._tickets[name]).answer.verdict)
        except Cancelled:
            self.answers[name].set_result("cancelled")
        self._tickets[name].settled.release()


def meeting(count, failure=None):
    """The first `count` calls wait for each other and end as given. Later ones are accepted."""
    barrier, tickets = threading.Barrier(count, timeout=30), threading.Semaphore(count)

    def behave(call):
        if not tickets.acquire(blocking=False):
            return time.sleep(0.02)
        barrier.wait()
        return failure

    return behave


def test_every_gpu_gets_several_jobs_at_once(monkeypatch):
    rig = Rig(monkeypatch, GPUS, meeting(4))
    assert rig.run(4, "benchmark") == [Verdict.ACCEPTED] * 4
    assert sorted(call.gpu_uuid for call in rig.calls) == ["GPU-0", "GPU-0", "GPU-1", "GPU-1"]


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
    ("error", "is_shortage"),
    [
        ("MemoryError()", True),
        ("torch.OutOfMemoryError()", True),
        ("RuntimeError('CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate')", True),
        ("RuntimeError('CUDA error: out of memory')", True),
        ("RuntimeError('an illegal memory access')", False),
        ("ValueError('out of memory')", False),
    ],
)
def test_a_shortage_in_the_entry_or_the_problem_has_a_typed_cause(backends, tmp_path, error, is_shortage):
    raising = f"import torch\ndef {{}}(x):\n    raise {error}\n".format
    (device,) = backends("cpu").devices
    for problem, source in (
        (write_problem(tmp_path / "sound"), raising("custom_kernel")),
        (write_problem(tmp_path / "broken", reference=raising("reference")), DOUBLE_ENTRY),
    ):
        reply, _ = device.judges.run(
            Evaluate(describe(problem), Entry.from_text(source), Options()), (), print
        )
        assert reply.failure.cause == (Cause.OUT_OF_MEMORY if is_shortage else None)


def test_a_shortage_in_company_is_tried_again_alone(monkeypatch):
    rig = Rig(monkeypatch, GPUS[:1], meeting(2, SHORTAGE))
    assert rig.run(2) + rig.run(3) == [Verdict.ACCEPTED] * 5
    assert rig.retirements == [0, 0, 1, 1, 1]
    assert [call.others for call in rig.calls] == [0, 1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(("idle_judges", "attempts"), [(1, 1), (3, 2)])
def test_a_shortage_with_the_device_to_itself_is_believed(monkeypatch, idle_judges, attempts):
    rig = Rig(monkeypatch, GPUS[:1], lambda call: SHORTAGE, idle_judges)
    assert rig.run(1) == [Verdict.RUNTIME_ERROR]
    assert len(rig.calls) == attempts


def test_other_failures_are_not_tried_again(monkeypatch):
    rig = Rig(monkeypatch, GPUS[:1], meeting(2, Failure(Verdict.RUNTIME_ERROR, "out of memory")))
    assert rig.run(2) == [Verdict.RUNTIME_ERROR] * 2


def test_a_bug_of_ours_costs_one_job(monkeypatch):
    assert Rig(monkeypatch, GPUS, lambda call: 1 / 0).run(1) == [Verdict.HARNESS_ERROR]


@pytest.mark.parametrize(
    ("failure", "is_reused", "starts"),
    [
        (KILLED, False, 2),
        (Failure(Verdict.PROBLEM_ERROR, ""), True, 2),
        (Failure(Verdict.PROBLEM_ERROR, ""), False, 1),
        (Failure(Verdict.WRONG_ANSWER, ""), True, 1),
    ],
)
def test_a_failure_that_repeats_is_believed(monkeypatch, failure, is_reused, starts):
    rig = Rig(monkeypatch, GPUS[:1], lambda call: failure, is_reused=is_reused)
    assert (rig.run(1), len(rig.calls)) == ([failure.verdict], starts)


def test_jobs_start_in_order_and_checks_have_places_of_their_own(monkeypatch):
    jobs = Steps(monkeypatch, GPUS[0], slots=2)
    assert jobs.send("a", "b", "c", "d") == {"a", "b"}
    assert jobs.send("check hangs", "check 2", "check 3") == {"a", "b", "check hangs", "check 2"}
    assert jobs.end("b") == {"a", "c", "check hangs", "check 2"}
    assert jobs.end("check 2") == {"a", "c", "check hangs", "check 3"}
    assert jobs.end("a") == {"c", "d", "check hangs", "check 3"}


def test_a_retry_alone_goes_before_later_jobs_but_stops_no_check(monkeypatch):
    jobs = Steps(monkeypatch, GPUS[0], slots=2)
    jobs.send("large", "hangs", "later")
    assert jobs.end("large", SHORTAGE) == {"hangs"}
    assert jobs.send("check 1") == {"hangs", "check 1"}
    assert jobs.end("hangs") == {"large", "check 1"}
    assert jobs.send("check 2") == {"large", "check 1", "check 2"}
    # The checks may have taken the memory, so the last start has no company at all.
    assert jobs.end("large", SHORTAGE) == {"check 1", "check 2"}
    jobs.end("check 1")
    assert jobs.send("check 3") == {"check 2"}
    assert jobs.end("check 2") == {"large"}
    assert jobs.end("large", SHORTAGE) == {"later", "check 3"}
    assert jobs.answers["large"].result() is Verdict.RUNTIME_ERROR


def test_on_the_cpu_timed_jobs_go_one_by_one_with_checks_beside_them(monkeypatch):
    jobs = Steps(monkeypatch, Device(), slots=2)
    assert jobs.send("a", "b", "check 1") == {"a", "check 1"}
    assert jobs.end("a") == {"b", "check 1"}


def test_a_job_that_is_cancelled_while_it_waits_gives_up_its_claim(monkeypatch):
    jobs = Steps(monkeypatch, GPUS[0], slots=2)
    jobs.send("large", "hangs", "later")
    jobs.end("large", SHORTAGE)
    jobs.cancellations["large"].cancel()
    assert (jobs.answers["large"].result(60), jobs.running()) == ("cancelled", {"hangs", "later"})
