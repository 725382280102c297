import random
from typing import Any

import torch


def generate(
    rng: torch.Generator,
    B: int,
    Hq: int,
    Hkv: int,
    D: int,
    page_len: int,
    lens: list[int],
    dtype: str,
    P: int | None = None,
    unused: str = "random",
    score_std: float = 1.0,
) -> tuple[torch.Tensor, ...]:
    """`lens` is the shortest and the longest length. With `P` pages too few to go round, some are shared."""

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=rng, device=rng.device, dtype=getattr(torch, dtype))

    # Evenly spaced and then shuffled, so that every call attends to the same number of positions.
    spaced = torch.linspace(*lens, B, device="cpu").round().int()
    page_counts = (spaced + page_len - 1) // page_len
    pages, cols = P or int(page_counts.sum()) + 1, max(1, int(page_counts.max()))
    lengths = spaced.to(rng.device)[torch.randperm(B, generator=rng, device=rng.device)]

    is_read = torch.arange(cols, device=rng.device) * page_len < lengths[:, None]
    shuffled = torch.randperm(pages, generator=rng, device=rng.device)
    dealt = shuffled[is_read.flatten().cumsum(0).view(B, cols) % pages]
    table = torch.where(is_read, dealt, torch.randint(pages, (B, cols), generator=rng, device=rng.device))

    k_pool, v_pool = normal(pages, page_len, Hkv, D), normal(pages, page_len, Hkv, D)
    if unused == "nan":
        is_unused = _unused_rows(table, lengths, pages, page_len)
        k_pool[is_unused] = v_pool[is_unused] = torch.nan
    return normal(B, Hq, D) * score_std, k_pool, v_pool, table.int(), lengths


def _unused_rows(table: torch.Tensor, lengths: torch.Tensor, pages: int, page_len: int) -> torch.Tensor:
    rows = (table[:, :, None] * page_len + torch.arange(page_len, device=table.device)).flatten(1)
    is_unused = torch.ones(pages * page_len, dtype=torch.bool, device=table.device)
    is_unused[rows[torch.arange(rows.size(1), device=table.device) < lengths[:, None]]] = False
    return is_unused.view(pages, page_len)


def hidden_shapes(rng: random.Random) -> list[dict[str, Any]]:
    def draw(dtype: str, D: int, page_len: int, group: int, longest: int, **more: Any) -> dict[str, Any]:
        Hkv, lens = rng.randint(1, 2), [rng.randint(0, page_len), rng.randint(longest // 2, longest)]
        sizes = {"B": rng.randint(2, 3), "Hq": group * Hkv, "Hkv": Hkv, "D": D, "page_len": page_len}
        return sizes | {"lens": lens, "dtype": dtype, "unused": "nan"} | more

    return [
        draw("float32", rng.randint(2, 70), rng.randint(1, 13), rng.randint(1, 7), 90, P=rng.randint(4, 9)),
        draw("bfloat16", rng.randint(2, 256), rng.randint(17, 40), rng.randint(1, 20), 200),
        # The benchmarks' pages and groups, so that an entry's fast path meets the edges too.
        draw("bfloat16", 128, 16, 4, 1400, score_std=60),
        draw("bfloat16", 128, 16, 8, 700),
    ]
