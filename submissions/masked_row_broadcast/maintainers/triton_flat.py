#!POPCORN leaderboard masked_row_broadcast
"""Masked row broadcast in Triton, over x as one flat array.

What bounds it. With a million rows, memory: every 32-byte sector of x holds a needed column, so all of
x is fetched. A copy of all of x is therefore the real bound, though the floor counts only the needed
columns. With 18 rows, the launch and one trip to memory.

What the design does about it. A tile of whole rows would be padded from 44 columns to 64, and 5 of
every 16 threads would idle. But a row is exactly 11 quads of 16 bytes, so a flat block of quads wastes none.
A thread loads its quad and the same quad of row 0, which stays in L1. Choosing between two loaded values,
rather than between two addresses, keeps both loads whole vectors. The mask is a 44-bit constant, so it
costs no load at all.
"""

import torch
import triton
import triton.language as tl
from task import MASK

# Tuned on an H100. One block covers the 198 quads of 18 rows. With one quad a thread, a full SM has 32 KB
# of loads in flight, which keeps memory busy: more quads gain nothing.
BLOCK_QUADS = 256
NUM_WARPS = 8

MASK_BITS = sum(int(bit) << column for column, bit in enumerate(MASK))


@triton.jit(do_not_specialize=["rows"])
def masked_row_broadcast_flat(
    x: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    row_quads: tl.constexpr,
    mask_bits: tl.constexpr,
    block: tl.constexpr,
) -> None:
    program, lane = tl.program_id(0), tl.arange(0, 4)[None, :]
    quad = program.to(tl.int64) * block + tl.arange(0, block)[:, None]
    inside = quad < rows.to(tl.int64) * row_quads
    # This is quad % row_quads, in 32 bits.
    column = (program % row_quads * block + tl.arange(0, block)[:, None]) % row_quads
    own = tl.load(x + 4 * quad + lane, mask=inside)
    top = tl.load(x + 4 * column + lane)
    bits = (tl.full((block, 1), mask_bits, tl.int64) >> 4 * column).to(tl.int32)
    tl.store(out + 4 * quad + lane, tl.where((bits >> lane & 1) != 0, top, own), mask=inside)


def custom_kernel(data: tuple[torch.Tensor]) -> torch.Tensor:
    x = data[0].contiguous()
    out = torch.empty_like(x)
    if len(x):
        grid = (triton.cdiv(x.numel(), 4 * BLOCK_QUADS),)
        masked_row_broadcast_flat[grid](
            x, out, len(x), len(MASK) // 4, MASK_BITS, BLOCK_QUADS, num_warps=NUM_WARPS
        )
    return out
