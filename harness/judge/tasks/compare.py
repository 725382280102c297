"""Time two entries with their calls interleaved, so that any drift of the GPU affects both alike."""

import contextlib
from dataclasses import replace

from harness.core.comparison import Comparison, overall_ratio, paired_ratio
from harness.core.result import Timing
from harness.core.score import Scoring
from harness.core.tasks import Compare, Progress, Reply
from harness.judge.context import Context
from harness.judge.tasks.judge_entry import Evaluation
from harness.judge.timing.case_timing import CaseTiming, Effort, sample_interleaved

_EFFORT = Effort(most_samples=60, budget_s=0.75, fewest_samples=7)


def run(context: Context, task: Compare) -> Reply:
    benchmarks = task.problem.cases_of("benchmark")
    cases = [case for case in benchmarks if not task.labels or case.label in task.labels]
    with (
        contextlib.closing(Evaluation(context, task)) as ours,
        contextlib.closing(Evaluation(context, replace(task, entry=task.rival))) as theirs,
    ):
        pair = (ours, theirs)
        for evaluation in pair:
            evaluation.load()
            with evaluation.auditor.tracing(), context.lock.shared():
                for case in cases:
                    evaluation.loop.call(case)
        with context.lock.exclusive(), ours.auditor.tracing(), theirs.auditor.tracing():
            timings = []
            for done, case in enumerate(cases):
                context.report(Progress(f"comparing {case.label}", done, len(cases)))
                timings.append([CaseTiming(evaluation.loop, case) for evaluation in pair])
                sample_interleaved(timings[-1], _EFFORT, lambda timing, done: None)
        shapes = []
        for case, both in zip(cases, timings, strict=True):
            first, second = (timing.finish() for timing in both)
            samples = first.samples_us, second.samples_us
            gap_us = _overhead_us(second) - _overhead_us(first)
            shapes.append(paired_ratio(case.label, *samples, on_gpu=context.on_gpu, overhead_gap_us=gap_us))
    overall = overall_ratio(shapes, Scoring.of(cases, task.problem.mean), on_gpu=context.on_gpu)
    return Reply(Comparison(task.entry.path, task.rival.path, tuple(shapes), overall))


def _overhead_us(timing: Timing) -> float:
    return timing.median_us - timing.kernel_us if timing.kernel_us else 0.0
