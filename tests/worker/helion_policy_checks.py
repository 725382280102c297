"""Run by test_patched_libraries.py. The first check runs before any key is dropped."""

import contextlib
import copy
import importlib
import itertools
import os
import tempfile
from unittest import mock

import helion
import helion.language as hl
import pytest
import torch
from helion.autotuner import PatternSearch
from helion.exc import InvalidConfig
from helion.runtime.kernel import Kernel

from harness.patches import helion_exchange, helion_policy, launchers, patching, pretend_gpu
from harness.patches.interpreter import compiler_check
from harness.patches.interpreter import launches as interpreter
from harness.worker.compiling.ahead import AheadWorker
from harness.worker.compiling.main import CompilingWorker
from harness.worker.tuner import TuningWorker

launches, warnings = [], []


def warn(rule, message):
    warnings.append((rule, message))


interpreter.install(launches.append, warn)
compiler_check.install()
helion_policy.emulate_for_interpreter()
helion_policy.install(warn, strict_configs=True)
X = torch.randn(32, 32)


def double(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for rows, columns in hl.tile(x.size()):
        out[rows, columns] = x[rows, columns] * 2
    return out


def bessel(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for rows, columns in hl.tile(x.size()):
        out[rows, columns] = torch.special.bessel_j0(x[rows, columns])
    return out


def tanh_of_square(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for rows, columns in hl.tile(x.size()):
        out[rows, columns] = torch.tanh(x[rows, :] @ x[:, columns])
    return out


def config(**keys):
    return helion.Config(**{"block_sizes": [16, 16], **keys})


def run(**settings):
    launches.clear()
    warnings.clear()
    kernel = helion.kernel(double, **settings)
    assert torch.equal(kernel(X), X * 2)
    assert len(launches) == 1
    return kernel.bind((X,))


def check_keys_of_other_machines_are_refused_then_dropped():
    with pytest.raises(InvalidConfig, match="range_warp_specializes"):
        run(config=config(range_warp_specializes=[None]))
    with pytest.raises(InvalidConfig, match="from_a_later_helion"):
        run(config=config(from_a_later_helion=1))
    helion_policy.drop_unhonoured_keys(warn)
    foreign = {"range_warp_specializes": [True], "advanced_controls_file": "/missing.acf", "waves_per_eu": 2}
    given = config(**foreign)
    before = copy.deepcopy(given.config)
    bound = run(config=given)
    [(rule, message)] = warnings
    assert rule == "config-keys-dropped"
    assert all(key in message for key in foreign)
    assert given.config == before
    assert "apply-controls" not in bound.to_code(given)


def check_a_controls_file_that_ptxas_refuses_is_dropped():
    run(config=config(advanced_controls_file=__file__))
    assert "ptxas" in warnings[0][1]


def check_unknown_keys_are_dropped_and_named():
    bound = run(config=config(num_wraps=2, from_a_later_helion=[1], occupancy=4, l2_grouping=2))
    [(_, message)] = warnings
    assert all(words in message for words in ("did you mean num_warps", "from_a_later_helion", "occupancy"))
    assert "l2_grouping" not in message and "num_pid_in_group" in bound.to_code()


def check_an_absent_backend_gives_way_to_triton():
    assert run(config=config(num_ctas=1, occupancy=2), backend="tileir").settings.backend == "triton"
    assert "tileir" in warnings[0][1]


def check_mistakes_still_raise():
    for keys in ({"block_sizes": [3, 16]}, {"range_warp_specializes": "yes"}):
        with pytest.raises(InvalidConfig):
            run(config=config(**keys))


def check_hopper_features_run_without_a_warning():
    keys = {"indexing": "tensor_descriptor", "pid_type": "persistent_blocked", "maxnreg": 64}
    code = run(config=config(range_warp_specializes=[], **keys)).to_code()
    assert "make_tensor_descriptor" in code
    assert "maxnreg=64" in code
    assert not warnings
    run(config=config(indexing="tensor_descriptor", host_tensor_descriptors=True))
    with pytest.raises(InvalidConfig, match="register budget"):
        run(config=config(pid_type="persistent_blocked", maxnreg=256, num_warps=32))


def check_no_config_means_the_default():
    bound = run(autotune_effort="full")
    assert bound._config == bound.config_spec.default_config()
    assert [rule for rule, _ in warnings] == ["autotune-disabled"]


def check_every_search_gives_the_first_config():
    first, second = config(), config(block_sizes=[32, 32])
    bound = run(configs=[first, second], force_autotune=True)
    assert "first config" in warnings[0][1]
    assert bound._config == first
    assert bound.kernel.autotune((X,), force=True) == first
    assert bound.kernel.autotune_multi([(X,)]) == first
    assert PatternSearch(bound, (X,)).autotune() == first
    assert len(launches) == 1


def check_bfloat16_product_and_libdevice():
    x = (X / 4).bfloat16()
    torch.testing.assert_close(helion.kernel(tanh_of_square)(x), torch.tanh(x @ x), rtol=2e-2, atol=1e-2)


def two_phases(x: torch.Tensor) -> torch.Tensor:
    half, out = torch.empty_like(x), torch.empty_like(x)
    for rows in hl.tile(x.size(0), block_size=8):
        half[rows, :] = x[rows, :] / 2
    hl.barrier()
    for columns in hl.tile(x.size(1), block_size=8):
        out[:, columns] = half[:, columns] + 1
    return out


def check_a_grid_barrier_gets_a_single_program():
    kernel = helion.kernel(two_phases, config=helion.Config(pid_type="persistent_blocked"))
    assert torch.equal(kernel(X), X / 2 + 1)


def check_a_limit_passes_through_helion():
    with pytest.raises(interpreter.InterpreterLimit, match="j0"):
        helion.kernel(bessel, config=config())(X)


ROWS = 16


def halved(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0), block_size=ROWS):
        out[rows, :] = x[rows, :] / 2
    return out


def is_traced(x=X, **settings):
    kernel = helion.kernel(halved, **{"config": helion.Config(num_warps=2)} | settings)
    assert torch.equal(kernel(x), x / 2) and torch.equal(kernel(x=x), x / 2)
    return bool(kernel._bound_kernels)


def check_generated_code_is_taken_once_and_only_for_the_same_call():
    with tempfile.TemporaryDirectory() as cache, contextlib.chdir(os.path.dirname(__file__)):
        os.environ["HELION_CACHE_DIR"] = cache
        with (
            mock.patch.object(Kernel, "__call__", Kernel.__call__),
            mock.patch.object(helion_exchange, "_leaving"),
        ):
            helion_exchange.leave_for_others([("a-rule", "from tracing")], strict_configs=False)
            assert is_traced()
        helion_exchange.take_from_others(warn, strict_configs=False)
        assert is_traced(X.T) and is_traced(config=helion.Config(num_warps=1)) and is_traced(fast_math=True)
        with mock.patch.dict(globals(), ROWS=8):
            assert is_traced()
        warnings.clear()
        assert not is_traced()
        assert warnings == [("a-rule", "from tracing")]
        assert is_traced()


def check_every_patch_of_every_worker_finds_its_target():
    """It comes last, as it applies the patches for a GPU too. It is here because Helion is slow to import."""
    os.environ["TORCH_EXTENSIONS_DIR"] = tempfile.gettempdir()
    with mock.patch("harness.worker.kernel_languages.refuse_what_cannot_compile"):
        for kind, on_gpu in itertools.product((AheadWorker, TuningWorker, CompilingWorker), (False, True)):
            worker = kind()
            worker.on_gpu = on_gpu
            worker.patch_libraries(strict_configs=False)
    assert {"torch", "triton", "helion", "torch.utils.cpp_extension"} < set(patching.hooked_modules())
    for module in patching.hooked_modules():
        importlib.import_module(module)
    with pretend_gpu.pretending(), launchers.switched_off():
        assert not patching.failures
