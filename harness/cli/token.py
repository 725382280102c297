"""kh token"""

from pathlib import Path

import click

from harness.cli import terminal
from harness.cli.options import json_option, root_option
from harness.cli.serve import database_option, needing_the_extra


@click.command("token")
@click.argument("name")
@click.option("--organiser", is_flag=True, help="The account sees everything, and can run any code here.")
@database_option
@root_option
@json_option
def command(name: str, organiser: bool, database: str | None, root: Path, as_json: bool) -> None:
    """On the server's machine: make the account NAME if it is new, and print a new token for it."""
    with needing_the_extra():
        from harness.service.settings import configure

        configure(root, database)
    from harness.service.accounts import token_for

    token = token_for(name, organiser=organiser)
    if as_json:
        terminal.print_json({"token": token})
    else:
        click.echo(token)
