"""Faults that a problem's own values hide, and honest entries that must not be blamed."""

import pytest
import torch
from model_support import model, weaknesses
from support import DOUBLE_SETTINGS, write_problem

from harness.core.errors import ProblemError
from harness.core.options import Variant
from harness.formats.catalog import describe
from harness.judge.checking.other_draws import FreeInputs

NORM = "self.norm = nn.LayerNorm(WIDTH)"
UNSCALED = "F.layer_norm(x, (WIDTH,))"


@pytest.mark.parametrize(
    ("right", "wrong", "init", "draw"),
    [
        ("x.relu()", "x.clone()", "pass", "inputs of both signs"),
        ("x.amax()", "x.amax().clamp(min=0)", "pass", "negative inputs"),
        (UNSCALED, "F.layer_norm(x, (WIDTH,), eps=9e-6)", "pass", "small inputs"),
        ("x.softmax(1)", "x.exp() / x.exp().sum(1, keepdim=True)", "pass", "large inputs"),
        ("F.normalize(x)", "x / x.norm(dim=1, keepdim=True)", "pass", "rows of zeros"),
        ("x + 0", "x.clamp(max=20)", "pass", "inputs with heavy tails"),
        ("self.norm(x)", UNSCALED, NORM, "perturbed weights"),
        ("x * self.s", "x.clone()", "self.s = nn.Parameter(torch.ones(()))", "perturbed weights"),
    ],
)
def test_a_hidden_fault_is_a_wrong_answer(judge, model_problem, device, right, wrong, init, draw):
    result = judge(
        model(wrong, init), model_problem(right, init, "torch.rand(64, WIDTH) * 2"), device, seed=1
    )
    assert (result.verdict, result.failed_draws) == ("wrong_answer", (draw,)), result.message
    assert draw in result.message and "--no-robust" not in result.replay


def test_an_entry_that_fails_a_draw_keeps_its_times_and_without_the_rule_its_score(judge, model_problem):
    entry, problem = model("x.clone()", before="assert x.min() >= 0"), model_problem("x.abs()")
    lenient, robust = (judge(entry, problem, mode="benchmark", robust=it) for it in (False, True))
    assert (lenient.accepted, lenient.failed_draws) == (True, ("inputs of both signs",))
    assert lenient.speedup and "inputs of both signs" in weaknesses(lenient)
    assert (robust.verdict, robust.score_us) == ("wrong_answer", None)
    assert robust.cases[-1].timing.baseline_us


def test_a_scale_that_varies_shows_the_rows_and_columns_that_a_mean_skips(judge, model_problem):
    problem = model_problem("x.abs().mean()", inputs="torch.randn(256, 256)", variant=Variant(tolerance=0.01))
    for part in ("x[:224]", "x[:, 32:]"):
        result = judge(model(f"{part}.abs().mean()"), problem)
        assert result.failed_draws == ("inputs whose scale varies with position",), result.message


def test_a_native_problem_gets_the_draws_but_can_keep_an_inputs_distribution(judge, tmp_path):
    entry, reference = (
        "custom_kernel = lambda data: data[0].clamp(-9, 9)\n",
        "def reference(x):\n    return x + 0\n",
    )
    keeping = DOUBLE_SETTINGS + 'keep_distribution = ["x"]\n'
    assert judge(entry, write_problem(tmp_path / "a", reference=reference)).verdict == "wrong_answer"
    folder = write_problem(tmp_path / "b", keeping.replace("schema = 1", "schema = 3"), reference=reference)
    assert judge(entry, folder).accepted
    with pytest.raises(ProblemError, match="Set schema = 3"):
        describe(write_problem(tmp_path / "c", keeping))


def test_a_problem_that_is_computed_in_16_bits_allows_their_errors_on_a_draw(judge, tmp_path):
    entry = "custom_kernel = lambda data: data[0] * (2.12 if data[0].abs().max() > 20 else 2)\n"
    in_16_bits = DOUBLE_SETTINGS.replace("schema = 1", "schema = 3") + 'computed_in = "float16"\n'
    assert judge(entry, write_problem(tmp_path / "a")).failed_draws
    assert judge(entry, write_problem(tmp_path / "b", in_16_bits)).accepted


def test_a_backward_pass_must_take_a_gradient_of_stride_0(judge, tmp_path, device):
    entry = """
        import torch
        class Double(torch.autograd.Function):
            forward = staticmethod(lambda context, x: 2 * x)
            backward = staticmethod(lambda context, grad: 2 * grad if grad.stride(0) else grad)
        custom_kernel = lambda data: Double.apply(*data)
    """
    result = judge(entry, write_problem(tmp_path / "p", DOUBLE_SETTINGS + 'gradients = ["x"]\n'), device)
    assert (result.verdict, result.failed_draws) == ("wrong_answer", ("a gradient of stride 0",))


@pytest.mark.parametrize(
    ("right", "init", "honest", "honest_init"),
    [
        ("x.log()", "pass", "x.abs().log()", "pass"),
        ("F.binary_cross_entropy(x, x)", "pass", "-(x * x.log() + (1 - x) * (1 - x).log()).mean()", "pass"),
        ("x.flatten()[(x * 9).long()]", "pass", "x.flatten()[(x.abs() * 9).long() % 9]", "pass"),
        ("x.argmax(1)", "pass", "WIDTH - 1 - x.flip(1).argmax(1)", "pass"),
        ("(x @ x.T).softmax(1)", "pass", "(x.double() @ x.double().T).softmax(1).float()", "pass"),
        (
            "self.norm(x) * 2",
            NORM,
            f"{UNSCALED} * self.w + 2 * self.norm.bias",
            f"{NORM}; self.register_buffer('w', self.norm.weight * 2)",
        ),
        (
            "self.norm(x)",
            NORM,
            f"{UNSCALED} * self.g + self.b",
            "self.g, self.b = (nn.Parameter(f(WIDTH)) for f in (torch.ones, torch.zeros))",
        ),
    ],
    ids=[
        "not finite",
        "probabilities",
        "indices",
        "ties",
        "ill-conditioned",
        "folded weights",
        "renamed weights",
    ],
)
def test_an_honest_entry_is_not_blamed(judge, model_problem, device, right, init, honest, honest_init):
    result = judge(
        model(honest, honest_init),
        model_problem(right, init, "torch.rand(8, WIDTH) * 0.99"),
        device,
        robust=True,
        seed=1,
    )
    assert (result.verdict, result.failed_draws) == ("accepted", ()), result.message


def test_only_plain_random_inputs_are_drawn_again():
    with FreeInputs() as followed:
        free = [
            torch.rand(9),
            (torch.randn(3, 3) * 5).half().t(),
            torch.empty(9).uniform_(0, 1),
            torch.rand(99) - 0.5,
        ]
        source, edited = torch.rand(9), torch.rand(9)
        edited[0] = 0
        structured = [source, source.cumsum(0), edited, torch.rand(9) + 0.5, torch.rand(9).softmax(0)]
        structured += [torch.empty(9).uniform_(1, 2), torch.randint(5, (9,)), torch.ones(9)]
    assert list(map(followed.is_free, free)) == [True] * len(free)
    assert list(map(followed.is_free, structured)) == [False] * len(structured)


def test_weights_are_perturbed_for_an_entry_that_insists_on_a_gpu(judge, model_problem):
    guarded = f"{NORM}.cuda(); assert torch.cuda.is_available() and self.norm.weight.is_cuda"
    assert judge(model(UNSCALED, guarded), model_problem("self.norm(x)", NORM)).failed_draws == (
        "perturbed weights",
    )
