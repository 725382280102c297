"""Reading a settings file into declared types. Every mistake names the file, the key and the remedy."""

import dataclasses
import datetime
import json
import sys
import tomllib
import typing
from collections.abc import Collection
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar

import msgspec
from msgspec import inspect

from harness.core.errors import HarnessError, ProblemError
from harness.core.text import decode_text, did_you_mean

T = TypeVar("T")
LARGEST = sys.float_info.max
"""An upper bound that refuses only infinity."""
NotNegative = Annotated[float, msgspec.Meta(ge=0, le=LARGEST)]
Names = tuple[str, ...]


def read_text(path: Path, error_type: type[HarnessError] = ProblemError) -> str:
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise error_type(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise error_type(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


@dataclass(frozen=True)
class SettingsTable:
    path: Path
    values: dict[str, Any]
    prefix: str = ""
    error_type: type[HarnessError] = ProblemError

    @classmethod
    def read(cls, path: Path, error_type: type[HarnessError] = ProblemError) -> "SettingsTable":
        try:
            return cls(path, tomllib.loads(read_text(path, error_type)), "", error_type)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise error_type(f"{path} is not valid TOML: {error}.") from None

    def fail(self, key: str, complaint: str) -> NoReturn:
        raise self.error_type(f"{self.path}: '{self.prefix}{key}' {complaint}")

    def allow_only(self, *keys: str) -> "SettingsTable":
        for key in self.values.keys() - set(keys):
            self.fail(
                key, f"is not a known key.{did_you_mean(key, keys)} The keys here are {', '.join(keys)}."
            )
        return self

    def get(self, key: str, kind: Any, default: Any = MISSING) -> Any:
        if key not in self.values:
            if default is MISSING:
                self.fail(key, f"is missing. Set it to {in_words(kind)}.")
            return default
        if dataclasses.is_dataclass(kind):
            return self.table(key).to(typing.cast(type, kind))
        value = self.values[key]
        try:
            # Stop msgspec from parsing a quoted string as a date.
            return msgspec.convert(value, kind, builtin_types=[datetime.datetime])
        except msgspec.ValidationError:
            info = type_info(kind)
            if choices := getattr(getattr(info, "item_type", info), "values", None):
                self.require_among(key, value if isinstance(value, list) else [value], choices)
            self.fail(key, f"is {value!r:.60}. Set it to {in_words(kind)}.")

    def to(self, kind: type[T]) -> T:
        """The whole table as a dataclass, whose fields are its only keys."""
        types = typing.get_type_hints(kind, include_extras=True)
        self.allow_only(*types)
        return kind(**{key: self.get(key, types[key], getattr(kind, key, MISSING)) for key in types})

    def table(self, key: str) -> "SettingsTable":
        return dataclasses.replace(self, values=self.get(key, dict, {}), prefix=f"{self.prefix}{key}.")

    def as_json(self, key: str, value: Any) -> Any:
        """The value as it is after a trip through JSON. TOML and YAML can hold more, such as dates."""
        try:
            return json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError):
            self.fail(key, "may hold only finite numbers, strings, booleans and lists.")

    def require_among(self, key: str, names: Collection[object], choices: Collection[str]) -> None:
        verb = "holds" if isinstance(self.values[key], list) else "is"
        for name in (it for it in names if it not in tuple(choices)):
            suggestion = did_you_mean(str(name), choices)
            self.fail(key, f"{verb} {name!r:.60}.{suggestion} Choose from {', '.join(choices)}.")


def type_info(kind: Any) -> inspect.Type:
    """msgspec's description of a type. For `X | None`, it describes X."""
    info = inspect.type_info(kind)
    return info.types[0] if isinstance(info, inspect.UnionType) else info


def in_words(kind: Any) -> str:
    """Describe the values that a type accepts. `msgspec.Meta(description=...)` overrides the wording."""
    match info := type_info(kind):
        case inspect.Metadata(extra_json_schema={"description": str(words)}):
            return words
        case inspect.LiteralType(values):
            return f"one of {', '.join(map(str, values))}"
        case inspect.FloatType(ge=least, le=most) if most == LARGEST:
            return f"a number of at least {least:g}"
        case inspect.FloatType(gt=above, ge=least, le=most) if most:
            return f"a number {f'from {least:g}' if above is None else f'above {above:g}, up'} to {most:g}"
    return {
        inspect.BoolType: "true or false",
        inspect.IntType: "a whole number",
        inspect.StrType: "a quoted string",
        inspect.VarTupleType: "a list of quoted names",
    }.get(type(info), "a table")
