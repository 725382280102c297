"""Judge one entry."""

import contextlib
import dataclasses

from harness.judge.context import Context
from harness.judge.evaluation import Evaluation
from harness.judge.timing.yardsticks import copy_gb_per_s, matmul_flops_per_us
from harness.schema.errors import UnsupportedError
from harness.schema.problem import Case
from harness.schema.result import CaseResult, Result
from harness.schema.tasks import Job


def run(context: Context, request: Job) -> Result:
    profiling = request.options.mode == "profile"
    if profiling and not context.on_gpu:
        raise UnsupportedError("A profile is a trace of a GPU, and none is in use. Try --mode benchmark.")
    with contextlib.closing(Evaluation(context, request)) as evaluation:
        result = evaluation.run()
    if not profiling:
        return result
    with context.lock.exclusive():
        cases = tuple(_with_ceilings(context, evaluation, case) for case in result.cases)
    return dataclasses.replace(result, cases=cases)


def _with_ceilings(context: Context, evaluation: Evaluation, case: CaseResult) -> CaseResult:
    if not (case.timing and case.timing.profile):
        return case
    work = evaluation.key.outline(Case(case.kind, case.shape)).work
    tflops = matmul_flops_per_us(context, work.dtype) / 1e6 if work and work.flops else None
    profile = dataclasses.replace(
        case.timing.profile, copy_gb_per_s=copy_gb_per_s(context), matmul_tflops=tflops
    )
    return dataclasses.replace(case, timing=dataclasses.replace(case.timing, profile=profile))
