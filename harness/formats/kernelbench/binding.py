"""Running a KernelBench problem's Model, in step with the entry's ModelNew."""

import contextlib
import copy
import dataclasses
import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from harness.formats.binding import Binding, RoughReference, Standard
from harness.formats.kernelbench import MODULE
from harness.runtime import models
from harness.runtime.cuda_on_cpu import cuda_on_cpu
from harness.runtime.input_transfer import tensors_in
from harness.runtime.torch_internals import times_written, tree_map
from harness.schema.errors import UnsupportedError
from harness.schema.messages import ModelRecipe, ModelSetup
from harness.schema.problem import Case, Problem

# Public, and unrelated to the secret from which the inputs are drawn.
_WEIGHT_SEED = 42
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
# The share of memory that inputs and output may take, as they are held about three times over; and the share
# that they may take in a wider dtype.
_LARGEST_SHARE, _WIDER_SHARE = 0.3, 0.1


@dataclass
class _Habits:
    """What the model's forward did in its latest run."""

    writes_inputs: bool = True
    draws_random_numbers: bool = False
    output_bytes: int = 0


class KernelBenchBinding(Binding):
    """Every run is on a fork of the model, so that only the entry's own calls advance its state."""

    def __init__(self, problem: Problem, device: torch.device) -> None:
        super().__init__(problem, device)
        on_gpu = device.type == "cuda"
        self._on_device = contextlib.nullcontext if on_gpu else cuda_on_cpu
        self._memory_bytes = (
            torch.cuda.get_device_properties(device).total_memory if on_gpu else psutil.virtual_memory().total
        )
        recipe = ModelRecipe(MODULE, _WEIGHT_SEED, _DTYPES[self._precision], problem.variant.tf32)
        self._dtype: torch.dtype = getattr(torch, recipe.dtype)
        models.set_tf32(recipe.tf32)
        with self._on_device():
            self._source = importlib.import_module(MODULE)
            models.seed_everything(recipe.seed, device)
            arguments = tuple(self._source.get_init_inputs())
            model = models.construct(self._source.Model, arguments, recipe, device)
        weights = {name: models.sample_of(weight) for name, weight in models.weights_of(model).items()}
        self._setup = ModelSetup(arguments, dataclasses.replace(recipe, weights=weights), cuda_on_cpu=True)
        # Moved on first use, when the GPU's lock is held.
        self._new_model = functools.cache(lambda: model.to(device, self._dtype))
        self._habits = _Habits()
        self._calls = 0
        self._model: torch.nn.Module | None = None
        self._model_after_call: torch.nn.Module | None = None

    @property
    def _precision(self) -> str:
        return self.problem.variant.precision or "fp32"

    def for_entry(self) -> Binding:
        return copy.copy(self)

    def random_seed(self) -> int:
        return _WEIGHT_SEED + 1 + self._calls

    def note_right_answer(self) -> None:
        self._calls += 1
        self._model = self._model_after_call

    def generate(self, case: Case, seed: int) -> Any:
        models.seed_everything(seed, self.device)
        with self._on_device():
            try:
                with self.device:
                    inputs = self._source.get_inputs()
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, TypeError):
                # It depends on the host, as with NumPy or a generator of its own.
                inputs = self._source.get_inputs()
        data = tree_map(lambda leaf: models.moved(leaf, self.device, self._dtype), tuple(inputs))
        self._require_room(_size_bytes(data) + self._habits.output_bytes)
        return data

    def _require_room(self, size_bytes: int) -> None:
        """A GPU raises an error when it is full, but the host's kernel kills a process of its choice."""
        if self.device.type == "cpu" and size_bytes > _LARGEST_SHARE * self._memory_bytes:
            raise UnsupportedError(
                f"The problem's tensors take {size_bytes / 1e9:.1f} GB, too much to judge in this machine's "
                f"{self._memory_bytes / 1e9:.0f} GB. Use a GPU, or a smaller --precision."
            )

    def reference(self, data: Any) -> Any:
        """Leaves `data` as it was."""
        model, data = self._fork(self._dtype), self._private(data, self._dtype)
        writes = times_written(tensors_in(data))
        output, self._habits.draws_random_numbers = self._forward(model, data)
        self._habits.writes_inputs = times_written(tensors_in(data)) != writes
        self._habits.output_bytes = _size_bytes(output)
        self._model_after_call = model
        return output

    def standard(self) -> Standard:
        return RoughReference(self._run_accurately)

    def _run_accurately(self, data: Any) -> Any:
        """Right after `reference`: the same call, in the widest dtype that fits in memory."""
        weights = models.weights_of(self._new_model())
        elements = (_size_bytes((data, weights)) + self._habits.output_bytes) / self._dtype.itemsize
        with models.without_tf32():
            for dtype in (torch.float64, torch.float32):
                fits = elements * dtype.itemsize <= _WIDER_SHARE * self._memory_bytes
                # The same seed gives other random numbers in another dtype.
                if fits and not self._habits.draws_random_numbers:
                    # The model may fix a dtype of its own, or its activations may not fit.
                    with contextlib.suppress(RuntimeError):
                        return self._forward(self._fork(dtype), self._private(data, dtype))[0]
            return self._forward(self._fork(self._dtype), self._private(data, self._dtype))[0]

    def plain_reference(self) -> Callable[[Any], Any]:
        model = self._fork(self._dtype)
        return lambda data: model(*data)

    def baseline(self, data: Any) -> Callable[[], Any]:
        hard_codes_cuda = self.device.type == "cpu" and "cuda" in self.problem.files[f"{MODULE}.py"]
        return cuda_on_cpu()(super().baseline(data)) if hard_codes_cuda else super().baseline(data)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {
            "precision": self._precision,
            "tf32_matmul": torch.backends.cuda.matmul.allow_tf32,
            "tf32_cudnn": torch.backends.cudnn.allow_tf32,
        }

    def model_setup(self) -> ModelSetup:
        return self._setup

    def _fork(self, dtype: torch.dtype) -> torch.nn.Module:
        """Buffers and attributes are copied. Parameters, which may be gigabytes, are shared."""
        model: torch.nn.Module = self._new_model() if self._model is None else self._model
        if dtype != self._dtype:
            return copy.deepcopy(model).to(dtype)
        return copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})

    def _private(self, data: Any, dtype: torch.dtype) -> Any:
        return tree_map(
            lambda leaf: models.moved(leaf, self.device, dtype, copy=self._habits.writes_inputs), data
        )

    def _forward(self, model: torch.nn.Module, data: Any) -> tuple[Any, bool]:
        """The output, and whether random numbers were drawn."""
        models.seed_torch(self.random_seed(), self.device)
        before = self._random_state()
        with self._on_device():
            output = model(*data)
        return output, not torch.equal(before, self._random_state())

    def _random_state(self) -> torch.Tensor:
        on_gpu = [torch.cuda.get_rng_state()] if self.device.type == "cuda" else []
        return torch.cat([torch.get_rng_state(), *on_gpu])


def _size_bytes(value: Any) -> int:
    return sum(tensor.nbytes for tensor in tensors_in(value))


bind = KernelBenchBinding
