"""Llama's MLP: cuBLAS does the products, and one Triton kernel in each pass does all that lies between them.

    y = (silu(x @ gate_weight.T) * (x @ up_weight.T)) @ down_weight.T

What bounds it. The products are at the hardware's limit already. What can be saved is the traffic of the wide
tensors between them. The model's own code passes over one five times in the forward pass, and nine times in
the backward pass. Fused, that is three and five. silu(gate) is never stored: working it out again is free
beside reading it.

The whole MLP is one autograd function, so that the two parts of x's gradient can be added by the product that
makes the second, and not by a kernel of their own.
"""

from typing import Any

import torch
import triton
import triton.language as tl

# Each thread loads 16 bytes of each bfloat16 tensor, which is the widest load there is.
BLOCK, WARPS = 1024, 4


@triton.jit
def gate_forward(
    gate_ptr: tl.tensor, up_ptr: tl.tensor, hidden_ptr: tl.tensor, size: int, BLOCK: tl.constexpr
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gate_ptr + offsets, offsets < size).to(tl.float32)
    up = tl.load(up_ptr + offsets, offsets < size).to(tl.float32)
    tl.store(hidden_ptr + offsets, gate * tl.sigmoid(gate) * up, offsets < size)


@triton.jit
def gate_backward(
    gate_ptr: tl.tensor,
    up_ptr: tl.tensor,
    dhidden_ptr: tl.tensor,
    dgate_ptr: tl.tensor,
    dup_ptr: tl.tensor,
    size: int,
    BLOCK: tl.constexpr,
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gate_ptr + offsets, offsets < size).to(tl.float32)
    up = tl.load(up_ptr + offsets, offsets < size).to(tl.float32)
    dhidden = tl.load(dhidden_ptr + offsets, offsets < size).to(tl.float32)
    sigmoid = tl.sigmoid(gate)
    silu = gate * sigmoid
    tl.store(dgate_ptr + offsets, dhidden * up * (sigmoid + silu * (1 - sigmoid)), offsets < size)
    tl.store(dup_ptr + offsets, dhidden * silu, offsets < size)


def launch(kernel: triton.JITFunction, *tensors: torch.Tensor) -> None:
    size = tensors[0].numel()
    kernel[(triton.cdiv(size, BLOCK),)](*tensors, size, BLOCK, num_warps=WARPS)


class Mlp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        gate_weight: torch.Tensor,
        up_weight: torch.Tensor,
        down_weight: torch.Tensor,
    ) -> torch.Tensor:
        gate, up = x @ gate_weight.T, x @ up_weight.T
        hidden = torch.empty_like(gate)
        launch(gate_forward, gate, up, hidden)
        ctx.save_for_backward(x, gate_weight, up_weight, down_weight, gate, up, hidden)
        return hidden @ down_weight.T

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, gate_weight, up_weight, down_weight, gate, up, hidden = ctx.saved_tensors
        # The saved tensors are left as they are, since `retain_graph` may bring us here again.
        dhidden, dgate = dy @ down_weight, torch.empty_like(gate)
        dup = dhidden
        launch(gate_backward, gate, up, dhidden, dgate, dup)
        # Each of these is as costly as a product of the forward pass, so a frozen weight's is left out.
        wanted = ctx.needs_input_grad
        return (
            (dgate @ gate_weight).addmm_(dup, up_weight) if wanted[0] else None,
            dgate.T @ x if wanted[1] else None,
            dup.T @ x if wanted[2] else None,
            dy.T @ hidden if wanted[3] else None,
        )


def custom_kernel(data: tuple[torch.Tensor, ...]) -> torch.Tensor:
    x, *weights = data
    return Mlp.apply(x.flatten(0, -2), *weights).unflatten(0, x.shape[:-1])
