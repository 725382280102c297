"""The worker: it does what the judge asks, and decides nothing."""

import contextlib
import dataclasses
import functools
import pickle
from typing import Any

import torch

from harness.host.devices import Device
from harness.process.channel import Parcel
from harness.process.requests import Startup
from harness.runtime import input_transfer
from harness.runtime.gpu_timer import GpuTimer
from harness.runtime.models import seed_torch
from harness.runtime.shared_buffer import SharedBuffer
from harness.runtime.timer_protocol import BLOCKER_CAP_US
from harness.runtime.tracer import Tracer
from harness.schema import messages
from harness.schema.messages import Attach, Call, Done, Load, Ready, Returned, Spin, StartTrace, StopTrace
from harness.worker import poison
from harness.worker.entry import EntryFunction, load_entry
from harness.worker.failures import describe_failure
from harness.worker.gradients import call_with_gradients
from harness.worker.libraries import Observations, prepare_libraries
from harness.worker.outputs import OutputWriter


class Worker:
    entry: EntryFunction
    observations: Observations
    _tracer: Tracer

    def __init__(self) -> None:
        self.on_gpu = Device.of_this_process().is_gpu
        self.device = torch.device("cuda:0" if self.on_gpu else "cpu")
        self.timer: GpuTimer | None = None
        self.buffer: SharedBuffer | None = None
        self.handlers: dict[type, Any] = {
            messages.StartDevice: self._start_device,
            Load: self._load,
            Attach: self._attach,
            Call: self._call,
            Spin: self._spin,
            StartTrace: self._start_trace,
            StopTrace: self._stop_trace,
        }

    def _start_device(self, parcel: Parcel[messages.StartDevice]) -> Done:
        self.timer = GpuTimer()
        return Done()

    def _load(self, parcel: Parcel[Load]) -> Done:
        self.observations = prepare_libraries(
            on_gpu=self.on_gpu, strict_configs=parcel.message.strict_configs
        )
        self.entry = load_entry(
            parcel.message, pickle.loads(parcel.blob), self.device, self.observations.warn
        )
        if self.on_gpu:
            torch.cuda.synchronize()
        return Done()

    def _attach(self, parcel: Parcel[Attach]) -> Done:
        if self.buffer:
            self.buffer.close()
        self.buffer = SharedBuffer(self.device, parcel.message.size_bytes, parcel.fds[0])
        if self.timer:
            self.timer.control_address = self.buffer.bytes.data_ptr()
        return Done()

    def _call(self, parcel: Parcel[Call]) -> Returned:
        assert self.buffer
        request = parcel.message
        data, cotangent = input_transfer.unpack(parcel.blob, self.buffer)
        call = functools.partial(self.entry, data)
        if request.gradient_inputs:
            call = functools.partial(
                call_with_gradients, self.entry, data, request.gradient_inputs, cotangent
            )
        writer = OutputWriter(self.buffer, request.output_offset)
        if request.random_seed is not None:
            seed_torch(request.random_seed, self.device)
        with torch.no_grad():
            if self.timer is None:
                with contextlib.nullcontext() if request.timed else poison.poisoned_heap():
                    return Returned(writer.write(call()), None)
            poison.poison_gpu_blocks(request.output_sizes)
            output = self.timer.run(call, request.blocker_cap_us)
            returned = Returned(writer.write(output), self.timer.read())
        if request.release_memory:
            del output
            torch.cuda.empty_cache()
        return returned

    def _spin(self, parcel: Parcel[Spin]) -> Returned:
        assert self.timer
        self.timer.run(self.timer.spin, BLOCKER_CAP_US)
        return Returned(messages.OutputNode("scalar"), self.timer.read())

    def _start_trace(self, parcel: Parcel[StartTrace]) -> Done:
        self._tracer = Tracer(gpu=self.on_gpu)
        return Done()

    def _stop_trace(self, parcel: Parcel[StopTrace]) -> messages.Trace:
        return dataclasses.replace(
            self._tracer.stop(),
            triton_kernels=tuple(sorted(self.observations.triton_kernels)),
            warnings=tuple(self.observations.warnings),
        )


def serve(startup: Startup, worker_class: type[Worker] = Worker) -> None:
    worker = worker_class()
    startup.channel.send(Ready(startup.protections_off, startup.keeper_pid))
    while True:
        parcel = startup.channel.receive_parcel(*worker.handlers)
        try:
            reply = worker.handlers[type(parcel.message)](parcel)
        except BaseException as error:
            reply = describe_failure(error, on_gpu=worker.on_gpu)
        startup.channel.send(reply)
