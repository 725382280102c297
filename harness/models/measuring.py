"""Measuring a candidate's reference on drawn inputs: its rounding error, its work, its time and its floor."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from harness.core.problem import Tolerance
from harness.formats.binding import Work, is_floating
from harness.formats.native.binding import arithmetic_dtype
from harness.judge.checking.elements import dtype_name
from harness.judge.checking.tensor_stats import rms, tensor_leaves
from harness.judge.timing.floor import Floors
from harness.judge.timing.recent_times import Measured
from harness.judge.verification.precision import RELATIVE, share_used, suggestion
from harness.models.candidate import Candidate
from harness.models.cases import Cases, Shape
from harness.models.source import Unwritable
from harness.runtime.gpu_timer import GpuTimer, TimedCall
from harness.runtime.gradients import random_cotangent, with_gradients
from harness.runtime.models import without_tf32
from harness.runtime.output_forms import plain
from harness.runtime.tensor_trees import converted

# A library's product that reaches this share of a large one's rate is at the hardware's limit for its shape.
_AT_THE_LIMIT = 0.7
# A product errs about as much on its small values as on its large ones, which is how this is shaped.
_MOSTLY_RMS = Tolerance(rtol=0.25, rms=1.0)


class _FlopCounter(TorchDispatchMode):
    """torch's own FlopCounterMode also follows modules, which fails under autograd.grad."""

    def __init__(self) -> None:
        super().__init__()
        self.flops = 0
        self.products: list[Callable[[], Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(func.overloadpacket):
            self.flops += formula(*args, **(kwargs or {}), out_val=output)
            self.products.append(functools.partial(func, *args, **(kwargs or {})))
        return output


def tolerances(
    cases: Cases, shapes: Sequence[Shape], share: float | None = None
) -> tuple[dict[str, Tolerance], bool]:
    """Each dtype's tolerance, measured unless `share` is given, and whether the reference takes float64."""
    errors: dict[torch.dtype, dict[Tolerance, float]] = collections.defaultdict(dict)
    widens = True
    # The judge's reference does not use TF32, whatever the user's program does.
    with without_tf32():
        for shape in shapes:
            data = cases.generate(shape)
            cotangent = _cotangent(cases.candidate, data)
            # The inputs are compared too, since a reference may write to them.
            wide, wide_cotangent = converted((data, cotangent), torch.float64, private=True)
            ours = tensor_leaves((_answer(cases.candidate, data, cotangent), data))
            try:
                precise = tensor_leaves((_answer(cases.candidate, wide, wide_cotangent), wide))
            except RuntimeError as error:
                if isinstance(error, torch.OutOfMemoryError):
                    raise
                precise, widens = ours, False
            for mine, true in zip(ours, precise, strict=True):
                is_measured = mine.numel() and mine.shape == true.shape
                for unit in (RELATIVE, _MOSTLY_RMS) if mine.is_floating_point() else ():
                    found = share_used(mine, true.double(), unit) if is_measured else 0.0
                    least = 0.0 if widens else torch.finfo(mine.dtype).eps
                    errors[mine.dtype][unit] = max(errors[mine.dtype].get(unit, 0.0), found, least)
    given = share is not None and Tolerance(rtol=share, rms=share)
    return {dtype_name(dtype): given or _tolerance_for(it, dtype) for dtype, it in errors.items()}, widens


def _tolerance_for(errors: dict[Tolerance, float], dtype: torch.dtype) -> Tolerance:
    """What `kh verify` would suggest, unless that would let its planted scale error pass."""
    error, planted = errors[RELATIVE], 0.05 if dtype.itemsize < 4 else 0.01
    if error > 2 * planted:
        raise Unwritable(
            f"its {dtype_name(dtype)} answer is up to {error:.0%} from its float64 run, so no tolerance "
            "could tell right from wrong. It is random, or very sensitive to rounding"
        )
    share = min(suggestion(error, dtype).rtol, max(planted / 2, float(f"{2 * error:.2g}")))
    of_rms = float(f"{2 * errors[_MOSTLY_RMS]:.2g}")
    if of_rms * _MOSTLY_RMS.rtol <= planted / 2 < share:
        return Tolerance(rtol=of_rms * _MOSTLY_RMS.rtol, rms=of_rms)
    return Tolerance(rtol=share, rms=share)


def ignored_inputs(cases: Cases, shape: Shape, *, widens: bool) -> list[str]:
    """The floating tensors that the answer does not depend on, such as one that gives only its dtype."""
    dtype = torch.float64 if widens else None
    data, other = (converted(cases.generate(shape, seed), dtype) for seed in (0, 1))
    right = tensor_leaves(_answer(cases.candidate, data, None))

    def matters(place: int) -> bool:
        changed = tensor_leaves(
            _answer(cases.candidate, (*data[:place], 1 - 3 * other[place], *data[place + 1 :]), None)
        )
        return not all(is_near(*pair, 1e-10) for pair in zip(changed, right, strict=True))

    inputs = enumerate(cases.candidate.origin.inputs)
    return [it.name for place, it in inputs if is_floating(data[place]) and not matters(place)]


def is_near(got: torch.Tensor, right: torch.Tensor, share: float) -> bool:
    is_alike = (got.shape, got.dtype) == (right.shape, right.dtype)
    return is_alike and torch.allclose(got, right, share, share * rms(right.float()), equal_nan=True)


def work_of(candidate: Candidate, data: tuple[Any, ...]) -> Work:
    """A backward pass reads the inputs again, and the output's gradient. Only products count as FLOPs."""
    cotangent = _cotangent(candidate, data)
    with _FlopCounter() as counter:
        answer = _answer(candidate, data, cotangent)
    read = _bytes_in(data) * (2 if candidate.graded else 1) + _bytes_in(cotangent)
    written = _bytes_in(answer)
    return Work(read + written, counter.flops, arithmetic_dtype(data), written)


class Stopwatch:
    """Times candidates on one device with the judge's timer, which leaves out Python's time on a GPU."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._known = device, dict[Any, Measured]()
        with self._on_device():
            self._timer = GpuTimer() if device.type == "cuda" else None

    def time_and_floor_us(self, cases: Cases) -> tuple[float, float]:
        """The totals over all the calls of the benchmarks' shapes."""
        time_us = floor_us = 0.0
        with self._on_device():
            for shape, count in cases.benchmarks():
                # With indices this runs on the CPU, which finds one that is out of range before a GPU does.
                work = work_of(cases.candidate, data := cases.generate(shape))
                data = converted(data, device=self._device)
                call = functools.partial(_answer, cases.candidate, data, _cotangent(cases.candidate, data))
                own_us = self._time(call).event_us
                time_us += count * own_us
                floor_us += count * min(self._floor_us(call, work), own_us)
        return time_us, floor_us

    def _floor_us(self, call: Callable[[], Any], work: Work) -> float:
        # Without the bytes written, it times copies. The judge's own kernels serve only its one GPU.
        floors = Floors(self._device, self._time, self._recall_or_measure)
        floor = floors.of(dataclasses.replace(work, bytes_written=None))
        if floor.bound == "memory":
            return floor.event_us
        with _FlopCounter() as counter:
            call()
        with torch.no_grad():
            products_us = self._time(lambda: [it() for it in counter.products]).event_us
        return min(products_us, floor.event_us / _AT_THE_LIMIT)

    @contextlib.contextmanager
    def _on_device(self) -> Iterator[None]:
        """The timer works on the current GPU's default stream, and the floor's probes draw random numbers."""
        gpus = [self._device] if self._device.type == "cuda" else []
        stream = torch.cuda.default_stream(self._device) if gpus else None
        with (
            torch.cuda.device(self._device if gpus else -1),
            torch.cuda.stream(stream),
            torch.random.fork_rng(gpus),
        ):
            yield

    def _time(self, call: Callable[[], Any]) -> Measured:
        return Measured(min(TimedCall(self._timer, call).samples_us()))

    def _recall_or_measure(self, key: Any, measure: Callable[[], Measured]) -> Measured:
        return self._known.get(key) or self._known.setdefault(key, measure())


def _cotangent(candidate: Candidate, data: tuple[Any, ...]) -> Any:
    if not candidate.graded:
        return None
    rng = torch.Generator(tensor_leaves(data)[0].device).manual_seed(1)
    return random_cotangent(_answer(candidate, converted(data, private=True), None), rng)


def _answer(candidate: Candidate, data: tuple[Any, ...], cotangent: Any) -> Any:
    with torch.no_grad():
        if cotangent is None:
            return plain(candidate.reference(*data))
        graded = [place for place, it in enumerate(candidate.origin.inputs) if it.name in candidate.graded]
        return with_gradients(lambda it: candidate.reference(*it), data, graded, cotangent)


def _bytes_in(value: Any) -> int:
    return sum(min(it.nbytes, it.untyped_storage().nbytes()) for it in tensor_leaves(value))
