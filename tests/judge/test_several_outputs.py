"""Gradients of a reference that returns more than one tensor."""

import pytest
from support import DOUBLE_SETTINGS, write_problem

from harness.core.tasks import Verify
from harness.formats.catalog import describe

GRADED = DOUBLE_SETTINGS.replace("schema = 1", "schema = 3") + 'gradients = ["x"]\n'
SOFTMAX = "x.softmax(0), x.logsumexp(0), x.argmax()"


def problem_returning(tmp_path, answer, more=""):
    return write_problem(tmp_path / "p", GRADED + more, reference=f"def reference(x):\n    return {answer}\n")


def entry_returning(answer):
    return f"def custom_kernel(data):\n    x, *rest = data\n    return {answer}\n"


@pytest.mark.parametrize(
    ("reference", "entry", "complaint"),
    [
        (SOFTMAX, "[(x - x.logsumexp(0)).exp(), x.logsumexp(0), x.argmax()]", None),
        (SOFTMAX, "x.softmax(0), x.logsumexp(0).detach(), x.argmax()", "gradient of x"),
        (SOFTMAX, "x.softmax(0), x.logsumexp(0) + x.requires_grad, x.argmax()", "output[1]"),
        ("x.sin(), x.cos().detach()", "x.sin(), x.detach().cos()", None),
        ("{'sin': x.sin(), 'cos': x.cos()}", "{'cos': x.cos(), 'sin': x.sin()}", None),
    ],
)
def test_every_output_counts(judge, tmp_path, device, reference, entry, complaint):
    result = judge(entry_returning(entry), problem_returning(tmp_path, reference), device)
    assert result.verdict == ("wrong_answer" if complaint else "accepted"), result.message
    assert (complaint or "") in result.message


def test_the_backward_pass_alone_gets_a_gradient_for_each_output(judge, tmp_path, device):
    problem = problem_returning(tmp_path, "x.sin(), x.argmax(), 3 * x", '[score]\ntimed = "backward"\n')
    result = judge(entry_returning("(rest[0][0] * x.cos() + 3 * rest[0][1],)"), problem, device)
    assert result.accepted, result.message


def test_verify_plants_faults_in_the_gradient(backends, tmp_path):
    weak = problem_returning(tmp_path, "x.detach() + 1e-8 * x, x.detach().sin()")
    failures = backends("cpu").run(Verify(describe(weak))).failures
    assert failures and all("gradient of x" in it for it in failures)
