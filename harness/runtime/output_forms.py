"""The ways in which an output can differ from a plain tensor on the device, and undoing them.

Each can save work, so an entry may use one only if the reference does.
"""

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any

import torch

from harness.runtime.torch_internals import tree_map

REFUSALS = {
    "conjugate": "a lazily conjugated view (call resolve_conj)",
    "negative": "a lazily negated view (call resolve_neg)",
    "sparse": "a sparse tensor",
    "host": "a tensor on cpu, not on cuda",
}


def forms_of(tensor: torch.Tensor, device: torch.device) -> tuple[str, ...]:
    has = {
        "conjugate": tensor.is_conj(),
        "negative": tensor.is_neg(),
        "sparse": tensor.layout != torch.strided,
        "host": tensor.device.type != device.type,
    }
    return tuple(form for form in has if has[form])


def fields_of(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def named_tuple(names: Iterable[str], values: Iterable[Any]) -> Any:
    """Stands for a dataclass or a named tuple, whose own class may be the entry's."""
    kind: Any = collections.namedtuple("Fields", tuple(names), rename=True)  # type: ignore[misc]
    return kind(*values)


def plain(output: Any) -> Any:
    """The reference's output as the judge would read it from an entry."""

    def settle(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.detach().to_dense().resolve_conj().resolve_neg()
        fields = fields_of(leaf)
        return leaf if fields is None else named_tuple(fields, map(plain, fields.values()))

    return tree_map(settle, output)
