"""Reading a TOML settings file so that every mistake names the file, the key and the remedy."""

import math
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from harness.schema.errors import HarnessError, ProblemError
from harness.schema.text import decode_text, did_you_mean

REQUIRED: Any = object()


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

    def get(self, key: str, kinds: tuple[type, ...], wanted: str, default: Any = REQUIRED) -> Any:
        if key not in self.values:
            if default is REQUIRED:
                self.fail(key, f"is missing. Set it to {wanted}.")
            return default
        if type(self.values[key]) not in kinds:
            self.fail(key, f"is {self.values[key]!r:.60}. Set it to {wanted}.")
        return self.values[key]

    def text(self, key: str, default: Any = REQUIRED) -> str:
        return str(self.get(key, (str,), "a quoted string", default))

    def choice(self, key: str, among: tuple[str, ...]) -> str:
        """The first is the default."""
        if (value := self.text(key, among[0])) not in among:
            self.fail(key, f"is '{value:.60}'.{did_you_mean(value, among)} Choose from {', '.join(among)}.")
        return value

    def flag(self, key: str, default: bool) -> bool:
        return bool(self.get(key, (bool,), "true or false", default))

    def number(self, key: str, default: float, low: float = 0.0, high: float = math.inf) -> float:
        wanted = f"a number from {low:g} to {high:g}" if high < math.inf else f"a number of at least {low:g}"
        # Through text, so that an integer too large for a float becomes infinity.
        value = float(str(self.get(key, (int, float), wanted, default)))
        if not (math.isfinite(value) and low <= value <= high):
            self.fail(key, f"is {value:g}. Set it to {wanted}.")
        return value

    def names(
        self, key: str, default: Any = REQUIRED, among: Collection[Any] | None = None
    ) -> tuple[Any, ...]:
        names = tuple(self.get(key, (list,), "a list of quoted names", default))
        for name in names:
            if not isinstance(name, str):
                self.fail(key, f"holds {name!r:.60}. Set it to a list of quoted names.")
            if among is not None and name not in among:
                self.fail(key, f"holds '{name}'.{did_you_mean(name, among)} Choose from {', '.join(among)}.")
        return names

    def table(self, key: str) -> "SettingsTable":
        return SettingsTable(
            self.path, self.get(key, (dict,), "a table", {}), f"{self.prefix}{key}.", self.error_type
        )
