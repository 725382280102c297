"""What the harness needs of a problem format. Each format's package defines one, and the catalog lists it.

Whatever else differs between formats is a field of the Problem that `describe` returns, so no other
package asks which format a problem has. The judge loads its code with `bind` in the package's binding.py.
"""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.core.codec import decode
from harness.core.entry import Entry
from harness.core.errors import UsageError
from harness.core.options import TOLERANCE_MARK, Variant, flags
from harness.core.problem import Case, Problem, Tolerance


def _with_baseline(problem: Problem, variant: Variant) -> Problem:
    if words := flags(dataclasses.replace(variant, baseline="eager")):
        raise UsageError(
            f"{' '.join(words)} applies only to a KernelBench problem, and {problem.name} sets its own "
            "precision. Leave it out."
        )
    return dataclasses.replace(problem, variant=variant)


def require_sizes(sizes: Mapping[str, Any], known: Collection[str]) -> None:
    for name in sorted(sizes.keys() - set(known)):
        raise UsageError(f"The problem has no size '{name}'. It has: {', '.join(known) or 'none'}.")


def _with_sizes(problem: Problem, case: Case, sizes: Mapping[str, Any]) -> Problem:
    require_sizes(sizes, {name: None for it in problem.cases for name in it.shape})
    return problem


@dataclass(frozen=True)
class Format:
    name: str
    """The name of the format's package, which is also stored in `Problem.format`."""
    looks_like: str
    """How such a problem looks on disk, for the error message when a path is not a problem."""
    recognises: Callable[[Path], bool]
    describe: Callable[[Path], Problem]
    """Reads a problem without running any of it."""
    with_variant: Callable[[Problem, Variant], Problem] = _with_baseline
    """Applies everything but the tolerance, which works alike in every format."""
    split_name: Callable[[str, Variant], tuple[str, Variant]] = lambda name, variant: (name, variant)
    """Undoes what `with_variant` adds to a name. Another format's name comes back as it is."""
    entry_readers: Mapping[str, Callable[[str | Path], Entry]] = field(default_factory=dict)
    """Readers for the format's own kinds of entry file, by suffix."""
    with_sizes: Callable[[Problem, Case, Mapping[str, Any]], Problem] = _with_sizes
    """The problem, made able to generate the case with these sizes in place of its own."""

    def variant_of(self, problem: Problem, variant: Variant) -> Problem:
        changed = self.with_variant(problem, dataclasses.replace(variant, tolerance=None))
        return with_tolerance(changed, variant.tolerance)


def with_tolerance(problem: Problem, tolerance: float | None) -> Problem:
    """Like another precision, another tolerance makes a variant with its own name."""
    if tolerance is None:
        return problem
    if problem.own_checker:
        raise UsageError(
            f"--tolerance cannot apply to {problem.name}: its own {problem.own_checker}() decides what is "
            "right. Leave it out."
        )
    variant = dataclasses.replace(problem.variant, tolerance=tolerance)
    return dataclasses.replace(
        problem,
        name=problem.name + variant.tolerance_suffix,
        aliases=(*problem.aliases, problem.name),
        sha256=hashlib.sha256((problem.sha256 + variant.tolerance_suffix).encode()).hexdigest(),
        check=dataclasses.replace(problem.check, tolerances={"default": Tolerance(tolerance, tolerance)}),
        cases=tuple(dataclasses.replace(case, tolerance=None) for case in problem.cases),
        variant=variant,
    )


def split_tolerance(name: str) -> tuple[str, float | None]:
    """Splits a name such as `softmax-tol-0.01`. Only the spelling that `with_tolerance` gives counts."""
    plain_name, _, number = name.rpartition(TOLERANCE_MARK)
    with contextlib.suppress(ValueError):
        variant = decode(Variant, {"tolerance": float(number)})
        if plain_name and plain_name + variant.tolerance_suffix == name:
            return plain_name, variant.tolerance
    return name, None
