"""Describing a SOL-ExecBench or FlashInfer-Bench problem without running any of it."""

import collections
import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.core.codec import from_json, to_json
from harness.core.errors import ProblemError, UsageError
from harness.core.problem import Case, Check, Limits, Problem, Rules, Tolerance
from harness.core.text import printable
from harness.formats import needs
from harness.formats.format import Format, require_sizes
from harness.formats.sol import data_files
from harness.formats.sol.definition import Definition, check_order, read_definition, sizes_of
from harness.formats.sol.plan import PLAN_FILE, REFERENCE_MODULE, Plan, PlannedCase, flashinfer_rule, sol_rule
from harness.formats.sol.solution import read_solution
from harness.formats.sol.statement import statement
from harness.formats.sol.workloads import read_workloads, shapes_of

SETTINGS_FILE, _WORKLOADS_FILE = "definition.json", "workload.jsonl"
_DEFINITIONS_FOLDER, _WORKLOADS_FOLDER = "definitions", "workloads"
# The limit is long because one phase covers all workloads (up to 48), and some references loop in Python.
_LIMITS = Limits(timeout_s=600.0, memory_gb=32.0)


def recognises(path: Path) -> bool:
    if os.path.isdir(path):
        return os.path.isfile(path / SETTINGS_FILE)
    return os.path.isfile(path) and (path.name == SETTINGS_FILE or _trace_set_of(path) is not None)


def describe(path: Path) -> Problem:
    file = path / SETTINGS_FILE if path.is_dir() else path
    definition, tree = read_definition(file)
    trace_set = None if file.name == SETTINGS_FILE else _trace_set_of(file)
    # SOL-ExecBench's format grew from FlashInfer-Bench's, whose problems lie together in a trace set.
    is_sol = trace_set is None
    place = trace_set / _WORKLOADS_FOLDER if trace_set else file.with_name(_WORKLOADS_FILE)
    workloads = read_workloads(
        [place] if is_sol else sorted(place.rglob("*.jsonl")), definition, mixed=not is_sol
    )
    if not workloads:
        raise ProblemError(f"{place} holds no workload for {file}.")
    # FlashInfer-Bench lets run() name its parameters as it likes.
    check_order(file, definition, tree, same_names=is_sol)
    tests = [
        Case("test", shape, tolerance=Tolerance(workload.tolerance.max_rtol, workload.tolerance.max_atol))
        for shape, workload in zip(shapes_of(workloads), workloads, strict=True)
    ]
    try:
        stored, obstacle = data_files.stored_inputs(definition, workloads, file.parent), None
    except data_files.MissingData as missing:
        stored, obstacle = [{} for _ in workloads], str(missing)
    if not is_sol and (definition.op_type == "sampling" or definition.name.startswith("dsa_topk_indexer")):
        obstacle = "has many right answers, and only a checker inside FlashInfer-Bench can tell them"
    rules = [sol_rule(it.tolerance) if is_sol else flashinfer_rule(definition) for it in workloads]
    planned = zip((case.label for case in tests), map(PlannedCase, workloads, rules, stored), strict=True)
    plan = Plan(definition, dict(planned), draws_by_name=is_sol)

    usual = collections.Counter(case.tolerance for case in tests).most_common(1)[0][0] or Tolerance()
    tests = [replace(case, tolerance=None) if case.tolerance == usual else case for case in tests]
    prefix = "sol" if is_sol else "flashinfer"
    name = f"{prefix}-{re.sub(r'[^-.A-Za-z0-9]', '_', definition.name)}"
    return Problem(
        name=name,
        format="sol",
        title=" ".join(re.sub(r"^\d+_", "", printable(definition.name)).replace("_", " ").split())[:80]
        or name,
        statement=statement(name, definition, rules),
        sha256=_sha256(plan, prefix),
        origin=str(path),
        files={f"{REFERENCE_MODULE}.py": definition.reference, PLAN_FILE: to_json(plan)},
        visible_files=(),
        # The plan is not public, because it holds the paths of data files on this machine.
        public_files=(f"{REFERENCE_MODULE}.py",),
        entry_function="run",
        cases=(*tests, *(replace(case, kind="benchmark") for case in tests)),
        inputs=tuple(definition.inputs),
        check=Check({"default": usual}, widen=False),
        rules=Rules(inputs_writable=True, zeroed_outputs=is_sol),
        limits=_LIMITS,
        aliases=(definition.name,),
        needs=needs.of_code(REFERENCE_MODULE, {REFERENCE_MODULE: tree}, obstacle),
    )


def _trace_set_of(file: Path) -> Path | None:
    """The trace set's root. FlashInfer-Bench stores a definition as definitions/[KIND/]NAME.json in it."""
    folders = Path(os.path.abspath(file)).parents[:2] if file.suffix.lower() == ".json" else ()
    return next((folder.parent for folder in folders if folder.name == _DEFINITIONS_FOLDER), None)


def _sha256(plan: Plan, prefix: str) -> str:
    """Leaves out prose and paths, except inputs' descriptions, which can decide how they are generated."""
    definition = plan.definition
    decisive = [
        [prefix, definition.op_type, definition.reference, definition.custom_inputs_entrypoint],
        [(name, it.shape, it.dtype, it.description) for name, it in definition.inputs.items()],
        [(name, it.shape, it.dtype) for name, it in definition.outputs.items()],
        [_decisive_in(case, definition) for case in plan.cases.values()],
    ]
    return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()


def _decisive_in(case: PlannedCase, definition: Definition) -> list[object]:
    workload, rule = case.workload, case.rule
    return [
        sizes_of(definition.axes, workload.axes),
        [(workload.input(name).type, workload.input(name).value) for name in definition.inputs],
        {name: tensor.sha256 for name, tensor in case.stored.items()},
        [workload.tolerance.max_rtol, workload.tolerance.max_atol],
        [rule.share, rule.largest_error, rule.allows_negative_infinity],
    ]


def with_sizes(problem: Problem, case: Case, sizes: Mapping[str, Any]) -> Problem:
    plan = from_json(Plan, problem.files[PLAN_FILE])
    planned = plan.cases[case.label]
    require_sizes(sizes, planned.workload.axes)
    if planned.stored or not all(type(size) is int and size >= 0 for size in sizes.values()):
        raise UsageError("An axis takes a whole number, and only in a workload that reads no data file.")
    workload = replace(planned.workload, axes={**planned.workload.axes, **sizes})
    plan.cases[replace(case, shape={**case.shape, **sizes}).label] = replace(planned, workload=workload)
    return replace(problem, files=problem.files | {PLAN_FILE: to_json(plan)})


FORMAT = Format(
    "sol",
    f"a {SETTINGS_FILE} or a file in a trace set's {_DEFINITIONS_FOLDER}/",
    recognises,
    describe,
    entry_readers={".json": read_solution},
    with_sizes=with_sizes,
)
