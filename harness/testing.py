"""For a project's own tests: the judge's verdict on a plain function, as an assertion."""

import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from harness.api import Evaluator
from harness.core.entry_files import write_files
from harness.core.errors import HarnessError, UsageError
from harness.core.explanation import explanation, finding_in_words
from harness.core.result import Result
from harness.models.candidate import geometry_of, split_call
from harness.models.cases import Cases
from harness.models.measuring import tolerances
from harness.models.origin import flatten
from harness.models.problem_files import files_to_check
from harness.models.recording import candidate_for, reason_for
from harness.models.source import Unwritable, literal, source_of

__all__ = ["assert_correct"]


def assert_correct(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Sequence[Any],
    *,
    tolerance: float | None = None,
    **options: Any,
) -> Result:
    """Raise AssertionError unless the judge accepts `kernel(*inputs)` as `reference(*inputs)`.

    The inputs are examples: floating tensors are drawn anew, and one that requires a gradient has it checked.
    `tolerance` replaces the measured `rtol` and `rms`. The options are those of `harness.evaluate`.
    """
    __tracebackhide__ = True
    if not isinstance(inputs, tuple | list):
        raise UsageError(f"inputs must be a tuple of arguments, such as (x,), not a {type(inputs).__name__}.")
    if any(isinstance(it, torch.nn.Module) or not callable(it) for it in (kernel, reference)):
        raise UsageError("assert_correct takes two functions. Pass a module's weights as inputs.")
    try:
        source = source_of(kernel)
    except Unwritable as error:
        raise UsageError(f"The kernel cannot be sent to the judge: {error}.") from None
    try:
        cases = _cases(reference, inputs)
        tests = [shape for shape, _ in cases.benchmarks()]
        measured, widens = tolerances(cases, tests, tolerance)
    except Exception as error:
        raise UsageError(f"The reference cannot be used: {reason_for(error)}.") from error
    origin = cases.candidate.origin
    names, arguments = (it.name for it in origin.inputs), split_call(origin.call)[0][: len(inputs)]
    source += f"\n\ndef custom_kernel(data):\n    {', '.join(names)}, = data\n"
    source += f"    return TARGET({', '.join(arguments)})\n"
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), files_to_check(cases, tests, measured, widens=widens))
        evaluator = _evaluator(str(cases.candidate.device))
        result = evaluator.evaluate(folder, source=source, **{"mode": "test", **options})
    if result.accepted and result.trivial_answers:
        passing = ", ".join(result.trivial_answers)
        raise UsageError(
            f"This check cannot tell right from wrong, since trivial answers pass too ({passing}). "
            "Give other inputs, or a smaller tolerance."
        )
    if result.accepted:
        return result
    errors = (finding_in_words(it, result.message) for it in result.findings if it.severity == "error")
    sizes = [
        f"{it.name}: {it.dtype} {list(shape)}"
        for it, (shape, _) in zip(cases.candidate.tensors, *cases.candidate.calls, strict=True)
    ]
    lines = [
        f"{result.verdict}: {explanation(result).replace('--tolerance ', 'tolerance=')}",
        *map("".join, errors),
        f"Inputs: {', '.join(sizes)}",
    ]
    if result.verdict.exit_status != 1:
        raise HarnessError("The kernel was not judged. " + "\n".join(lines))
    raise AssertionError("\n".join([*lines, f"Pass seed={result.seed} to draw the same values again."]))


def _cases(reference: Callable[..., Any], inputs: Sequence[Any]) -> Cases:
    candidate = candidate_for(reference, inputs, {})
    tensors = [it for it in flatten(reference, inputs, {})[2] if isinstance(it, torch.Tensor)]
    candidate.calls[geometry_of(tensors)] += 1
    candidate.measure(tensors)
    given = {}
    for it, tensor in zip(candidate.tensors, tensors, strict=True):
        if tensor.requires_grad:
            candidate.graded.add(it.name)
        # Indices, lengths and masks have a structure that random values would break.
        if not tensor.is_floating_point() or not candidate.distribution(it):
            shape, strides = tuple(tensor.shape), tensor.stride()
            span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
            values = literal(tensor.as_strided((span if tensor.numel() else 0,), (1,)).tolist(), it.name)
            made = f"torch.tensor({values}, dtype={tensor.dtype}, device=rng.device)"
            given[it.name] = f"{made}.as_strided({shape}, {strides})"
    return Cases(candidate, given)


@functools.cache
def _evaluator(device: str) -> Evaluator:
    """It stays warm for later tests, and ends with the interpreter."""
    return Evaluator(device=device)
