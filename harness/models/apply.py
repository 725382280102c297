"""Putting a workspace's leaders into a live model. They run unconfined, so only ranked entries are taken."""

import contextlib
import functools
import secrets
import sys
import tempfile
import threading
import time
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from harness.contest.board.index import read_leaderboard
from harness.contest.store.workspace import Store
from harness.core.comparison import paired_ratio
from harness.core.entry_files import write_files
from harness.core.errors import UsageError
from harness.core.problem import Problem, Tolerance
from harness.formats import catalog
from harness.host.devices import resolve_device
from harness.models.origin import Origin, Reader, data_reader, matches, name_of, read_origin
from harness.models.package import leader, package_files
from harness.models.source import ORIGINAL, original, replaced_in
from harness.models.wrapper import Operator

_TIMED_PAIRS = 15


@dataclass
class Applied:
    kernels: dict[str, Operator] = field(default_factory=dict)
    """The operators that are in the model, by problem."""
    notes: dict[str, str] = field(default_factory=dict)
    """What became of each problem."""
    _undoing: contextlib.ExitStack = field(default_factory=contextlib.ExitStack, repr=False)

    @property
    def hits(self) -> int:
        return sum(it.hits for it in self.kernels.values())

    @property
    def fallbacks(self) -> int:
        return sum(it.fallbacks for it in self.kernels.values())

    def undo(self) -> None:
        self._undoing.close()

    def __str__(self) -> str:
        counts = {name: f" {it.hits} hits, {it.fallbacks} fallbacks." for name, it in self.kernels.items()}
        return "\n".join(f"{name}: {note}{counts.get(name, '')}" for name, note in self.notes.items())


def apply(
    model: torch.nn.Module,
    root: str | Path = ".",
    *,
    example_inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    problems: Collection[str] | None = None,
) -> Applied:
    """With `example_inputs`, only swaps that leave the model right and make it faster are kept."""
    if not isinstance(model, torch.nn.Module):
        raise UsageError(f"apply takes a torch.nn.Module, not a {type(model).__name__}.")
    if not isinstance(example_inputs, tuple | list | Mapping | None):
        raise UsageError(
            "example_inputs must be a tuple of the model's arguments, or a dict of its keywords."
        )
    devices = {it.device for it in (*model.parameters(), *model.buffers())} or {torch.device("cpu")}
    device, applied = min(devices, key=lambda it: (it.type == "cpu", str(it))), Applied()
    swaps = list(_swaps(model, Path(root), device, problems, applied.notes))
    if not swaps:
        raise UsageError(
            f"No captured problem in {Path(root).resolve()} has an entry for this model. {applied}".strip()
        )
    with contextlib.ExitStack() as installed:
        for swap in swaps:
            is_kept, finding = True, ""
            if example_inputs is not None:
                is_kept, finding = _try(swap, functools.partial(_run, model, example_inputs, device), device)
            applied.notes[swap.problem.name] = f"{swap.entry} is {'in' if is_kept else 'left out'}{finding}."
            if is_kept:
                installed.enter_context(swap.installed())
                applied.kernels[swap.problem.name] = swap.kernel
        for kernel in applied.kernels.values():
            kernel.hits = kernel.fallbacks = 0
        applied._undoing = installed.pop_all()
    return applied


@dataclass(frozen=True)
class _Swap:
    problem: Problem
    entry: str
    origin: Origin
    read: Reader
    kernel: Operator
    places: list[tuple[Any, str]]
    """Each owner and attribute to replace: a module's `forward`, or a Python module's function."""
    folder: tempfile.TemporaryDirectory[str]
    """Triton and the compilers read an entry's files long after its import."""
    _thread: threading.local = field(default_factory=threading.local)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for owner, name in self.places:
                stack.enter_context(replaced_in(vars(owner), name, self._replacement(getattr(owner, name))))
            yield

    def _replacement(self, previous: Any) -> Any:
        first, is_method = getattr(previous, ORIGINAL, previous), self.origin.kind == "module"
        function, thread = previous.__func__ if is_method else previous, self._thread
        # Code that reads `training` was captured, and judged, in one of the two modes.
        reads_mode = is_method and "training" in self.problem.files["reference.py"]
        mode = reads_mode and previous.__self__.training

        @functools.wraps(function, updated=())
        def replacement(*args: Any, **kwargs: Any) -> Any:
            if getattr(thread, "is_inside", False):
                # The entry itself has called the function that it replaces.
                return function(*args, **kwargs)
            target = args[0] if is_method else function
            data = (
                () if reads_mode and mode != target.training else self.read(target, args[is_method:], kwargs)
            )
            thread.is_inside = True
            try:
                return self.kernel(*data, fallback=lambda: function(*args, **kwargs))
            finally:
                thread.is_inside = False

        setattr(replacement, ORIGINAL, first)
        # As a method, it follows a copy of the model, and uses that copy's weights.
        return types.MethodType(replacement, previous.__self__) if is_method else replacement


def _swaps(
    model: torch.nn.Module,
    root: Path,
    device: torch.device,
    chosen: Collection[str] | None,
    notes: dict[str, str],
) -> Iterator[_Swap]:
    origins = {name: it for name, path in catalog.problem_paths(root).items() if (it := read_origin(path))}
    for name in set(chosen or ()) - origins.keys():
        raise UsageError(f"There is no captured problem '{name}' in {root.resolve()}.")
    hardware = resolve_device(str(device))
    for name, origin in origins.items():
        if chosen is not None and name not in chosen:
            continue
        namesakes = _namesakes(model, origin)
        if not (namesakes and Store(root).entries(name)):
            notes[name] = "it has no entry." if namesakes else f"the model has no {origin.qualname}."
            continue
        if not (places := [place for place, target in namesakes.items() if matches(origin, target)]):
            if any(matches(other, it) for other in origins.values() for it in namesakes.values()):
                notes[name] = f"it is for another {origin.qualname}."
                continue
            raise UsageError(
                f"{origin.qualname} has changed since {name} was captured: its code, or an attribute that "
                "its code reads. Capture it again."
            )
        if any(hasattr(getattr(*place), ORIGINAL) for place in places):
            raise UsageError(
                f"{origin.qualname} has been replaced already. Call undo() on the earlier result."
            )
        problem = catalog.describe(catalog.problem_paths(root)[name])
        entry, hidden = leader(read_leaderboard(root, name).boards, problem, hardware)
        folder = tempfile.TemporaryDirectory()
        write_files(Path(folder.name), package_files(problem, entry, hardware, hidden)[0])
        kernel = Operator(Path(folder.name), f"kh_{secrets.token_hex(6)}")
        try:
            _ = kernel.entry
        except Exception as error:
            raise UsageError(f"{entry.path} cannot be imported here: {error!r}.") from error
        yield _Swap(
            problem, entry.path, origin, data_reader(origin, namesakes[places[0]]), kernel, places, folder
        )


def _namesakes(model: torch.nn.Module, origin: Origin) -> dict[tuple[Any, str], Any]:
    """Whatever has the captured class's or function's name, by the place that would be replaced."""
    wanted = (origin.module, origin.qualname)
    if origin.kind == "module":
        return {(it, "forward"): it for it in model.modules() if name_of(it) == wanted}
    # The files that define the model may have imported the function under a name of their own.
    homes = {origin.module, *(kind.__module__ for it in model.modules() for kind in type(it).__mro__)}
    return {
        (home, name): it
        for home in filter(None, map(sys.modules.get, homes))
        for name, it in zip(vars(home), map(original, vars(home).values()), strict=True)
        if isinstance(it, types.FunctionType | types.BuiltinFunctionType) and name_of(it) == wanted
    }


def _run(model: torch.nn.Module, inputs: Any, device: torch.device) -> tuple[list[torch.Tensor], float]:
    """The output's tensors and the time in microseconds. Buffers and random states are left as they were."""
    buffers, gpus = [(it, it.clone()) for it in model.buffers()], [device] if device.type == "cuda" else []
    with torch.no_grad(), torch.random.fork_rng(gpus):
        try:
            torch.get_device_module(device).synchronize(device)
            started = time.perf_counter()
            output = model(**inputs) if isinstance(inputs, Mapping) else model(*inputs)
            torch.get_device_module(device).synchronize(device)
            time_us = 1e6 * (time.perf_counter() - started)
            return [it.clone() for it in tree_leaves(output) if isinstance(it, torch.Tensor)], time_us
        finally:
            for buffer, saved in buffers:
                buffer.copy_(saved)


def _try(
    swap: _Swap, run: Callable[[], tuple[list[torch.Tensor], float]], device: torch.device
) -> tuple[bool, str]:
    """Whether to keep the swap, and the words for why."""
    if not (expected := run()[0]):
        raise UsageError(
            "The model returns no tensor, alone or in a tuple, list or dict, so it cannot be checked."
        )
    try:
        with swap.installed():
            got = run()[0]
    except Exception as error:
        return False, f": the model raised {error!r}"
    if not swap.kernel.hits:
        return False, ": no call of the example is like those that were judged"
    # A deep model magnifies any change of rounding, so what that alone does to its output is allowed too.
    with (
        swap.installed(),
        replaced_in(vars(swap.kernel), "entry", _rounding_otherwise(swap.kernel.reference)),
    ):
        rounded = run()[0]
    agrees = functools.partial(_agrees, swap.problem)
    if len(got) != len(expected) or not all(map(agrees, got, expected, rounded)):
        return False, ": it changes the model's output by more than rounding and the tolerance allow"
    before_us, after_us = [], []
    for _ in range(_TIMED_PAIRS):
        before_us.append(run()[1])
        with swap.installed():
            after_us.append(run()[1])
    timed = paired_ratio("", before_us, after_us, on_gpu=device.type == "cuda")
    if not timed.measurable:
        return False, ": it makes no measurable difference"
    return timed.second_is_faster, f": the model takes {timed.ratio:.2f} times as long with it"


def _rounding_otherwise(reference: Callable[..., Any]) -> Callable[..., Any]:
    """The reference, with each value of its output moved at random by up to one unit in the last place."""

    def moved(output: torch.Tensor) -> torch.Tensor:
        if not output.is_floating_point():
            return output
        # The model may draw random numbers too, and must get the same ones in every run.
        generator, unit = torch.Generator(output.device), torch.finfo(output.dtype).eps
        factors = torch.empty_like(output, dtype=torch.float64).uniform_(
            1 - unit, 1 + unit, generator=generator
        )
        return factors.mul_(output).to(output.dtype)

    return lambda *data: tree_map_only(torch.Tensor, moved, reference(*data))


def _agrees(problem: Problem, got: torch.Tensor, expected: torch.Tensor, rounded: torch.Tensor) -> bool:
    """Errors spread from layer to layer, so the tolerance is applied to the error's rms."""
    if (got.shape, got.dtype) != (expected.shape, expected.dtype) or not expected.is_floating_point():
        return got.dtype == expected.dtype and torch.equal(got, expected)
    # The model's output may have a dtype that the problem does not, as float32 logits of a bfloat16 model do.
    allowed = problem.check.tolerance_for(str(got.dtype).removeprefix("torch."))
    allowed = allowed or next(iter(problem.check.tolerances.values()), Tolerance())
    error = (got.double() - expected.double()).where(got != expected, 0).norm()
    size = expected.double().nan_to_num(0, 0, 0).norm()
    limit = allowed.atol * expected.numel() ** 0.5 + (allowed.rtol + allowed.rms) * size
    if rounded.shape == expected.shape:
        limit += (rounded.double() - expected.double()).nan_to_num(0, 0, 0).norm()
    return bool(error <= limit)
