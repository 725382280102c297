import math
import random
from typing import Any

import torch
import torch.nn.functional as F

_SLOWEST_DECAY = 1e-3
# About what the state of a head that barely decays settles at.
_STATE_STD = 0.5


def generate(
    rng: torch.Generator,
    B: int,
    T: int,
    H: int,
    K: int,
    V: int,
    fastest_decay: float = 1.0,
    key_overlap: float = 0.0,
) -> tuple[torch.Tensor, ...]:
    """A head's decay is its mean of -g. `key_overlap` is about the mean product of two of a head's keys."""

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=rng, device=rng.device)

    def uniform(*shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=rng, device=rng.device)

    # Evenly spaced and then shuffled, so that every call has a head that barely decays.
    decays = torch.logspace(math.log10(_SLOWEST_DECAY), math.log10(fastest_decay), B * H, device=rng.device)
    decays = decays[torch.randperm(B * H, generator=rng, device=rng.device)].view(B, 1, H)
    keys = normal(B, T, H, K) * math.sqrt(1 - key_overlap) + normal(B, 1, H, K) * math.sqrt(key_overlap)
    q, k = (F.normalize(rows, dim=-1).bfloat16() for rows in (normal(B, T, H, K), keys))
    g, beta = -2 * decays * uniform(B, T, H), normal(B, T, H).sigmoid()
    return q, k, normal(B, T, H, V).bfloat16(), g, beta, normal(B, H, K, V) * _STATE_STD


def hidden_shapes(rng: random.Random) -> list[dict[str, Any]]:
    def draw(T: int, K: int, V: int, **more: float) -> dict[str, Any]:
        return {"B": rng.randint(1, 2), "T": T, "H": rng.randint(2, 3), "K": K, "V": V} | more

    return [
        draw(rng.randint(2, 63), rng.randint(17, 127), rng.randint(17, 127)),
        draw(rng.randint(65, 200), 16 * rng.randint(2, 7), 128, fastest_decay=30),
        # The benchmarks' heads and whole chunks, so that an entry's fast path is taken.
        draw(64 * rng.randint(4, 8), 128, 128),
    ]
