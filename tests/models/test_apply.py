import copy
import shutil

import pytest
import torch

import harness
from harness.contest.store.workspace import Store
from harness.core.entry import Entry
from harness.core.result import TIMING_METHODS, CaseResult, Environment, Result, Timing
from harness.core.verdict import Verdict
from harness.formats.catalog import describe
from harness.host.devices import Device
from harness.models import apply

SCALE = "def custom_kernel(data):\n    return data[0] * data[1] * 2\n"
X = torch.randn(12, 16)


def squash(x):
    return x.tanh()


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.factor = torch.nn.Parameter(torch.randn(16)), 2

    def forward(self, x):
        return x * self.weight * self.factor


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.scale = torch.nn.BatchNorm1d(16), Scale()

    def forward(self, x):
        return squash(self.scale(self.norm(x)))


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("problems"), Net()
    with harness.capture(model, [squash]) as found:
        model(X).sum().backward()
    found.write("Scale", folder / "scale")
    found.write("squash", folder / "squash")
    return folder


@pytest.fixture
def root(captured, tmp_path):
    shutil.copytree(captured, tmp_path / "problems")
    return tmp_path


def record(root, source=SCALE, problem="scale", device=None):
    entry = Entry.from_text(source)
    result = Result(
        problem=problem,
        submission="",
        verdict=Verdict.ACCEPTED,
        message="",
        mode="leaderboard",
        score_us=5.0,
        interval_us=(4.0, 6.0),
        source_sha256=entry.sha256,
        problem_sha256=describe(root / "problems" / problem).sha256,
        timing_method=TIMING_METHODS["cpu"],
        environment=Environment(device or Device().name, "cpu", settings={"robust": True}),
        cases=(CaseResult("benchmark", "", {}, True, 1, Timing((5.0,), 5.0, (4.0, 6.0))),),
    )
    Store(root).save_record(result, "ada", "fast", entry)
    return Store(root).replace_source(problem, "ada", "fast", entry)[0]


def is_untouched(model):
    return not any("forward" in vars(it) for it in model.modules()) and not hasattr(squash, "__wrapped__")


def test_modules_and_functions_are_swapped_counted_and_put_back(root):
    record(root)
    record(root, f"import {__name__} as home\ndef custom_kernel(data): return home.squash(*data)", "squash")
    model = Net()
    expected, state = model(X), copy.deepcopy(model.state_dict())
    applied = harness.apply(model, root)
    torch.testing.assert_close(model.state_dict(), state)
    torch.testing.assert_close(model(X), expected)
    model(torch.randn(100, 16))
    model.scale(X.double())
    assert (applied.hits, applied.fallbacks) == (2, 3)
    with pytest.raises(harness.UsageError, match="replaced already"):
        harness.apply(model, root)
    twin = copy.deepcopy(model.scale)
    twin.weight.data.zero_()
    assert not twin(X).any()
    applied.undo()
    assert is_untouched(model)


def test_an_applied_module_compiles_without_a_graph_break(root):
    record(root)
    model = Scale()
    expected, applied = model(X), harness.apply(model, root)
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(X), expected)
    assert applied.hits == 1


@pytest.mark.parametrize(
    ("source", "rows", "ratio", "words"),
    [
        (SCALE, 12, 0.5, "is in: the model takes 0.50"),
        (SCALE, 12, 1.0, "no measurable difference"),
        (SCALE, 12, 2.0, "left out: the model takes 2.00"),
        (SCALE, 100, 0.5, "no call of the example"),
        (SCALE.replace("2", "2.01"), 12, 0.5, "changes the model's output"),
        (SCALE.replace("2", "float('nan')"), 12, 0.5, "changes the model's output"),
        (SCALE.replace("2", "missing"), 12, 0.5, "raised NameError"),
    ],
)
def test_an_example_keeps_only_a_swap_that_is_right_and_faster(root, monkeypatch, source, rows, ratio, words):
    record(root, source)
    model, run = Net(), apply._run
    monkeypatch.setattr(apply, "_run", lambda *it: (run(*it)[0], 1 if is_untouched(model) else ratio))
    state = copy.deepcopy(model.state_dict())
    applied = harness.apply(model, root, example_inputs=(torch.randn(rows, 16),))
    assert words in applied.notes["scale"] and applied.hits == 0
    assert is_untouched(model) != ("is in" in words)
    torch.testing.assert_close(model.state_dict(), state)


class Magnifier(Net):
    def forward(self, x):
        return (1e5 * self.scale(x)).sin()


@pytest.mark.parametrize(
    ("factor", "words"), [("/ 3 * 6", "is in"), ("* 2.00002", "changes the model's output")]
)
def test_a_model_that_magnifies_rounding_keeps_a_right_swap_but_no_wrong_one(
    root, monkeypatch, factor, words
):
    record(root, SCALE.replace("* 2", factor))
    model, run = Magnifier(), apply._run
    monkeypatch.setattr(apply, "_run", lambda *it: (run(*it)[0], 1 if is_untouched(model) else 0.5))
    # With one weight, no single value outweighs the other rounding errors.
    model.scale.weight.data.fill_(0.7)
    assert words in harness.apply(model, root, example_inputs=(X,)).notes["scale"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("model", "Scale has changed since scale was captured"),
        ("device", "no accepted, fresh record for CPU.*There are records for Another"),
        ("source", "its source has changed"),
        ("import", "cannot be imported here"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_the_model(root, fault, words):
    record(root, "def custom_kernel(data): return data[0].tanh()", "squash")
    start = "import missing\n" * (fault == "import")
    stored, model = record(root, start + SCALE, device="Another" if fault == "device" else None), Net()
    model.scale.factor += fault == "model"
    if fault == "source":
        stored.write_text("raise SystemExit")
    with pytest.raises(harness.UsageError, match=words):
        harness.apply(model, root)
    assert is_untouched(model)
    harness.apply(model, root, problems=["squash"]).undo()


def test_a_workspace_with_nothing_for_the_model_says_so(root):
    with pytest.raises(harness.UsageError, match="scale: it has no entry"):
        harness.apply(Net(), root)
