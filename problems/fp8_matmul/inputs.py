import random
from typing import Any

import torch

_LARGEST = torch.finfo(torch.float8_e4m3fn).max
# The largest value of the format stands for this many standard deviations.
_CLIPPED_AT = 4.0


def generate(rng: torch.Generator, M: int, N: int, K: int) -> tuple[torch.Tensor, ...]:
    def matrix(rows: int) -> torch.Tensor:
        values = torch.randn(rows, K, generator=rng, device=rng.device).mul_(_LARGEST / _CLIPPED_AT)
        return values.clamp_(-_LARGEST, _LARGEST).to(torch.float8_e4m3fn)

    def scales(rows: int) -> torch.Tensor:
        return (0.5 + torch.rand(rows, generator=rng, device=rng.device)) * (_CLIPPED_AT / _LARGEST)

    return matrix(M), matrix(N), scales(M), scales(N)


def hidden_shapes(rng: random.Random) -> list[dict[str, Any]]:
    return [
        {"M": rng.randint(1, 16), "N": rng.randint(65, 300), "K": 16 * rng.randint(20, 90)},
        {"M": rng.randint(17, 128), "N": rng.randint(65, 300), "K": 16 * rng.randint(60, 140)},
        {"M": rng.randint(129, 400), "N": rng.randint(2, 300), "K": 16 * rng.randint(1, 30)},
        # Whole tiles, so that an entry's fast path is taken.
        {"M": 128 * rng.randint(2, 4), "N": 256 * rng.randint(1, 2), "K": 128 * rng.randint(1, 5)},
    ]
