import torch


def generate(rng, N, H):
    return (torch.randn(N, H, generator=rng, device=rng.device),)
