"""The problem's side of a call: generating the inputs, running the reference, and checking the answer."""

import contextlib
import dataclasses
import hashlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from harness.core.errors import ProblemError
from harness.core.problem import Case
from harness.core.text import printable
from harness.formats.binding import (
    Binding,
    CheckFunction,
    MatchedShare,
    OwnCheck,
    PreciseReference,
    RoughReference,
)
from harness.judge.checking import other_draws
from harness.judge.checking.checker import AnswerSpec, Checker, SampleInput, output_of, run_reference
from harness.judge.checking.elements import Mismatch
from harness.judge.checking.matched_share import ShareChecker
from harness.judge.checking.own_check import OwnChecker
from harness.judge.checking.precise_reference import FunctionChecker, PreciseChecker
from harness.judge.checking.rough_reference import RoughChecker
from harness.judge.checking.spec_inference import infer_spec, input_shapes
from harness.judge.context import Context
from harness.runtime.filled_empties import NAN_BYTE, ORDINARY_BYTE, FilledEmpties
from harness.runtime.gradients import random_cotangent
from harness.runtime.models import seed_everything
from harness.runtime.output_forms import plain
from harness.runtime.tensor_trees import checksum, converted
from harness.runtime.torch_internals import tree_leaves

_UNKNOWN_MEMORY_SHARE = 0.1
CHECKERS: dict[type, type[Checker]] = {
    PreciseReference: PreciseChecker,
    CheckFunction: FunctionChecker,
    RoughReference: RoughChecker,
    OwnCheck: OwnChecker,
    MatchedShare: ShareChecker,
}


class RefusedReference(ProblemError):
    """The reference would fail the problem's check if it were submitted as an entry."""


def derive_seed(secret: int, *purpose: object) -> int:
    """A one-way hash, so that the inputs of one call say nothing of the next."""
    digest = hashlib.blake2b(repr((secret, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


class Oracle:
    def __init__(self, context: Context, binding: Binding, *, tries_reference: bool = True) -> None:
        """With `tries_reference`, a reference that disagrees with itself is refused before any entry runs."""
        self._tries_reference = tries_reference
        self.context, self.binding = context, binding.for_entry()
        self.problem, criterion = self.binding.problem, self.binding.criterion()
        self.checker = CHECKERS[type(criterion)](self.binding, criterion)

    def spec(self, case: Case) -> AnswerSpec:
        """Inferred from a run on fixed inputs, so that a broken problem shows before any entry is blamed."""

        def infer() -> AnswerSpec:
            with self.context.lock.shared(), self._room_to_try(case), self.running_reference(case):
                return self._first_spec(Case(case.kind, case.shape, case.raises))

        return self.context.cached(("spec", case.label, case.raises, self._tries_reference), infer)

    @contextlib.contextmanager
    def _room_to_try(self, case: Case) -> Iterator[None]:
        """A problem's needs are unknown until its first case has run. A quick check waits on no guess."""
        lock = self.context.lock
        if is_first := case == self.problem.cases[0] and not (lock.reserved_share or lock.is_quick):
            lock.reserve(_UNKNOWN_MEMORY_SHARE)
        yield
        if is_first:
            self.context.free_large_cache()
            lock.reserve(0.0)

    def _first_spec(self, case: Case) -> AnswerSpec:
        if self.context.on_gpu:
            torch.cuda.reset_peak_memory_stats()
        if case.raises:
            self._confirm_raises(case, self.binding.generate(case, 0))
            return AnswerSpec()
        data = self.binding.generate(case, 0)
        with FilledEmpties(ORDINARY_BYTE):
            spec, answer = infer_spec(self.binding, data)
        first = _checksums(answer)
        del data, answer
        sample, started = SampleInput(case, 0, spec, self.binding.generate(case, 0)), time.monotonic()
        # The second run is the one timed, because the first also had to load the reference's libraries.
        is_repeatable = _checksums(again := self._answer_as_entry(sample, NAN_BYTE)) == first
        spec = dataclasses.replace(spec, reference_s=time.monotonic() - started)
        if self._tries_reference and not is_repeatable:
            self._require_accepted(sample, again)
        return spec

    def _confirm_raises(self, case: Case, data: Any) -> None:
        try:
            self.binding.reference(data)
        except Exception as error:
            if case.raises in [kind.__name__ for kind in type(error).__mro__]:
                return
            raise
        raise ProblemError(f"The case {case.label} must raise {case.raises}, but the reference does not.")

    def sample(self, case: Case, seed: int) -> SampleInput:
        spec, data = self.spec(case), self._generate(case, seed)
        if not case.raises and input_shapes(data) != spec.input_shapes:
            with self.running_reference(case):
                reshaped = infer_spec(self.binding, data)[0]
            spec = dataclasses.replace(reshaped, memory_share=spec.memory_share, reference_s=spec.reference_s)
            data = self._generate(case, seed) if spec.writes_inputs else data
        if case.direction == "forward":
            return SampleInput(case, seed, spec, data)
        generator = torch.Generator(self.context.device).manual_seed(derive_seed(seed, "cotangent"))
        # After a sum or a mean, autograd passes one value that is broadcast to the output's shape.
        is_broadcast = case.distribution == other_draws.BROADCAST_GRADIENT
        cotangent = random_cotangent(output_of(spec.template), generator, is_broadcast=is_broadcast)
        return SampleInput(case, seed, spec, data, cotangent)

    def answer(self, sample: SampleInput, run: Callable[[Any], Any] | None = None) -> Any:
        """The reference's answer, or that of `run` in its place."""
        with self.running_reference(sample.case):
            return run_reference(self.binding, sample, run)

    def state_after(self, sample: SampleInput) -> dict[str, torch.Tensor]:
        """What the reference's call writes to its model."""
        self.answer(sample)
        state = self.binding.state()
        return {name: plain(state[name]) for name in sample.spec.written_state}

    def mismatch(self, sample: SampleInput, answer: Any, *, explain: bool = True) -> Mismatch | None:
        """None if the answer is right. A problem's own checker may write to `sample.data`."""
        with self.running_reference(sample.case):
            return self.checker.mismatch(sample, answer, explain=explain)

    def accepts(self, sample: SampleInput, answer: Any) -> bool:
        return self.mismatch(sample, answer, explain=False) is None

    def confirmed_answer(self, case: Case, seed: int) -> Any:
        """The reference's answer. Raises RefusedReference if that would itself fail as an entry's answer."""
        sample = self.sample(case, seed)
        with self.running_reference(case):
            answer = self._answer_as_entry(sample, NAN_BYTE)
            self._require_accepted(sample, answer)
        return answer

    def _answer_as_entry(self, sample: SampleInput, fill: int) -> Any:
        """Runs the reference as an entry would run: with another seed, and other uninitialised memory."""
        seed_everything(derive_seed(sample.seed, "as an entry", fill), self.context.device)
        with FilledEmpties(fill):
            return run_reference(self.binding, sample)

    def _require_accepted(self, sample: SampleInput, answer: Any) -> None:
        with FilledEmpties(ORDINARY_BYTE):
            mismatch = self.checker.mismatch(sample, converted(answer, private=True), explain=True)
        if mismatch is None:
            return
        case = sample.case
        if _checksums(answer) != _checksums(self._answer_as_entry(self.regenerated(sample), ORDINARY_BYTE)):
            fault = "disagrees with itself"
            remedy = "It draws random numbers, or leaves part of its output unwritten"
        elif self.problem.own_checker:
            fault, remedy = "fails its own check", "The checker refuses its reference"
        else:
            fault, remedy = "fails its own check", "Widen the tolerance, or make the reference more accurate"
        summary = printable(mismatch.summary, 500)
        raise RefusedReference(
            f"The reference {fault} on {case.kind} case {case.label}: {summary}. {remedy}."
        )

    def regenerated(self, sample: SampleInput) -> SampleInput:
        return dataclasses.replace(sample, data=self._generate(sample.case, sample.seed))

    def _generate(self, case: Case, seed: int) -> Any:
        with self.context.problem_code(f"generating {case.label}"), torch.no_grad():
            if case.distribution:
                return other_draws.generate(self.binding, case, seed)
            return self.binding.generate(case, seed)

    @contextlib.contextmanager
    def running_reference(self, case: Case) -> Iterator[None]:
        with self.context.problem_code(f"answering {case.label}"), torch.no_grad():
            yield


def _checksums(answer: Any) -> list[Any]:
    return [checksum(leaf) if isinstance(leaf, torch.Tensor) else repr(leaf) for leaf in tree_leaves(answer)]
