"""The values of a "random" input. SOL-ExecBench chooses their distribution by its name and description."""

import math
import re

import torch

_CAUSAL_MASKS = ("attention_mask", "causal_mask")
_BINARY_MASKS = ("x_mask", "text_mask", "aspect_ratio_mask", "drop_mask", "attention_mask")
_WORDS_FOR_BINARY = ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")
_PROBABILITIES = ("attn_weights", "attention_weights", "routing_weights")
_DECAYS = {"A": (-1.0, -0.001), "A_log": (-5.0, -1.0), "A_cumsum": (-0.1, 0.0), "g": (-5.0, 0.0)}
_NORM = re.compile(r".*norm[0-9]*_(weight|bias)")
_ROTATION = re.compile(r"(?:cos|sin)(?:_cached)?|rope_(?:cos|sin)")
_POSITIVE = re.compile(r"(?:.*_)?(?:rstd|std|var)[0-9]*|variance[0-9]*|.*_variance")
_MATRIX = re.compile(r"(?:weight|.*_(?:weights?|projs?|weight_matrix))[0-9]*")
# Halfway between the magnitudes of a 4-bit float: 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
_FLOAT4_STEPS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)


def by_dtype(out: torch.Tensor) -> torch.Tensor:
    """Values like the empty tensor `out`, which is filled in place where its dtype allows."""
    dtype = out.dtype
    if dtype == torch.bool:
        return out.random_(0, 2)
    if not dtype.is_floating_point:
        return out.random_(-128, 128) if dtype == torch.int8 else out.random_(-1024, 1024)
    if dtype == torch.float4_e2m1fn_x2:
        return _packed_float4(torch.randn_like(out, dtype=torch.float32))
    return (
        torch.randn_like(out, dtype=torch.float32).clamp_(-2, 2).to(dtype)
        if dtype.itemsize == 1
        else out.normal_()
    )


def by_name(name: str, description: str, out: torch.Tensor) -> torch.Tensor:
    """The order matters: the first rule that fits is used."""
    shape, dtype, words = out.shape, out.dtype, description.lower()
    if not dtype.is_floating_point or dtype.itemsize == 1:
        return by_dtype(out)
    if found := _NORM.fullmatch(name):
        return out.fill_(1 if found[1] == "weight" else 0)
    is_square = len(shape) > 1 and shape[-1] == shape[-2]
    if is_square and (name in _CAUSAL_MASKS or ("attention mask" in words and "causal" in words)):
        return out.fill_(torch.finfo(dtype).min).triu_(1)
    if name in _BINARY_MASKS or (name.endswith("_mask") and any(it in words for it in _WORDS_FOR_BINARY)):
        return torch.randint_like(out, 2, dtype=torch.int64).to(dtype)
    if _ROTATION.fullmatch(name):
        angles = torch.randn_like(out, dtype=torch.float32).clamp_(-math.pi, math.pi)
        return (angles.cos() if "cos" in name else angles.sin()).to(dtype)
    if _POSITIVE.fullmatch(name):
        return out.normal_().abs() + 0.1
    if name in _DECAYS:
        decays = out.uniform_(*_DECAYS[name])
        return decays.cumsum(-1) if name == "A_cumsum" else decays
    if name in _PROBABILITIES or ("softmax" in words and "output" in words):
        return torch.randn_like(out, dtype=torch.float32).softmax(-1).to(dtype)
    if len(shape) > 1 and _MATRIX.fullmatch(name):
        return out.normal_() / math.sqrt(shape[-1])
    return out.normal_()


def _packed_float4(values: torch.Tensor) -> torch.Tensor:
    """Pack two 4-bit floats into each byte, which halves the last axis."""
    steps = torch.tensor(_FLOAT4_STEPS, device=values.device)
    codes = (torch.bucketize(values.abs(), steps) + 8 * (values < 0)).to(torch.uint8)
    return (codes[..., ::2] | codes[..., 1::2] << 4).view(torch.float4_e2m1fn_x2)
