"""Names of authors, entries and devices as parts of a path."""

import re
import unicodedata
from urllib.parse import unquote

from harness.schema.errors import UsageError
from harness.schema.text import printable

_MOST_CHARACTERS, _MOST_PATH_BYTES = 64, 240


def checked_name(name: str, what: str) -> str:
    """Refuses a name that cannot be stored. Returns it in NFC, so that an accent has only one spelling."""
    name = unicodedata.normalize("NFC", name).strip()
    if not name:
        raise UsageError(f"The {what} is empty.")
    if printable(name) != name or re.search(r"[\n\t]", name):
        raise UsageError(f"The {what} holds a control character.")
    if re.search(r"[/\\]", name) or not name.strip("."):
        raise UsageError(f"The {what} '{name}' looks like a path. Use a name without slashes.")
    if len(name) > _MOST_CHARACTERS or len(path_part(name).encode()) > _MOST_PATH_BYTES:
        raise UsageError(f"The {what} is too long. Keep it within {_MOST_CHARACTERS} characters.")
    return name


def path_part(name: str) -> str:
    """Percent-encodes what a file system or a shell treats specially. Letters of any script are kept."""

    def encode(index: int, character: str) -> str:
        plain = unicodedata.category(character)[0] in "LMN" or character == "_"
        inner = (index > 0 and character == "-") or (0 < index < len(name) - 1 and character == ".")
        return character if plain or inner else "".join(f"%{byte:02X}" for byte in character.encode())

    return "".join(encode(index, character) for index, character in enumerate(name))


def name_of_part(part: str) -> str:
    return unquote(part)


def slug(text: str) -> str:
    """A readable but lossy form, for naming a file that holds the exact value inside it."""
    return re.sub(r"[^\w]+", "-", text).strip("-").lower().encode()[:60].decode(errors="ignore") or "x"
