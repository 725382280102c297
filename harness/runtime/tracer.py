"""A record of the ATen operators that ran, on any thread, and of all GPU activity, on any stream."""

import time

from harness.runtime import torch_internals
from harness.schema import limits
from harness.schema.messages import Activity, Trace

# The profiler drops GPU activity stamped outside the trace, and the GPU's clock only roughly matches the
# host's. So the trace is padded at both ends.
_MARGIN_S = 0.002


class Tracer:
    def __init__(self, *, gpu: bool, operators: bool = True) -> None:
        """Tracing starts as soon as the object is made."""
        self._margin_s = _MARGIN_S if gpu else 0.0
        self._profiler = torch_internals.new_profiler(gpu, operators)
        self._profiler.__enter__()
        time.sleep(self._margin_s)

    def stop(self) -> Trace:
        time.sleep(self._margin_s)
        self._profiler.__exit__(None, None, None)
        names: dict[str, int] = {}
        activities, operators = [], set()
        # Times are relative to the trace's start, which keeps the JSON message short.
        origin_ns = torch_internals.trace_start_ns(self._profiler)
        for event in torch_internals.raw_events(self._profiler):
            name = event.name()
            if event.device_type().name != "CUDA":
                if name.startswith("aten::"):
                    operators.add(name.removeprefix("aten::"))
            elif not event.is_user_annotation():
                index = names.setdefault(name, len(names))
                start_ns, end_ns = event.start_ns() - origin_ns, event.end_ns() - origin_ns
                activities.append(Activity(index, event.device_resource_id(), start_ns, end_ns))
        overflowed = len(activities) > limits.LAUNCHES
        sent = () if overflowed else tuple(activities)
        return Trace(tuple(names), sent, tuple(sorted(operators)), overflowed=overflowed)
