"""Text that comes from users: reading it as they save it, and making it safe to show."""

import difflib
import io
import re
import unicodedata
from collections.abc import Iterable

import webencodings

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
# C0 and C1 controls, the overrides that reorder a line, and lone surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_text(raw: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, or what a byte-order mark announces, with LF line ends. Raises UnicodeError."""
    return io.StringIO(webencodings.decode(raw, "utf-8", errors)[0], newline=None).read()


def printable(text: str, limit: int | None = None) -> str:
    """Strip control codes, and cut the middle out of a text longer than `limit`."""
    # A leaderboard page calls this thousands of times, nearly always with nothing to strip.
    if not text.isprintable():
        text = _UNPRINTABLE.sub("", _ESCAPE_SEQUENCE.sub("", text))
    if limit is not None and len(text) > limit:
        return f"{text[: limit // 2]}\n[... {len(text) - limit} characters cut ...]\n{text[-(limit // 2) :]}"
    return text


def one_line(text: str) -> str:
    """For a name that must not be able to start a line of its own."""
    return " ".join(printable(text).split())


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest name, with a leading space, or nothing."""
    names = list(known)
    near = difflib.get_close_matches(word, names, n=1) or [name for name in names if word and word in name]
    return f" Did you mean '{near[0]}'?" if near else ""


def caseless(name: str) -> str:
    """A key shared by the names that macOS or Windows takes for one file."""
    return unicodedata.normalize("NFD", name).casefold()


def natural_order(name: str) -> str:
    """A key that sorts 10 after 9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def fenced(code: str) -> str:
    """Python as a block of Markdown, with a fence that no backticks in the code can close."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return f"{fence}python\n{code.strip()}\n{fence}"
