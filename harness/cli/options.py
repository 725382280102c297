"""Arguments and options that several commands share."""

import functools
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from msgspec import inspect

from harness.cli.place import Place
from harness.core.options import OPTIONS, STRICTER_RULES, Option, Options, Variant
from harness.core.settings import type_info
from harness.formats.catalog import problem_paths

Command = Callable[..., int | None]
Decorator = Callable[[Command], Command]


def _finite(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and math.isnan(value):
        raise click.BadParameter("it must be a number.")
    return value


def positive_number(*names: str, **attributes: Any) -> Decorator:
    return click.option(*names, type=click.FloatRange(0, 1e6, min_open=True), callback=_finite, **attributes)


def _problem_names(context: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    root = Path(context.params.get("root") or ".")
    # The shell pastes each name into the command line unquoted, so offer only names that are safe there.
    names = (name for name in problem_paths(root) if re.fullmatch(r"[-.\w]+", name))
    return [name for name in names if name.startswith(incomplete)]


problem_argument = click.argument("problem_name", metavar="PROBLEM", shell_complete=_problem_names)
optional_problem_argument = click.argument(
    "problem_name", metavar="[PROBLEM]", required=False, shell_complete=_problem_names
)
file_argument = click.argument("file", type=click.Path(readable=False))
root_option = click.option(
    "--root",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="The workspace, which holds problems/, submissions/ and leaderboard/.  [default: here]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON alone on stdout.")
device_option = click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Judge on the Dask cluster at tcp://HOST:PORT or tls://HOST:PORT."
)
_server_option = click.option(
    "--server",
    metavar="URL",
    envvar="KH_SERVER",
    is_eager=True,
    callback=lambda context, parameter, value: value or None,
    help="Use this `kh serve`, with KH_TOKEN or the token of `kh login`.  [default: KH_SERVER]",
)


def _click_option(option: Option) -> Decorator:
    spelling, settings = option.flag, dict[str, Any](default=option.default, metavar=option.metavar)
    match type_info(option.kind):
        case inspect.BoolType():
            spelling += "" if option.default is False else f"/{option.negative_flag}"
            settings |= {"is_flag": True, "show_default": option.default}
        case inspect.LiteralType(values):
            settings |= {"type": click.Choice(values), "show_default": True}
        case inspect.FloatType(gt=above, ge=least, le=most):
            numbers = click.FloatRange(least if above is None else above, most, min_open=above is not None)
            settings |= {"type": numbers, "callback": _finite}
        case inspect.IntType():
            settings |= {"type": int}
    return click.option(spelling, option.name, help=option.help, **settings)


def _gathered(kind: type[Any], flags: dict[str, Decorator]) -> Decorator:
    """Adds the flags, and passes the command one object made of them: `options`, `variant` or `place`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_object(**arguments: Any) -> int | None:
            chosen = kind(**{name: arguments.pop(name) for name in flags})
            return command(**{kind.__name__.lower(): chosen}, **arguments)

        decorated: Command = with_object
        for add_flag in reversed(flags.values()):
            decorated = add_flag(decorated)
        return decorated

    return decorate


def with_options(kind: type[Options | Variant], *only: str, without: tuple[str, ...] = ()) -> Decorator:
    names = (name for name in only or vars(kind()) if name not in without)
    return _gathered(kind, {name: _click_option(OPTIONS[name]) for name in names})


def with_place(*names: str) -> Decorator:
    flags = {
        "root": root_option,
        "device": device_option,
        "scheduler": scheduler_option,
        "server": _server_option,
    }
    return _gathered(Place, {name: flags[name] for name in names})


# For the commands that choose the mode themselves. --counters is a kind of profile mode.
judging_options = with_options(Options, without=("mode", "counters"))
gate_options = with_options(Options, "timeout_s", "require_sandbox", *STRICTER_RULES, "plain_build")
variant_options = with_options(Variant)
