"""kh compile"""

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
from harness.core.compilation import ARCHITECTURES, DEFAULT_ARCH, CompileReport
from harness.core.options import Options, Variant
from harness.core.tasks import Compile, about
from harness.formats.catalog import read_entry


@click.command("compile")
@problem_argument
@file_argument
@click.option("--arch", type=click.Choice(list(ARCHITECTURES)), default=DEFAULT_ARCH, show_default=True)
@with_options(Options, "strict_configs", "plain_build", "timeout_s", "memory_gb")
@with_place("scheduler", "server", "root")
@variant_options
@json_option
def command(
    problem_name: str, file: str, arch: str, options: Options, place: Place, variant: Variant, as_json: bool
) -> int:
    """Compile an entry's kernels for every shape. It needs no GPU, and runs none of them.

    FILE is a Python file, a .cu file or a folder.
    """
    task = Compile(place.find_problem(problem_name, variant), read_entry(file), options, arch)
    with terminal.progress() as on_progress:
        report = place.open_backend("cpu").run(task, about(file, on_progress))
    if as_json:
        fields = {name: value for name, value in encode(report).items() if name != "failure"}
        terminal.print_json({"verdict": report.verdict} | fields)
    else:
        _show(report)
    return report.exit_status


def _show(report: CompileReport) -> None:
    show_verdict(report, report.exit_status)
    several = sum(finding.severity == "error" for finding in report.findings) > 1
    show_findings(finding for finding in report.findings if several or finding.severity == "warning")
    if not report.kernels:
        return
    table = terminal.table("kernel", ">threads", ">registers", ">spill bytes", ">shared bytes", "shapes")
    for kernel in report.kernels:
        figures = (kernel.threads or "-", kernel.registers, kernel.spill_bytes, f"{kernel.shared_bytes:,}")
        cells = (kernel.name, *figures, "\n".join(kernel.cases) or "-")
        table.add_row(*map(terminal.text, cells), style="yellow" if kernel.spill_bytes else None)
    terminal.out.print(table)
