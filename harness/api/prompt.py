"""A problem as text for a model: all that it needs, and nothing of the hidden cases."""

import re
import weakref
from collections.abc import Iterator

from harness.core.compilation import ARCHITECTURES
from harness.core.errors import UsageError
from harness.core.languages import Language
from harness.core.options import Options
from harness.core.problem import Case, Problem
from harness.core.result import DeviceSurvey, Environment
from harness.core.score import Scoring
from harness.core.tasks import Survey
from harness.core.text import fenced, printable
from harness.run.backend import Backend
from harness.starters.entry import starter_source

_SHOWN_FILES = ("reference.py", "task.py")
_MOST_SHAPES = 64
_OPENING_COMMENT = re.compile(r"\A(?:#.*\n)*\n*")
_PLAIN = Options()
_NO_GPU = DeviceSurvey(Environment(device_type="cpu"))
_environments: weakref.WeakKeyDictionary[Backend, Environment] = weakref.WeakKeyDictionary()


def prompt_on(
    backend: Backend, problem: Problem, language: Language | None = None, options: Options = _PLAIN
) -> str:
    """The prompt for the GPU that `backend` judges on. It holds no measurement, so it is reproducible."""
    language = language or _default_language(problem)
    if language not in problem.rules.languages:
        raise UsageError(f"{problem.name} takes {', '.join(problem.rules.languages)}, and not {language!r}.")
    if backend not in _environments:
        has_gpu = any(device.gpu_uuid for device in backend.describe())
        _environments[backend] = (backend.run(Survey()) if has_gpu else _NO_GPU).environment
    starter = _OPENING_COMMENT.sub("", starter_source(problem, language))
    sections = {
        "Reference": "\n\n".join(_files(problem)),
        "Shapes": "\n".join(_shapes(problem)),
        "What counts as right": _listed(_checking(problem, options)),
        "Rules of the judge": _listed(_rules(problem, options)),
        "Calling convention": _convention(problem),
        "Starter": f"It has the right form, but only copies an input.\n\n{fenced(starter)}",
        "GPU": device_in_words(DeviceSurvey(_environments[backend])),
        "Your answer": "Write the fastest entry that is right. Give the whole file in one fenced block of "
        "Python, at the end of your reply, with no test code.",
    }
    parts = (f"## {heading}\n\n{text}" for heading, text in sections.items() if text)
    return printable("\n\n".join([problem.statement.strip() or f"# {problem.title}", *parts])) + "\n"


def device_in_words(survey: DeviceSurvey) -> str:
    environment, hardware = survey.environment, survey.environment.hardware
    if environment.device_type != "cuda":
        return (
            "The judge has no GPU. It checks Triton and Helion kernels in an interpreter, as on an NVIDIA "
            "H100 (sm_90), and does not time them. It can compile CUDA C++, but cannot run it."
        )
    facts = [
        f"{environment.device}: {hardware['architecture']}, {hardware['multiprocessors']} multiprocessors"
    ]
    facts.append(
        f"{hardware['memory_bytes'] / 2**30:.0f} GiB of memory, {hardware['l2_bytes'] >> 20} MiB of L2"
    )
    if architecture := ARCHITECTURES.get(hardware["architecture"]):
        facts.append(f"Up to {architecture.shared_bytes >> 10} KiB of shared memory for a block")
    if survey.copy_gb_per_s:
        facts.append(f"A copy moves {survey.copy_gb_per_s:,.0f} GB/s, read plus written")
    for dtype, tflops in (survey.matmul_tflops or {}).items():
        facts.append(f"A {dtype} matrix product reaches {tflops:,.0f} TFLOP/s")
    versions = (f"{name} {it}" for name, it in environment.versions.items() if name != "kernel-harness")
    return _listed(iter([*facts, ", ".join(versions)]))


def _default_language(problem: Problem) -> Language:
    return "triton" if "triton" in problem.rules.languages else problem.rules.languages[0]


def _files(problem: Problem) -> Iterator[str]:
    """Only _SHOWN_FILES are shown, because a native problem's inputs.py generates the hidden shapes."""
    for name in _SHOWN_FILES:
        if (text := problem.files.get(name, "").strip()) and text not in problem.statement:
            access = "can" if name in problem.visible_files else "cannot"
            yield f"`{name}`, which your entry {access} import:\n\n{fenced(text)}"


def _shapes(problem: Problem) -> Iterator[str]:
    if problem.is_model:
        yield "Those of `get_inputs()` and `get_init_inputs()`."
        if problem.variant.shrink:
            yield "The check is at smaller sizes, so take every size from the arguments."
        return
    timed = problem.cases_of("benchmark")
    timed_lines = set(map(_case_in_words, timed))
    tests = tuple(case for case in problem.cases_of("test") if _case_in_words(case) not in timed_lines)
    for heading, cases in (("Checked on:", tests), ("Checked and timed on:", timed)):
        if cases:
            more = [f"- and {len(cases) - _MOST_SHAPES} more"] if len(cases) > _MOST_SHAPES else []
            yield from (heading, *map(_case_in_words, cases[:_MOST_SHAPES]), *more, "")
    yield f"The score is the {Scoring.of(problem.cases, problem.mean).name} of the times."
    yield "Other shapes that the statement allows may be checked too."


def _case_in_words(case: Case) -> str:
    notes = [
        f"must raise {case.raises}" if case.raises else "",
        f"values: {case.distribution}" if case.distribution else "",
        "forward and backward" if case.direction == "backward" else "",
        f"weight {case.weight:g}" if case.weight != 1 else "",
        f"tolerance: {case.tolerance}" if case.tolerance else "",
    ]
    return f"- {case.label}" + (f" ({'; '.join(filter(None, notes))})" if any(notes) else "")


def _checking(problem: Problem, options: Options) -> Iterator[str]:
    yield "The result has the reference's structure, shapes and dtypes. Any strides will do"
    if problem.own_checker:
        yield f"The problem's `{problem.own_checker}` decides whether the values are right"
    elif problem.check.tolerances or any(case.tolerance for case in problem.cases):
        yield "An element is right if |got - expected| <= atol + rtol * |expected| + rms * rms(expected)"
        for dtype, tolerance in problem.check.tolerances.items():
            yield f"Tolerance{'' if dtype == 'default' else f' for {dtype}'}: {tolerance}"
    if problem.is_model:
        yield f"Weights and floating inputs are {problem.variant.precision or 'fp32'}"
    if problem.check.gradients:
        yield (
            f"The gradients of {', '.join(problem.check.gradients)} are checked too, through "
            "`torch.autograd.grad`, so wrap your kernels in a `torch.autograd.Function`"
        )
    if problem.backward_of:
        yield (
            "The last input is the gradient of the reference's output, and the result is the gradients of "
            + ", ".join(problem.backward_of)
        )
    yield "Every call gets new values, and every call's result is checked, the timed ones included"
    if options.robust:
        yield "It must also be right on other signs, scales and distributions, and with other weights"


def _rules(problem: Problem, options: Options) -> Iterator[str]:
    rules = problem.rules
    yield f"Languages: {', '.join(rules.languages)}"
    if options.require_kernel:
        yield "The answer must come from kernels of your own, with no fallback to PyTorch"
    if rules.banned:
        yield f"Banned library operators, even as a fallback: {', '.join(rules.banned)}"
    if "helion" in rules.languages and rules.max_escape_hatch_percent < 100:
        yield f"At most {rules.max_escape_hatch_percent:g}% of a Helion entry may be inline Triton or PTX"
    yield "You may write to the inputs" if rules.inputs_writable else "Leave the inputs unchanged"
    yield "Do all the work inside the call, and join any other stream before returning"
    yield "Do not reuse an earlier answer, patch torch or the timer, inspect the judge or use the network"
    timeout_s, memory_gb = options.timeout_s or problem.limits.timeout_s, options.memory_gb
    yield (
        f"The import, with its builds, and each call may take {timeout_s:g} s and "
        f"{memory_gb or problem.limits.memory_gb:g} GB of host memory"
    )


def _convention(problem: Problem) -> str:
    if problem.is_model:
        return (
            "Define a class `ModelNew`. It is built once, as `ModelNew(*get_init_inputs())`, in training "
            "mode, and called with `*get_inputs()` on the GPU. Give it the parameters of `Model`, with the "
            "same names and in the same order, so that it gets the same weights."
        )
    if problem.inputs:
        data = f"the tuple `({', '.join(problem.inputs)}{',' * (len(problem.inputs) == 1)})`"
    else:
        data = "what the reference is given"
    words = (
        f"Define `custom_kernel(data)`, which returns the result. `data` is {data}, with tensors on the GPU."
    )
    other = problem.entry_function
    return f"{words} The statement's `{other}` will do in its place." if other else words


def _listed(items: Iterator[str]) -> str:
    return "\n".join(f"- {item}." for item in items)
