"""Which machines are fit to judge. One that is not takes itself out, and tries itself again later."""

import logging
import math
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from harness.core.entry import Entry
from harness.core.errors import HarnessError
from harness.core.options import Options
from harness.core.problem import Case, Check, Problem, Tolerance
from harness.core.tasks import Evaluate
from harness.core.text import printable
from harness.formats.needs import why_unsupported
from harness.lint.report import lint
from harness.run.local import LOST_GPU, LocalBackend, devices_for
from harness.run.opening import open_backend
from harness.run.scheduler import Machine, Outcome, Scheduler, Ticket
from harness.service import models
from harness.service.queue.activity import activity
from harness.service.queue.offload import offloaded

MOST_FAILED_JOBS = 3
"""In a row, before a machine that passes its own test is taken out all the same."""
FIRST_REST_S, LONGEST_REST_S = 5.0, 600.0
_DRAW = (
    "import torch\ndef generate(rng, N):\n    return (torch.randn(N, generator=rng, device=rng.device),)\n"
)
# Judging this needs all that a job does: the disk, the sandbox, a judge, a worker and the device.
_SELF_TEST = Problem(
    name="self_test",
    format="native",
    title="",
    statement="",
    sha256="self_test",
    origin="self_test",
    files={"inputs.py": _DRAW, "reference.py": "def reference(x):\n    return -x\n", "task.py": ""},
    visible_files=(),
    cases=(Case("test", {"N": 64}),),
    inputs=("x",),
    check=Check({"default": Tolerance()}),
)
_RIGHT_ENTRY = Entry.from_text("def custom_kernel(data):\n    return -data[0]\n")
_log = logging.getLogger(__name__)


@dataclass
class Health:
    machine: Machine
    device: str = ""
    trouble: str | None = "It has not been tested yet."
    test_at: float = 0.0
    rest_s: float = FIRST_REST_S
    is_tested: bool = False
    is_paused: bool = False
    failed_jobs: set[int] = field(default_factory=set)

    @property
    def takes_jobs(self) -> bool:
        return self.trouble is None and not (self.is_paused or self.machine.is_lost)


class Machines:
    """This computer's devices, or the workers of a Dask cluster. It outlasts a restart of the cluster."""

    def __init__(self, device: str, root: Path, cluster: str | None, *, require_sandbox: bool) -> None:
        self._device, self._root, self._cluster = device, root, cluster
        self.scheduler, self.require_sandbox = self._open(), require_sandbox
        self.present: dict[str, Health] = {}
        self._is_connected = True
        self._written: dict[str, tuple[str, str]] | None = None

    def working(self) -> list[Health]:
        return [it for it in self.present.values() if it.takes_jobs]

    def slots(self) -> int:
        return sum(it.machine.slots for it in self.working())

    def takes_jobs(self, machine: Machine) -> bool:
        return any(it.machine is machine for it in self.working())

    def why_unsupported(self, problem: Problem) -> str | None:
        if isinstance(self.scheduler, LocalBackend):
            return why_unsupported(problem, self.scheduler.devices[0].device)
        # Only a worker can say what it lacks, and it does in its verdict.
        return problem.needs.obstacle

    def call_roll(self) -> None:
        """Notes who has come or gone, starts the tests that are due, and keeps the admin page true."""
        known = {it.machine: it for it in self.present.values()}
        self.present = {it.name: known.get(it) or Health(it) for it in self._reachable()}
        paused = set(models.Machine.objects.filter(paused=True).values_list("name", flat=True))
        for name, health in self.present.items():
            health.is_paused = name in paused
            if health.trouble is None and health.machine.is_lost:
                self._take_out(health, LOST_GPU)
            if health.trouble is not None and health.test_at <= time.monotonic():
                health.test_at = math.inf
                threading.Thread(target=self._admit, args=(health,), daemon=True).start()
        self.scheduler.place_waiting()
        states = {name: (it.device, it.trouble or "") for name, it in self.present.items()}
        if states != self._written:
            models.Machine.objects.exclude(name__in=states).filter(paused=False).delete()
            for name, (device, trouble) in states.items():
                models.Machine.objects.update_or_create({"device": device, "trouble": trouble}, name=name)
            self._written = states

    def passes_test(self, health: Health) -> bool:
        """If not, it is out. The test takes no place, since the job that failed may be holding them all."""
        task = Evaluate(_SELF_TEST, _RIGHT_ENTRY, Options(mode="test", require_sandbox=self.require_sandbox))
        try:
            outcome = health.machine.run(Ticket(task))
        except HarnessError as error:
            outcome = Outcome.failed(task, error)
        if failure := outcome.failure:
            self._take_out(health, f"{failure.message} {failure.detail}".strip())
        else:
            health.device = outcome.answer.environment.device
        return failure is None

    def note_success(self, health: Health) -> None:
        health.failed_jobs, health.rest_s = set(), FIRST_REST_S

    def note_failure(self, health: Health, job_id: int, message: str) -> None:
        health.failed_jobs.add(job_id)
        if len(health.failed_jobs) >= MOST_FAILED_JOBS:
            self._take_out(health, f"{MOST_FAILED_JOBS} jobs in a row failed on it. The last: {message}")

    def close(self) -> None:
        self.scheduler.close()

    def _open(self) -> Scheduler:
        if self._cluster is None:
            return LocalBackend(devices_for(self._device), self._root, offloaded(lint))
        return cast(Scheduler, open_backend(self._device, self._root, self._cluster))

    def _reachable(self) -> list[Machine]:
        try:
            if not self._is_connected:
                self.scheduler, self._is_connected = self._open(), True
            self.scheduler.refresh(needs_machine=False)
            return list(self.scheduler.machines.values())
        except HarnessError as error:
            if self._is_connected:
                _log.error("%s Jobs wait until it is back.", error)
                self._is_connected = False
                self.close()
            return []

    def _admit(self, health: Health) -> None:
        # The rest doubles once for each rest taken, however many jobs met the same fault.
        if health.is_tested:
            health.rest_s = min(2 * health.rest_s, LONGEST_REST_S)
        if self.passes_test(health):
            health.trouble, health.failed_jobs = None, set()
            _log.info("%s takes jobs, on %s.", health.machine.name, health.device)
        health.is_tested = True
        activity.to_judge.set()

    def _take_out(self, health: Health, trouble: str) -> None:
        if activity.is_closing:
            return
        health.trouble, health.test_at = printable(trouble, 2000), time.monotonic() + health.rest_s
        _log.error("%s takes no jobs for %g s: %s", health.machine.name, health.rest_s, health.trouble)
