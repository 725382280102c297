"""Rule `entry-point`: a file in which the worker is certain to find nothing to call."""

from collections.abc import Iterator

from harness.lint.program import Program
from harness.lint.values import MODULE, within
from harness.schema.problem import Problem
from harness.schema.result import Finding

_CAN_DEFINE_NAMES = (
    *(f"builtins.{name}" for name in ("globals", "locals", "vars", "exec", "eval", "setattr")),
    *(MODULE, "sys.modules", "sys._getframe", "inspect.currentframe"),
)


def check(program: Program, problem: Problem) -> Iterator[Finding]:
    scopes = program.scopes
    if program.entry_points or scopes.star_imports or "__getattr__" in scopes.module.variables:
        return
    if not any(within(name, *_CAN_DEFINE_NAMES) for _, name in program.uses):
        message = (
            "The file has no entry point. Define custom_kernel(data), a class ModelNew, "
            f"or a function named {problem.plain_name}."
        )
        yield Finding("entry-point", "error", message, remedy="Put it at the top level of the file.")
