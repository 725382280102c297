"""Drawing a problem's inputs from other distributions, since its own are often too mild to show a fault.

Only free inputs change: those that are plain random numbers, with no structure that other values would break.
"""

import collections
import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from harness.core.debugging import DRAW_NAMES
from harness.core.errors import ProblemError
from harness.core.problem import DISTRIBUTIONS, Case
from harness.formats.binding import Binding
from harness.judge.checking.tensor_stats import tensor_leaves
from harness.runtime.tensor_trees import address_of, is_dense, tensors_in, whole_storage
from harness.runtime.torch_internals import times_written, tree_leaves

OTHER_WEIGHTS, BROADCAST_GRADIENT = DRAW_NAMES["weights"], DRAW_NAMES["broadcast-gradient"]
# A float32 exponential overflows above 88, which uniform values of this rms exceed.
_LARGE_RMS, _SMALL_FACTOR = 60.0, 1e-3
# Along each of one or two axes, the scale grows by 2 to this power. More axes share the growth of two.
_OCTAVES = 3.0
# These resemble the outliers in a language model's activations.
_OUTLIER_SHARE, _OUTLIER_FACTOR = 1 / 64, 30.0
# The operators that make random values, that keep them random (copies, views, scalings), and that shift them.
_RANDOM = {"rand", "randn", "rand_like", "randn_like", "normal", "normal_", "uniform_"}
_KEEPING = {
    *("to", "cuda", "cpu", "float", "double", "half", "bfloat16", "type", "clone", "contiguous", "detach"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "t", "expand", "getitem"),
    *("get", "requires_grad", "mul", "rmul", "imul", "div", "truediv", "itruediv", "neg"),
}
_SHIFTING = {"add", "radd", "iadd", "sub", "rsub", "isub"}


class NoSuchDraw(ProblemError):
    """The draw would change nothing, or the reference cannot take it."""


def _both_signs(values: torch.Tensor) -> bool:
    low, high = (bound.item() for bound in torch.aminmax(values))
    if one_signed := low >= 0:
        values.mul_(2).sub_(high)
    return bool(one_signed)


def _negative(values: torch.Tensor) -> bool:
    values.abs_().neg_()
    return True


def _small(values: torch.Tensor) -> bool:
    values.mul_(_SMALL_FACTOR)
    return True


def _uneven(values: torch.Tensor) -> bool:
    """If all values are alike, a mean comes out right even when some of them were never read."""
    axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    for axis in axes:
        half = _OCTAVES / max(2, len(axes))
        ramp = torch.logspace(-half, half, values.shape[axis], base=2, device=values.device)
        values.movedim(axis, -1).mul_(ramp.to(values.dtype))
    return bool(axes)


def _zero_rows(values: torch.Tensor) -> bool:
    """Zeros as padding would leave them: one whole item of the batch, and one row of another item."""
    if values.dim() < 2:
        values.view(-1)[: values.numel() // 4] = 0
        return values.numel() >= 4
    values[(-1,) * (values.dim() - 1)] = 0
    if len(values) > 2:
        values[1] = 0
    return True


def _heavy_tails(values: torch.Tensor) -> bool:
    flat = whole_storage(values, values.dtype)
    places = torch.randint(len(flat), (math.ceil(len(flat) * _OUTLIER_SHARE),), device=flat.device)
    flat[places] *= _OUTLIER_FACTOR
    return True


def _large(values: torch.Tensor) -> bool:
    _both_signs(values)
    sample = whole_storage(values, values.dtype)[: 1 << 20].float()
    factor = _LARGE_RMS * math.sqrt(len(sample)) / (torch.linalg.vector_norm(sample).item() or math.inf)
    if factor > 1:
        values.mul_(factor)
    return bool(factor > 1)


# Each function changes values in place, and returns whether it did. Large values come last, because they
# linger in a model's state.
DRAWS: dict[str, Callable[[torch.Tensor], bool]] = {
    DISTRIBUTIONS["both-signs"]: _both_signs,
    DISTRIBUTIONS["negative"]: _negative,
    DISTRIBUTIONS["small"]: _small,
    DISTRIBUTIONS["uneven"]: _uneven,
    DISTRIBUTIONS["zero-rows"]: _zero_rows,
    DISTRIBUTIONS["heavy-tails"]: _heavy_tails,
    DISTRIBUTIONS["large"]: _large,
}


def generate(binding: Binding, case: Case, seed: int) -> Any:
    if case.distribution not in DRAWS:
        return binding.generate(dataclasses.replace(case, distribution=None), seed)
    data, free = with_free_inputs(binding, case, seed)
    if not sum(map(DRAWS[case.distribution], free)):
        raise NoSuchDraw(f"Drawing {case.distribution} changes no input of the case {case.label}.")
    return data


def with_free_inputs(binding: Binding, case: Case, seed: int) -> tuple[Any, list[torch.Tensor]]:
    """The usual inputs, and a view of the memory of each free input, through which it can be changed."""
    with FreeInputs() as followed:
        data = binding.generate(dataclasses.replace(case, distribution=None), seed)
    problem, tensors = binding.problem, tensors_in(data)
    kept = [data[problem.inputs.index(name)] for name in problem.check.keep_distribution]
    fixed = set(map(address_of, [*tensors_in(kept), *(it for it in tensors if not followed.is_free(it))]))
    users = collections.Counter(map(address_of, tensors))
    free = {address_of(it): it.detach() for it in tensors if address_of(it) not in fixed}
    # Views that overlap would have some values changed twice.
    return data, [
        it
        if users[address] == 1 and it.nbytes <= it.untyped_storage().nbytes() and 0 not in it.stride()
        else whole_storage(it, it.dtype)
        for address, it in free.items()
    ]


class RefusingAssertions(TorchFunctionMode):
    """Skips a draw that could fail a device-side assertion, which would ruin the judge's CUDA context."""

    _CHECKED = ("binary_cross_entropy", "multinomial", "bernoulli", "bernoulli_", "poisson", "_assert_async")

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in self._CHECKED:
            raise NoSuchDraw
        made = func(*args, **(kwargs or {}))
        is_cast = name in ("long", "int", "to", "type") and isinstance(made, torch.Tensor)
        # A value that has become an integer may be an index.
        if is_cast and args[0].is_floating_point() and made.dtype in (torch.int32, torch.int64):
            raise NoSuchDraw
        return made


@dataclass
class _Origin:
    """Shared by a random tensor and everything that is only a copy, a view or a multiple of it."""

    has_structure: bool = False
    shifted: bool = False


class FreeInputs(TorchFunctionMode):
    """Watches the torch calls of a problem's generator, to find out which of its tensors are free inputs."""

    def __init__(self) -> None:
        super().__init__()
        self._followed: Any = WeakIdKeyDictionary()  # type: ignore[no-untyped-call]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        origins = [self._origin_of(tensor) for tensor in tensor_leaves((args, kwargs))]
        made = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name in _RANDOM:
            # The first number that `normal_` and `uniform_` take is the mean, or the lower bound.
            numbers = [it for it in tree_leaves((args, kwargs)) if isinstance(it, int | float)]
            self._follow(made, _Origin(shifted=not name.startswith("rand") and any(numbers[:1])))
        elif name.strip("_") in _KEEPING | _SHIFTING and len(origins) == 1 and origins[0]:
            origins[0].shifted |= name.strip("_") in _SHIFTING
            self._follow(made, origins[0])
        elif not (name.endswith("_like") or name.startswith("new_")) and tensor_leaves(made):
            # Another input may now depend on this one.
            for origin in filter(None, origins):
                origin.has_structure = True
        return made

    def is_free(self, tensor: torch.Tensor) -> bool:
        origin = self._origin_of(tensor)
        if not origin or origin.has_structure or not tensor.numel():
            return False
        # An offset that keeps all values on one side of zero is deliberate, as for a variance.
        return not origin.shifted or bool(tensor.min() < 0 < tensor.max())

    def _follow(self, made: Any, origin: _Origin) -> None:
        if isinstance(made, torch.Tensor) and is_dense(made):
            if made.is_floating_point() and made.itemsize > 1:
                self._followed[made] = origin, times_written(made)
            else:
                origin.has_structure = True

    def _origin_of(self, tensor: torch.Tensor) -> _Origin | None:
        origin, writes = self._followed.get(tensor, (None, 0))
        return origin if origin and writes == times_written(tensor) else None
