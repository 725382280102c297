"""The worker: it does what the judge asks, and decides nothing."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import pickle
import sys
from pathlib import Path
from typing import Any

import torch

from harness.builds import cuda_build
from harness.core import messages
from harness.core.messages import (
    Attach,
    Call,
    Done,
    Guarding,
    GuardReport,
    Load,
    Perturb,
    Ready,
    Returned,
    Spin,
    StartTrace,
    StopTrace,
)
from harness.host.cache import extensions_cache
from harness.host.devices import Device
from harness.patches import autotuning, compile_pauses, patching, pretend_gpu
from harness.patches.interpreter import progress
from harness.runtime import cuda_driver, input_transfer
from harness.runtime.filled_empties import NAN_BYTE, filled_heap
from harness.runtime.gpu_timer import GpuTimer
from harness.runtime.models import seed_everything
from harness.runtime.shared_buffer import SharedBuffer
from harness.runtime.tensor_trees import address_of
from harness.runtime.timer_protocol import BLOCKER_CAP_US
from harness.runtime.tracer import Tracer
from harness.sandbox.channel import Channel, Parcel
from harness.sandbox.requests import Startup
from harness.worker import destinations, kernelbench_stand_in, libraries, poison
from harness.worker.entry import EntryFunction, call_entry, load_entry
from harness.worker.failures import describe_failure, refuse_breakpoint
from harness.worker.launch_watch import LaunchWatch
from harness.worker.memory_guard import AFTER_A_GRAPH, KERNEL_PREFIX, MemoryGuard
from harness.worker.model_entry import ModelEntry
from harness.worker.outputs import OutputWriter
from harness.worker.own_kernels import OwnKernels
from harness.worker.sustained_run import SustainedRuns


class Worker:
    entry: EntryFunction
    model: ModelEntry | None
    _own_kernels: OwnKernels
    _tracer: Tracer

    def __init__(self) -> None:
        self.on_gpu = Device.of_this_process().is_gpu
        self.device = torch.device("cuda:0" if self.on_gpu else "cpu")
        self.observations = libraries.Observations()
        self.judge: Channel | None = None
        self.timer: GpuTimer | None = None
        self.buffer: SharedBuffer | None = None
        self._guard: MemoryGuard | None = None
        self._watch: LaunchWatch | None = None
        self._sustained_runs: list[SustainedRuns] = []
        self._has_answered = self._is_trace_guarded = False
        self.handlers: dict[type, Any] = {
            messages.StartDevice: self._start_device,
            messages.TryPatches: self._try_patches,
            Load: self._load,
            Attach: self._attach,
            Call: self._call,
            Perturb: self._perturb,
            messages.QueueSustainedRun: self._queue_sustained_run,
            messages.FinishSustainedRun: self._finish_sustained_run,
            messages.CloseSustainedRuns: self._close_sustained_runs,
            Spin: self._spin,
            StartTrace: self._start_trace,
            StopTrace: self._stop_trace,
        }

    def _start_device(self, parcel: Parcel[messages.StartDevice]) -> Done:
        self.timer = GpuTimer()
        return Done()

    def patch_libraries(self, *, strict_configs: bool) -> None:
        kernelbench_stand_in.install(self.device)
        libraries.patch_libraries(self.observations, on_gpu=self.on_gpu, strict_configs=strict_configs)

    def _try_patches(self, parcel: Parcel[messages.TryPatches]) -> Done:
        """The judge asks this of a new worker, to confirm another's report that a patch has failed."""
        self.patch_libraries(strict_configs=False)
        with contextlib.nullcontext() if self.on_gpu else pretend_gpu.pretending():
            if parcel.message.module in patching.hooked_modules():
                importlib.import_module(parcel.message.module)
        return Done()

    def _load(self, parcel: Parcel[Load]) -> Done | messages.Raised:
        self.patch_libraries(strict_configs=parcel.message.strict_configs)
        cuda_build.configure(plain_build=parcel.message.plain_build, line_info=parcel.message.line_info)
        own_folders, guarding = (Path.cwd(), extensions_cache().parent), parcel.message.guarding
        self._own_kernels = OwnKernels(parcel.message.files, own_folders)
        if guarding:
            self._guard = MemoryGuard(parcel.message.guard_library, own_folders)
            self._watch = LaunchWatch(self._guard) if guarding.watches_launches else None
        with self._guard.placing(guarding) if self._guard and guarding else contextlib.nullcontext():
            self.entry = load_entry(
                parcel.message, pickle.loads(parcel.blob), self.device, self.observations.warn
            )
        unwrapped = inspect.unwrap(self.entry, stop=lambda it: not isinstance(it, functools.partial))
        self.model = unwrapped if isinstance(unwrapped, ModelEntry) else None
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
        if request.guarding:
            returned = self._guarded_call(request, parcel.blob, request.guarding)
        else:
            if self._guard:
                self._guard.release(everything=request.release_memory)
            returned = self._answer(request, *input_transfer.unpack(parcel.blob, self.buffer))[0]
        if self.timer and request.release_memory:
            torch.cuda.empty_cache()
        return returned

    def _guarded_call(self, request: Call, blob: bytes, guarding: Guarding) -> Returned:
        assert self.buffer and self._guard
        guard, self._is_trace_guarded = self._guard, True
        # The guard cannot use the blocks that torch has cached from timed calls, so those are freed.
        torch.cuda.empty_cache()
        # An entry may keep its weights' addresses from its first call, so they are not moved for that call.
        weights = self.model.state() if self.model and self._has_answered else {}
        with guard.placing(guarding), guard.holding(weights):
            data, cotangent = input_transfer.unpack(blob, self.buffer, guard.moved)
            guard.name_inputs(data, request.input_names)
            guard.name(cotangent, "the gradient of the output")
            returned, output = self._answer(request, data, cotangent, poison_outputs=guard.has_seen_a_graph)
            guard.name(output, "an output" if isinstance(output, tuple | list | dict) else "the output")
        del data, cotangent, output
        report = guard.report(with_names=guarding.watches_launches)
        if request.release_memory:
            guard.release(everything=True)
        if guard.has_seen_a_graph:
            self.observations.warn(messages.NOT_GUARDED, AFTER_A_GRAPH)
        return dataclasses.replace(
            returned, guard=self._with_culprit(report), next_configs=autotuning.switch_configs()
        )

    def _answer(
        self, request: Call, data: Any, cotangent: Any, *, poison_outputs: bool = True
    ) -> tuple[Returned, Any]:
        """The reply, and the entry's own output."""
        assert self.buffer
        call = functools.partial(call_entry, self.entry, data, request.gradient_inputs, cotangent)
        writer, self._has_answered = OutputWriter(self.buffer, request.output_offset), True
        if request.random_seed is not None:
            seed_everything(request.random_seed, self.device)
        skipping = self._own_kernels.switched_off if request.skip_own_kernels else contextlib.nullcontext
        with torch.no_grad():
            if self.timer is None:
                if request.destinations:
                    destinations.prepare(request.destinations, self.device)
                with skipping(), contextlib.nullcontext() if request.timed else filled_heap(NAN_BYTE):
                    written, state = writer.write(call()), self._send_state(request, writer)
                return Returned(written, None, state, next_configs=autotuning.switch_configs()), None
            cuda_driver.sleep_while_waiting(not request.timed)
            # Moving the outputs may force a cudaMalloc, which only the blocker keeps out of the time.
            is_moved = request.timed and request.blocker_cap_us
            held = poison.take_first_places(request.output_sizes if is_moved else ())
            if request.destinations:
                destinations.prepare(request.destinations, self.device)
            elif poison_outputs:
                poison.poison_gpu_blocks(request.output_sizes)
            with skipping(), compile_pauses.reported_to(self.judge if request.may_pause else None):
                output = self.timer.run(call, request.blocker_cap_us, request.evict_parts)
            written, state = writer.write(output), self._send_state(request, writer)
            if self._guard and request.guarding:
                self._guard.copy_back()
            returned = Returned(written, self.timer.read(), state)
        del held
        return returned, output

    def _with_culprit(self, report: GuardReport) -> GuardReport:
        return dataclasses.replace(report, culprit=self._watch.culprit if self._watch else None)

    def reply_to(self, parcel: Parcel[Any]) -> Any:
        try:
            reply = self.handlers[type(parcel.message)](parcel)
        except BaseException as error:
            report = GuardReport(faulted=self.timer is not None and cuda_driver.met_an_illegal_address())
            raised = describe_failure(error, on_gpu=self.on_gpu)
            reply = dataclasses.replace(
                raised, build=cuda_build.builds_used(), guard=self._with_culprit(report)
            )
        if patching.failures:
            failure = patching.failures[0]
            return messages.Raised("runtime", (), str(failure), "", unpatched=failure.module)
        return reply

    def _send_state(self, request: Call, writer: OutputWriter) -> messages.OutputNode | None:
        assert self.buffer
        if self.model and request.inputs_kept:
            # A model may keep a view of an input as its state, and the next call overwrites the inputs.
            inputs = range(
                self.buffer.bytes.data_ptr(), self.buffer.bytes.data_ptr() + self.buffer.size_bytes
            )
            views = [tensor for tensor in self.model.state().values() if address_of(tensor) in inputs]
            for tensor in views[: request.inputs_kept]:
                tensor.data = tensor.clone()
        return writer.write(self.model.state_like(request.state)) if self.model and request.state else None

    def _perturb(self, parcel: Parcel[Perturb]) -> Perturb:
        moved = Perturb(self.model.perturb(parcel.message.groups) if self.model else ())
        if self.on_gpu:
            torch.cuda.synchronize()
        return moved

    def _queue_sustained_run(self, parcel: Parcel[messages.QueueSustainedRun]) -> messages.Queued:
        if parcel.fds:
            self._sustained_runs.append(SustainedRuns(parcel.message, parcel.fds[0], self.device))
        cuda_driver.sleep_while_waiting(False)
        return self._sustained_runs[-1].queue(parcel.message, parcel.blob, self.entry)

    def _finish_sustained_run(self, parcel: Parcel[messages.FinishSustainedRun]) -> Done:
        cuda_driver.synchronize()
        return Done()

    def _close_sustained_runs(self, parcel: Parcel[messages.CloseSustainedRuns]) -> Done:
        self._sustained_runs[-1].close()
        return Done()

    def _spin(self, parcel: Parcel[Spin]) -> Returned:
        assert self.timer
        cuda_driver.sleep_while_waiting(False)
        self.timer.run(self.timer.spin, BLOCKER_CAP_US, parcel.message.evict_parts)
        return Returned(messages.OutputNode("scalar"), self.timer.read())

    def _start_trace(self, parcel: Parcel[StartTrace]) -> Done:
        self._tracer, self._is_trace_guarded = Tracer(gpu=self.on_gpu), False
        return Done()

    def _stop_trace(self, parcel: Parcel[StopTrace]) -> messages.Trace:
        # No timed call is guarded, so an entry gains nothing by naming a kernel as the guard does.
        self._tracer.left_out = (KERNEL_PREFIX,) if self._is_trace_guarded else ()
        trace, triton_kernels = self._tracer.stop(), self.observations.triton_kernels
        return dataclasses.replace(
            trace,
            triton_kernels=tuple(sorted(triton_kernels)),
            warnings=tuple(self.observations.warnings),
            own_kernels=self._own_kernels.among(trace.names, triton_kernels, self._tracer.launches),
            build=cuda_build.builds_used(),
        )


def serve(startup: Startup, worker_class: type[Worker] = Worker) -> None:
    worker = worker_class()
    worker.judge, sys.breakpointhook = startup.channel, refuse_breakpoint
    progress.report_to(startup.channel.send)
    startup.channel.send(Ready(startup.protections_off, startup.supervisor_pid))
    while True:
        startup.channel.send(worker.reply_to(startup.channel.receive_parcel(*worker.handlers)))
