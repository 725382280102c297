"""A definition as a statement in Markdown."""

from collections.abc import Collection, Mapping

from harness.core.problem import MatchRule
from harness.core.text import fenced
from harness.formats.sol.definition import REFERENCE_FUNCTION, Axis, Definition, TensorSpec


def statement(name: str, definition: Definition, rules: Collection[MatchRule]) -> str:
    shares = " or ".join(f"{100 * share:g}%" for share in sorted({rule.share for rule in rules}))
    sections = [
        f"# {name}",
        (definition.description or "").strip(),
        f"Write `{REFERENCE_FUNCTION}({', '.join(definition.inputs)})`, which returns "
        f"{', '.join(f'`{output}`' for output in definition.outputs)}. A solution file may instead be passed "
        f"the outputs after the inputs. In each output, {shares} of the elements must be within the "
        "tolerance.",
        _listing("Inputs", _tensors(definition.inputs)),
        _listing("Outputs", _tensors(definition.outputs)),
        _listing("Axes", [_item(_axis(name, it), it.description) for name, it in definition.axes.items()]),
        _listing("Constraints", [_item(constraint, None) for constraint in definition.constraints]),
        f"## Reference\n\n{fenced(definition.reference)}",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _listing(heading: str, items: list[str]) -> str:
    return "\n".join([f"## {heading}\n", *items]) if items else ""


def _item(code: str, description: str | None) -> str:
    return f"- `{code}`" + (f": {' '.join(description.split())}" if description else "")


def _tensors(tensors: Mapping[str, TensorSpec]) -> list[str]:
    def kind(tensor: TensorSpec) -> str:
        return (
            f"{tensor.dtype} number" if tensor.shape is None else f"{tensor.dtype}[{', '.join(tensor.shape)}]"
        )

    return [_item(f"{name}: {kind(tensor)}", tensor.description) for name, tensor in tensors.items()]


def _axis(name: str, axis: Axis) -> str:
    return {"const": f"{name} = {axis.value}", "expr": f"{name} = {axis.expression}"}.get(axis.kind, name)
