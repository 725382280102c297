"""Building an entry's extensions before its worker starts: the messages between a builder and its owner."""

import re
from dataclasses import dataclass, field

from harness.core.result import Build

TORCH_HEADER = re.compile(r"(?:torch|ATen|c10|caffe2|pybind11|THC?)/|Python\.h")
CPP_SUFFIXES = (".h", ".hh", ".hpp", ".cuh", ".inc", ".inl", ".c", ".cc", ".cpp", ".cu")
INCLUDABLE = (*CPP_SUFFIXES, ".ptx", ".o", ".a")
"""The files in the working directory that are hashed into a build's key."""
LINE_INFO = "-lineinfo"
"""It lets a tool name the source of each instruction, and does not change the code."""
PREBUILT_PREFIX = "prebuilt-"
"""A finished build is stored at the top of the entry's cache, named by this prefix and the build's key."""


@dataclass(frozen=True)
class PrepareKit:
    """Build the files that all quick builds share."""


@dataclass(frozen=True)
class PlanBuild:
    arguments: str
    """The arguments of one `load_inline` call (or `load`, if they include `sources`), as a JSON object."""
    architectures: str
    """As in TORCH_CUDA_ARCH_LIST. Empty where CUDA cannot be built."""
    plain_build: bool
    link: bool
    """False for `kh compile`, which wants the objects' symbols and the compilers' log."""
    files: dict[str, str] = field(default_factory=dict)
    """The entry's own C++ and CUDA files."""
    line_info: bool = False


@dataclass(frozen=True)
class Planned:
    key: str


@dataclass(frozen=True)
class RunBuild:
    pass


@dataclass(frozen=True)
class Built:
    build: Build
    product: bytes | None
    """The library, or without linking the list of symbols. None if the build failed."""
    log: str = ""
    why_plain: str = ""
    device_code: dict[str, bytes] = field(default_factory=dict)
    """Without linking: the PTX and the cubins, by file name."""
