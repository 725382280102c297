"""System V shared memory, which belongs to no process and outlives them all."""

import contextlib
from pathlib import Path

from harness.process import linux

_REMOVE = 0


class SharedSegments:
    """Create it before the child starts."""

    def __init__(self, *, own_namespace: bool) -> None:
        self._own_namespace = own_namespace
        self._older = {segment["shmid"] for segment in _listed()}
        self._ours: set[int] = set()

    def bytes_held(self, pids: set[int]) -> int:
        """Outside a namespace, only its creator's id tells a segment from another program's."""
        segments = [segment for segment in _listed() if segment["shmid"] not in self._older]
        ours = [
            it for it in segments if self._own_namespace or it["cpid"] in pids or it["shmid"] in self._ours
        ]
        self._ours = {segment["shmid"] for segment in ours}
        return sum(segment["rss"] + segment["swap"] for segment in ours)

    def remove(self, child_pid: int) -> None:
        self.bytes_held({child_pid})
        for identifier in self._ours:
            with contextlib.suppress(OSError):
                linux.call("shmctl", identifier, _REMOVE, None)


def _listed() -> list[dict[str, int]]:
    try:
        heading, *rows = Path("/proc/sysvipc/shm").read_text().splitlines()
    except FileNotFoundError:
        return []
    return [dict(zip(heading.split(), map(int, row.split()), strict=True)) for row in rows]
