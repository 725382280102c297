"""`kh serve`: one process that answers requests, and hands jobs to the judges."""

import contextlib
import gc
import logging
import math
import resource
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
from django.core.wsgi import get_wsgi_application
from django.urls import reverse
from waitress.channel import HTTPChannel
from waitress.server import create_server

from harness.contest.store.contest import read_contest
from harness.core.errors import HarnessError, UnsupportedError, UsageError
from harness.host.devices import resolve_device
from harness.host.requirements import check_sandbox
from harness.service import settings
from harness.service.queue.activity import MOST_WAITS

_CONNECTIONS, _OPEN_FILES = 2000, 8192
_THREADS = MOST_WAITS + 64
_log = logging.getLogger(__name__)


def serve(
    root: Path,
    *,
    host: str,
    port: int,
    device: str,
    database: str | None,
    scheduler: str | None,
    require_sandbox: bool,
    on_listening: Callable[[str], None],
) -> None:
    """Returns when it is interrupted. `on_listening` is given the server's address."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(settings.private_folder(root) / "server.lock", timeout=0))
        except filelock.Timeout:
            raise UsageError(f"Another kh serve is running in {root.resolve()}. Stop it first.") from None
        read_contest(root)
        # A cluster's machines are tested by the first job that each is given.
        if require_sandbox and scheduler is None:
            _require_sandbox(device)
        _make_room()
        settings.configure(root, database, host)
        # These modules use Django models, which can be imported only after `configure`.
        from harness.service.contest import boards, contest, on_change
        from harness.service.pages.rendering import TEMPLATES, draw_ahead
        from harness.service.queue.machines import Machines
        from harness.service.queue.running import RunningQueue

        boards().watch(on_change, draw_ahead)
        stack.callback(boards().close)
        # After a restart everybody comes back at once, so all that a first request would load is loaded now.
        application = get_wsgi_application()
        reverse("home")
        for name in TEMPLATES.list_templates():
            TEMPLATES.get_template(name)
        machines = Machines(device, root, scheduler, require_sandbox=require_sandbox)
        stack.callback(machines.close)
        # Freeze what is loaded so far: scanning it in each full collection would stall requests for 0.1 s.
        gc.collect()
        gc.freeze()
        is_proxied = contest().hosting.url is not None
        listener = _listen(application, host, port, is_proxied=is_proxied)
        if host not in settings.LOOPBACK_NAMES and not is_proxied:
            _log.warning(
                "Passwords and tokens will cross the network in the clear. Put a TLS proxy in front."
            )
        stack.callback(listener.close)
        queue = RunningQueue(machines)
        queue.start()
        stack.callback(queue.close)
        answering = threading.Thread(target=listener.run, daemon=True)
        answering.start()
        address = (
            f"[{listener.effective_host}]" if ":" in listener.effective_host else listener.effective_host
        )
        on_listening(f"http://{address}:{listener.effective_port}")
        queue.await_first_machine()
        answering.join()


def _require_sandbox(device: str) -> None:
    for conflict in check_sandbox(resolve_device(device))[1]:
        raise UnsupportedError(
            f"{conflict.message} Entries come from strangers, so the server does not start. "
            f"Remedy: {conflict.remedy}. If you trust every entrant, pass --allow-partial-sandbox."
        )


def _make_room() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    # After each query, a request waits this long to get the GIL back from a thread that is ranking.
    sys.setswitchinterval(0.0005)


class _Connection(HTTPChannel):
    """Browsers keep connections open, so past the limit each new one replaces the one idle for longest."""

    server: Any
    _warned_at = -math.inf

    def add_channel(self, map: Any = None) -> None:
        others = self.server.active_channels.values()
        if len(others) >= _CONNECTIONS and (idle := [it for it in others if not it.requests]):
            min(idle, key=lambda it: it.last_activity).handle_close()
            if time.monotonic() - _Connection._warned_at > 60:
                _Connection._warned_at = time.monotonic()
                _log.warning("%d connections are open, so the idle ones are being closed.", _CONNECTIONS)
        super().add_channel(map)


def _listen(application: Any, host: str, port: int, *, is_proxied: bool) -> Any:
    """Waitress reads a whole request before it takes a thread, so a slow client holds none."""
    forwarded = {"trusted_proxy_headers": {"x-forwarded-for", "x-forwarded-proto"}}
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        raise HarnessError(f"Cannot listen on {host}, port {port}: {error}.") from None
    proxy = {"trusted_proxy": "::1" if family == socket.AF_INET6 else "127.0.0.1", **forwarded}
    listener: Any = create_server(
        application,
        sockets=[bound],
        threads=_THREADS,
        # This is reached only if no connection is idle.
        connection_limit=_CONNECTIONS + 100,
        asyncore_use_poll=True,
        max_request_body_size=settings.REQUEST_BYTES,
        ident="kh",
        **(proxy if is_proxied else {}),  # type: ignore[arg-type]
    )
    listener.channel_class = _Connection
    return listener
