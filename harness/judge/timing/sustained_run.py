"""Timing many calls in a row by the judge's own clock, which is the one clock that an entry cannot forge.

The worker queues the calls, on inputs that are not there yet. The judge starts its clock, writes the inputs,
lets the calls run, copies the outputs of some that it has chosen in secret, and stops the clock. If those are
right, the work was done in that time, whatever the worker says.
"""

import contextlib
import functools
import pickle
import secrets
import time
from collections.abc import Callable, Collection, Generator
from dataclasses import dataclass
from typing import Any

import torch

from harness.core.errors import ProblemError
from harness.core.messages import (
    CloseSustainedRuns,
    Done,
    FinishSustainedRun,
    OutputNode,
    Queued,
    QueueSustainedRun,
)
from harness.core.problem import Case
from harness.core.verdict import Verdict
from harness.judge.call_loop import Attempt, CallLoop, CallRecord
from harness.judge.checking.checker import SampleInput, answer_of
from harness.judge.outputs import OutputReader, written_inputs
from harness.judge.rejection import Rejection, violation
from harness.runtime import input_transfer
from harness.runtime.input_transfer import PackedInputs
from harness.runtime.output_forms import plain
from harness.runtime.shared_buffer import SharedBuffer, aligned
from harness.runtime.timer_protocol import ARENA_SPARE_BYTES, CONTROL_BYTES, GO_WORD

CALLS_CHECKED = 16
# An entry that waits for the GPU never finishes queueing, so the calls start anyway after this long.
_PATIENCE_S, _PATIENCE_A_CALL_S, _TIMES_QUICKEST = 0.05, 0.001, 1.5
# Getting the GPU back can take seconds, so others get it only if host code should take longer than this.
_SLOW_HOST_S = 0.5
_DRAWS_TO_ESTIMATE = 8
# Of the time from a request to its reply, this much may be the harness's own.
_EXCHANGE_S = 0.002
# Waking up can take milliseconds on a busy host, so the judge stays awake for a run of the usual length.
_AWAKE_S = 0.02
_TEMPORARIES_BYTES = 512 << 20


@dataclass(frozen=True)
class Room:
    """The space for all the inputs and outputs of a run. The arena holds the entry's own allocations."""

    input_bytes: int
    output_bytes: int
    checked_bytes: int = 0
    """The judge's own copies of the inputs and outputs of the calls that it checks."""

    @property
    def output_offset(self) -> int:
        return aligned(CONTROL_BYTES + self.input_bytes, 2 << 20)

    @property
    def arena_offset(self) -> int:
        return self.output_offset + aligned(self.output_bytes, 2 << 20)

    @property
    def buffer_bytes(self) -> int:
        return (
            self.arena_offset + aligned(self.output_bytes, 2 << 20) + _TEMPORARIES_BYTES + ARENA_SPARE_BYTES
        )


class _Snapshot:
    """The judge's copy of parts of the shared buffer. The copies are prepared first, as `take` is timed."""

    def __init__(self, buffer: SharedBuffer, most_bytes: int) -> None:
        self._buffer, self._most_bytes = buffer, most_bytes
        self._copies: dict[tuple[int, int], torch.Tensor] = {}
        self._launches: list[Callable[[], Any]] = []

    @property
    def size_bytes(self) -> int:
        return sum(end - start for start, end in self._copies)

    def part(self, start: int, end: int) -> torch.Tensor:
        """Adds these bytes to the snapshot, and returns their copy. It holds zeros until `take` has run."""
        if (start, end) not in self._copies:
            if self.size_bytes + end - start > self._most_bytes:
                message = "In a run of many calls, the outputs were far too large."
                raise Rejection(Verdict.WRONG_ANSWER, message)
            shared = self._buffer.bytes[start:end]
            self._copies[start, end] = torch.zeros_like(shared)
            self._launches.append(_copy_kernel(shared, self._copies[start, end]))
        return self._copies[start, end]

    def read(self, node: OutputNode, forms: Collection[str]) -> Any:
        return OutputReader(self._buffer, CONTROL_BYTES, forms, self.part).read(node)

    def take(self) -> None:
        for launch in self._launches:
            launch()

    def prepared(self) -> Callable[[], None]:
        """`take` as a CUDA graph, which saves dozens of launches."""
        if not self._launches:
            return self.take
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            self.take()
            graph.capture_end()
        # The first replay is slow, since it also uploads the graph.
        graph.replay()
        torch.cuda.synchronize()
        return graph.replay


class SustainedRuns:
    """The caller holds the GPU's lock."""

    def __init__(self, loop: CallLoop, room: Room, copy_gb_per_s: float) -> None:
        self._loop, self._room, self._copy_gb_per_s = loop, room, copy_gb_per_s
        with loop.context.problem_code("making room to confirm the times"):
            self._buffer = SharedBuffer(loop.context.device, room.buffer_bytes)
            self._staged = torch.empty(room.output_offset, dtype=torch.uint8, device=loop.context.device)
        # torch splits this one block for the checked calls. Hundreds of cudaMallocs take far longer.
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(room.checked_bytes, dtype=torch.uint8, device=loop.context.device)
        self._go = self._buffer.bytes[:CONTROL_BYTES].view(torch.int64)[GO_WORD]
        self._unsent_fds = [self._buffer.fd]
        self._started_ns: int | None = None
        self._case: Case | None = None

    def time_a_call_us(self, case: Case, most_calls: int) -> float:
        """The average time of a call in one run. Raises a Rejection if a checked answer is wrong."""
        loop, where = self._loop, f"on {case.kind} case {case.label}, in a run of many calls"
        packs, chosen = self._stage(case, most_calls)
        input_end, first = packs[-1].end, next(iter(chosen.values()))
        call = loop.request_for(first, self._room.output_offset)
        request = QueueSustainedRun(
            call, self._room.arena_offset, self._room.buffer_bytes, case == self._case
        )
        self._case = case
        start = functools.partial(self._start, input_end)

        def start_if_stuck() -> None:
            if not self._is_queued_in_time(case, len(packs)):
                start()

        def start_and_watch() -> None:
            # The worker has just been asked to wait for the calls, and must be awake when they end.
            loop.worker.replies_within(_EXCHANGE_S)
            until_ns = start() + 1e9 * _AWAKE_S
            while time.perf_counter_ns() < until_ns and not loop.worker.replies_within(0):
                pass

        try:
            fds, self._unsent_fds = self._unsent_fds, []
            blobs = pickle.dumps([packed.blob for packed in packs])
            outputs = loop.worker.ask(request, Queued, where, blobs, fds, meanwhile=start_if_stuck).outputs
            if len(outputs) != len(packs):
                raise violation("tampering", f"The worker left calls out {where}.")
            most_bytes = len(chosen) * (3 * sum(loop.sizes[case.id]) + (1 << 20))
            snapshot, written = _Snapshot(self._buffer, most_bytes), {}
            for index, sample in chosen.items():
                # This first reading only tells the snapshot which bytes to copy.
                snapshot.read(outputs[index], first.spec.forms)
                written[index] = written_inputs(sample, packs[index], snapshot.part)
            take_snapshot = snapshot.prepared()
            loop.worker.ask(FinishSustainedRun(), Done, where, meanwhile=start_and_watch)
        finally:
            # The calls are released even after a failure, so that the worker is not left waiting.
            started_ns = start()
        take_snapshot()
        torch.cuda.synchronize()
        elapsed_us = (time.perf_counter_ns() - started_ns) / 1000

        for index, sample in chosen.items():
            # The entry's model state is not visible here, so the reference's is used in its place.
            state = loop.oracle.state_after(sample) if sample.spec.written_state else {}
            answer = answer_of(snapshot.read(outputs[index], first.spec.forms), plain(written[index]), state)
            if mismatch := loop.oracle.mismatch(sample, answer):
                raise loop.blame(Attempt(sample, CallRecord(), where, answer), mismatch)
        own_copies_us = 2 * (input_end + snapshot.size_bytes) / self._copy_gb_per_s / 1e3
        return (elapsed_us - own_copies_us) / len(packs)

    def close(self) -> None:
        try:
            if self._loop.worker.alive and not self._unsent_fds:
                self._loop.worker.ask(CloseSustainedRuns(), Done, "between calls")
        finally:
            self._buffer.close()
            del self._staged

    def _stage(self, case: Case, most_calls: int) -> tuple[list[PackedInputs], dict[int, SampleInput]]:
        """Draws as many inputs as fit, into memory that the worker cannot see, and picks calls to check."""
        packs: list[PackedInputs] = []
        picks = secrets.SystemRandom().sample(range(most_calls), min(most_calls, CALLS_CHECKED))
        chosen = {}
        # One fill makes all the gaps between the inputs NaN.
        self._staged.fill_(0xFF)
        with contextlib.closing(self._numbers_to_draw(most_calls)) as numbers:
            for index in numbers:
                sample = self._loop.next_sample(case)
                self._loop.calls[case.kind, case.label] += 1
                with self._loop.context.problem_code(f"sending the inputs of {case.label}"):
                    start = packs[-1].end if packs else CONTROL_BYTES
                    packed = input_transfer.pack((sample.data, sample.cotangent), self._buffer.device, start)
                    if packed.end > len(self._staged):
                        break
                    packed.write_to(self._staged)
                # The first is always checked, in case the others do not fit.
                if is_chosen := index in picks or index == 0:
                    chosen[index] = sample
                packs.append(packed if is_chosen else PackedInputs(packed.blob, {}, packed.end))
        if not packs:
            raise ProblemError(f"The size of the inputs varies too much on {case.label} to confirm a time.")
        self._go.zero_()
        self._started_ns = None
        torch.cuda.synchronize()
        return packs, chosen

    def _numbers_to_draw(self, count: int) -> Generator[int, None, None]:
        """Slow host code takes seconds over so many inputs, so the rest are then drawn beside other jobs."""
        lock = self._loop.context.lock
        started_s = lock.clock_s()
        yield from range(first := min(count, _DRAWS_TO_ESTIMATE))
        is_slow = (lock.clock_s() - started_s) / first * (count - first) > _SLOW_HOST_S
        # Those jobs may need the card's memory for runs of their own.
        with lock.downgraded() if is_slow and _is_half_free() else contextlib.nullcontext():
            yield from range(first, count)

    def _is_queued_in_time(self, case: Case, calls: int) -> bool:
        """Slow host code takes seconds over so many calls. Other jobs then get the idle GPU."""
        loop, call_s = self._loop, self._loop.quickest_us[case.id] / 1e6
        patience_s = _PATIENCE_S + calls * (_PATIENCE_A_CALL_S + _TIMES_QUICKEST * call_s)
        if calls * (call_s - _EXCHANGE_S) < _SLOW_HOST_S:
            return loop.worker.replies_within(patience_s)
        with loop.context.lock.lent(even_if_exclusive=True):
            # Those jobs compete for the host's cores.
            return loop.worker.replies_within(2 * patience_s)

    def _start(self, input_end: int) -> int:
        """Starts the clock, writes the inputs and releases the calls, unless that has been done."""
        if self._started_ns is None:
            inputs = self._staged[CONTROL_BYTES:input_end], self._buffer.bytes[CONTROL_BYTES:input_end]
            write_inputs = _copy_kernel(*inputs)
            self._started_ns = time.perf_counter_ns()
            write_inputs()
            self._go.fill_(1)
        return self._started_ns


def _is_half_free() -> bool:
    free_bytes, all_bytes = torch.cuda.mem_get_info()
    return 2 * free_bytes > all_bytes


def _copy_kernel(source: torch.Tensor, target: torch.Tensor) -> Callable[[], Any]:
    """Copies bytes with a kernel, because a copy engine could overlap with the entry's kernels."""
    if not (source.storage_offset() % 4 or len(source) % 4):
        source, target = source.view(torch.int32), target.view(torch.int32)
    return functools.partial(torch.mul, source, 1, out=target)
