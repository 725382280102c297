"""Where a command finds its problem and its judge: on this machine, on a cluster or on a server.

A backend is imported only once it is needed, so that the commands that use none start sooner.
"""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli import terminal
from harness.core.errors import UsageError
from harness.core.options import AS_WRITTEN, Variant
from harness.core.problem import Problem
from harness.formats import catalog

if TYPE_CHECKING:
    from harness.run.backend import Backend
    from harness.run.server.backend import ServerBackend


@dataclass
class Place:
    """Whatever it opens is closed when the command ends."""

    root: Path = Path()
    device: str = "auto"
    scheduler: str | None = None
    server: str | None = None

    @functools.cached_property
    def remote(self) -> "ServerBackend | None":
        if self.server is None:
            return None
        self.require_local("--scheduler", self.scheduler)
        if self.device != "auto":
            terminal.warn("--device is ignored: a server chooses its own.")
        from harness.run.server.backend import ServerBackend

        remote = ServerBackend(self.server, on_progress=lambda step: terminal.warn(step.text))
        return click.get_current_context().with_resource(remote)

    def open_backend(self, device: str | None = None, **settings: Any) -> "Backend":
        """`settings` are those of `run.opening.open_backend`, and a server has no use for them."""
        from harness.run.opening import open_backend

        context = click.get_current_context()
        return self.remote or context.with_resource(
            open_backend(device or self.device, self.root, self.scheduler, **settings)
        )

    def find_problem(self, name: str, variant: Variant = AS_WRITTEN) -> Problem:
        return (self.remote or catalog).find_problem(name, self.root, variant)

    def require_local(self, option: str, given: object) -> None:
        """Refuses an option that was given, and that does not work with a server."""
        if self.server and given:
            raise UsageError(f"{option} works on this machine only. Leave it out, or add --server ''.")
