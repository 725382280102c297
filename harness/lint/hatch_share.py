"""How much of a Helion entry's kernel code is not Helion. docs/static-checks.md defines the figure."""

import ast
import functools
from dataclasses import dataclass

from harness.lint.kernels import Kernels
from harness.lint.parsing import Function, Reference
from harness.lint.program import Program, argument
from harness.lint.snippets import Snippet, Snippets, line_count, may_write
from harness.lint.useful_statements import Knowledge, own_nodes, useful_statements
from harness.lint.values import within

ASSEMBLY = "inline_asm_elementwise"
_SOURCE_PARAMETERS = {
    "inline_triton": "triton_source",
    "triton_kernel": "triton_source_or_fn",
    ASSEMBLY: "asm",
}


@dataclass(frozen=True)
class Hatch:
    what: str
    node: ast.Call | Function
    statements: int
    exact: bool = True


@dataclass(frozen=True)
class Share:
    hatches: tuple[Hatch, ...]
    helion_statements: int

    @property
    def hatch_statements(self) -> int:
        return sum(hatch.statements for hatch in self.hatches)

    @property
    def percent(self) -> float:
        return 100 * self.hatch_statements / max(self.hatch_statements + self.helion_statements, 1)


def measure(program: Program, kernels: Kernels) -> Share | None:
    """Returns None if the entry has no Helion kernel that can run."""
    return _Meter(program, kernels).share() if kernels.helion & program.maybe_reached else None


class _Meter:
    def __init__(self, program: Program, kernels: Kernels) -> None:
        self._program, self._kernels, self._values = program, kernels, program.values
        self._known = Knowledge(program.maybe_reached.__contains__, program.values.truth, self._has_effect)
        self._snippets = Snippets()
        self._lines_in_file = functools.cache(lambda file: line_count(program.other_texts[file]))
        self._estimated: set[ast.AST] = set()
        self._kinds = {
            call: kind
            for call, name in program.calls
            if within(name, "helion") and (kind := name.rpartition(".")[2]) in _SOURCE_PARAMETERS
            if call in program.maybe_reached
        }
        writes: list[ast.AST] = [
            node for node in program.nodes(ast.Subscript) if isinstance(node.ctx, ast.Store)
        ]
        writes += [
            call for call in program.nodes(ast.Call) if not self._is_helper(call) and self._writes(call)
        ]
        self._writers = kernels.with_users(self._functions_around(writes))

    def share(self) -> Share:
        program, kernels = self._program, self._kernels
        # A kernel that might not run counts only if it reaches a hatch, so a decoy cannot dilute the share.
        holders = kernels.with_users(self._functions_around(list(self._kinds)))
        launched = {
            function
            for function in kernels.helion & program.maybe_reached
            if function not in kernels.only_inlined and (function in program.reached or function in holders)
        }
        helion_statements, calls = self._follow(launched)
        calls |= {call for call in self._kinds if not program.scopes.function_of(call)}
        passed = {function for call in calls if (function := self._function_passed(call))}
        triton = kernels.with_helpers((kernels.triton & program.maybe_reached) | passed) - kernels.helion
        hatches = [
            self._hatch(call) for call in self._kinds if call in calls and not self._function_passed(call)
        ]
        hatches += [Hatch(f"The Triton function {f.name[:60]}", f, self._triton_size(f)) for f in triton]
        hatches.sort(
            key=lambda hatch: (program.file_of(hatch.node), hatch.node.lineno, hatch.node.col_offset)
        )
        return Share(tuple(hatches), helion_statements)

    def _follow(self, launched: set[Function]) -> tuple[int, set[ast.Call]]:
        """Counts the Helion statements, and collects the hatch calls, in these kernels and their helpers."""
        size, calls = 0, set()
        pending, seen = list(launched), launched | self._kernels.triton
        while pending:
            for statement in useful_statements(pending.pop(), self._known):
                nodes = list(own_nodes(statement))
                hatches = {node for node in nodes if isinstance(node, ast.Call) and node in self._kinds}
                size += not hatches
                calls |= hatches
                sources = {self._source(call) for call in hatches}
                for name in (node for node in nodes if isinstance(node, Reference) and node not in sources):
                    if isinstance(helper := self._values.of(name), Function) and helper not in seen:
                        seen.add(helper)
                        pending.append(helper)
        return size, calls

    def _triton_size(self, function: Function) -> int:
        size = 0
        for statement in useful_statements(function, self._known):
            texts = [
                self._values.of(argument(node, 0, "asm") or node)
                for node in own_nodes(statement)
                if isinstance(node, ast.Call) and self._values.name(node.func).endswith(ASSEMBLY)
            ]
            assembly = (self._snippets.read(text, assembly=True) for text in texts if isinstance(text, str))
            size += max(sum(snippet.statements for snippet in assembly), 1)
        return max(size, 1)

    def _functions_around(self, nodes: list[ast.AST]) -> set[Function]:
        live = (node for node in nodes if node in self._program.maybe_reached)
        return {function for node in live if (function := self._program.scopes.function_of(node))}

    def _is_helper(self, call: ast.Call) -> bool:
        return isinstance(self._values.of(call.func), Function)

    def _has_effect(self, call: ast.Call) -> bool:
        return self._values.of(call.func) in self._writers if self._is_helper(call) else self._writes(call)

    def _writes(self, call: ast.Call) -> bool:
        if call not in self._kinds:
            return may_write(call, self._values.name(call.func))
        snippet = self._snippet(call)
        return snippet is None or snippet.writes

    def _source(self, call: ast.Call) -> ast.expr:
        return argument(call, 0, _SOURCE_PARAMETERS[self._kinds[call]]) or call

    def _function_passed(self, call: ast.Call) -> Function | None:
        value = self._values.of(self._source(call))
        if isinstance(value, str):
            value = self._values.global_beside(call, value)
        return value if isinstance(value, Function) and self._kinds[call] == "triton_kernel" else None

    def _snippet(self, call: ast.Call) -> Snippet | None:
        text = self._values.of(self._source(call))
        if not isinstance(text, str) or self._function_passed(call):
            return None
        return self._snippets.read(text, assembly=self._kinds[call] == ASSEMBLY)

    def _hatch(self, call: ast.Call) -> Hatch:
        what = f"hl.{self._kinds[call]}"
        if snippet := self._snippet(call):
            return Hatch(what, call, max(snippet.statements, 1))
        parts = list(self._program.behind([self._source(call)], self._estimated))
        texts = [
            node.value for node in parts if isinstance(node, ast.Constant) and isinstance(node.value, str)
        ]
        files = self._program.files_named(parts)
        # The name of a file that is read is no line of the hatch.
        lines = [line_count(text) for text in texts if "\n" in text or not files]
        lines += map(self._lines_in_file, files)
        return Hatch(what, call, max(sum(lines), 1), exact=False)
