"""Running the kernels in code that Inductor generated, which it would compile and launch by itself."""

import functools
import inspect
from typing import Any

import triton
from torch._inductor.runtime import triton_helpers, triton_heuristics

from harness.patches.patching import InterpreterLimit, replace


def install() -> None:
    replace(triton_helpers, set_driver_to_gpu=lambda: None)
    replace(triton_heuristics.CachingAutotuner, run=_run)


def _run(tuner: Any, *args: Any, stream: Any = None, **kwargs: Any) -> None:
    meta = tuner.inductor_meta
    if "grid_type" not in meta:
        raise InterpreterLimit("a kernel from a release of Inductor that passed the grid to each launch")
    parameters = inspect.signature(tuner.fn.fn).parameters
    fixed = {
        name: value
        for name, value in tuner.triton_meta.get("constants", {}).items()
        if name in parameters and "constexpr" in str(parameters[name].annotation)
    }
    # The wrapper passes all but the constants, and then whatever the grid needs.
    tuned = triton_heuristics.config_to_dict(tuner.configs[0])
    names = [name for name in parameters if name not in fixed and name not in tuned]
    given = dict(zip([*names, *meta.get("extra_launcher_args", ())], args, strict=False)) | kwargs

    def grid(_: Any) -> tuple[int, ...]:
        config = triton_heuristics.config_to_dict(tuner.current_config)
        return triton_heuristics.GridExpr.from_meta(meta, config).eval_slow(given | config)

    arguments = {name: value for name, value in (fixed | given).items() if name in parameters.keys() - tuned}
    options = {"launch_cooperative_grid": True} if tuner.triton_meta.get("launch_cooperative_grid") else {}
    _as_triton_autotuner(tuner)[grid](**arguments, **options)


@functools.cache
def _as_triton_autotuner(tuner: Any) -> Any:
    """Inductor tunes once for all shapes, on copies of the arguments that the kernel changes."""
    for config in tuner.configs:
        config.pre_hook = lambda _, config=config: setattr(tuner, "current_config", config)
    changed = {"restore_value": tuner.mutated_arg_names, "reset_to_zero": tuner.reset_to_zero_arg_names}
    return triton.autotune(tuner.configs, key=[], **changed)(tuner.fn)
