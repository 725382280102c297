"""Hardware counters through a real server: in the API, in `kh`, in popcorn-cli's stream and in a browser."""

import base64
import io
import json
import zipfile
from pathlib import Path

import pytest
from browser_support import PHONE, chromium, overflow, watched_page
from made_up_counters import NO_PERMISSION, REPORT
from service_support import contest_root, running_service, set_rules
from support import DOUBLE_ENTRY, REPO

import harness
from harness.contest.site.charts import roofline
from harness.core.result import CaseResult, Profile, Timing

FOLDERS = [str(REPO), str(Path(__file__).parent)]
PRELUDE = f"import sys; sys.path[:0] = {FOLDERS}; import made_up_counters; made_up_counters.install()"
COUNTERS = {"kind": "evaluate", "options": {"counters": True}}
NOT_PYTHON = "("


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_service(contest_root(tmp_path_factory.mktemp("counters")), prelude=PRELUDE) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture
def token(server, tmp_path):
    set_rules(server.root)
    return server.token(tmp_path.name)


def test_the_report_reaches_the_client_but_no_status_and_only_the_newest_are_kept(server, token):
    set_rules(server.root, "[service]\nkeep_counter_reports = 1")
    with harness.Evaluator(server=server.url, token=token) as evaluator:
        result = evaluator.evaluate("double", source=DOUBLE_ENTRY, counters=True)
    assert result.counters.report == REPORT
    first = f"/api/v1/jobs/{server.call('GET', '/api/v1/jobs', token).json['jobs'][0]['id']}"
    assert server.call("GET", first, token).json["result"]["counters"]["report"] == ""
    readers = (None, server.token("rival"), token, server.token("boss", organiser=True))
    assert [server.call("GET", f"{first}/ncu-rep", it).status for it in readers] == [401, 404, 200, 200]

    second = f"/api/v1/jobs/{server.judged(token, **COUNTERS)['id']}"
    assert [server.call("GET", f"{it}/ncu-rep", token).status for it in (first, second)] == [404, 200]
    page = server.call("GET", first.removeprefix("/api/v1"), token).text
    assert "Occupancy" in page and "ncu-rep" not in page


def test_counters_and_the_sanitizer_share_a_limit_of_their_own_and_are_no_quick_checks(server, token):
    def send(kind="evaluate", **options):
        return server.send(token, NOT_PYTHON, kind, options=options)

    set_rules(server.root, "[service]\ncounters_per_hour = 2\nruns_per_hour = 1")
    ids = [it.json["id"] for it in (send(counters=True), send(mode="test", sanitize=True), send(mode="test"))]
    for refused in (send(counters=True), send(sanitize=True), send("submit", sanitize=True)):
        assert refused.status == 429 and "2 counters or sanitizer runs an hour" in refused.text
    assert (send("submit").status, send("submit", counters=True).status) == (202, 400)
    with server.database() as database:
        is_check = dict(database.execute("select id, is_check from service_job"))
    assert [is_check[it] for it in ids] == [False, False, True]


def test_popcorn_gets_the_report_in_a_zip_or_else_a_plain_profile(server, token):
    def profile(source):
        body = f'--b\r\nContent-Disposition: form-data; name="file"; filename="a.py"\r\n\r\n{source}\r\n--b--'
        headers = {"Content-Type": "multipart/form-data; boundary=b"}
        stream = server.call("POST", "/double/H100/profile", token, body.encode(), headers).text
        said, _, last = stream.partition("event: result\ndata: ")
        (result,) = json.loads(last)["results"]
        assert "N=4096" in result["runs"]["profile"]["run"]["stdout"] and "\\u001b" not in last
        return said, result["runs"]["profile"]["profile"].get("trace")

    set_rules(server.root, "[service]\ncounters_per_hour = 2")
    saved = base64.b64decode(profile(DOUBLE_ENTRY)[1])
    assert zipfile.ZipFile(io.BytesIO(saved)).read("profile.ncu-rep") == REPORT
    for source, why in ((NO_PERMISSION + DOUBLE_ENTRY, "Not permitted."), (DOUBLE_ENTRY, "The limit is 2")):
        said, trace = profile(source)
        assert f"no hardware counters. {why}" in said and trace is None


def test_the_page_shows_counters_as_text_and_marks_their_lines(server, token):
    with chromium() as browser:
        headers = {"Authorization": f"Bearer {token}"}
        page, troubles = watched_page(
            browser, base_url=server.url, viewport=PHONE, extra_http_headers=headers
        )
        page.goto("/problems/double")
        page.wait_for_selector(".ace_line")
        page.evaluate("text => ace.edit('editor').setValue(text)", DOUBLE_ENTRY)
        page.click("#counters")
        page.wait_for_selector(".marked-warning")
        marks = page.evaluate("ace.edit('editor').session.getAnnotations().map(it => [it.row + 1, it.type])")
        assert marks == [[2, "warning"], [2, "info"]]
        page.hover(".ace_gutter-cell.ace_warning", position={"x": 8, "y": 8})
        assert "64% of its kernel's samples on N=4096: <img" in page.inner_text(".ace_tooltip:visible")
        text = page.inner_text("#panel")
        assert "Line 2: Read neighbouring elements.<img" in text and "\x1b" not in text
        assert page.locator(".counters table").count() == 2 and page.locator("#panel circle").count() == 1
        assert page.locator("#panel img, .ace_tooltip img").count() == overflow(page) == 0
        link = page.get_by_text("Download for Nsight Compute").get_attribute("href")
        assert page.request.get(link).body() == REPORT

        page.evaluate("text => ace.edit('editor').setValue(text)", DOUBLE_ENTRY.replace("+", "-"))
        page.click("#run")
        assert "Map:" in page.inner_text("#panel:has(.verdict.error) pre")
        assert troubles == []


def test_a_shape_that_runs_at_a_peak_lies_on_the_roof():
    def case(time_us, bytes_moved, flops):
        work = {"bytes_moved": bytes_moved, "flops": flops, "profile": Profile((), 1000.0, 100.0)}
        return CaseResult("benchmark", "", {}, True, 1, Timing((), time_us, (0, 0), **work))

    chart = roofline([case(1.0, 10**6, 10**6), case(10.0, 10**6, 10**9), case(1.0, 10**6, None)])
    assert [it[1:] for it in chart.points] == [(1, 1), (1000, 100)]
    assert chart.roofs == [[(0.1, 0.1), (100, 100), (2000, 100)]]
    assert [chart.across.share(it) for it in (0.1, 200**0.5, 2000)] == [0, 50, 100]
    assert roofline([case(1.0, 10**6, 0)]) is None
