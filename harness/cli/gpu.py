"""kh gpu"""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import click

from harness.cli import terminal
from harness.cli.options import json_option, with_place
from harness.cli.place import Place
from harness.core.codec import encode
from harness.core.errors import HarnessError
from harness.core.result import DeviceSurvey, Environment
from harness.core.tasks import Survey, about
from harness.host import compatibility
from harness.host.devices import resolve_device
from harness.host.local_judging import require_judging


@click.command("gpu")
@with_place("device", "server")
@json_option
def command(place: Place, as_json: bool) -> int:
    """Show this GPU's specifications and measured ceilings, and check the libraries and the machine."""
    if place.remote:
        survey, conflicts = place.remote.run(Survey(measure_ceilings=True)), list[compatibility.Conflict]()
    else:
        survey, conflicts = _check_this_machine(place)
    if as_json:
        terminal.print_json(encode(survey) | {"conflicts": conflicts})
    else:
        _show(survey)
    for conflict in conflicts:
        tell = terminal.complain if conflict.severity == "error" else terminal.warn
        tell(f"{conflict.message} Remedy: {conflict.remedy}")
    return 3 if _any_error(conflicts) else 0


def _check_this_machine(place: Place) -> tuple[DeviceSurvey, list[compatibility.Conflict]]:
    require_judging()
    # Imported here because it can be imported only on Linux.
    from harness.host import requirements

    hardware = resolve_device(place.device)
    settings, versions = hardware.settings(), compatibility.installed_versions()
    conflicts = list(compatibility.version_conflicts(versions, compatibility.triton_wanted_by_torch()))
    protections_off, shortfalls = requirements.check_sandbox(hardware)
    conflicts += [*shortfalls, *requirements.check_gpu(hardware), *requirements.check_disks()]
    survey = DeviceSurvey(Environment(versions=versions))
    backend = place.open_backend()
    with ThreadPoolExecutor() as threads, terminal.progress() as on_progress:
        imports = threads.submit(compatibility.import_conflicts, settings)
        try:
            survey = backend.run(Survey(measure_ceilings=True), about("gpu", on_progress))
        except HarnessError:
            # If a library, the driver or a disk is broken, report that instead: it is the likelier cause.
            if not _any_error([*conflicts, *imports.result()]):
                raise
        conflicts += imports.result()
    environment = dataclasses.replace(
        survey.environment, versions=versions | survey.environment.versions, protections_off=protections_off
    )
    return dataclasses.replace(survey, environment=environment), conflicts


def _any_error(conflicts: list[compatibility.Conflict]) -> bool:
    return any(conflict.severity == "error" for conflict in conflicts)


def _show(survey: DeviceSurvey) -> None:
    environment = survey.environment
    if environment.device_type == "cpu":
        terminal.say(
            "No GPU is in use. Triton and Helion entries are checked in the interpreter, and not timed."
        )
    facts = {"device": environment.device or "not reached", **environment.hardware, **environment.versions}
    facts["sandbox"] = f"without {', '.join(off)}" if (off := environment.protections_off) else "whole"
    if survey.copy_gb_per_s:
        facts["copy, read plus written"] = f"{survey.copy_gb_per_s:,.0f} GB/s"
    for dtype, tflops in (survey.matmul_tflops or {}).items():
        facts[f"{dtype} matrix product"] = f"{tflops:,.0f} TFLOP/s"
    rows = (
        (name.removesuffix("_bytes"), f"{value / 2**20:,.0f} MiB" if name.endswith("_bytes") else value)
        for name, value in facts.items()
    )
    terminal.print_table(("", ""), rows)
