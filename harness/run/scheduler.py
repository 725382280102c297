"""Where and when each task runs, and which failures earn it another start. See docs/scheduling.md."""

import abc
import enum
import threading
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

from harness.core.errors import Cause, HarnessError
from harness.core.tasks import Evaluate, OnProgress, Task, ignore_progress, is_quick_check
from harness.core.verdict import Failure
from harness.run.backend import Backend
from harness.run.cancellation import stoppable
from harness.run.evaluation import unjudged

T = TypeVar("T")
SPARE_PLACES = 2
"""For quick checks, beyond a machine's slots. With two, a check that hangs does not stop the next one."""
MOST_STARTS = 10
"""So that a job which brings down its machine, or the server, does not do so for ever."""
_POLL_S = 1.0


class Fault(enum.Enum):
    """A reason to think that another start could end differently."""

    LOST_GPU = enum.auto()
    LOST_WORKER = enum.auto()
    CROWDED_OUT = enum.auto()
    """It ran out of memory while other jobs or idle judges held some."""
    KILLED = enum.auto()
    REUSED_JUDGE = enum.auto()
    """The problem failed on a judge that had served another, as when both register one operator."""
    BROKEN_MACHINE = enum.auto()
    """The harness failed, and so did the machine's self-test. Only a server tests its machines."""
    UNEXPLAINED = enum.auto()
    """The harness or the problem failed, though the machine passes its self-test."""


class Retry(NamedTuple):
    times: int
    alone: bool = False
    new_judge: bool = False
    elsewhere: bool = False


RETRIES = {
    # Only once, because the task itself may be what crashes GPUs.
    Fault.LOST_GPU: Retry(1, elsewhere=True),
    Fault.LOST_WORKER: Retry(3, elsewhere=True),
    Fault.CROWDED_OUT: Retry(2, alone=True, new_judge=True),
    # We cannot tell who sent a signal. One from outside is unlikely to come twice, and an entry that kills
    # itself gains nothing, because the second verdict counts.
    Fault.KILLED: Retry(1, alone=True, new_judge=True),
    Fault.REUSED_JUDGE: Retry(1, new_judge=True),
    Fault.BROKEN_MACHINE: Retry(MOST_STARTS, elsewhere=True),
    Fault.UNEXPLAINED: Retry(2, elsewhere=True),
}


class Company(enum.Enum):
    """Which other jobs may run on a job's machine."""

    ANY = enum.auto()
    CHECKS = enum.auto()
    NONE = enum.auto()


@dataclass(frozen=True)
class Outcome:
    """How one start of a task ended."""

    answer: Any
    """The task's answer, or the exception to raise in its place."""
    failure: Failure | None = None
    fault: Fault | None = None

    @classmethod
    def failed(cls, task: Task[Any], error: HarnessError, fault: Fault | None = None) -> "Outcome":
        if isinstance(task, Evaluate):
            return cls(unjudged(error, task.problem, task.entry, task.options), Failure.of(error), fault)
        return cls(error, Failure.of(error), fault)


class Ticket:
    """A task, from its arrival to its answer. A server overrides the methods to follow its jobs."""

    def __init__(self, task: Task[Any], on_progress: OnProgress = ignore_progress) -> None:
        self.task, self.on_progress = task, on_progress
        self.is_check = is_quick_check(task)
        self.memory_key = task.problem and (
            task.problem.sha256,
            task.problem.variant,
            type(task),
            self.is_check,
        )
        """Tasks with the same key are expected to need about as much memory."""
        self.company, self.needs_new_judge = Company.ANY, False
        self.starts = 0
        self.faults: Counter[Fault] = Counter()
        self.failed_on: list[str] = []
        self.machine: Machine | None = None
        self.placed = threading.Event()
        self.had_company = False
        self.has_overtaken = False
        """Whether it is a check that started while another job had claimed the machine."""

    def may_use(self, machine: "Machine") -> bool:
        return True

    def on_wait(self) -> None:
        pass

    def on_start(self, machine: "Machine") -> None:
        pass

    def diagnose(self, machine: "Machine", outcome: Outcome) -> Fault | None:
        """Called for a start that would otherwise be the last."""
        return None

    def take_retry(self, fault: Fault | None) -> bool:
        """Whether this fault earns another start. If so, the ticket is made ready for it."""
        if fault is None or self.faults[fault] >= (retry := RETRIES[fault]).times:
            return False
        self.faults[fault] += 1
        self.needs_new_judge = retry.new_judge
        if retry.alone:
            self.company = Company.CHECKS if self.company is Company.ANY else Company.NONE
        if retry.elsewhere and self.machine:
            self.failed_on.append(self.machine.name)
        return True


class Machine(abc.ABC):
    """A GPU, the CPU, or a Dask worker."""

    def __init__(self, name: str, slots: int, spare_places: int = SPARE_PLACES) -> None:
        self.name, self.slots, self.spare_places = name, slots, spare_places
        self.is_lost = False
        self.running: list[Ticket] = []
        self.foreign_jobs = 0
        """Those that a cluster's other clients have given it."""

    @abc.abstractmethod
    def run(self, ticket: Ticket) -> Outcome:
        """One start. An exception means that the backend can run no more tasks."""

    def company_for(self, ticket: Ticket) -> Company:
        return ticket.company

    def has_room(self, ticket: Ticket, claimant: Ticket | None) -> bool:
        """`claimant` is an earlier job that is waiting to have this machine to itself."""
        running, company = self.running, self.company_for(ticket)
        if company is not Company.ANY:
            return not claimant and all(it.has_overtaken and company is Company.CHECKS for it in running)
        checks = ticket.is_check + sum(it.is_check for it in running)
        if len(running) >= self.slots + min(checks, self.spare_places):
            return False
        if not (owner := self.owner or claimant):
            return True
        overtaking = sum(it.has_overtaken for it in running)
        # A job that must have no company is overtaken only while it has to wait anyway.
        is_waiting_anyway = owner is claimant and overtaking < len(running)
        is_welcome = self.company_for(owner) is Company.CHECKS or is_waiting_anyway
        return ticket.is_check and is_welcome and overtaking < self.spare_places

    def admit(self, ticket: Ticket, *, is_overtaking: bool) -> None:
        ticket.machine, ticket.had_company, ticket.has_overtaken = self, False, is_overtaking
        self.running.append(ticket)
        for it in self.running:
            it.had_company |= len(self.running) > 1
        ticket.placed.set()

    @property
    def owner(self) -> Ticket | None:
        """The running job that has the machine to itself, if any."""
        return next((it for it in self.running if self.company_for(it) is not Company.ANY), None)


class Scheduler(Backend):
    """A backend that places tasks on its machines in the order of their arrival."""

    def __init__(self) -> None:
        self.machines: dict[str, Machine] = {}
        self._lock = threading.Lock()
        self._tickets: list[Ticket] = []
        """Waiting or running. One that is retried keeps its place, ahead of all that came later."""
        self._too_large_to_share: set[object] = set()

    def run(self, task: Task[T], on_progress: OnProgress = ignore_progress) -> T:
        if isinstance(answer := self.serve(Ticket(task, on_progress)).answer, Exception):
            raise answer
        return cast(T, answer)

    def serve(self, ticket: Ticket) -> Outcome:
        """The outcome of the task's last start. Raises a HarnessError if it waits for a machine in vain."""
        with self._lock:
            self._tickets.append(ticket)
        try:
            while ticket.starts < MOST_STARTS:
                machine = self._await_place(ticket)
                ticket.starts += 1
                ticket.on_start(machine)
                try:
                    outcome = machine.run(ticket)
                except Exception as error:
                    outcome = Outcome(error, Failure.of(error))
                cause = outcome.failure and outcome.failure.cause
                if ticket.faults[Fault.CROWDED_OUT] and cause is not Cause.OUT_OF_MEMORY:
                    self._too_large_to_share.add(ticket.memory_key)
                if not (
                    ticket.take_retry(outcome.fault) or ticket.take_retry(ticket.diagnose(machine, outcome))
                ):
                    return outcome
                with self._lock:
                    self._release(ticket)
            return Outcome.failed(ticket.task, HarnessError(f"The job was cut short {MOST_STARTS} times."))
        finally:
            with self._lock:
                self._tickets.remove(ticket)
                self._release(ticket)
            self.place_waiting()

    def capacity(self) -> int:
        return max(1, sum(it.slots for it in self.machines.values() if not it.is_lost))

    def refresh(self, *, needs_machine: bool = True) -> None:
        """Brings `machines` up to date. Raises a HarnessError if there is no point in waiting for one."""

    def place_waiting(self) -> None:
        with self._lock:
            claims: dict[Machine, Ticket] = {}
            for ticket in (it for it in self._tickets if it.machine is None):
                if ticket.company is Company.ANY and ticket.memory_key in self._too_large_to_share:
                    ticket.company = Company.CHECKS
                choices = self._choices(ticket)
                if fitting := [it for it in choices if it.has_room(ticket, claims.get(it))]:
                    machine = min(fitting, key=lambda it: bool(it.owner or claims.get(it)))
                    machine.admit(ticket, is_overtaking=bool(machine.owner or claims.get(machine)))
                    continue
                # A job that must be alone claims a machine, or a stream of later jobs would starve it.
                for machine in choices:
                    if machine not in claims and machine.company_for(ticket) is not Company.ANY:
                        claims[machine] = ticket
                        break

    def _choices(self, ticket: Ticket) -> list[Machine]:
        """The least busy first. A lost machine, or one where the job failed, is only a last resort."""
        machines = [it for it in self.machines.values() if ticket.may_use(it)]
        machines = [it for it in machines if not it.is_lost] or machines
        machines = [it for it in machines if it.name not in ticket.failed_on] or machines
        return sorted(machines, key=lambda it: (len(it.running) + it.foreign_jobs) / it.slots)

    def _await_place(self, ticket: Ticket) -> Machine:
        self.place_waiting()
        if ticket.machine is None:
            ticket.on_wait()
        with stoppable(ticket.placed.set):
            while not ticket.placed.wait(_POLL_S):
                self.refresh()
                self.place_waiting()
        assert ticket.machine
        return ticket.machine

    def _release(self, ticket: Ticket) -> None:
        if machine := ticket.machine:
            machine.running.remove(ticket)
            ticket.machine = None
            ticket.placed.clear()
