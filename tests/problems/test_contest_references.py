"""The problems that come from models, against their examples and loops from their statements."""

import itertools
import math
import random
import sys
import types

import pytest
import torch
from support import PROBLEMS

from harness.formats.catalog import describe
from harness.formats.native.binding import NativeBinding

NAMES = ["paged_decode_attention", "rms_norm", "top_k", "fp8_matmul", "gated_delta_rule", "triangle_multiply"]
NAN, INF = math.nan, math.inf


@pytest.fixture
def load(monkeypatch):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)

    def load_problem(name):
        problem = describe(PROBLEMS / name)
        code = types.ModuleType("task")
        monkeypatch.setitem(sys.modules, "task", code)
        for file in ("task.py", "inputs.py", "reference.py"):
            exec(problem.files[file], vars(code))
        code.draw = lambda shape, seed=0: code.generate(torch.Generator().manual_seed(seed), **shape)
        code.tests, code.benchmarks = (
            [it.shape for it in problem.cases_of(kind)] for kind in ("test", "benchmark")
        )
        return code

    yield load_problem
    torch.set_num_threads(threads)


def widened(data):
    return [it.double() if torch.is_tensor(it) and it.is_floating_point() else it for it in data]


def attention_loops(q, k_pool, v_pool, table, lens):
    out, page_len, group = torch.zeros_like(q), k_pool.size(1), q.size(1) // k_pool.size(2)
    for b, length in enumerate(lens.tolist()):
        s = torch.arange(length)
        for h in range(q.size(1)):
            k, v = (pool[table[b, s // page_len], s % page_len, h // group] for pool in (k_pool, v_pool))
            out[b, h] = (k @ q[b, h] / math.sqrt(q.size(2))).softmax(0) @ v
    return out


def test_attention_agrees_with_loops(load):
    code = load("paged_decode_attention")
    for shape in (*code.tests, *code.hidden_shapes(random.Random(0))):
        data = widened(code.draw(shape))
        torch.testing.assert_close(code.reference(*data), attention_loops(*data), rtol=0, atol=1e-11)


def test_attention_example(load):
    code = load("paged_decode_attention")
    keys, values = torch.tensor([[[math.log(2), NAN], [0, 0]], [[30, NAN], [4, 8]]]).view(2, 2, 2, 1, 1)
    data = torch.ones(1, 1, 1), keys, values, torch.tensor([[1, 0]]).int(), torch.tensor([3]).int()
    assert code.reference(*data).item() == pytest.approx(18)
    # The query, three keys, three values, two entries of the table and a length.
    assert (code.bytes_read(*data), code.bytes_written(*data)) == (4 * (1 + 3 + 3 + 2 + 1), 4)


def test_attention_tests_hold_what_the_statement_warns_of(load):
    code = load("paged_decode_attention")
    seen = set()
    for q, k_pool, v_pool, table, lens in map(code.draw, code.tests):
        used = table[torch.arange(table.size(1)) * k_pool.size(1) < lens[:, None]]
        assert table.min() >= 0 and table.max() < len(k_pool)
        facts = {
            "empty": (lens == 0).any(),
            "shared": len(used.unique()) < len(used),
            "NaN in a used page": k_pool[used].isnan().any() and v_pool[used].isnan().any(),
            "overflow": (k_pool[used, :, 0].nan_to_num() @ q[:, 0].T).max() / q.size(2) ** 0.5 > 100,
        }
        seen |= {fact for fact, holds in facts.items() if holds}
    assert seen == set(facts)


def test_attention_benchmarks_read_as_many_different_pages_on_every_call(load):
    code = load("paged_decode_attention")
    for shape in code.benchmarks:
        draws = [code.draw(shape | {"D": 1}, seed) for seed in (1, 2)]
        assert code.bytes_read(*draws[0]) == code.bytes_read(*draws[1])
        *_, table, lens = draws[0]
        used = table[torch.arange(table.size(1)) * 16 < lens[:, None]]
        assert [lens.min(), lens.max()] == list(shape["lens"])
        assert len(used.unique()) == len(used) and not torch.equal(table, draws[1][3])


def test_norm_gradients_are_those_of_the_statement(load):
    code = load("rms_norm")
    for shape in code.tests:
        x, weight = (it.requires_grad_() for it in widened(code.draw(shape)))
        y, dy = code.reference(x, weight), torch.randn_like(x)
        r = 1 / ((x * x).mean(1, keepdim=True) + 1e-6).sqrt()
        u, g = x * r, dy * weight
        stated = u * weight, r * (g - u * (g * u).mean(1, keepdim=True)), (dy * u).sum(0)
        torch.testing.assert_close((y, *torch.autograd.grad(y, (x, weight), dy)), stated)


def test_norm_example(load):
    code = load("rms_norm")
    data = torch.tensor([[1.0, 7]], requires_grad=True), torch.tensor([10.0, 5], requires_grad=True)
    y = code.reference(*data)
    dx, dweight = torch.autograd.grad(y, data, torch.tensor([[1.0, 0]]))
    assert torch.cat([y[0], dx[0], dweight]).tolist() == pytest.approx([2, 7, 1.96, -0.28, 0.2, 0])
    assert (code.bytes_read(*data), code.bytes_written(*data)) == (4 * 2 * 5, 4 * 2 * 3)


@pytest.mark.parametrize(
    ("values", "indices", "fault"),
    [
        ([9, 5, 3, 3], [1, 4, 0, 3], None),
        ([9, 5, 3, 3], [1, 4, 3, 0], None),
        ([9, 5, 3, 3], [1, 4, 0, 0], r"1 of 4 indices repeat .* \[0, 3\]"),
        ([9, 5, 3, 3], [4, 1, 0, 3], r"2 of 4 indices do not point .* \[0, 0\]"),
        ([9, 5, 3, 3], [1, -1, 0, 3], "outside the row"),
        ([9, 5, 3, 3], [1, 5, 0, 3], "outside the row"),
        ([5, 9, 3, 3], [4, 1, 0, 3], "descending"),
        ([9, 5, 3, -INF], [1, 4, 0, 2], "largest"),
        ([9, 5, 3, NAN], [1, 4, 0, 3], "largest"),
    ],
)
def test_top_k_allows_any_tie_and_nothing_else(load, values, indices, fault):
    code = load("top_k")
    data = torch.tensor([[3, 9, -INF, 3, 5]]), 4
    marked = data, (torch.tensor([values]).float(), torch.tensor([indices])), code.reference(*data)
    if fault is None:
        assert code.check(*marked)
    else:
        with pytest.raises(AssertionError, match=fault):
            code.check(*marked)


def test_mixed_rows_are_of_every_kind(load):
    code = load("top_k")
    x, k = code.draw({"B": 8, "V": 77, "k": 9, "rows": "mixed"})
    steps, different = x.diff(), [len(row.unique()) for row in x]
    assert (steps > 0).all(1).sum() == (steps < 0).all(1).sum() == 1
    assert min(different) == 1 and sum(1 < count < 10 for count in different) == 2
    assert code.reference(x, k)[0].isinf().sum() == 5


def test_product_example(load):
    code = load("fp8_matmul")
    a, b = torch.zeros(1, 16), torch.zeros(3, 16)
    a[:, :2], b[:, :2] = torch.tensor([1, 2]), torch.tensor([[3, 4], [-1, 0.5], [8, 0]])
    data = *(it.to(torch.float8_e4m3fn) for it in (a, b)), torch.tensor([0.5]), torch.tensor([2, 1, 0.25])
    out = code.reference(*data)
    assert (out.tolist(), out.dtype) == ([[11, 0, 1]], torch.bfloat16)
    assert [count(*data) for count in (code.bytes_read, code.bytes_written, code.flops)] == [80, 6, 96]


def delta_rule_loop(q, k, v, g, beta, state):
    o = torch.empty_like(v)
    for t in range(q.size(1)):
        state = g[:, t, :, None, None].exp() * state
        error = v[:, t, :, None] - k[:, t, :, None] @ state
        state = state + k[:, t, :, :, None] * beta[:, t, :, None, None] * error
        o[:, t] = (q[:, t, :, None] @ state).squeeze(2) / math.sqrt(q.size(3))
    return o, state


def test_the_chunked_delta_rule_agrees_with_the_loop(load):
    code = load("gated_delta_rule")
    # In the last, the reference's own chunks are ragged.
    for shape in (*code.tests[:2], code.tests[2] | {"T": 331, "K": 16, "V": 8}):
        data = widened(code.draw(shape))
        torch.testing.assert_close(code.reference(*data), delta_rule_loop(*data), rtol=0, atol=1e-11)


def test_delta_rule_example(load):
    code = load("gated_delta_rule")
    q, k, v = [[1, 0, 0, 0], [0.5] * 4], [[1, 0, 0, 0], [0, 1, 0, 0]], [[10], [6]]
    rows = (torch.tensor(it).bfloat16()[None, :, None] for it in (q, k, v))
    gates = torch.tensor([[math.log(0.5), 0], [0.5, 0.25]]).view(2, 1, 2, 1)
    data = *rows, *gates, torch.tensor([8.0, 4, 0, 0]).view(1, 1, 4, 1)
    o, state = code.reference(*data)
    assert (o.flatten().tolist(), o.dtype, state.dtype) == ([3.5, 2.5], torch.bfloat16, torch.float32)
    assert state.flatten().tolist() == pytest.approx([7, 3, 0, 0])
    assert [count(*data) for count in (code.bytes_read, code.bytes_written, code.flops)] == [68, 20, 48]


def test_the_delta_rules_state_outlasts_two_chunks_and_its_decay_can_underflow(load):
    code = load("gated_delta_rule")
    *steps, state = code.draw(code.tests[-1])
    right, forgetful = (code.reference(*steps, it)[0][:, 128:].float() for it in (state, 0 * state))
    assert (right - forgetful).abs().max() > right.square().mean().sqrt()
    assert code.draw(code.tests[1])[3][:, :16].sum(1).exp().min() == 0


def test_the_triangle_update_agrees_with_loops(load):
    code = load("triangle_multiply")
    data = x, mask, in_weight, in_bias, projections, out_weight, out_bias, output = widened(
        code.draw({"B": 2, "N": 5, "D": 7, "H": 3})
    )

    def norm(row):
        return (row - row.mean()) / (row.var(correction=0) + 1e-5).sqrt()

    def projected(index, *pair):
        return projections[index] @ (norm(x[pair]) * in_weight + in_bias)

    def side(index, *pair):
        return projected(index, *pair) * projected(index + 2, *pair).sigmoid() * mask[pair]

    result = code.reference(*data)
    for b, i, j in itertools.product(*map(range, mask.shape)):
        mixed = sum(side(0, b, i, k) * side(1, b, j, k) for k in range(5))
        stated = output @ ((norm(mixed) * out_weight + out_bias) * projected(4, b, i, j).sigmoid())
        torch.testing.assert_close(result[b, i, j], stated)


def test_triangle_example(load):
    code = load("triangle_multiply")
    x = torch.tensor([[[1.0, 1], [1, -1]]])[..., None] * torch.tensor([1, -1])
    projections, norm = torch.zeros(5, 2, 2), (torch.ones(2), torch.zeros(2))
    projections[:2, 0, 0] = 2
    data = x, torch.tensor([[[0.0, 1], [1, 1]]]), *norm, projections, *norm, torch.tensor([[6.0, 0], [2, 4]])
    assert code.reference(*data).flatten().tolist() == pytest.approx([3, -1, -3, 1, -3, 1, 3, -1], rel=1e-4)
    assert [count(*data) for count in (code.bytes_read, code.bytes_written, code.flops)] == [176, 32, 224]


def test_the_triangles_floor_counts_flops_in_float16_although_its_tensors_are_float32(load, monkeypatch):
    code = load("triangle_multiply")
    for name in ("inputs", "reference"):
        monkeypatch.setitem(sys.modules, name, code)
    monkeypatch.setattr("cloudpickle.register_pickle_by_value", lambda module: None)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    binding = NativeBinding(describe(PROBLEMS / "triangle_multiply"), torch.device("cpu"))
    assert binding.work(code.draw(code.tests[0])).dtype == torch.float16


@pytest.mark.parametrize("name", ["paged_decode_attention", "rms_norm", "fp8_matmul"])
def test_the_baseline_gives_the_answer(load, name):
    code = load(name)
    for data in map(code.draw, code.tests):
        got, expected = code.baseline(*data), code.reference(*data)
        torch.testing.assert_close(
            got, expected, rtol=2e-2, atol=2e-2 * expected.float().square().mean().sqrt().item()
        )


@pytest.mark.parametrize("name", NAMES)
def test_every_secret_seed_draws_cases_that_run(load, name):
    code = load(name)
    shapes = {str(it): it for seed in range(15) for it in code.hidden_shapes(random.Random(seed))}
    for shape in shapes.values():
        out = code.reference(*code.draw(shape))
        assert not (out[0] if isinstance(out, tuple) else out).isnan().any()
