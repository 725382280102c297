"""`harness.capture`: watching a model run, ranking what it called, and writing one of those as a problem."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from harness.core.entry_files import write_files
from harness.core.errors import UsageError
from harness.core.text import did_you_mean
from harness.models.candidate import Candidate
from harness.models.cases import Cases
from harness.models.measuring import Stopwatch
from harness.models.origin import Target, name_of
from harness.models.problem_files import captured_files
from harness.models.recording import Recorder, reason_for
from harness.models.source import ORIGINAL, original, replaced_in


@dataclass(frozen=True)
class Ranked:
    """The times are totals over the calls that were seen, with their backward passes if there were any."""

    name: str
    calls: int
    time_us: float
    floor_us: float


class Found:
    """What `capture` saw. Print it for a table."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    @property
    def refused(self) -> dict[str, str]:
        """Why each of these names cannot become a problem."""
        return {name: it for name, it in self._recorder.named().items() if isinstance(it, str)}

    @torch.inference_mode(False)
    def ranking(self) -> list[Ranked]:
        """By the time above the floor. It times the copied code on drawn inputs, and never the model."""
        rows, stopwatch_on = [], functools.cache(Stopwatch)
        for name, candidate in self._recorder.named().items():
            if isinstance(candidate, Candidate):
                try:
                    times_us = stopwatch_on(candidate.device).time_and_floor_us(Cases(candidate))
                    rows.append(Ranked(name, candidate.calls.total(), *times_us))
                except Exception as error:
                    self._recorder.refuse(candidate, reason_for(error))
        return sorted(rows, key=lambda it: it.floor_us - it.time_us)

    def __str__(self) -> str:
        rows = self.ranking()
        width = max(len(name) for name in ("candidate", *(it.name for it in rows)))
        lines = [f"{'candidate':{width}}  calls    time us   floor us  could save us"]
        for it in rows:
            times = f"{it.time_us:10.0f} {it.floor_us:10.0f} {it.time_us - it.floor_us:14.0f}"
            lines.append(f"{it.name:{width}} {it.calls:6} {times}")
        for reason in dict.fromkeys(self.refused.values()):
            lines.append(
                _refusal(", ".join(name for name, it in self.refused.items() if it == reason), reason)
            )
        return "\n".join(lines)

    @torch.inference_mode(False)
    def write(self, name: str, folder: str | os.PathLike[str]) -> Path:
        """Write that candidate as a native problem, in a folder that is new or empty."""
        named, path = self._recorder.named(), Path(folder)
        if (candidate := named.get(name)) is None:
            seen = f"Choose from {', '.join(named)}." if named else "Call the model inside the `with` block."
            raise UsageError(f"Nothing named {name!r} was called.{did_you_mean(name, named)} {seen}")
        if isinstance(candidate, str):
            raise UsageError(_refusal(name, candidate))
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise UsageError(f"{path} already exists, and is not an empty folder.")
        try:
            files = captured_files(Cases(candidate))
        except Exception as error:
            raise UsageError(_refusal(name, reason_for(error))) from error
        write_files(path, files)
        candidate.origin.write(path)
        return path


@contextlib.contextmanager
def capture(
    model: torch.nn.Module, functions: Iterable[Target] = (), *, max_submodules: int = 8
) -> Iterator[Found]:
    """Watch the model's modules, and `functions`, for the length of a `with` block.

    A module with more than `max_submodules` inside it is left out, since it would outrank its own parts.
    """
    if not isinstance(model, torch.nn.Module):
        raise UsageError(f"capture takes a torch.nn.Module, not a {type(model).__name__}.")
    recorder = Recorder(max_submodules)
    with contextlib.ExitStack() as undo:

        def watch(scope: dict[str, Any], key: str, target: Target, call: Target) -> None:
            @functools.wraps(call, updated=())
            def watched(*args: Any, **kwargs: Any) -> Any:
                return recorder.call(target, call, args, kwargs)

            vars(watched)[ORIGINAL] = call
            undo.enter_context(replaced_in(scope, key, watched))

        for function in functions:
            scopes = (getattr(it, "__dict__", {}) for it in list(sys.modules.values()))
            places = [(scope, key) for scope in scopes for key, it in list(scope.items()) if it is function]
            if not callable(function) or not places:
                name = name_of(function)[1] if callable(function) else repr(function)
                raise UsageError(
                    f"{name} cannot be watched: it is not a function at the top of a Python module."
                )
            for scope, key in places:
                watch(scope, key, original(function), function)
        for module in model.modules():
            if original(module) is module:
                watch(vars(module), "forward", module, module.forward)
        yield Found(recorder)


def _refusal(name: str, reason: str) -> str:
    return f"{name} cannot be captured: {reason}."
