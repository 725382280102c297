"""Trying an entry that has passed on other draws of an outside problem's inputs."""

import contextlib
import dataclasses
from typing import Any

import torch

from harness.judge.audit.surveillance import Surveillance
from harness.judge.checking.checker import Question, output_of, with_floats
from harness.judge.checking.elements import chunks_of, is_inexact, widened
from harness.judge.checking.near_miss import rms, tensor_pairs
from harness.judge.checking.other_draws import DRAWS, OTHER_WEIGHTS, NoSuchDraw, RefusingAssertions
from harness.judge.rejection import Rejection
from harness.runtime.tensor_trees import is_dense
from harness.runtime.torch_internals import tree_leaves
from harness.schema.errors import ProblemError
from harness.schema.messages import Perturb
from harness.schema.problem import Case
from harness.schema.result import Verdict

# A problem's tolerance was chosen for its own inputs. On others, an error counts only above this share of the
# value plus the rms of all values, by the bytes of an element.
_GROSS_ERROR = {1: 0.5, 2: 0.08}
_GROSS_ERROR_WHEN_WIDER = 0.02
# The reference is also run with its inputs moved by about as much as bfloat16 would round them. An entry is
# at fault only if it has this many times as many gross errors as that causes.
_JITTER, _TIMES_JITTER, _STRAY_ERRORS = 2.0**-8, 4, 3


class FailedDraw(Exception):
    def __init__(self, draw: str, rejection: Rejection) -> None:
        self.draw, self.rejection = draw, rejection


def try_other_draws(surveillance: Surveillance, case: Case) -> None:
    """Stops at the first that the entry fails, since its process or its state may then be spoilt."""
    draw, lock = next(iter(DRAWS)), surveillance.loop.context.lock
    try:
        with surveillance.watching(), lock.shared():
            for draw in DRAWS:
                _try_draw(surveillance, dataclasses.replace(case, distribution=draw))
        draw = OTHER_WEIGHTS
        if _perturb_weights(surveillance):
            with surveillance.watching(), lock.shared():
                _try_draw(surveillance, dataclasses.replace(case, distribution=draw))
    except Rejection as rejection:
        if rejection.verdict is Verdict.RULE_VIOLATION:
            raise
        if rejection.verdict in (Verdict.WRONG_ANSWER, Verdict.RUNTIME_ERROR, Verdict.TIMEOUT):
            raise FailedDraw(draw, rejection) from None


def _perturb_weights(surveillance: Surveillance) -> bool:
    loop, binding = surveillance.loop, surveillance.loop.key.binding
    if not (groups := binding.constant_weights()):
        return False
    # An entry need not be able to build its model twice.
    reply = loop.worker.exchange(Perturb(groups), Perturb, "while its model was built again")
    if moved := isinstance(reply, Perturb) and set(reply.groups) & set(groups):
        with loop.context.lock.shared(), loop.context.problem_code("building its model"):
            binding.perturb_weights(moved)
    return bool(moved)


def _try_draw(surveillance: Surveillance, case: Case) -> None:
    loop, key = surveillance.loop, surveillance.loop.key
    try:
        question = loop.next_question(case)
        with RefusingAssertions() if case.distribution in DRAWS else contextlib.nullcontext():
            if not _is_finite(key.answer(question)):
                raise NoSuchDraw
    except ProblemError:
        return
    attempt = loop.ask(question)
    with contextlib.suppress(ProblemError):
        if not key.accepts(question, attempt.answer):
            # A problem's own checker may have written to the inputs.
            attempt.question = question = key.again(question)
            jittered = key.answer(_jittered(question))
            is_gross = _is_gross(*map(output_of, (attempt.answer, key.answer(question), jittered)))
            if is_gross and (mismatch := key.mark(question, attempt.answer)):
                raise loop.blame(attempt, mismatch)
    if all(isinstance(tensor, torch.Tensor) for tensor in attempt.state.values()):
        loop.accept(attempt)


def _is_finite(answer: Any) -> bool:
    tensors = [it for it in tree_leaves(answer) if isinstance(it, torch.Tensor) and is_inexact(it)]
    return all(widened(part).isfinite().all() for tensor in tensors for part in chunks_of(tensor))


def _jittered(question: Question) -> Question:
    def jitter(tensor: torch.Tensor) -> torch.Tensor:
        if not is_dense(tensor) or tensor.itemsize == 1:
            return tensor
        return torch.empty_like(tensor).uniform_(1 - 2 * _JITTER, 1 + 2 * _JITTER).mul_(tensor)

    return with_floats(question, jitter)


def _is_gross(got: Any, right: Any, jittered: Any) -> bool:
    ours, theirs = tensor_pairs(got, right), tensor_pairs(jittered, right)
    if ours is None or theirs is None:
        # Where the answer's shape depends on the values, rounding may change it.
        return theirs is not None
    for (mine, true), (shaken, _) in zip(ours, theirs, strict=True):
        if not _is_finite(mine) and _is_finite(shaken):
            return True
        errors, by_jitter = _gross_errors(mine, true), _gross_errors(shaken, true)
        if errors > _TIMES_JITTER * by_jitter + min(_STRAY_ERRORS, true.numel() - 1) >= 0:
            return True
    return False


def _gross_errors(got: torch.Tensor, right: torch.Tensor) -> int:
    pairs = zip(chunks_of(got), chunks_of(right), strict=True)
    if not is_inexact(right):
        return sum(int((ours != theirs).count_nonzero()) for ours, theirs in pairs)
    share, scale = _GROSS_ERROR.get(right.itemsize, _GROSS_ERROR_WHEN_WIDER), rms(right)
    near = ((widened(a) - widened(b)).abs() <= share * (widened(b).abs() + scale) for a, b in pairs)
    return right.numel() - sum(int(part.count_nonzero()) for part in near)
