"""The messages between the judge and the worker. No reply from the worker holds a verdict or a pickle."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from harness.core.entry import EntryPoint
from harness.core.errors import Cause
from harness.core.languages import Language
from harness.core.result import Build

WEIGHTS_COPIED = "weights-copied"
"""Names the worker's warning that it replaced some of a ModelNew's weights."""

NOT_GUARDED = "memory-not-guarded"
"""Names the warning that some out-of-bounds accesses would not have been detected."""
ALL_EDGES, NO_EDGES = (0, 2**31 - 1), (0, 0)

# From the judge


@dataclass(frozen=True)
class Interpreting:
    """The interpreter is making progress on a launch. Each such message restarts the call's time limit."""

    kernel: str
    programs_done: int
    programs: int


@dataclass(frozen=True)
class Destinations:
    tensors: tuple[tuple[str, tuple[int, ...]], ...]
    """Each one's dtype and shape."""
    is_tuple: bool = False
    zeroed: bool = False
    """Fill them with zeros, for a kernel that accumulates into them. Otherwise they hold NaNs."""


@dataclass(frozen=True)
class Guarding:
    """How the memory guard places new tensors. Edge 2n lies before a call's tensor n, and 2n + 1 after it."""

    at_end: bool = True
    """Place each tensor against the end of its mapping. If False, against the start."""
    unmapped_edges: tuple[int, int] = ALL_EDGES
    """The range of edges that border unmapped memory. An access past any other edge does not fault."""
    checks_writes: bool = True
    watches_launches: bool = False
    """Synchronise after each kernel, to learn which one goes out of bounds."""


@dataclass(frozen=True)
class StartDevice:
    """Create the CUDA context."""


@dataclass(frozen=True)
class TryPatches:
    """Import this module and patch it, without running any of the entry's code."""

    module: str


@dataclass(frozen=True)
class Load:
    """Import the entry. The blob is a pickled ModelSetup."""

    files: dict[str, str]
    """The entry's files, and those of the problem that it may import."""
    entry_points: tuple[EntryPoint, ...]
    strict_configs: bool
    plain_build: bool = False
    line_info: bool = False
    guarding: Guarding | None = None
    guard_library: str = ""


@dataclass(frozen=True)
class WeightSample:
    """Enough of a tensor to tell whether another has the same values."""

    shape: tuple[int, ...]
    values: str


@dataclass(frozen=True)
class ModelRecipe:
    """How a KernelBench problem's Model was built. None of it depends on the inputs' seed."""

    module: str
    seed: int
    dtype: str
    tf32: bool | None
    weights: dict[str, WeightSample] = field(default_factory=dict)
    """Samples of Model's weights. The worker copies any weight that the seed did not reproduce."""


@dataclass(frozen=True)
class ModelSetup:
    """How to load an entry, and build its ModelNew."""

    arguments: bytes = b""
    """A pickle, which can be loaded only once the problem's files are in place."""
    recipe: ModelRecipe | None = None


@dataclass(frozen=True)
class Attach:
    """Map a new shared buffer, whose descriptor comes with the message."""

    size_bytes: int


@dataclass(frozen=True)
class Call:
    """Call the entry once. The blob is a pickle of (data, cotangent) that points into the shared buffer."""

    output_offset: int
    output_sizes: tuple[int, ...]
    blocker_cap_us: int
    timed: bool = False
    gradient_inputs: tuple[int, ...] = ()
    random_seed: int | None = None
    """Seeds the random numbers that the entry itself draws. It reveals nothing about the inputs' seed."""
    release_memory: bool = False
    """Free cached GPU memory after the call, because the judge needs the room to run the reference."""
    state: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The name and shape of each tensor of Model that a call changes. The worker returns ModelNew's."""
    inputs_kept: int = 0
    """How many views of its inputs Model keeps. That many of ModelNew's are cloned after the call."""
    skip_own_kernels: bool = False
    destinations: Destinations | None = None
    evict_parts: int = 1
    may_pause: bool = False
    """The worker should report when it compiles, so that other jobs can use the GPU meanwhile."""
    guarding: Guarding | None = None
    input_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class QueueSustainedRun:
    """Queue many calls, to start when the judge says. The blob is a pickle of their `Call` blobs.

    The buffer comes with the first such message.
    """

    call: Call
    """Settings for all the calls. Outputs allocated outside the buffer are copied in from `output_offset`."""
    arena_offset: int
    buffer_bytes: int
    is_retry: bool
    """The run before this one was of the same case."""


@dataclass(frozen=True)
class FinishSustainedRun:
    """Wait for the queued calls."""


@dataclass(frozen=True)
class CloseSustainedRuns:
    pass


@dataclass(frozen=True)
class WeightGroup:
    """A model's tensors that have the same size and the same constant value: all zeros or all ones."""

    elements: int
    value: int
    parameters: int
    other_tensors: int


@dataclass(frozen=True)
class Perturb:
    """Rebuild ModelNew and perturb these weights, as is done to Model. The reply lists those it changed."""

    groups: tuple[WeightGroup, ...]


@dataclass(frozen=True)
class Spin:
    """Time a kernel whose duration the judge has written to the shared buffer."""

    evict_parts: int


@dataclass(frozen=True)
class StartTrace:
    pass


@dataclass(frozen=True)
class StopTrace:
    pass


@dataclass(frozen=True)
class Search:
    """Tune the Helion kernel of the latest call. `key` is that shape's key in SHAPE_CONFIGS."""

    budget_s: float
    key: tuple[Any, ...]


# From the worker


@dataclass(frozen=True)
class Ready:
    """Sent before any of the entry's code has run, so this message can be trusted."""

    protections_off: tuple[str, ...]
    supervisor_pid: int


@dataclass(frozen=True)
class Done:
    pass


@dataclass(frozen=True)
class Compiling:
    """The worker will leave the GPU idle until it has sent `Compiled` and received `Done`."""


@dataclass(frozen=True)
class Compiled:
    pass


@dataclass(frozen=True)
class OutputNode:
    kind: Literal["tensor", "sparse", "tuple", "list", "dict", "scalar", "other"]
    name: str = ""
    """A tensor's dtype, a sparse tensor's layout, a named tuple's type, or what an `other` is."""
    shape: tuple[int, ...] = ()
    offset: int | None = None
    """Where a tensor's elements lie in the shared buffer; None if they did not fit."""
    children: tuple["OutputNode", ...] = ()
    keys: tuple[str, ...] = ()
    """A dict's keys, or the fields of a named tuple or a dataclass."""
    value: Any = None
    forms: tuple[str, ...] = ()
    """How a tensor differs from a plain one on the device: see harness.runtime.output_forms."""
    strides: tuple[int, ...] | None = None
    """Only for a tensor that was made in the buffer. A copied one is contiguous."""
    strided_bytes: int = 0
    """How much memory a copied tensor was spread over, if it was not contiguous."""


@dataclass(frozen=True)
class Reading:
    event_us: float
    blocker_expired: bool


@dataclass(frozen=True)
class Culprit:
    """The kernel that accessed memory outside its tensors."""

    name: str
    is_library: bool


@dataclass(frozen=True)
class GuardReport:
    tensors: tuple[str, ...] = ()
    """A description of each, in the order of their numbers. It is sent only when it may be needed."""
    written_edge: int | None = None
    wrote_to_padding: bool = False
    faulted: bool = False
    culprit: Culprit | None = None


@dataclass(frozen=True)
class Returned:
    output: OutputNode
    reading: Reading | None
    state: OutputNode | None = None
    guard: GuardReport = GuardReport()
    next_configs: str = ""
    """The autotuner's configs that the next call will use, if no call has used them yet."""


@dataclass(frozen=True)
class Queued:
    outputs: tuple[OutputNode, ...]


FailureKind = Literal["compile", "runtime", "memory", "unsupported", "no-gradient"]


@dataclass(frozen=True)
class Raised:
    kind: FailureKind
    type_names: tuple[str, ...]
    """The exception's class and its bases."""
    summary: str
    traceback: str
    cause: Cause | None = None
    build: Build | None = None
    guard: GuardReport = GuardReport()
    unpatched: str | None = None
    """The module that the worker says it could not patch."""
    missing_module: str | None = None


class Activity(NamedTuple):
    """A kernel, copy or fill on the GPU. It is a tuple so that it is sent without field names."""

    name_index: int
    stream: int
    start_ns: int
    end_ns: int


@dataclass(frozen=True)
class Trace:
    names: tuple[str, ...]
    activities: tuple[Activity, ...]
    operators: tuple[str, ...]
    triton_kernels: tuple[str, ...] = ()
    warnings: tuple[tuple[str, str], ...] = ()
    """(rule, message) pairs."""
    overflowed: bool = False
    """There were too many activities to send."""
    own_kernels: dict[str, Language] = field(default_factory=dict)
    """The kernels that the entry itself defines. All others came from a library."""
    build: Build | None = None


@dataclass(frozen=True)
class Found:
    config: dict[str, Any] | None
    """None if the search found nothing but the config in use."""
    configs_tried: int
