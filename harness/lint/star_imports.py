"""Giving a module the names that it takes from another of the entry's with `import *`."""

from harness.lint.modules import module_name
from harness.lint.parsing import Unparsable
from harness.lint.scopes import Binding, Scope, Scopes
from harness.schema import limits


def bind_all(scopes: Scopes) -> None:
    """A name may be left out by `__all__`, so these bindings replace no earlier one."""
    count, own_names = 0, {scope: list(scope.variables) for scope in scopes.files.values()}
    for importer, statement, module in scopes.own_stars:
        position = (statement.end_lineno or 0, statement.end_col_offset or 0)
        for source in _sources(scopes, module):
            if source is importer:
                continue
            importer.library_stars += [it for it in source.library_stars if it not in importer.library_stars]
            if (count := count + 1 + len(own_names[source])) > limits.SOURCE_NODES:
                message = f"`import *` brings in more than the limit of {limits.SOURCE_NODES:,} names."
                raise Unparsable("too-complex", message, statement.lineno, "Import by name.", importer.file)
            for name in own_names[source]:
                if not name.startswith("_") or ("__all__" in source.variables and name != "__all__"):
                    binding = Binding(statement, f"{module_name(source.file)}:{name}", position, False)
                    importer.variables[name].bindings.append(binding)
    for scope in {importer for importer, _, _ in scopes.own_stars}:
        for variable in scope.variables.values():
            variable.bindings.sort(key=lambda binding: binding.position)


def _sources(scopes: Scopes, module: str) -> list[Scope]:
    """The module, and those from which it takes everything in turn."""
    found: dict[Scope, None] = {}
    pending = [module]
    while pending:
        if (scope := scopes.of_module(pending.pop())) and scope not in found:
            found[scope] = None
            pending += scope.own_stars
    return list(found)
