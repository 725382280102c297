"""The worker that runs under Nsight Compute or compute-sanitizer. It times nothing, and returns no output."""

import contextlib
import functools
import importlib
import itertools
import os
import socket
from pathlib import Path

import torch

from harness.builds.extension import scratch_folder
from harness.core.gpu_tools import CASE_RANGE, LeaveTool
from harness.core.messages import Attach, Call, Done, OutputNode, Reading, Returned, StartDevice
from harness.patches import cpp_extension, launchers
from harness.runtime import input_transfer
from harness.runtime.shared_buffer import SharedBuffer
from harness.sandbox.channel import Channel, Parcel
from harness.worker import destinations
from harness.worker.entry import call_entry
from harness.worker.main import Worker
from harness.worker.under_tool import LEFT, STARTED, STATE_FILE


class ToolWorker(Worker):
    def __init__(self, tool: str) -> None:
        super().__init__()
        self._tool, self._case_numbers = tool, itertools.count()

    def _start_device(self, parcel: Parcel[StartDevice]) -> Done:
        cpp_extension.keep_nvrtc_lines(scratch_folder)
        # A tool that cannot work on this machine fails here, before the entry can be blamed.
        torch.ones(1, device=self.device).item()
        if self._tool != "ncu":
            # The sanitizer sees only whole allocations, so each tensor gets one. A graph needs torch's cache.
            torch.cuda.memory.caching_allocator_enable(False)
            launchers.before_graph_capture(torch.cuda.memory.caching_allocator_enable)
        return Done()

    def _attach(self, parcel: Parcel[Attach]) -> Done:
        self._shared = parcel.message.size_bytes, parcel.fds[0]
        return Done()

    def _call(self, parcel: Parcel[Call]) -> Returned:
        request, (size_bytes, fd) = parcel.message, self._shared
        # Nsight Compute restores all mapped memory before each replay, so the buffer is mapped only for this.
        with contextlib.closing(SharedBuffer(self.device, size_bytes, os.dup(fd))) as buffer:
            data, cotangent = input_transfer.unpack(parcel.blob, buffer, self._own_copy)
            torch.cuda.synchronize()
        if request.destinations:
            destinations.prepare(request.destinations, self.device)
        call = functools.partial(call_entry, self.entry, data, request.gradient_inputs, cotangent)
        # Unlike a pushed range, this kind also covers autograd's thread.
        name = f"{CASE_RANGE}{next(self._case_numbers)}" if request.timed else "warm-up"
        marked = torch.cuda.nvtx.range_start(name)
        with torch.no_grad():
            call()
        torch.cuda.synchronize()
        torch.cuda.nvtx.range_end(marked)
        return Returned(OutputNode("scalar"), Reading(0.0, blocker_expired=False))

    def _own_copy(self, memory: torch.Tensor) -> torch.Tensor:
        # initcheck takes what another process wrote for unwritten, unless it comes by way of the host.
        return memory.cpu().to(self.device) if self._tool == "initcheck" else memory.clone()


def main(tool: str, *imports: str) -> None:
    channel = Channel(socket.socket(fileno=os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for name in imports:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    if tool != "ncu":
        # The four checks make their contexts side by side. An error here is met again, and reported, later.
        with contextlib.suppress(Exception):
            torch.ones(1, device="cuda")
    worker, state = ToolWorker(tool), Path(STATE_FILE).absolute()
    while not isinstance((parcel := channel.receive_parcel(LeaveTool, *worker.handlers)).message, LeaveTool):
        state.write_text(STARTED)
        channel.send(worker.reply_to(parcel))
    state.write_text(LEFT)
    channel.send(Done())
