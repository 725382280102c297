"""Names that look like others, and files that look like entries."""

import pytest
from board_support import Contest

from harness.contest.board.index import read_leaderboard
from harness.contest.ci.plan import make_plan
from harness.contest.rejudge import candidates
from harness.contest.store.contest import read_contest
from harness.contest.store.names import checked_name, path_part, shown_name
from harness.core.errors import UsageError

INVISIBLE = [f"ad{character}a" for character in "\u200b\u200d\u2060\xad\ufe0f\u3164\u034f\u2800\U000e0041"]
TWINS = [
    ("fiona", "\ufb01ona"),
    ("ada", "\U0001d5bada"),
    ("a b", "a\xa0b"),
    ("a b", "a  b"),
    ("علی", "عل\u200dی"),
]


@pytest.fixture
def contest(tmp_path):
    return Contest(tmp_path)


def put(contest, path):
    path = contest.root / "submissions" / path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("answer = 42\n")


def refused_by_the_gate(contest):
    return {check.path.removeprefix("submissions/") for check in make_plan(contest.root, None).settled}


def passed_over(contest):
    found = set()
    for candidate in candidates(read_contest(contest.root), read_leaderboard(contest.root), None):
        try:
            candidate.read(contest.root)
        except UsageError:
            found.add((candidate.entry.author, candidate.entry.name))
    return found


@pytest.mark.parametrize("name", [*INVISIBLE, "ada\ufeff", "李\u200d雷", "\u3164"], ids=ascii)
def test_an_invisible_character_is_refused_and_named(name):
    with pytest.raises(UsageError, match=r"invisible character, U\+"):
        checked_name(name, "author")


@pytest.mark.parametrize(
    "name",
    ["علی\u200cپور", "👩\u200d💻", "❤\ufe0f\u200d🔥", "葛\U000e0100城", "山田\u3000太郎", "น้ำ"],
    ids=ascii,
)
def test_what_a_script_is_spelt_with_is_kept(name):
    assert checked_name(name, "author") == shown_name(name) == name


@pytest.mark.parametrize(("first", "second"), TWINS, ids=ascii)
def test_a_look_alike_is_refused_by_every_way_in(contest, first, second):
    contest.add(first, 10.0, first)
    for place in (("causal_conv1d", second, "k"), ("double", first, second)):
        with pytest.raises(UsageError, match="looks like the stored"):
            contest.store.place_for(*place)
    put(contest, f"causal_conv1d/{path_part(second)}/k.py")
    put(contest, entry := f"double/{path_part(first)}/{path_part(second)}.py")
    assert refused_by_the_gate(contest) >= {f"causal_conv1d/{path_part(second)}", entry}
    assert passed_over(contest) == {(second, "k"), (first, second)}


@pytest.mark.parametrize("twin", ["jos\u200bé", "jose\u0301", "josé "], ids=ascii)
def test_a_stored_twin_opens_but_passes_for_nobody(contest, twin):
    contest.add(twin, 10.0)
    put(contest, "double/josé/k.py")
    contest.add("josé", 20.0)
    assert contest.places() == [(twin, 1), ("josé", 2)]
    shown = contest.run("leaderboard")
    assert shown.stdout.count(ascii(twin)) == 2 and twin not in shown.stdout.replace("josé  ", "")
    assert "looks like" in read_leaderboard(contest.root).warnings[0]
    contest.run("leaderboard", "--html", contest.root / "site")
    assert not any(twin + "<" in page.read_text() for page in (contest.root / "site").iterdir())
    assert passed_over(contest) == {(twin, "k")}
    assert refused_by_the_gate(contest) == {f"double/{path_part(twin)}"}


def test_a_file_that_is_nearly_an_entry_is_reported(contest):
    contest.add("ada", 10.0)
    names = ["Fast.PY", "a.py.txt", "b.py ", "c.py\u200b", "d.pyw", "e.cpp", "f.ipynb", "fast", "deeper/k.py"]
    strays = {*(f"double/ada/{name}" for name in names), "double/k.py", "k.Py"}
    harmless = [
        "NOTES.md",
        "k.py.md",
        "LICENSE",
        ".gitkeep",
        "plot.png",
        "k.py~",
        "__pycache__/k.cpython-311.pyc",
    ]
    for path in (*strays, *(f"double/ada/{name}" for name in harmless)):
        put(contest, path)
    assert refused_by_the_gate(contest) == strays - {"double/ada/deeper/k.py"} | {"double/ada/deeper"}
    warned = {it.partition(" is not judged")[0] for it in read_leaderboard(contest.root).warnings}
    assert warned == {f"{contest.root}/submissions/{path}" for path in strays}
    assert len(read_leaderboard(contest.root, "double").warnings) == len(strays) - 1
