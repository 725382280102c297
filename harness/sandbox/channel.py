"""Typed, bounded messages over a Unix socket."""

import json
import select
import socket
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from harness.core import limits
from harness.core.codec import DecodeError, decode, to_json

T = TypeVar("T")
_HEADER = struct.Struct("<IQ")


class ChannelClosed(Exception):
    pass


@dataclass(frozen=True)
class Parcel(Generic[T]):
    message: T
    blob: bytes = b""
    fds: Sequence[int] = ()


def parse_message(raw: bytes, kinds: Sequence[type[T]]) -> T:
    try:
        envelope = json.loads(raw)
    except (ValueError, RecursionError):
        raise DecodeError("not JSON") from None
    for kind in kinds:
        if isinstance(envelope, dict) and envelope.get("type") == kind.__name__:
            return decode(kind, envelope.get("body"))
    raise DecodeError(f"expected a message of type {' or '.join(kind.__name__ for kind in kinds)}")


class Channel:
    """Sending and receiving raise ChannelClosed if the peer is gone, and TimeoutError after `timeout_s`."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    def fileno(self) -> int:
        return self._socket.fileno()

    def is_readable_within(self, seconds: float) -> bool:
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return bool(poller.poll(1e3 * seconds))

    def close(self) -> None:
        self._socket.close()

    def send(
        self, message: Any, blob: bytes = b"", fds: Sequence[int] = (), timeout_s: float | None = None
    ) -> None:
        body = to_json({"type": type(message).__name__, "body": message}).encode()
        header = _HEADER.pack(len(body), len(blob))
        self._socket.settimeout(timeout_s)
        try:
            if fds:
                socket.send_fds(self._socket, [header], fds)
                header = b""
            self._socket.sendall(header + body + blob)
        except ConnectionError:
            raise ChannelClosed from None

    def receive(self, *kinds: type[Any], timeout_s: float | None = None) -> Any:
        """Safe with an untrusted peer: it accepts no blob or descriptors, and raises DecodeError on junk."""
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        body_bytes, blob_bytes = _HEADER.unpack(self._read(_HEADER.size, deadline))
        if blob_bytes or body_bytes > limits.MESSAGE_BYTES:
            raise DecodeError(f"not a message, or one above the limit of {limits.MESSAGE_BYTES >> 20} MiB")
        return parse_message(self._read(body_bytes, deadline), kinds)

    def receive_parcel(self, *kinds: type[Any]) -> Parcel[Any]:
        """Accepts a blob and descriptors, and sets no limit on size, so the peer must be trusted."""
        self._socket.settimeout(None)
        try:
            start, fds, _, _ = socket.recv_fds(self._socket, _HEADER.size, 4)
        except ConnectionError:
            raise ChannelClosed from None
        body_bytes, blob_bytes = _HEADER.unpack(start + self._read(_HEADER.size - len(start), None))
        message = parse_message(self._read(body_bytes, None), kinds)
        return Parcel(message, self._read(blob_bytes, None), fds)

    def _read(self, count: int, deadline: float | None) -> bytes:
        received = bytearray()
        while len(received) < count:
            # One deadline for the whole message, so that a trickle of bytes cannot extend it.
            remaining_s = None if deadline is None else deadline - time.monotonic()
            if remaining_s is not None and remaining_s <= 0:
                raise TimeoutError
            self._socket.settimeout(remaining_s)
            try:
                chunk = self._socket.recv(min(count - len(received), 1 << 20))
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise ChannelClosed
            received += chunk
        return bytes(received)
