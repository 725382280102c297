"""Connecting to a Dask scheduler, and finding out at once whether its cluster can judge."""

import asyncio
import json
import logging
import re
import warnings
from collections.abc import Iterator
from typing import Any

from distributed import Client, Security
from distributed.comm.core import connect as open_comm
from distributed.versions import VersionMismatchWarning

from harness.core.codec import decode
from harness.core.errors import HarnessError, UsageError
from harness.run.backend import DeviceDescription
from harness.run.cluster import node

RESOURCE = "GPU"
CONNECT_TIMEOUT_S = 10.0
# Given no host, or inproc://, Dask looks for this machine's address by opening a socket to a public one.
_ADDRESS = re.compile(r"(?:(tcp|tls)://)?(\w[\w.-]*|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?/?", re.ASCII)


def full_address(address: str) -> str:
    parts = _ADDRESS.fullmatch(address.strip())
    if not parts or not 0 < (port := int(parts[3] or 8786)) < 1 << 16:
        raise UsageError(f"'{address}' is not a scheduler's address. Use tcp://HOST:PORT or tls://HOST:PORT.")
    return f"{parts[1] or 'tcp'}://{parts[2]}:{port}"


def connect(address: str) -> Client:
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
            f"Cannot reach a Dask scheduler at {address}: {describe(error.__cause__ or error)}. "
            "Check that it is running there, and that both ends have the same TLS settings."
        ) from None


async def _knock(address: str) -> None:
    settings = Security().get_connection_args("client")
    await (await open_comm(address, timeout=CONNECT_TIMEOUT_S, **settings)).close()


def workers(client: Client) -> Iterator[tuple[str, int, int]]:
    """The address, the slots and the threads of each worker that has the resource."""
    # Client.scheduler_info lists only five workers in some releases, and the way to ask for all differs.
    listed = client.sync(client.scheduler.identity, callback_timeout=CONNECT_TIMEOUT_S)["workers"]  # type: ignore[union-attr]
    for address, worker in listed.items():
        if slots := int(worker["resources"].get(RESOURCE, 0)):
            yield address, slots, worker["nthreads"]


def check_releases(client: Client, workers: list[str]) -> None:
    try:
        on_scheduler = client.run_on_scheduler(node.release)
    except Exception as error:
        on_scheduler = error
    check_release("The scheduler", on_scheduler)
    # Ignore a worker that has just disconnected.
    for address, answer in client.run(node.release, workers=workers, on_error="return").items():
        if not isinstance(answer, OSError):
            check_release(f"The worker {address}", answer)


def describe_devices(client: Client, workers: list[str], device: str) -> Iterator[DeviceDescription]:
    for address, answer in client.run(node.describe, device, workers=workers, on_error="return").items():
        if isinstance(answer, HarnessError):
            raise type(answer)(f"On the worker {address}: {answer}")
        if isinstance(answer, str):
            yield from decode(list[DeviceDescription], json.loads(answer))


def check_release(machine: str, theirs: Any) -> None:
    if theirs != (ours := node.release()):
        has = f"cannot load kernel-harness ({describe(theirs)})" if isinstance(theirs, Exception) else None
        raise HarnessError(
            f"{machine} {has or f'runs {theirs}'}, but this machine runs {ours}. "
            "Install the same versions everywhere."
        )


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".: ")
