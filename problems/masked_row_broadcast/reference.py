import functools

import torch
from task import MASK


def reference(x: torch.Tensor) -> torch.Tensor:
    return torch.where(_mask(x.device), x[:1], x)


def bytes_read(x: torch.Tensor) -> int:
    # Memory is read in 32-byte sectors, and each holds a column that is needed.
    return x.nbytes


def bytes_written(x: torch.Tensor) -> int:
    return x.nbytes


@functools.cache
def _mask(device: torch.device) -> torch.Tensor:
    return torch.tensor(MASK, dtype=torch.bool, device=device)
