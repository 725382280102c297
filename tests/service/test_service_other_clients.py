"""The routes of popcorn-cli and KernelGYM, asked as those clients ask them, and read as they read them."""

import base64
import contextlib
import http.client
import json

import pytest
from batch_support import WRONG_ENTRY, wait_until
from model_support import model, write_model
from service_support import contest_root, records_in, running_service, set_rules
from support import DOUBLE_ENTRY, kh


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_service(contest_root(tmp_path_factory.mktemp("others"))) as server:
        server.ann = {"X-Popcorn-Cli-Id": server.token("ann")}
        server.trainer = kh("token", "verl", "--trainer", cwd=server.root).stdout.strip()
        yield server


def upload(server, path, source, name="mine.py"):
    part = (
        f'--b\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n\r\n{source}\r\n--b--\r\n'
    )
    headers = server.ann | {"Content-Type": "multipart/form-data; boundary=b"}
    return server.call("POST", path, body=part.encode(), headers=headers)


def popcorn_submit(server, mode, source=DOUBLE_ENTRY):
    accepted = upload(server, f"/submission/double/H100/{mode}", source)
    assert accepted.status == 202
    path = f"/user/submissions/{accepted.json['details']['id']}"
    return wait_until(lambda: (it := server.call("GET", path, headers=server.ann).json)["done"] and it)


def test_popcorns_menus(server):
    boards = {it["name"]: it for it in server.call("GET", "/leaderboards").json}
    assert boards["double"]["task"] == {} and isinstance(boards["double"]["description"], str)
    (gpu,) = server.call("GET", "/gpus/double").json
    assert gpu.startswith("CPU") and " " not in gpu and "/" not in gpu


def test_popcorn_ranks_an_entry_with_a_score_in_seconds_and_times_in_nanoseconds(server):
    details = popcorn_submit(server, "leaderboard")
    (row,) = server.board()
    (secret,) = (run for run in details["runs"] if run["secret"])
    assert details["job"] == {"status": "succeeded", "error": None} and details["code"] == DOUBLE_ENTRY
    assert (secret["mode"], secret["passed"]) == ("leaderboard", True)
    assert secret["score"] == pytest.approx(row["score_us"] / 1e6)
    (times,) = (run["result"] for run in details["runs"] if run["mode"] == "benchmark")
    assert times["benchmark.0.mean"] == pytest.approx(row["score_us"] * 1e3)
    (listed,) = server.call("GET", "/user/submissions?leaderboard=double&limit=1", headers=server.ann).json
    assert (listed["id"], listed["file_name"]) == (details["id"], "mine.py")
    assert listed["runs"][0]["score"] == pytest.approx(secret["score"])


def test_popcorn_is_told_why_an_entry_failed_and_stores_no_test(server):
    before = records_in(server.root)
    assert [run["passed"] for run in popcorn_submit(server, "test")["runs"]] == [True]
    wrong = popcorn_submit(server, "leaderboard", WRONG_ENTRY)
    assert wrong["job"]["status"] == "failed" and wrong["job"]["error"].startswith("wrong_answer: ")
    assert not any(run["passed"] for run in wrong["runs"]) and records_in(server.root) == before
    assert "The mode is one of" in upload(server, "/submission/double/H100/fast", "x").json["detail"]
    assert server.call("POST", "/submission/double/H100/test", headers=server.ann).status == 400
    stream = upload(server, "/double/H100/profile", DOUBLE_ENTRY)
    assert stream.headers["Content-Type"] == "text/event-stream"
    assert stream.text.split("\n\n")[-2].startswith('event: error\ndata: {"detail": "unsupported: A profile')


@pytest.fixture
def evaluate(server, tmp_path):
    """With the token in the address, as httpx and requests send one."""
    reference = write_model(tmp_path, "x * 2").read_text()
    headers = {"Authorization": f"Basic {base64.b64encode(f'{server.trainer}:'.encode()).decode()}"}

    def post(task_id, kernel, **fields):
        body = {
            "task_id": task_id,
            "reference_code": reference,
            "kernel_code": kernel,
            "num_perf_trials": 100,
        }
        answer = server.call("POST", "/evaluate", body=body | fields, headers=headers)
        assert answer.status == 200, answer.text
        for route in ("status", "results"):
            assert server.call("GET", f"/{route}/{task_id}", headers=headers).json == answer.json
        return answer.json

    post.reference = reference
    return post


def outcome(answer):
    return tuple(answer[key] for key in ("status", "compiled", "correctness", "decoy_kernel", "error_code"))


def test_kernelgym_gets_a_speedup_and_the_same_answer_for_the_same_task(server, evaluate):
    assert server.call("GET", "/health").json["status"] == "healthy"
    named = {"entry_point": "Net", "reference_code": evaluate.reference.replace("class Model", "class Net")}
    # It is off by as much as TF32 would be, which KernelGYM's tolerance allows and KernelBench's does not.
    arguments = {
        "task_id": "a",
        "kernel": model("x * 2.004", name="NetNew"),
        "enable_triton_detection": False,
    }
    answer = evaluate(**arguments, **named)
    assert outcome(answer) == ("completed", True, True, False, None)
    assert answer["speedup"] == pytest.approx(answer["reference_runtime"] / answer["kernel_runtime"])
    assert evaluate(**arguments, **named) == answer != evaluate(**arguments, **named, force_refresh=True)


def test_kernelgym_tells_a_decoy_a_wrong_answer_and_broken_code_apart(evaluate):
    quick = {"measure_performance": False}
    assert outcome(evaluate("b", model("x + x"), **quick)) == (
        "completed",
        True,
        False,
        True,
        "VALIDATION_ERROR",
    )
    wrong = evaluate("c", model("x + 1"), **quick)
    assert outcome(wrong) == ("completed", True, False, False, "CORRECTNESS_ERROR") and wrong["speedup"] == 0
    assert outcome(evaluate("d", "class (")) == ("failed", False, False, False, "COMPILATION_ERROR")
    for reference in ("class (", f"{evaluate.reference}\nraise ValueError('no')\n"):
        broken = evaluate("e", model("x + x"), reference_code=reference)
        assert broken["status"] == "failed" and broken["error_message"]


def test_a_trainer_evaluates_without_limits_and_can_do_nothing_else(server):
    token, ann = server.trainer, server.ann["X-Popcorn-Cli-Id"]
    set_rules(server.root, "[service]\nruns_per_hour = 1")
    runs = [server.judged(token, kind="evaluate", options={"mode": "test"}) for _ in range(2)]
    set_rules(server.root)
    assert [(it["result"]["verdict"], it["result"]["seed"]) for it in runs] == [("accepted", None)] * 2
    assert server.send(token).status == 403
    assert server.call("GET", f"/api/v1/jobs/{server.judged(ann, '(')['id']}", token).status == 404
    assert [server.call("GET", path, token).status for path in ("/admin/", "/account")] == [403, 403]
    signing_in = {"Cookie": f"csrftoken={'x' * 32}", "Content-Type": "application/x-www-form-urlencoded"}
    form = f"username=verl&password={token}&csrfmiddlewaretoken={'x' * 32}".encode()
    refused = server.call("POST", "/sign-in", body=form, headers=signing_in)
    assert refused.status == 200 and "sessionid" not in str(refused.headers)
    for words in (("verl", "--organiser"), ("ann", "--trainer")):
        assert "an account of its own" in kh("token", *words, cwd=server.root).stderr


def test_kernelgym_is_sent_spaces_while_it_waits_so_that_no_proxy_gives_up(server):
    server.pause()
    body = json.dumps({"task_id": "held", "reference_code": "(", "kernel_code": "("})
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        connection.request("POST", "/evaluate", body, {"Authorization": f"Bearer {server.trainer}"})
        response = connection.getresponse()
        assert response.read(1) == b" "
        server.pause(False)
        assert json.load(response)["error_code"] == "COMPILATION_ERROR"


@pytest.mark.gpu
def test_on_a_gpu_popcorn_gets_a_rank_and_a_profile(tmp_path):
    with running_service(contest_root(tmp_path), "--device", "cuda", warm=False) as server:
        server.ann = {"X-Popcorn-Cli-Id": server.token("ann")}
        assert popcorn_submit(server, "leaderboard")["job"] == {"status": "succeeded", "error": None}
        assert [row["rank"] for row in server.board()] == [1]
        last = upload(server, "/double/H100/profile", DOUBLE_ENTRY).text.split("\n\n")[-2]
        assert last.startswith("event: result\n")
        answer = json.loads(last.partition("data: ")[2])
        assert answer["reports"]["N=4096"]["kernels"]
        assert answer["results"][0]["runs"]["profile"]["profile"]["trace"]
