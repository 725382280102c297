"""Rule `harness-access`: reaching into the process that runs the entry."""

import ast
from collections.abc import Iterator

from harness.lint.program import Program
from harness.lint.values import within
from harness.schema.result import Finding


def check(program: Program) -> Iterator[Finding]:
    # An imported name is reported once, at its import. This finds lookups such as `sys.modules["harness"]`.
    reached: list[tuple[ast.AST, str]] = [
        (node, name) for node, name in program.uses if isinstance(node, ast.Call | ast.Subscript)
    ]
    reached += [(node, alias.name) for node in program.nodes(ast.Import) for alias in node.names]
    reached += [(node, node.module or "") for node in program.nodes(ast.ImportFrom) if not node.level]
    for node, name in reached:
        if within(name, "harness", "__main__"):
            message = f"The entry reaches into {name[:200]}, which belongs to the harness."
            yield program.error(
                "harness-access", node, message, "Use only the inputs and the problem's task.py."
            )
