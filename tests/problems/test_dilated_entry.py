"""The paths of our dilated_conv1d entries that the public cases are too small to reach."""

from dataclasses import replace

import pytest
import torch
from support import PROBLEMS, REPO

from harness.core.problem import Case
from harness.formats.catalog import describe

ENTRY = REPO / "submissions/dilated_conv1d/maintainers/triton_implicit_gemm.py"


@pytest.fixture(scope="module")
def problem():
    return describe(PROBLEMS / "dilated_conv1d")


def test_tuned_tilings_pad_and_clip_each_sequence(judge, problem, device):
    # The benchmarks' layers on two unevenly padded sequences, each of which ends inside a tile.
    ragged = {"B": 2, "L": 100, "padding": [70, 3]}
    cases = tuple(Case("test", case.shape | ragged) for case in problem.cases_of("benchmark"))
    forward_only = replace(problem, cases=cases, check=replace(problem.check, gradients=()))
    tuned_only = ENTRY.read_text() + "\nlaunch_general = UNTUNED = None\n"

    result = judge(tuned_only, forward_only, device)

    assert result.verdict == "accepted", result.message
    assert len(result.cases) == 4


def test_parameter_gradients_add_up_over_splits(judge, problem, device):
    # Three splits of unequal length, and two blocks of input channels, of which one writes the bias's.
    shape = {"B": 2, "L": 50, "Cin": 65, "Cout": 3, "K": 2, "padding": [2, 1], "dtype": "float64"}
    short_splits = ENTRY.read_text() + "\nMIN_ROWS_PER_SPLIT = 32\n"

    result = judge(short_splits, replace(problem, cases=(Case("test", shape),)), device)

    assert result.verdict == "accepted", result.message


@pytest.mark.gpu
def test_the_cuda_kernels_pad_and_clip_each_sequence(judge, problem):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("The entry is for Hopper.")
    # Several tiles for a block in each tiling, several stretches of the widest window, and one of everything.
    shapes = [
        {"B": 70, "L": 700, "Cin": 64, "Cout": 72, "K": 4, "padding": [5, 0], "dilation": 3},
        {"B": 70, "L": 300, "Cin": 320, "Cout": 200, "K": 2, "padding": [9, 9], "dilation": 33},
        {"B": 2, "L": 4500, "Cin": 4, "Cout": 40, "K": 16, "padding": [0, 7]},
        {"B": 1, "L": 1, "Cin": 64, "Cout": 8, "K": 1, "padding": [0, 0]},
    ]
    cases = tuple(Case("test", shape | {"dtype": "bfloat16"}) for shape in shapes)
    forward_only = replace(problem, cases=cases, check=replace(problem.check, gradients=()))
    kernels_only = ENTRY.with_name("cuda_halo.py").read_text() + "\nby_taps = None\n"

    result = judge(kernels_only, forward_only, "cuda")

    assert result.verdict == "accepted", result.message
