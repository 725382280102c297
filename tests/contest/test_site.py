"""The static site, as files and in a browser."""

import base64
import shutil

import pytest
from board_support import Contest, Html
from browser_support import PHONE, chromium, overflow, watched_page
from support import write_problem

from harness.contest.board.index import read_leaderboard
from harness.contest.site.highlight import listings
from harness.contest.site.pages import site_pages
from harness.contest.site.templating import statement_html
from harness.contest.store.disqualified import Disqualification, write_disqualified
from harness.core.errors import UsageError
from harness.core.result import CaseResult, Timing
from harness.core.verdict import Finding

MARKUP = '"><img src=x onerror=alert(1)>'
SOURCE = '\n# </pre><script>alert(1)</script>\nwide = "' + "x" * 300 + '"\n'


@pytest.fixture
def contest(tmp_path):
    contest = Contest(tmp_path)
    contest.settings('problems = ["double"]')
    return contest


@pytest.fixture
def site(contest):
    """The folder of a site in which every text is markup."""
    contest.settings(f"name = '{MARKUP}'\nproblems = ['double']")
    (contest.root / "problems" / "double" / "README.md").write_text(
        f"# Double\n\n{MARKUP}\n\n|a|\n|-:|\n|1|\n"
    )
    contest.add(MARKUP, 10.0, MARKUP, source=SOURCE, findings=(Finding("a-rule", "warning", MARKUP, 2),))
    contest.add("李雷", 20.0, "w" * 64, floor_us=None, baseline_us=None)
    contest.add("wrong", None, message=MARKUP, detail=MARKUP)
    contest.add("old", 5.0, timing_method=0, device=MARKUP)
    contest.add("cheat", 2.0)
    write_disqualified(contest.root, [Disqualification("cheat", MARKUP)])
    contest.run("leaderboard", "--html", contest.root / "site")
    return contest.root / "site"


def page(contest, start):
    pages = site_pages(read_leaderboard(contest.root))
    (name,) = [name for name in pages if name.startswith(start)]
    return Html(pages[name]())


def test_pages_link_only_to_each_other_and_keep_text_as_text(site):
    pages = {path.name: Html(path.read_text()) for path in site.iterdir()}
    assert len(pages) == 12
    links = {link.partition("#")[0] for it in pages.values() for link in it.links}
    assert {link for link in links if not link.startswith("data:")} == {*pages, ""}
    for it in pages.values():
        assert MARKUP in it.text and not it.tags & {"img", "script"} and "onerror" not in it.attributes
    assert sum(SOURCE in it.text and f"Line 2: {MARKUP}" in it.text for it in pages.values()) == 1


def test_only_the_sites_own_pages_are_replaced(contest, site):
    mine = [site / "CNAME", site / "entry-mine-0123456789ab.html"]
    for path in mine:
        path.write_text("mine")
    shutil.rmtree(contest.root / "leaderboard")
    contest.run("leaderboard", "--html", site)
    assert set(site.iterdir()) == {*mine, site / "index.html", *site.glob("problem-double-*")}
    (site / "index.html").write_text("mine")
    with pytest.raises(UsageError, match="did not write it"):
        contest.run("leaderboard", "--html", site)
    assert (site / "index.html").read_text() == "mine"


def test_a_problem_with_no_entries_has_its_page(contest):
    contest.settings('problems = ["causal_conv1d"]')
    front = page(contest, "index")
    assert front.words.count("No entries yet") == 2 and "paged_kv_sum" not in front.words
    words = page(contest, "problem-causal").words
    for part in ("Mamba block", "B=1 D=2560 S=4096 W=4", "Banned convolution", "kh submit causal_conv1d"):
        assert part in words


@pytest.mark.parametrize(
    ("times", "served", "shown"),
    [
        ("", False, {"N=4096", "ada", "latecomer", "SECRET"}),
        ("", True, {"N=4096", "ada", "latecomer"}),
        ("deadline = 2999-01-01T00:00:00Z", False, {"N=4096", "ada", "latecomer"}),
        (
            "deadline = 2023-01-01T00:00:00Z\nunfreeze = 2999-01-01T00:00:00Z",
            False,
            {"N=4096", "ada", "latecomer"},
        ),
        ("freeze = 2021-01-01T00:00:00Z", False, {"N=4096", "ada"}),
        ("start = 2999-01-01T00:00:00Z", True, set()),
        ("deadline = 2023-01-01T00:00:00Z", True, {"N=4096", "ada", "latecomer", "SECRET"}),
    ],
)
def test_a_hosted_contests_site_shows_no_more_than_its_server(contest, times, served, shown):
    contest.settings(f'problems = ["double"]\n{times}')
    record = contest.add("ada", 10.0, source="# SECRET\n")
    contest.add("ada", None, "wrong", message="SECRET")
    contest.add("latecomer", 5.0, submitted_at="2022-01-01T00:00:00Z")
    if served:
        record.rename(record.with_name("ada.k.job1.json"))
    pages = [Html(render()) for render in site_pages(read_leaderboard(contest.root)).values()]
    text = " ".join(it.text for it in pages)
    assert {word for word in ("N=4096", "ada", "latecomer", "SECRET") if word in text} == shown
    assert any("download" in it.attributes for it in pages) == ("SECRET" in shown)


def test_one_problems_site_leaves_out_the_others(contest):
    write_problem(contest.root / "problems" / "other")
    assert len(site_pages(read_leaderboard(contest.root, "other"))) == 2


def test_joint_leaders_are_all_on_the_front_page(contest):
    for author, score_us in (("ada", 10.0), ("bo", 10.01), ("cy", 10.02), ("di", 10.03), ("ed", 20.0)):
        contest.add(author, score_us)
    front = page(contest, "index")
    assert front.between('<p class="leaders">', "</p>").words == "Joint leaders ada, bo, cy, di"
    assert "Joint first ada, bo, cy, di 10 points" in front.words


def test_the_main_gpu_comes_before_one_with_a_single_entry(contest):
    contest.add("ada", 10.0, device="NVIDIA A10")
    for author in ("ada", "bo"):
        contest.add(author, 10.0, device="NVIDIA H100")
    for start in ("index", "problem"):
        words = page(contest, start).words
        assert words.index("NVIDIA H100") < words.index("NVIDIA A10")
    assert [it["device"] for it in contest.json("leaderboard")["standings"]] == ["NVIDIA H100", "NVIDIA A10"]


@pytest.mark.parametrize("fate", ["removed", "edited", "disqualified", "failed"])
def test_an_entry_that_no_longer_counts_leaves_the_history_chart(contest, fate):
    contest.add("ada", 20.0)
    contest.add("gone", 5.0)
    assert "gone" in page(contest, "problem").between('history">', "</section>").words
    stored = contest.store.source_path("double", "gone", "k")
    {
        "removed": stored.unlink,
        "edited": lambda: stored.write_text("# edited\n"),
        "disqualified": lambda: write_disqualified(contest.root, [Disqualification("gone", "Copied.")]),
        "failed": lambda: contest.add("gone", None),
    }[fate]()
    chart = page(contest, "problem").between('history">', "</section>").words
    assert "ada" in chart and "gone" not in chart
    assert "gone" not in page(contest, "index").between("Latest best", "</ol>").words


def test_the_share_of_the_floor_says_which_way_is_faster(contest):
    contest.add("ada", 10.0)
    for words in (page(contest, "problem").words, page(contest, "entry").words):
        assert "Efficiency 50%" in words and "Higher is faster" in words and "of floor" not in words.lower()
    table = contest.run("leaderboard", "--markdown").stdout
    assert "efficiency" in table and "of floor" not in table


def test_an_entry_is_outdone_only_by_a_faster_one(contest):
    contest.add("ada", 10.0, "first", source="same\n")
    contest.add("ada", 10.0, "again", source="same\n")
    contest.add("ada", contest.rows()[0].score_us, "equal")
    contest.add("ada", 30.0, "slow")
    assert {row.name: row.reason for row in contest.rows()} == {
        "again": "",
        "first": "its author's entry 'again' has the same source",
        "equal": "its author's entry 'again' has the same score",
        "slow": "its author has a faster entry",
    }
    assert "faster entry" not in page(contest, "entry-ada-first").words


def test_an_entrys_page_sets_its_shapes_beside_the_leaders(contest):
    contest.add("ada", 10.0)
    contest.add("bo", 15.0)
    words = page(contest, "entry-bo").words
    assert (
        "beside the leader, ada" in words and "N=1 7.50 5.00 +50.0%" in words and "N=2 30.00 20.00" in words
    )
    assert (
        "next on the board, bo" in (words := page(contest, "entry-ada").words) and "5.00 7.50 -33.3%" in words
    )


def test_an_entrys_page_gives_the_weights_and_a_problems_page_the_deadline(contest):
    contest.settings('problems = ["double"]\ndeadline = 2030-06-30T23:59:59Z')
    timing = Timing((8.0,), 8.0, (8.0, 8.0))
    contest.add("ada", 8.0, cases=(CaseResult("benchmark", "N=1", {}, True, 3, timing, weight=2.5),))
    assert "N=1 2.5 8.00" in page(contest, "entry").words
    assert "Deadline 2030-06-3023:59 UTC" in page(contest, "problem").words


def test_an_authors_page_has_every_entry_and_names_link_to_it(contest):
    contest.settings('problems = ["double"]\n[weights]\ndouble = 1.5')
    contest.add("ada", 10.0, "quick")
    contest.add("ada", 15.0, "slow")
    author = page(contest, "author")
    assert "Problem Rank Weight Points double 1 1.5x 15 Total 15" in author.words
    assert "Points 15" in author.words and len([it for it in author.links if it.startswith("entry")]) == 2
    for start in ("index", "problem", "entry-ada-quick"):
        assert any(link.startswith("author-ada") for link in page(contest, start).links)
    assert "times the problem's weight" in page(contest, "index").words


def test_a_disqualification_shows_its_reason(contest):
    contest.add("ada", 10.0)
    write_disqualified(contest.root, [Disqualification("ada", "It read the clock.")])
    for start in ("problem", "author", "entry"):
        assert "It read the clock" in page(contest, start).words
    assert "ada/k is disqualified: It read the clock." in contest.run("leaderboard").stdout


def test_each_file_of_an_entry_is_shown_and_can_be_downloaded(contest):
    files = {"submission.py": "import helper # é\n", "kernel.cu": "__global__ void k() {}\n"}
    contest.add("ada", 10.0, source=files)
    assert contest.places() == [("ada", 1)]
    entry = page(contest, "entry")
    downloads = [link.partition(",")[2] for link in entry.links if link.startswith("data:application")]
    assert {base64.b64decode(it).decode() for it in downloads} == set(files.values())
    assert all(name in entry.text and text in entry.text for name, text in files.items())
    assert '<span class="kt">void</span>' in entry.markup


@pytest.mark.parametrize("opening", ['src = r"""', "f(\n" + "'" * 3])
def test_cuda_inside_a_string_is_coloured_and_the_text_is_kept(opening):
    kernel = "__global__ void k() { return; } // <b>"
    source = f'# """\n{opening}\n{kernel}\n{opening[-3:]}\nimport x\ns = """void"""\n'
    lines = listings({"a.py": source}, "a.py")["a.py"].lines
    assert Html("\n".join(lines)).text + "\n" == source
    assert '<span class="kt">void</span>' in lines[-4] and '<span class="kn">import</span>' in lines[-2]
    assert "kt" not in lines[-1]


def test_a_huge_entry_is_shown_plain_and_cut_short():
    files = {
        "b.py": "if x < 1: pass\n" * 3000,
        "main.py": "if x < 1: pass\n" * 3000,
        "c.py": "\n" * 1_000_000,
    }
    main, plain, cut = listings(files, "main.py").values()
    assert "<span" in main.lines[0] and plain.lines[0] == "if x &lt; 1: pass"
    assert (len(cut.lines), cut.lines_cut) == (4000, 996_000)


@pytest.mark.parametrize(
    "markdown",
    [
        "<script>alert(1)</script>",
        "a <img src=x onerror=alert(1)> b",
        "[a](javascript:alert(1))",
        "[a](JaVa&#115;cript:alert(1))",
        "<javascript:alert(1)>",
        "[a](data:image/png;base64,AAAA)",
        "![a](x.png)",
        "[a][b]\n\n[b]: //elsewhere.example",
        '```"><img>\nx\n```',
    ],
)
def test_a_statement_holds_no_markup_and_loads_nothing(markdown):
    shown = Html(statement_html(markdown))
    assert shown.tags <= {"p", "pre", "code"} and shown.attributes <= {"class"} and shown.words


def test_a_statement_keeps_its_markdown():
    shown = Html(statement_html("# Title\n## Part\n*a* [b](https://example.org)\n\n|c|\n|-:|\n|1|"))
    assert {"h3", "em", "table"} <= shown.tags and shown.links == {"https://example.org"}
    assert "Title" not in shown.text and "style" not in shown.attributes


def test_in_chromium_on_a_phone_in_light_and_dark(site):
    with chromium() as browser:
        tab, troubles = watched_page(browser, viewport=PHONE)
        for path in site.iterdir():
            tab.goto(path.as_uri())
            assert overflow(tab) == 0, path
            assert tab.evaluate("[...document.querySelectorAll('th, td')].every(it => it.offsetWidth)"), path
        tab.goto(next(site.glob("problem-*")).as_uri())
        for scheme, colour in (("light", "rgb(244, 246, 250)"), ("dark", "rgb(10, 13, 22)")):
            tab.emulate_media(color_scheme=scheme)
            assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == colour
        fast, slow = tab.locator("rect.lead, rect.follower").evaluate_all(
            "all => all.map(it => it.getBBox().width)"
        )
        assert fast > 50 and slow == pytest.approx(2 * fast, rel=0.01)
        # The last column can be brought into view, and the author's name stays there.
        tab.get_by_role("region").first.evaluate("it => it.scrollLeft = it.scrollWidth")
        for cell in ("th:last-child", "td.who"):
            box = tab.locator(cell).first.bounding_box()
            assert 0 <= box["x"] < box["x"] + box["width"] <= PHONE["width"]
        assert troubles == []
