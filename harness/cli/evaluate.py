"""kh eval"""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import click

from harness.cli import terminal, tune
from harness.cli.options import json_option, problem_argument, variant_options, with_options, with_place
from harness.cli.place import Place
from harness.cli.profile_view import save_report, show_profile, write_chrome_trace
from harness.cli.result_view import errors_as_results, report_result, show_comparison
from harness.contest.store.names import path_part, slug
from harness.contest.store.strays import stray_warnings
from harness.contest.store.workspace import Store
from harness.core.comparison import Comparison
from harness.core.errors import HarnessError, UsageError
from harness.core.options import Mode, Options, Variant
from harness.core.problem import Problem
from harness.core.result import Result
from harness.core.tasks import Compare, Evaluate, about
from harness.core.verdict import Verdict
from harness.formats import catalog, gpumode, sol
from harness.formats.catalog import read_entry
from harness.lint.layout import header_problem
from harness.run.backend import Backend
from harness.run.tuning.tuner import tune as tune_entry

# GPU MODE's modes as ours. Our benchmark mode runs the tests first.
_MODES: dict[str, Mode] = {"test": "test", "benchmark": "benchmark", "both": "benchmark"}


@click.command("eval")
@problem_argument
@click.argument("files", nargs=-1, type=click.Path(readable=False))
@click.option(
    "--trace-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="Where profile mode writes NAME.trace.json, and --counters NAME.ncu-rep.  [default: here]",
)
@click.option(
    "--allow-unsupported", is_flag=True, help="An entry that cannot run here does not set the exit status."
)
@click.option(
    "--feedback",
    "as_feedback",
    is_flag=True,
    help="Print the short text for a model, in place of the report.",
)
@click.option("--autotune", is_flag=True, help="The same as `kh tune`.")
@tune.budget_option
@tune.out_option
@with_place("device", "scheduler", "server", "root")
@with_options(Options)
@variant_options
@json_option
def command(
    problem_name: str,
    files: tuple[str, ...],
    trace_dir: Path,
    allow_unsupported: bool,
    as_feedback: bool,
    autotune: bool,
    budget_s: float | None,
    out: Path | None,
    place: Place,
    options: Options,
    variant: Variant,
    as_json: bool,
) -> int:
    """Judge entries. With no file, judge every stored entry of the problem. Two files are also compared.

    FILE is a Python file, a .cu file or a folder.
    """
    place.require_local("--autotune", autotune)
    problem_name, files, mode = from_gpumode_form(
        problem_name, files, options.mode, place.root, on_server=bool(place.remote)
    )
    if autotune and len(files) != 1:
        raise UsageError("--autotune takes one file.")
    if not autotune and (budget_s or out):
        raise UsageError("--budget and --out go with --autotune.")
    with errors_as_results(problem_name, files, as_json, as_feedback):
        problem = place.find_problem(problem_name, variant)
        entries = [read_entry(path) for path in files or _stored_files(problem, place.root)]
        backend = place.open_backend()
    if autotune:
        with terminal.progress() as on_progress:
            tuned = tune_entry(backend, problem, files[0], options, on_progress, budget_s=budget_s, out=out)
        return tune.report(tuned, as_json)
    options, quietly = dataclasses.replace(options, mode=mode), as_json or as_feedback
    results: list[Result] = []
    for entry in entries:
        with terminal.progress() as on_progress:
            results.append(backend.run(Evaluate(problem, entry, options), about(entry.path, on_progress)))
        both_timed = len(files) == len(results) == 2 and all(result.score_us for result in results)
        comparison = _compare(backend, Compare(problem, entries[0], options, entry)) if both_timed else None
        further_keys = {"comparison": comparison} if comparison else {}
        report_result(results[-1], as_json, as_feedback, **further_keys)
        if mode == "profile" and results[-1].accepted:
            _report_profile(results, trace_dir, quietly=quietly, as_json=as_json)
        if comparison and not quietly:
            show_comparison(comparison)
    counted = (it for it in results if not (allow_unsupported and it.verdict is Verdict.UNSUPPORTED))
    return max((result.verdict.exit_status for result in counted), default=0)


def _compare(backend: Backend, task: Compare) -> Comparison | None:
    """Returns None, after a warning, if either entry fails during the comparison."""
    try:
        with terminal.progress() as on_progress:
            return backend.run(task, about("both", on_progress))
    except HarnessError as error:
        terminal.warn(f"The two were not compared: {error}")
        return None


def _stored_files(problem: Problem, root: Path) -> list[str]:
    for warning in stray_warnings(root, path_part(problem.name)):
        terminal.warn(warning)
    entries = Store(root).entries(problem.name)
    if not entries:
        raise UsageError(f"No entry for {problem.name} is stored in {root.resolve()}. Name a file to judge.")
    return [str(entry.path) for entry in entries]


def _report_profile(results: Sequence[Result], folder: Path, *, quietly: bool, as_json: bool) -> None:
    *earlier, name = (slug(Path(result.submission).stem) for result in results)
    # Entries in different folders are often all called submission.py.
    path = folder / f"{name}{f'-{earlier.count(name) + 1}' if name in earlier else ''}.trace.json"
    if not quietly:
        show_profile(results[-1])
    write_chrome_trace(results[-1], path)
    console = terminal.err if quietly else terminal.out
    terminal.say(f"Wrote {path}, a Chrome trace.", console=console)
    if (counters := results[-1].counters) and not as_json:
        if counters.report:
            saved = save_report(counters.report, folder, name)
            terminal.say(f"Wrote {saved}, for Nsight Compute's viewer.", console=console)
        else:
            terminal.warn("Nsight Compute's own report was too large to keep.")


def from_gpumode_form(
    problem_name: str, files: tuple[str, ...], mode: Mode, root: Path, *, on_server: bool = False
) -> tuple[str, tuple[str, ...], Mode]:
    """Accept GPU MODE's `test|benchmark|both DIR`, or just an entry whose header names its problem."""
    if problem_name in _MODES and len(files) == 1 and os.path.isdir(files[0]):
        return files[0], (os.path.join(files[0], "submission.py"),), _MODES[problem_name]
    if files or not os.path.isfile(problem_name) or sol.recognises(Path(problem_name)):
        return problem_name, files, mode
    if (name := header_problem(read_entry(problem_name).source)) is None:
        return problem_name, files, mode
    return name if on_server else _problem_named(name, Path(problem_name), root), (problem_name,), mode


def _problem_named(name: str, entry: Path, root: Path) -> str:
    """A problem whose folder contains the entry takes priority over a workspace problem of that name."""
    for folder in entry.resolve().parents:
        if gpumode.recognises(folder):
            problem = gpumode.describe(folder)
            if name in (problem.name, *problem.aliases):
                return str(folder)
    try:
        catalog.find_problem(name, root)
    except UsageError as error:
        raise UsageError(
            f"The header of '{entry}' names the problem. {error} "
            "Link a GPU MODE clone into problems/, or give the problem's folder before the entry."
        ) from None
    return name
