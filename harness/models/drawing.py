"""Draws inputs with the strides and statistics of a model's own. It holds none of the model's values."""

import torch

Layout = tuple[tuple[int, float], ...]
"""The axes from the innermost outwards, each with its spacing: 1 for no gap, and 0 for a broadcast."""


def strides_of(shape: tuple[int, ...], layout: Layout) -> list[int]:
    strides, span = [0] * len(shape), 1
    for axis, spacing in layout or [(axis, 1.0) for axis in reversed(range(len(shape)))]:
        if spacing:
            strides[axis] = max(1, round(span * spacing))
            span = strides[axis] * shape[axis]
    return strides


def draw(
    rng: torch.Generator,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    method: str,
    numbers: tuple[float, ...],
    layout: Layout = (),
) -> torch.Tensor:
    """`method` is a tensor's own, such as `normal_`, and `numbers` are its arguments."""
    strides = strides_of(shape, layout)
    stored = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
    length = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(stored, strides, strict=True))
    values = torch.zeros(length, dtype=dtype, device=rng.device).as_strided(stored, strides)
    getattr(values, method)(*numbers, generator=rng)
    return values.expand(shape)
