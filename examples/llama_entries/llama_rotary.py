"""Llama's rotary embedding in Triton. One kernel turns both q and k, and serves the backward pass too.

What bounds it. Memory. The model's own code negates, joins, multiplies twice and adds, each in a kernel of
its own, for q and again for k. Here every element is read once and written once.

The idea. Call the halves of a head x1 and x2, and likewise for cos and sin. Then

    y1 = x1 * cos1 - x2 * sin1        dx1 = dy1 * cos1 + dy2 * sin2
    y2 = x2 * cos2 + x1 * sin2        dx2 = dy2 * cos2 - dy1 * sin1

so the backward pass is the forward pass with the sines swapped and negated. A program takes all the heads of
one token, since they share their angles.

Layout. q looks like (batch, head, token, feature), but it is a view of a product whose rows are tokens. The
kernel follows the strides that it is given, and writes tokens as rows. So nothing is copied on the way in,
and the product's backward pass gets its gradient in the layout that it needs. Turning q in place would be
a little quicker still, but an entry may not write to its inputs.
"""

from typing import Any

import torch
import triton
import triton.language as tl

WARPS = 4


@triton.jit
def turn_heads(
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    strides: tl.tuple,
    heads: int,
    half: int,
    batch: tl.tensor,
    token: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    BACKWARD: tl.constexpr,
    HEADS: tl.constexpr,
    HALF: tl.constexpr,
) -> None:
    head, feature = tl.arange(0, HEADS).to(tl.int64)[:, None], tl.arange(0, HALF)[None, :]
    inside = (head < heads) & (feature < half)
    x_ptr += batch * strides[0] + head * strides[1] + token * strides[2] + feature * strides[3]
    x1 = tl.load(x_ptr, inside).to(tl.float32)
    x2 = tl.load(x_ptr + half * strides[3], inside).to(tl.float32)
    # Each thread loads the angles of its own elements. They hit in L1, and no thread waits for another.
    angle = tl.broadcast_to(feature, (HEADS, HALF))
    cos1, cos2 = tl.load(cos_ptr + angle, inside), tl.load(cos_ptr + half + angle, inside)
    sin1, sin2 = tl.load(sin_ptr + angle, inside), tl.load(sin_ptr + half + angle, inside)
    if BACKWARD:
        sin1, sin2 = -sin2, -sin1
    y_ptr += (tl.program_id(0).to(tl.int64) * heads + head) * 2 * half + feature
    tl.store(y_ptr, x1 * cos1 - x2 * sin1, inside)
    tl.store(y_ptr + half, x2 * cos2 + x1 * sin2, inside)


@triton.jit
def turn_token(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    new_q_ptr: tl.tensor,
    new_k_ptr: tl.tensor,
    cos_ptr: tl.tensor,
    sin_ptr: tl.tensor,
    q_strides: tl.tuple,
    k_strides: tl.tuple,
    q_heads: int,
    k_heads: int,
    tokens: int,
    angle_rows: int,
    half: int,
    BACKWARD: tl.constexpr,
    Q_HEADS: tl.constexpr,
    K_HEADS: tl.constexpr,
    HALF: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    batch, token = (row // tokens).to(tl.int64), (row % tokens).to(tl.int64)
    # The sequences of a batch may share one table of angles, or each have its own.
    angles = (row % angle_rows).to(tl.int64) * 2 * half
    cos, sin = cos_ptr + angles, sin_ptr + angles
    turn_heads(q_ptr, new_q_ptr, q_strides, q_heads, half, batch, token, cos, sin, BACKWARD, Q_HEADS, HALF)
    turn_heads(k_ptr, new_k_ptr, k_strides, k_heads, half, batch, token, cos, sin, BACKWARD, K_HEADS, HALF)


def turned(
    q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, *, backward: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    (batch, q_heads, tokens, width), k_heads = q.shape, k.shape[1]
    new_q, new_k = (
        it.new_empty_strided(it.shape, (tokens * heads * width, width, heads * width, 1))
        for it, heads in ((q, q_heads), (k, k_heads))
    )
    sizes = q_heads, k_heads, tokens, len(cos) * tokens, width // 2
    blocks = map(triton.next_power_of_2, (q_heads, k_heads, width // 2))
    turn_token[(batch * tokens,)](
        q, k, new_q, new_k, cos, sin, q.stride(), k.stride(), *sizes, backward, *blocks, num_warps=WARPS
    )
    return new_q, new_k


class Rotary(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        ctx.save_for_backward(cos, sin)
        return turned(q, k, cos, sin, backward=False)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dq: torch.Tensor, dk: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        # The angles' gradients are not graded, so a call that needs them never comes here.
        return *turned(dq, dk, *ctx.saved_tensors, backward=True), None, None


def custom_kernel(data: tuple[Any, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    # The last input says that heads are axis 1, as they always are in a Llama.
    q, k, cos, sin, _ = data
    return Rotary.apply(q, k, cos.contiguous(), sin.contiguous())
