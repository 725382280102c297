"""Fitting the stand-in headers to one extension, or saying why it must take the plain build.

A name that the stand-in lacks is harmless: the quick build fails, and the plain one follows. The checks here
are for code that would compile against the stand-in, but fail or mean something else with the real headers.
"""

import dataclasses
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.builds.extension import COMPILER_VARIABLES, NO_CMAKE, Extension, scratch_folder
from harness.builds.quick import cpp_text, operators
from harness.builds.quick.cpp_text import INCLUDE, Mentions, Unit
from harness.builds.quick.declared import GLOBAL, MACROS
from harness.builds.quick.kit import GENERATED_HEADERS, HALF_HEADERS, STAND_IN_HEADERS, Kit, Survey
from harness.core.building import TORCH_HEADER

_FIRST_HEADERS = ("torch/types.h", "torch/extension.h", "torch/torch.h")
# Flags that cannot change what torch's headers declare, nor make them fail.
_HARMLESS_FLAG = re.compile(
    r"-O[0-3s]?|-Ofast|-[gGvw]|-W(?:all|extra|no-[\w-]+)|-fPIC|-f(?:fast-math|unroll-loops)|-m(?:arch|tune)=\w+"
    r"|--?(?:use_fast_math|lineinfo|generate-line-info|restrict|extra-device-vectorization|resource-usage)"
    r"|--?(?:expt-relaxed-constexpr|(?:expt-)?extended-lambda|ftz|prec-div|prec-sqrt|fmad)(?:=\w+)?"
    r"|--?(?:arch|gpu-architecture|code|gencode|generate-code|maxrregcount|threads|Xptxas|ptxas-options)(?:=\S+)?"
    r"|arch=\S+|sm_\w+|\d+|-Xcompiler|-[lL]\S+|-U__CUDA_NO_\w+|-D_USE_MATH_DEFINES|-DNDEBUG|" + NO_CMAKE
)
_TORCH_SETTING = re.compile(r"_|(?:TORCH|C10|AT|ATEN|CAFFE2|PYBIND11|Py|USE|FBCODE|KH_QUICK)_")
_OPENS_NAMESPACE = re.compile(
    r"\bnamespace\s+(?:::)?(?:at|torch|c10|caffe2|py|pybind11)\b|\bnamespace\s+std\s*\{|\bkh_quick\b"
)
# The survey mistakes these keywords for declared names, since they appear in declarations.
_KEYWORDS = {
    "class",
    "const",
    "constexpr",
    "enum",
    "static",
    "static_assert",
    "template",
    "union",
    "volatile",
}
_SWITCHES = {"vector": "VECTOR", "string": "STRING", "tuple": "TUPLE", "string_view": "STRING_VIEW"}


class NotCovered(Exception):
    """Its text ends the sentence "It takes the plain build, because ..."."""


@dataclasses.dataclass(frozen=True)
class Fit:
    extension: Extension
    """The same sources and flags, with the stand-in ahead of torch's headers on the include path."""
    reserved: frozenset[str]
    """Globals of the real headers, which the stand-in declares only so that nothing else can."""


def fit(extension: Extension, kit: Kit) -> Fit:
    if extension.is_standalone:
        raise NotCovered("it is a program of its own")
    if variable := next(filter(os.environ.get, COMPILER_VARIABLES), None):
        raise NotCovered(f"{variable} is set")
    macros = _macros_of_flags((*extension.cflags, *extension.cuda_cflags), kit)
    _refuse_macros(macros, kit)
    folder = scratch_folder()
    sources: dict[str, list[str]] = {suffix: [] for suffix in kit.surveys}
    for path in extension.sources:
        if path.suffix not in sources:
            raise NotCovered(f"{path.name} is neither C++ nor CUDA")
        sources[path.suffix].append(Unit.of(path, extension).text)
    reserved: set[str] = set()
    for suffix, texts in sources.items():
        for name, text in _headers(texts, kit.surveys[suffix], kit, extension).items():
            path = folder / suffix[1:] / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
            reserved.update(re.findall(r"namespace (\w+) \{\}", text))
    shared = f"-I{shlex.quote(str(STAND_IN_HEADERS))}"
    fitted = dataclasses.replace(
        extension,
        cflags=(*extension.cflags, shared, f"-I{folder}/cpp"),
        cuda_cflags=(*extension.cuda_cflags, shared, f"-I{folder}/cu"),
        # -Bsymbolic keeps our at::Tensor apart from libtorch's, should that be loaded globally.
        ldflags=(shlex.quote(str(kit.runtime)), "-Wl,-Bsymbolic", *extension.ldflags),
    )
    return Fit(fitted, frozenset(reserved))


def uses_torch_headers(extension: Extension) -> bool:
    texts = (Unit.of(path, extension).text for path in extension.sources)
    return any(TORCH_HEADER.match(name[1:]) for text in texts for name in INCLUDE.findall(text))


def _macros_of_flags(flags: Sequence[str], kit: Kit) -> list[str]:
    macros = []
    for flag in " ".join(flags).split():
        if _HARMLESS_FLAG.fullmatch(flag) or flag in kit.standards:
            continue
        if not (macro := re.fullmatch(r"-D(\w+)(?:=[\w.+-]*)?", flag)):
            raise NotCovered(f"of the flag {flag}")
        macros.append(macro[1])
    return macros


def _refuse_macros(names: Iterable[str], kit: Kit) -> None:
    for name in names:
        if name != "_USE_MATH_DEFINES" and (_TORCH_SETTING.match(name) or name in kit.real_words):
            raise NotCovered(f"its macro {name} would reach into torch's headers")


def _headers(texts: Sequence[str], survey: Survey, kit: Kit, extension: Extension) -> dict[str, str]:
    """The generated headers for the sources of one language, by name."""
    repeats: set[str] = set()
    with_torch = []
    for text in texts:
        if not cpp_text.is_readable(text):
            raise NotCovered("it has a raw string or a split word")
        headers = _torch_headers(cpp_text.without_comments(text), survey, kit, extension)
        repeats |= {header for header in headers if not (STAND_IN_HEADERS / header).exists()}
        with_torch += [text] if headers else []
    code = "\n".join(map(cpp_text.bare_code, with_torch))
    if opened := _OPENS_NAMESPACE.search(code):
        raise NotCovered(f"it says `{opened[0]}`")
    exported = re.findall(r'\.\s*def\s*\(\s*(?:"(\w+)")?', "\n".join(with_torch))
    if len(exported) != len(set(filter(None, exported))):
        raise NotCovered("it may export overloads")
    generated = zip(GENERATED_HEADERS, _generated(code, survey), strict=True)
    return dict.fromkeys(repeats & survey.repeats, "") | {
        f"kh_quick/{name}": text for name, text in generated
    }


def _torch_headers(text: str, survey: Survey, kit: Kit, extension: Extension) -> list[str]:
    headers: list[str] = []
    for include in INCLUDE.finditer(text):
        header = include[1][1:-1]
        folders = {*extension.include_paths, *(str(source.parent) for source in extension.sources)}
        is_local = any(Path(folder, header).exists() for folder in folders)
        if is_local or not re.fullmatch(r'<[\w./+-]+>|"[\w./+-]+"', include[1]) or ".." in header:
            raise NotCovered(f"it includes {include[1]}, whose names are not known")
        if not TORCH_HEADER.match(header):
            continue
        is_covered = (STAND_IN_HEADERS / header).exists() or header in (*survey.repeats, *HALF_HEADERS)
        if not (is_covered if headers else header in _FIRST_HEADERS):
            raise NotCovered(f"it includes {include[1]}")
        if header not in (*headers, *survey.repeats):
            earlier = re.findall(r"^\s*#\s*(?:define|undef)\s+(\w+)", text[: include.start()], re.MULTILINE)
            _refuse_macros(earlier, kit)
        headers.append(header)
    return headers


def _generated(code: str, survey: Survey) -> tuple[str, str, str]:
    named = Mentions.of(code)
    methods = [operators.methods(name) for name in sorted(named.members)]
    declarations = "\n".join(declaration for declaration, _ in methods if declaration)
    functions = [
        operators.functions(name, callable=name in named.in_torch)
        for name in sorted(named.in_torch | named.called)
    ]
    definitions = "\n".join(filter(None, [*functions, *(definition for _, definition in methods)]))

    in_std = named.in_std | Mentions.of(declarations + definitions).in_std
    in_std |= {"vector"} if "vec" in named.members else set()
    in_std |= {"string"} if in_std & {"to_string", "stringstream", "ostringstream"} else set()
    opens_std = bool(re.search(r"\busing\s+namespace\s+std\b", code))
    in_std |= named.unqualified if opens_std else set()
    headers = _optional_headers({MACROS: named.words, GLOBAL: named.unqualified, "std": in_std}, survey)
    dispatches_half = "AT_DISPATCH" in code and re.search(r"Half|BFloat16|Float16|_HALF\b", code)
    if has_half := bool(dispatches_half or named.in_torch & {"Half", "BFloat16"}):
        headers += HALF_HEADERS

    def lacking(names: frozenset[str], scope: str) -> list[str]:
        offered = [survey.stand_in[scope], *(survey.optional[header][scope] for header in headers)]
        return sorted((names & survey.real[scope]).difference(*offered))

    found_by_argument = frozenset(
        name
        for name in named.called.difference(*(survey.stand_in[scope] for scope in (GLOBAL, "at", "c10")))
        if not operators.is_operator(name)
    )
    for name in (
        *lacking(named.words, MACROS),
        *_dropped_by_torch(named, survey),
        *lacking(named.unqualified if opens_std else found_by_argument, "std"),
        *(
            name
            for scope in ("at", "c10", "caffe2", "c10::cuda")
            for name in lacking(found_by_argument, scope)
        ),
        *lacking(frozenset(re.findall(r"\bnamespace\s+(\w+)", code)), GLOBAL),
    ):
        raise NotCovered(f"it uses the name {name}")
    # A local variable may share its name with a global of the real headers, but another global may not.
    # An empty namespace of that name allows and refuses the same.
    reserved = [f"namespace {name} {{}}" for name in lacking(named.unqualified - _KEYWORDS, GLOBAL)]
    switches = [switch for header, switch in _SWITCHES.items() if header in headers] + ["HALF"] * has_half
    includes = [*(f"#include <{it}>" for it in headers), *(f"#define KH_QUICK_WITH_{it}" for it in switches)]
    return "\n".join([*includes, ""]), declarations + "\n", "\n".join([definitions, *reserved, ""])


def _dropped_by_torch(named: Mentions, survey: Survey) -> list[str]:
    """Names that the stand-in has and this version of torch does not. It has deprecated `c10::optional`."""
    ours = named.in_torch & (survey.stand_in["at"] | survey.stand_in["c10"])
    macros = named.words & survey.stand_in[MACROS] - survey.real[MACROS]
    return sorted(macros | ours - survey.real["at"] - survey.real["c10"])


def _optional_headers(wanted: dict[str, frozenset[str]], survey: Survey) -> list[str]:
    chosen = {header for header in wanted["std"] if header in survey.optional}
    for scope, names in wanted.items():
        for name in names - chosen if scope == "std" else names:
            offering = (header for header, adds in survey.optional.items() if name in adds[scope])
            chosen.add(next(offering, ""))
    return [header for header in survey.optional if header in chosen]
