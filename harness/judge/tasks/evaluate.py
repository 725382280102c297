"""Judge one entry."""

import contextlib

from harness.judge.context import Context
from harness.judge.evaluation import Evaluation
from harness.model.result import Result
from harness.model.tasks import Job


def run(context: Context, request: Job) -> Result:
    with contextlib.closing(Evaluation(context, request)) as evaluation:
        return evaluation.run()
