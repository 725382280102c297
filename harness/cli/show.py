"""kh show"""

import html
import re

import click
from rich.markdown import Markdown

from harness.cli import terminal
from harness.cli.options import json_option, problem_argument, variant_options, with_options, with_place
from harness.cli.place import Place
from harness.core.codec import encode
from harness.core.errors import UsageError
from harness.core.languages import LANGUAGES, Language
from harness.core.options import STRICTER_RULES, Options, Variant
from harness.core.problem import Case, Problem
from harness.core.score import Scoring
from harness.core.text import printable
from harness.formats.needs import why_unsupported
from harness.host.devices import resolve_device

_JSON_KEYS = (
    *("name", "format", "title", "statement", "sha256", "inputs", "cases"),
    *("check", "rules", "limits", "mean", "backward_of"),
)


@click.command("show")
@problem_argument
@click.option("--prompt", "as_prompt", is_flag=True, help="Print the problem as text for a model.")
@click.option(
    "--lang", "language", type=click.Choice(LANGUAGES), help="The language of the prompt's starter."
)
@with_options(Options, *STRICTER_RULES)
@with_place("device", "server", "root")
@variant_options
@json_option
def command(
    problem_name: str,
    as_prompt: bool,
    language: Language | None,
    options: Options,
    place: Place,
    variant: Variant,
    as_json: bool,
) -> None:
    """Show a problem's statement, shapes and rules."""
    if not as_prompt and (language or options != Options()):
        raise UsageError("--lang, --no-robust and --require-kernel go with --prompt.")
    if place.remote:
        view = place.remote.problems.find(problem_name, place.root, variant)
        problem, unsupported = view.problem, view.unsupported
    else:
        problem = place.find_problem(problem_name, variant)
        unsupported = why_unsupported(problem, resolve_device(place.device))
    if as_prompt:
        # Imported here, as the starters' Jinja is slow to load.
        from harness.api.prompt import prompt_on

        prompt = prompt_on(place.open_backend(), problem, language, options)
        if as_json:
            terminal.print_json({"prompt": prompt})
        else:
            terminal.print_plain(prompt.removesuffix("\n"))
    elif as_json:
        shown = {key: encode(getattr(problem, key)) for key in _JSON_KEYS}
        terminal.print_json(shown | {"unsupported": unsupported})
    else:
        _show(problem, unsupported)


def _show(problem: Problem, unsupported: str | None) -> None:
    terminal.out.print(_markdown(problem.statement or f"# {problem.title}"), width=100)
    terminal.print_table(("case", "shape", ""), ((it.kind, it.label, _remarks(it)) for it in problem.cases))
    for heading, value in _facts(problem).items():
        terminal.say(terminal.text(f"{heading}: ", "bold"), value)
    if unsupported:
        terminal.say(terminal.text("Unsupported here: ", "bold"), f"it {unsupported}.")


def _markdown(source: str) -> Markdown:
    # An HTML entity such as &#x202e; would get past `printable`, and then be decoded by Markdown.
    source = re.sub(
        r"&#\w{1,8};", lambda it: it[0] if printable(html.unescape(it[0])) else "?", printable(source)
    )
    return Markdown(source, hyperlinks=False)


def _remarks(case: Case) -> str:
    remarks = (
        case.raises and f"raises {case.raises}",
        f"tolerance {case.tolerance}" if case.tolerance else None,
        f"weight {case.weight:g}" if case.weight != 1 else None,
    )
    return "; ".join(filter(None, remarks))


def _what_is_timed(problem: Problem) -> str:
    if problem.backward_of:
        return f"the backward pass alone: the answer is the gradients of {', '.join(problem.backward_of)}"
    both = any(case.direction == "backward" for case in problem.cases_of("benchmark"))
    return "the forward and backward passes together" if both else ""


def _facts(problem: Problem) -> dict[str, str]:
    tolerances = problem.check.tolerances.items()
    facts = {
        "Tolerance": "; ".join(f"{dtype}: {value}".removeprefix("default: ") for dtype, value in tolerances),
        "Checker": f"the problem's {problem.own_checker}" if problem.own_checker else "",
        "Gradients": ", ".join(problem.check.gradients),
        "Timed": _what_is_timed(problem),
        "Score": f"the {Scoring.of(problem.cases, problem.mean).name} of the benchmarks' times",
        "Languages": ", ".join(problem.rules.languages),
        "Banned": ", ".join(problem.rules.banned),
        "Limits": (
            f"{problem.limits.timeout_s:g} s for the import and for each call, "
            f"{problem.limits.memory_gb:g} GB of host memory"
        ),
    }
    return {heading: value for heading, value in facts.items() if value}
