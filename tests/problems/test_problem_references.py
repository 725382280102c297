"""Each reference against its worked example, and against loops written from the statement."""

import collections
import itertools
import random
import sys
import types

import pytest
import torch
from support import PROBLEMS

from harness.formats.catalog import describe
from harness.formats.native.problem_toml import CaseReader

READER = CaseReader(version=1, has_own_distributions=True)
NAMES = ["causal_conv1d", "dilated_conv1d", "masked_row_broadcast", "paged_kv_sum", "paged_kv_dequant"]
MASK = [int(bit) for bit in "10110010110110101101101011101011011010110101"]


@pytest.fixture(autouse=True)
def one_thread():
    """Thousands of tiny operations would each wait for a thread pool."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def load(monkeypatch):
    def load_problem(name):
        problem = describe(PROBLEMS / name)
        code = types.ModuleType("task")
        monkeypatch.setitem(sys.modules, "task", code)
        for file in ("task.py", "inputs.py", "reference.py"):
            exec(problem.files[file], vars(code))
        code.problem = problem
        code.draw = lambda case, seed=0: code.generate(torch.Generator().manual_seed(seed), **case.shape)
        hidden = [READER.read_hidden(shape) for shape in code.hidden_shapes(random.Random(0))]
        code.cases = [case for case in (*problem.cases_of("test"), *hidden) if not case.raises]
        return code

    return load_problem


def int32(values):
    return torch.tensor(values, dtype=torch.int32)


def widened(data):
    return [item.double() if torch.is_tensor(item) and item.is_floating_point() else item for item in data]


def page(entry, pages):
    return min(int(entry) % 2**32, pages - 1)


def causal_loops(x, weight, bias):
    out, width = bias[:, None].expand_as(x).clone(), weight.shape[1]
    for t, k in itertools.product(range(x.shape[2]), range(width)):
        if t - width + 1 + k >= 0:
            out[:, :, t] += weight[:, k] * x[:, :, t - width + 1 + k]
    return out


def dilated_taps(x, weight, padding, dilation, stride):
    """The number of windows, and each (window, tap, position) that meets x."""
    length, taps, (left, right) = x.shape[1], len(weight), padding
    starts = [
        at for at in range(-left, length + right, stride) if at + (taps - 1) * dilation < length + right
    ]
    reads = [(t, k, at + k * dilation) for t, at in enumerate(starts) for k in range(taps)]
    return len(starts), [read for read in reads if 0 <= read[2] < length]


def dilated_loops(x, weight, bias, *window):
    windows, reads = dilated_taps(x, weight, *window)
    y = bias.repeat(len(x), windows, 1)
    for t, k, position in reads:
        y[:, t] += x[:, position] @ weight[k]
    return y


def broadcast_loops(x):
    rows = x.tolist()
    return torch.tensor([[rows[0][j] if MASK[j] else row[j] for j in range(44)] for row in rows])


def sum_loops(pool, table, lens, start):
    pages, page_len, features = pool.shape
    out, rows = torch.zeros(len(lens), features, dtype=pool.dtype), table.tolist()
    for b, length in enumerate(lens.tolist()):
        for s in range(start, length):
            if b < len(rows) and s // page_len < len(rows[b]):
                out[b] += pool[page(rows[b][s // page_len], pages), s % page_len]
    return out


def dequant_loops(pool, scales, table):
    def position(p, r):
        unsigned = [word >> 8 * lane & 0xFF for word in pool[p, r].tolist() for lane in range(4)]
        return [(byte - 256 * (byte > 127)) * scale for scale in [scale_of(p, r)] for byte in unsigned]

    def scale_of(p, r):
        return 1.0 if scales is None else scales[p, r].item()

    pages, page_len, _ = pool.shape
    rows = [[position(page(entry, pages), r) for entry in row for r in range(page_len)] for row in table]
    return torch.tensor(rows, dtype=torch.float32)


@pytest.mark.parametrize(
    ("name", "loops"),
    [
        ("causal_conv1d", causal_loops),
        ("dilated_conv1d", dilated_loops),
        ("masked_row_broadcast", broadcast_loops),
        ("paged_kv_sum", sum_loops),
        ("paged_kv_dequant", dequant_loops),
    ],
)
def test_reference_agrees_with_loops(load, name, loops):
    code = load(name)
    tolerance = 1e-11 if code.problem.check.widen else 0
    for case in code.cases:
        data = widened(code.draw(case)) if code.problem.check.widen else code.draw(case)
        torch.testing.assert_close(code.reference(*data), loops(*data), rtol=0, atol=tolerance)


def test_dilated_gradients_agree_with_loops(load):
    code = load("dilated_conv1d")
    for case in code.cases:
        x, weight, bias, *window = widened(code.draw(case))
        leaves = [tensor.clone().requires_grad_() for tensor in (x, weight, bias)]
        y = code.reference(*leaves, *window)
        cotangent = torch.randn_like(y)
        grad_x, grad_weight = torch.zeros_like(x), torch.zeros_like(weight)
        for t, k, position in dilated_taps(x, weight, *window)[1]:
            grad_x[:, position] += cotangent[:, t] @ weight[k].T
            grad_weight[k] += x[:, position].T @ cotangent[:, t]
        expected = (grad_x, grad_weight, cotangent.sum((0, 1)))
        torch.testing.assert_close(torch.autograd.grad(y, leaves, cotangent), expected, rtol=0, atol=1e-11)


def test_causal_example(load):
    x, weight = torch.tensor([[[1.0, 2, 3, 4]]]), torch.tensor([[1.0, 10]])
    out = load("causal_conv1d").reference(x, weight, torch.tensor([0.5]))
    assert out.flatten().tolist() == [10.5, 21.5, 32.5, 43.5]


def test_dilated_example(load):
    code = load("dilated_conv1d")
    data = widened([torch.tensor([[[1.0], [2], [3], [4]]]), torch.tensor([[[1.0]], [[10]]]), torch.zeros(1)])
    assert code.reference(*data).tolist() == [[[21], [32], [43]]]
    assert code.flops(*data, (0, 0), 1, 1) == 2 * 3 * 2
    assert code.bytes_moved(*data, (0, 0), 1, 1) == 8 * (4 + 2 + 1 + 3)


def test_broadcast_example(load):
    code = load("masked_row_broadcast")
    x = 100 * torch.arange(3.0)[:, None] + torch.arange(44)
    assert code.MASK == MASK
    assert code.reference(x)[2, :6].tolist() == [0, 201, 2, 3, 204, 205]
    assert code.bytes_read(x) == code.bytes_written(x) == 4 * 3 * 44


def test_paged_sum_example(load):
    code = load("paged_kv_sum")
    pool = 100 * torch.arange(7.0)[:, None, None] + 10 * torch.arange(2)[:, None] + torch.arange(3)
    data = pool, int32([[5, 0, 3], [1, 6, 2], [4, 4, 0]]), int32([5, 6, 1]), 0
    assert code.reference(*data)[:, 0].tolist() == [1320, 1830, 400]
    # 12 positions of 3 features, 7 entries of the table, 3 lengths and 9 results.
    assert (code.bytes_read(*data), code.bytes_written(*data)) == (4 * (36 + 7 + 3), 4 * 9)
    assert code.reference(pool.bfloat16(), *data[1:]).dtype == torch.float32


def test_dequant_example(load):
    code = load("paged_kv_dequant")
    data = int32([[[0x04030201]], [[0x80FF007F - 2**32]]]), torch.tensor([[2.0], [0.5]]), int32([[-2, 0]])
    assert code.reference(*data).tolist() == [[[63.5, 0, -0.5, -64], [2, 4, 6, 8]]]
    assert code.bytes_moved(*data) == 4 * (2 + 2 + 2 + 8)


@pytest.mark.parametrize("name", ["paged_kv_sum", "paged_kv_dequant"])
def test_public_tables_hold_every_out_of_range_entry(load, name):
    code = load(name)
    cases = [case for case in code.problem.cases_of("test") if case.shape.get("pages") == "out_of_range"]
    assert cases
    for case, seed in itertools.product(cases, range(5)):
        table = code.draw(case, seed)[code.problem.inputs.index("table")]
        assert {99, -1, -2, -(2**31)} <= set(table.flatten().tolist())


def test_paged_sum_benchmarks_do_the_same_work_on_every_call(load):
    code = load("paged_kv_sum")
    for case in code.problem.cases_of("benchmark"):
        narrow = READER.read_hidden(case.shape | {"F": 1})
        (_, table, lens, _), (_, _, other_lens, _) = code.draw(narrow, 1), code.draw(narrow, 2)
        assert (lens.min(), lens.max()) == (2048, 4096)
        assert lens.sum() == other_lens.sum() and not torch.equal(lens, other_lens)
        assert len(table.unique()) == 64 * 256


def test_dilated_cases_cover_each_dtype_both_kinds_of_padding_and_empty_outputs(load):
    code = load("dilated_conv1d")
    draws = [code.draw(case) for case in code.problem.cases_of("test")]
    assert {data[0].dtype for data in draws} == {torch.float64, torch.float32, torch.bfloat16}
    assert {type(data[3]) for data in draws} == {list, tuple}
    assert collections.Counter(code.reference(*data).shape[1] for data in draws)[0] == 2


@pytest.mark.parametrize("name", NAMES)
def test_every_secret_seed_draws_cases_that_run(load, name):
    code = load(name)
    for seed in range(40):
        for shape in code.hidden_shapes(random.Random(seed)):
            assert code.reference(*code.draw(READER.read_hidden(shape))).isfinite().all()
