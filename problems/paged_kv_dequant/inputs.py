import math
import random
from typing import Any

import torch

_OUT_OF_RANGE = (99, -1, -2, -(2**31), 2**31 - 1)


def generate(
    rng: torch.Generator,
    P: int,
    page_len: int,
    F: int,
    table: list[int],
    scaled: bool,
    pages: str = "shuffled",
) -> tuple[torch.Tensor | None, ...]:
    """`table` is the table's shape."""
    words = (P, page_len, F // 4)
    pool = torch.randint(-(2**31), 2**31, words, generator=rng, device=rng.device, dtype=torch.int32)
    scales = (
        torch.empty(P, page_len, device=rng.device).uniform_(0.002, 0.05, generator=rng) if scaled else None
    )
    return pool, scales, _table(rng, P, math.prod(table), pages).view(table)


def _table(rng: torch.Generator, P: int, size: int, pages: str) -> torch.Tensor:
    if pages == "shuffled":
        return torch.randperm(P, generator=rng, device=rng.device, dtype=torch.int32)[:size].clone()
    table = torch.randint(max(P, 1), (size,), generator=rng, device=rng.device, dtype=torch.int32)
    if pages == "out_of_range":
        planted = table.new_tensor([*_OUT_OF_RANGE, P])
        table[torch.randperm(size, generator=rng, device=rng.device)[: len(planted)]] = planted
    return table


def hidden_shapes(rng: random.Random) -> list[dict[str, Any]]:
    def draw(page_len: int, F: int, pages: str, *, scaled: bool) -> dict[str, Any]:
        P, table = rng.randint(2, 40), [rng.randint(2, 4), rng.randint(3, 9)]
        return {"P": P, "page_len": page_len, "F": F, "table": table, "scaled": scaled, "pages": pages}

    return [
        draw(rng.randint(2, 13), 4 * rng.randint(1, 40), "out_of_range", scaled=True),
        draw(rng.randint(2, 13), 4 * rng.randint(1, 40), "repeated", scaled=False),
        # The benchmarks' pages, so that an entry's fast path meets the edges too.
        draw(16, 128, "out_of_range", scaled=True),
        draw(16, 128, "out_of_range", scaled=False),
    ]
