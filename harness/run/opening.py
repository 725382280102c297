"""Choosing a backend from what the user asked for. Each is imported only if it is chosen."""

from pathlib import Path

from harness.core.errors import UnsupportedError
from harness.host.devices import resolve_device
from harness.host.local_judging import require_judging, require_linux
from harness.run.backend import Backend


def open_backend(
    device: str,
    root: Path,
    scheduler: str | None = None,
    *,
    every_gpu: bool = False,
    at_once: int | None = None,
    server: str | None = None,
    token: str | None = None,
) -> Backend:
    """On a cluster, each machine resolves `device` for itself. A server chooses its own."""
    if server is not None:
        from harness.run.server.backend import ServerBackend

        return ServerBackend(server, token)
    if scheduler is None:
        require_judging()
        from harness.run.local import LocalBackend, devices_for

        devices = devices_for(device) if every_gpu else [resolve_device(device)]
        return LocalBackend(devices, root, at_once=at_once)
    require_linux("--scheduler")
    try:
        from harness.run.cluster.backend import ClusterBackend
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"--scheduler needs Dask, and '{error.name}' is not installed. "
            "Install it, at the cluster's version: pip install distributed"
        ) from None
    return ClusterBackend(scheduler, device)
