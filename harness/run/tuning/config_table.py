"""Rewriting values in an entry's SHAPE_CONFIGS table, while every other byte of the file stays as it is."""

import ast
import json
import keyword
import re
from typing import Any

from harness.core.entry import Entry
from harness.core.errors import UsageError

TABLE_NAME = "SHAPE_CONFIGS"
_LINE_LENGTH = 110
Key = tuple[Any, ...]


def file_with_table(entry: Entry) -> str:
    if entry.is_plain_cuda:
        raise UsageError(f"Only Helion entries can be tuned, and '{entry.path}' is CUDA.")
    assigned = re.compile(rf"^{TABLE_NAME}\s*[:=]", re.MULTILINE)
    names = [name for name, text in entry.files.items() if name.endswith(".py") and assigned.search(text)]
    if len(names) > 1:
        raise UsageError(f"Only one file may define {TABLE_NAME}, and {' and '.join(names)} do.")
    return names[0] if names else entry.main_file


class ConfigTable:
    def __init__(self, raw: bytes) -> None:
        self._source = raw
        try:
            text = raw.decode("utf-8-sig")
            tree = ast.parse(text)
        except (UnicodeError, SyntaxError, ValueError) as error:
            raise UsageError(
                f"Tuning rewrites the file, so it must be valid Python in UTF-8: {error}."
            ) from None
        self._node = _find_table(tree)
        self._constructor = _constructor(tree, self._node)
        # The parser counts columns in bytes, and starts after any byte-order mark.
        first = len(raw) - len(text.encode())
        self._line_starts = [first, *(found.end() for found in re.finditer(rb"\r\n|\n|\r", raw))]
        self._newline = b"\r\n" if b"\r\n" in self._source else b"\n"
        self._values = {
            _literal(key): value for key, value in zip(self._node.keys, self._node.values, strict=True)
        }

    def require_keys_like(self, key: Key, names: list[str]) -> None:
        if any(not isinstance(known, tuple) or len(known) != len(key) for known in self._values):
            raise UsageError(f"Each key of {TABLE_NAME} must be a literal tuple of ({', '.join(names)}).")

    def with_config(self, key: Key, config: dict[str, Any]) -> bytes:
        if not all(name.isidentifier() and not keyword.iskeyword(name) for name in config):
            raise UsageError("The tuned config has a key that is not a Python name.")
        if (old := self._values.get(key)) is not None:
            start, end = self._span(old)
            return self._splice(start, end, self._call(config, self._indent(old), old.col_offset))
        indent = self._indent(self._node.values[-1]) if self._node.values else ""
        indent = indent or "    "
        row = f"\n{indent}{key!r}: {self._call(config, indent, len(indent) + len(repr(key)) + 2)},"
        start, end = self._span(self._node)
        if not self._node.values:
            return self._splice(end - 1, end - 1, row + "\n")
        # Insert the row first, after any comment on the brace's line, since the last row may lack a comma.
        after_brace = re.compile(rb"\{([ \t]*#[^\r\n]*)?").match(self._source, start)
        assert after_brace
        return self._splice(after_brace.end(), after_brace.end(), row)

    def _call(self, config: dict[str, Any], indent: str, column: int) -> str:
        arguments = [f"{name}={_python(value)}" for name, value in sorted(config.items())]
        one_line = f"{self._constructor}({', '.join(arguments)})"
        if column + len(one_line) < _LINE_LENGTH:
            return one_line
        return "".join(
            [f"{self._constructor}(\n", *(f"{indent}    {it},\n" for it in arguments), f"{indent})"]
        )

    def _indent(self, node: ast.expr) -> str:
        line = self._source[self._line_starts[node.lineno - 1] :]
        return line[: len(line) - len(line.lstrip(b" \t"))].decode()

    def _span(self, node: ast.expr) -> tuple[int, int]:
        assert node.end_lineno and node.end_col_offset is not None
        start = self._line_starts[node.lineno - 1] + node.col_offset
        return start, self._line_starts[node.end_lineno - 1] + node.end_col_offset

    def _splice(self, start: int, end: int, text: str) -> bytes:
        return self._source[:start] + text.encode().replace(b"\n", self._newline) + self._source[end:]


def _python(value: Any) -> str:
    """As repr, but with the double quotes that formatters expect."""
    if isinstance(value, list):
        return f"[{', '.join(map(_python, value))}]"
    return json.dumps(value) if isinstance(value, str) else repr(value)


def _find_table(tree: ast.Module) -> ast.Dict:
    for statement in reversed(tree.body):
        if isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(statement.value, ast.Dict):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            if any(isinstance(target, ast.Name) and target.id == TABLE_NAME for target in targets):
                return statement.value
    raise UsageError(
        f"The file has no table to tune. Add `{TABLE_NAME} = {{}}` at the top level, and have the entry take "
        "its helion.Config from it by shape."
    )


def _constructor(tree: ast.Module, table: ast.Dict) -> str:
    """The name under which this file has imported helion.Config."""
    for statement in tree.body:
        if statement.lineno < table.lineno and isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                if isinstance(statement, ast.ImportFrom):
                    if alias.name == "Config" and (statement.module or "").partition(".")[0] == "helion":
                        return alias.asname or "Config"
                elif alias.name == "helion" or (alias.name.startswith("helion.") and not alias.asname):
                    return f"{alias.asname or 'helion'}.Config"
    raise UsageError(
        f"Only Helion entries can be tuned, and the file does not import helion above {TABLE_NAME}."
    )


def _literal(node: ast.expr | None) -> Any:
    try:
        key = ast.literal_eval(node) if node else None
        hash(key)
    except (ValueError, TypeError):
        return None
    return key
