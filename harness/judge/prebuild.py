"""Building an entry's extensions in parallel, before its worker starts. This needs neither torch nor the GPU.

Finished builds are shared by all entries, so a changed line of Python rebuilds nothing. No entry can plant
code in that cache. Each extension has its own sandboxed builder, which runs none of the entry's Python, and
the build is stored under a hash of the sources and flags that is taken before any compiler runs. Nor can an
entry read the cache: it only gets a copy of its own builds.
"""

import contextlib
import fcntl
import functools
import json
import os
import posixpath
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness.core.building import (
    INCLUDABLE,
    PREBUILT_PREFIX,
    TORCH_HEADER,
    Built,
    PlanBuild,
    Planned,
    PrepareKit,
    RunBuild,
)
from harness.core.codec import DecodeError, to_json
from harness.core.entry import Entry
from harness.core.errors import HarnessError
from harness.core.messages import Done, Ready
from harness.core.tasks import EntryTask
from harness.host.atomic_file import write_atomically
from harness.host.cache import cache_root, shared_cache
from harness.host.entry_caches import CacheInUse, quota_bytes
from harness.lint import plain_cuda
from harness.lint.cpp_sources import inline_builds
from harness.lint.parsing import Unparsable
from harness.lint.program import Program
from harness.sandbox.channel import Channel, ChannelClosed
from harness.sandbox.confine import chosen_mechanisms
from harness.sandbox.requests import Confinement, Quota, SpawnRequest
from harness.sandbox.scratch import new_directory
from harness.sandbox.spawner import STARTUP_TIMEOUT_S, Spawner

_BUILDER_MODULE = "harness.builds.builder"
_MOST_EXTENSIONS, _MOST_AT_ONCE = 16, 4
# If a builder fails, the worker builds the extension itself, and that build decides the verdict.
_BUILDER_ERRORS = (ChannelClosed, TimeoutError, DecodeError, HarnessError)


def prepare_kit_early(spawner: Spawner, task: EntryTask[Any]) -> None:
    """Every quick build needs a precompiled runtime, the kit. So it is built while the judge starts CUDA."""
    if _may_need_kit(task):
        threading.Thread(target=_prepare_kit, args=(spawner, shared_cache()), daemon=True).start()


def _may_need_kit(task: EntryTask[Any]) -> bool:
    source = "\n".join(task.entry.files.values())
    implies_headers = "load_inline" in source and "no_implicit_headers" not in source
    has_headers = implies_headers or TORCH_HEADER.search(source) is not None
    return _builds(task.entry) and has_headers and not task.options.plain_build


def _builds(entry: Entry) -> bool:
    return entry.is_plain_cuda or any("cpp_extension" in text for text in entry.files.values())


def _planned(task: EntryTask[Any], architecture: str) -> tuple[Sequence[dict[str, Any]], str]:
    """The arguments of each build that the source shows, and the architecture that the entry will ask for."""
    entry = task.entry
    if entry.is_plain_cuda:
        arguments = plain_cuda.load_arguments(entry.files, entry.main_file)
        return [arguments], plain_cuda.whole_architecture(architecture)
    try:
        found = inline_builds(Program.of(entry, task.problem))
    except Unparsable:
        return [], architecture
    is_chosen = architecture and found.architectures not in (None, "", "native")
    return found.calls, str(found.architectures) if is_chosen else architecture


def prebuild(
    spawner: Spawner,
    task: EntryTask[Any],
    private_paths: tuple[str, ...],
    architecture: str,
    *,
    link: bool = True,
) -> None:
    """`architecture` is a string such as "9.0", or empty without a GPU. `link` is False for `kh compile`."""
    options, limits = task.options, task.problem.limits
    if not _builds(task.entry):
        return
    if _may_need_kit(task):
        _prepare_kit(spawner, shared_cache())
    calls, architecture = _planned(task, architecture)
    # A builder gets only the files that its hash covers. A build that names any other is left to the worker.
    files = {name: text for name, text in task.entry.files.items() if name.endswith(INCLUDABLE)}
    others = [
        posixpath.basename(name) for name in task.entry.files.keys() - files if not name.endswith(".py")
    ]
    calls = [it for it in calls if not _mentions([*files.values(), json.dumps(it)], others)]

    def build(arguments: dict[str, Any]) -> None:
        request = PlanBuild(
            json.dumps(arguments), architecture, options.plain_build, link, files, options.uses_a_tool
        )
        confinement = Confinement(
            (), (*private_paths, str(cache_root())), chosen_mechanisms(), (str(shared_cache()),)
        )
        quota = Quota(int((options.memory_gb or limits.memory_gb) * 2**30), quota_bytes())
        with (
            contextlib.suppress(*_BUILDER_ERRORS),
            _builder(spawner, confinement, quota) as (channel, ready),
        ):
            # An entry's compiler flags can run any code, so --require-sandbox applies to builders too.
            if not (ready.protections_off and options.require_sandbox):
                _build(channel, request, task.cache_key, options.timeout_s or limits.timeout_s)

    with ThreadPoolExecutor(min(_MOST_AT_ONCE, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(build, calls[:_MOST_EXTENSIONS]))


def _mentions(texts: list[str], names: list[str]) -> bool:
    return any(name in text for text in texts for name in names)


def _build(channel: Channel, request: PlanBuild, cache_key: str, timeout_s: float) -> None:
    channel.send(request, timeout_s=timeout_s)
    key = channel.receive(Planned, timeout_s=timeout_s).key
    # The shared build is pruned like an entry's cache. No entry's hash starts with x, so no worker gets it.
    with _cache(f"x{key}") as shared, _cache(cache_key) as own:
        kept = shared / "built.json"
        if kept.exists():
            record = kept.read_text("utf-8")
        else:
            channel.send(RunBuild(), timeout_s=timeout_s)
            built = channel.receive(Built, timeout_s=timeout_s)
            record = to_json(built)
            # A failed build is not shared, because a full disk may have caused it.
            if built.product is not None:
                write_atomically(kept, record)
        # It goes at the top of the entry's cache, as the entry could have replaced any subfolder with a link.
        write_atomically(own / f"{PREBUILT_PREFIX}{key}", record)


@contextlib.contextmanager
def _cache(name: str) -> Iterator[Path]:
    cache = CacheInUse(name)
    try:
        yield cache.folder
    finally:
        cache.release()


@functools.cache
def _prepare_kit(spawner: Spawner, cache: Path) -> None:
    """This builder may write to the shared cache, and is told nothing of any entry."""
    with open(cache_root() / "kit.lock", "a") as lock, contextlib.suppress(*_BUILDER_ERRORS):
        fcntl.flock(lock, fcntl.LOCK_EX)
        with _builder(spawner, Confinement((str(cache),), (), chosen_mechanisms()), None) as (channel, _):
            channel.send(PrepareKit())
            channel.receive(Done, timeout_s=STARTUP_TIMEOUT_S)


@contextlib.contextmanager
def _builder(
    spawner: Spawner, confinement: Confinement, quota: Quota | None
) -> Iterator[tuple[Channel, Ready]]:
    environment = {"KH_SHARED_CACHE": str(shared_cache())}
    child = spawner.spawn(SpawnRequest(_BUILDER_MODULE, new_directory(), (), environment, quota, confinement))
    try:
        yield child.channel, child.channel.receive(Ready, timeout_s=STARTUP_TIMEOUT_S)
    finally:
        child.stop()
