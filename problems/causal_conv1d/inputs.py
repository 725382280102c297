import random

import torch


def generate(rng: torch.Generator, B: int, D: int, S: int, W: int) -> tuple[torch.Tensor, ...]:
    return tuple(torch.randn(shape, generator=rng, device=rng.device) for shape in ((B, D, S), (D, W), (D,)))


def hidden_shapes(rng: random.Random) -> list[dict[str, int]]:
    return [
        {"B": rng.randint(2, 4), "D": rng.randint(1, 40), "S": rng.randint(9, 300), "W": rng.randint(2, 8)},
        # A row shorter than the filter.
        {"B": rng.randint(1, 3), "D": rng.randint(1, 9), "S": rng.randint(1, 4), "W": rng.randint(5, 8)},
        # Rows of several tiles: aligned to 16 bytes, then not.
        {"B": 2, "D": rng.randint(1, 5), "S": 4 * rng.randint(260, 700), "W": 4},
        {"B": 1, "D": rng.randint(2, 5), "S": 2 * rng.randint(520, 1400) + 1, "W": 4},
    ]
