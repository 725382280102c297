"""A model's modules and functions become problems that are proved, or are refused with the reason."""

import random
import subprocess
import sys
import types

import pytest
import torch
from support import REPO
from torch import nn

import harness
from harness.core.tasks import Verify
from harness.formats.catalog import describe
from harness.judge.timing.floor import Floors
from harness.judge.timing.recent_times import Measured
from harness.models import measuring
from harness.models.candidate import run_source
from harness.models.origin import data_reader, flatten, matches, origin_of, read_origin

CALLS = []


def swapped(x):
    first, second = x.chunk(2, -1)
    return torch.cat((-second, first), -1)


def rotate(q, k, angles, scale=1.0):
    cos, sin = angles
    return scale * (q * cos + swapped(q) * sin), k * cos + swapped(k) * sin


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width))
        self.config = types.SimpleNamespace(eps=1e-5, unused=object())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.weight * x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.config.eps)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms, self.project = nn.ModuleList([Norm(32), Norm(32)]), nn.Linear(32, 64)

    def forward(self, x):
        q, k = self.project(self.norms[0](x)).transpose(0, 1).chunk(2, -1)
        angles = torch.arange(32.0, device=x.device).expand(len(q), 1, 32)
        return self.norms[1](sum(rotate(q, k, (angles.cos(), angles.sin()))).transpose(0, 1))


class Does(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = 0

    def forward(self, x, what):
        if what == "count":
            self.count += 1
        if what == "log":
            CALLS.append(1)
        return x.mul_(2) if what == "write" else 2 * x


def captured(device="cpu"):
    model = Block().to(device)
    with harness.capture(model, [rotate]) as found:
        for length in (40, 40, 24):
            model(torch.randn(2, length, 32, device=device) * 3 + 5).square().sum().backward()
    return model, found


def generate(folder, **shape):
    return run_source((folder / "inputs.py").read_text())["generate"](torch.Generator(), **shape)


@pytest.mark.parametrize("name", ["Norm", "rotate"])
def test_a_written_problem_is_proved_and_judges_entries(backends, judge, tmp_path, device, name):
    folder = captured(device)[1].write(name, tmp_path / "p")
    report = backends(device).run(Verify(describe(folder)))
    assert report.passed and not any("ragged" in it for it in report.warnings), report.failures
    source = (folder / "reference.py").read_text()
    assert [it for it in source.splitlines() if it.startswith(("import", "from"))] in (
        ["import torch"],
        ["import torch", "import types"],
    )
    entry = source.partition("_compiled")[0] + "def custom_kernel(data):\n    return reference(*data)\n"
    assert judge(entry, folder, device).accepted
    wrong = judge(
        entry.replace("-second", "second").replace("self.weight", "self.weight.detach()"), folder, device
    )
    assert wrong.verdict == "wrong_answer"


def test_the_problem_has_the_real_shapes_strides_and_counts(tmp_path):
    folder = captured()[1].write("rotate", tmp_path / "p")
    problem = describe(folder)
    assert problem.inputs == ("q", "k", "angles_0", "angles_1", "scale")
    assert problem.check.gradients == ("q", "k")
    timed = problem.cases_of("benchmark")
    assert [(it.weight, it.direction) for it in timed] == [(2, "backward"), (1, "backward")]
    q, _, cos, _, scale = generate(folder, **timed[0].shape)
    assert (q.shape, q.stride(), cos.shape, scale) == ((40, 2, 32), (64, 2560, 1), (40, 1, 32), 1.0)
    hidden = run_source((folder / "inputs.py").read_text())["hidden_shapes"]
    shapes = {generate(folder, **it)[0].shape for seed in range(5) for it in hidden(random.Random(seed))}
    assert len(shapes) > 3 and all(24 <= it[0] <= 40 and it[1:] == (2, 32) for it in shapes)


def test_inputs_match_the_statistics_and_no_value_is_written(tmp_path):
    norm, x = Norm(64), torch.randn(64, 64) * 3 - 5
    with harness.capture(norm) as found, torch.inference_mode():
        norm(x)
    folder = found.write("Norm", tmp_path / "p")
    problem = describe(folder)
    drawn, _ = generate(folder, **problem.cases_of("benchmark")[0].shape)
    assert (drawn.mean(), drawn.std()) == pytest.approx((-5, 3), rel=0.1) and not problem.check.gradients
    # The rows and the width were equal only by chance.
    assert len(set(generate(folder, **problem.cases_of("test")[0].shape)[0].shape)) == 2
    text = "".join(it.read_text() for it in folder.iterdir())
    assert not [it for it in (*norm.weight.tolist(), *x[0].tolist()) if repr(abs(it))[:8] in text]


def test_an_input_that_gives_only_its_dtype_is_no_fault(backends, tmp_path):
    class Cast(nn.Module):
        def forward(self, x, like):
            return x.sin().to(like.dtype)

    with harness.capture(cast := Cast()) as found:
        cast(torch.randn(40), torch.randn(40))
    assert backends("cpu").run(Verify(describe(found.write("Cast", tmp_path / "p")))).passed


def test_products_in_bfloat16_get_a_tolerance_that_shows_a_scale_error(backends, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(
        *(it for _ in range(4) for it in (nn.Linear(40, 40, bias=False), nn.SiLU()))
    ).bfloat16()
    with harness.capture(model) as found:
        model(torch.randn(64, 40, dtype=torch.bfloat16)).sum().backward()
    problem = describe(found.write("Sequential", tmp_path / "p"))
    allowed = problem.check.tolerance_for("bfloat16")
    assert allowed.rtol < 0.025 < allowed.rms
    assert not backends("cpu").run(Verify(problem)).failures


@pytest.mark.parametrize(
    ("least_us", "rows"),
    [
        (700, [("Norm", 1, 50, 10), ("Linear", 1, 900, 890)]),
        (70, [("Linear", 1, 900, 100), ("Norm", 1, 50, 10)]),
    ],
)
def test_a_product_is_on_top_only_if_it_is_far_from_the_hardwares_limit(monkeypatch, least_us, rows):
    model = nn.Sequential(nn.Linear(256, 256, bias=False), Norm(256))
    with harness.capture(model, max_submodules=0) as found, torch.no_grad():
        model(torch.randn(100, 256))
    # The whole of Linear, its product alone, and Norm.
    times_us = iter([900.0, 890.0, 50.0])
    monkeypatch.setattr(measuring.Stopwatch, "_time", lambda self, call: Measured(next(times_us)))
    monkeypatch.setattr(Floors, "_traffic", lambda self, work: Measured(10.0))
    monkeypatch.setattr(Floors, "matmul_flops_per_us", lambda self, dtype: 2 * 100 * 256 * 256 / least_us)
    assert [(it.name, it.calls, it.time_us, round(it.floor_us)) for it in found.ranking()] == rows
    assert "Sequential cannot be captured: it holds more modules" in str(found)


def test_the_model_runs_as_it_would_and_is_left_as_it_was(tmp_path, device):
    model, x, function = Block().to(device), torch.randn(2, 16, 32, device=device), rotate
    expected, keys, random_state = model(x), [set(vars(it)) for it in model.modules()], torch.get_rng_state()
    with pytest.raises(RuntimeError, match="size"), harness.capture(model, [rotate]) as found:
        assert model(x).equal(expected)
        model(x[..., :5])
    assert {it.name for it in found.ranking()} == {"Block", "Norm", "Linear", "rotate"}
    found.write("Block", tmp_path / "p")
    assert rotate is function and keys == [set(vars(it)) for it in model.modules()]
    assert torch.get_rng_state().equal(random_state) and all(it.grad is None for it in model.parameters())


def hooked():
    model = nn.Sequential(nn.Tanh())
    model[0].register_forward_hook(lambda module, args, output: output + 1)
    return model


@pytest.mark.parametrize(
    ("make", "extra", "words"),
    [
        (Does, ["count"], "side effect: it changes an attribute"),
        (Does, ["log"], "side effect: it changes an attribute or a global"),
        (Does, ["write"], "side effect: it writes to its argument x"),
        (lambda: nn.BatchNorm1d(4), [], "side effect: it writes to its own running_mean"),
        (nn.Dropout, [], "draws random numbers"),
        (Does, [object()], "its argument what is a object, which cannot be written down"),
        (Does, [torch.full([3], -torch.inf)], "its input what holds values that are not finite"),
        (hooked, [], "gives another answer"),
    ],
)
def test_what_a_problem_cannot_stand_for_is_refused(tmp_path, make, extra, words):
    watched, twin, x = make(), make(), torch.randn(9, 4)
    torch.manual_seed(0)
    with harness.capture(watched) as found:
        output = watched(x.clone(), *extra)
    with pytest.raises(harness.UsageError, match=words):
        found.write(type(watched).__name__, tmp_path / "p")
    torch.manual_seed(0)
    assert output.equal(twin(x, *extra)) and not (tmp_path / "p").exists()
    torch.testing.assert_close(watched.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert getattr(watched, "count", None) == getattr(twin, "count", None)


def test_mistakes_in_the_call(tmp_path):
    model, found = captured()
    with pytest.raises(harness.UsageError, match="Did you mean"):
        found.write("Nrom", tmp_path / "p")
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(harness.UsageError, match="already exists"):
        found.write("Norm", tmp_path)
    with (
        pytest.raises(harness.UsageError, match="cannot be watched"),
        harness.capture(model, [rotate, lambda: 0]),
    ):
        pass
    assert not hasattr(rotate, "__wrapped__")


def test_the_origin_knows_its_module_and_its_calls(tmp_path):
    model, found = captured()
    origin, norm, x = read_origin(found.write("Norm", tmp_path / "p")), model.norms[1], torch.ones(1, 7, 32)
    assert matches(origin, norm) and matches(origin, Norm(8)) and not matches(origin, model.project)
    assert [*map(id, data_reader(origin, norm)(norm, (), {"x": x}))] == [id(x), id(norm.weight)]
    norm.config.eps = 0.1
    assert not matches(origin, norm)
    assert read_origin(tmp_path) is None
    (tmp_path / "origin.json").write_text('{"version": 2}')
    with pytest.raises(harness.ProblemError, match="version 2"):
        read_origin(tmp_path)


class Takes(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(2, 2, bias=False)
        self.register_buffer("steps", torch.ones(2))

    def forward(self, x, pair, scale=1.0, *more, mode="a", **named): ...


A, B = torch.ones(2), torch.zeros(2)
TABLE = {"a": A, "b": B}


@pytest.mark.parametrize(
    ("args", "kwargs", "is_same"),
    [
        ((A, (B, None)), {"table": TABLE}, True),
        ((B, (A, None), 1.0), {"mode": "a", "table": TABLE}, True),
        ((), {"table": TABLE, "pair": (B, None), "scale": 1.0, "x": A}, True),
        ((A.double(), (B, None)), {"table": TABLE}, False),
        ((A, [B, None]), {"table": TABLE}, False),
        ((A, (B, A)), {"table": TABLE}, False),
        ((A, (None, None)), {"table": TABLE}, False),
        ((A, (B, None), 1), {"table": TABLE}, False),
        ((A, (B, None), 1.0, 2), {"table": TABLE}, False),
        ((A, (B, None)), {"table": TABLE, "mode": "b"}, False),
        ((A, (B, None)), {"table": TABLE, "x": A}, False),
        ((A, (B, None)), {"table": {"b": B, "a": A}}, False),
        ((A, (B, None)), {"other": TABLE}, False),
        ((A,), {"table": TABLE}, False),
    ],
)
def test_a_call_is_read_only_if_it_has_the_captured_form(args, kwargs, is_same):
    module = Takes()
    read = data_reader(origin_of(module, "", *flatten(module, (A, (B, None)), {"table": TABLE})[:2]), module)
    expected = flatten(module, args, kwargs)[2] if is_same else ()
    assert [*map(id, read(module, args, kwargs))] == [*map(id, expected)]
    module.inner.bias = nn.Parameter(A)
    assert not read(module, args, kwargs)


def test_importing_the_package_loads_no_torch():
    script = "import harness, sys; assert 'capture' in dir(harness) and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=REPO, check=True)
