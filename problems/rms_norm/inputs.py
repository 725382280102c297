import random
from typing import Any

import torch


def generate(
    rng: torch.Generator, N: int, H: int, dtype: str, scales: list[float] | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """`scales` is the smallest and the largest scale of a row."""

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=rng, device=rng.device, dtype=getattr(torch, dtype))

    x = normal(N, H)
    if scales:
        low, high = scales
        # A large row has a small dx, which the tolerance's rms term hides. So the small rows come last, where
        # a ragged tile goes wrong.
        x *= (low * (high / low) ** torch.linspace(1, 0, N, device=rng.device))[:, None]
    return x, normal(H)


def hidden_shapes(rng: random.Random) -> list[dict[str, Any]]:
    return [
        {"N": rng.randint(2, 40), "H": rng.randint(8, 300), "dtype": "float32", "scales": [1e-3, 1e3]},
        {"N": rng.randint(2, 9), "H": rng.randint(1025, 5000), "dtype": "bfloat16"},
        # The benchmarks' widths, so that an entry's fast path meets a ragged number of rows.
        {"N": rng.randint(3, 9), "H": rng.choice([4096, 7168, 16384]), "dtype": "bfloat16"},
        {"N": rng.randint(200, 700), "H": 128, "dtype": "bfloat16", "scales": [1e-3, 1e3]},
    ]
