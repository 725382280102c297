"""Building an entry's extensions before its worker starts: the messages between a builder and its owner."""

import re
from dataclasses import dataclass

from harness.schema.result import Build

TORCH_HEADER = re.compile(r"(?:torch|ATen|c10|caffe2|pybind11|THC?)/|Python\.h")
PREBUILT_PREFIX = "prebuilt-"
"""A worker finds a finished build at the top of the entry's cache, named by this and the build's key."""


@dataclass(frozen=True)
class PrepareKit:
    """Make what all quick builds share."""


@dataclass(frozen=True)
class PlanBuild:
    arguments: str
    """Of one `load_inline` call, as a JSON object."""
    architectures: str
    """As in TORCH_CUDA_ARCH_LIST. Empty where CUDA cannot be built."""
    plain_build: bool
    link: bool
    """False for `kh compile`, which wants the objects' symbols and the compilers' log."""


@dataclass(frozen=True)
class Planned:
    key: str


@dataclass(frozen=True)
class RunBuild:
    pass


@dataclass(frozen=True)
class Built:
    build: Build
    product: str | None
    """In base64: the library, or without linking the list of symbols. None if the build failed."""
    log: str = ""
    why_plain: str = ""
