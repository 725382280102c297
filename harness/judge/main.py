"""The judge's life: it runs tasks until its owner lets go."""

import importlib
import os
import socket
import sys
import traceback
import typing

import harness.judge.tasks.evaluate  # noqa: F401  (so that the fork server loads it once, for every judge)
from harness.judge.context import Context
from harness.judge.rejection import Rejection
from harness.process.channel import ChannelClosed
from harness.process.requests import Startup
from harness.process.spawner import Spawner
from harness.schema.codec import decode
from harness.schema.errors import HarnessError
from harness.schema.result import Verdict
from harness.schema.tasks import Answer, Task, TaskFailed


def serve(startup: Startup) -> None:
    assert startup.spawn_fd is not None
    sys.path.insert(0, os.getcwd())
    context = Context(Spawner(socket.socket(fileno=startup.spawn_fd)), startup.channel.send)
    while True:
        startup.channel.send(_run(context, startup.channel.receive_parcel(Task).message))


def _run(context: Context, task: Task) -> Answer | TaskFailed:
    try:
        run = importlib.import_module(f"harness.judge.tasks.{task.name}").run
        value = run(context, decode(typing.get_type_hints(run)["request"], task.request))
    except ChannelClosed:
        raise
    except Rejection as rejection:
        return TaskFailed(rejection.verdict, rejection.message)
    except HarnessError as error:
        return TaskFailed(Verdict.of_error(error), str(error))
    except Exception as error:
        return TaskFailed(Verdict.HARNESS_ERROR, f"The judge failed: {error!r}\n{traceback.format_exc()}")
    # After such a failure its CUDA context may be ruined.
    broken = getattr(value, "verdict", None) in (Verdict.PROBLEM_ERROR, Verdict.HARNESS_ERROR)
    return Answer(value, judge_reusable=not broken)
