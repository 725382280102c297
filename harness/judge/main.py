"""The judge's main loop: it runs tasks until the process that started it closes the connection."""

import contextlib
import os
import socket
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from harness.core import tasks
from harness.core.errors import HarnessError
from harness.core.tasks import Reply, TaskSetup
from harness.core.verdict import Failure
from harness.judge.blame import assign_blame
from harness.judge.context import Context
from harness.judge.environment import describe_device
from harness.judge.rejection import Rejection, failure_of
from harness.judge.tasks import compare, compile, judge_entry, tune, verify
from harness.runtime.shortage import cause_of
from harness.sandbox.channel import ChannelClosed
from harness.sandbox.requests import Startup
from harness.sandbox.spawner import Spawner

_RUNNERS: dict[type, Callable[[Context, Any], Reply]] = {
    tasks.Evaluate: judge_entry.run,
    tasks.Compile: compile.run,
    tasks.Compare: compare.run,
    tasks.Tune: tune.run,
    tasks.Verify: verify.run,
    tasks.Survey: describe_device,
}


def serve(startup: Startup) -> None:
    assert startup.spawn_fd is not None
    sys.path.insert(0, os.getcwd())
    context = Context(Spawner(socket.socket(fileno=startup.spawn_fd)), startup.channel.send)
    while True:
        setup = startup.channel.receive_parcel(TaskSetup)
        context.task_setup, (cpu_lock,) = setup.message, setup.fds
        task = startup.channel.receive_parcel(*_RUNNERS).message
        is_quick = tasks.is_quick_check(task)
        # It is opened again by this path, since locks on the descriptor itself would be every judge's.
        context.lock.begin_job(is_quick=is_quick, cpu_lock_file=f"/proc/self/fd/{cpu_lock}")
        try:
            # Every part of a check would slow a call that is being timed on the CPU.
            with context.lock.shared() if is_quick and not context.on_gpu else contextlib.nullcontext():
                reply = _RUNNERS[type(task)](context, task)
        except ChannelClosed:
            raise
        except (Rejection, HarnessError) as error:
            reply = Reply(failure=failure_of(error))
        except Exception as error:
            reply = Reply(failure=replace(Failure.of(error), cause=cause_of(error)))
        os.close(cpu_lock)
        context.lock.reserve(0.0)
        footprints, context.footprints = context.footprints, []
        can_rebind = context.snapshot.can_restore()
        startup.channel.send(replace(assign_blame(reply, footprints), judge_can_rebind=can_rebind))
