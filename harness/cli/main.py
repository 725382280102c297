"""The `kh` command: it finds the subcommand, and turns errors into one message and an exit status."""

import atexit
import contextlib
import gc
import pkgutil
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from harness.cli.streams import guard_streams
from harness.core.errors import HarnessError, UnsupportedError, UsageError
from harness.host.local_judging import is_linux, require_linux

# Where each command is in harness.cli. Its module is imported only when it is needed.
COMMANDS = {
    "list": "listing:command",
    "show": "show:command",
    "gpu": "gpu:command",
    "new": "new:command",
    "lint": "lint:command",
    "compile": "compile:command",
    "eval": "evaluate:command",
    "debug": "debug:command",
    "tune": "tune:command",
    "submit": "submit:command",
    "leaderboard": "leaderboard:command",
    "rejudge": "rejudge:command",
    "verify": "verify:command",
    "gate": "gate:command",
    "export": "export:command",
    "batch": "batch:command",
    "report": "report:command",
    "init": "new:init_command",
    "serve": "serve:command",
    "token": "serve:token_command",
    "backup": "serve:backup_command",
    "restore": "serve:restore_command",
    "login": "login:command",
    "mcp": "mcp:command",
    "completion": "main:completion",
}
# These commands import Linux-only modules. The rest work on any system, using a server to judge.
_NEED_LINUX = {
    *("debug", "tune", "rejudge", "verify", "gate", "export", "batch"),
    *("serve", "token", "backup", "restore"),
}
_EXTRAS = {"mcp": "mcp", "serve": "serve", "token": "serve", "backup": "serve", "restore": "serve"}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if cmd_name in _NEED_LINUX and not is_linux():
            return _needing_linux(cmd_name)
        command: click.Command = pkgutil.resolve_name(f"harness.cli.{COMMANDS[cmd_name]}")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ModuleNotFoundError as error:
            if (name := ctx.invoked_subcommand) not in _EXTRAS:
                raise
            raise UnsupportedError(
                f"kh {name} needs '{error.name}', which is not installed: "
                f"pip install 'kernel-harness[{_EXTRAS[name]}]'"
            ) from None


def _needing_linux(name: str) -> click.Command:
    return click.Command(
        name,
        callback=lambda: require_linux(f"kh {name}"),
        help="Needs Linux.",
        context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
    )


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="kernel-harness")
def kh() -> None:
    """Judge GPU kernels, and keep a leaderboard.

    Exit status: 0 accepted, 1 the entry's fault, 2 wrong usage, 3 not the entry's fault.
    """


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and problem names.

    \b
    bash, in ~/.bashrc:    eval "$(kh completion bash)"
    zsh, in ~/.zshrc:      eval "$(kh completion zsh)"
    fish, in config.fish:  kh completion fish | source
    """
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "kh", "_KH_COMPLETE", f"{shell}_source")


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    guard_streams()
    # Python's last garbage collection would otherwise take a tenth of a short command's time.
    atexit.register(gc.freeze)
    try:
        # A command returns its exit status.
        sys.exit(kh.main(arguments, prog_name="kh", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f" See `{context.command_path} --help`." if context else ""
        _fail(error.format_message() + hint, 2, arguments)
    except HarnessError as error:
        _fail(str(error), 2 if isinstance(error, UsageError) else 3, arguments)
    except (click.Abort, KeyboardInterrupt):
        _fail("Interrupted.", 128 + signal.SIGINT, arguments)
    except OSError as error:
        # A traceback would give status 1, which blames the entry for the machine's trouble.
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.", 3, arguments)


def _fail(message: str, status: int, arguments: list[str]) -> NoReturn:
    from harness.cli import terminal

    terminal.complain(message)
    if "--json" in arguments:
        with contextlib.suppress(HarnessError):
            terminal.print_json({"error": message})
    sys.exit(status)
