"""A worker that stops to compile lends the GPU, and does not go on until it has it back."""

import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from model_support import model

from harness.core.entry import Entry
from harness.core.messages import Compiling
from harness.core.options import Options
from harness.core.tasks import Evaluate
from harness.host.devices import resolve_device
from harness.judge.timing.gpu_lock import GpuLock
from harness.judge.waiting import wait_for_compiler
from harness.patches import compile_pauses
from harness.sandbox.channel import Channel

SLOW_TO_COMPILE = """
import time, triton, triton.language as tl
triton.knobs.runtime.jit_cache_hook = lambda **what: time.sleep(3)

@triton.jit
def twice(x):
    tl.store(x + tl.arange(0, 512), 2 * tl.load(x + tl.arange(0, 512)))

def doubled(x):
    twice[(1,)](out := x.clone())
    return out
"""


@pytest.fixture
def ends(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    judges, workers = socket.socketpair()
    with judges, workers:
        yield Channel(judges), Channel(workers)


def test_another_times_during_a_compile_and_the_worker_waits_for_it(ends):
    card, steps, timing, judge_waits = f"test-{uuid.uuid4()}", [], threading.Event(), threading.Event()

    def work():
        with compile_pauses.reported_to(ends[1]), compile_pauses.pause(), compile_pauses.pause():
            assert timing.wait(30)
        steps.append("the worker goes on")

    def time_another():
        with GpuLock(card, lambda: None).exclusive():
            timing.set()
            assert judge_waits.wait(30)
            steps.append("timed")

    lock = GpuLock(card, judge_waits.set)
    with ThreadPoolExecutor() as threads, lock.shared():
        others = [threads.submit(work), threads.submit(time_another)]
        ends[0].receive(Compiling, timeout_s=30)
        deadline = time.monotonic() + 30
        assert wait_for_compiler(ends[0], lock, deadline) > deadline
        for other in others:
            other.result()
        assert steps == ["timed", "the worker goes on"]
        with pytest.raises(ZeroDivisionError), GpuLock(card, lambda: 1 / 0).exclusive():
            pass


def test_a_compile_that_never_ends_times_out(ends):
    lock = GpuLock(f"test-{uuid.uuid4()}", pytest.fail)
    with lock.shared(), pytest.raises(TimeoutError):
        wait_for_compiler(ends[0], lock, time.monotonic() + 0.3)


def test_the_outermost_hold_decides_whether_the_lock_can_be_lent():
    lock = GpuLock(f"test-{uuid.uuid4()}", pytest.fail)
    for outer, expected in [
        (lock.shared(), True),
        (lock.exclusive(), False),
    ]:
        with outer, lock.shared():
            assert lock.can_be_lent is expected
        assert not lock.can_be_lent


@pytest.mark.gpu(alone=True)
def test_the_gpu_is_free_while_a_triton_entry_compiles(backends, model_problem):
    steps, checking = [], threading.Event()

    def note(progress):
        steps.append(progress.text.split()[0])
        if steps[-1] == "checking":
            checking.set()

    entry = Entry.from_text(SLOW_TO_COMPILE + model("doubled(x)"))
    task = Evaluate(
        model_problem("2 * x", "", "torch.rand(512)"), entry, Options(mode="benchmark", static_checks=False)
    )
    with ThreadPoolExecutor() as threads:
        judged = threads.submit(backends("cuda").run, task, note)
        assert checking.wait(300)
        with GpuLock(resolve_device("cuda").gpu_uuid, lambda: None).exclusive():
            time.sleep(0.5)
            assert "compiling" not in steps, "the lock came only after the checks"
    assert judged.result().accepted, judged.result().message
