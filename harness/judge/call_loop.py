"""The judging loop: every call gets new secret values, and every output is checked."""

import collections
import contextlib
import dataclasses
import math
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from harness.core import limits
from harness.core.errors import ProblemError
from harness.core.messages import Attach, Call, Done, Guarding, GuardReport, Raised, Reading, Returned, Spin
from harness.core.problem import Case
from harness.core.tasks import EntryTask
from harness.core.text import printable
from harness.core.verdict import Verdict
from harness.formats.binding import Work
from harness.judge.audit.trace import Window
from harness.judge.checking.checker import AnswerSpec, SampleInput, answer_of, output_of
from harness.judge.checking.elements import Mismatch
from harness.judge.checking.matched_share import PartlyRight
from harness.judge.checking.near_miss import with_rounding_hint
from harness.judge.checking.oracle import Oracle, derive_seed
from harness.judge.checking.tensor_stats import tensor_leaves
from harness.judge.destinations import destinations_for
from harness.judge.outputs import OutputReader, copying_from, require_inputs_unchanged, written_inputs
from harness.judge.rejection import BadAccess, OutOfBounds, Rejection, describe_access, violation
from harness.judge.waiting import Patience
from harness.judge.worker_process import WORKER_MODULE, WorkerProcess
from harness.runtime import input_transfer
from harness.runtime.input_transfer import PackedInputs
from harness.runtime.output_forms import plain
from harness.runtime.shared_buffer import SharedBuffer, aligned
from harness.runtime.timer_protocol import BLOCKER_WORD, CONTROL_BYTES, FENCE_WORD, SPIN_WORD

_LARGE_BYTES = 1 << 30
# The judge, the shared buffer and the worker each hold about what the reference does.
_TIMES_REFERENCES_MEMORY = 3
_FIRST_BUFFER_SHARE = 1 / 400
# A call counts as hung after 15 s, plus multiples of the reference's time and of the entry's slowest call.
_LEAST_PATIENCE_S, _TIMES_REFERENCE, _TIMES_OWN = 15.0, 200, 10
_OFFSETS, _OFFSET_STEP_BYTES = 8, 2 << 20
# When the reference needs more than this share of the GPU's memory, the judge and the worker each free their
# cached blocks before the other runs. That slows a timed call, so a benchmark does it only when it must.
_FREE_CACHE_ABOVE_SHARE = {"test": 0.05, "hidden": 0.05, "benchmark": 0.25}


@dataclass
class CallRecord:
    """What the judge knows of one call. The GPU trace is audited against it."""

    poison_fills: int = 0
    """How many memsets the worker may launch before the call, to fill the output's memory with NaN."""
    output_copies: int = 0
    """How many copies it may launch after the call, to bring the output to the shared buffer."""
    evictions: int = 1
    """How many launches it uses to evict L2."""
    wall_us: float = 0.0
    """By the judge's own clock, from request to reply."""
    reading: Reading | None = None
    stamped_us: float = 0.0
    """From the blocker to the fence by the GPU's clock, read from the shared buffer."""
    spin_us: float | None = None
    seed: int = 0
    is_first: bool = False
    """Whether the entry had never been called on this shape, in this direction."""
    work: Work | None = None
    """The bytes and FLOPs that a timed call's inputs need."""
    window: Window | None = None
    """The call's GPU work, once its trace has been audited."""


@dataclass
class Attempt:
    """An entry's answer to one call, not yet checked."""

    sample: SampleInput
    record: CallRecord
    where: str
    answer: Any = None
    state: dict[str, Any] = field(default_factory=dict)
    guard: GuardReport = field(default_factory=GuardReport)


class CallLoop:
    """Starts a worker for the task's entry, and calls it."""

    def __init__(
        self,
        oracle: Oracle,
        task: EntryTask[Any],
        secret: int,
        module: str = WORKER_MODULE,
        worker: WorkerProcess | None = None,
    ) -> None:
        self.context, self.problem, self.oracle = oracle.context, oracle.problem, oracle
        self.worker = worker or WorkerProcess(self.context, task, module)
        self.records: list[CallRecord] = []
        """The calls since the current trace began."""
        self.empty_windows: list[CallRecord] = []
        self.judges_overhead_us = 0.0
        self.after_right_answer: Callable[[], None] = lambda: None
        self.partly_right = PartlyRight()
        self.calls: collections.Counter[tuple[str, str]] = collections.Counter()
        self.latest_call: tuple[Case, int] | None = None
        """Its case, with the draw and the direction, and its number among the calls of that case."""
        self.passing_tolerance: float | None = None
        self.sizes: dict[str, tuple[int, int]] = {}
        """The most bytes that each case's inputs, and its outputs, have taken."""
        self.quickest_us: dict[str, float] = {}
        """The least time from request to reply, on each case. Most of it is usually the entry's host code."""
        self.secret = secret
        self._largest_answer: collections.Counter[str] = collections.Counter()
        self._called: set[tuple[str, str]] = set()
        self._spare_bytes = 0
        self._slowest_s = 0.0
        self._next_configs = ""
        self._buffer: SharedBuffer | None = None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.worker.stop()
        self._free_buffer()

    def _free_buffer(self) -> None:
        if self._buffer:
            self._buffer.close()
            self._buffer = None

    def call(
        self, case: Case, *, blocker_cap_us: int = 0, timed: bool = False, guarding: Guarding | None = None
    ) -> CallRecord:
        """Calls the entry on new inputs. Raises a Rejection unless the answer is right."""
        # An autotuner might choose any of its configs, so each gets a call.
        for _ in range(limits.CONFIGS):
            attempt = self.ask(
                self.next_sample(case), blocker_cap_us=blocker_cap_us, timed=timed, guarding=guarding
            )
            if case.raises:
                break
            if mismatch := self.oracle.mismatch(attempt.sample, attempt.answer):
                raise self.blame(attempt, mismatch)
            self.partly_right.note(self.oracle.checker, attempt.where)
            self.accept(attempt)
            if timed or not self._next_configs:
                break
        return attempt.record

    def next_sample(self, case: Case) -> SampleInput:
        (lock := self.context.lock).give_way()
        # The cache is freed first, or a new input could be placed in a large cached block and keep it alive.
        if self._must_free_cache(case):
            torch.cuda.empty_cache()
        if (share := _TIMES_REFERENCES_MEMORY * self.oracle.spec(case).memory_share) > lock.reserved_share:
            lock.reserve(share)
        number = self.calls[case.kind, case.label] + 1
        return self.oracle.sample(case, derive_seed(self.secret, case.kind, case.label, number))

    def ask(
        self,
        sample: SampleInput,
        *,
        blocker_cap_us: int = 0,
        timed: bool = False,
        skip_own_kernels: bool = False,
        guarding: Guarding | None = None,
    ) -> Attempt:
        """Calls the entry once, and returns its answer unchecked."""
        case, spec = sample.case, sample.spec
        self.calls[case.kind, case.label] += 1
        number = self.calls[case.kind, case.label]
        self.latest_call = case, number
        where = f"on {case.kind} case {case.label}" + (f", call {number}" if number > 1 else "")
        if case.distribution and "distribution" not in case.shape:
            where += f", with {case.distribution}"
        where += f", with {self._next_configs}" if self._next_configs else ""
        # The inputs' address and the driver's launch slot each shift the event time by up to 0.2 us. Both are
        # chosen at random, or else all of a process's samples would have the same bias.
        step, slot = (secrets.randbelow(_OFFSETS if timed and blocker_cap_us else 1) for _ in range(2))
        with self.context.problem_code(f"sending the inputs of {case.label}"):
            start = CONTROL_BYTES + step * _OFFSET_STEP_BYTES
            packed = input_transfer.pack((sample.data, sample.cotangent), self.context.device, start)
            work = self.oracle.binding.work(sample.data) if timed else None
        request = dataclasses.replace(
            self.request_for(sample, packed.end),
            blocker_cap_us=blocker_cap_us,
            timed=timed,
            skip_own_kernels=skip_own_kernels,
            evict_parts=1 + slot,
            may_pause=self.context.lock.can_be_lent and not blocker_cap_us,
            guarding=guarding,
            input_names=self.problem.inputs if guarding else (),
        )
        sizes = request.output_sizes
        output_bytes = max(_room_for(spec.template), sum(map(aligned, sizes)), self._largest_answer[case.id])
        known = self.sizes.get(case.id, (0, 0))
        self.sizes[case.id] = max(known[0], packed.end - start), max(known[1], output_bytes)
        room_for_other_offsets = (_OFFSETS - 1 - step) * _OFFSET_STEP_BYTES if self.context.on_gpu else 0
        buffer = self._stage(packed, output_bytes, room_for_other_offsets, where)

        record = CallRecord(len(sizes), evictions=request.evict_parts, seed=sample.seed, work=work)
        record.is_first = (shape := (case.label, case.direction)) not in self._called
        self._called.add(shape)
        reply = self._exchange(request, record, where, packed.blob, self._patience(spec, timed=timed))
        self._slowest_s = max(self._slowest_s, record.wall_us / 1e6)
        self.quickest_us[case.id] = min(self.quickest_us.get(case.id, math.inf), record.wall_us)
        seen = reply.guard
        if guarding and (seen.faulted or (guarding.checks_writes and seen.written_edge is not None)):
            access = describe_access(seen, seen.written_edge, wrote=True)
            raise OutOfBounds(BadAccess(where, case, sample.seed, guarding.at_end, access, seen.culprit))
        if isinstance(reply, Raised):
            if case.raises not in reply.type_names:
                wanted = f", which must raise {case.raises}" if case.raises else ""
                raise self.worker.rejection_for(reply, where + wanted)
            return Attempt(sample, record, where)
        self._next_configs = printable(reply.next_configs[:200])
        reader = OutputReader(buffer, packed.end, spec.forms)
        output, state = reader.read(reply.output), reader.read_state(reply.state, spec.written_state)
        record.output_copies = reader.copies + spec.inputs_kept
        if case.raises:
            raise Rejection(
                Verdict.WRONG_ANSWER, f"The entry must raise {case.raises} {where}, but it returned."
            )
        if not self.problem.rules.inputs_writable:
            require_inputs_unchanged(buffer, sample, packed, self.problem.inputs, where)
        self._largest_answer[case.id] = max(self._largest_answer[case.id], reader.bytes_read)
        if case.direction == "forward":
            output = answer_of(output, plain(written_inputs(sample, packed, copying_from(buffer))), state)
        return Attempt(sample, record, where, output, state, seen)

    def request_for(self, sample: SampleInput, output_offset: int) -> Call:
        spec = sample.spec
        graded = self.problem.gradient_inputs if sample.case.direction == "backward" else ()
        return Call(
            output_offset,
            spec.sizes + tuple(sample.data[index].nbytes for index in graded),
            blocker_cap_us=0,
            gradient_inputs=graded,
            random_seed=self.oracle.binding.random_seed(),
            release_memory=self._must_free_cache(sample.case),
            state=spec.written_state,
            inputs_kept=spec.inputs_kept,
            destinations=destinations_for(self.worker.task, output_of(spec.template)),
        )

    def accept(self, attempt: Attempt) -> None:
        self.oracle.binding.advance(attempt.state)
        self.after_right_answer()

    def blame(self, attempt: Attempt, mismatch: Mismatch) -> Rejection:
        """The rejection of a wrong answer. Raises ProblemError instead if the reference would fail too."""
        case, seed = attempt.sample.case, attempt.sample.seed
        # The inputs may be large and are about to be generated again, so this copy is freed.
        attempt.sample = dataclasses.replace(attempt.sample, data=None)
        right = self.oracle.confirmed_answer(case, seed)
        if _room_for(output_of(right)) > self._spare_bytes:
            raise ProblemError(
                f"The size of the answer varies too much {attempt.where} for the judge to hold it."
            )
        adjustable = not self.problem.own_checker
        mismatch = with_rounding_hint(mismatch, attempt.answer, right, adjustable=adjustable)
        self.passing_tolerance = mismatch.passing_tolerance
        return Rejection(
            Verdict.WRONG_ANSWER, f"Wrong answer {attempt.where}: {mismatch.summary}.", mismatch.detail
        )

    def _patience(self, spec: AnswerSpec, *, timed: bool) -> Patience | None:
        if not self.context.on_gpu:
            return None
        idle_s = _LEAST_PATIENCE_S + _TIMES_REFERENCE * spec.reference_s
        # A timed call busy-waits, so it never looks idle. It compiles nothing, so its whole time is limited.
        return Patience(idle_s, idle_s + _TIMES_OWN * self._slowest_s) if timed else Patience(idle_s)

    def _must_free_cache(self, case: Case) -> bool:
        return self.oracle.spec(case).memory_share > _FREE_CACHE_ABOVE_SHARE[case.kind]

    def spin(self, spin_us: int) -> CallRecord:
        """Has the worker time a kernel of this length, which it is not told."""
        assert self._buffer
        self._control(self._buffer)[SPIN_WORD] = spin_us * 1000
        torch.cuda.synchronize()
        record = CallRecord(spin_us=spin_us, evictions=1 + secrets.randbelow(_OFFSETS))
        where = "while its clocks were checked"
        if isinstance(reply := self._exchange(Spin(record.evictions), record, where), Raised):
            raise self.worker.rejection_for(reply, where)
        return record

    def _exchange(
        self,
        request: Call | Spin,
        record: CallRecord,
        where: str,
        blob: bytes = b"",
        patience: Patience | None = None,
    ) -> Returned | Raised:
        assert self._buffer
        self.records.append(record)
        start_ns = time.perf_counter_ns()
        reply: Returned | Raised = self.worker.exchange(request, Returned, where, blob, patience=patience)
        record.wall_us = (time.perf_counter_ns() - start_ns) / 1000
        if self.context.on_gpu and isinstance(reply, Returned):
            if reply.reading is None:
                raise violation("tampering", f"The worker sent no time {where}.")
            control = self._control(self._buffer).tolist()
            record.reading = reply.reading
            record.stamped_us = (control[FENCE_WORD] - control[BLOCKER_WORD]) / 1000
        return reply

    def _stage(self, packed: PackedInputs, output_bytes: int, more_bytes: int, where: str) -> SharedBuffer:
        # Spare room lets an output of the wrong dtype or shape arrive, or one whose size depends on values.
        needed = packed.end + more_bytes + output_bytes + min(output_bytes, _LARGE_BYTES // 4) + (1 << 20)
        if self.context.on_gpu and needed > _LARGE_BYTES * 4:
            torch.cuda.empty_cache()
        if self._buffer is None or self._buffer.size_bytes < needed:
            self._free_buffer()
            if self.context.on_gpu:
                # Mapping a new buffer stalls every process on the card, so the first fits most cases.
                needed = max(needed, int(_FIRST_BUFFER_SHARE * torch.cuda.mem_get_info()[1]))
            with self.context.problem_code(f"making room for the inputs {where}"):
                self._buffer = SharedBuffer(self.context.device, needed)
                self._buffer.bytes.fill_(0xFF)
            self.worker.ask(Attach(self._buffer.size_bytes), Done, where, fds=[self._buffer.fd])
        self._spare_bytes = self._buffer.size_bytes - packed.end
        packed.write_to(self._buffer.bytes)
        packed.fill_gaps(self._buffer.bytes)
        if self.context.on_gpu:
            torch.cuda.synchronize()
        return self._buffer

    @staticmethod
    def _control(buffer: SharedBuffer) -> torch.Tensor:
        return buffer.bytes[:64].view(torch.int64)


def _room_for(answer: Any) -> int:
    return sum(aligned(tensor.nbytes) for tensor in tensor_leaves(answer))
