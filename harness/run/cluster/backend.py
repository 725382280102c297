"""Tasks on a Dask cluster, each of whose workers is a machine to the scheduler."""

import asyncio
import contextlib
import functools
import json
import logging
import math
import queue
import random
import re
import threading
import time
import uuid
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar, cast

from distributed import Client, Future, KilledWorker, Security
from distributed.comm.core import connect as open_comm
from distributed.versions import VersionMismatchWarning

from harness.core.codec import decode, from_json, to_json
from harness.core.errors import HarnessError, UsageError
from harness.core.tasks import OnProgress, Progress, Reply, Task, ignore_progress
from harness.run.backend import DeviceDescription
from harness.run.cancellation import stoppable
from harness.run.cluster import node
from harness.run.scheduler import SPARE_PLACES, Fault, Machine, Outcome, Scheduler, Ticket

T = TypeVar("T")
FIRST_WORKER_WAIT_S = 5.0
REPLACEMENT_WAIT_S = 120.0
_POLL_S = 1.0
_FETCH_TIMEOUT_S = 60.0
_News = queue.SimpleQueue[Progress | None]
"""A job's steps, and None when it is done."""
RESOURCE = "GPU"
CONNECT_TIMEOUT_S = 10.0
# Given no host, or inproc://, Dask looks for this machine's address by opening a socket to a public one.
_ADDRESS = re.compile(r"(?:(tcp|tls)://)?(\w[\w.-]*|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?/?", re.ASCII)


class _WorkerGone(HarnessError):
    pass


class Worker(Machine):
    """It has a scheduler of its own for its GPUs, which makes the retries that need no other worker."""

    def __init__(self, backend: "ClusterBackend", address: str, slots: int, threads: int) -> None:
        super().__init__(address, slots, spare_places=min(SPARE_PLACES, max(0, threads - slots)))
        self._backend = backend

    def run(self, ticket: Ticket) -> Outcome:
        try:
            release, text = self._backend.send(self, ticket)
        except _WorkerGone:
            lost = HarnessError("Each worker that was given this job died before it had finished.")
            return Outcome.failed(ticket.task, lost, Fault.LOST_WORKER)
        # The worker may have joined since the others were checked.
        _check_release("A worker", release)
        reply = from_json(Reply, cast(str, text))
        if reply.value is None and reply.failure:
            return Outcome(reply.failure.as_error(), reply.failure)
        return Outcome(decode(ticket.task.answer, reply.value), reply.failure)


class ClusterBackend(Scheduler):
    def __init__(self, scheduler: str, device: str) -> None:
        super().__init__()
        self._address, self._device = full_address(scheduler), device
        self._client = _connect(self._address)
        self._counting = threading.Lock()
        self._news: dict[str, _News] = {}
        self._counted_at = self._staffed_at = time.monotonic() - _POLL_S
        # More workers may join, so the number of threads does not depend on those that are there now.
        self.threads = ThreadPoolExecutor(node.MOST_AT_ONCE)
        try:
            with self._explaining_errors():
                while not self.machines:
                    self._count_workers(FIRST_WORKER_WAIT_S)
                    time.sleep(0 if self.machines else _POLL_S / 4)
                _check_releases(self._client, list(self.machines))
                self._client.subscribe_topic(node.PROGRESS_TOPIC, self._hear)
            self.describe()
        except BaseException:
            self.close()
            raise

    def describe(self) -> tuple[DeviceDescription, ...]:
        with self._explaining_errors():
            answers = self._client.run(
                node.describe, self._device, workers=list(self.machines), on_error="return"
            )
        devices: list[DeviceDescription] = []
        for address, answer in answers.items():
            if isinstance(answer, HarnessError):
                raise type(answer)(f"On the worker {address}: {answer}")
            if isinstance(answer, str):
                devices += from_json(list[DeviceDescription], answer)
        return tuple(devices)

    @functools.cached_property
    def sandbox_gap(self) -> str | None:
        with self._explaining_errors():
            gaps = self._client.run(
                node.sandbox_gap, self._device, workers=list(self.machines), on_error="ignore"
            )
        return next((f"On the worker {address}: {gap}" for address, gap in gaps.items() if gap), None)

    def run(self, task: Task[T], on_progress: OnProgress = ignore_progress) -> T:
        on_progress(Progress(f"sent to {self._address}"))
        return super().run(task, on_progress)

    def refresh(self, *, needs_machine: bool = True) -> None:
        with self._explaining_errors():
            self._count_workers(REPLACEMENT_WAIT_S if needs_machine else math.inf)

    def close(self) -> None:
        super().close()
        with contextlib.suppress(OSError):
            self._client.close(timeout=2.0)

    def send(self, worker: Worker, ticket: Ticket) -> tuple[str, str | None]:
        """What `node.run` returns on that worker."""
        # By default the key is a hash of the arguments, and equal tasks would share one run.
        key, task = f"judge-{uuid.uuid4().hex}", ticket.task
        arguments = (node.release(), self._device, type(task).__name__, to_json(task))
        # The resource counts a worker's slots, for all clients. A check in a spare place needs only a thread.
        is_spare = ticket.is_check and worker.spare_places and len(worker.running) > worker.slots
        placement = {"workers": worker.name, "resources": None if is_spare else {RESOURCE: 1}}
        with self._explaining_errors():
            news = self._news[key] = queue.SimpleQueue()
            future = self._client.submit(node.run, *arguments, key=key, **placement)
            future.add_done_callback(lambda _: news.put(None))
            try:
                with stoppable(lambda: self._cancel(key, worker)):
                    return self._await(future, worker, news, ticket.on_progress)
            finally:
                del self._news[key]
                future.release()

    def _await(
        self, future: Future[Any], worker: Worker, news: _News, on_progress: OnProgress
    ) -> tuple[str, str | None]:
        while True:
            self.refresh(needs_machine=False)
            if future.done():
                try:
                    return cast(tuple[str, str | None], future.result(timeout=_FETCH_TIMEOUT_S))
                except KilledWorker:
                    raise _WorkerGone from None
                except TimeoutError:
                    # Unless the job itself raised this, its worker has died before giving up the answer.
                    if future.status == "error":
                        raise
            if worker.name not in self.machines:
                raise _WorkerGone
            with contextlib.suppress(queue.Empty):
                if step := news.get(timeout=_POLL_S):
                    on_progress(step)

    def _hear(self, event: tuple[float, Any]) -> None:
        """Pass on a progress event if its job is ours. Every client of the scheduler gets all the events."""
        key, step = json.loads(event[1])
        if news := self._news.get(key):
            news.put(decode(Progress, step))

    def _cancel(self, key: str, worker: Worker) -> None:
        with contextlib.suppress(OSError):
            self._client.run(node.cancel, key, workers=[worker.name], on_error="ignore")

    def _count_workers(self, patience_s: float) -> None:
        with self._counting:
            if time.monotonic() - self._counted_at >= _POLL_S:
                # A busy scheduler may be slow to answer. If it is really gone, Dask cancels the jobs.
                with contextlib.suppress(TimeoutError):
                    self.machines = {it.name: it for it in self._list_workers()}
                self._counted_at = time.monotonic()
            if self.machines:
                self._staffed_at = self._counted_at
            elif self._counted_at - self._staffed_at > patience_s:
                raise HarnessError(
                    f"No worker at {self._address} has the resource {RESOURCE}. Start one with "
                    f"`dask worker {self._address} --host HOST --resources {RESOURCE}=1`."
                )

    def _list_workers(self) -> Iterator[Machine]:
        # Client.scheduler_info lists only five workers in some releases, and the way to ask for all differs.
        ask = functools.partial(self._client.sync, callback_timeout=CONNECT_TIMEOUT_S)
        dask: Any = self._client.scheduler
        listed, keys = ask(dask.identity)["workers"], ask(dask.processing, workers=None)
        # Shuffled, so that clients which start together do not all choose one worker.
        for address, facts in random.sample(list(listed.items()), len(listed)):
            if slots := int(facts["resources"].get(RESOURCE, 0)):
                worker = self.machines.get(address) or Worker(self, address, slots, facts["nthreads"])
                worker.foreign_jobs = sum(key not in self._news for key in keys.get(address, ()))
                yield worker

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except HarnessError:
            raise
        except Exception as error:
            if isinstance(error, CancelledError | OSError) or self._client.status != "running":
                raise HarnessError(f"The connection to the scheduler at {self._address} was lost.") from None
            raise HarnessError(
                f"The cluster at {self._address} could not run a job: {_in_words(error)}. "
                "Check that every machine has the same versions."
            ) from None


def full_address(address: str) -> str:
    parts = _ADDRESS.fullmatch(address.strip())
    if not parts or not 0 < (port := int(parts[3] or 8786)) < 1 << 16:
        raise UsageError(f"'{address}' is not a scheduler's address. Use tcp://HOST:PORT or tls://HOST:PORT.")
    return f"{parts[1] or 'tcp'}://{parts[2]}:{port}"


def _connect(address: str) -> Client:
    # We report each failure ourselves, and compare the versions that matter, so Dask is told to be quiet.
    for logger in ("distributed", "distributed.client"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", category=VersionMismatchWarning)
    try:
        # Probe first: a Client whose start fails with anything but OSError hangs when garbage-collected.
        asyncio.run(_knock(address))
        return Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except Exception as error:
        raise HarnessError(
            f"Cannot reach a Dask scheduler at {address}: {_in_words(error.__cause__ or error)}. "
            "Check that it is running there, and that both ends have the same TLS settings."
        ) from None


async def _knock(address: str) -> None:
    settings = Security().get_connection_args("client")
    await (await open_comm(address, timeout=CONNECT_TIMEOUT_S, **settings)).close()


def _check_releases(client: Client, workers: list[str]) -> None:
    try:
        on_scheduler = client.run_on_scheduler(node.release)
    except Exception as error:
        on_scheduler = error
    _check_release("The scheduler", on_scheduler)
    # Ignore a worker that has just disconnected.
    for address, answer in client.run(node.release, workers=workers, on_error="return").items():
        if not isinstance(answer, OSError):
            _check_release(f"The worker {address}", answer)


def _check_release(machine: str, theirs: Any) -> None:
    if theirs != (ours := node.release()):
        has = f"cannot load kernel-harness ({_in_words(theirs)})" if isinstance(theirs, Exception) else None
        raise HarnessError(
            f"{machine} {has or f'runs {theirs}'}, but this machine runs {ours}. "
            "Install the same versions everywhere."
        )


def _in_words(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".: ")
