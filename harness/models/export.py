"""Judging an entry for use in a real program, and writing it as a package that needs no harness."""

import dataclasses
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.core.entry import Entry, EntryPoint, hash_of
from harness.core.entry_files import write_files
from harness.core.errors import UnsupportedError, UsageError
from harness.core.languages import COMPILERS
from harness.core.problem import Problem, Rules
from harness.core.result import Result
from harness.core.tasks import Evaluate, OnProgress, Progress, about
from harness.core.verdict import Verdict
from harness.host.devices import Device
from harness.lint.report import lint
from harness.models.package import package_files
from harness.models.streams import default_stream_uses
from harness.run.backend import Backend

_HERE = Path(__file__).parent
_SANITIZED, _IN_A_GRAPH = "under the sanitizer", "in a CUDA graph"
# Each step, and the function of trial.py that it calls.
_STEPS = {"called eagerly": "eager", "under torch.compile": "compiled"}
_GPU_STEPS = {_SANITIZED: "eager", "on a side stream": "side_stream", _IN_A_GRAPH: "cuda_graph"}
_ON_DEFAULT_STREAM = (
    "The entry uses the default stream whatever the current one is. So the package runs it there, in order "
    "with the current one, and a CUDA graph gets the reference. To lift both limits, change these lines:"
)
# What pip must install for a language, where that has another name. torch builds extensions with ninja.
_LIBRARIES = {"gluon": "triton", "cuda": "ninja"}
_INIT = '''"""A judged kernel. Call `kernel(...)`; the torch.library operator is `kernel.op`."""

from pathlib import Path

from .wrapper import Operator

kernel = Operator(Path(__file__).parent, __name__.replace(".", "_"))
'''
_PYPROJECT = """[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{name}"
version = "1+{digest}"
requires-python = ">=3.11"
dependencies = {dependencies}

[tool.hatch.build.targets.wheel.force-include]
"{folder}" = "{name}"
"""


def package_name(problem: Problem) -> str:
    return re.sub(r"[^a-z0-9]+", "_", f"kh_{problem.name.lower()}").strip("_")


def export(
    backend: Backend, device: Device, task: Evaluate, out: Path, on_progress: OnProgress
) -> Iterator[tuple[str, Result]]:
    """Yields each way of calling the entry, with its result. `out` is written unless the last fails."""
    problem, entry = task.problem, task.entry
    if os.path.lexists(out) and not (out.is_dir() and not any(out.iterdir())):
        raise UsageError(f"{out} exists already. Name a new or empty folder.")
    report = lint(problem, entry)
    if refusal := report.refusal(on_gpu=True):
        fields = {"verdict": refusal.verdict, "message": refusal.message, "detail": refusal.detail}
        yield "read", Result(problem=problem.name, submission=entry.path, **fields)  # type: ignore[arg-type]
        return
    if not device.is_gpu and report.languages != ("torch",):
        raise UnsupportedError(
            f"A package serves the device that it was judged on, and {report.languages[0]} needs a GPU. "
            "Export it on one."
        )
    files, cases = package_files(problem, entry, device)
    files |= {"__init__.py": _INIT, "wrapper.py": (_HERE / "wrapper.py").read_text()}
    trial_files = {f"exported/{name}": text for name, text in files.items()}
    trial_files["trial.py"] = (_HERE / "trial.py").read_text()
    # Every case becomes a test, so each is checked with its gradients, and none is timed.
    tests = tuple(dataclasses.replace(it, kind="test", direction="forward") for it in cases)
    small = tuple(it for it in problem.cases_of("test") if not it.raises)
    if device.is_gpu and (lines := default_stream_uses(entry)):
        on_progress(Progress("\n".join([_ON_DEFAULT_STREAM, *lines]), kind="warning"))
    for step, way in (_STEPS | _GPU_STEPS if device.is_gpu else _STEPS).items():
        options = dataclasses.replace(
            task.options, mode="test", static_checks=False, sanitize=step == _SANITIZED
        )
        # The sanitizer is far too slow for the large cases.
        tried = dataclasses.replace(problem, cases=small if step == _SANITIZED else tests)
        if way != "eager":
            # The fake implementation traces the reference, which may use what the problem bans.
            tried = dataclasses.replace(tried, rules=Rules())
        if step == _IN_A_GRAPH:
            tried = dataclasses.replace(tried, check=dataclasses.replace(problem.check, gradients=()))
        trial = Entry(entry.path, trial_files, EntryPoint(way, "arguments", "trial.py", pretends_gpu=False))
        result = backend.run(Evaluate(tried, trial, options), about(step, on_progress))
        # These commands would judge the bare entry, which may well pass.
        yield step, dataclasses.replace(result, replay=None, debug=None, source_sha256=entry.sha256)
        # A missing sanitizer is reported before any case is called. One that began and gave up is no pass.
        is_skipped = step == _SANITIZED and result.verdict is Verdict.UNSUPPORTED and not result.cases
        if not (result.accepted or is_skipped):
            return
    libraries = {
        _LIBRARIES.get(it) or (COMPILERS[it].install_as if it in COMPILERS else it) for it in report.languages
    }
    _write(
        out, package_name(problem), files, sorted({"torch", *libraries}), "cuda" if device.is_gpu else "cpu"
    )


def _write(out: Path, name: str, files: dict[str, str], dependencies: list[str], backend: str) -> None:
    """Hugging Face's `kernels` looks in build/torch-BACKEND, and pip is told to install that folder."""
    folder, digest = f"build/torch-{backend}", hash_of(files)[:12]
    metadata = {
        "name": name.replace("_", "-"),
        "id": f"{name}_{digest}",
        "version": 1,
        "license": "NOASSERTION",
    }
    files = files | {
        "metadata.json": json.dumps(metadata | {"python-depends": [], "backend": {"type": backend}})
    }
    project = _PYPROJECT.format(
        name=name, digest=digest, dependencies=json.dumps(dependencies), folder=folder
    )
    (out := out.resolve()).parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as scratch:
        whole = Path(scratch, "package")
        write_files(whole, {"pyproject.toml": project} | {f"{folder}/{it}": files[it] for it in files})
        whole.replace(out)
