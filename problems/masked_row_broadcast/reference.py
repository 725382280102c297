import functools

import torch
from task import MASK


def reference(x: torch.Tensor) -> torch.Tensor:
    return torch.where(_mask(x.device), x[:1], x)


def bytes_moved(x: torch.Tensor) -> int:
    # Below row 0, only the unmasked columns are needed.
    return (len(MASK) + (len(x) - 1) * MASK.count(0)) * x.itemsize + x.nbytes


@functools.cache
def _mask(device: torch.device) -> torch.Tensor:
    return torch.tensor(MASK, dtype=torch.bool, device=device)
