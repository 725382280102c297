"""What each problem's entries are set beside. Laying out weights and compiling are done beforehand."""

import gc
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks import peers_attention
from benchmarks.peers_attention import Calls
from harness.formats.binding import Binding


@dataclass(frozen=True)
class Peer:
    name: str
    prepare: Callable[[Binding, Any], Calls]
    """The peer's ways to work on the inputs, if any. The fastest counts. A timed backward pass is added."""
    solves_problem: bool = True
    """Its answer is then compared with the reference's."""
    imports: tuple[str, ...] = ()
    package: str | None = None
    """What to install for those imports, if the project does not depend on it."""
    file: str | None = None
    """Or the file to download for them, if the peer is no package."""
    needs_gpu: bool = False


def _copy_of_x(binding: Binding, data: Any) -> Calls:
    source, target = data[0], torch.empty_like(data[0])
    return lambda: target.copy_(source), lambda: torch.mul(source, 1.0, out=target)


def _cudnn_channels_last(binding: Binding, data: Any) -> Calls:
    x, weight, bias, (padding, _), dilation, stride = data
    image = x[:, None].permute(0, 3, 1, 2)
    filters = weight[None].permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return (lambda: F.conv2d(image, filters, bias, (1, stride), (0, padding), (1, dilation))[:, :, 0].mT,)


def _reference(binding: Binding, data: Any) -> Calls:
    return (lambda: binding.reference(data),)


def _as_many_values(data: Any) -> torch.Tensor:
    pool, _, lens, start = data
    values: torch.Tensor = pool.flatten()[: int((lens - start).sum()) * pool.size(2)]
    return values


def _contiguous_sum(binding: Binding, data: Any) -> Calls:
    values = _as_many_values(data)
    return (lambda: torch.sum(values),)


def _bare_read(values: Callable[[Any], torch.Tensor]) -> Peer:
    def prepare(binding: Binding, data: Any) -> Calls:
        read = importlib.import_module("benchmarks.bare_read").read
        words = values(data).flatten().view(torch.int32)
        sink = words.new_empty(1)
        return (lambda: read(words, sink),)

    return Peer("bare read", prepare, solves_problem=False, imports=("benchmarks.bare_read",), needs_gpu=True)


def _baseline(binding: Binding, data: Any) -> Calls:
    return (binding.baseline(data),)


def _dao_causal_conv1d(binding: Binding, data: Any) -> Calls:
    convolve = importlib.import_module("causal_conv1d").causal_conv1d_fn
    return (lambda: convolve(*data),)


def _liger_rms_norm(binding: Binding, data: Any) -> Calls:
    norm = importlib.import_module("liger_kernel.ops.rms_norm").LigerRMSNormFunction.apply
    epsilon, offset, in_place = importlib.import_module("task").EPSILON, 0.0, False
    # "gemma" computes in float32 throughout, and "llama" rounds before the weight.
    return tuple(partial(norm, *data, epsilon, offset, casting, in_place) for casting in ("llama", "gemma"))


def _quack_rms_norm(binding: Binding, data: Any) -> Calls:
    norm = importlib.import_module("quack").rmsnorm
    return (partial(norm, *data, eps=importlib.import_module("task").EPSILON),)


def _flashinfer_top_k(name: str, *modes: dict[str, bool]) -> Peer:
    def prepare(binding: Binding, data: Any) -> Calls:
        top_k = importlib.import_module("flashinfer").top_k
        return tuple(partial(top_k, *data, **mode) for mode in modes)

    return Peer(
        name,
        prepare,
        solves_problem=False,
        imports=("flashinfer",),
        package="flashinfer-python",
        needs_gpu=True,
    )


def _deep_gemm(binding: Binding, data: Any) -> Calls:
    """Its right operand has one scale for 128 rows, so the answer differs. Either matrix may go there."""
    multiply = importlib.import_module("deep_gemm").fp8_gemm_nt
    a, b, a_scale, b_scale = data

    def product(left: Any, right: Any, left_scale: Any, right_scale: Any) -> Callable[[], Any]:
        blocks = -(-left.size(1) // 128)
        # It wants scales for each 128 terms. Laid out as its kernel reads them, they need no other kernel.
        scales = left_scale.repeat(blocks, 1).T, right_scale[::128, None].repeat(1, blocks)
        out = left.new_empty(len(left), len(right), dtype=torch.bfloat16)
        return partial(multiply, (left, scales[0]), (right, scales[1]), out, compiled_dims="mnk")

    return product(a, b, a_scale, b_scale), product(b, a, b_scale, a_scale)


def _fast_scaled_mm(binding: Binding, data: Any) -> Calls:
    a, b, a_scale, b_scale = data
    operands = a, b.T, a_scale[:, None], b_scale[None, :]
    return (lambda: torch._scaled_mm(*operands, out_dtype=torch.bfloat16, use_fast_accum=True),)


def _fla_chunks(binding: Binding, data: Any) -> Calls:
    rule = importlib.import_module("fla.ops.gated_delta_rule").chunk_gated_delta_rule
    # Its autotuners ignore T, so a shape would get the configs of an earlier one with as many heads.
    tuner_type = importlib.import_module("fla.ops.utils.cache").CachedAutotuner
    for tuner in gc.get_objects():
        if type(tuner) is tuner_type and "T" not in tuner.keys:
            tuner.keys = [*tuner.keys, "T"]
    return (partial(rule, *data[:5], initial_state=data[5], output_final_state=True),)


def _public_trimul(binding: Binding, data: Any) -> Calls:
    """An entry for GPU MODE's trimul, which has the same meaning and takes its weights by name."""
    x, mask, in_weight, in_bias, projections, out_weight, out_bias, output = data
    names = "left_proj", "right_proj", "left_gate", "right_gate", "out_gate", "norm", "to_out_norm", "to_out"
    matrices = zip(names, (*projections, in_weight, out_weight, output), strict=True)
    weights = {f"{name}.weight": it for name, it in matrices}
    weights |= {"norm.bias": in_bias, "to_out_norm.bias": out_bias}
    config = {"dim": len(in_weight), "hidden_dim": len(out_weight), "nomask": False}
    return (partial(importlib.import_module("trimul").custom_kernel, (x, mask, weights, config)),)


def _cuequivariance(name: str, dtype: torch.dtype) -> Peer:
    """It gates after the last product, not before. That gives another answer, and the same work if D = H."""

    def prepare(binding: Binding, data: Any) -> Calls:
        x, *rest = data
        mask, in_weight, in_bias, projections, out_weight, out_bias, output = (it.to(dtype) for it in rest)
        if len(in_weight) != len(out_weight):
            return ()
        weights = {
            "norm_in_weight": in_weight,
            "norm_in_bias": in_bias,
            "p_in_weight": projections[:2].flatten(0, 1),
            "g_in_weight": projections[2:4].flatten(0, 1),
            "norm_out_weight": out_weight,
            "norm_out_bias": out_bias,
            "p_out_weight": output,
            "g_out_weight": projections[4],
        }
        library = importlib.import_module("cuequivariance_torch")
        update = partial(library.triangle_multiplicative_update, x, "outgoing", mask, **weights)
        # Its fused kernels take only bfloat16. Autocast rounds after the norm, so x cannot overflow float16.
        fused = partial(update, precision="bfloat16")
        return (fused if dtype == torch.bfloat16 else torch.autocast("cuda", dtype)(update),)

    return Peer(
        name,
        prepare,
        solves_problem=False,
        imports=("cuequivariance_torch", "cuequivariance_ops_torch"),
        package="cuequivariance-torch cuequivariance-ops-torch-cu13",
        needs_gpu=True,
    )


def _compiled_reference(binding: Binding, data: Any) -> Calls:
    compiled = torch.compile(importlib.import_module("reference").reference, dynamic=False)
    return (lambda: compiled(*data),)


_COPY = Peer("copy of x", _copy_of_x, solves_problem=False)
_COMPILED = Peer("torch.compile", _compiled_reference, imports=("torch._inductor.compile_fx",))
PEERS = {
    "causal_conv1d": (
        _COPY,
        Peer(
            "causal-conv1d",
            _dao_causal_conv1d,
            imports=("causal_conv1d",),
            package="causal-conv1d",
            needs_gpu=True,
        ),
    ),
    "dilated_conv1d": (Peer("cuDNN channels-last", _cudnn_channels_last),),
    "masked_row_broadcast": (_COPY, Peer("torch.where", _reference)),
    "paged_kv_sum": (
        _bare_read(_as_many_values),
        Peer("torch.sum", _contiguous_sum, solves_problem=False),
        _COMPILED,
    ),
    "paged_kv_dequant": (_COMPILED,),
    "paged_decode_attention": (
        _bare_read(peers_attention.cached_rows),
        Peer(
            "FlashInfer",
            peers_attention.flashinfer,
            imports=("flashinfer",),
            package="flashinfer-python",
            needs_gpu=True,
        ),
        Peer("contiguous flash", peers_attention.contiguous_flash, needs_gpu=True),
        # These two get the same number of keys, but in sequences of equal length.
        Peer("even SDPA flash", partial(peers_attention.even_sdpa, "FLASH_ATTENTION"), solves_problem=False),
        Peer(
            "even SDPA cuDNN",
            partial(peers_attention.even_sdpa, "CUDNN_ATTENTION"),
            solves_problem=False,
            needs_gpu=True,
        ),
    ),
    "rms_norm": (
        Peer(
            "quack",
            _quack_rms_norm,
            imports=("quack",),
            package="quack-kernels",
            needs_gpu=True,
        ),
        Peer(
            "Liger-Kernel",
            _liger_rms_norm,
            imports=("liger_kernel.ops.rms_norm",),
            package="liger-kernel",
            needs_gpu=True,
        ),
        Peer("F.rms_norm", _baseline),
        _COMPILED,
    ),
    # These may break a tie differently from the reference, so their answers are not compared.
    "top_k": (
        # It sorts with a kernel of its own if it is deterministic, and otherwise with torch's.
        _flashinfer_top_k("FlashInfer", {"sorted": True}, {"sorted": True, "deterministic": True}),
        _flashinfer_top_k("FlashInfer unsorted", {}),
        Peer("torch.topk", _reference, solves_problem=False),
    ),
    "fp8_matmul": (
        Peer(
            "DeepGEMM",
            _deep_gemm,
            solves_problem=False,
            imports=("deep_gemm",),
            package="sgl-deep-gemm",
            needs_gpu=True,
        ),
        Peer("torch._scaled_mm", _baseline),
        # It leaves the whole sum to the tensor cores' short accumulator, so it is not held to the tolerance.
        Peer("with fast_accum", _fast_scaled_mm, solves_problem=False, needs_gpu=True),
    ),
    "gated_delta_rule": (
        Peer(
            "flash-linear-attention",
            _fla_chunks,
            imports=("fla.ops.gated_delta_rule",),
            package="fla-core",
            needs_gpu=True,
        ),
    ),
    "triangle_multiply": (
        Peer("trimul", _public_trimul, imports=("trimul",), file="trimul.py", needs_gpu=True),
        _cuequivariance("cuEquivariance", torch.float16),
        _cuequivariance("cuEquivariance in bfloat16", torch.bfloat16),
    ),
}
