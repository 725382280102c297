"""Dataclasses to and from plain JSON values. Decoding checks every type, because the sender may be hostile.

The text is left to the json module. msgspec's own would write NaN as null, and refuses the lone
surrogates that stand for the bytes of a file name that is not UTF-8.
"""

import json
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
encode = msgspec.to_builtins


class DecodeError(ValueError):
    pass


def decode(kind: type[T], value: Any) -> T:
    """Unknown keys are ignored, so a format can gain fields without a new version."""
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise DecodeError(str(error)) from None


def to_json(value: Any) -> str:
    return json.dumps(encode(value))


def from_json(kind: type[T], text: str | bytes) -> T:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DecodeError(str(error)) from None
    return decode(kind, value)
