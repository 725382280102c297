"""kh login"""

import shlex
import sys

import click

from harness.cli import terminal
from harness.cli.options import json_option
from harness.contest.remote import log_in
from harness.core.codec import encode
from harness.core.errors import UsageError
from harness.core.text import decode_text
from harness.run.server.address import can_be_overheard, server_address
from harness.run.server.tokens import forget_token


@click.command("login")
@click.argument("url")
@click.option("--forget", is_flag=True, help="Delete the token that is kept for this server.")
@json_option
def command(url: str, forget: bool, as_json: bool) -> None:
    """Keep your token for a server. It is asked for, or read from a pipe."""
    address = server_address(url)
    if forget:
        _forget(address, as_json)
        return
    if can_be_overheard(address):
        terminal.warn(f"{address} is not encrypted, so others on the network can read your token.")
    identity, path = log_in(address, _read_token(address))
    if as_json:
        terminal.print_json({"server": address, "kept_in": str(path)} | encode(identity))
        return
    team = f", of {identity.team}" if identity.team != identity.name else ""
    terminal.say(f"Logged in to {identity.competition} as {identity.name}{team}. The token is in {path}")
    terminal.say("A command goes to the server only with --server, or with KH_SERVER set:")
    terminal.say("  ", shlex.join(["kh", "list", "--server", address]))


def _read_token(address: str) -> str:
    """The token is never an argument, which would show in `ps` and in the shell's history."""
    if sys.stdin and sys.stdin.isatty():
        return str(click.prompt(f"Your token for {address}", hide_input=True, err=True))
    text = decode_text(sys.stdin.buffer.readline(4096), errors="replace") if sys.stdin else ""
    if not (token := text.partition("\n")[0].strip()):
        raise UsageError(f"No token came on standard input. Get one from {address} or from its organiser.")
    return token


def _forget(address: str, as_json: bool) -> None:
    forgotten = forget_token(address)
    if as_json:
        terminal.print_json({"server": address, "forgotten": forgotten})
    elif forgotten:
        terminal.say(f"Forgot the token for {address}. It stays valid until it is revoked there.")
    else:
        terminal.say(f"No token is kept for {address}.")
