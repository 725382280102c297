"""The Python API (docs/batches.md). Later releases may add to it, but not change it."""

import numbers
import os
import weakref
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack, get_args

from harness.backends.backend import Backend
from harness.backends.evaluation import unjudged
from harness.backends.opening import open_backend
from harness.formats.catalog import find_problem
from harness.schema.codec import DecodeError, decode
from harness.schema.entry import Entry
from harness.schema.errors import ProblemError, UnsupportedError, UsageError
from harness.schema.options import Options
from harness.schema.problem import Variant
from harness.schema.result import Result
from harness.schema.tasks import Evaluate
from harness.schema.text import did_you_mean

_StrPath = str | os.PathLike[str]


class _Keywords(TypedDict, total=False):
    """Each means what the option of `kh eval` with that name means, and has the same default."""

    mode: Literal["test", "benchmark", "leaderboard"]
    seed: int | None
    timeout_s: float | None
    memory_gb: float | None
    strict_configs: bool
    static_checks: bool
    require_sandbox: bool
    robust: bool
    require_kernel: bool
    plain_build: bool
    precision: Literal["fp32", "fp16", "bf16"] | None
    tf32: bool | None
    baseline: Literal["eager", "compile"]
    tolerance: float | None


class Evaluator:
    """Judges entries on one device, and keeps its processes warm between them.

    Any number of threads may share one. Its processes end at `close`, at the end of a `with` block,
    when it is garbage-collected, and when the interpreter exits.
    """

    def __init__(self, *, device: str = "auto", root: _StrPath = ".") -> None:
        """`device` is auto, cpu, cuda or cuda:N. Problems are looked up by name in `root`/problems."""
        self._root = Path(root).absolute()
        self._backend = open_backend(str(device), self._root)
        self._owner_pid = os.getpid()
        self._finalizer = weakref.finalize(self, _close, self._backend, self._owner_pid)

    def evaluate(
        self,
        problem: _StrPath,
        submission: _StrPath | None = None,
        *,
        source: str | None = None,
        **options: Unpack[_Keywords],
    ) -> Result:
        """Judge the file at the path `submission`, or else the text `source`.

        `problem` is a name or a path. The options are those of `kh eval`, as listed in docs/batches.md.
        Whatever the entry holds or does, the answer is a Result. A mistake in the call, such as an
        unknown problem, raises UsageError.
        """
        if os.getpid() != self._owner_pid:
            raise UsageError("This Evaluator was made before a fork. Make one in each process.")
        if not self._finalizer.alive:
            raise UsageError("This Evaluator has been closed.")
        settings, variant = _read_options(dict(options))
        entry = _read_entry(submission, source)
        try:
            found = find_problem(os.fspath(problem), self._root, variant)
        except (ProblemError, UnsupportedError) as error:
            return unjudged(error, os.fspath(problem), entry, settings)
        return self._backend.run(Evaluate(found, entry, settings))

    def close(self) -> None:
        """End its processes. A call under way in another thread gives `harness_error`."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def evaluate(
    problem: _StrPath,
    submission: _StrPath | None = None,
    *,
    source: str | None = None,
    device: str = "auto",
    root: _StrPath = ".",
    **options: Unpack[_Keywords],
) -> Result:
    """`Evaluator.evaluate`, once. Each call starts torch afresh, so keep an Evaluator for a loop."""
    with Evaluator(device=device, root=root) as evaluator:
        return evaluator.evaluate(problem, submission, source=source, **options)


def _close(backend: Backend, owner_pid: int) -> None:
    # A forked child that exits must leave its parent's judges alone.
    if os.getpid() == owner_pid:
        backend.close()


def _read_entry(submission: _StrPath | None, source: str | None) -> Entry:
    """Text is never taken for a path: a model's answer could name any file."""
    if submission is None and source is not None:
        if not isinstance(source, str):
            raise UsageError(f"source must be a str, not {type(source).__name__}.")
        return Entry.from_text(source)
    if submission is None or source is not None:
        raise UsageError("Give either the path of an entry, or its text as source=.")
    if "\n" in (path := os.fsdecode(submission)) and not os.path.exists(path):
        raise UsageError("The second argument is the path of an entry. Pass its text as source=.")
    return Entry.read(path)


def _read_options(given: dict[str, Any]) -> tuple[Options, Variant]:
    known = _Keywords.__annotations__
    for name in given.keys() - known.keys():
        raise UsageError(f"There is no option '{name}'.{did_you_mean(name, known)}")
    plain = {name: _plain(value) for name, value in given.items()}
    for name, value in plain.items():
        try:
            decode(known[name], value)
        except DecodeError as error:
            parts = (known[name], *get_args(known[name]))
            choices = ", ".join(it for part in parts for it in get_args(part) if isinstance(it, str))
            reason = f"expected one of {choices}" if choices else error
            raise UsageError(f"Bad option {name}: {reason}.") from None
    try:
        options, variant = decode(Options, plain), decode(Variant, plain)
    except DecodeError as error:
        raise UsageError(f"Bad option: {error}.") from None
    for name in ("timeout_s", "memory_gb"):
        if (limit := getattr(options, name)) is not None and not 0 < limit <= 1e6:
            raise UsageError(f"Bad option {name}: expected a number above 0, and at most a million.")
    return options, variant


def _plain(value: Any) -> Any:
    """NumPy's numbers as Python's."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return value
    return int(value) if isinstance(value, numbers.Integral) else float(value)
