"""Judging one entry at a time from Python."""

import os
import weakref
from pathlib import Path
from typing import Any, Self

from harness.api.prompt import prompt_on
from harness.core.entry import MAIN_FILE, Entry, Source, entry_of_source
from harness.core.errors import HarnessError, UsageError
from harness.core.languages import Language
from harness.core.options import Variant, read_options
from harness.core.problem import Problem
from harness.core.result import Result
from harness.core.tasks import Evaluate
from harness.formats import kernelbench
from harness.formats.catalog import read_entry
from harness.run.backend import Backend
from harness.run.evaluation import unjudged
from harness.run.opening import open_backend
from harness.run.reply import entry_in_reply

StrPath = str | os.PathLike[str]
# A sentinel, because None is a valid reply: a model's API returns it when the model said nothing.
_NO_REPLY: Any = type("NoReply", (), {"__repr__": lambda self: "..."})()


class Session:
    """An open backend. It ends at `close`, when it is garbage-collected, and when the interpreter exits."""

    def __init__(self, device: str, root: StrPath, server: str | None, token: str | None) -> None:
        self._root = Path(root).absolute()
        self._backend = open_backend(str(device), self._root, server=server, token=token)
        self._owner_pid = os.getpid()
        self.close = weakref.finalize(self, _close, self._backend, self._owner_pid)

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._owner_pid

    @property
    def backend(self) -> Backend:
        self.require_open()
        return self._backend

    def require_open(self) -> None:
        if self.is_inherited:
            raise UsageError("This Evaluator was made before a fork. Make one in each process.")
        if not self.close.alive:
            raise UsageError("This Evaluator has been closed.")

    def problem(self, problem: Any, problem_source: Any, variant: Variant) -> Problem:
        """Load a problem. Source text is never read as a name or a path, nor the other way round."""
        backend = self.backend
        if (problem is None) == (problem_source is None):
            raise UsageError("Give either the name or path of a problem, or its text as problem_source=.")
        if problem_source is not None:
            if not isinstance(problem_source, str):
                raise UsageError(f"problem_source must be a str, not {type(problem_source).__name__}.")
            return kernelbench.from_text(problem_source, variant)
        if not isinstance(problem, str | os.PathLike):
            raise UsageError(f"problem must be a name or a path, not {type(problem).__name__}.")
        if "\n" in (name := os.fspath(problem)) and not os.path.exists(name):
            raise UsageError("A problem is given by its name or path. Pass its text as problem_source=.")
        return backend.find_problem(name, self._root, variant)


def name_of(problem: Any) -> str:
    """The name to put in the result when the problem could not be loaded."""
    return os.fspath(problem)[:4096] if isinstance(problem, str | os.PathLike) else kernelbench.TEXT_ORIGIN


def _close(backend: Backend, owner_pid: int) -> None:
    # A forked child that exits must leave its parent's judges alone.
    if os.getpid() == owner_pid:
        backend.close()


class Evaluator:
    """Judges entries on one device or one server, and keeps its processes warm between them.

    Any number of threads may share one. Its processes end at `close`, at the end of a `with` block,
    when it is garbage-collected, and when the interpreter exits.
    """

    def __init__(
        self,
        *,
        device: str = "auto",
        root: StrPath = ".",
        server: str | None = None,
        token: str | None = None,
    ) -> None:
        """`device` is auto, cpu, cuda or cuda:N. Problems are looked up by name in `root`/problems.

        If `server` is the address of a `kh serve`, that server does the judging, and names refer to its
        problems. `token` defaults to KH_TOKEN, and then to the one that `kh login` saved.
        """
        self._session = Session(device, root, server, token)

    @property
    def _backend(self) -> Backend:
        return self._session.backend

    def evaluate(
        self,
        problem: StrPath | None = None,
        submission: StrPath | None = None,
        *,
        source: Source | None = None,
        reply: Any = _NO_REPLY,
        problem_source: str | None = None,
        **options: Any,
    ) -> Result:
        """Judge the entry at the path `submission`, the text `source`, or the code in a model's `reply`.

        `problem` is a name or a path, and `problem_source` the text of a KernelBench file, which is trusted.
        The options are those of `kh eval`, as listed in docs/batches.md. Whatever the entry holds or does,
        the answer is a Result. A mistake in the call, such as an unknown problem, raises UsageError.
        """
        backend = self._backend
        settings, variant = read_options(options)
        entry = _entry_given(submission, source, reply)
        try:
            found = self._session.problem(problem, problem_source, variant)
        except UsageError:
            raise
        except HarnessError as error:
            return unjudged(error, name_of(problem), entry or MAIN_FILE, settings)
        return backend.run(Evaluate(found, entry or entry_in_reply(reply, found), settings))

    def prompt(
        self,
        problem: StrPath | None = None,
        *,
        problem_source: str | None = None,
        language: Language | None = None,
        **options: Any,
    ) -> str:
        """The problem as text for a model, with a starter in `language`. Give the options of `evaluate`."""
        settings, variant = read_options(options)
        found = self._session.problem(problem, problem_source, variant)
        return prompt_on(self._backend, found, language, settings)

    def close(self) -> None:
        """End its processes. A call under way in another thread gives `harness_error`."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def evaluate(
    problem: StrPath | None = None,
    submission: StrPath | None = None,
    *,
    source: Source | None = None,
    reply: Any = _NO_REPLY,
    problem_source: str | None = None,
    device: str = "auto",
    root: StrPath = ".",
    server: str | None = None,
    token: str | None = None,
    **options: Any,
) -> Result:
    """`Evaluator.evaluate`, once. Each call starts torch afresh, so keep an Evaluator for a loop."""
    with Evaluator(device=device, root=root, server=server, token=token) as evaluator:
        return evaluator.evaluate(
            problem, submission, source=source, reply=reply, problem_source=problem_source, **options
        )


def _entry_given(submission: StrPath | None, source: Source | None, reply: object) -> Entry | None:
    """None if the entry is in `reply`. Source text is never read as a path: a model could name any file."""
    given = [it for it in (submission, source) if it is not None]
    if not given and reply is not _NO_REPLY:
        return None
    if len(given) != 1 or not (reply is None or reply is _NO_REPLY):
        raise UsageError(
            "Give either the path of an entry, its text as source=, or a model's whole reply as reply=."
        )
    if submission is None:
        return entry_of_source(source)
    if "\n" in (path := os.fsdecode(submission)) and not os.path.exists(path):
        raise UsageError("The second argument is the path of an entry. Pass its text as source=.")
    return read_entry(path)
