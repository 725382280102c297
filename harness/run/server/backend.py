"""The backend of `--server` and `Evaluator(server=...)`."""

import dataclasses
import shlex
from pathlib import Path
from typing import Any, TypeVar, cast

from harness.core.compilation import CompileReport
from harness.core.errors import HarnessError, UnsupportedError, UsageError
from harness.core.options import AS_WRITTEN, Options, Variant, flags
from harness.core.problem import Problem
from harness.core.result import Result
from harness.core.tasks import (
    Compare,
    Compile,
    EntryTask,
    Evaluate,
    OnProgress,
    Progress,
    Survey,
    Task,
    ignore_progress,
)
from harness.core.wire import Devices, JobKind, JobRequest, JobStatus
from harness.run.backend import Backend, DeviceDescription
from harness.run.evaluation import unjudged
from harness.run.server.connection import Connection
from harness.run.server.jobs import Jobs
from harness.run.server.problems import Problems

T = TypeVar("T")


class ServerBackend(Backend):
    """A request that the server refuses raises UsageError. Any other failure to judge is a verdict."""

    def __init__(
        self, address: str, token: str | None = None, on_progress: OnProgress = ignore_progress
    ) -> None:
        """This sends nothing. With no token, it takes KH_TOKEN or the one from `kh login`."""
        self.connection = Connection(address, token, on_progress)
        self.jobs, self.problems = Jobs(self.connection), Problems(self.connection)

    def find_problem(self, name_or_path: str, root: Path, variant: Variant = AS_WRITTEN) -> Problem:
        """The server's own problems come without their hidden cases."""
        return self.problems.find(name_or_path, root, variant).problem

    def sandboxed(self, options: Options) -> Options:
        """A server requires the whole sandbox itself, unless its organiser has chosen otherwise."""
        return options

    def run(self, task: Task[T], on_progress: OnProgress = ignore_progress) -> T:
        if isinstance(task, Evaluate):
            return cast(T, self._evaluate(task, on_progress))
        if isinstance(task, Compile):
            return cast(T, self._compile(task, on_progress))
        if isinstance(task, Compare) and not task.labels:
            status = self._job(self.request("compare", task, rival=task.rival), on_progress)
            comparison = _outcome(status, status.comparison)
            return cast(T, dataclasses.replace(comparison, first=task.entry.path, second=task.rival.path))
        if isinstance(task, Survey):
            return cast(T, self._devices().survey)
        raise UnsupportedError("A server judges, compiles and compares entries. Do this on your own machine.")

    def describe(self) -> tuple[DeviceDescription, ...]:
        """A server keeps its machines' names and its cards' UUIDs to itself."""
        devices, address = self._devices(), self.connection.address
        on_gpu = devices.survey.environment.device_type == "cuda"
        return tuple(
            DeviceDescription(address, name, f"{address}#{index}" if on_gpu else None)
            for index, name in enumerate(devices.names)
        )

    def capacity(self) -> int:
        return max(1, self._devices().capacity)

    def close(self) -> None:
        super().close()
        self.jobs.cancel_all()
        self.connection.close()

    def request(self, kind: JobKind, task: EntryTask[Any], **further: Any) -> JobRequest:
        problem, variant = self.problems.as_sent(task.problem)
        return JobRequest(
            kind=kind, problem=problem, variant=variant, entry=task.entry, options=task.options, **further
        )

    def result_of(self, status: JobStatus, task: Evaluate) -> Result:
        """The entry's path and the replay command are built locally, since the user may paste the command."""
        result, replay = _outcome(status, status.result), None
        if result.replay and result.seed is not None:
            problem, variant = self.problems.as_sent(task.problem)
            name, variant = (
                (problem, variant) if isinstance(problem, str) else (problem.origin, problem.variant)
            )
            options = dataclasses.replace(task.options, mode=result.mode, seed=result.seed)
            words = ["kh", "eval", name, task.entry.path, *flags(options, variant)]
            replay = shlex.join([*words, "--server", self.connection.address])
        return dataclasses.replace(result, submission=task.entry.path, replay=replay, debug=None)

    def _evaluate(self, task: Evaluate, on_progress: OnProgress) -> Result:
        try:
            status = self._job(self.request("evaluate", task), on_progress)
            return self._with_ncu_rep(self.result_of(status, task), status.id, on_progress)
        except UsageError:
            raise
        except HarnessError as error:
            return unjudged(error, task.problem, task.entry, task.options)

    def _with_ncu_rep(self, result: Result, job_id: int, on_progress: OnProgress) -> Result:
        """The file is too large to travel in a status. The counters are of use even without it."""
        if not result.counters:
            return result
        try:
            report = self.connection.ask(bytes, f"/jobs/{job_id}/ncu-rep", on_progress=on_progress)
        except HarnessError as error:
            on_progress(Progress(str(error), kind="warning"))
            return result
        return dataclasses.replace(result, counters=dataclasses.replace(result.counters, report=report))

    def _compile(self, task: Compile, on_progress: OnProgress) -> CompileReport:
        status = self._job(self.request("compile", task, arch=task.arch, emit=task.emit), on_progress)
        return dataclasses.replace(_outcome(status, status.report), submission=task.entry.path)

    def _job(self, request: JobRequest, on_progress: OnProgress) -> JobStatus:
        return self.jobs.follow(self.jobs.send(request, on_progress), on_progress)

    def _devices(self) -> Devices:
        return self.connection.ask(Devices, "/devices")


def _outcome(status: JobStatus, outcome: T | None) -> T:
    if outcome is None:
        ending = "was cancelled" if status.state == "cancelled" else "ended with no answer"
        raise HarnessError(status.error or f"Job {status.id} {ending}.")
    return outcome
