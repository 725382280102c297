"""Many calls in a row, for the judge's own clock. Their outputs are made in memory that the judge sees."""

import ctypes
import functools
import pickle
from collections.abc import Callable
from typing import Any

import torch

from harness.core.messages import Queued, QueueSustainedRun
from harness.runtime import cuda_driver, input_transfer, torch_internals
from harness.runtime.models import seed_everything
from harness.runtime.shared_buffer import SharedBuffer
from harness.runtime.timer_protocol import ARENA_SPARE_BYTES, GO_WORD
from harness.worker import destinations, kept_outputs
from harness.worker.entry import call_entry
from harness.worker.outputs import OutputWriter

_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
_Free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)


class SustainedRuns:
    def __init__(self, request: QueueSustainedRun, fd: int, device: torch.device) -> None:
        self.buffer = SharedBuffer(device, request.buffer_bytes, fd)
        base = self.buffer.bytes.data_ptr()
        self._arena = range(base + request.arena_offset, base + self.buffer.size_bytes)
        self._next_free = self._arena.start
        self._outputs: list[Any] = []
        self._last_call: Callable[[], Any] = lambda: None
        self._kept: list[torch.Tensor] = []
        # These must be kept alive, as torch holds only their addresses. Nothing is freed until the end.
        self._callbacks = _Allocate(self._allocate), _Free(lambda *block: None)
        self._pool = torch_internals.memory_pool(*self._callbacks)
        with torch.cuda.use_mem_pool(self._pool):
            # One segment, which torch then splits for all large tensors.
            torch.empty(len(self._arena) - ARENA_SPARE_BYTES, dtype=torch.uint8, device=device)

    def queue(self, request: QueueSustainedRun, blob: bytes, entry: Callable[[Any], Any]) -> Queued:
        call, device, nodes = request.call, self.buffer.device, []
        inputs = [input_transfer.unpack(one, self.buffer) for one in pickle.loads(blob)]
        # An output may also be one of the inputs.
        visible = range(self.buffer.bytes.data_ptr(), self._arena.stop)
        writer = OutputWriter(self.buffer, call.output_offset, visible)

        def call_on(data: Any, cotangent: Any) -> Any:
            if call.random_seed is not None:
                seed_everything(call.random_seed, device)
            return call_entry(entry, data, call.gradient_inputs, cotangent)

        if not request.is_retry:
            self._kept = []
        elif not (self._kept or call.destinations):
            # The inputs of the run before are still in the buffer.
            with torch.no_grad():
                self._kept = kept_outputs.movable_buffers(self._outputs[-1], self._last_call, visible)
        self._outputs.clear()
        # The pool serves this thread alone, so the backward pass must run in it too.
        with (
            torch.cuda.use_mem_pool(self._pool),
            torch.autograd.set_multithreading_enabled(False),
            torch.no_grad(),
            kept_outputs.moving(self._kept, len(inputs)) as move_kept_outputs,
        ):
            given = [destinations.prepare(call.destinations, device) for _ in inputs if call.destinations]
            cuda_driver.synchronize()
            cuda_driver.wait_for_word(self.buffer.bytes.data_ptr() + 8 * GO_WORD)
            for arguments in inputs:
                if call.destinations:
                    destinations.give(given.pop(), is_tuple=call.destinations.is_tuple)
                move_kept_outputs()
                self._outputs.append(call_on(*arguments))
                nodes.append(writer.write(self._outputs[-1]))
        self._last_call = functools.partial(call_on, *inputs[-1])
        return Queued(tuple(nodes))

    def close(self) -> None:
        """The object must outlive this, since torch still holds the addresses of its callbacks."""
        self._outputs, self._last_call = [], lambda: None
        self.buffer.close()

    def _allocate(self, size_bytes: int, device: int, stream: int | None) -> int | None:
        if self._next_free + size_bytes <= self._arena.stop:
            address, self._next_free = self._next_free, self._next_free + size_bytes
            return address
        # The entry's temporaries may need more than the arena has.
        elsewhere = ctypes.c_uint64()
        try:
            cuda_driver.call("cuMemAlloc_v2", ctypes.byref(elsewhere), ctypes.c_size_t(size_bytes))
        except MemoryError:
            return None
        return elsewhere.value
