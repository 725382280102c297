import math

import torch
import torch.nn.functional as F
from torch import Tensor

_LONGEST_CHUNK = 128


def reference(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """The statement's loop, a chunk of steps at a time. Step t adds outer(k[t], u[t]) to the state."""
    length, out_dtype = q.size(1), v.dtype
    q, k, v, g, beta = (_in_chunks(it.to(state.dtype)) for it in (q, k, v, g[..., None], beta[..., None]))
    logs = g.cumsum(-2)
    since_start, until_end = logs.exp(), (logs[..., -1:, :] - logs).exp()
    between = (logs - logs.mT).tril().exp().tril()

    # Each u depends on the chunk's earlier ones: (I + overlaps) @ u = beta * (v - since_start * k @ state).
    overlaps = (beta * between * (k @ k.mT)).tril(-1)
    sides = beta * torch.cat([v, since_start * k], -1)
    solved = torch.linalg.solve_triangular(overlaps, sides, upper=False, unitriangular=True)
    from_values, from_state = solved.split([v.size(-1), k.size(-1)], -1)

    states, updates, decayed_keys = [state], [], (until_end * k).mT
    for values, weights, keys, decay in zip(from_values, from_state, decayed_keys, since_start, strict=True):
        updates.append(values - weights @ states[-1])
        states.append(torch.addcmul(keys @ updates[-1], decay[..., -1:, :], states[-1]))

    o = since_start * (q @ torch.stack(states[:-1])) + (between * (q @ k.mT)) @ torch.stack(updates)
    o = o.permute(1, 0, 3, 2, 4).flatten(1, 2)[:, :length] / k.size(-1) ** 0.5
    return o.to(out_dtype).contiguous(), states[-1]


def _in_chunks(x: Tensor) -> Tensor:
    """[B, T, H, width] as [chunks, B, H, steps, width]. A step of zeros leaves the state as it is."""
    steps = math.ceil(x.size(1) / math.ceil(x.size(1) / _LONGEST_CHUNK))
    padded = F.pad(x, (0, 0, 0, 0, 0, -x.size(1) % steps))
    return padded.unflatten(1, (-1, steps)).permute(1, 0, 3, 2, 4).contiguous()


def bytes_read(*inputs: Tensor) -> int:
    return sum(it.nbytes for it in inputs)


def bytes_written(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor) -> int:
    return v.nbytes + state.nbytes


def flops(q: Tensor, k: Tensor, v: Tensor, *rest: Tensor) -> int:
    """A step has three products with the state: k @ S, the outer product, and q @ S."""
    return 3 * 2 * k.numel() * v.size(-1)
