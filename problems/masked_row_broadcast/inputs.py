import random

import torch
from task import MASK


def generate(rng: torch.Generator, B: int) -> tuple[torch.Tensor]:
    return (torch.randn(B, len(MASK), generator=rng, device=rng.device),)


def hidden_shapes(rng: random.Random) -> list[dict[str, int]]:
    return [{"B": rng.randint(3, 17)}, {"B": rng.randint(19, 255)}, {"B": rng.randint(1100, 3000)}]
