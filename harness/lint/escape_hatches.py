"""Rules `escape-hatch` and `inline-assembly`."""

from collections.abc import Iterator

from harness.lint.hatch_share import ASSEMBLY, Share
from harness.lint.program import Program
from harness.lint.values import within
from harness.schema.problem import Problem
from harness.schema.result import Finding

_MOST_LINES_LISTED = 12


def check(program: Program, problem: Problem, share: Share | None) -> Iterator[Finding]:
    for call, name in program.calls:
        if within(name, "triton") and name.endswith(ASSEMBLY) and call in program.maybe_reached:
            yield program.warning("inline-assembly", call, "This Triton kernel has inline assembly.", "")
    if share is None:
        return
    limit = problem.rules.max_escape_hatch_percent
    if share.percent > limit:
        places = sorted({(program.file_of(hatch.node), hatch.node.lineno) for hatch in share.hatches})
        lines = [f"{file}:{line}" if len(program.scopes.files) > 1 else line for file, line in places]
        listed = ", ".join(map(str, lines[:_MOST_LINES_LISTED])) + ", ..." * (len(lines) > _MOST_LINES_LISTED)
        total = share.hatch_statements + share.helion_statements
        message = (
            f"{share.percent:.1f}% of the kernel code is escape hatch ({share.hatch_statements} of {total} "
            f"statements, at line{'s' * (len(lines) > 1)} {listed}), and this problem allows {limit:g}%."
        )
        remedy = "Write more of the kernel in Helion, or all of it in Triton."
        yield Finding("escape-hatch", "error", message, places[0][1], remedy, places[0][0])
    for hatch in share.hatches:
        message = (
            f"{hatch.what} is {hatch.statements} statement{'s' * (hatch.statements != 1)} of escape hatch."
        )
        remedy = "" if hatch.exact else "That is an estimate: pass the source as a constant string."
        yield program.warning("escape-hatch", hatch.node, message, remedy)
