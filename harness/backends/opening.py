"""Choosing a backend from what the user asked for."""

from pathlib import Path

from harness.backends.backend import Backend
from harness.backends.local import LocalBackend, devices_for
from harness.host.devices import resolve_device
from harness.schema.errors import UnsupportedError


def open_backend(
    device: str, root: Path, scheduler: str | None = None, *, every_gpu: bool = False
) -> Backend:
    """On a cluster, each machine resolves `device` for itself."""
    if scheduler is None:
        return LocalBackend(devices_for(device) if every_gpu else [resolve_device(device)], root)
    try:
        from harness.backends.cluster.backend import ClusterBackend
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"--scheduler needs Dask, and '{error.name}' is not installed. "
            "Install it, at the cluster's version: pip install distributed"
        ) from None
    return ClusterBackend(scheduler, device)
