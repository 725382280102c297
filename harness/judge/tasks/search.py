"""Have a sandboxed worker run Helion's autotuner on one shape. What it finds is only a candidate."""

import contextlib
import secrets
import time

from harness.judge.answer_key import AnswerKey
from harness.judge.contestant import Contestant
from harness.judge.context import Context
from harness.judge.examiner import Examiner
from harness.model.tasks import Progress
from harness.model.tuning import Found, Search, SearchRequest


def run(context: Context, request: SearchRequest) -> Found:
    job, case = request.job, request.case
    context.start_device()
    key = AnswerKey(context, context.bind(job.problem, job.options.timeout_s))
    with (
        Contestant(context, job, "harness.worker.tuner") as contestant,
        contextlib.closing(Examiner(context, key, contestant, secrets.randbits(63))) as examiner,
    ):
        contestant.wait_until_ready()
        deadline = time.monotonic() + request.budget_s
        if context.on_gpu:
            contestant.start_device()
        with context.problem_code("building its model"):
            setup = key.binding.model_setup()
        contestant.load(setup)
        with context.lock.exclusive():
            examiner.call(case)
            budget_s = max(1.0, deadline - time.monotonic())
            context.report(Progress(f"searching {case.label} for {budget_s:.0f} s"))
            contestant.timeout_s += budget_s
            search = Search(budget_s, tuple(case.shape.values()))
            found: Found = contestant.ask(search, Found, f"while tuning {case.label}")
        return found
