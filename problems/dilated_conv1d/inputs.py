import random
from typing import Any

import torch


def generate(
    rng: torch.Generator,
    B: int,
    L: int,
    Cin: int,
    Cout: int,
    K: int,
    padding: list[int],
    dtype: str,
    dilation: int = 1,
    stride: int = 1,
    padding_as: str = "tuple",
) -> tuple[Any, ...]:
    def normal(*shape: int, std: float = 1.0) -> torch.Tensor:
        empty = torch.empty(shape, dtype=getattr(torch, dtype), device=rng.device)
        return empty.normal_(std=std, generator=rng)

    # The sum over taps and channels is about as large as the bias, so neither hides an error in the other.
    x, weight, bias = normal(B, L, Cin), normal(K, Cin, Cout, std=(K * Cin) ** -0.5), normal(Cout)
    return x, weight, bias, {"list": list, "tuple": tuple}[padding_as](padding), dilation, stride


def hidden_shapes(rng: random.Random) -> list[dict[str, Any]]:
    def draw(dtype: str, **fixed: Any) -> dict[str, Any]:
        return {
            "B": rng.randint(2, 3),
            "L": rng.randint(30, 150),
            "Cin": rng.randint(3, 40),
            "Cout": rng.randint(5, 40),
            "K": rng.randint(2, 5),
            "padding": [rng.randint(0, 12), rng.randint(0, 12)],
            "dilation": rng.randint(1, 6),
            "stride": rng.randint(1, 3),
            "dtype": dtype,
            "padding_as": rng.choice(["list", "tuple"]),
        } | fixed

    dilation = rng.randint(2, 9)
    return [
        draw("float64"),
        draw("float32"),
        draw("bfloat16"),
        # Like a benchmark, so that an entry's fast path meets a length that it has not seen.
        draw("bfloat16", Cin=64, Cout=64, K=3, padding=[dilation, dilation], dilation=dilation, stride=1),
        # No valid window.
        draw("float32", L=rng.randint(1, 9), K=3, padding=[rng.randint(0, 2), 1], dilation=rng.randint(6, 9)),
    ]
