"""The comparator against a plain-Python oracle, and the words that it finds for errors."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.problem import Check, Tolerance
from harness.judge.checking.elements import Expected, compare
from harness.judge.checking.error_report import describe

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=300)
FLOATS = st.floats(width=32)
TERMS = st.sampled_from([0.0, 1e-3, 0.5])


def mismatch(got, expected, tolerance, dtype=torch.float32):
    wanted = Expected(torch.tensor(expected, dtype=torch.float64), dtype)
    return compare(torch.tensor(got, dtype=dtype), wanted, Check({"default": tolerance}))


@SEEDED
@given(
    st.lists(st.tuples(FLOATS, FLOATS) | FLOATS.map(lambda value: (value, value)), min_size=1),
    TERMS,
    TERMS,
    TERMS,
)
def test_agrees_with_the_definition(pairs, rtol, atol, rms):
    spread = math.sqrt(sum(expected**2 for _, expected in pairs if math.isfinite(expected)) / len(pairs))

    def margin(got, expected):
        if not (math.isfinite(got) and math.isfinite(expected)):
            return 1 if repr(got) == repr(expected) else -1
        bound = atol + rms * spread + rtol * abs(expected)
        return 1 if got == expected else (bound - abs(got - expected)) / abs(got - expected)

    least = min(margin(*pair) for pair in pairs)
    found = mismatch(*zip(*pairs, strict=True), Tolerance(rtol, atol, rms))
    assert (found is None) == (least >= 0) or abs(least) < 1e-12


@settings(SEEDED, max_examples=20)
@given(st.integers(0, 399_999), st.sampled_from([math.nan, math.inf, 1.01]))
def test_one_wrong_element_is_found_in_any_chunk(index, value):
    got = torch.ones(400_000)
    got[index] = value
    found = compare(
        got, Expected(torch.ones(400_000), torch.float32), Check({"default": Tolerance(1e-3, 1e-3)})
    )
    assert found.summary.startswith("1 of 400,000")
    assert f"[{index}]" in found.detail


def test_integers_are_exact_whatever_the_tolerance():
    loose = Check({"default": Tolerance(1, 1)})
    assert compare(torch.tensor([2**60]), Expected(torch.tensor([2**60 + 1]), torch.int64), loose)


def test_an_answer_beyond_the_dtypes_range_may_be_infinite():
    assert mismatch([math.inf], [1e6], Tolerance(1e-3), torch.float16) is None
    assert mismatch([math.inf], [6e4], Tolerance(1e-3), torch.float16)


def test_structure_and_shape_must_match():
    one, check = torch.ones(2), Check({"default": Tolerance()})
    expected = (Expected(one, torch.float32), {"n": 3})
    assert compare([one, {"n": 3}], expected, check) is None
    for got in (one, (one,), (one[None], {"n": 3}), (one, {"m": 3}), (one, {"n": 4}), (one, {"n": 3.0})):
        assert compare(got, expected, check)


@pytest.mark.parametrize(
    ("where", "words"),
    [
        (lambda batch, position: position < 3, "only at position 0 to 2 of 300 (the left edge)"),
        (lambda batch, position: position >= 256, "only at position 256 to 299 of 300 (the last tile)"),
        (lambda batch, position: batch > 0, "in every batch but the first"),
        (
            lambda batch, position: position % 64 < 2,
            "only where position mod 64 is 0, 1 (the same place in each tile)",
        ),
        (lambda batch, position: (batch + position) % 3 == 0, ""),
    ],
)
def test_clusters_are_named(where, words):
    wrong = where(*torch.meshgrid(torch.arange(4), torch.arange(300), indexing="ij"))
    assert describe(wrong, ~wrong, [wrong.flatten()], ["batch", "position"]).place.removeprefix(", ") == words
