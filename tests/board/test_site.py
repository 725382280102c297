"""The static site, as files and in a browser."""

import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from board_support import Contest

from harness.schema.errors import UsageError
from harness.schema.result import Finding

MARKUP = '"><img src=x onerror=alert(1)>'
SOURCE = '\n# </pre><script>alert(1)</script>\nwide = "' + "x" * 300 + '"\n'
# Loads each page in a frame as narrow as a phone, and reports what the browser made of it.
VIEWER = """<body><script>
Promise.all(PAGES.map(page => new Promise(done => {
  const frame = Object.assign(document.createElement("iframe"), {src: page, width: 360});
  frame.onload = () => {
    const inner = frame.contentDocument, root = inner.documentElement, paint = () => {
      return frame.contentWindow.getComputedStyle(inner.body).backgroundColor;
    };
    frame.style.colorScheme = "light";
    const light = paint();
    frame.style.colorScheme = "dark";
    frame.offsetWidth;
    const bars = [...inner.querySelectorAll("rect.lead, rect.bar")].map(bar => bar.getBBox().width);
    done({page, light, dark: paint(), bars, overflow: root.scrollWidth - root.clientWidth});
  };
  document.body.append(frame);
}))).then(seen => { document.body.textContent = JSON.stringify(seen); });
</script>"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links |= {value for key, value in attributes if key in ("href", "src")}

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def contest(tmp_path):
    contest = Contest(tmp_path)
    contest.settings(f"name = '{MARKUP}'")
    contest.add(MARKUP, 10.0, MARKUP, source=SOURCE, findings=(Finding("a-rule", "warning", MARKUP, 2),))
    contest.add("李雷", 20.0, "w" * 64, floor_us=None, baseline_us=None)
    contest.add("wrong", None, message=MARKUP, detail=MARKUP)
    contest.add("old", 5.0, timing_method=0, device=MARKUP)
    contest.run("leaderboard", "--html", tmp_path / "site")
    return contest


def test_pages_link_only_to_each_other_and_keep_text_as_text(contest):
    pages = {path.name: Page(path) for path in (contest.root / "site").iterdir()}
    assert len(pages) == 6
    assert {link for page in pages.values() for link in page.links} == {*pages, "#L2", "data:,"}
    for page in pages.values():
        assert MARKUP in page.text and not page.tags & {"img", "script"}
    assert sum(SOURCE in page.text and f"Line 2: {MARKUP}" in page.text for page in pages.values()) == 1


def test_only_the_sites_own_pages_are_replaced(contest):
    site = contest.root / "site"
    mine = [site / "CNAME", site / "entry-mine-0123456789ab.html"]
    for path in mine:
        path.write_text("mine")
    shutil.rmtree(contest.root / "leaderboard")
    contest.run("leaderboard", "--html", site)
    assert set(site.iterdir()) == {*mine, site / "index.html"}
    (site / "index.html").write_text("mine")
    with pytest.raises(UsageError, match="did not write it"):
        contest.run("leaderboard", "--html", site)
    assert {path.read_text() for path in site.iterdir()} == {"mine"}


def test_in_chromium_on_a_phone_in_light_and_dark(contest):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        if os.environ.get("CI") == "true":
            pytest.fail("CI needs Chromium on PATH, which .ci/run installs")
        pytest.skip("needs Chromium on PATH")
    viewer, pages = (
        contest.root / "viewer.html",
        [path.as_uri() for path in (contest.root / "site").iterdir()],
    )
    viewer.write_text(VIEWER.replace("PAGES", json.dumps(pages)))
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        "--dump-dom",
    ]
    flags += [f"--user-data-dir={contest.root / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.run(
        [chromium, *flags, viewer.as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(\[.*\])", dom)[1]))
    assert len(seen) == 6
    for page in seen:
        assert page["overflow"] == 0, page
        assert (page["light"], page["dark"]) == ("rgb(246, 247, 249)", "rgb(12, 15, 21)"), page
    ((fast, slow),) = [page["bars"] for page in seen if page["bars"]]
    assert fast > 50 and slow == pytest.approx(2 * fast, rel=0.01)
