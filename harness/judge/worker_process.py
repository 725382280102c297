"""The judge's handle on one worker process. Nothing that the worker sends is trusted."""

import contextlib
import dataclasses
import os
import pickle
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from harness.core import limits
from harness.core.codec import DecodeError
from harness.core.entry import PASS_THE_FOLDER
from harness.core.errors import Cause, HarnessError, UnsupportedError
from harness.core.gpu_tools import UseTool
from harness.core.messages import (
    Call,
    Compiling,
    Done,
    Guarding,
    Load,
    ModelSetup,
    Raised,
    Ready,
    StartDevice,
    TryPatches,
)
from harness.core.result import Build
from harness.core.tasks import EntryTask
from harness.core.text import printable
from harness.core.verdict import Verdict
from harness.host.cache import cache_root, cache_settings, shared_cache
from harness.host.entry_caches import CacheInUse, quota_bytes
from harness.judge.blame import Footprint
from harness.judge.context import Context
from harness.judge.prebuild import prebuild
from harness.judge.rejection import Rejection, violation
from harness.judge.waiting import Patience, is_stalled, receive_with_progress, wait_for_compiler
from harness.runtime.guard_library import guard_library
from harness.sandbox.channel import ChannelClosed
from harness.sandbox.confine import chosen_mechanisms
from harness.sandbox.requests import Confinement, Exit, Quota, SpawnRequest
from harness.sandbox.scratch import new_directory
from harness.sandbox.spawner import STARTUP_TIMEOUT_S

WORKER_MODULE = "harness.worker.main"
_WORTH_PRELOADING = ("torch._dynamo", "triton", "triton.language", "torch.utils.cpp_extension")
# Triton imports the first two at its first launch.
_FOR_TRITON_ON_CPU = (
    *("triton.compiler.code_generator", "triton.experimental.gluon.nvidia.hopper"),
    *("harness.patches.interpreter.compiler_check", "harness.patches.interpreter.launches"),
)
_VERDICTS = {
    "compile": Verdict.COMPILE_ERROR,
    "runtime": Verdict.RUNTIME_ERROR,
    "memory": Verdict.MEMORY_LIMIT,
    "unsupported": Verdict.UNSUPPORTED,
    "no-gradient": Verdict.WRONG_ANSWER,
}


def preload_libraries(context: Context, module: str = WORKER_MODULE) -> None:
    """Has the fork server import the entry's slow libraries now, while the judge does other work."""
    context.spawner.preload(module, _libraries(context))


def _libraries(context: Context) -> tuple[str, ...]:
    imports = context.task_setup.imports
    uses_helion = any(name.partition(".")[0] == "helion" for name in imports)
    uses_triton = uses_helion or {"triton", "torch._dynamo"} & set(imports)
    for_triton = ("harness.runtime.warm_triton",) if context.on_gpu else _FOR_TRITON_ON_CPU
    return (
        *(for_triton if uses_triton else ()),
        *(name for name in _WORTH_PRELOADING if name in imports),
        *(["helion"] if uses_helion else []),
    )


class WorkerProcess:
    def __init__(
        self,
        context: Context,
        task: EntryTask[Any],
        module: str = WORKER_MODULE,
        readable: Sequence[str] = (),
    ) -> None:
        self._context, self.task, self._module = context, task, module
        self.libraries, self._tool = _libraries(context), ""
        self.timeout_s = task.options.timeout_s or task.problem.limits.timeout_s
        self._memory_gb = task.options.memory_gb or task.problem.limits.memory_gb
        self.protections_off: tuple[str, ...] = ()
        self.supervisor_pid = 0
        self.build_at_failure: Build | None = None
        self.alive = True
        shared, cache = str(shared_cache()), CacheInUse(task.cache_key)
        self._footprint = Footprint(cache, discards_cache=task.hides_its_cache)
        context.footprints.append(self._footprint)
        private = (*context.task_setup.private_paths, str(cache_root()))
        request = SpawnRequest(
            module=module,
            directory=new_directory(),
            preload=self.libraries,
            environment={**cache_settings(cache.folder), "KH_SHARED_CACHE": shared},
            quota=Quota(int(self._memory_gb * 2**30), quota_bytes()),
            confinement=Confinement((str(cache.folder),), private, chosen_mechanisms(), (shared, *readable)),
        )
        self._child = context.spawner.spawn(request)

    def use_tool(self, use: UseTool) -> None:
        self.wait_until_ready()
        self._tool = os.path.basename(use.program)
        self._child.channel.send(use)

    def wait_until_ready(self) -> None:
        if self.supervisor_pid:
            return
        try:
            ready = self._child.channel.receive(Ready, timeout_s=STARTUP_TIMEOUT_S)
        except (ChannelClosed, TimeoutError):
            self.alive = False
            ending = self._end(grace_s=5.0)
            if ending.cause == "memory":
                raise UnsupportedError(
                    f"{self._memory_gb:g} GB is too little to start torch. Raise --memory-gb."
                ) from None
            raise HarnessError(
                f"The worker {ending.describe()} before it was ready.\n{ending.log[-2000:]}",
                cause=ending.shortage,
            ) from None
        self.protections_off, self.supervisor_pid = ready.protections_off, ready.supervisor_pid
        if self.task.options.require_sandbox and ready.protections_off:
            raise UnsupportedError(
                f"The entry was not run: this machine cannot protect {', '.join(ready.protections_off)}. "
                "Run `kh gpu` there for the remedy."
            )

    def start(
        self,
        setup: ModelSetup,
        guarding: Guarding | None = None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        """Builds the entry's extensions, starts CUDA, and imports the entry, all without the GPU's lock.

        `meanwhile` runs while the worker starts.
        """
        architecture = ".".join(map(str, torch.cuda.get_device_capability())) if self._context.on_gpu else ""
        prebuild(self._context.spawner, self.task, self._context.task_setup.private_paths, architecture)
        if self._context.on_gpu:
            # A dead worker is reported below. A new context can spoil another's sample, but no median.
            with contextlib.suppress(ChannelClosed):
                self._child.channel.send(StartDevice())
        meanwhile()
        self.wait_until_ready()
        if self._context.on_gpu:
            self._wait_for_device()
        self.load(setup, guarding)

    def _wait_for_device(self) -> None:
        try:
            reply = self._child.channel.receive(Done, Raised, timeout_s=STARTUP_TIMEOUT_S)
        except (ChannelClosed, TimeoutError):
            ending = self._end(grace_s=5.0)
            reason, cause = f"it {ending.describe()}", ending.shortage
        else:
            if isinstance(reply, Done):
                return
            reason, cause = reply.summary, reply.cause
        if self._tool and not cause:
            said = printable(self.stop().strip()[-500:])
            raise UnsupportedError(f"{self._tool} cannot run on this machine: {reason}. {said}".strip())
        raise HarnessError(
            f"The worker could not start CUDA: {reason}. If the sandbox is the cause, see KH_SANDBOX.",
            cause=cause,
        )

    def load(self, setup: ModelSetup, guarding: Guarding | None = None) -> None:
        problem, entry = self.task.problem, self.task.entry
        files = {name: problem.files[name] for name in problem.visible_files} | entry.files
        options = self.task.options
        request = Load(
            files,
            entry.entry_points(problem),
            options.strict_configs,
            options.plain_build,
            options.uses_a_tool,
        )
        if guarding:
            request = dataclasses.replace(request, guarding=guarding, guard_library=str(guard_library()))
        self.ask(request, Done, "on import", pickle.dumps(setup))

    def ask(
        self,
        message: Any,
        reply: type[Any],
        where: str,
        blob: bytes = b"",
        fds: Sequence[int] = (),
        *,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Any:
        """Sends a message and returns the reply. `where`, such as "on import", goes into any error.

        `meanwhile` runs once the message is sent. The time limit for the reply starts after it.
        """
        answer = self.exchange(message, reply, where, blob, fds, meanwhile=meanwhile)
        if isinstance(answer, Raised):
            raise self.rejection_for(answer, where)
        return answer

    def exchange(
        self,
        message: Any,
        reply: type[Any],
        where: str,
        blob: bytes = b"",
        fds: Sequence[int] = (),
        *,
        patience: Patience | None = None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Any:
        """Like `ask`, but an exception in the entry is returned as a Raised."""
        self.alive, channel = False, self._child.channel
        # If the user gave --timeout, no tighter limit applies.
        patience = None if self.task.options.timeout_s else patience
        timeout_s = min(self.timeout_s, patience.in_all_s) if patience else self.timeout_s
        try:
            channel.send(message, blob, fds, timeout_s=timeout_s)
            meanwhile()
            if not self._context.on_gpu:
                report, is_shrunk = self._context.report, self.task.problem.variant.shrink
                answer = receive_with_progress(channel, (reply, Raised), timeout_s, where, report, is_shrunk)
            else:
                may_pause = [Compiling] if isinstance(message, Call) and message.may_pause else []
                answer = self._receive_on_gpu(
                    (reply, Raised, *may_pause), time.monotonic() + timeout_s, patience, where
                )
        except TimeoutError:
            raise Rejection(
                Verdict.TIMEOUT, f"The entry took longer than {round(timeout_s, 1):g} s {where}."
            ) from None
        except ChannelClosed:
            raise self._rejection_for_death(where) from None
        except DecodeError as error:
            raise violation(
                "tampering", f"The worker's reply {where} is not one that the harness sends: {error}."
            ) from None
        self.alive = True
        if isinstance(answer, Raised) and answer.unpatched:
            if isinstance(message, TryPatches):
                raise HarnessError(f"{answer.summary}. Run `kh gpu` to see which versions are supported.")
            # The entry may have changed the library or forged this, so only a worker without it is believed.
            with WorkerProcess(self._context, self.task, self._module) as clean:
                clean.wait_until_ready()
                clean.exchange(TryPatches(answer.unpatched), Done, where)
        return answer

    def replies_within(self, seconds: float) -> bool:
        return self._child.channel.is_readable_within(min(seconds, self.timeout_s))

    def _receive_on_gpu(
        self, kinds: Sequence[type[Any]], deadline: float, patience: Patience | None, where: str
    ) -> Any:
        channel = self._child.channel
        while True:
            if patience and is_stalled(
                channel, self.supervisor_pid, patience.idle_s, deadline - time.monotonic()
            ):
                raise Rejection(
                    Verdict.TIMEOUT,
                    f"The entry waited for over {patience.idle_s:.0f} s {where}: a kernel seems to hang.",
                    "If it is only slow, give --timeout.",
                )
            answer = channel.receive(*kinds, timeout_s=deadline - time.monotonic())
            if not isinstance(answer, Compiling):
                return answer
            deadline = wait_for_compiler(channel, self._context.lock, deadline)

    def rejection_for(self, raised: Raised, where: str) -> Rejection:
        self.build_at_failure = raised.build
        if (module := (raised.missing_module or "").partition(".")[0]) in self.task.entry.modules_beside:
            advice = (
                f"{printable(module)} lies beside the entry, but a file is judged alone. {PASS_THE_FOLDER}"
            )
            raised = dataclasses.replace(raised, kind="compile", summary=advice)
        summary = printable(raised.summary)[:500].rstrip(".")
        return Rejection(
            _VERDICTS[raised.kind],
            f"{where[0].upper()}{where[1:]}: {summary}.",
            printable(raised.traceback, limits.TEXT_CHARS),
            cause=Cause.OUT_OF_MEMORY if raised.kind == "memory" else raised.cause,
        )

    def ask_to_stop(self) -> None:
        """Unlike `stop`, this does not wait, and is safe from any thread."""
        self._child.ask_to_stop()

    def stop(self) -> str:
        """End the worker and everything it started, and return its log."""
        self.alive = False
        return self._end().log

    def _end(self, grace_s: float = 0.0) -> Exit:
        if self._footprint.ending is None:
            with self._footprint.measuring_gpu_memory():
                self._footprint.ending = self._child.stop(grace_s)
        return self._footprint.ending

    def _rejection_for_death(self, where: str) -> Rejection:
        ending = self._end(grace_s=5.0)
        # If the sandbox does not block signals, it may have been the entry that killed its supervisor.
        if ending.cause == "lost" and "signals" not in self.protections_off:
            return Rejection(
                Verdict.HARNESS_ERROR, f"The process that supervised the entry was killed {where}."
            )
        if ending.cause == "memory":
            return Rejection(
                Verdict.MEMORY_LIMIT,
                f"The entry used more than {self._memory_gb:g} GB of memory {where}.",
                cause=ending.shortage,
            )
        if ending.cause == "processes":
            return violation(
                "process-limit", f"The entry started more than {limits.PROCESSES} processes {where}."
            )
        how = (
            "closed its connection to the judge" if ending.cause in ("stopped", "lost") else ending.describe()
        )
        return Rejection(
            Verdict.RUNTIME_ERROR,
            f"The entry's process {how} {where}, without an answer.",
            cause=Cause.KILLED if ending.cause == "lost" else None,
        )

    def __enter__(self) -> "WorkerProcess":
        return self

    def __exit__(self, *error: object) -> None:
        with contextlib.suppress(OSError):
            self.stop()
