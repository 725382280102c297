"""Parsing a server's response into a value or an error. The response is untrusted."""

import contextlib
import json
import math
import ssl
from typing import TypeVar, cast

import httpx2

from harness.core import limits
from harness.core.codec import decode
from harness.core.errors import HarnessError, UsageError
from harness.core.text import printable
from harness.core.wire import Refusal
from harness.run.server.errors import NotFound, Unreachable

T = TypeVar("T")


def read_answer(kind: type[T], address: str, response: httpx2.Response) -> T:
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


def transport_failure(address: str, error: httpx2.RequestError) -> HarnessError:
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
