"""The live site in Chromium, against a real server that judges on the CPU."""

import pytest
from browser_support import DESKTOP, PHONE, chromium, overflow, watched_page
from service_support import contest_root, running_service
from support import DOUBLE_ENTRY

TEAM = '<img src=x onerror=alert(1)> & "Co"?'
PASSWORD = "a kernel a day"
TEXT = "ace.edit('editor').getValue()"
MARKS = "ace.edit('editor').session.getAnnotations().map(it => [it.row + 1, it.type])"
RAISING = """\
def scaled(x):
    print("<img src=x onerror=alert(2)>")
    raise ValueError("<img src=x onerror=alert(3)>")

def custom_kernel(data):
    return scaled(data[0])
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_service(contest_root(tmp_path_factory.mktemp("pages"), 'problems = ["double"]')) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def write(page, source):
    page.locator("#editor").click()
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.insert_text(source)


def verdict(page, button):
    page.click(button)
    return page.locator(".verdict:is(.success, .error, .warning)").inner_text()


def signed_in(browser, server, name, **options):
    page, troubles = watched_page(browser, base_url=server.url, **options)
    page.goto("/sign-in?next=/problems/double")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(server.token(name))
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_selector(".ace_line")
    return page, troubles


def test_from_sign_up_to_a_row_on_the_board(browser, server):
    page, troubles = watched_page(browser, base_url=server.url, viewport=DESKTOP)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto("/")
    page.locator(".problem h3 a").click()
    page.wait_for_selector(".ace_keyword")
    assert "import helion" in page.evaluate(TEXT)
    page.select_option("#language", "torch")
    assert "import helion" not in page.evaluate(TEXT)
    write(page, RAISING)

    page.click("text=Sign up to run it")
    for field, text in (
        ("username", "ada"),
        ("team", TEAM),
        ("password1", PASSWORD),
        ("password2", "another"),
    ):
        page.fill(f"#id_{field}", text)
    page.get_by_role("button", name="Sign up").click()
    assert "match" in page.get_by_role("alert").inner_text()
    for field in ("password1", "password2"):
        page.fill(f"#id_{field}", PASSWORD)
    page.get_by_role("button", name="Sign up").click()
    page.wait_for_selector(".ace_line")
    assert (page.input_value("#language"), page.evaluate(TEXT)) == ("torch", RAISING)

    assert verdict(page, "#run") == "Runtime error"
    shown = page.inner_text("#panel")
    assert "onerror=alert(2)>" in shown and "onerror=alert(3)>" in shown
    assert page.evaluate(MARKS) == [[3, "error"]]
    page.click("#panel >> text=Line 3")
    assert page.evaluate("ace.edit('editor').getCursorPosition().row") == 2
    write(page, "def custom_kernel(data):\n    x = 1\n    return (x +\n")
    assert page.evaluate(MARKS) == []
    assert (verdict(page, "#run"), page.evaluate(MARKS)) == ("Compile error", [[3, "error"]])

    write(page, DOUBLE_ENTRY)
    page.fill("#entry-name", "a/b")
    page.click("#submit")
    assert "looks like a path" in page.inner_text("#panel .error")
    page.fill("#entry-name", "first #1")
    server.pause()
    page.click("#submit")
    page.wait_for_selector("text=Next in the queue")
    page.reload()
    page.wait_for_selector("text=Next in the queue")
    assert page.evaluate(TEXT) == DOUBLE_ENTRY
    server.pause(False)
    assert page.inner_text("#panel .notice.success").startswith("Rank 1")
    assert page.inner_text("#board tr[data-own]").split()[: 1 + len(TEAM.split())] == ["1", *TEAM.split()]

    page.click("#board a.entry")
    with page.expect_download() as download:
        page.click("text=Download")
    assert download.value.path().read_text() == DOUBLE_ENTRY
    page.click("h1 a")
    assert page.inner_text("h1") == TEAM
    page.click("text=History")
    assert page.locator("tbody .tag").all_inner_texts() == ["accepted", "compile error", "runtime error"]
    page.goto("/")
    assert page.inner_text(".podium .names") == TEAM

    page.set_viewport_size(PHONE)
    for path in ("/", "/problems/double", "/jobs", "/jobs/1", "/jobs/3", "/account", "/sign-up"):
        page.goto(path)
        assert overflow(page) == 0 and page.locator("img").count() == 0, path
    assert troubles == [] and all(url.startswith((f"{server.url}/", "data:")) for url in asked)


def test_a_lost_answer_doubles_nothing_and_a_waiting_job_can_be_cancelled(browser, server):
    page, troubles = signed_in(browser, server, "bo")
    server.pause()
    page.route("**/api/v1/jobs", lambda route: (route.fetch(), route.abort()), times=1)
    page.click("#run")
    page.click("#panel >> text=Cancel")
    page.wait_for_selector("#panel >> text=Cancelled")
    server.pause(False)
    jobs = server.call("GET", "/api/v1/jobs", server.token("bo")).json["jobs"]
    assert [job["state"] for job in jobs] == ["cancelled"] and troubles == []


def test_a_draft_is_kept_for_each_language_and_is_not_replaced_unasked(browser, server):
    page, dialogs = signed_in(browser, server, "cy")
    write(page, "helion draft")
    page.select_option("#language", "triton")
    upload = {"name": "k.py", "mimeType": "text/plain", "buffer": "\ufeff# é\r\nx = 1\r\n".encode()}
    page.set_input_files("#upload", upload)
    page.wait_for_selector("text=Draft saved")
    page.set_input_files("#upload", upload | {"buffer": b"\xff\x00"})
    assert "not UTF-8" in page.inner_text("#panel .error")
    page.click("#reset")
    assert dialogs == ["Replace your draft with the starter?"]
    page.reload()
    page.wait_for_selector(".ace_line")
    assert page.evaluate(TEXT) == "# é\nx = 1\n"
    page.select_option("#language", "helion")
    assert page.evaluate(TEXT) == "helion draft"
    with page.expect_popup() as opened:
        page.evaluate("open(location.href)")
    opened.value.wait_for_selector(".ace_line")
    write(opened.value, "newer, from another tab")
    page.wait_for_selector(".ace_line >> text=another tab")
