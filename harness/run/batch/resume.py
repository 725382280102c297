"""Resuming a batch. Each result is stored with its settings, so that a resume never mixes two experiments."""

import contextlib
import functools
from collections.abc import Iterable
from dataclasses import dataclass

from harness.core.codec import encode
from harness.core.errors import HarnessError, UsageError
from harness.core.options import OPTIONS, Options
from harness.core.result import Result, is_todays_method
from harness.core.verdict import Verdict
from harness.host.entry_caches import quota_bytes
from harness.run.backend import DeviceDescription
from harness.run.batch.job import Job, JobId, JobList, Loader
from harness.run.batch.result_lines import Line, Settings
from harness.run.batch.results_file import ResultsFile
from harness.run.batch.summary import Tally

# A problem's name shows these, and is the same whether a default was written out or not.
_IN_THE_NAME = ("precision", "tf32", "shrink")
_IN_WORDS = {"problem": "on {}", "devices": "on {}", "disk_gb": "with KH_DISK_GB={}"}


@dataclass(frozen=True)
class Resumption:
    pending: set[JobId]
    outdated: list[JobId]
    """Jobs whose entry or problem has changed since their result, which is kept all the same."""


@dataclass(frozen=True, slots=True)
class _Judged:
    settings: tuple[tuple[str, bool | int | float | str | None], ...]
    problem_sha256: str
    source_sha256: str


def resume(
    jobs: JobList, results: ResultsFile, loader: Loader, options: Options, devices: str, tally: Tally
) -> Resumption:
    """Adds the finished jobs' results to the tally, and readies the file for the remaining jobs."""
    pending = {job.id: job.place.level for job in jobs}
    judged: dict[JobId, _Judged] = {}
    dropped_lines, has_old_times = set(), False
    # Share equal settings to save memory: most jobs have the same, and a batch may have millions.
    shared = functools.cache(lambda settings: settings)
    for line in results.read():
        if line.id not in pending:
            continue
        if _is_provisional(line):
            dropped_lines.add(line.number)
            continue
        result = line.result
        is_current = is_todays_method(result.timing_method, result.environment.device_type)
        has_old_times |= result.score_us is not None and not is_current
        settings = line.settings or _evident_settings(result, line.rules, devices)
        judged[line.id] = _Judged(
            shared(tuple(settings.items())), result.problem_sha256, result.source_sha256
        )
        tally.add(result, pending.pop(line.id))
    if has_old_times and pending:
        raise UsageError(
            f"'{results.path}' holds times by an earlier timing method, which new ones cannot be compared "
            "with. Give another --out. `kh report` still reads this file."
        )
    outdated = []
    for job in jobs:
        if then := judged.get(job.id):
            if differing := _first_difference(
                dict(then.settings), settings_of(job, loader, options, devices)
            ):
                raise UsageError(
                    f"In '{results.path}', job {job.id!r} was judged {differing[0]}, and this batch would "
                    f"judge it {differing[1]}. Resume with the same jobs and options, or give another --out."
                )
            if _has_changed(job, then, loader):
                outdated.append(job.id)
    results.mend(dropped_lines)
    return Resumption(set(pending), outdated)


def _is_provisional(line: Line) -> bool:
    """Whether to run the job again: it could not be judged, or it exceeded a limit that was not recorded."""
    verdict = line.result.verdict
    return verdict.exit_status == 3 or (
        not line.settings and verdict in (Verdict.TIMEOUT, Verdict.MEMORY_LIMIT)
    )


def _has_changed(job: Job, judged: _Judged, loader: Loader) -> bool:
    # A problem or an entry that has since been deleted does not count as changed.
    with contextlib.suppress(HarnessError):
        problem = loader.problem(job)
        return (
            problem.sha256 != judged.problem_sha256
            or loader.entry(job, problem).sha256 != judged.source_sha256
        )
    return False


def device_names(devices: Iterable[DeviceDescription]) -> str:
    return " and ".join(sorted({device.name for device in devices}))


def settings_of(job: Job, loader: Loader, of_batch: Options, devices: str) -> Settings:
    """The job's settings. Those that depend on the problem are left out if it cannot be loaded."""
    options = job.overriding(of_batch)
    settings: Settings = {
        name: value for name, value in encode(options).items() if OPTIONS[name].changes_verdict
    }
    del settings["timeout_s"], settings["memory_gb"]
    settings |= {name: value for name, value in vars(loader.variant(job)).items() if name not in _IN_THE_NAME}
    with contextlib.suppress(HarnessError):
        problem = loader.problem(job)
        settings |= {
            "problem": problem.name,
            "timeout_s": options.timeout_s or problem.limits.timeout_s,
            "memory_gb": options.memory_gb or problem.limits.memory_gb,
        }
    return settings | {"disk_gb": quota_bytes() / 2**30, "devices": devices}


def _evident_settings(result: Result, rules: Settings, devices: str) -> Settings:
    """Infer what settings we can for an older result that was stored without them."""
    settings: Settings = {"mode": result.mode, "require_kernel": False, "tolerance": None, **rules}
    if result.accepted and result.failed_draws:
        settings["robust"] = False
    if baseline := result.environment.settings.get("baseline"):
        settings["baseline"] = baseline
    device, device_type = result.environment.device, result.environment.device_type
    if device_type and not (device in devices if device_type == "cuda" else devices.startswith("CPU")):
        settings["devices"] = device
    return settings | {"problem": result.problem}


def _first_difference(then: Settings, now: Settings) -> tuple[str, str] | None:
    """The old and new values, in words, of the first setting that both sides have and that differs."""
    name = next((name for name in then if name in now and then[name] != now[name]), None)
    return (_in_words(name, then[name]), _in_words(name, now[name])) if name else None


def _in_words(name: str, value: object) -> str:
    if name in _IN_WORDS:
        return _IN_WORDS[name].format(value)
    option = OPTIONS[name]
    if words := option.words(value):
        return f"with {' '.join(words)}"
    return (
        f"with {option.flag} {value}"
        if isinstance(value, str)
        else f"with{'' if value else 'out'} {option.flag}"
    )
