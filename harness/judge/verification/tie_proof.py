"""Proving that an entry is not refused for breaking ties in another order than the reference."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness.core.errors import ProblemError
from harness.core.verification import Proof
from harness.judge.checking.checker import SampleInput, with_floats
from harness.judge.verification.trial import Trial

_aten = torch.ops.aten
# Each operator that returns indices, and whether torch promises that the first of equal values comes first.
_KEEPS_ORDER = {
    **dict.fromkeys((_aten.topk.default, _aten.sort.default, _aten.kthvalue.default), False),
    **dict.fromkeys((_aten.median.dim, _aten.nanmedian.dim, _aten.mode.default), False),
    **dict.fromkeys((_aten.argmax.default, _aten.argmin.default, _aten.max.dim, _aten.min.dim), True),
    _aten.sort.stable: True,
}
# A small case may have a tie on only one draw in many, and an entry will meet that draw sooner or later.
_DRAWS_OF_A_TEST, _DRAWS_OF_A_BENCHMARK = 16, 2
_REMEDY = (
    "Define check() to accept any order, draw inputs that cannot tie, or sort with stable=True and give the "
    "rule for ties in the statement."
)


class _ReversedTies(TorchDispatchMode):
    """Runs the operators of one kind on reversed values, which changes only how their ties are broken."""

    def __init__(self, *, keeps_order: bool) -> None:
        super().__init__()
        self._keeps_order = keeps_order
        self.operators: dict[str, None] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise torch would import Dynamo, which takes longer than all the proofs of a small problem.
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _KEEPS_ORDER or not args[0].dim():
            return func(*args, **kwargs)
        parameters = func._schema.arguments
        given = {it.name: it.default_value for it in parameters}
        given |= dict(zip(given, args, strict=False)) | kwargs
        if bool(_KEEPS_ORDER[func] and given.get("stable", True)) != self._keeps_order:
            return func(*args, **kwargs)
        self.operators[func.overloadpacket.__name__] = None
        values, dim = args[0], given["dim"]
        result = func(values.flip(list(range(values.dim())) if dim is None else [dim]), *args[1:], **kwargs)
        last = (values.numel() if dim is None else values.size(dim)) - 1
        return last - result if isinstance(result, torch.Tensor) else (result[0], last - result[1])


class TieProof:
    """Looks for ties that change the verdict, among the stable operators or among the others."""

    def __init__(self, *, keeps_order: bool) -> None:
        self._keeps_order = keeps_order
        self._operators: dict[str, None] = {}
        self._refused_on: str | None = None
        """Names the case whose own inputs had such a tie."""
        self._would_be_refused = False
        """Whether a tie that was made on purpose changed the verdict."""

    def observe(self, trial: Trial) -> None:
        if self._refused_on:
            return
        for draw in range(_DRAWS_OF_A_BENCHMARK if trial.case.kind == "benchmark" else _DRAWS_OF_A_TEST):
            if self._is_refused(trial, draw):
                self._refused_on = f"{trial.case.kind} case {trial.case.label}"
            if self._refused_on or not self._operators:
                return
        # Repeating values may spoil what the reference needs of them, and torch cannot index every tensor.
        with contextlib.suppress(ProblemError, NotImplementedError):
            self._would_be_refused = self._would_be_refused or self._is_refused(trial, 0, in_pairs=True)

    def _is_refused(self, trial: Trial, draw: int, *, in_pairs: bool = False) -> bool:
        def sample() -> SampleInput:
            return with_floats(trial.sample(draw), _in_pairs) if in_pairs else trial.sample(draw)

        mode = _ReversedTies(keeps_order=self._keeps_order)

        def reference(data: Any) -> Any:
            # If the reference uses torch.compile, Dynamo must not compile the mode's own code.
            has_dynamo = "torch._dynamo" in sys.modules
            with torch.compiler.set_stance("force_eager") if has_dynamo else contextlib.nullcontext(), mode:
                return trial.oracle.binding.reference(data)

        answer = trial.oracle.answer(sample(), reference)
        self._operators |= mode.operators
        if not mode.operators or trial.accepts(answer, sample()):
            return False
        return trial.accepts(trial.oracle.answer(sample()), sample())

    def conclude(self) -> Iterator[Proof | str]:
        cause = f"The indices from {' and '.join(self._operators)} depend on the order of ties"
        if self._keeps_order:
            if self._refused_on or self._would_be_refused:
                yield (
                    f"{cause}. The reference puts the first of equal values first, and the check "
                    "refuses any other order, so give that rule for ties in the statement."
                )
        elif self._refused_on:
            message = (
                f"{cause}, which torch leaves open. On {self._refused_on} there are ties, and the check "
                f"refuses a right answer that breaks them in another order. {_REMEDY}"
            )
            yield Proof("ties", False, message)
        elif self._operators:
            message = "On the inputs that were drawn, the check accepts ties broken in another order."
            yield Proof("ties", True, message)
            if self._would_be_refused:
                yield (
                    f"{cause}. None was drawn here, but one on another call would fail a right "
                    f"entry. {_REMEDY}"
                )


def tie_proofs(statement: str) -> list[TieProof]:
    """Where torch keeps the order of ties, an entry must keep it too if the statement gives that rule."""
    states_a_rule = re.search(r"\bti(?:e|es|ed)\b", statement, re.IGNORECASE)
    return [TieProof(keeps_order=it) for it in ([False] if states_a_rule else [False, True])]


def _in_pairs(tensor: torch.Tensor) -> torch.Tensor:
    """Makes ties from an input's own values: along each axis, every second slice repeats the one before."""
    paired = tensor
    for dim, size in enumerate(tensor.shape):
        paired = paired.index_select(dim, torch.arange(size, device=tensor.device) // 2 * 2)
    return paired
