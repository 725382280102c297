"""kh gpu"""

import contextlib

import click

from harness.cli import terminal
from harness.cli.options import device_option, json_option
from harness.evaluator.judge_pool import JudgePool
from harness.model.tasks import DeviceSurvey, SurveyRequest
from harness.runtime.devices import resolve_device


@click.command("gpu")
@device_option
@json_option
def command(device: str, as_json: bool) -> None:
    """Show this GPU's specifications, its measured ceilings and the library versions."""
    judges = JudgePool(resolve_device(device).settings())
    with contextlib.closing(judges), terminal.progress("gpu") as on_progress:
        survey = judges.run("survey", SurveyRequest(measure_ceilings=True), DeviceSurvey, None, on_progress)
    if as_json:
        terminal.print_json(survey)
        return
    environment = survey.environment
    if environment.device_type == "cpu":
        terminal.say(
            "No GPU is in use. Triton and Helion entries are checked in the interpreter, and not timed."
        )
    facts = {"device": environment.device, **environment.hardware, **environment.versions}
    if survey.copy_gb_per_s:
        facts["copy, read plus written"] = f"{survey.copy_gb_per_s:,.0f} GB/s"
    for dtype, tflops in (survey.matmul_tflops or {}).items():
        facts[f"{dtype} matrix product"] = f"{tflops:,.0f} TFLOP/s"
    table = terminal.table("", "")
    table.show_header = False
    for name, value in facts.items():
        if name.endswith("_bytes"):
            name, value = name.removesuffix("_bytes"), f"{value / 2**20:,.0f} MiB"
        table.add_row(name, terminal.text(value))
    terminal.out.print(table)
