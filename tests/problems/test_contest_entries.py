"""The problems that come from models: their bans, and our entries' rare paths."""

from dataclasses import replace

import pytest
import torch
from support import PROBLEMS, REPO

from harness.core.problem import Case
from harness.formats.catalog import describe

ENTRIES = {
    "paged_decode_attention": "triton_split",
    "rms_norm": "helion_rows",
    "top_k": "triton_groups",
    "fp8_matmul": "cuda_hopper",
    "gated_delta_rule": "triton_segments",
}


def our_entry(name):
    return (REPO / f"submissions/{name}/maintainers/{ENTRIES[name]}.py").read_text()


def with_cases(name, *shapes):
    return replace(describe(PROBLEMS / name), cases=tuple(Case("test", shape) for shape in shapes))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("paged_decode_attention", "F.scaled_dot_product_attention(data[0], data[0], data[0])"),
        ("rms_norm", "F.rms_norm(data[0], data[1].shape, data[1], 1e-6)"),
        ("rms_norm", "F.layer_norm(data[0], data[1].shape)"),
        ("top_k", "tuple(data[0].topk(data[1]))"),
        ("top_k", "tuple(data[0].sort())"),
        ("top_k", "tuple(data[0].kthvalue(1, keepdim=True))"),
        ("fp8_matmul", "torch._scaled_mm(data[0], data[1].T, data[2][:, None], data[3][None])"),
    ],
)
def test_the_librarys_own_answer_is_banned(judge, name, call):
    entry = f"import torch\nimport torch.nn.functional as F\ndef custom_kernel(data):\n    return {call}\n"
    result = judge(entry, name, static_checks=False)
    assert result.verdict == "rule_violation", result.message
    assert "bans" in result.message


def test_top_k_is_right_where_k_is_too_large_for_groups(judge, device):
    cramped = our_entry("top_k") + "\nMOST_IN_REGISTERS = 64\ntop_of_groups = None\n"
    result = judge(cramped, with_cases("top_k", {"B": 8, "V": 201, "k": 150, "rows": "mixed"}), device)
    assert result.accepted, result.message


def test_top_k_ranks_more_results_than_it_compares_at_once(judge, device):
    entry = our_entry("top_k") + "\ntop_by_counting = None\n"
    result = judge(entry, with_cases("top_k", {"B": 8, "V": 1001, "k": 130, "rows": "mixed"}), device)
    assert result.accepted, result.message


def test_attention_is_right_for_a_large_group_and_pages_longer_than_a_tile(judge, device):
    shape = {"B": 2, "Hq": 17, "Hkv": 1, "D": 130, "page_len": 37, "lens": [1, 150], "dtype": "bfloat16"}
    problem = with_cases("paged_decode_attention", shape | {"unused": "nan"})
    result = judge(our_entry("paged_decode_attention"), problem, device)
    assert result.accepted, result.message


def test_the_delta_rule_is_right_in_one_long_segment(judge, device):
    entry = our_entry("gated_delta_rule") + "\nFEWEST_SEGMENTS = 1000\n"
    shape = {"B": 1, "T": 257, "H": 1, "K": 128, "V": 128, "key_overlap": 0.9}
    result = judge(entry, with_cases("gated_delta_rule", shape), device, robust=False)
    assert result.accepted, result.message


@pytest.mark.gpu
def test_the_product_is_right_over_an_odd_number_of_slots_and_several_tiles_for_each_block(judge):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("The entry is for Hopper.")
    problem = with_cases("fp8_matmul", {"M": 2309, "N": 2051, "K": 4112}, {"M": 129, "N": 1, "K": 16})
    result = judge(our_entry("fp8_matmul"), problem, "cuda")
    assert result.accepted, result.message


@pytest.mark.gpu
def test_top_k_by_threshold_is_right_in_clusters_and_at_each_kernels_limits(judge):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("The entry is for Hopper.")
    sizes = [(256, 256), (257, 257), (50257, 50), (200000, 512), (4099, 513)]
    problem = with_cases("top_k", *({"B": 8, "V": length, "k": k, "rows": "mixed"} for length, k in sizes))
    result = judge(REPO / "submissions/top_k/maintainers/cuda_threshold.cu", problem, "cuda")
    assert result.accepted, result.message


@pytest.mark.gpu
def test_attention_by_shares_is_right_however_the_shares_cut_the_sequences(judge):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("The entry is for Hopper.")
    cuts = [
        {"B": 1, "Hq": 8, "Hkv": 1, "lens": [40001, 40001]},
        {"B": 3, "Hq": 9, "Hkv": 3, "lens": [0, 5000], "score_std": 60},
        {"B": 700, "Hq": 1, "Hkv": 1, "lens": [0, 40]},
        {"B": 2, "Hq": 140, "Hkv": 140, "lens": [1, 5000]},
        {"B": 1025, "Hq": 2, "Hkv": 1, "lens": [0, 20]},
    ]
    common = {"D": 128, "page_len": 16, "dtype": "bfloat16", "unused": "nan"}
    problem = with_cases("paged_decode_attention", *(common | cut for cut in cuts))
    result = judge(REPO / "submissions/paged_decode_attention/maintainers/cuda_shares.py", problem, "cuda")
    assert result.accepted, result.message


@pytest.mark.gpu
def test_the_triangles_three_passes_are_right_with_ragged_tiles_and_several_for_each_block(judge):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("The entry is for Hopper.")
    sizes = (3, 16, 128), (2, 80, 384), (3, 144, 128), (1, 272, 384)
    problem = with_cases("triangle_multiply", *({"B": b, "N": n, "D": d, "H": 128} for b, n, d in sizes))
    entry = (REPO / "submissions/triangle_multiply/maintainers/cuda_three_passes.py").read_text()
    result = judge(entry + "\nin_pytorch = None\n", problem, "cuda")
    assert result.accepted, result.message
