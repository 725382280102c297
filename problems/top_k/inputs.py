import random
from typing import Any

import torch

_KINDS = ("normal", "ties", "constant", "masked", "ascending", "descending", "negative", "close")


def generate(rng: torch.Generator, B: int, V: int, k: int, rows: str = "normal") -> tuple[torch.Tensor, int]:
    """`rows` is one of the kinds, or "mixed" for each of them in turn."""
    x = torch.randn(B, V, generator=rng, device=rng.device)
    if rows != "mixed":
        return _of_kind(rng, x, k, rows), k
    for first, kind in enumerate(_KINDS):
        x[first :: len(_KINDS)] = _of_kind(rng, x[first :: len(_KINDS)], k, kind)
    return x[torch.randperm(B, generator=rng, device=rng.device)], k


def _of_kind(rng: torch.Generator, x: torch.Tensor, k: int, kind: str) -> torch.Tensor:
    match kind:
        case "normal":
            return x
        case "ties":
            # Rounding gives both zeros, which are equal but differ in their bits.
            return x.round()
        case "constant":
            return x[:, :1].expand_as(x).clone()
        case "masked":
            # Fewer than k values are left, so -inf is among the answers.
            order = torch.rand(x.shape, generator=rng, device=rng.device).argsort()
            return x.scatter(1, order[:, k // 2 :], -torch.inf)
        case "ascending" | "descending":
            return x.sort(descending=kind == "descending").values
        case "negative":
            return -x.abs() - 1
        case "close":
            # These differ only in their last bits.
            return 1 + x * 1e-5
    raise ValueError(f"rows must be 'mixed' or one of {', '.join(_KINDS)}, not '{kind}'.")


def hidden_shapes(rng: random.Random) -> list[dict[str, Any]]:
    short = rng.randint(2, 200)
    return [
        {"B": rng.randint(8, 11), "V": short, "k": short, "rows": "mixed"},
        {"B": 8, "V": rng.randint(1000, 9000), "k": rng.randint(2, 300), "rows": "mixed"},
        # The benchmarks' rows, so that an entry's fast paths meet every kind.
        {"B": rng.randint(9, 40), "V": 256, "k": 8, "rows": "mixed"},
        {"B": 8, "V": 32768, "k": 256, "rows": "mixed"},
        {"B": 8, "V": 131072, "k": 50, "rows": "mixed"},
    ]
