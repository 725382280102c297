"""kh debug"""

import ast
import contextlib
import dataclasses
import os
import re
import secrets
import tempfile
from pathlib import Path
from typing import Any

import click

from harness.cli import terminal
from harness.cli.options import file_argument, problem_argument, variant_options, with_options, with_place
from harness.cli.place import Place
from harness.cli.result_view import show_findings, show_verdict
from harness.core.debugging import DRAW_NAMES, CallChoice
from harness.core.options import Options, Variant
from harness.core.tasks import Evaluate
from harness.formats.catalog import read_entry
from harness.host.cache import cache_settings, shared_cache
from harness.host.devices import resolve_device
from harness.host.entry_caches import CacheInUse
from harness.sandbox.child_environment import child_environment

_LONGEST_TIMEOUT_S = 1e6


def _sizes(context: click.Context, parameter: click.Parameter, given: str | None) -> dict[str, Any]:
    sizes = {}
    # A comma inside a value, as in dims=[2,3], does not start a new size.
    for pair in re.split(r",\s*(?=\w+=)", given) if given is not None else ():
        if not (parts := re.fullmatch(r"(\w+)=(.+)", pair)):
            raise click.BadParameter(f"'{pair}' is not of the form NAME=VALUE.")
        try:
            sizes[parts[1]] = ast.literal_eval({"true": "True", "false": "False"}.get(parts[2], parts[2]))
        except (ValueError, SyntaxError):
            sizes[parts[1]] = parts[2]
    return sizes


@click.command("debug")
@problem_argument
@file_argument
@click.option(
    "--case", type=click.IntRange(1), default=1, help="Tests count first, then benchmarks.  [default: 1]"
)
@click.option("--shape", "sizes", metavar="K=V,...", callback=_sizes, help="Change these sizes of the case.")
@click.option("--call", type=click.IntRange(1), default=1, help="Take the inputs of this call of the case.")
@click.option(
    "--draw", type=click.Choice(list(DRAW_NAMES)), help="Take one of the other draws of the inputs."
)
@click.option("--backward", is_flag=True, help="Also run the backward pass, and compare the gradients.")
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the inputs, the output and the expected values, for torch.load.",
)
@with_options(Options, "seed", "strict_configs", "plain_build")
@with_place("device", "root")
@variant_options
def command(
    problem_name: str,
    file: str,
    sizes: dict[str, Any],
    save: Path | None,
    options: Options,
    place: Place,
    variant: Variant,
    **choice: Any,
) -> int:
    """Call an entry once in this process, so that breakpoints and debuggers work, and check the answer.

    The entry runs UNCONFINED, with your files and your network. Use it only on code that you trust.
    """
    seed = secrets.randbits(63) if options.seed is None else options.seed
    options = dataclasses.replace(options, seed=seed, timeout_s=_LONGEST_TIMEOUT_S)
    task = Evaluate(place.find_problem(problem_name, variant), read_entry(file), options)
    if task.entry.defect:
        raise click.BadParameter(task.entry.defect, param_hint="FILE")
    settings = resolve_device(place.device).settings() | {"KH_SHARED_CACHE": str(shared_cache())}
    cache, save = CacheInUse(task.cache_key), save and save.absolute()
    click.get_current_context().call_on_close(cache.release)
    os.environ.update(child_environment(settings | cache_settings(cache.folder)))
    terminal.warn(f"{file} runs unconfined: no sandbox, no rules and no time limit. The seed is {seed}.")
    # torch and Triton read the environment as they load, so they are imported only now.
    from harness.debugging import debug

    with tempfile.TemporaryDirectory(prefix="kh-debug-") as folder, contextlib.chdir(folder):
        report = debug(task, CallChoice(**choice), sizes, save)
    show_verdict(report, report.exit_status)
    show_findings(report.findings)
    if choice["call"] > 1 and not report.exit_status:
        terminal.say(
            "  No call came before this one. If `kh eval` fails, look for what one call leaves to the next."
        )
    return report.exit_status
