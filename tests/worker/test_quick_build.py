"""The quick build. Only a test marked `gpu` builds with torch's real headers, which takes minutes."""

import copy
import re
import secrets
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import quick_build_entries
import warm_servers
from support import DOUBLE_ENTRY, write_problem
from torch.utils import cpp_extension

from harness.builds import building, torch_extensions
from harness.builds.build_errors import CompilerFailed
from harness.builds.extension import NO_CMAKE, Extension
from harness.builds.quick import blame, cpp_text, kit, stand_in
from harness.core.entry import Entry
from harness.core.options import Options
from harness.core.tasks import Evaluate
from harness.formats.catalog import describe
from harness.host.cache import cache_root, shared_cache
from harness.host.devices import Device, resolve_device
from harness.host.toolkit import find_cuda_home
from harness.judge.prebuild import prebuild
from harness.lint.cpp_sources import inline_builds
from harness.lint.program import Program

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
needs_nvcc = pytest.mark.skipif(not find_cuda_home(), reason="needs nvcc")
BUILDING = "Building the extension"
INCLUDE = "#include <torch/extension.h>\n"
SCALED = '''\
from torch.utils.cpp_extension import load_inline
SOURCE = """
// A comment.
torch::Tensor scaled(torch::Tensor x) { return x * 2; }
"""
module = load_inline("scaled", SOURCE, functions=["scaled"])
def custom_kernel(data):
    return module.scaled(data[0])
'''


@pytest.fixture(scope="module")
def double(tmp_path_factory):
    return write_problem(tmp_path_factory.mktemp("problems") / "double")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpp_extension, "CUDA_HOME", find_cuda_home() and str(find_cuda_home()))
        patch.chdir(tmp_path_factory.mktemp("builds"))
        yield kit.kit_in([shared_cache()])


@pytest.fixture
def extension(prepared, tmp_path):
    def write(text, name="main.cpp", flags=()):
        (tmp_path / name).write_text(text)
        return Extension("m", (tmp_path / name,), flags, ("-arch=sm_80",), with_cuda=name.endswith(".cu"))

    return write


@pytest.fixture(scope="module")
def build_ahead(prepared, double):
    server = warm_servers.borrow(Device().settings(), warm_servers.on_offer())

    def run(source, architecture=""):
        prebuild(server, Evaluate(describe(double), Entry.from_text(source), Options()), (), architecture)
        return source

    return run


def build_quickly(extension):
    return building.build_quickly(
        building.Recipe.of(extension, plain_build=False, link=False), [shared_cache()]
    )


def test_cpp_behaves_as_with_the_real_headers(judge, double, prepared):
    result = judge(quick_build_entries.ON_CPU, double, static_checks=False)
    assert result.accepted, (result.message, result.detail)
    assert BUILDING in result.log and "plain build" not in result.log


@pytest.mark.parametrize(
    ("text", "flags", "reason"),
    [
        (INCLUDE, ("-std=c++14",), "the flag -std=c..14"),
        (INCLUDE, ("-include", "mine.h"), "the flag -include"),
        (INCLUDE, ("-Dsize=3",), "its macro size"),
        (INCLUDE, ("-DC10_NODEPRECATED",), "its macro C10_NODEPRECATED"),
        (f"#include <torch/types.h>\n#define N 4\n{INCLUDE}", (), "its macro N"),
        (f"{INCLUDE}#include <torch/script.h>", (), "includes <torch/script.h>"),
        ("#include <c10/cuda/CUDAStream.h>", (), "includes <c10/cuda/CUDAStream.h>"),
        (f"{INCLUDE}using namespace at;", (), "namespace at"),
        (f"{INCLUDE}int TORCH_WARN;", (), "the name TORCH_WARN"),
        (f"{INCLUDE}using namespace std; struct thread {{}}; thread t;", (), "the name thread"),
        (f"{INCLUDE}void print(at::Tensor); void f(at::Tensor x) {{ print(x); }}", (), "the name print"),
        (f'{INCLUDE}auto text = R"(//)";', (), "raw string"),
        (f"{INCLUDE}kh_quick::Object o;", (), "kh_quick"),
        (f"{INCLUDE}PYBIND11_MODULE(m, m) {{ m.def(NAME, f); m.def(NAME, g); }}", (), "may export overloads"),
    ],
)
def test_what_could_differ_is_left_to_the_plain_build(extension, prepared, text, flags, reason):
    with pytest.raises(stand_in.NotCovered, match=reason):
        stand_in.fit(extension(text, flags=flags), prepared)


def test_a_name_that_this_torch_has_dropped_is_left_to_the_plain_build(extension, prepared):
    later = copy.deepcopy(prepared)
    later.surveys[".cpp"].real["c10"].remove("optional")
    with pytest.raises(stand_in.NotCovered, match="the name optional"):
        stand_in.fit(extension(f"{INCLUDE}c10::optional<int> n;"), later)


@pytest.mark.parametrize(
    "text",
    [
        # The real headers refuse these two.
        "int py;",
        "at::Tensor relu(at::Tensor); void f(at::Tensor x) { relu(x); }",
        # They accept these two.
        "bool f(at::Tensor x) { return x.requires_grad(); }",
        "void f(at::Tensor x) { auto y = x; if (y == x, true) {} }",
    ],
)
def test_a_failure_that_the_stand_in_may_have_caused_decides_nothing(extension, text):
    with pytest.raises(stand_in.NotCovered, match="the quick one stopped at"):
        build_quickly(extension(INCLUDE + text))


REFUSED_BY_TORCH = [
    "namespace c = torch::cuda; c::CUDAStream* stream;",
    "void f() noexcept {} auto wrapped = torch::wrap_pybind_function(f);",
    'void g(std::tuple<int>&) {} PYBIND11_MODULE(m, m) { m.def("g", &g); }',
    "at::Tensor ambiguous({});",
    "void assign(c10::OptionalIntArrayRef sizes) { sizes = int64_t(1); }",
    "void show(std::array<int64_t, 1> sizes) { TORCH_CHECK(true, sizes); }",
    'void hide(int the_type) { AT_DISPATCH_FLOATING_TYPES(at::kFloat, "hide", [&] { ++the_type; }); }',
]
# torch builds these, but the first then fails to load and the second takes text.
MEAN_SOMETHING_ELSE = [
    "void wide(at::Tensor x) { x.item<uint32_t>(); }",
    "void h(wchar_t) {} auto text = torch::wrap_pybind_function(h);",
]


@needs_nvcc
def test_the_stand_in_refuses_what_torch_refuses(extension, prepared):
    lines = [*REFUSED_BY_TORCH, *MEAN_SOMETHING_ELSE]
    # Unlike nvcc, gcc goes on to instantiate templates after an error, so one build shows them all.
    written = extension(f"{INCLUDE}#include <c10/cuda/CUDAStream.h>\n" + "\n".join(lines), flags=(NO_CMAKE,))
    with pytest.raises(CompilerFailed) as failed:
        torch_extensions.build_objects(stand_in.fit(replace(written, with_cuda=True), prepared).extension)
    blamed = re.findall(r"main\.cpp:(\d+):\d+: +(?:error|required from here)", str(failed.value))
    assert set(map(int, blamed)) == set(range(3, 3 + len(lines)))


def test_the_entrys_own_headers_are_examined_with_its_source(extension, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def built(header, source=""):
        (tmp_path / "mine.h").write_text(f"#pragma once\n{INCLUDE}{header}")
        return build_quickly(extension(f'#include "mine.h"\n{source}'))

    assert "mine.h:3" in built("int f() { int n = 0; n(); return n; }").log
    with pytest.raises(stand_in.NotCovered, match="namespace at"):
        built("using namespace at;")
    # The real headers accept this, and only the header shows that it has to do with torch.
    with pytest.raises(stand_in.NotCovered, match="the quick one stopped at"):
        built("extern at::Tensor x;", "void f() { if (x == x, true) {} }")


@needs_nvcc
def test_dispatching_on_the_deprecated_type_is_the_entrys_error(extension):
    text = """void f(at::Tensor x) {
        TORCH_CHECK(x.type().is_cuda());
        AT_DISPATCH_FLOATING_TYPES(x.type(), "f", [&] {});
    }"""
    built = build_quickly(extension(INCLUDE + text, "cuda.cu"))
    assert built.product is None and "cuda.cu(4): error: no suitable conversion" in built.log
    assert "cuda.cu(3)" not in built.log
    # Earlier releases of torch had an overload for it.
    headers = Path(cpp_extension.include_paths()[0]).glob("**/Dispatch.h")
    assert {"DeprecatedTypeProperties" in it.read_text() for it in headers} == {False}


@needs_nvcc
def test_an_error_in_a_kernel_is_the_entrys_and_the_stand_ins_gaps_are_not_shown(extension):
    text = (
        "__global__ void k(const float* x) { x[0] = 1; }\nbool f(at::Tensor x) { return x.requires_grad(); }"
    )
    built = build_quickly(extension(INCLUDE + text, "cuda.cu"))
    assert built.product is None and "cuda.cu(2): error: expression must be a modifiable" in built.log
    assert "requires_grad" not in built.log


@pytest.mark.parametrize(
    ("body", "is_free"),
    [
        ("k<<<1, 1>>>(x.data_ptr<float>(),\n x.size(0));", True),
        ("auto n = x.size(0);\n int m = std::min(n, 1);", True),
        ("int n = 0;\n for (int i : x) {}", False),
        ("auto s = x.sizes();\n for (int i : s) {}", False),
        ("at::Tensor a, b;\n if (b) {}", False),
        ("int n = 0;\n n = kept;", False),
        ("int n = 0;\n CHECKED(n);", False),
        ("int n = 0;\n n = py;", False),
    ],
)
def test_which_statements_are_free_of_torch(body, is_free):
    code = f"#define CHECKED(v) TORCH_CHECK(v)\nat::Tensor kept;\nvoid f(const at::Tensor& x) {{\n{body}\n}}"
    assert blame.is_free_of_torch(code, 5, frozenset({"py"})) is is_free


def test_dropping_comments_keeps_strings_macros_and_line_numbers():
    source = "f(\"//\", '\"'); // \"\n#define A 1 /* one\ntwo */ + 1'000 // it's\nint b;"
    assert cpp_text.without_comments(source) == "f(\"//\", '\"');\n#define A 1   \\\n + 1'000\nint b;"


def test_calls_are_read_with_the_architecture_that_the_entry_sets():
    source = f"import os\nos.environ['TORCH_CUDA_ARCH_LIST'] = '8.0'\n{SCALED}load_inline('other', input())"
    found = inline_builds(Program(Entry.from_text(source), ["custom_kernel"]))
    assert [call["name"] for call in found.calls] == ["scaled"] and found.architectures == "8.0"


def test_a_changed_comment_or_line_of_python_rebuilds_nothing(judge, double, build_ahead):
    def shared_builds():
        return {path: path.stat().st_mtime_ns for path in cache_root().glob("entries/x*/built.json")}

    before = shared_builds()
    build_ahead(SCALED)
    built = shared_builds()
    result = judge(
        build_ahead(SCALED.replace("A comment", "Another") + "unused = 1\n"), double, static_checks=False
    )
    assert result.accepted and BUILDING not in result.log, (result.message, result.log)
    assert len(built) == len(before) + 1 and shared_builds() == built

    # Builds are shared, but one entrant's is not for another to read.
    result = judge(f"open({str(next(iter(built)))!r})\n{DOUBLE_ENTRY}", double, static_checks=False)
    assert "built.json" in result.message or result.environment.protections_off


def test_an_error_found_ahead_is_raised_at_the_call_and_names_the_entrys_line(judge, double, build_ahead):
    source = SCALED.replace("x * 2", f"x * missing_{secrets.token_hex(4)}")
    result = judge(build_ahead(source), double, static_checks=False)
    assert (result.verdict, result.build) == ("compile_error", "quick") and BUILDING not in result.log
    assert "submission.py, line 4: error:" in result.message and "not declared" in result.message
    assert "line 6, in <module>" in result.detail


@pytest.mark.gpu
def test_cuda_takes_the_quick_build(judge, double, build_ahead):
    source = quick_build_entries.ON_GPU
    build_ahead(source, ".".join(map(str, resolve_device("cuda").capability)))
    result = judge(source, double, "cuda", "benchmark")
    assert result.accepted and result.build == "quick", (result.message, result.detail, result.log)
    assert BUILDING not in result.log and result.kernel_us > 0
    result = judge(source + quick_build_entries.GPU_CHECKS, double, "cuda")
    assert result.accepted, (result.message, result.detail)


@pytest.mark.gpu
def test_the_real_headers_behave_as_the_quick_build_is_held_to(judge, double):
    result = judge(quick_build_entries.ON_CPU, double, static_checks=False, plain_build=True, timeout_s=400)
    assert result.accepted and result.build == "plain", (result.message, result.detail)
