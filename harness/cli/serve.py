"""The commands for a server's own machine: kh serve, token, backup and restore."""

from pathlib import Path

import click

from harness.cli import terminal
from harness.cli.options import device_option, json_option, root_option, scheduler_option

_database_option = click.option(
    "--database",
    metavar="URL",
    envvar="KH_DATABASE",
    help="postgresql://USER:PASSWORD@HOST/NAME, or sqlite. Also KH_DATABASE.  [default: the last used]",
)


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes any.")
@click.option(
    "--allow-partial-sandbox", is_flag=True, help="Start even if a protection is missing on this machine."
)
@_database_option
@device_option
@scheduler_option
@root_option
def command(
    host: str,
    port: int,
    allow_partial_sandbox: bool,
    database: str | None,
    device: str,
    scheduler: str | None,
    root: Path,
) -> None:
    """Host the workspace's contest: serve the site and the API, and judge the queue."""
    from harness.service.server import serve

    def announce(address: str) -> None:
        terminal.say(f"Serving {root.resolve()} at {address}")
        terminal.say("`kh token NAME --organiser` gives a password for its /admin/ pages.")

    serve(
        root,
        host=host,
        port=port,
        device=device,
        database=database,
        scheduler=scheduler,
        require_sandbox=not allow_partial_sandbox,
        on_listening=announce,
    )


@click.command("token")
@click.argument("name")
@click.option("--organiser", is_flag=True, help="The account sees everything, and can run any code here.")
@click.option("--trainer", is_flag=True, help="It can only evaluate, also on problems whose code it sends.")
@click.option("--new", is_flag=True, help="Make the account, even if its name looks like a typo for another.")
@click.option("--reset-password", "reset", is_flag=True, help="Remove the password, and end its sessions.")
@_database_option
@root_option
@json_option
def token_command(name: str, database: str | None, root: Path, as_json: bool, **switches: bool) -> None:
    """On the server's machine: make the account NAME if it is new, and print a new token for it."""
    from harness.service.settings import configure

    configure(root, database)
    from harness.service.accounts import token_for

    token = token_for(name, **switches)
    if as_json:
        terminal.print_json({"token": token})
    else:
        click.echo(token)


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@root_option
def backup_command(file: Path, root: Path) -> None:
    """Write a served workspace and its database to FILE, a .tgz. The server may be running."""
    from harness.service.backup import back_up

    back_up(root, file)
    terminal.say(f"Wrote {file}. It holds every source and the server's secrets, so keep it private.")


@click.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("folder", type=click.Path(path_type=Path))
@_database_option
def restore_command(file: Path, folder: Path, database: str | None) -> None:
    """Make a new workspace, FOLDER, from a FILE of kh backup. A PostgreSQL database must be empty."""
    from harness.service.backup import restore

    restore(file, folder, database)
    terminal.say(f"Restored {folder}. Run kh serve there.")
