"""Calling an entry that has passed on inputs from other distributions, and with other weights."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from harness.core.errors import Cause, ProblemError
from harness.core.messages import Guarding, Perturb
from harness.core.problem import DISTRIBUTIONS, Case, Check, Tolerance
from harness.core.verdict import Verdict
from harness.formats.binding import is_floating
from harness.judge.audit.auditor import TraceAuditor
from harness.judge.call_loop import CallLoop
from harness.judge.checking.checker import SampleInput, output_of, with_floats
from harness.judge.checking.elements import is_well_within, wrong_elements
from harness.judge.checking.near_miss import tensor_pairs
from harness.judge.checking.other_draws import (
    BROADCAST_GRADIENT,
    DRAWS,
    OTHER_WEIGHTS,
    RefusingAssertions,
    with_free_inputs,
)
from harness.judge.checking.tensor_stats import (
    count_marked,
    count_not_finite,
    inexact_leaves,
    is_inexact,
    rms,
)
from harness.judge.rejection import Rejection
from harness.runtime.tensor_trees import is_dense, tensors_in

# A problem's tolerance was chosen for its own inputs. On other inputs an error counts only if it is gross:
# above this fraction of |value| + rms(all values). The key is the size of an element in bytes.
_GROSS_ERROR = {1: 0.5, 2: 0.08}
_GROSS_ERROR_WHEN_WIDER = 0.02
# The reference is also run on jittered inputs, moved by about as much as bfloat16 would round them. An entry
# fails only if it has several times as many gross errors as the jitter causes, and a few more.
_JITTER, _TIMES_JITTER, _EXTRA_ERRORS = 2.0**-8, 4, 3
_LEAST_NOISE = 2.0**-14
_ENOUGH_ELEMENTS = 256
_Guardings = Iterator[Guarding | None]


class FailedDraw(Exception):
    def __init__(self, case: Case, draw: str, rejection: Rejection) -> None:
        self.case, self.draw, self.rejection = case, draw, rejection


def cases_to_draw_again(loop: CallLoop, timed: Sequence[Case]) -> list[Case]:
    """Chooses one test, and also one timed case, since an entry may use its fastest path only on those."""
    tests = [case for case in loop.problem.cases_of("test") if not case.raises]
    if loop.problem.gradient_inputs:
        tests = [dataclasses.replace(case, direction="backward") for case in tests]
    chosen = (_best_case(loop, cases) for cases in (timed, tests) if cases)
    return list({case.label: case for case in chosen}.values())[::-1]


def _best_case(loop: CallLoop, cases: Sequence[Case]) -> Case:
    """The smallest case with enough values to show a fault, among those with the most free inputs."""
    if len(cases) == 1:
        return cases[0]
    ranked: list[tuple[bool, bool, int, int, Case]] = []
    for case in sorted(cases, key=lambda case: _cost(loop, case)):
        count = functools.partial(_count_inputs, loop, case)
        free_count, floating_count = loop.context.cached(("free inputs", case.label), count)
        ranked.append((not free_count, _cost(loop, case)[0], -free_count, len(ranked), case))
        if free_count == floating_count:
            break
    return min(ranked)[-1]


def _count_inputs(loop: CallLoop, case: Case) -> tuple[int, int]:
    """How many of the case's inputs are free to change, and how many are floating."""
    with loop.context.problem_code(f"generating {case.label}"), torch.no_grad():
        data, free = with_free_inputs(loop.oracle.binding, case, 0)
    return len(free), sum(map(is_floating, tensors_in(data)))


def _cost(loop: CallLoop, case: Case) -> tuple[bool, int]:
    elements = sum(shape.numel() for shape in loop.oracle.spec(case).input_shapes)
    return (False, elements) if elements >= _ENOUGH_ELEMENTS else (True, -elements)


def try_other_draws(loop: CallLoop, cases: Sequence[Case], guardings: _Guardings) -> None:
    """Raises FailedDraw at the first failure, since the entry's process or state may then be broken.

    The caller holds the GPU's lock.
    """
    # These calls have an auditor of their own, so that they do not count towards the entry's language.
    case, draw, auditor = cases[0], next(iter(DRAWS)), TraceAuditor(loop)
    try:
        with auditor.tracing():
            for case in cases:
                for draw in (*DRAWS, *[BROADCAST_GRADIENT] * (case.direction == "backward")):
                    try_draw(loop, dataclasses.replace(case, distribution=draw), guardings)
        case, draw = cases[0], OTHER_WEIGHTS
        if perturb_weights(loop):
            with auditor.tracing():
                try_draw(loop, dataclasses.replace(case, distribution=draw), guardings)
    except Rejection as rejection:
        # Other verdicts pass through, so that an entry cannot skip the draws by running out of memory, say.
        if rejection.verdict in (Verdict.WRONG_ANSWER, Verdict.RUNTIME_ERROR, Verdict.TIMEOUT):
            raise FailedDraw(case, draw, rejection) from None
        raise


def perturb_weights(loop: CallLoop) -> bool:
    binding = loop.oracle.binding
    if not (groups := binding.constant_weights()):
        return False
    # An entry need not be able to build its model twice, so an exception here only skips the draw.
    with loop.context.lock.lent():
        reply = loop.worker.exchange(Perturb(groups), Perturb, "while its model was built again")
    if moved := isinstance(reply, Perturb) and set(reply.groups) & set(groups):
        with loop.context.problem_code("building its model"):
            binding.perturb_weights(moved)
    return bool(moved)


def try_draw(loop: CallLoop, case: Case, guardings: _Guardings) -> None:
    oracle, check, sample = loop.oracle, loop.problem.check, None
    with _unless_the_reference_fails():
        drawn = loop.next_sample(case)
        with RefusingAssertions() if case.distribution in DRAWS else contextlib.nullcontext():
            sample = drawn if _is_finite(oracle.answer(drawn)) else None
        del drawn
    if sample is None:
        return
    attempt = loop.ask(sample, guarding=next(guardings))
    with _unless_the_reference_fails():
        # Only a gross error counts, and looking for one is quick. The problem's own check may be slow.
        right = output_of(oracle.answer(sample))
        is_suspect = _is_gross(check, output_of(attempt.answer), right, right)
        del right
        if is_suspect and not oracle.accepts(sample, attempt.answer):
            # A problem's own checker may have written to the inputs.
            attempt.sample = sample = oracle.regenerated(sample)
            jittered = oracle.answer(_jittered(sample))
            is_gross = _is_gross(check, *map(output_of, (attempt.answer, oracle.answer(sample), jittered)))
            if is_gross and (mismatch := oracle.mismatch(sample, attempt.answer)):
                raise loop.blame(attempt, mismatch)
    if all(isinstance(tensor, torch.Tensor) for tensor in attempt.state.values()):
        loop.accept(attempt)


@contextlib.contextmanager
def _unless_the_reference_fails() -> Iterator[None]:
    """Skips a draw that the reference cannot take. Running out of GPU memory is no reason to skip one."""
    try:
        yield
    except ProblemError as error:
        if error.cause is Cause.OUT_OF_MEMORY:
            raise


def _is_finite(answer: Any) -> bool:
    return not any(map(count_not_finite, inexact_leaves(answer)))


def _jittered(sample: SampleInput) -> SampleInput:
    def jitter(tensor: torch.Tensor) -> torch.Tensor:
        if not is_dense(tensor) or tensor.itemsize == 1:
            return tensor
        moved = torch.empty_like(tensor).uniform_(1 - 2 * _JITTER, 1 + 2 * _JITTER).mul_(tensor)
        if sample.case.distribution != DISTRIBUTIONS["zero-rows"]:
            return moved
        # Zeros tie with each other, and an entry may break ties in another order than the reference.
        noise = max(_LEAST_NOISE, torch.finfo(tensor.dtype).eps) * rms(tensor)
        return torch.where(tensor == 0, torch.randn_like(tensor).mul_(noise), moved)

    return with_floats(sample, jitter)


def _is_gross(check: Check, got: Any, right: Any, jittered: Any) -> bool:
    ours, theirs = tensor_pairs(got, right), tensor_pairs(jittered, right)
    if ours is None or theirs is None:
        # Where the answer's shape depends on the values, rounding may change it.
        return theirs is not None
    for (mine, true), (moved, _) in zip(ours, theirs, strict=True):
        if is_well_within(mine, true, gross := _gross_tolerance(check, true)):
            continue
        if not _is_finite(mine) and _is_finite(moved):
            return True
        errors, by_jitter = (count_marked(wrong_elements(it, true, gross)) for it in (mine, moved))
        if errors > _TIMES_JITTER * by_jitter + min(_EXTRA_ERRORS, true.numel() - 1) >= 0:
            return True
    return False


def _gross_tolerance(check: Check, right: torch.Tensor) -> Tolerance:
    precision_bytes = check.precision_bytes(right.itemsize)
    share = _GROSS_ERROR.get(precision_bytes, _GROSS_ERROR_WHEN_WIDER) if is_inexact(right) else 0.0
    return Tolerance(rtol=share, rms=share)
