"""Giving memory that torch leaves uninitialised a known content."""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

from harness.runtime.tensor_trees import is_dense

NAN_BYTE = 0xFF
_UNINITIALISED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")


class FilledEmpties(TorchFunctionMode):
    def __init__(self, byte: int) -> None:
        super().__init__()
        self._byte = byte

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        made = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in _UNINITIALISED and is_dense(made) and not made.is_meta:
            made.untyped_storage().fill_(self._byte)
        return made
