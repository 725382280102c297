"""Telling whether a quick build failed through the entry's own fault, so that the plain build would fail too.

Only the first error in a file counts as proof, as it may cause the rest. When in doubt, the answer is no.
"""

import functools
import re
from pathlib import Path

from harness.builds import torch_extensions
from harness.builds.extension import Extension
from harness.builds.quick import cpp_text
from harness.builds.quick.cpp_text import Unit
from harness.builds.quick.declared import GLOBAL, MACROS, SCOPES, declared_in, words_in

_ERROR = re.compile(
    r"^(?:(?P<file>/[^:(\n]+)(?:\((?P<nvcc>\d+)\)|:(?P<gcc>\d+)(?::\d+)?): "
    r"(?:fatal |catastrophic )?error[^:\n]*"
    r"|(?:ptxas|nvcc)\b.*\b(?:error|fatal) *"
    r"|.*\b(?=cannot find -l|multiple definition of )):? ?(?P<message>.*)"
    # The excerpt and the notes that follow it.
    r"(?P<rest>(?:\n(?:[ \t].*|.*: note: .*))*)",
    re.MULTILINE,
)
_NEEDS_NO_NAMES = re.compile(
    r"missing (?:closing quote|terminating)|unrecognized token|stray |invalid preprocessing|unterminated"
    r"|#e(?:ndif|lse|lif) without|\S+: No such file or directory|.* requires --extended-lambda"
)
_UNKNOWN_NAME = re.compile(
    r"(?:identifier )?.(\w+). (?:is undefined|was not declared in this scope|does not name a type"
    r"|has not been declared)(?! in)"
)
_UNKNOWN_MEMBER = re.compile(
    r".* has no member (?:named )?.(\w+)|.(\w+). (?:is not a member of|in namespace)"
)
# Language models often write `AT_DISPATCH_...(x.type(), ...)`, which no torch that we support accepts.
_TYPE_FOR_DTYPE = re.compile(r"conver.*\bat::DeprecatedTypeProperties. to .(?:const )?c10::ScalarType\b")
_LIBRARIES = ("cub", "cooperative_groups", "nvcuda::wmma")
_ALL_SCOPES = (*SCOPES, *_LIBRARIES)
_OUR_TYPES = re.compile(r"\b(?:at|c10|caffe2|torch|kh_quick)::")
# The stand-in gives these their real types, so each is as good as a number or a pointer.
_EXACT = re.compile(
    r"\b\w+\.(?:data_ptr<\s*(?:float|double|int|int32_t|int64_t|long|bool|scalar_t)\s*>\(\)|numel\(\)|dim\(\)"
    r"|(?:size|stride)\(-?\d+\))"
)
_FROM_HEADERS = re.compile(
    r"::|\b(?:AT|TORCH|C10|PYBIND11)_|\b(?:auto|decltype)\b|(?:\.|->)\s*(?![xyzwf]\b)[A-Za-z_]"
)
_DECLARATION = re.compile(
    r"(?:\bauto\b|::\s*\w+\b\s*(?:<[^;(){}]*>)?)(?:[\s&*\[]|\bconst\b)*+(\w+(?:\s*,\s*\w+\s*(?=[,;=\]]))*)"
)
_ALIAS = re.compile(r"\b(?:using|typedef)\b[^;]*\b(?:std|at|torch|c10)\b|\bdecltype\b")
_MACRO = re.compile(r"^\s*#\s*define\s+(\w+)((?:.*\\\n)*.*)", re.MULTILINE)


def errors_of_the_entry(log: str, extension: Extension, reserved: frozenset[str]) -> str | None:
    """The part of a quick build's log that is surely the entry's fault, if there is any.

    Raises CompilerFailed if the real headers are needed to tell, and cannot be read.
    """
    proofs = _Proofs(extension, reserved)
    kept = []
    for step in re.split(r"^FAILED: ", log, flags=re.MULTILINE)[1:]:
        errors = list(_ERROR.finditer(re.split(r"^\[\d+/\d+\] ", step, flags=re.MULTILINE)[0]))
        # A step starts with its command, which names the source even if the error is in a header.
        source = next((it for it in extension.sources if f" -c {it} " in step), None)
        if errors and proofs.holds(errors[0], source):
            kept += [error[0] for error in errors if proofs.holds(error, source)]
        elif re.search(r"#error|No such file", step):
            # If this machine lacks a library, that and not the entry decides the verdict.
            return None
    return "\n".join(kept) or None


class _Proofs:
    def __init__(self, extension: Extension, reserved: frozenset[str]) -> None:
        self._extension, self._reserved = extension, reserved
        self._unit = functools.cache(lambda source: Unit.of(source, extension))
        self._real_text = functools.cache(self._preprocess_real_headers)
        self._real_words = functools.cache(lambda source: words_in(self._real_text(source)))
        self._real_names = functools.cache(lambda source: declared_in(self._real_text(source), _ALL_SCOPES))

    def holds(self, error: re.Match[str], compiled: Path | None) -> bool:
        message = error["message"]
        if not error["file"]:
            # The flags, the device code and the libraries are the same in both builds.
            return not re.search(r"kh_quick|died due to", message)
        file = Path(error["file"])
        if not (source := compiled or next((it for it in self._extension.sources if it == file), None)):
            return False
        unit = self._unit(source)
        if not (line := unit.lines.get((file.resolve(), int(error["nvcc"] or error["gcc"])))):
            return False
        if _NEEDS_NO_NAMES.match(message):
            return True
        code = cpp_text.bare_code(unit.text)
        if _TYPE_FOR_DTYPE.search(message):
            return "AT_DISPATCH_" in "".join(code.split("\n")[line - 1 : line])
        if unknown := _UNKNOWN_NAME.match(message):
            return self._is_undeclared(unknown[1], source, code)
        if library := re.match(rf'namespace "({"|".join(_LIBRARIES)})" has no member "(\w+)"', message):
            return library[2] not in self._real_names(source)[library[1]]
        member = _UNKNOWN_MEMBER.match(message)
        if member and (member[1] or member[2]) not in self._real_words(source):
            return True
        # nvcc's second line, and gcc's numbered ones, only quote the source.
        notes = [line for line in error["rest"].split("\n")[2:] if not re.match(r"\s*\d* \|", line)]
        return not _OUR_TYPES.search("".join([message, *notes])) and is_free_of_torch(
            code, line, self._reserved
        )

    def _is_undeclared(self, name: str, source: Path, code: str) -> bool:
        if re.search(rf"::\s*{name}\b", code):
            return name not in self._real_words(source)
        reaches_further = re.search(rf"\b{name}\s*[(<]|\busing\s+namespace\s+std\b", code)
        scopes = SCOPES if reaches_further else (MACROS, GLOBAL)
        return not any(name in self._real_names(source)[scope] for scope in scopes)

    def _preprocess_real_headers(self, source: Path) -> str:
        """Preprocessing torch's real headers takes a thirtieth of the time of compiling them."""
        command = torch_extensions.compile_commands(self._extension)[self._extension.sources.index(source)]
        # Each run of the entry's own lines starts with a line marker, and ends at the next.
        own = "|".join(
            re.escape(str(path)) for path in {source, *(path for path, _ in self._unit(source).lines)}
        )
        return re.sub(rf'\n# \d+ "(?:{own})".*(?:\n(?!# \d).*)*', "", command.preprocess(source))


def is_free_of_torch(code: str, line: int, reserved: frozenset[str]) -> bool:
    """True if the statements on that line use no name, and no variable, whose type the headers decide."""
    if _ALIAS.search(code):
        return False
    code = _EXACT.sub(lambda call: "0" + "\n" * call[0].count("\n"), code)
    code = re.sub(r"\bauto(?=\s+\w+\s*=\s*0\s*;)", "int", code)
    code = re.sub(r"\bstd::(?=(?:min|max)\([^{])", "", code)
    lines = code.split("\n")
    if not 0 < line <= len(lines):
        return False
    start = len("\n".join(lines[: line - 1]))
    end = start + len(lines[line - 1]) + 1
    # A compiler may notice a missing semicolon only on the next line, which this takes in too.
    before = code[: start + 1]
    first = max(before.rfind(";"), before.rfind("{"), before.rfind("}")) + 1
    closing = re.compile(r"[;{}]|\Z").search(code, len(code[:end].rstrip()) - 1)
    statement = code[first : closing.end() if closing else end]
    words = set(re.findall(r"\w+", statement))
    return not _FROM_HEADERS.search(statement) and not words & (reserved | _suspects(code, start + 1))


def _suspects(code: str, at: int) -> set[str]:
    """The names in scope at that place whose type or expansion may come from the headers."""
    visible, outside, depth, start = [], [], 0, 0
    for brace in re.finditer(r"[{}]|\Z", code):
        if depth == 0:
            outside.append(code[start : brace.start()])
        depth += 1 if brace[0] == "{" else -1
        if depth == 0 or not brace[0]:
            definition = code[start : brace.end()]
            # The variables of other functions are out of scope. Those of a namespace or a class are not.
            if start <= at <= brace.end() or re.search(r"\b(?:namespace|struct|class|extern)\b", outside[-1]):
                visible.append(definition)
            start = brace.end()
    text = "\n".join([*visible, *(re.sub(r"\([^()]*\)", "()", piece) for piece in outside)])
    declared = " ".join([*_DECLARATION.findall(text), *re.findall(r"\bauto\b[^;]*?,\s*(\w+)\s*=", text)])
    suspects = set(re.findall(r"\w+", declared))
    macros = _MACRO.findall(code)
    for _ in macros:
        suspects |= {
            name
            for name, body in macros
            if _FROM_HEADERS.search(body) or suspects & set(re.findall(r"\w+", body))
        }
    return suspects
