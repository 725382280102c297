"""The files of a native problem, for a candidate."""

import json
from collections.abc import Mapping, Sequence

from harness.core.problem import Tolerance
from harness.formats.native.problem_toml import SCHEMA
from harness.judge.checking.tensor_stats import tensor_leaves
from harness.models.cases import Cases, Shape
from harness.models.measuring import ignored_inputs, tolerances, work_of

_BASELINE_AND_WORK = """

_compiled = None


def baseline(*data):
    # Importing the compiler takes seconds, so it waits until something is timed.
    global _compiled
    _compiled = _compiled or torch.compile(reference, dynamic=False)
    return _compiled(*data)


# The bytes moved, the bytes written and the FLOPs of each benchmark, by its tensors' shapes.
WORK = {{{rows}
}}


def _work(data):
    return WORK.get(tuple(tuple(it.shape) for it in data if torch.is_tensor(it)), (0, 0, 0))


def bytes_read(*data):
    return _work(data)[0] - _work(data)[1]


def bytes_written(*data):
    return _work(data)[1]


def flops(*data):
    return _work(data)[2]
"""


def files_to_check(
    cases: Cases,
    tests: Sequence[Shape],
    tolerance: Mapping[str, Tolerance],
    *,
    widens: bool,
    unread: Sequence[str] = (),
) -> dict[str, str]:
    """All that is needed to check an entry."""
    candidate = cases.candidate
    names = [it.name for it in candidate.origin.inputs]
    graded = [it for it in names if it in candidate.graded and it not in unread]
    # An argument that is not a tensor always has the same value.
    ignorable = [it.name for it in candidate.origin.inputs if it.name in unread or not it.dtype]
    lines = [
        f"schema = {SCHEMA}",
        f"title = {json.dumps(candidate.origin.qualname, ensure_ascii=False)}",
        f"inputs = {json.dumps(names, ensure_ascii=False)}",
        _shapes("tests", tests),
        "# Each weight is the number of calls that the model made, so the score follows their total time.",
        _shapes("benchmarks", [shape | {"weight": count} for shape, count in cases.benchmarks()]),
        '\n[score]\nmean = "arithmetic"',
        *['timed = "both"'] * bool(graded),
        "\n[check]",
        *[f"gradients = {json.dumps(graded, ensure_ascii=False)}"] * bool(graded),
        *[f"may_ignore = {json.dumps(ignorable, ensure_ascii=False)}"] * bool(ignorable),
        *["# The reference cannot run in float64, so its rounding error is not measured.\nwiden = false"]
        * (not widens),
        *(f"tolerance.{name} = {{ rtol = {it.rtol}, rms = {it.rms} }}" for name, it in tolerance.items()),
        *["exact = true"] * (not tolerance),
    ]
    return {
        "problem.toml": "\n".join(lines) + "\n",
        "inputs.py": cases.inputs_source(),
        "reference.py": candidate.reference_source,
        "task.py": f'"""`data` is ({", ".join(names)})."""\n',
    }


def captured_files(cases: Cases) -> dict[str, str]:
    """Also hidden shapes, a baseline, the floor's figures and a statement."""
    tests, hidden = cases.choose_untimed()
    timed = [shape for shape, _ in cases.benchmarks()]
    tolerance, widens = tolerances(cases, [*tests, *hidden, *timed])
    unread, rows = ignored_inputs(cases, tests[0], widens=widens), ""
    files = files_to_check(cases, tests, tolerance, widens=widens, unread=unread)
    for data in map(cases.generate, timed):
        shapes, work = tuple(tuple(it.shape) for it in tensor_leaves(data)), work_of(cases.candidate, data)
        rows += f"\n    {shapes}: {(work.bytes_moved, work.bytes_written, work.flops)},"
    files["reference.py"] += _BASELINE_AND_WORK.format(rows=rows)
    return files | {"README.md": _statement(cases)}


def _shapes(key: str, shapes: Sequence[Shape]) -> str:
    tables = (", ".join(f"{name} = {size}" for name, size in it.items()) for it in shapes)
    return f"{key} = [\n" + "".join(f"    {{ {it} }},\n" for it in tables) + "]"


def _statement(cases: Cases) -> str:
    candidate, origin, rows = cases.candidate, cases.candidate.origin, ""
    for it in origin.inputs:
        kind = f"{it.dtype} {cases.dimensions(candidate.tensors.index(it))}" if it.dtype else f"`{it.value}`"
        role = f"The module's `{it.state}`" if it.state else "An argument"
        rows += f"| `{it.name}` | {kind} | {role}{', with its gradient' * (it.name in candidate.graded)} |\n"
    return (
        f"# {origin.qualname}\n\nCompute what the {origin.kind} `{origin.qualname}` of `{origin.module}` "
        f"returns for `({origin.call})`.\n\n| Item of `data` | Type | Role |\n|---|---|---|\n{rows}\n"
        "The tensors have the strides that they had in the model, so they need not be contiguous. "
        "Their values are drawn to match the real ones' mean and spread.\n\n"
        f"The reference is the model's own code:\n\n````python\n{candidate.reference_source}````\n"
    )
