"""Running a KernelBench problem's Model, in step with the entry's ModelNew."""

import collections
import copy
import dataclasses
import functools
import importlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import cloudpickle
import torch
from torch.nn.parameter import is_lazy

from harness.core.messages import ModelRecipe, ModelSetup, WeightGroup
from harness.core.problem import Case, Problem
from harness.formats.binding import Binding, Criterion, RoughReference, memory_bytes
from harness.formats.kernelbench import MODULE
from harness.runtime import constant_weights, models
from harness.runtime.tensor_trees import converted, is_dense, sizes_in

# Public, and unrelated to the secret from which the inputs are drawn.
_WEIGHT_SEED = 42
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
# The fraction of memory that the inputs, weights and output may take in a wider dtype.
_WIDER_SHARE = 0.1
_TABLES = (dict, collections.OrderedDict, set)


@dataclass
class _Habits:
    """What the model's forward did in its latest run."""

    private_parameters: frozenset[str] | None = None
    """The parameters that forward writes to or creates. None before the first run, when any may be."""
    draws_random_numbers: bool = False
    output_bytes: int = 0


class KernelBenchBinding(Binding):
    """Every run uses a copy of the model, so that its state advances only when the entry is called."""

    def __init__(self, problem: Problem, device: torch.device) -> None:
        super().__init__(problem, device, assumes_gpu=True)
        self._precision = problem.variant.precision or "fp32"
        recipe = ModelRecipe(MODULE, _WEIGHT_SEED, _DTYPES[self._precision], problem.variant.tf32)
        self._dtype: torch.dtype = getattr(torch, recipe.dtype)
        models.set_tf32(recipe.tf32)
        with self.on_device():
            self._source = importlib.import_module(MODULE)
            models.seed_everything(recipe.seed, device)
            arguments = cloudpickle.dumps(tuple(self._source.get_init_inputs()))
            model = models.construct(self._source.Model, arguments, recipe, device)
        weights = {name: models.sample_of(weight) for name, weight in models.weights_of(model).items()}
        self._setup = ModelSetup(arguments, dataclasses.replace(recipe, weights=weights))
        # The model moves to the device on first use, when the GPU lock is held.
        self._new_model = functools.cache(lambda: model.to(device, self._dtype))
        self._habits = _Habits()
        self._calls = 0
        self._model: torch.nn.Module | None = None
        self._model_after_call: torch.nn.Module | None = None
        self._latest_run: torch.nn.Module | None = None
        self._constant_weights = functools.cache(lambda: constant_weights.groups_in(self._new_model()))

    def for_entry(self) -> Binding:
        return copy.copy(self)

    def random_seed(self) -> int:
        return _WEIGHT_SEED + 1 + self._calls

    def state(self) -> dict[str, torch.Tensor]:
        return {} if self._latest_run is None else models.state_of(self._latest_run)

    def changed_state(self) -> tuple[str, ...]:
        before = models.state_of(self._current_model())
        return tuple(
            name
            for name, after in self.state().items()
            # BatchNorm's count of batches is bookkeeping that no kernel could do faster.
            if name in before and not name.endswith("num_batches_tracked") and _differ(before[name], after)
        )

    def advance(self, state: dict[str, torch.Tensor]) -> None:
        self._calls += 1
        self._model = self._model_after_call
        ours = models.state_of(self._current_model()) if state else {}
        for name, tensor in state.items():
            if ours[name].is_contiguous():
                ours[name].detach().copy_(tensor)

    def constant_weights(self) -> tuple[WeightGroup, ...]:
        return tuple(group for group in self._constant_weights() if group.parameters)

    def perturb_weights(self, groups: Collection[WeightGroup]) -> None:
        self._model = _copy_of(self._new_model(), ())
        constant_weights.perturb(self._model, groups)

    def generate(self, case: Case, seed: int) -> Any:
        models.seed_everything(seed, self.device)
        with self.on_device():
            try:
                with self.device:
                    inputs = self._source.get_inputs()
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, TypeError):
                # get_inputs() needs to run on the host, as when it uses NumPy or its own random generator.
                inputs = self._source.get_inputs()
        data = converted(tuple(inputs), self._dtype, self.device)
        remedy = "Use a GPU, or check it at a smaller size with --shrink."
        self.require_room("The problem's tensors", _size_bytes(data) + self._habits.output_bytes, remedy)
        return data

    def reference(self, data: Any) -> Any:
        output, self._habits.draws_random_numbers = self._forward(self._fork(self._dtype), data)
        self._habits.output_bytes = _size_bytes(output)
        self._model_after_call = self._latest_run
        if self._habits.private_parameters is None:
            lazy = [name for name, weight in self._current_model().named_parameters() if is_lazy(weight)]
            self._habits.private_parameters = frozenset([*lazy, *self.changed_state()])
        return output

    def criterion(self) -> Criterion:
        return RoughReference(self._accurate_dtypes, self._run_accurately)

    def _accurate_dtypes(self, data: Any) -> list[torch.dtype]:
        # The same seed gives other random numbers in another dtype.
        if self._habits.draws_random_numbers:
            return [self._dtype]
        weights = models.weights_of(self._new_model())
        elements = (_size_bytes((data, weights)) + self._habits.output_bytes) / self._dtype.itemsize
        widest = _WIDER_SHARE * memory_bytes(self.device) / max(elements, 1)
        wider = [it for it in (torch.float64, torch.float32) if self._dtype.itemsize < it.itemsize <= widest]
        return [*wider, self._dtype]

    def _run_accurately(self, dtype: torch.dtype, data: Any) -> Any:
        with models.without_tf32():
            return self._forward(self._fork(dtype), data)[0]

    def plain_reference(self) -> Callable[[Any], Any]:
        model = self._fork(self._dtype)
        return lambda data: model(*data)

    def settings(self) -> dict[str, Any]:
        matmul, cudnn = models.uses_tf32()
        return super().settings() | {"precision": self._precision, "tf32_matmul": matmul, "tf32_cudnn": cudnn}

    def model_setup(self) -> ModelSetup:
        return self._setup

    def _current_model(self) -> torch.nn.Module:
        return self._new_model() if self._model is None else self._model

    def _fork(self, dtype: torch.dtype) -> torch.nn.Module:
        """Copy the model. Parameters that no call changes are shared, since they may take gigabytes."""
        model, private = self._current_model(), self._habits.private_parameters
        if dtype != self._dtype:
            return _copy_of(model, ()).to(dtype)
        named = () if private is None else model.named_parameters()
        return _copy_of(model, [weight for name, weight in named if name not in (private or ())])

    def _forward(self, model: torch.nn.Module, data: Any) -> tuple[Any, bool]:
        """The output, and whether random numbers were drawn."""
        models.seed_everything(self.random_seed(), self.device)
        before = self._random_state()
        with self.on_device():
            output = model(*data)
        self._latest_run = model
        return output, not torch.equal(before, self._random_state())

    def _random_state(self) -> torch.Tensor:
        on_gpu = [torch.cuda.get_rng_state()] if self.device.type == "cuda" else []
        return torch.cat([torch.get_rng_state(), *on_gpu])


def _copy_of(model: torch.nn.Module, shared: Collection[torch.Tensor]) -> torch.nn.Module:
    # torch cannot copy a lazy module's buffers before its first call, nor a compressed sparse tensor.
    blank: Any = torch.nn.UninitializedBuffer
    lazy = {id(it): blank(device=it.device, dtype=it.dtype) for it in model.buffers() if is_lazy(it)}
    sparse = {
        id(it): converted(it, private=True) for it in models.state_of(model).values() if not is_dense(it)
    }
    # Each module has a dozen empty dicts of hooks, and deepcopy would spend most of its time on those.
    tables = (it for module in model.modules() for it in vars(module).values())
    empty: dict[int, Any] = {id(it): type(it)() for it in tables if type(it) in _TABLES and not it}
    return copy.deepcopy(model, empty | lazy | sparse | {id(weight): weight for weight in shared})


def _differ(before: torch.Tensor, after: torch.Tensor) -> bool:
    if before is after or before.shape != after.shape:
        return before is not after
    before, after = before.to_dense().to(after.device, after.dtype), after.to_dense()
    return not ((before == after) | (before.isnan() & after.isnan())).all()


def _size_bytes(value: Any) -> int:
    return sum(sizes_in(value))


bind = KernelBenchBinding
