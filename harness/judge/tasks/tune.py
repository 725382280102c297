"""Have a sandboxed worker run Helion's autotuner on one shape. What it finds is only a candidate."""

import contextlib
import secrets
import time

from harness.judge.call_loop import CallLoop
from harness.judge.checking.answer_key import AnswerKey
from harness.judge.context import Context
from harness.judge.worker_process import WorkerProcess
from harness.schema.tasks import Progress
from harness.schema.tuning import Found, Search, SearchRequest


def run(context: Context, request: SearchRequest) -> Found:
    job, case = request.job, request.case
    context.start_device()
    key = AnswerKey(context, context.bind(job.problem, job.options.timeout_s))
    with (
        WorkerProcess(context, job, "harness.worker.tuner") as worker,
        contextlib.closing(CallLoop(context, key, worker, secrets.randbits(63))) as loop,
    ):
        worker.wait_until_ready()
        deadline = time.monotonic() + request.budget_s
        if context.on_gpu:
            worker.start_device()
        with context.problem_code("building its model"):
            setup = key.binding.model_setup()
        worker.load(setup)
        with context.lock.exclusive():
            loop.call(case)
            budget_s = max(1.0, deadline - time.monotonic())
            context.report(Progress(f"searching {case.label} for {budget_s:.0f} s"))
            worker.timeout_s += budget_s
            search = Search(budget_s, tuple(case.shape.values()))
            found: Found = worker.ask(search, Found, f"while tuning {case.label}")
        return found
