"""Requests to one server, whose answers are untrusted.

Each request is safe to repeat, so it is sent again until it is answered.
"""

import contextlib
import functools
import json
import math
import ssl
import threading
import time
from collections.abc import Mapping
from typing import Any, TypeVar, cast

import httpx2
import tenacity

from harness.core import limits
from harness.core.codec import decode, to_json
from harness.core.errors import HarnessError, NotFound, Unreachable, UsageError
from harness.core.tasks import OnProgress, Progress
from harness.core.text import printable
from harness.core.wire import PREFIX, Refusal
from harness.run.server.tokens import checked_token, server_address, token_for

T = TypeVar("T")
PATIENCE_S = 60.0
"""How long to retry a server that was answering: enough for a restart, or a laptop's change of network."""
SHORT_PATIENCE_S = 2.0
"""How long to retry otherwise: the address is probably wrong, or we have already waited once."""
_CONNECT_S, _ANSWER_S = 5.0, 15.0
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 3.0
_PAUSE_WORTH_A_WARNING_S = 1.0


class Connection:
    """Any number of threads may share one."""

    def __init__(self, address: str, token: str | None, on_progress: OnProgress) -> None:
        """`on_progress` is warned of long waits, unless a request passes its own callback."""
        self.address = server_address(address)
        self.token = checked_token(token) if (token := token or token_for(self.address)) else None
        self._on_progress, self._answering = on_progress, False
        self._closed = threading.Event()
        self._client = _http_client(self.address, self.token)

    def ask(
        self,
        kind: type[T],
        route: str,
        *,
        query: Mapping[str, Any] | None = None,
        post: object = None,
        held_s: float = 0.0,
        brief: bool = False,
        on_progress: OnProgress | None = None,
    ) -> T:
        """GET the route, or POST `post` to it. `held_s` is how long the server may hold its answer back."""
        answer_s = SHORT_PATIENCE_S if brief else _ANSWER_S + held_s
        request = self._client.build_request(
            "GET" if post is None else "POST",
            route,
            params={name: value for name, value in (query or {}).items() if value is not None},
            content=None if post is None else to_json(post),
            headers={} if post is None else {"Content-Type": "application/json"},
            timeout=httpx2.Timeout(answer_s, connect=min(answer_s, _CONNECT_S)),
        )
        patience_s = PATIENCE_S if self._answering and not brief else SHORT_PATIENCE_S
        try:
            retrying = self._retrying(patience_s, on_progress or self._on_progress)
            return retrying(lambda: self._exchange(kind, request))
        except Unreachable as trouble:
            # A server that sends Retry-After is still running.
            self._answering = bool(trouble.retry_after_s)
            raise

    def _retrying(self, patience_s: float, on_progress: OnProgress) -> tenacity.Retrying:
        # The jitter keeps many clients from retrying at the same moment.
        back_off = tenacity.wait_random_exponential(_FIRST_PAUSE_S, _LONGEST_PAUSE_S, min=_FIRST_PAUSE_S)
        # Count from the first failure, since a long poll may have been open for a while before it failed.
        first_failure = functools.cache(time.monotonic)
        warn_once = functools.cache(lambda text: on_progress(Progress(text, kind="warning")))

        def warn(state: Any) -> None:
            if state.upcoming_sleep >= _PAUSE_WORTH_A_WARNING_S:
                warn_once(f"{state.outcome.exception()} Trying again.")

        def wait_s(state: Any) -> Any:
            return max(state.outcome.exception().retry_after_s, back_off(state))

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unreachable),
            wait=wait_s,
            stop=lambda state: first_failure() + patience_s < time.monotonic() + state.upcoming_sleep,
            sleep=self._closed.wait,  # type: ignore[arg-type]
            before_sleep=warn,
            reraise=True,
        )

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _exchange(self, kind: type[T], request: httpx2.Request) -> T:
        try:
            with contextlib.closing(self._client.send(request, stream=True)) as response:
                self._answering = self._answering or response.status_code < 500
                return _read_answer(kind, self.address, response)
        except (httpx2.RequestError, RuntimeError) as error:
            if self._closed.is_set():
                raise HarnessError(f"The connection to {self.address} has been closed.") from None
            if isinstance(error, RuntimeError):
                raise
            raise _transport_failure(self.address, error) from None


def _http_client(address: str, token: str | None) -> httpx2.Client:
    try:
        return httpx2.Client(
            base_url=address + PREFIX,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            follow_redirects=False,
            # Over plain HTTP, a proxy set in the environment could read the token.
            trust_env=address.startswith("https:"),
            # Every thread that waits for a job holds a connection.
            limits=httpx2.Limits(max_connections=None),
        )
    except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
        raise UsageError(f"SSL_CERT_FILE, HTTPS_PROXY or ALL_PROXY cannot be used: {error}") from None


def _read_answer(kind: type[T], address: str, response: httpx2.Response) -> T:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > limits.MESSAGE_BYTES:
            raise HarnessError(f"{address} answered with more than {limits.MESSAGE_BYTES >> 20} MiB.")
    if response.status_code >= 300:
        raise _refusal(address, response.status_code, response.headers, body)
    try:
        return cast(T, bytes(body)) if kind is bytes else _decoded(kind, body)
    except (ValueError, RecursionError) as error:
        raise HarnessError(
            f"The answer from {address} is not one that `kh serve` gives ({error!s:.200}). "
            "Check the address, or upgrade kernel-harness."
        ) from None


def _decoded(kind: type[T], body: bytearray) -> T:
    return decode(kind, json.loads(body, parse_float=_finite, parse_constant=_finite))


def _refusal(address: str, status: int, headers: httpx2.Headers, body: bytearray) -> HarnessError:
    reason = None
    with contextlib.suppress(ValueError, RecursionError):
        reason = printable(_decoded(Refusal, body).error, limits.TEXT_CHARS)
    bare = f"{address} answered {status} {httpx2.codes.get_reason_phrase(status)}".strip()
    if status >= 500 or status in (408, 429):
        wait = headers.get("Retry-After", "")
        return Unreachable(reason or f"{bare}.", float(wait) if wait.isdecimal() else 0.0)
    if status < 400:
        target = printable(headers.get("Location", ""), 200)
        return UsageError(f"{bare}, to '{target}'. A token is never sent on: give the right address.")
    if status == 401:
        return UsageError(f"{reason or bare + '.'} Run `kh login {address}`, or set KH_TOKEN.")
    if reason:
        return NotFound(reason) if status == 404 else UsageError(reason)
    if status == 413:
        return UsageError(f"The request is too large for {address}.")
    return UsageError(f"{bare}. Check that this is the address of a `kh serve`.")


def _transport_failure(address: str, error: httpx2.RequestError) -> HarnessError:
    message = f"Cannot reach {address}: {printable(str(error), 300).rstrip('.') or type(error).__name__}."
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if cause:
        return HarnessError(f"{message} If its certificate is a private one, set SSL_CERT_FILE.")
    return Unreachable(message)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a number")
    return number
