"""Each phrase and each map that places wrong elements is true of them."""

import pytest
import torch

from harness.judge.checking.error_report import describe
from harness.judge.checking.tensor_stats import chunks_of


def report_on(wrong, names=(), error=1.0):
    expected = torch.ones(wrong.shape)
    return describe(torch.where(wrong, expected + error, expected), expected, chunks_of(wrong), names)


def map_of(shape, where, error=1.0):
    indices = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
    detail = report_on(where(*indices), ["batch", "row", "column"][-len(shape) :], error).detail
    return detail.partition("\nindex ")[0].splitlines()


@pytest.mark.parametrize(
    ("positions", "size", "words"),
    [
        (range(32, 224), 224, "only at position 32 to 223 of 224"),
        (range(160, 224), 224, "only at position 160 to 223 of 224"),
        (range(192, 224), 224, "only at position 192 to 223 of 224 (the last tile)"),
        (range(128, 224), 224, "only at position 128 to 223 of 224 (the last tile)"),
        (range(1 << 16, 100_000), 100_000, "only at position 65536 to 99999 of 100000"),
        (range(200), 224, "only at position 0 to 199 of 224"),
        (range(3, 224), 224, "only at position 3 to 223 of 224"),
        (range(221, 224), 224, "only at position 221 to 223 of 224 (the right edge)"),
        ([0, 1, 222, 223], 224, ""),
        ([3, 7, 12, 14, 21], 224, ""),
        ([0, 128], 129, ""),
        ([5, 69, 133], 224, "only where position mod 64 is 5 (the same place in each whole tile)"),
        ([5, 69, 133, 198], 224, ""),
        (
            [it for it in range(256) if it % 64 >= 48],
            256,
            "only where position mod 64 is 48 to 63 (the same place in each tile)",
        ),
        (range(299_990, 300_000), 300_000, "only at position 299990 to 299999 of 300000 (the right edge)"),
        (range(1, 224, 2), 224, "only where position mod 2 is 1 (the same place in each tile)"),
    ],
)
def test_places(positions, size, words):
    wrong = torch.zeros(size, dtype=torch.bool)
    wrong[list(positions)] = True
    assert report_on(wrong, ["position"]).place.removeprefix(", ") == words


def test_float64_values_that_differ_are_shown_to_differ():
    got, expected = torch.tensor([[1 + 1e-12], [1.0]], dtype=torch.float64)
    assert describe(got, expected, [got != expected]).detail.split()[-2:] == ["1.000000000001", "1.0"]


def test_a_tiles_edge_falls_between_characters():
    assert map_of((3, 100, 1000), lambda batch, row, column: (row >= 96) | (column >= 960)) == [
        "Map: column 0 to 999 across, 16 to a character; row down",
        f"   0-95 {'.' * 60}###",
        f"  96-99 {'#' * 63}",
        "Key: . right   # wrong",
    ]


def test_a_stride_that_blocks_would_hide_shows_in_the_close_up():
    assert map_of((4096,), lambda column: (column >= 2048) & (column % 3 == 0)) == [
        "Map: column 0 to 4095 across, 64 to a character",
        f"   {'.' * 32}{'+' * 32}",
        "Close-up: column 2048 to 2111",
        f"   {'.#.' * 21}.",
        "Key: . right   # wrong   + partly wrong",
    ]


@pytest.mark.parametrize(("error", "mark"), [(0.01, "~"), (0.5, "#"), (torch.nan, "N"), (torch.inf, "N")])
def test_rounding_and_nan_have_marks_of_their_own(error, mark):
    lines = map_of((4, 50, 8), lambda batch, row, column: batch == 2, error)
    assert lines[:4] == [
        "Map: column 0 to 7 across; batch down",
        "  0-1 ........",
        f"    2 {mark * 8}",
        "    3 ........",
    ]


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (5, 1), (1, 5, 1), (2, 3, 4, 5, 6), (700, 700)])
def test_any_shape_gets_a_report_that_fits_in_feedback(shape):
    wrong = torch.rand(shape, generator=torch.Generator().manual_seed(0)) < 0.01
    wrong.view(-1)[-1] = True
    report = report_on(wrong)
    assert report.wrong == wrong.sum() and len(report.detail) < 1500
