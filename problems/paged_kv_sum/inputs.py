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
    B: int,
    lens: list[int],
    dtype: str,
    start: int = 0,
    pages: str = "shuffled",
    layout: str = "contiguous",
) -> tuple[Any, ...]:
    """`table` is the table's shape, and `lens` the shortest and the longest length."""
    # Evenly spaced and then shuffled, so that every call sums the same number of positions.
    lengths = torch.linspace(*lens, B, device=rng.device).round().int()
    lengths = lengths[torch.randperm(B, generator=rng, device=rng.device)]
    pool = _pool(rng, P, page_len, F, getattr(torch, dtype), layout)
    return pool, _table(rng, P, math.prod(table), pages).view(table), lengths, start


def _pool(
    rng: torch.Generator, P: int, page_len: int, F: int, dtype: torch.dtype, layout: str
) -> torch.Tensor:
    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=rng, device=rng.device, dtype=dtype)

    if layout == "one_head":
        return normal(P, page_len, 3, F)[:, :, 1]
    if layout == "transposed":
        return normal(P, F, page_len).transpose(1, 2)
    return normal(P, page_len, F)


def _table(rng: torch.Generator, P: int, size: int, pages: str) -> torch.Tensor:
    if pages == "shuffled":
        return torch.randperm(P, generator=rng, device=rng.device, dtype=torch.int32)[:size].clone()
    table = torch.randint(max(P, 1), (size,), generator=rng, device=rng.device, dtype=torch.int32)
    if pages == "out_of_range":
        planted = table.new_tensor([*_OUT_OF_RANGE, P])
        table[torch.randperm(size, generator=rng, device=rng.device)[: len(planted)]] = planted
    return table


def hidden_shapes(rng: random.Random) -> list[dict[str, Any]]:
    def draw(dtype: str, pages: str, layout: str, page_len: int, F: int, extra_rows: int) -> dict[str, Any]:
        B, cols = rng.randint(3, 5), rng.randint(4, 20)
        return {
            "P": (B + 1) * cols if pages == "shuffled" else rng.randint(2, 30),
            "page_len": page_len,
            "F": F,
            "table": [B + extra_rows, cols],
            "B": B,
            "lens": [rng.randint(0, page_len), (cols - 1) * page_len + rng.randint(1, 3 * page_len)],
            "start": rng.randint(0, 2 * page_len),
            "dtype": dtype,
            "pages": pages,
            "layout": layout,
        }

    return [
        draw("float32", "out_of_range", "one_head", rng.randint(2, 13), rng.randint(2, 70), extra_rows=-1),
        draw("bfloat16", "repeated", "transposed", rng.randint(2, 13), rng.randint(2, 70), extra_rows=1),
        # The benchmarks' pages, so that an entry's fast path meets the edges too.
        draw(rng.choice(["float32", "bfloat16"]), "out_of_range", "contiguous", 16, 128, extra_rows=-1),
        draw(rng.choice(["float32", "bfloat16"]), "shuffled", "one_head", 16, 128, extra_rows=0),
    ]
