import torch


def generate(rng, N):
    return tuple(torch.randn(N, N, generator=rng, device=rng.device, dtype=torch.float16) for _ in "ab")
