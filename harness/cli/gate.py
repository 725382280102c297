"""kh gate"""

import collections
import contextlib
import os
import secrets
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from harness.cli import terminal
from harness.cli.options import gate_options, json_option, with_place
from harness.cli.place import Place
from harness.cli.result_view import show_findings
from harness.contest.board.index import read_leaderboard
from harness.contest.ci.changes import changes_since
from harness.contest.ci.checks import GateCheck
from harness.contest.ci.gate import Gate
from harness.contest.ci.reports import annotations, junit_xml
from harness.contest.ci.slowdown import Records
from harness.contest.store.contest import read_contest
from harness.core.errors import HarnessError, UsageError
from harness.core.options import Options
from harness.host.atomic_file import write_output
from harness.host.devices import resolve_device

_MARKS = {
    "passed": ("ok", "green"),
    "not_run": ("not run", "yellow"),
    "failed": ("FAIL", "bold red"),
    "error": ("ERROR", "bold yellow"),
}
_REACHES = {"run": "run", "compiled": "only compiled", "neither": "neither run nor compiled"}


@click.command("gate")
@click.option("--changed", "base", metavar="BASE", help="Check only what has changed since this git commit.")
@click.option("--entrant", metavar="NAME", help="Fail if the change touches anything but NAME's own entries.")
@click.option(
    "--junit", type=click.Path(dir_okay=False, path_type=Path), help="Write JUnit XML to this file."
)
@click.option("--fail-slower", is_flag=True, help="Fail an entry that is measurably slower than its record.")
@with_place("device", "root")
@gate_options
@json_option
def command(
    base: str | None,
    entrant: str | None,
    junit: Path | None,
    fail_slower: bool,
    place: Place,
    options: Options,
    as_json: bool,
) -> int:
    """Verify every problem, and lint, check and compile every stored entry. With a GPU, run them there."""
    root = place.root
    if entrant is not None and base is None:
        raise UsageError("--entrant judges a change, so it needs --changed BASE, such as --changed main.")
    if not any(os.path.lexists(root / name) for name in ("problems", "submissions", "competition.toml")):
        raise UsageError(
            f"{root.resolve()} has no problems/ or submissions/. Name the workspace with --root."
        )
    options = read_contest(root).competition.rules.applied_to(options, keep_choices=True)
    changes = None if base is None else changes_since(root, base)
    records = (
        Records(read_leaderboard(root).boards, resolve_device(place.device).name) if fail_slower else None
    )
    checks: list[GateCheck] = []
    found = Gate(root, place.open_backend(), options, records).run(changes, entrant)
    with _annotating(checks, as_json), contextlib.closing(found):
        for check in found:
            checks.append(check)
            if not as_json:
                _show(check)
    unwritten = {}
    try:
        if junit:
            write_output(junit, junit_xml(checks))
    except HarnessError as error:
        unwritten = {"error": str(error)}
        terminal.complain(str(error))
    status = max((check.exit_status for check in checks), default=0)
    if as_json:
        terminal.print_json({"passed": status == 0, "checks": checks} | unwritten)
    else:
        terminal.say(_summary(checks), style="bold red" if status else "bold")
    return 3 if unwritten else status


@contextlib.contextmanager
def _annotating(checks: Sequence[GateCheck], as_json: bool) -> Iterator[None]:
    if os.environ.get("GITHUB_ACTIONS") != "true":
        yield
        return
    # GitHub's runner obeys workflow commands anywhere in the log, and an entry controls some of our output.
    token = secrets.token_hex(16)
    click.echo(f"::stop-commands::{token}", err=as_json)
    yield
    click.echo(f"::{token}::", err=as_json)
    for check in checks:
        for line in annotations(check):
            click.echo(line, err=as_json)


def _show(check: GateCheck) -> None:
    mark, style = _MARKS[check.status]
    reach = f" ({_REACHES[check.reach]})" if check.reach else ""
    terminal.say(
        terminal.text(f"{mark:<8}", style), terminal.text(check.path.replace("\n", "\\n"), "bold"), reach
    )
    verdict = f"{check.verdict}: " if check.verdict and check.exit_status else ""
    terminal.say(textwrap.indent(f"{verdict}{check.message}\n{check.detail}".strip(), " " * 8))
    if check.exit_status:
        show_findings(it for it in check.findings if it.severity == "error" and it.message != check.message)


def _summary(checks: Sequence[GateCheck]) -> str:
    if not checks:
        return "No problem or entry needs checking."
    seen = collections.Counter(check.reach for check in checks if check.reach and not check.exit_status)
    verified = sum(check.kind == "problem" and check.status == "passed" for check in checks)
    failed = sum(bool(check.exit_status) for check in checks)
    return (
        f"{failed} failed. {verified} problem(s) verified. Entries: "
        f"{seen['run']} run and correct, {seen['compiled']} only compiled, {seen['neither']} neither."
    )
