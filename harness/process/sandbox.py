"""Confining a worker with whatever this kernel offers, and saying what it does not."""

import os
import resource
from collections.abc import Sequence

from harness.process import landlock, linux, namespaces, visible_paths
from harness.process.namespaces import Support
from harness.process.requests import Confinement
from harness.schema import limits
from harness.schema.errors import UsageError

MECHANISMS = ("namespaces", "landlock")


def chosen_mechanisms() -> tuple[str, ...]:
    """KH_SANDBOX narrows the choice, for a host where one mechanism upsets the driver."""
    setting = os.environ.get("KH_SANDBOX")
    if not setting:
        return MECHANISMS
    chosen = () if setting == "none" else tuple(setting.split(","))
    if not set(chosen) <= set(MECHANISMS):
        raise UsageError(f"KH_SANDBOX is '{setting}'. Use namespaces, landlock, both with a comma, or none.")
    return chosen


def usable_namespaces(confinement: Confinement | None, support: Support) -> Support:
    return support if confinement and "namespaces" in confinement.mechanisms else Support.NONE


def confine(
    directory: str, confinement: Confinement, support: Support, status_fd: int, child_fds: Sequence[int]
) -> tuple[str, ...]:
    """Returns the protections that are off."""
    readable = visible_paths.readable(confinement.private, confinement.readable)
    writable = [directory, *confinement.writable]
    devices = visible_paths.devices()
    root = os.path.join(directory, ".root")
    os.mkdir(root)
    namespaces.enter_inner(support, root, readable, writable, devices)
    isolated = support is Support.FULL
    if isolated:
        namespaces.stay_as_init(status_fd, child_fds)
        writable.append("/dev/shm")
    hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    if hard_limit == resource.RLIM_INFINITY or hard_limit > limits.FILE_BYTES:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limits.FILE_BYTES, limits.FILE_BYTES))
    linux.drop_privileges()
    # Version 1 forbids every rename between folders, which the compilers' caches rely on.
    abi = landlock.abi() if "landlock" in confinement.mechanisms else 0
    if abi >= 2:
        # CUDA names its threads through /proc/self, and fails to start if it cannot.
        landlock.restrict([*readable, "/proc"], [*writable, *devices, "/proc/self/task"])
    protections = {
        "files": isolated or abi >= landlock.FILES_ABI,
        "file-modes": isolated,
        "local-sockets": isolated,
        "network": support is not Support.NONE,
        "signals": isolated or abi >= landlock.SIGNALS_ABI,
    }
    return tuple(name for name, on in protections.items() if not on)
