"""Sorting a model's calls into candidates, and refusing those that a problem could not stand for."""

import collections
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from harness.judge.checking.tensor_stats import tensor_leaves
from harness.models.candidate import Candidate, geometry_of
from harness.models.measuring import is_near
from harness.models.origin import Target, flatten, matches, name_of, origin_of
from harness.models.source import Unwritable, source_of
from harness.runtime.gradients import floating_outputs
from harness.runtime.output_forms import plain
from harness.runtime.tensor_trees import checksum, converted, is_dense


def reason_for(error: Exception) -> str:
    if isinstance(error, Unwritable):
        return str(error)
    summary = str(error).strip().partition("\n")[0].rstrip(".")
    return (
        f"its code fails when it is copied and run apart from the model ({type(error).__name__}: {summary})"
    )


def candidate_for(target: Target, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Candidate:
    call, inputs, data = flatten(target, args, kwargs)
    tensors = [it for it in data if isinstance(it, torch.Tensor)]
    if not tensors:
        raise Unwritable("it takes no tensor")
    for it, tensor in zip((it for it in inputs if it.dtype), tensors, strict=True):
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and is_dense(tensor)
        if not is_plain or tensor.is_complex() or (tensor.is_floating_point() and tensor.itemsize == 1):
            raise Unwritable(f"its input {it.name} is not a plain, dense tensor of a dtype that can be drawn")
        if tensor.device != tensors[0].device or tensor.is_meta:
            raise Unwritable(f"its input {it.name} is on {tensor.device}, and all must be on one real device")
    source = source_of(target)
    return Candidate(origin_of(target, source, call, inputs), source, tensors[0].device)


class Recorder:
    def __init__(self, max_submodules: int) -> None:
        self._max_submodules, self._is_inspecting = max_submodules, False
        self._kinds: dict[Any, tuple[str, Candidate | str]] = {}
        """Each kind's class or function name, and its candidate or else the reason why it has none."""
        self._kind_of: dict[Any, Any] = {}
        self._measured: set[Any] = set()

    def named(self) -> dict[str, Candidate | str]:
        """A class that ran with other attributes, dtypes or arguments has further names, such as Linear#2."""
        counts: collections.Counter[str] = collections.Counter()
        named = {}
        for name, it in sorted(self._kinds.values(), key=lambda it: isinstance(it[1], str)):
            counts[name] += 1
            named[name if counts[name] == 1 else f"{name}#{counts[name]}"] = it
        return named

    def refuse(self, candidate: Candidate, reason: str) -> None:
        key = candidate.origin, candidate.device
        self._kinds[key] = self._kinds[key][0], reason

    def call(self, target: Target, call: Target, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Makes the call. Nothing that goes wrong in recording it reaches the model."""
        if torch.compiler.is_compiling() or self._is_inspecting:
            return call(*args, **kwargs)
        steps = self._record(target, args, kwargs)
        self._advance(target, steps, None)
        output = call(*args, **kwargs)
        self._advance(target, steps, output)
        return output

    def _advance(self, target: Target, steps: Any, output: Any) -> None:
        self._is_inspecting = True
        try:
            with torch.no_grad():
                steps.send(output)
        except StopIteration:
            pass
        except Exception as error:
            name, reason = name_of(target)[1].rpartition(".")[2], reason_for(error)
            self._kinds[name, reason] = name, reason
        finally:
            self._is_inspecting = False

    def _record(self, target: Target, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Any]:
        """Runs up to its `yield` before the call, and is then sent the output."""
        inside = len(list(target.modules())) - 1 if isinstance(target, torch.nn.Module) else 0
        if inside > self._max_submodules:
            raise Unwritable(f"it holds more modules than max_submodules={self._max_submodules}")
        call, inputs, data = flatten(target, args, kwargs)
        tensors = [it for it in data if isinstance(it, torch.Tensor)]
        use = target, getattr(target, "training", None), call, inputs, tuple(it.device for it in tensors)
        if use in self._kind_of:
            output = yield
        else:
            # Only the first call is checked, since that costs a copy of the inputs and a second run.
            self._kind_of[use] = None
            candidate, before = candidate_for(target, args, kwargs), converted(data, private=True)
            random_state = _random_state(candidate.device)
            # If the call raises, this never resumes, and the next call is checked instead.
            del self._kind_of[use]
            output = yield
            self._kind_of[use] = None
            if random_state != _random_state(candidate.device):
                raise Unwritable("it draws random numbers, as dropout does until you call model.eval()")
            _require_no_side_effect(target, candidate, before, flatten(target, args, kwargs)[2])
            _require_same(plain(candidate.reference(*before)), plain(output))
            self._kind_of[use] = kind = candidate.origin, candidate.device
            self._kinds.setdefault(kind, (candidate.origin.qualname.rpartition(".")[2], candidate))
        if not isinstance(found := self._kinds.get(self._kind_of[use], ("", ""))[1], Candidate):
            return
        found.calls[geometry := geometry_of(tensors)] += 1
        if (use, geometry) not in self._measured:
            self._measured.add((use, geometry))
            found.measure(tensors)
        wanted = {it.name for it, tensor in zip(found.tensors, tensors, strict=True) if tensor.requires_grad}
        for tensor in floating_outputs(output):
            if tensor.grad_fn is not None:
                tensor.register_hook(functools.partial(_note_backward, found.graded, wanted))


def _note_backward(graded: set[str], wanted: set[str], gradient: torch.Tensor) -> None:
    graded |= wanted


def _random_state(device: torch.device) -> list[int]:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return [checksum(it) for it in (torch.get_rng_state(), *on_gpu)]


def _require_no_side_effect(target: Target, candidate: Candidate, before: Any, after: Any) -> None:
    if len(before) != len(after):
        raise Unwritable("it has a side effect: it adds to its arguments or its buffers")
    for it, old, new in zip(candidate.origin.inputs, before, after, strict=True):
        if checksum(old) != checksum(new.detach()) if it.dtype else old != new:
            where = f"its own {it.state}" if it.state else f"its argument {it.name}"
            raise Unwritable(f"it has a side effect: it writes to {where}")
    if not matches(candidate.origin, target):
        raise Unwritable("it has a side effect: it changes an attribute or a global variable")


def _require_same(copied: Any, real: Any) -> None:
    if not (tensors := tensor_leaves(real)):
        raise Unwritable("it returns no tensor")
    for ours, theirs in zip(tensor_leaves(copied), tensors, strict=True):
        # On a GPU, two runs may add in different orders.
        most = min(0.05, 1000 * torch.finfo(theirs.dtype).eps) if theirs.is_floating_point() else 0
        if not is_near(ours, theirs, most):
            raise Unwritable(
                "its code gives another answer apart from the model, as it would if a hook changed it"
            )
