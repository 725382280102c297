import random
from typing import Any

import torch


def generate(
    rng: torch.Generator, B: int, N: int, D: int, H: int, tails: str = "normal"
) -> tuple[torch.Tensor, ...]:
    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=rng, device=rng.device)

    if tails == "cauchy":
        x = torch.empty(B, N, N, D, device=rng.device).cauchy_(sigma=2, generator=rng)
    else:
        x = normal(B, N, N, D)
    mask = torch.randint(2, (B, N, N), generator=rng, device=rng.device).float()
    projections, output = normal(5, H, D) / D**0.5, normal(D, H) / H**0.5
    return x, mask, normal(D), normal(D), projections, normal(H), normal(H), output


def hidden_shapes(rng: random.Random) -> list[dict[str, Any]]:
    return [
        {
            "B": rng.randint(2, 3),
            "N": rng.randint(2, 15),
            "D": rng.randint(33, 383),
            "H": rng.randint(33, 127),
        },
        # The benchmarks' widths, so that an entry's fast path is taken, with a ragged edge and without.
        {"B": 1, "N": rng.randint(17, 40), "D": 384, "H": 128, "tails": "cauchy"},
        {"B": 1, "N": 16 * rng.randint(2, 4), "D": 128, "H": 128},
    ]
