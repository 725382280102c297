"""A builder: a sandboxed process that compiles one extension and runs none of the entry's Python."""

import json
import os
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension

from harness.builds import building, cuda_build
from harness.builds.extension import Extension, scratch_folder
from harness.builds.quick import kit
from harness.core.building import Built, PlanBuild, Planned, PrepareKit, RunBuild
from harness.core.entry_files import write_files
from harness.core.messages import Done, Ready
from harness.host.toolkit import NEEDS_GPU, CannotBuildHere
from harness.sandbox.requests import Startup


def serve(startup: Startup) -> None:
    """An exception just ends the builder. The worker then does the build itself, and reports the error."""
    channel, shared_cache = startup.channel, Path(os.environ["KH_SHARED_CACHE"])
    cuda_build.install(lambda extension: extension)
    channel.send(Ready(startup.protections_off, startup.supervisor_pid))
    request = channel.receive(PrepareKit, PlanBuild)
    if isinstance(request, PrepareKit):
        kit.kit_in([shared_cache])
        channel.send(Done())
        return
    recipe = _recipe(request)
    # The key is sent before any compiler runs, because an entry's flags can make one run any program.
    channel.send(Planned(recipe.key()))
    channel.receive(RunBuild)
    built: Built = building.build(recipe, [shared_cache, scratch_folder()])
    channel.send(built)


def _recipe(request: PlanBuild) -> building.Recipe:
    os.environ["TORCH_CUDA_ARCH_LIST"] = request.architectures
    write_files(Path(), request.files)
    arguments = json.loads(request.arguments)
    load: Any = cpp_extension.load if "sources" in arguments else cpp_extension.load_inline
    extension: Extension = load(**arguments)
    if extension.with_cuda and not request.architectures:
        raise CannotBuildHere(NEEDS_GPU)
    return building.Recipe.of(
        extension, plain_build=request.plain_build, link=request.link, line_info=request.line_info
    )
