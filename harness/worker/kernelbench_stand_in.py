"""A helper that KernelBench entries import, and that the public KernelBench package lacks."""

import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

_PACKAGE, _MODULE = "kernelbench", "kernelbench.distributed_collectives"


class _StandIn(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname not in (_PACKAGE, _MODULE):
            return None
        return importlib.util.spec_from_loader(fullname, self, is_package=fullname == _PACKAGE)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == _MODULE:
            vars(module)["default_device"] = lambda: self._device


def install(device: torch.device) -> None:
    """Last in line, so that an installed module wins."""
    sys.meta_path.append(_StandIn(device))
