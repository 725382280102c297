"""Timing peers in processes that start as judges do, so that no record counts them as strangers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.running import REPO
from harness.core.errors import HarnessError
from harness.core.problem import Problem
from harness.host.cache import cache_root, cache_settings
from harness.host.devices import Device
from harness.sandbox.channel import ChannelClosed
from harness.sandbox.requests import SpawnRequest
from harness.sandbox.scratch import new_directory
from harness.sandbox.spawner import ForkServer

# Most of it is spent waiting while entries are timed.
_TIMEOUT_S = 600.0


@dataclass(frozen=True)
class PeerTimes:
    name: str
    spans_us: tuple[float, ...] = ()
    """One for each benchmark shape, and 0 for a shape that it does not take."""
    failure: str | None = None
    absence: str | None = None
    """Why it cannot run on this machine, which is no failure."""


class PeerRunner:
    """Safe to call from several threads."""

    def __init__(self, device: Device, folders: Sequence[Path] = ()) -> None:
        """`folders` are searched for the peers' packages."""
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        path = os.pathsep.join(os.path.abspath(it) for it in (str(REPO), *map(str, folders), *inherited))
        self._server = ForkServer(device.settings() | {"PYTHONPATH": path})

    def time_peers(self, problem: Problem) -> list[PeerTimes]:
        """A failure is a row like any other."""
        caches = cache_settings(cache_root() / "peers")
        request = SpawnRequest("benchmarks.peers_process", new_directory(), environment=caches)
        try:
            child = self._server.spawn(request, may_spawn=True)
        except HarnessError as error:
            return [PeerTimes("peers", failure=str(error))]
        found: list[PeerTimes] = []
        try:
            child.channel.send(problem, timeout_s=_TIMEOUT_S)
            while True:
                found.append(child.channel.receive(PeerTimes, timeout_s=_TIMEOUT_S))
        except (ChannelClosed, TimeoutError):
            ending = child.stop(grace_s=10.0)
        if ending.status or ending.cause != "ended":
            found.append(PeerTimes("peers", failure=f"Their process {ending.describe()}.\n{ending.log}"))
        return found

    def close(self) -> None:
        self._server.close()
