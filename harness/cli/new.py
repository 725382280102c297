"""The commands that write files to start from: kh new and kh init."""

import os
import shlex
from pathlib import Path

import click

from harness.cli import terminal
from harness.cli.options import json_option, optional_problem_argument, with_place
from harness.cli.place import Place
from harness.formats.catalog import bundled_folder
from harness.host.atomic_file import write_atomically
from harness.starters.entry import STARTERS, default_path, write_entry
from harness.starters.problem import write_problem
from harness.starters.workspace import installed_from, workspace_files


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


@click.command("init")
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option("--name", help="The contest's name.  [default: the folder's]")
@click.option(
    "--harness",
    "harness_url",
    metavar="URL",
    help="Where the workflows get kernel-harness, as git+https://...  [default: where this one came from]",
)
@json_option
def init_command(folder: Path, name: str | None, harness_url: str | None, as_json: bool) -> None:
    """Make a contest workspace. A file that is already there is never replaced."""
    harness_url = harness_url or installed_from()
    written, kept = [], []
    for path, text in workspace_files(name or folder.resolve().name, harness_url).items():
        if os.path.lexists(folder / path):
            kept.append(path)
        else:
            write_atomically(folder / path, text)
            written.append(path)
    if harness_url is None and "pyproject.toml" in written:
        terminal.warn(f"The workflows need the harness's git URL. Put it in {folder / 'pyproject.toml'}.")
    if as_json:
        terminal.print_json({"root": str(folder), "written": written, "kept": kept})
        return
    for verb, paths in (("Wrote", written), ("Kept", kept)):
        for path in paths:
            terminal.say(f"{verb} {folder / path}")
    terminal.say("Set the deadline and the points in competition.toml. README.md has the next steps.")
