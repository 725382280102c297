"""kh mcp"""

import signal
from pathlib import Path

import click

from harness.cli.options import judging_options, variant_options, with_place
from harness.cli.place import Place
from harness.contest.store.names import checked_name
from harness.core.options import Options, Variant


@click.command("mcp")
@click.option("--author", help="Whose entries `submit` stores.  [default: agent, or the token's team]")
@click.option(
    "--problems",
    "folders",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="More problems to offer, such as a clone of KernelBench. It may be repeated.",
)
@with_place("device", "server", "root")
@judging_options
@variant_options
def command(
    author: str | None, folders: tuple[Path, ...], place: Place, options: Options, variant: Variant
) -> None:
    """Serve the judge to an agent, as MCP tools over stdio. The options apply to every call."""
    from harness.mcp.server import server_for
    from harness.mcp.tools import Tools

    author = None if author is None else checked_name(author, "author")
    backend = place.open_backend()
    tools = Tools(backend, place.root, folders, backend.sandboxed(options), variant, author)
    # Let signals end the process at once: an exception would wait for ever for the SDK's stdin thread.
    # Each judge's supervisor then kills it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    server_for(tools).run()
