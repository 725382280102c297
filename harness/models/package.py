"""The files from which wrapper.py makes an operator: the entry, the reference and what was judged."""

import contextlib
import dataclasses
import json
import random
import re
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
)
from torch.utils import _pytree as pytree

from harness.contest.board.boards import Board
from harness.contest.store.record import read_record
from harness.core.entry import Entry
from harness.core.entry_files import write_files
from harness.core.errors import HarnessError, ProblemError, UnsupportedError, UsageError
from harness.core.problem import Case, Problem
from harness.formats.native import takes_distribution
from harness.formats.native.problem_toml import CaseReader
from harness.host.devices import Device
from harness.models import wrapper
from harness.models.streams import default_stream_uses
from harness.runtime.shapes_only import ShapesOnly

_TYPES = {bool: "bool", int: "SymInt", float: "float", str: "str", torch.dtype: "ScalarType"}


def leader(boards: Sequence[Board], problem: Problem, device: Device) -> tuple[Entry, list[Case]]:
    """The leader's source and its hidden cases. Only an accepted, fresh record has a rank."""
    boards = [it for it in boards if it.current and it.current.sha256 == problem.sha256]
    boards = [it for it in boards if all(row.latest.fits_today(problem.sha256) for row in it.leaders)]
    here = [it for it in boards if it.device == device.name]
    for row in (it.leaders[0] for it in here if it.leaders):
        records = [read_record(run.path) for run in row.pool]
        hidden = [
            Case("hidden", it.shape) for record in records for it in record.cases if it.kind == "hidden"
        ]
        return Entry.from_files(records[-1].files, records[-1].submission), hidden
    reasons = [f" {row.author}/{row.name} is not ranked: {row.reason}." for it in here for row in it.rows[:1]]
    reasons += [f" There are records for {it.device}." for it in boards if it not in here]
    raise UsageError(
        f"{problem.name} has no accepted, fresh record for {device.name}.{''.join(reasons)} "
        "Run `kh submit` or `kh rejudge` on this device."
    )


def package_files(
    problem: Problem, entry: Entry, device: Device, hidden: Sequence[Case] | None = None
) -> tuple[dict[str, str], list[Case]]:
    """The files, and the cases that they describe. Without `hidden`, new ones are drawn. No entry runs."""
    if problem.format != "native":
        raise UsageError(
            f"{problem.name} is not a folder with a problem.toml, and only those make operators."
        )
    if (points := entry.entry_points(problem))[0].convention == "destination":
        raise UsageError(
            f"{entry.path} is passed its outputs. Call it from a Python function that returns them."
        )
    with _problem_code(problem) as (inputs, reference), torch.random.fork_rng(devices=[]):
        reader = CaseReader(problem.format_version, takes_distribution(problem.files["inputs.py"]))
        if is_export := hidden is None:
            hidden = list(
                map(reader.read_hidden, getattr(inputs, "hidden_shapes", lambda _: [])(random.Random()))
            )
        cases = list({it.label: it for it in (*hidden, *problem.cases) if not it.raises}.values())
        layouts: dict[str, list[wrapper.Layout]] = {"public": [], "hidden": []}
        types: list[set[str]] = [set() for _ in problem.inputs]
        backward_of = [problem.inputs.index(name) for name in problem.backward_of]
        smallest = next(it for it in problem.cases if not it.raises)
        for case in cases:
            shape = {key: value for key, value in case.shape.items() if key not in reader.own_keys}
            # Only the layouts matter, and a CPU would take seconds to draw a large case.
            with ShapesOnly():
                data = inputs.generate(torch.Generator(), **shape)
                data = (*data, reference(*data).contiguous()) if backward_of else data
            layouts["hidden" if case.kind == "hidden" else "public"].append(
                wrapper.layout(wrapper.summary(data))
            )
            for seen, name, value in zip(types, problem.inputs, data, strict=True):
                seen.add(_schema_type(name, value))
            if case.label == smallest.label:
                outputs = tuple(data[it] for it in backward_of) or _outputs(problem, reference, data)
                if is_export:
                    _require_traceable(problem, reference, data[:-1] if backward_of else data)
    judged = {
        "schema": ", ".join(
            f"{it} input{i}" for i, it in enumerate(map(_common_type, problem.inputs, types))
        ),
        "outputs": pytree.treespec_dumps(pytree.tree_structure(outputs)),
        "gradients": problem.gradient_inputs,
        "backward_of": backward_of,
        "entry_points": [dataclasses.asdict(it) for it in points],
        "capability": device.capability if device.is_gpu else [],
        "default_stream": device.is_gpu and bool(default_stream_uses(entry)),
        **layouts,
    }
    # inputs.py gives the hidden cases away, so it is left out unless the reference needs it.
    needs_inputs = any(re.search(r"(?m)^\s*(from|import)\b.*\binputs\b", it) for it in problem.files.values())
    files = {
        f"problem/{name}": it for name, it in problem.files.items() if needs_inputs or name != "inputs.py"
    }
    files |= {f"entry/{name}": text for name, text in entry.files.items()}
    return files | {"judged.json": json.dumps(judged, indent=1)}, cases


@contextlib.contextmanager
def _problem_code(problem: Problem) -> Iterator[tuple[Any, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), problem.files)
        package = f"kh_{secrets.token_hex(6)}"
        try:
            yield (
                wrapper.import_privately(package, [Path(folder)], "inputs"),
                wrapper.load_reference(package, Path(folder), ()),
            )
        except HarnessError:
            raise
        except Exception as error:
            raise ProblemError(f"The code of {problem.name} failed: {error!r}. Run `kh verify`.") from error


def _outputs(problem: Problem, reference: Any, data: Sequence[Any]) -> Any:
    tensors = [it for it in data if isinstance(it, torch.Tensor)]
    versions, outputs = [it._version for it in tensors], reference(*data)
    if problem.rules.inputs_writable or versions != [it._version for it in tensors]:
        raise UnsupportedError(
            f"{problem.name} lets an entry write to its inputs, and an operator of ours may not."
        )
    if not all(isinstance(it, torch.Tensor) for it in pytree.tree_leaves(outputs)):
        raise UnsupportedError(
            f"{problem.name} must return only tensors, alone or in tuples, lists or dicts."
        )
    return outputs


def _require_traceable(problem: Problem, reference: Any, data: Sequence[Any]) -> None:
    """The reference is the operator's fake implementation. If it cannot be, that is not the entry's fault."""
    try:
        with FakeTensorMode(allow_non_fake_inputs=True) as mode:
            reference(*pytree.tree_map_only(torch.Tensor, mode.from_tensor, data))
    except (DataDependentOutputException, DynamicOutputShapeException) as error:
        raise UnsupportedError(
            f"The reference of {problem.name} reads a tensor's values in Python or for a shape ({error}), "
            "so torch.compile cannot learn the output's shape from it."
        ) from None


def _schema_type(name: str, value: Any) -> str:
    if value is None or isinstance(value, torch.Tensor):
        return "None" if value is None else "Tensor"
    if isinstance(value, list | tuple) and (kinds := set(map(type, value)) or {int}) in ({int}, {float}):
        return f"{_TYPES[kinds.pop()]}[]"
    if type(value) not in _TYPES:
        raise UnsupportedError(
            f"The input {name} is a {type(value).__name__}, which an operator cannot take."
        )
    return _TYPES[type(value)]


def _common_type(name: str, seen: set[str]) -> str:
    """Any input may be None, so that such a call reaches the reference."""
    kinds = seen - {"None"} or {"Tensor"}
    if len(kinds) > 1 and kinds != {"SymInt", "float"}:
        raise UnsupportedError(
            f"The input {name} is {' or '.join(sorted(kinds))}, and an operator takes one type."
        )
    return f"{'Scalar' if len(kinds) > 1 else kinds.pop()}?"
