"""Giving a module the names that it takes from another of the entry's with `import *`."""

import functools

from harness.lint.modules import module_name
from harness.lint.parsing import Unparsable
from harness.lint.scopes import Binding, Scope, Scopes
from harness.schema import limits


def bind_all(scopes: Scopes) -> None:
    """A name may be left out by `__all__`, so these bindings replace no earlier one."""
    count, own_names = 0, {scope: list(scope.variables) for scope in scopes.files.values()}
    takes_from: dict[Scope, dict[Scope, None]] = {scope: {} for scope in own_names}
    for importer, _, module in scopes.own_stars:
        takes_from[importer] |= dict.fromkeys(filter(None, [scopes.of_module(module)]))
    sources = functools.cache(lambda module: _sources(scopes.of_module(module), takes_from))
    for importer, statement, module in scopes.own_stars:
        position = (statement.end_lineno or 0, statement.end_col_offset or 0)
        for source in sources(module):
            if source is importer:
                continue
            importer.library_stars |= source.library_stars
            if (
                count := count + 1 + len(own_names[source]) + len(source.library_stars)
            ) > limits.SOURCE_NODES:
                message = f"`import *` brings in more than the limit of {limits.SOURCE_NODES:,} names."
                raise Unparsable("too-complex", message, statement.lineno, "Import by name.", importer.file)
            for name in own_names[source]:
                if not name.startswith("_") or ("__all__" in source.variables and name != "__all__"):
                    binding = Binding(statement, f"{module_name(source.file)}:{name}", position, False)
                    importer.variables[name].bindings.append(binding)
    for scope in {importer for importer, _, _ in scopes.own_stars}:
        for variable in scope.variables.values():
            variable.bindings.sort(key=lambda binding: binding.position)


def _sources(module: Scope | None, takes_from: dict[Scope, dict[Scope, None]]) -> list[Scope]:
    """The module, and those from which it takes everything in turn."""
    found = [module] if module else []
    seen = set(found)
    for scope in found:
        found += (new := [source for source in takes_from[scope] if source not in seen])
        seen.update(new)
    return found
