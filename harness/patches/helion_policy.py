"""How Helion behaves while an entry is judged."""

import ast
import difflib
import functools
import inspect
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import helion
import helion.runtime
import torch
from helion import _compat
from helion.autotuner import config_spec
from helion.autotuner.aot_cache import AOTAutotuneCache
from helion.autotuner.base_cache import AutotuneCacheBase
from helion.autotuner.base_search import BaseSearch
from helion.runtime.kernel import BoundKernel, Kernel
from helion.runtime.triton import launcher
from triton import knobs
from triton.backends import backends

from harness.core.compilation import ARCHITECTURES, DEFAULT_ARCH, Architecture
from harness.patches.patching import InterpreterLimit, add, release, replace, require, wrap

Warn = Callable[[str, str], None]

_REGISTERS_PER_BLOCK = 65536
_HOPPER, _BLACKWELL = (9, 0), (10, 0)
_REFUSED_KEYS = re.compile(r"(?:Invalid|Unsupported) config keys[^\[]*(\[.*\])")
_EMPTY_PTX = ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry probe() { ret; }\n"


def install(warn: Warn, *, strict_configs: bool) -> None:
    """Call once, after Helion is imported and before the entry uses it. `warn` gets a rule and a message."""
    if not strict_configs:
        drop_unhonoured_keys(warn)
    disable_autotuning(warn)
    # Helion 1.5, the last for Python 3.11, needs a method that torch 2.16 has removed.
    if release("helion") < (1, 6) and release("torch") >= (2, 16):
        add(require("torch.fx.experimental.symbolic_shapes:ShapeEnv", "_find"), _constrain_unify=_unify)


def _unify(shape_env: Any, kept: torch.SymInt, other: torch.SymInt) -> None:
    """Makes two symbolic sizes one. Helion calls this only with plain symbols."""
    shape_env.replacements[other.node.expr] = shape_env._find(kept.node.expr)


def emulate_for_interpreter() -> None:
    """Has Helion validate configs and generate code for CPU tensors as it would on an H100."""
    _emulate(ARCHITECTURES[DEFAULT_ARCH], is_interpreted=True)

    def decline(*args: Any, **kwargs: Any) -> None:
        raise InterpreterLimit("Helion's cross-loop pipelining, whose programs wait for each other")

    replace(launcher, _get_persistent_state=decline)


def emulate_for_compiler(target: Architecture) -> None:
    """The same for any target, including the features that only the compiler can take."""

    def persistent_state(kernel: Any, like: Any, namespace: Any, slot: int, size: int, dtype: Any) -> Any:
        return torch.zeros(size, dtype=dtype)

    _emulate(target, is_interpreted=False)
    replace("helion.language.loops", _supports_warp_specialize=lambda: target.capability >= _BLACKWELL)
    replace("helion._compiler.compile_environment", target_device_capability=lambda device: target.capability)
    replace(launcher, _get_persistent_state=persistent_state)
    replace(launcher, _validate_resident_program_capacity=lambda *args, **kwargs: None)


def _emulate(target: Architecture, *, is_interpreted: bool) -> None:
    def get_num_sm(device: Any, *, reserved_sms: int = 0) -> int:
        # A grid barrier needs all programs to run at once, which the interpreter can do only for one program.
        if is_interpreted and "launch_cooperative_grid=True" in inspect.getsource(sys._getframe(1).f_code):
            return 1
        return max(target.sm_count - max(reserved_sms, 0), 1)

    replace(helion.runtime, get_num_sm=get_num_sm)
    replace(_compat, _supports_tensor_descriptor=lambda: target.capability >= _HOPPER)
    replace(_compat, _supports_maxnreg=lambda: True)
    replace(config_spec, _regs_per_block=lambda: _REGISTERS_PER_BLOCK)
    # Helion's own method does the same, but also refuses a few keys unless the tensors are on a CUDA device.
    method = "_supports_config_key_uncached" if release("helion") >= (1, 6) else "supports_config_key"
    replace(config_spec.ConfigSpec, **{method: lambda spec, key: spec.backend.supports_config_key(key)})


def note_calls(calls: dict[Any, tuple[Any, ...]]) -> None:
    """Keeps the latest arguments of each kernel in `calls`."""

    def call_and_note(call: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        calls[kernel] = kernel.normalize_args(*args, **kwargs)
        return call(kernel, *args, **kwargs)

    wrap(Kernel, __call__=call_and_note)


def drop_unhonoured_keys(warn: Warn) -> None:
    """Ignore config keys that were tuned for another machine or Helion. A bad value still raises."""
    warn_once = functools.cache(warn)

    def without_unhonoured_keys(normalized_config: Any, spec: Any, config: Any, **options: Any) -> Any:
        values = config.config if isinstance(config, helion.Config) else config
        reasons = _unhonoured_keys(spec, values)
        while True:
            try:
                kept = {key: value for key, value in values.items() if key not in reasons}
                normalized = normalized_config(spec, kept, **options)
                break
            except helion.exc.InvalidConfig as error:
                # Only Helion knows every valid key, as there are singular forms, old names and custom keys.
                found = _REFUSED_KEYS.search(str(error))
                if not (refused := kept.keys() & (ast.literal_eval(found[1]) if found else ())):
                    raise
                reasons |= {key: _why_refused(key) for key in refused}
        if reasons:
            listed = ", ".join(f"{key} ({reason})" for key, reason in sorted(reasons.items()))
            warn_once(
                "config-keys-dropped",
                f"Dropped Helion config keys that this machine cannot honour: {listed}. "
                "Tune for this GPU, or pass --strict-configs to keep them.",
            )
        return normalized

    def on_an_installed_backend(init_settings: Any, settings: Any, **chosen: Any) -> None:
        wanted = chosen.get("backend") or os.environ.get("HELION_BACKEND")
        if wanted == "tileir" and wanted not in backends:
            chosen["backend"] = "triton"
            warn_once(
                "config-keys-dropped",
                "The entry asks for Helion's tileir backend, which this Triton lacks, so the triton backend "
                "is used. Pass --strict-configs to fail instead.",
            )
        init_settings(settings, **chosen)

    wrap(config_spec.ConfigSpec, normalized_config=without_unhonoured_keys)
    wrap(helion.Settings, __init__=on_an_installed_backend)


def disable_autotuning(warn: Warn) -> None:
    """Replaces every path into Helion's search with the kernel's first config, or else Helion's default."""
    warn_once = functools.cache(warn)

    def instead_of_search(bound: Any) -> Any:
        if bound._config is not None:
            config, used = bound._config, "the config that it already has"
        elif bound.configs:
            config, used = bound.configs[0], "its first config"
        else:
            config, used = bound.config_spec.default_config(), "Helion's default config"
        warn_once(
            "autotune-disabled",
            f"Helion does not autotune while an entry is judged: {bound.kernel.name} uses {used}. "
            "Tune beforehand, and give the kernel one config.",
        )
        return config

    def provided_config(bound: Any) -> Any:
        if len(bound.configs) == 1 and not bound.settings.force_autotune:
            return bound.configs[0]
        return instead_of_search(bound)

    def autotune(bound: Any, args: Sequence[object] = (), **options: Any) -> Any:
        config = instead_of_search(bound)
        bound.set_config(config)
        return config

    def autotune_multi(kernel: Any, arg_sets: Sequence[Sequence[object]], **options: Any) -> Any:
        configs = [kernel.autotune(args) for args in arg_sets]
        return configs[0]

    def config_for_guards(original: Any, bound: Any) -> Any:
        # Under force_autotune Helion would derive its layout guards from a config that we do not run.
        return None if bound.settings.force_autotune else original(bound)

    replace(BoundKernel, _user_provided_config=provided_config, autotune=autotune)
    wrap(BoundKernel, _fixed_config_for_td_layout_guards=config_for_guards)
    replace(Kernel, autotune_multi=autotune_multi)
    for tuner in (BaseSearch, AutotuneCacheBase, AOTAutotuneCache):
        replace(tuner, autotune=lambda self, **options: instead_of_search(self.kernel))


def _why_refused(key: str) -> str:
    if key in config_spec.VALID_KEYS:
        return "is for other hardware"
    meant = difflib.get_close_matches(key, config_spec.VALID_KEYS, n=1, cutoff=0.85)
    return f"unknown to this Helion; did you mean {meant[0]}?" if meant else "unknown to this Helion"


def _unhonoured_keys(spec: Any, values: Mapping[str, Any]) -> dict[str, str]:
    reasons = {}
    if (spec.target_device_capability or (0, 0)) < _BLACKWELL:
        # Helion reads the singular key as the plural one with a list of one value.
        singular = [values["range_warp_specialize"]] if "range_warp_specialize" in values else None
        plural = values.get("range_warp_specializes")
        for key, flags in (("range_warp_specialize", singular), ("range_warp_specializes", plural)):
            if flags and isinstance(flags, list | tuple) and all(isinstance(f, bool | None) for f in flags):
                reasons[key] = "needs Blackwell"
    controls = values.get("advanced_controls_file")
    if controls and isinstance(controls, str):
        if not os.path.isfile(controls):
            reasons["advanced_controls_file"] = "no such file here"
        elif not _ptxas_takes(controls, spec.target_device_capability or _HOPPER):
            reasons["advanced_controls_file"] = "this ptxas cannot apply it"
    return reasons


@functools.cache
def _ptxas_takes(controls: str, capability: tuple[int, int]) -> bool:
    ptxas = knobs.nvidia.ptxas_blackwell if capability >= _BLACKWELL else knobs.nvidia.ptxas
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "probe.ptx")
        source.write_text(_EMPTY_PTX)
        # Triton splits its ptxas options at spaces, so a path that holds one fails here as it would there.
        options = ["--apply-controls", *controls.split(" "), f"--gpu-name=sm_{capability[0]}{capability[1]}"]
        command = [ptxas.path, *options, str(source), "-o", str(source.with_suffix(".cubin"))]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
