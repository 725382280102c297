"""Choosing a candidate's benchmarks, tests and hidden shapes, by running its reference on drawn inputs."""

import collections
import inspect
import itertools
import math
import random
from collections.abc import Mapping
from typing import Any

import torch

from harness.judge.checking.tensor_stats import count_not_finite, tensor_leaves
from harness.models import drawing
from harness.models.candidate import Candidate, Geometry, run_source
from harness.models.drawing import Layout, strides_of
from harness.models.source import Unwritable
from harness.runtime.tensor_trees import converted

Shape = dict[str, int]
_Dimension = tuple[int, int]
"""A tensor's index, and one of its axes."""
# torch.compile, which is the baseline, compiles a function for no more shapes than this.
_MOST_BENCHMARKS = 8
# A size this small that never varied, such as a filter's, is a constant of the problem.
_LARGEST_CONSTANT = 8
# For each test: the sizes for axes such as a sequence, and for axes of features, which code often halves.
_TEST_SIZES = (((19, 11, 13, 9), (34, 22, 26, 18)), ((3, 5, 7, 9), (70, 38, 42, 30)))
_HIDDEN_SHAPES = """

def hidden_shapes(rng):
    benchmarks = {benchmarks}
    ranges = {ranges}
    drawn = ({{axis: rng.randint(*ends) for axis, ends in ranges.items()}} for _ in range(3))
    return [rng.choice(benchmarks) | sizes for sizes in drawn]
"""


class Cases:
    def __init__(self, candidate: Candidate, given: Mapping[str, str] = {}) -> None:
        """`given` has the source of the inputs that are not to be drawn."""
        self.candidate, self._given = candidate, given
        calls = candidate.calls
        self._seen = sorted(calls, key=lambda it: -calls[it] * _elements(it))
        self._layouts: list[tuple[Layout, ...]] = []
        for geometry in sorted(calls, key=_elements, reverse=True):
            if not any(_fits(geometry, it) for it in self._layouts):
                self._layouts.append(tuple(_layout_of(*it) for it in geometry))
        # Dimensions that were equal in every call are taken to be one axis.
        groups = collections.defaultdict(list)
        for index, (shape, _) in enumerate(self._seen[0]):
            for axis in range(len(shape)):
                groups[tuple(it[index][0][axis] for it in self._seen)].append((index, axis))
        varying = (it for sizes, it in groups.items() if len(set(sizes)) > 1 or sizes[0] > _LARGEST_CONSTANT)
        self._axes: dict[str, list[_Dimension]] = {f"d{place}": it for place, it in enumerate(varying)}
        # On a GPU an index out of range would ruin the user's CUDA context. On the CPU it only raises.
        # A module's lone integer is a counter, as batch norm's is.
        integers = (it for it in candidate.tensors if "int" in str(it.dtype) and (it.rank or not it.state))
        has_indices = any(integers) and not given
        self._trial_device = torch.device("cpu") if has_indices else candidate.device
        self._hidden_source = ""

    def benchmarks(self) -> list[tuple[Shape, int]]:
        """The shapes that moved the most data, each with its number of calls."""
        counts: collections.Counter[tuple[tuple[str, int], ...]] = collections.Counter()
        for geometry in self._seen:
            counts[tuple(self._shape_of(geometry).items())] += self.candidate.calls[geometry]
        return [(dict(shape), count) for shape, count in counts.items()][:_MOST_BENCHMARKS]

    def generate(self, shape: Shape, seed: int = 0) -> tuple[Any, ...]:
        """Drawn on the model's device, since a CPU takes seconds over a large embedding."""
        rng = torch.Generator(self.candidate.device).manual_seed(seed)
        data = run_source(self.inputs_source())["generate"](rng, **shape)
        return tuple(converted(data, device=self._trial_device))

    def dimensions(self, index: int) -> str:
        names = {dimension: name for name, dimensions in self._axes.items() for dimension in dimensions}
        sizes = [names.get((index, axis), str(it)) for axis, it in enumerate(self._seen[0][index][0])]
        return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"

    def inputs_source(self) -> str:
        items = {it.name: it.value for it in self.candidate.origin.inputs} | dict(self._given)
        for index, it in enumerate(self.candidate.tensors):
            if it.name in self._given:
                continue
            if not (distribution := self.candidate.distribution(it)):
                raise Unwritable(f"its input {it.name} holds values that are not finite, or nearly so")
            layouts = [layout[index] for layout in self._layouts]
            layout = f", {layouts}[layout]" if len(set(layouts)) > 1 else f", {layouts[0]}" * bool(layouts[0])
            method, numbers = distribution
            items[it.name] = (
                f"draw(rng, torch.{it.dtype}, {self.dimensions(index)}, {method!r}, {numbers}{layout})"
            )
        lines = "".join(f"        {made},  # {name}\n" for name, made in items.items())
        keys = ", ".join(["rng", *self._shape_of(self._seen[0])])
        generate = f"def generate({keys}):\n    return (\n{lines}    )\n"
        return f"{inspect.getsource(drawing)}\n\n{generate}{self._hidden_source}"

    def choose_untimed(self) -> tuple[list[Shape], list[Shape]]:
        """The tests, and one draw of the hidden shapes, which `inputs_source` has from now on."""
        self._separate_axes(self._shrunk(*_TEST_SIZES[0]))
        tests = [self._shrunk(*sizes) for sizes in _TEST_SIZES]
        tests += filter(self._runs, (tests[0] | {"layout": it} for it in range(len(self._layouts))[1:]))
        seen = {name: [self._shape_of(it)[name] for it in self._seen] for name in self._axes}
        free = [
            name
            for name in self._axes
            if not self._is_of_weights(name)
            if all(self._runs(tests[0] | {name: tests[0][name] + more}) for more in (1, 2))
        ]
        ranges = {name: (min(seen[name]), max(seen[name])) for name in free if len(set(seen[name])) > 1}
        # If nothing varied, the axes that are not features are the likeliest to.
        ranges = ranges or {
            it: (seen[it][0] // 2, seen[it][0]) for it in free if not self._is_of_features(it)
        }
        source = _HIDDEN_SHAPES.format(benchmarks=[it for it, _ in self.benchmarks()], ranges=ranges)
        hidden = run_source(source)["hidden_shapes"](random.Random(0))
        self._hidden_source = source if ranges and all(map(self._runs, hidden)) else ""
        return list({str(it): it for it in tests}.values()), hidden if self._hidden_source else []

    def _shape_of(self, geometry: Geometry) -> Shape:
        shape = {name: geometry[index][0][axis] for name, ((index, axis), *_) in self._axes.items()}
        layout = next(place for place, it in enumerate(self._layouts) if _fits(geometry, it))
        return shape | ({"layout": layout} if len(self._layouts) > 1 else {})

    def _is_of_weights(self, name: str) -> bool:
        return any(self.candidate.tensors[index].state for index, _ in self._axes[name])

    def _is_of_features(self, name: str) -> bool:
        is_last = any(axis + 1 == self.candidate.tensors[index].rank for index, axis in self._axes[name])
        return is_last or self._is_of_weights(name)

    def _shrunk(self, lengths: tuple[int, ...], widths: tuple[int, ...]) -> Shape:
        """The largest call, with each axis made small and ragged if the reference can take that."""
        shape = self._shape_of(max(self._seen, key=_elements))
        sizes = {False: collections.deque(lengths), True: collections.deque(widths)}
        for name in self._axes:
            choices = sizes[self._is_of_features(name)]
            tried = [shape | {name: it} for it in (*choices, 14, 10) if it < shape[name]]
            # The next axis starts from another size, so that an entry cannot mix the two up.
            choices.rotate(-1)
            shape = next(filter(self._runs, tried), shape)
        return shape

    def _separate_axes(self, small: Shape) -> None:
        """Splits axes that were equal only by chance, as when a sequence is as long as the model is wide."""
        for name in list(self._axes):
            whole, new = self._axes[name], f"d{len(self._axes)}"
            parts = (
                it for count in range(1, len(whole) // 2 + 1) for it in itertools.combinations(whole, count)
            )
            for part in itertools.islice(parts, 100):
                self._axes |= {name: [it for it in whole if it not in part], new: list(part)}
                if all(self._runs(small | {new: small[name] + more}) for more in (-2, 2)):
                    small = small | {new: small[name]}
                    break
                self._axes[name] = whole
                del self._axes[new]

    def _runs(self, shape: Shape) -> bool:
        try:
            with torch.no_grad():
                outputs = tensor_leaves(self.candidate.reference(*self.generate(shape)))
        except Exception:
            return False
        return all(it.numel() and not count_not_finite(it) for it in outputs)


def _elements(geometry: Geometry) -> int:
    return sum(math.prod(shape) for shape, _ in geometry)


def _layout_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> Layout:
    layout, span = [], 1
    for axis in sorted(range(len(shape)), key=lambda it: (strides[it], -it)):
        spacing = strides[axis] / span if shape[axis] > 1 else 1
        layout.append((axis, int(spacing) if spacing % 1 == 0 else spacing))
        span = strides[axis] * shape[axis] if shape[axis] > 1 and strides[axis] else span
    return () if _fits(((shape, strides),), ((),)) else tuple(layout)


def _fits(geometry: Geometry, layouts: tuple[Layout, ...]) -> bool:
    return all(
        size <= 1 or 0 in shape or stride == drawn
        for (shape, strides), layout in zip(geometry, layouts, strict=True)
        for size, stride, drawn in zip(shape, strides, strides_of(shape, layout), strict=True)
    )
