import os
import textwrap

import pytest
from model_support import write_model
from support import PROBLEMS

from harness.backends.local import LocalBackend
from harness.formats.catalog import describe, find_problem
from harness.host.devices import resolve_device
from harness.schema.entry import Entry
from harness.schema.options import Options
from harness.schema.problem import AS_WRITTEN
from harness.schema.tasks import Evaluate


def pytest_collection_modifyitems(items):
    if not resolve_device("auto").is_gpu:
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["KH_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def backends(private_cache, tmp_path_factory):
    """One warm backend for each device: starting one costs seconds, and using one milliseconds."""
    made = {}

    def backend_for(device):
        if device not in made:
            made[device] = LocalBackend([resolve_device(device)], tmp_path_factory.mktemp("root"))
        return made[device]

    yield backend_for
    for backend in made.values():
        backend.close()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def judge(backends):
    """An entry is a Path or source text. A problem is a bundled name, a Path or a Problem."""

    def run(entry, problem="causal_conv1d", device="cpu", mode="test", **options):
        is_text = isinstance(entry, str)
        submission = Entry.from_text(textwrap.dedent(entry)) if is_text else Entry.read(entry)
        described = describe(PROBLEMS / problem) if isinstance(problem, str | os.PathLike) else problem
        return backends(device).run(Evaluate(described, submission, Options(mode=mode, **options)))

    return run


@pytest.fixture
def posed(tmp_path):
    """Writes a problem in KernelBench's format, from the arguments of `write_model`."""

    def pose(*arguments, variant=AS_WRITTEN, **options):
        return find_problem(write_model(tmp_path, *arguments, **options), tmp_path, variant)

    return pose
