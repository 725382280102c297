"""Evaluations on a Dask cluster. Each job carries its files, and its result comes back to the caller."""

import contextlib
import json
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Self

from distributed import KilledWorker

from harness.backends.cluster import client, node
from harness.backends.cluster.client import RESOURCE
from harness.backends.failure import failure_result
from harness.backends.judge_pool import OnProgress
from harness.schema.codec import decode, encode
from harness.schema.entry import Entry
from harness.schema.errors import HarnessError
from harness.schema.options import Options
from harness.schema.problem import Problem
from harness.schema.result import Result
from harness.schema.tasks import Progress

FIRST_WORKER_WAIT_S = 5.0
REPLACEMENT_WAIT_S = 120.0
_POLL_S = 1.0
_FETCH_TIMEOUT_S = 60.0


class Cluster:
    """Safe to call from several threads."""

    def __init__(self, scheduler: str, device: str) -> None:
        self._address, self._device = client.full_address(scheduler), device
        self._client = client.connect(self._address)
        self._lock = threading.Lock()
        self._slots: dict[str, int] = {}
        self._counted_at = self._staffed_at = time.monotonic() - _POLL_S
        try:
            with self._explaining_errors():
                while not self._count_slots(FIRST_WORKER_WAIT_S):
                    time.sleep(_POLL_S / 4)
                client.check_machines(self._client, list(self._slots), device)
        except BaseException:
            self.close()
            raise

    def capacity(self) -> int:
        """As last counted. One job waits behind each that runs, so no worker waits for the network."""
        return max(1, 2 * sum(self._slots.values()))

    def evaluate(
        self,
        problem: Problem,
        submission: Entry,
        options: Options,
        on_progress: OnProgress | None = None,
    ) -> Result:
        if on_progress:
            on_progress(Progress(f"sent to {self._address}"))
        with self._explaining_errors():
            try:
                release, result = self._run(node.Order(problem, submission, options))
            except KilledWorker:
                lost = HarnessError("Each worker that was given this job died before it had finished.")
                return failure_result(lost, problem, submission, options)
            # A worker may have joined since the others were checked.
            client.check_release("A worker", release)
            assert result is not None
            return decode(Result, json.loads(result))

    def close(self) -> None:
        """The scheduler drops the jobs that have not started."""
        with contextlib.suppress(OSError):
            self._client.close(timeout=2.0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _run(self, order: node.Order) -> tuple[str, str | None]:
        future = self._client.submit(
            node.judge,
            node.release(),
            self._device,
            json.dumps(encode(order)),
            # By default the key is a hash of the arguments, and equal jobs would share one evaluation.
            key=f"judge-{uuid.uuid4().hex}",
            resources={RESOURCE: 1},
        )
        while True:
            self._count_slots(REPLACEMENT_WAIT_S)
            with contextlib.suppress(TimeoutError):
                future.exception(timeout=_POLL_S)
            if future.done():
                # If its worker dies now, the job runs again, and the wait starts over.
                try:
                    return future.result(timeout=_FETCH_TIMEOUT_S)
                except TimeoutError:
                    if future.status == "error":
                        raise

    def _count_slots(self, patience_s: float) -> int:
        with self._lock:
            if time.monotonic() - self._counted_at >= _POLL_S:
                # A busy scheduler may be slow to answer. A lost one cancels the jobs.
                with contextlib.suppress(TimeoutError):
                    self._slots = client.slots_by_worker(self._client)
                self._counted_at = time.monotonic()
            if self._slots:
                self._staffed_at = self._counted_at
            elif self._counted_at - self._staffed_at > patience_s:
                raise HarnessError(
                    f"No worker at {self._address} has the resource {RESOURCE}. Start one with "
                    f"`dask worker {self._address} --host HOST --resources {RESOURCE}=1`."
                )
            return sum(self._slots.values())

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
                f"The cluster at {self._address} could not run a job: {client.describe(error)}. "
                "Check that every machine has the same versions."
            ) from None
