"""kh batch"""

import dataclasses
import os
from pathlib import Path

import click

from harness.cli import batch_view, terminal
from harness.cli.options import json_option, root_option, scheduler_option, variant_options, with_options
from harness.cli.place import Place
from harness.core.errors import UsageError
from harness.core.options import Options, Variant
from harness.core.result import Result
from harness.run.batch.eval_results import EvalResults
from harness.run.batch.job import Job, JobId, JobList, Loader, run_jobs
from harness.run.batch.jobs_file import JobsFile
from harness.run.batch.replay import with_working_replay
from harness.run.batch.results_file import ResultsFile
from harness.run.batch.resume import device_names, resume, settings_of
from harness.run.batch.run_directory import SETTINGS_FILE, RunDirectory
from harness.run.batch.summary import Tally


@click.command("batch")
@click.argument("source", metavar="JOBS", type=click.Path(readable=False, path_type=Path))
@click.option(
    "--out",
    required=True,
    metavar="RESULTS.jsonl",
    type=click.Path(readable=False, path_type=Path),
    help="Gets one line a job. If it exists, the batch is resumed.",
)
@click.option("--device", default="auto", show_default=True, help="auto or cuda (every GPU), cuda:N, or cpu.")
@click.option(
    "--jobs",
    "-j",
    "at_once",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="How many jobs run at once.  [default: one a core, up to 16 a device]",
)
@click.option(
    "--problems",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The KernelBench clone, for a run directory that lies outside it.",
)
@click.option(
    "--eval-results",
    metavar="FILE",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Also write KernelBench's eval_results.json, for its analysis script.",
)
@scheduler_option
# Unlike other commands, a batch is documented to ignore KH_SERVER.
@click.option(
    "--server", metavar="URL", help="Use this `kh serve`, with KH_TOKEN or the token of `kh login`."
)
@with_options(Options)
@variant_options
@root_option
@json_option
def command(
    source: Path,
    out: Path,
    device: str,
    at_once: int | None,
    problems: Path | None,
    eval_results: Path | None,
    scheduler: str | None,
    server: str | None,
    options: Options,
    variant: Variant,
    root: Path,
    as_json: bool,
) -> int:
    """Judge many entries. Run it again to resume.

    JOBS is a KernelBench run directory, or a file with one {"id", "problem", "submission"} a line.
    A job may carry text in their place: "problem_source", and "source" or a model's "reply".
    """
    jobs = _read_jobs(source, out, problems, root)
    variant = _variant_for(jobs, variant)
    if eval_results and os.path.realpath(eval_results) in map(os.path.realpath, (source, out)):
        raise UsageError(f"'{eval_results}' holds this batch's jobs or results. Give another --eval-results.")
    export, tally = EvalResults(eval_results, jobs) if eval_results else None, Tally()
    backend = Place(root, device, scheduler, server or None).open_backend(every_gpu=True, at_once=at_once)
    loader = Loader(source if source.is_dir() else source.parent, root, variant, backend)
    with ResultsFile(out) as results:
        devices = device_names(backend.describe())
        resumption = resume(jobs, results, loader, options, devices, tally)
        resumed = tally.verdicts.total()
        _warn_of_outdated(resumption.outdated, out)
        if resumption.pending:
            # Refuse a partial sandbox now, before any entry has run.
            for job in jobs:
                backend.sandboxed(job.overriding(options))
            with batch_view.progress(tally, resumed + len(resumption.pending), out) as show:

                def record(job: Job, result: Result, files: dict[str, str]) -> None:
                    result = with_working_replay(job, result, files, out, root)
                    results.append(job, settings_of(job, loader, options, devices), result, files)
                    tally.add(result, job.place.level)
                    show(job, result)

                pending = (job for job in jobs if job.id in resumption.pending)
                run_jobs(pending, loader, options, backend, at_once, record)
        for path in export.write(results) if export else ():
            terminal.say(f"Wrote {path}.", console=terminal.err)
    summary = tally.summary(resumed, tuple(jobs.complaints), jobs.problems_without_entry)
    if as_json:
        terminal.print_json(summary)
    else:
        batch_view.show_summary(summary, out)
    return summary.exit_status


def _read_jobs(source: Path, out: Path, problems: Path | None, root: Path) -> JobList:
    jobs: JobList
    if os.path.isdir(source):
        jobs = RunDirectory(source, problems, root)
    elif problems:
        raise UsageError("--problems is for a run directory. In a jobs file, each job names its problem.")
    else:
        jobs = JobsFile(source)
        if os.path.exists(out) and out.samefile(source):
            raise UsageError(f"'{out}' is the jobs file itself. Give another --out.")
    for complaint in jobs.complaints:
        terminal.warn(f"{complaint} It is skipped.")
    return jobs


def _variant_for(jobs: JobList, variant: Variant) -> Variant:
    if variant.precision or not isinstance(jobs, RunDirectory) or not (precision := jobs.half_precision()):
        return variant
    terminal.say(f"Judging in {precision}, as the run's {SETTINGS_FILE} says.", console=terminal.err)
    return dataclasses.replace(variant, precision=precision)


def _warn_of_outdated(ids: list[JobId], out: Path) -> None:
    if ids:
        named = ", ".join(map(repr, ids[:5])) + (f" and {len(ids) - 5:,} more" if ids[5:] else "")
        terminal.warn(
            f"The entry or the problem has changed since these jobs were judged: {named}. Their results "
            f"are kept. To judge them again, delete their lines from {out}, or give another --out."
        )
