"""Finding the inputs that are plain random numbers, with no structure that other values would break."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from harness.runtime.tensor_trees import is_dense
from harness.runtime.torch_internals import times_written, tree_leaves

_RANDOM = {"rand", "randn", "rand_like", "randn_like", "normal", "normal_", "uniform_"}
_KEEPING = {
    *("to", "cuda", "cpu", "float", "double", "half", "bfloat16", "type", "clone", "contiguous", "detach"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "t", "expand", "getitem"),
    *("get", "requires_grad", "mul", "rmul", "imul", "div", "truediv", "itruediv", "neg"),
}
_SHIFTING = {"add", "radd", "iadd", "sub", "rsub", "isub"}


@dataclass
class _Origin:
    """Shared by a random tensor and everything that is only a copy, a view or a multiple of it."""

    has_structure: bool = False
    shifted: bool = False


class FreeInputs(TorchFunctionMode):
    """Follows a generator's calls."""

    def __init__(self) -> None:
        super().__init__()
        self._followed: Any = WeakIdKeyDictionary()  # type: ignore[no-untyped-call]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        origins = [self._origin_of(tensor) for tensor in given]
        made = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name in _RANDOM:
            # The first number that `normal_` and `uniform_` take is the mean, or the lower bound.
            numbers = [it for it in tree_leaves((args, kwargs)) if isinstance(it, int | float)]
            self._follow(made, _Origin(shifted=not name.startswith("rand") and any(numbers[:1])))
        elif name.strip("_") in _KEEPING | _SHIFTING and len(origins) == 1 and origins[0]:
            origins[0].shifted |= name.strip("_") in _SHIFTING
            self._follow(made, origins[0])
        elif not (name.endswith("_like") or name.startswith("new_")) and _holds_tensor(made):
            # Another input may now depend on this one.
            for origin in filter(None, origins):
                origin.has_structure = True
        return made

    def is_free(self, tensor: torch.Tensor) -> bool:
        origin = self._origin_of(tensor)
        if not origin or origin.has_structure or not tensor.numel():
            return False
        # An offset that keeps the values on one side of zero is there for a reason, as in a variance.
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


def _holds_tensor(value: Any) -> bool:
    return any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(value))
