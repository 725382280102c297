"""Which functions are Helion, Triton or Gluon code."""

import ast
from collections import defaultdict
from collections.abc import Iterable

from harness.lint.parsing import Function, Reference, children, reachable
from harness.lint.program import Program
from harness.lint.values import within

_HELION_WRAPPERS = ("helion.kernel", "helion.jit", "helion.runtime.kernel", "helion.aot_kernel")
_TRITON_WRAPPERS = ("triton.jit", "triton.runtime.jit")
GLUON = "triton.experimental.gluon"
_GLUON_WRAPPERS = (f"{GLUON}.jit", f"{GLUON}._runtime.jit")
_DEVICE_LOOPS = ("helion.language.tile", "helion.language.grid")
# Host code uses these types too, so a call to one does not make a function a kernel.
_TYPES = ("helion.language.constexpr", "triton.language.constexpr", "triton.language.dtype")
_Edges = defaultdict[Function, set[Function]]


class Kernels:
    """A function is a kernel if a kernel decorator wraps it, or if it calls into `tl` or `hl`."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.helion: set[Function] = set()
        self.triton: set[Function] = set()
        self.gluon: set[Function] = set()
        """These are in `triton` too, since Triton compiles them."""
        for node, name in program.uses:
            if within(name, *_HELION_WRAPPERS):
                self.helion.update(self._wrapped_by(node))
            elif within(name, *_TRITON_WRAPPERS):
                self.triton.update(self._wrapped_by(node))
            elif within(name, *_GLUON_WRAPPERS):
                self.gluon.update(self._wrapped_by(node))
        self.triton |= self.gluon
        for language, functions in (("helion.language", self.helion), ("triton.language", self.triton)):
            for call, name in program.calls:
                function = program.scopes.function_of(call) if within(name, language) else None
                if function and function not in self.helion and not within(name, *_TYPES):
                    functions.add(function)
        self.helion -= self.triton
        self._helpers: _Edges = defaultdict(set)
        self._users: _Edges = defaultdict(set)
        self.device_code: set[ast.AST] = set()
        """The nodes that are compiled for the GPU, where `torch.addmm` is not a library call."""
        self.only_inlined: set[Function] = set()
        """The helper functions that only device code refers to, and that therefore never run on the host."""
        if self.helion or self.triton:
            self._find_device_code()

    def with_helpers(self, functions: Iterable[Function]) -> set[Function]:
        return set(reachable(functions, self._helpers.__getitem__))

    def with_users(self, functions: Iterable[Function]) -> set[Function]:
        return set(reachable(functions, self._users.__getitem__))

    def _find_device_code(self) -> None:
        program = self._program
        references: list[Reference] = [*program.nodes(ast.Name), *program.nodes(ast.Attribute)]
        named = [
            (name, value)
            for name in references
            if isinstance(name.ctx, ast.Load) and name in program.maybe_reached
            if isinstance(value := program.values.of(name), Function)
        ]
        for name, function in named:
            if user := program.scopes.function_of(name):
                self._helpers[user].add(function)
                self._users[function].add(user)
        loops = [program.scopes.parent[call] for call, name in program.calls if name in _DEVICE_LOOPS]
        self.device_code.update(reachable([*loops, *self.triton], children))
        inlined = self.with_helpers(function for name, function in named if name in self.device_code)
        on_host = {
            function
            for name, function in named
            if name not in self.device_code and program.scopes.function_of(name) not in inlined
        }
        on_host |= {entry.value for entry in program.entry_points if isinstance(entry.value, Function)}
        self.only_inlined = inlined - self.with_helpers(on_host & inlined)
        self.device_code.update(reachable(self.only_inlined, children))

    def _wrapped_by(self, wrapper: ast.AST) -> list[Function]:
        scopes = self._program.scopes
        while call := scopes.call_of(wrapper):
            if call.args and isinstance(function := self._program.values.of(call.args[0]), Function):
                return [function]
            wrapper = call
        parent = scopes.parent[wrapper]
        return [parent] if isinstance(parent, Function) else []
