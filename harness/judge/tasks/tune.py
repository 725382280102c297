"""Have a sandboxed worker run Helion's autotuner on one shape. What it finds is only a candidate."""

import contextlib
import secrets
import time

from harness.core.messages import Found, Search
from harness.core.tasks import Progress, Reply, Tune
from harness.judge.call_loop import CallLoop
from harness.judge.checking.oracle import Oracle
from harness.judge.context import Context


def run(context: Context, task: Tune) -> Reply:
    case = task.case
    context.start_device()
    oracle = Oracle(context, context.bind(task.problem, task.options.timeout_s))
    setup = context.model_setup(oracle.binding)
    with contextlib.closing(CallLoop(oracle, task, secrets.randbits(63), "harness.worker.tuner")) as loop:
        loop.worker.start(setup)
        deadline = time.monotonic() + task.budget_s
        with context.lock.exclusive():
            loop.call(case)
            budget_s = max(1.0, deadline - time.monotonic())
            context.report(Progress(f"searching {case.label} for {budget_s:.0f} s"))
            loop.worker.timeout_s += budget_s
            search = Search(budget_s, tuple(case.shape.values()))
            return Reply(loop.worker.ask(search, Found, f"while tuning {case.label}"))
