"""Folders and .cu files as entries: what is refused, and how they are stored."""

import os

import pytest
from support import DOUBLE_ENTRY

from harness.contest.store.strays import stray_warnings
from harness.contest.store.workspace import Store
from harness.core import limits
from harness.core.entry import Entry, EntryPoint
from harness.core.errors import UsageError

FILES = {
    "submission.py": "from pkg.k import custom_kernel\n",
    "pkg/__init__.py": "",
    "pkg/k.py": DOUBLE_ENTRY,
}
CUDA = {"submission.cu": 'extern "C" void custom_kernel(const float* x, float* out) {}\n'}


def write_folder(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return folder


def test_a_folder_and_its_mapping_are_one_entry_whatever_lies_about(tmp_path):
    litter = {
        ".git/HEAD": b"\0",
        "pkg/__pycache__/k.pyc": b"\0",
        "pkg/k.py": DOUBLE_ENTRY.replace("\n", "\r\n"),
    }
    entry = Entry.read(write_folder(tmp_path / "v1.2", FILES | litter))
    assert (entry.files, entry.default_name) == (FILES, "v1.2")
    assert Entry.from_files(FILES | litter, entry.path) == entry
    moved = {name.replace("pkg", "other"): text for name, text in FILES.items()}
    assert len({Entry.from_files(it).sha256 for it in (FILES, moved, FILES | {"pkg/k.py": "#"})}) == 3
    assert Entry.from_files({"submission.py": DOUBLE_ENTRY}).sha256 == Entry.from_text(DOUBLE_ENTRY).sha256


def test_a_named_entry_point_travels_with_the_files():
    entry = Entry.from_files(
        {'sr"c/é.py': "def run(x): ..."}, "e", EntryPoint("run", "destination", 'sr"c/é.py')
    )
    assert entry.main_file == 'sr"c/é.py' and Entry.from_files(entry.files, "e") == entry


BAD_FOLDERS = {
    "no entry point": {"kernel.py": DOUBLE_ENTRY, "more/submission.py": DOUBLE_ENTRY},
    "more than the limit of 256 files": FILES | {f"{n}.py": "" for n in range(limits.ENTRY_FILES)},
    "2 MiB in all. The largest is 'b.h'": FILES | {"a.h": "/" * (1 << 20), "b.h": "/" * (1 << 20) + "/"},
    "'k.so' is binary": FILES | {"k.so": b"\x7fELF\0"},
    "'notes.txt' is binary, or not UTF-8": FILES | {"notes.txt": b"\xe9t\xe9"},
    "'PKG/' and 'pkg/' cannot both": FILES | {"PKG/other.py": ""},
    "is not a plain path": FILES | {"a\x1b[2J.py": ""},
    "entry.toml is not TOML": FILES | {"entry.toml": "entry_point = "},
    "Did you mean 'entry_point'": FILES | {"entry.toml": 'entrypoint = "pkg/k.py::run"'},
    "'../k.py', which is not one of the entry's files": FILES
    | {"entry.toml": 'entry_point = "../k.py::run"'},
    "convention must be one of": FILES | {"entry.toml": 'entry_point = "pkg/k.py::run"\nconvention = [1]'},
}


@pytest.mark.parametrize("complaint", BAD_FOLDERS)
def test_a_bad_folder_is_refused_in_one_line_on_disk_and_in_memory(tmp_path, complaint):
    files = BAD_FOLDERS[complaint]
    for make in (lambda: Entry.read(write_folder(tmp_path, files)), lambda: Entry.from_files(files)):
        with pytest.raises(UsageError, match=complaint) as refusal:
            make()
        assert str(refusal.value).isprintable()


@pytest.mark.parametrize(
    "name",
    ["../k.py", "/tmp/k.py", "pkg/../../k.py", "C:k.py", "..\\k.py", "", "a//b", "pkg", "\ud800", "a" * 300],
    ids=ascii,
)
def test_a_name_that_could_not_be_written_inside_the_folder_is_refused(name):
    with pytest.raises(UsageError):
        Entry.from_files(FILES | {name: ""})


@pytest.mark.parametrize(("name", "target"), [("pkg/l.py", "k.py"), ("pkg/up", ".."), ("gone.py", "nowhere")])
def test_a_link_is_refused(tmp_path, name, target):
    (write_folder(tmp_path, FILES) / name).symlink_to(target)
    with pytest.raises(UsageError, match=f"'{name}' is a link"):
        Entry.read(tmp_path)


def test_a_pipe_is_refused_and_never_opened(tmp_path):
    os.mkfifo(write_folder(tmp_path, FILES) / "pipe")
    with pytest.raises(UsageError, match="not an ordinary file"):
        Entry.read(tmp_path)


def test_an_entry_may_change_its_form_and_each_earlier_one_is_kept(tmp_path):
    store, earlier = Store(tmp_path), None
    lone, fewer = {"submission.py": DOUBLE_ENTRY}, {"submission.py": DOUBLE_ENTRY, "NOTES.md": "Fast."}
    for files, stored_as in ((lone, "k.py"), (FILES, "k"), (fewer, "k"), (CUDA, "k.cu"), (lone, "k.py")):
        path, kept = store.replace_source("double", "ada", "k", Entry.from_files(files))
        assert os.listdir(path.parent) == [stored_as] and Entry.read(path).files == files
        assert (kept and Entry.read(kept).files) == earlier
        assert store.replace_source("double", "ada", "k", Entry.from_files(files)) == (path, None)
        earlier = files
    assert list(stray_warnings(tmp_path)) == []


def test_a_folder_never_takes_the_place_of_another_entrys_file(tmp_path):
    store = Store(tmp_path)
    store.replace_source("double", "ada", "k", Entry.from_text(DOUBLE_ENTRY))
    store.replace_source("double", "ada", "k.py", Entry.from_files(FILES))
    assert {it.name: Entry.read(it.path).is_folder for it in store.entries("double")} == {
        "k": False,
        "k.py": True,
    }
    with pytest.raises(UsageError, match="only by case"):
        store.place_for("double", "ada", "K")


def test_two_forms_of_one_name_are_reported(tmp_path):
    write_folder(tmp_path / "submissions/double/ada", {"k.py": DOUBLE_ENTRY, "k.cu": CUDA["submission.cu"]})
    assert [it.path.name for it in Store(tmp_path).entries("double")] == ["k.py"]
    assert [it.rpartition("/")[2] for it in stray_warnings(tmp_path)] == [
        "k.cu is not judged. k.py has the same name."
    ]
