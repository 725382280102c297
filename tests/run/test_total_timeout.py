"""A job's clock, against a judge that is only a GPU lock and a channel."""

import socket
import threading
import time
import uuid
from types import SimpleNamespace

from harness.core.tasks import WAITING_FOR_GPU, Progress
from harness.core.verdict import Verdict
from harness.judge.timing.gpu_lock import GpuLock
from harness.run.judge_pool import _await_reply
from harness.sandbox.channel import Channel


def test_the_clock_stands_still_while_another_has_the_gpu_and_then_runs_again():
    card, steps = f"test-{uuid.uuid4()}", []
    ours, theirs = socket.socketpair()
    report = Channel(theirs).send

    def judge():
        with GpuLock(card, lambda: report(WAITING_FOR_GPU), lambda: report(Progress("running"))).shared():
            pass

    def other():
        with GpuLock(card, lambda: None).exclusive():
            taken.set()
            waiting.wait()
            time.sleep(0.3)

    def on_progress(step):
        steps.append(step.text)
        waiting.set()

    taken, waiting = threading.Event(), threading.Event()
    threading.Thread(target=other).start()
    taken.wait()
    threading.Thread(target=judge).start()
    with ours, theirs:
        reply = _await_reply(SimpleNamespace(channel=Channel(ours)), 0.1, on_progress)
    assert steps == ["waiting for another job", "running"] and reply.failure.verdict is Verdict.TIMEOUT
