"""kh compile"""

import re
from pathlib import Path

import click

from harness.cli import terminal
from harness.cli.options import (
    file_argument,
    json_option,
    problem_argument,
    variant_options,
    with_options,
    with_place,
)
from harness.cli.place import Place
from harness.cli.result_view import show_findings, show_verdict
from harness.core.codec import encode
from harness.core.compilation import ARCHITECTURES, CODE_CHARS, DEFAULT_ARCH, CompileReport, within_code_limit
from harness.core.options import Options, Variant
from harness.core.tasks import Compile, about
from harness.core.text import printable
from harness.formats.catalog import read_entry
from harness.host.atomic_file import write_atomically

_HEADINGS = ("kernel", ">threads", ">registers", ">spill bytes", ">shared bytes", "shapes")


@click.command("compile")
@problem_argument
@file_argument
@click.option("--arch", type=click.Choice(list(ARCHITECTURES)), default=DEFAULT_ARCH, show_default=True)
@click.option(
    "--emit",
    "folder",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write each kernel's PTX and SASS there, and the Triton that Helion generated.",
)
@with_options(Options, "strict_configs", "plain_build", "timeout_s", "memory_gb")
@with_place("scheduler", "server", "root")
@variant_options
@json_option
def command(
    problem_name: str,
    file: str,
    arch: str,
    folder: Path | None,
    options: Options,
    place: Place,
    variant: Variant,
    as_json: bool,
) -> int:
    """Compile an entry's kernels for every shape. It needs no GPU, and runs none of them.

    FILE is a Python file, a .cu file or a folder.
    """
    task = Compile(
        place.find_problem(problem_name, variant), read_entry(file), options, arch, emit=bool(folder)
    )
    with terminal.progress() as on_progress:
        report = place.open_backend("cpu").run(task, about(file, on_progress))
    stems = _emit(report, folder) if folder else []
    if as_json:
        fields = {name: value for name, value in encode(report).items() if name != "failure"}
        terminal.print_json({"verdict": report.verdict} | fields)
    else:
        _show(report, stems)
    return report.exit_status


def _emit(report: CompileReport, folder: Path) -> list[str]:
    """Returns the name that each kernel's files share. An entry or a server chose the kernels' names."""
    stems = []
    for number, kernel in enumerate(within_code_limit(report.kernels), start=1):
        stem = f"{number:02}-{re.sub(r'[^A-Za-z0-9]+', '_', kernel.name)[:80].strip('_')}"
        stems.append(stem if kernel.code else "-")
        texts = {"py": code.triton, "ptx": code.ptx, "sass": code.sass} if (code := kernel.code) else {}
        for suffix in filter(texts.get, texts):
            write_atomically(folder / f"{stem}.{suffix}", printable(texts[suffix]))
    if left_out := stems.count("-"):
        terminal.warn(f"{left_out} kernel(s) came without code. The limit is {CODE_CHARS >> 20} MiB in all.")
    terminal.say(f"Wrote the code of {len(stems) - left_out} kernel(s) to {folder}.", console=terminal.err)
    return stems


def _show(report: CompileReport, stems: list[str]) -> None:
    show_verdict(report, report.exit_status)
    several = sum(finding.severity == "error" for finding in report.findings) > 1
    show_findings(finding for finding in report.findings if several or finding.severity == "warning")
    rows = []
    for index, kernel in enumerate(report.kernels):
        figures = (kernel.threads or "-", kernel.registers, kernel.spill_bytes, f"{kernel.shared_bytes:,}")
        cells = (kernel.name, *figures, "\n".join(kernel.cases) or "-", *stems[index : index + 1])
        rows.append([terminal.text(cell, "yellow" if kernel.spill_bytes else "") for cell in cells])
    if rows:
        terminal.print_table((*_HEADINGS, "files") if stems else _HEADINGS, rows)
