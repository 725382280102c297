import fcntl
import gc
import os
import textwrap

import pytest
import warm_servers
from model_support import write_model
from support import PROBLEMS

from harness.core.entry import Entry
from harness.core.options import AS_WRITTEN, Options
from harness.core.tasks import Evaluate
from harness.formats.catalog import describe, find_problem
from harness.host.devices import resolve_device
from harness.run.local import LocalBackend

# Files that share something slow to make run in one process, in this order. Any other file is its own group.
# They go first, with the longest single file, so that the processes end together.
_GROUPS = {
    "build_kit": ("test_cli", "test_gate", "test_quick_build", "test_cuda_build", "test_compile"),
    "helion": (
        *("test_judging", "test_slow_to_compile_or_interpret"),
        *("test_new", "test_tuning", "test_without_gpu"),
    ),
    "cluster": ("test_cluster",),
    "transformers": ("test_export", "test_llama_entries"),
}
_GROUP_OF = {file: group for group, files in _GROUPS.items() for file in files}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports torch, whose objects the garbage collector would otherwise walk again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    has_gpu = resolve_device("auto").is_gpu
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_GROUP_OF.get(item.path.stem, item.path.stem)))
        if item.get_closest_marker("gpu") and not has_gpu:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
    places = {file: place for place, file in enumerate(_GROUP_OF)}
    items.sort(key=lambda item: (_needs_the_card_alone(item), places.get(item.path.stem, len(places))))


def _needs_the_card_alone(item):
    return any(marker.kwargs.get("alone") for marker in item.iter_markers("gpu"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Tests use the card outside the harness's lock too, so a lock on this file keeps them apart."""
    with open(__file__) as file:
        if item.get_closest_marker("gpu"):
            fcntl.flock(file, fcntl.LOCK_EX if _needs_the_card_alone(item) else fcntl.LOCK_SH)
        try:
            return (yield)
        finally:
            # Closing the file would not be enough, as a process that the test forked has a copy.
            fcntl.flock(file, fcntl.LOCK_UN)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["KH_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def fork_servers(private_cache):
    warm_servers.start()
    yield
    warm_servers.close()


@pytest.fixture(scope="session")
def backends(fork_servers, tmp_path_factory):
    """One warm backend for each device: starting one costs seconds, and using one milliseconds."""
    made = {}

    def backend_for(device, with_helion=False):
        # A server that has imported Helion is slower to fork, so the one that all tests share is spared it.
        apart = with_helion and device == "cpu"
        if (device, apart) not in made:
            backend = LocalBackend([resolve_device(device)], tmp_path_factory.mktemp("root"))
            made[device, apart] = backend if apart else warm_servers.lend_to(backend)
        return made[device, apart]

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
        backend = backends(device, with_helion="helion.language" in submission.source)
        return backend.run(Evaluate(described, submission, Options(mode=mode, **options)))

    return run


@pytest.fixture
def model_problem(tmp_path):
    """Writes a problem in KernelBench's format, from the arguments of `write_model`."""

    def write(*arguments, variant=AS_WRITTEN, **options):
        return find_problem(write_model(tmp_path, *arguments, **options), tmp_path, variant)

    return write
