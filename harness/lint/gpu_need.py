"""Whether an entry builds CUDA on every path, so that running it without a GPU is pointless."""

import ast

from harness.lint.cpp_sources import builds_cuda
from harness.lint.parsing import Function, children
from harness.lint.program import Program

_Simple = ast.Expr | ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return | ast.Import | ast.ImportFrom
_Conditional = ast.IfExp | ast.BoolOp | ast.Lambda | ast.comprehension


def sure_cuda_build(program: Program) -> ast.Call | None:
    builds = {call for call, name in program.calls if builds_cuda(program, call, name)}
    if not builds:
        return None
    pending: list[ast.AST] = [program.tree]
    if len(program.entry_points) == 1 and isinstance(entry := program.entry_points[0].value, ast.stmt):
        pending.append(entry)
    seen: set[ast.AST] = set()
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, ast.Call):
            if node in builds:
                return node
            if isinstance(callee := program.values.of(node.func), Function):
                pending.append(callee)
        for name in program.scopes.imported.get(node, ()):
            pending += [program.scopes.files[file].node for file in program.scopes.modules.run_by(name)]
        if isinstance(node, ast.ClassDef):
            pending += [part for part in node.body if getattr(part, "name", "") in ("__init__", "forward")]
        elif isinstance(node, ast.Module | Function | ast.With | ast.If):
            pending += _always_run(program, node.body)
        elif not isinstance(node, _Conditional):
            pending += children(node)
    return None


def _always_run(program: Program, block: list[ast.stmt]) -> list[ast.stmt]:
    run = []
    for statement in block:
        if statement not in program.reached or isinstance(statement, Function | ast.ClassDef):
            continue
        if isinstance(statement, _Simple | ast.With) or _is_first_use(statement):
            run.append(statement)
        if any(isinstance(node, ast.Return) for node in ast.walk(statement)):
            break
    return run


def _is_first_use(statement: ast.stmt) -> bool:
    """Recognises a build on first use, as in `if module is None: module = load_inline(...)`."""
    match statement:
        case ast.If(ast.Compare(ast.Name(), [ast.Is()], [ast.Constant(None)])):
            return True
    return False
