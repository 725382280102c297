"""Building one extension: with the quick build if that gives the same result, and else as torch does."""

import contextlib
import dataclasses
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.builds import torch_extensions
from harness.builds.build_errors import CompilerFailed, first_error
from harness.builds.extension import (
    KEEP_FILES,
    NO_CMAKE,
    PTXAS_VERBOSE,
    SCRATCH_PREFIX,
    Extension,
    device_code,
)
from harness.builds.quick import blame, cpp_text, kit, stand_in
from harness.core.building import LINE_INFO, PREBUILT_PREFIX, Built
from harness.core.codec import from_json, to_json
from harness.core.result import Build
from harness.host.atomic_file import write_atomically


@dataclass(frozen=True)
class Recipe:
    extension: Extension
    plain_build: bool
    link: bool

    @classmethod
    def of(cls, extension: Extension, *, plain_build: bool, link: bool, line_info: bool = False) -> "Recipe":
        if line_info:
            extension = dataclasses.replace(extension, cuda_cflags=(*extension.cuda_cflags, LINE_INFO))
        if not link:
            extension = dataclasses.replace(
                extension,
                cflags=(*extension.cflags, NO_CMAKE),
                cuda_cflags=(*extension.cuda_cflags, NO_CMAKE, PTXAS_VERBOSE),
            )
        if not plain_build:
            _drop_comments(extension)
        return cls(extension, plain_build, link)

    def key(self) -> str:
        return self.extension.key(self.link or KEEP_FILES, None if self.plain_build else kit.code_hash())


def _drop_comments(extension: Extension) -> None:
    """So that a changed comment rebuilds nothing. What is hashed is then exactly what is compiled."""
    for source in extension.sources:
        if source.parent.name.startswith(SCRATCH_PREFIX):
            text = source.read_bytes().decode("latin-1")
            if cpp_text.is_readable(text):
                source.write_bytes(cpp_text.without_comments(text).encode("latin-1"))


def build_once(recipe: Recipe, key: str, cache: Path, shared_cache: Path) -> Built:
    """Takes the build from the entry's cache, or from whoever built it ahead, or else builds it now."""
    name = recipe.extension.name
    kept, ahead = cache / key / "built.json", cache.parent / f"{PREBUILT_PREFIX}{key}"
    if found := next(filter(Path.exists, (kept, ahead)), None):
        built = from_json(Built, found.read_bytes())
    else:
        print(f"Building the extension {name}.")
        built = build(recipe, [shared_cache, cache])
        if built.product is not None:
            write_atomically(kept, to_json(built))
    if built.why_plain:
        print(f"The extension {name} takes the plain build, because {built.why_plain}.")
    return built


def build(recipe: Recipe, kit_caches: list[Path]) -> Built:
    extension = recipe.extension
    if recipe.plain_build or not stand_in.uses_torch_headers(extension):
        return _compile(extension, "plain", link=recipe.link)
    try:
        return build_quickly(recipe, kit_caches)
    except stand_in.NotCovered as reason:
        return dataclasses.replace(_compile(extension, "plain", link=recipe.link), why_plain=str(reason))


def build_quickly(recipe: Recipe, kit_caches: list[Path]) -> Built:
    """Raises NotCovered unless the plain build would end the same way."""
    try:
        prepared = kit.kit_in(kit_caches)
    except CompilerFailed as failure:
        raise stand_in.NotCovered(
            f"the quick one could not be prepared ({first_error(str(failure))})"
        ) from None
    fit = stand_in.fit(recipe.extension, prepared)
    built = _compile(fit.extension, "quick", link=recipe.link)
    if built.product is not None:
        return built
    with contextlib.suppress(CompilerFailed):
        if errors := blame.errors_of_the_entry(built.log, recipe.extension, fit.reserved):
            return Built("quick", None, errors)
    raise stand_in.NotCovered(f"the quick one stopped at: {first_error(built.log)}")


def _compile(extension: Extension, kind: Build, *, link: bool) -> Built:
    try:
        if link:
            return Built(kind, torch_extensions.build_library(extension).read_bytes())
        keeping = dataclasses.replace(extension, cuda_cflags=(*extension.cuda_cflags, KEEP_FILES))
        objects, log = torch_extensions.build_objects(keeping)
    except CompilerFailed as failure:
        return Built(kind, None, str(failure))
    symbols = subprocess.run(["nm", "-gPA", *objects], capture_output=True, check=True).stdout
    return Built(kind, symbols, log, device_code=device_code(objects[0].parent))
