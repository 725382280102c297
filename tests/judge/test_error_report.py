"""Each phrase that places wrong elements is true of them."""

import pytest
import torch

from harness.judge.checking.error_report import examples, locate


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
        ([0, 1, 222, 223], 224, "only at position 0 to 1, 222 to 223 of 224"),
        ([3, 7, 12, 14, 21], 224, "only within position 3 to 21 of 224"),
        ([0, 128], 129, "only at position 0, 128 of 129"),
        ([5, 69, 133], 224, "only where position mod 64 is 5 (the same place in each whole tile)"),
        (range(1, 224, 2), 224, "only where position mod 2 is 1 (the same place in each tile)"),
    ],
)
def test_places(positions, size, words):
    wrong = torch.zeros(size, dtype=torch.bool)
    wrong[list(positions)] = True
    assert locate(wrong, ["position"]) == words


def test_float64_values_that_differ_are_shown_to_differ():
    got, expected = torch.tensor([[1 + 1e-12], [1.0]], dtype=torch.float64)
    assert examples(got, expected, got != expected).split()[-2:] == ["1.000000000001", "1.0"]
