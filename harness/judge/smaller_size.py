"""Judging an entry on a smaller copy of a KernelBench problem, and saying so in the result."""

from collections.abc import Callable
from dataclasses import replace

from harness.formats.kernelbench.shrinking import shrunk
from harness.judge.context import Context
from harness.schema.result import Finding
from harness.schema.tasks import Evaluate, Progress, Reply

RULE = "smaller-size"
_REMEDY = "An entry that relies on the full sizes can fail here, and one that passes can fail at those."


def at_smaller_size(context: Context, task: Evaluate, judge: Callable[[Context, Evaluate], Reply]) -> Reply:
    context.report(Progress("shrinking the problem"))
    with context.problem_code("shrinking", task.problem.limits.timeout_s):
        small = shrunk(task.problem)
    reply = judge(context, replace(task, problem=small.problem))
    if not small.change:
        return reply
    warning = Finding(RULE, "warning", f"Checked at a smaller size: {small.change}.", remedy=_REMEDY)
    return replace(reply, value=replace(reply.value, warnings=(warning, *reply.value.warnings)))
