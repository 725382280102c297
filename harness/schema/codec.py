"""Dataclasses to and from JSON. Decoding checks every type, because the sender may be hostile."""

import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

T = TypeVar("T")
_Decoder = Callable[[Any], Any]


class DecodeError(ValueError):
    def __init__(self, reason: str, path: tuple[str, ...] = ()) -> None:
        super().__init__(f"{'.'.join(path)}: {reason}" if path else reason)
        self.reason, self.path = reason, path


def encode(value: Any) -> Any:
    """Plain JSON values for a dataclass tree."""
    if isinstance(value, enum.Enum):
        return value.value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    return {field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)}


def decode(kind: type[T], value: Any) -> T:
    """Unknown keys are ignored, so a format can gain fields without a new version."""
    try:
        return cast(T, _decoder(cast(Any, kind))(value))
    except RecursionError:
        raise DecodeError("nested too deeply") from None


def _expect(value: Any, kind: type, name: str) -> Any:
    if type(value) is not kind:
        raise DecodeError(f"expected {name}, found {type(value).__name__}")
    return value


def _decode_float(value: Any) -> float:
    if type(value) is int and abs(value) < 2**1000:
        return float(value)
    return cast(float, _expect(value, float, "a number"))


@functools.cache
def _decoder(kind: Any) -> _Decoder:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return lambda value: value
    if kind is float:
        return _decode_float
    if kind in (str, int, bool):
        return lambda value: _expect(value, kind, kind.__name__)
    if origin is Literal:
        return _choice_decoder({choice: choice for choice in arguments})
    if origin in (types.UnionType, typing.Union):
        (inner,) = (_decoder(option) for option in arguments if option is not type(None))
        return lambda value: None if value is None else inner(value)
    if origin is tuple:
        return _tuple_decoder(arguments)
    if origin is dict:
        item = _decoder(arguments[1])
        return lambda value: {key: item(entry) for key, entry in _expect(value, dict, "an object").items()}
    if issubclass(kind, enum.Enum):
        return _choice_decoder({member.value: member for member in kind})
    if issubclass(kind, tuple):
        items = _tuple_decoder(tuple(typing.get_type_hints(kind).values()))
        return lambda value: kind(*items(value))
    return functools.partial(_decode_dataclass, kind)


def _choice_decoder(choices: dict[str, Any]) -> _Decoder:
    def decode_choice(value: Any) -> Any:
        if type(value) is not str or value not in choices:
            raise DecodeError(f"expected one of {', '.join(choices)}")
        return choices[value]

    return decode_choice


def _decode_floats(value: Any) -> tuple[float, ...]:
    """Samples are most of a record, and a call for each would be most of the time to read it."""
    already_floats = set(map(type, _expect(value, list, "a list"))) <= {float}
    return tuple(value if already_floats else map(_decode_float, value))


def _tuple_decoder(arguments: tuple[Any, ...]) -> _Decoder:
    if arguments == (float, Ellipsis):
        return _decode_floats
    if arguments[-1] is Ellipsis:
        item = _decoder(arguments[0])
        return lambda value: tuple(map(item, _expect(value, list, "a list")))
    items = [_decoder(argument) for argument in arguments]

    def decode_fixed(value: Any) -> tuple[Any, ...]:
        if len(_expect(value, list, "a list")) != len(items):
            raise DecodeError(f"expected {len(items)} items, found {len(value)}")
        return tuple(item(entry) for item, entry in zip(items, value, strict=True))

    return decode_fixed


@functools.cache
def _field_decoders(kind: Any) -> list[tuple[str, _Decoder, bool]]:
    hints = typing.get_type_hints(kind)
    missing = dataclasses.MISSING
    return [
        (
            field.name,
            _decoder(hints[field.name]),
            field.default is missing and field.default_factory is missing,
        )
        for field in dataclasses.fields(kind)
    ]


def _decode_dataclass(kind: Any, value: Any) -> Any:
    _expect(value, dict, "an object")
    fields = {}
    for name, decoder, required in _field_decoders(kind):
        if name in value:
            try:
                fields[name] = decoder(value[name])
            except DecodeError as error:
                raise DecodeError(error.reason, (name, *error.path)) from None
        elif required:
            raise DecodeError("missing", (name,))
    try:
        return kind(**fields)
    except ValueError as error:
        raise DecodeError(str(error)) from None
