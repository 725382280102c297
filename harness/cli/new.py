"""kh new"""

import shlex
from pathlib import Path

import click

from harness.cli import terminal
from harness.cli.options import optional_problem_argument, with_place
from harness.cli.place import Place
from harness.formats.catalog import bundled_folder
from harness.starters.entry import STARTERS, default_path, write_entry
from harness.starters.problem import write_problem


@click.command("new")
@optional_problem_argument
@click.option("--lang", "language", type=click.Choice(STARTERS), help="The entry's language.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The entry's file.  [default: PROBLEM_LANG.py, or PROBLEM.cu]",
)
@click.option("--problem", "new_name", metavar="NAME", help="Start a problem instead, in problems/NAME.")
@with_place("server", "root")
def command(
    problem_name: str | None, language: str | None, out: Path | None, new_name: str | None, place: Place
) -> None:
    """Write a starter entry for a problem, or a new problem. Nothing is ever overwritten."""
    if new_name is not None:
        if problem_name or language or out:
            raise click.UsageError("--problem starts a problem, and takes no PROBLEM, --lang or --out.")
        _new_problem(new_name, place.root)
    elif problem_name is None:
        raise click.UsageError("Name a problem and --lang to start an entry, or use --problem NAME.")
    elif language is None:
        raise click.UsageError(f"Choose a language: --lang {'|'.join(STARTERS)}.")
    else:
        _new_entry(problem_name, language, out, place)


def _new_entry(problem_name: str, language: str, out: Path | None, place: Place) -> None:
    problem = place.find_problem(problem_name)
    path = out or default_path(problem, language)
    write_entry(problem, language, path)
    terminal.say(f"Wrote {path}. Fill it in, then check it:")
    server = ["--server", place.server] if place.server else []
    _suggest(place.root, "eval", problem_name, str(path), "--mode", "test", *server)


def _new_problem(name: str, root: Path) -> None:
    hides_another = (bundled_folder() / name).is_dir()
    terminal.say(f"Wrote {write_problem(name, root)}. Edit it, then prove it:")
    _suggest(root, "verify", name)
    if hides_another:
        terminal.warn(f"In this workspace it hides the bundled problem {name}.")


def _suggest(root: Path, *words: str) -> None:
    workspace = [] if root == Path() else ["--root", str(root)]
    terminal.say("  ", shlex.join(["kh", *words, *workspace]))
