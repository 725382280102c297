"""Having Helion accept the configs, and generate the code, that it would on the target."""

from typing import Any
from unittest import mock

import torch

from harness.worker import helion_policy
from harness.worker.compiling.ledger import Ledger


def install(ledger: Ledger, *, strict_configs: bool) -> None:
    capability = ledger.target.capability

    def persistent_state(kernel: Any, like: Any, namespace: Any, slot: int, size: int, dtype: Any) -> Any:
        return torch.zeros(size, dtype=dtype)

    helion_policy.emulate_hopper(ledger.target.sm_count)
    replacements: dict[str, Any] = {
        "helion._compat._supports_tensor_descriptor": lambda: capability >= (9, 0),
        "helion.language.loops._supports_warp_specialize": lambda: capability >= (10, 0),
        "helion._compiler.compile_environment.target_device_capability": lambda device: capability,
        "helion.runtime.triton.launcher._get_persistent_state": persistent_state,
        "helion.runtime.triton.launcher._validate_resident_program_capacity": lambda *args, **kwargs: None,
    }
    for name, replacement in replacements.items():
        mock.patch(name, replacement).start()
    helion_policy.install(strict_configs=strict_configs, on_cpu=False, warn=ledger.warn)
