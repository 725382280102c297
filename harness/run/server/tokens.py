"""Which token goes to which server. `kh login` keeps each in a file that only the user can read."""

import contextlib
import hashlib
import ipaddress
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx2

from harness.core.codec import from_json, to_json
from harness.core.errors import UsageError
from harness.host.atomic_file import write_atomically


def server_address(text: str) -> str:
    """The scheme, host, port and any proxy's path, in one spelling, so that the saved token is found."""
    try:
        # Parsed twice, since a default port is dropped only once the scheme is in lower case.
        url = httpx2.URL(str(httpx2.URL(text.strip())))
        valid = url.scheme in ("http", "https") and url.host and 0 < (url.port or 80) < 1 << 16
    except (httpx2.InvalidURL, UnicodeError):
        valid = False
    if not valid:
        raise UsageError(f"'{text}' is not a server's address. Give one such as https://contest.example.")
    if url.userinfo or url.query or url.fragment:
        # The message does not quote the address, which may hold a password.
        raise UsageError("A server's address has no '@', '?' or '#' part. `kh login URL` takes the token.")
    return f"{url.scheme}://{url.netloc.decode()}{url.raw_path.decode().rstrip('/?')}"


def can_be_overheard(address: str) -> bool:
    """Whether a request crosses a network unencrypted."""
    url = httpx2.URL(address)
    try:
        on_this_machine = ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        on_this_machine = url.host == "localhost"
    return url.scheme == "http" and not on_this_machine


@dataclass(frozen=True)
class _Login:
    schema: Literal[1]
    server: str
    token: str


def token_for(address: str) -> str | None:
    """KH_TOKEN, unless KH_SERVER names a different server. Otherwise the token saved by `kh login`."""
    if token := os.environ.get("KH_TOKEN"):
        with contextlib.suppress(UsageError):
            if server_address(os.environ.get("KH_SERVER") or address) == address:
                return token
    path = _file_for(address)
    try:
        return from_json(_Login, path.read_bytes()).token
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        raise UsageError(f"Cannot read the token in {path}. Run `kh login {address}` again.") from None


def checked_token(token: str) -> str:
    if not re.fullmatch(r"[!-~]{1,1000}", token := token.strip()):
        raise UsageError("That is not a token: a token is one word of ASCII.")
    return token


def keep_token(address: str, token: str) -> Path:
    path = _file_for(address)
    write_atomically(path, to_json(_Login(1, address, token)), private=True)
    return path


def forget_token(address: str) -> bool:
    """Delete the saved token. Returns False if there was none."""
    try:
        _file_for(address).unlink()
    except FileNotFoundError:
        return False
    return True


def _file_for(address: str) -> Path:
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "kernel-harness"
    return settings / "logins" / f"{hashlib.sha256(address.encode()).hexdigest()[:32]}.json"
