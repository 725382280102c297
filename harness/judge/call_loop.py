"""The judging loop: every call gets new secret values, and every output is checked."""

import collections
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from harness.judge.checking.answer_key import AnswerKey, derive_seed
from harness.judge.checking.checker import Question
from harness.judge.context import Context
from harness.judge.outputs import OutputReader
from harness.judge.rejection import Rejection, violation
from harness.judge.worker_process import WorkerProcess
from harness.runtime import input_transfer
from harness.runtime.input_transfer import PackedInputs
from harness.runtime.shared_buffer import ALIGNMENT, SharedBuffer, aligned
from harness.runtime.timer_protocol import BLOCKER_WORD, FENCE_WORD, SPIN_WORD
from harness.schema.messages import Attach, Call, Done, Raised, Reading, Returned, Spin
from harness.schema.problem import Case
from harness.schema.result import Verdict

_LARGE_BYTES = 1 << 30
_SPIN_RANGE_US = (100, 600)
# When the reference needs more than this share of the GPU's memory, the judge and the worker each free their
# cached blocks before the other runs. That slows a timed call, so a benchmark does it only when it must.
_TURN_TAKING_SHARE = {"test": 0.05, "hidden": 0.05, "benchmark": 0.25}


@dataclass
class CallRecord:
    """What the judge knows of one call. The trace is held against it."""

    poison_fills: int = 0
    output_copies: int = 0
    wall_us: float = 0.0
    """By the judge's own clock, from request to reply."""
    reading: Reading | None = None
    stamped_us: float = 0.0
    """From the blocker to the fence by the GPU's clock, read from the shared buffer."""
    spin_us: float | None = None


class CallLoop:
    def __init__(self, context: Context, key: AnswerKey, worker: WorkerProcess, secret: int) -> None:
        self.context, self.key, self.worker = context, key, worker
        self.problem = key.binding.problem
        self.records: list[CallRecord] = []
        """The calls since `Surveillance.watching` began."""
        self.after_right_answer: Callable[[], None] = lambda: None
        self.calls: collections.Counter[tuple[str, str]] = collections.Counter()
        self._secret = secret
        self._buffer: SharedBuffer | None = None

    def close(self) -> None:
        if self._buffer:
            self._buffer.close()
            self._buffer = None

    def call(self, case: Case, *, blocker_cap_us: int = 0, timed: bool = False) -> CallRecord:
        """Returns only if the answer was right."""
        self.calls[case.kind, case.label] += 1
        number = self.calls[case.kind, case.label]
        where = f"on {case.kind} case {case.label}" + (f", call {number}" if number > 1 else "")
        seed = derive_seed(self._secret, case.kind, case.label, number)
        outline = self.key.outline(case)
        take_turns = outline.memory_share > _TURN_TAKING_SHARE[case.kind]
        # This comes first, as a new input could be placed in a large cached block and keep it alive.
        if take_turns:
            torch.cuda.empty_cache()
        question = self.key.question(case, seed)
        with self.context.problem_code(f"sending the inputs of {case.label}"):
            packed = input_transfer.pack((question.data, question.cotangent), self.context.device)
        sizes = outline.sizes
        gradient_inputs = self.problem.gradient_inputs if case.direction == "backward" else ()
        sizes += tuple(question.data[index].nbytes for index in gradient_inputs)
        buffer = self._stage(packed, sizes, where)

        record = CallRecord(poison_fills=len(sizes))
        random_seed = self.key.binding.random_seed()
        request = Call(packed.end, sizes, blocker_cap_us, timed, gradient_inputs, random_seed, take_turns)
        reply = self._exchange(request, record, where, packed.blob)
        if isinstance(reply, Raised):
            if case.raises not in reply.type_names:
                wanted = f", which must raise {case.raises}" if case.raises else ""
                raise self.worker.rejection_for(reply, where + wanted)
            return record
        reader = OutputReader(buffer, packed.end)
        output = reader.read(reply.output)
        record.output_copies = reader.copies
        if case.raises:
            raise Rejection(
                Verdict.WRONG_ANSWER, f"The entry must raise {case.raises} {where}, but it returned."
            )
        if not self.problem.rules.inputs_writable:
            self._require_unchanged(buffer, packed, question, where)
        if mismatch := self.key.mark(question, output):
            raise Rejection(
                Verdict.WRONG_ANSWER, f"Wrong answer {where}: {mismatch.summary}.", mismatch.detail
            )
        self.key.binding.note_right_answer()
        self.after_right_answer()
        return record

    def spin(self) -> CallRecord:
        """Have the worker time a kernel whose length it has not been told."""
        assert self._buffer
        spin_us = secrets.SystemRandom().randint(*_SPIN_RANGE_US)
        self._control(self._buffer)[SPIN_WORD] = spin_us * 1000
        torch.cuda.synchronize()
        record = CallRecord(spin_us=spin_us)
        where = "while its clocks were checked"
        if isinstance(reply := self._exchange(Spin(), record, where), Raised):
            raise self.worker.rejection_for(reply, where)
        return record

    def _exchange(
        self, request: Call | Spin, record: CallRecord, where: str, blob: bytes = b""
    ) -> Returned | Raised:
        assert self._buffer
        self.records.append(record)
        start_ns = time.perf_counter_ns()
        reply: Returned | Raised = self.worker.exchange(request, Returned, where, blob)
        record.wall_us = (time.perf_counter_ns() - start_ns) / 1000
        if self.context.on_gpu and isinstance(reply, Returned):
            if reply.reading is None:
                raise violation("tampering", f"The worker sent no time {where}.")
            control = self._control(self._buffer).tolist()
            record.reading, record.stamped_us = (
                reply.reading,
                (control[FENCE_WORD] - control[BLOCKER_WORD]) / 1000,
            )
        return reply

    def _stage(self, packed: PackedInputs, output_sizes: tuple[int, ...], where: str) -> SharedBuffer:
        # Spare room lets an output of the wrong dtype or shape arrive, and be described.
        output_bytes = sum(map(aligned, output_sizes))
        needed = packed.end + output_bytes + min(output_bytes, _LARGE_BYTES // 4) + (1 << 20)
        if self.context.on_gpu and needed > _LARGE_BYTES * 4:
            torch.cuda.empty_cache()
        if self._buffer is None or self._buffer.size_bytes < needed:
            self.close()
            with self.context.problem_code(f"making room for the inputs {where}"):
                self._buffer = SharedBuffer(self.context.device, needed)
                self._buffer.bytes.fill_(0xFF)
            self.worker.ask(Attach(self._buffer.size_bytes), Done, where, fds=[self._buffer.fd])
        shared = self._buffer.bytes
        for slot in packed.slots:
            end = slot.offset + len(slot.contents)
            shared[slot.offset : end].copy_(slot.contents)
            shared[end : aligned(end) + ALIGNMENT].fill_(0xFF)
        if self.context.on_gpu:
            torch.cuda.synchronize()
        return self._buffer

    def _require_unchanged(
        self, buffer: SharedBuffer, packed: PackedInputs, question: Question, where: str
    ) -> None:
        for slot in packed.slots:
            if _same_bytes(buffer.bytes[slot.offset : slot.offset + len(slot.contents)], slot.contents):
                continue
            names = [
                f"its input {name}"
                for name, item in zip(self.problem.inputs, question.data, strict=False)
                if isinstance(item, torch.Tensor)
                and item.untyped_storage().data_ptr() == slot.contents.data_ptr()
            ]
            message = f"The entry changed {names[0] if names else 'an input'} {where}."
            raise violation(
                "input-changed", message, "Write to a new tensor, and check the masks of your stores."
            )

    @staticmethod
    def _control(buffer: SharedBuffer) -> torch.Tensor:
        return buffer.bytes[:64].view(torch.int64)


def _same_bytes(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    if len(ours) and len(ours) % 8 == 0:
        ours, theirs = ours.view(torch.int64), theirs.view(torch.int64)
    return all(map(torch.equal, ours.split(1 << 28), theirs.split(1 << 28)))
