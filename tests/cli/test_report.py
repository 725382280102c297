"""`kh report`, on results files that are written as a batch writes them."""

import csv
import json
import random
import re
from pathlib import Path

import pytest
from support import REPO

from harness.core.result import NOT_CONFIRMED, Environment, Result
from harness.core.verdict import Finding, Verdict
from harness.run.batch.job import Job
from harness.run.batch.results_file import ResultsFile
from harness.run.batch.summary import THRESHOLDS, Tally
from harness.run.report.paired import difference
from harness.run.report.triage import cause_of, doubts_about

SETTINGS = {"robust": True, "require_kernel": False, "tolerance": None}
HOSTILE = "=cmd|'<script>alert(1)</script>\x1b[31m\"../\n\udc80"


def result(problem="p", speedup=None, verdict="accepted", message="Said.", **fields):
    times = {"score_us": 10.0, "baseline_us": 10.0 * speedup} if speedup else {}
    return Result(
        problem=problem, submission="a.py", verdict=Verdict(verdict), message=message, **times | fields
    )


def wrong(problem="p"):
    return result(problem, verdict="wrong_answer")


def write(name, *jobs, code="x = 1\n"):
    """Each job is its notes and its result."""
    with ResultsFile(Path(name)) as file:
        for number, (notes, it) in enumerate(jobs):
            file.append(Job(notes.get("name", number), notes=notes), SETTINGS, it, {"submission.py": code})


def tally_of(results):
    tally = Tally()
    for it in results:
        tally.add(it)
    return tally


@pytest.fixture
def report(kh_here):
    return lambda *words: json.loads(kh_here("report", *words, "--json").stdout)


def test_two_models_in_one_file_are_told_apart_and_compared(report, kh_here):
    strong = [({"model": "big"}, result(f"p{n}", 2) if n < 10 else wrong(f"p{n}")) for n in range(15)]
    weak = [({"model": "small"}, result(f"p{n}", 0.5) if n < 1 else wrong(f"p{n}")) for n in range(15)]
    write("r.jsonl", *strong, *weak, ({"model": "small"}, result("its own", 3)))
    found = report("r.jsonl")
    assert [(it["name"], it["fast_p"]["0"]) for it in found["groups"]] == [
        ("big", 10 / 15),
        ("small", 2 / 16),
    ]
    (pair,) = found["differences"]
    assert (pair["first"], pair["shared_problems"], pair["fast_p"]["0"]["value"]) == ("big", 15, -9 / 15)
    # Bonett and Price's formula for 0 and 9 discordant pairs of 15.
    margin = 1.96 * ((11 / 17 - (9 / 17) ** 2) / 17) ** 0.5
    assert pair["fast_p"]["0"]["interval"] == pytest.approx([-9 / 17 - margin, -9 / 17 + margin], abs=1e-4)
    assert pair["speedup_ratio"] == {"value": pytest.approx(0.25), "interval": None}
    assert found["failures"][0]["groups"] == {"big": 5, "small": 14}
    assert re.search(r"small +big +15 +-60.0 \(-81.7 to -24.2\)", kh_here("report", "r.jsonl").stdout)


def test_groups_come_from_any_keys_across_files(report, kh_here):
    write("a.jsonl", ({"turn": 10}, result()), ({"turn": 9}, wrong()), ({}, result("kernelbench-level2-1_A")))
    write("b.jsonl", ({"turn": 9}, result(environment=Environment("GPU"), mode="test")))
    for by, names in {
        (): ["a.jsonl", "b.jsonl"],
        ("turn",): ["(no turn)", "9", "10"],
        ("level", "file"): ["(no level) / a.jsonl", "(no level) / b.jsonl", "2 / a.jsonl"],
    }.items():
        found = report("a.jsonl", "b.jsonl", *(f"--by={key}" for key in by))
        assert [it["name"] for it in found["groups"]] == names
    assert report("a.jsonl", "b.jsonl", "--by", "turn")["groups"][1]["pass_at_k"] == {"1": 0.5, "2": 1}
    assert found["warnings"] == ["The results differ in mode: benchmark, test."]
    assert "Did you mean 'turn'?" in kh_here("report", "a.jsonl", "--by", "turns").stderr


def test_the_releases_results_give_the_figures_of_its_summary(report):
    fixtures = REPO / "tests/released/fixtures"
    (group,) = report(fixtures / "workspace/results.jsonl", "--html", "site")["groups"]
    (summary,) = json.loads((fixtures / "printed/batch_resumed.json").read_text())
    for key in ("verdicts", "fast_p", "best_fast_p", "geometric_mean_speedup"):
        assert group[key] == pytest.approx(summary[key])
    assert "holds no code" in next(Path("site").glob("entry-*")).read_text()


@pytest.mark.parametrize(("problems", "chances"), [(8, (0.1, 0.5)), (15, (0.9, 0.9)), (40, (0.6, 0.3))])
def test_an_interval_holds_the_true_difference(problems, chances):
    draw, held = random.Random(0), 0
    outcomes = [(result(str(n)), wrong(str(n))) for n in range(problems)]
    for _ in range(300):
        a, b = (tally_of(it[draw.random() > chance] for it in outcomes) for chance in chances)
        low, high = difference("a", a, "b", b).fast_p["0"].interval
        held += low <= chances[1] - chances[0] <= high
    assert held >= 0.93 * 300


def test_only_the_same_problem_is_paired_and_unknown_speeds_stay_unknown():
    timed = tally_of([result("p", 2), result("q", 2, problem_sha256="old")])
    found = difference("a", timed, "b", tally_of([result("p"), result("q", problem_sha256="new")]))
    assert (found.shared_problems, found.fast_p["0"].value, found.fast_p["1"]) == (1, 0, None)


def test_the_curve_passes_through_the_summarys_figures():
    tally = tally_of(
        [result("p", 0.6), result("p", 2), wrong("p"), result("q", 1), result("q", 3), wrong("r")]
    )
    curve = [next(share for speedup, share in tally.fast_p_curve() if speedup > p) for p in THRESHOLDS]
    assert curve == pytest.approx(list(tally.summary(0, (), {}).fast_p.values()))


def test_like_failures_share_a_cause():
    def cause(message):
        return cause_of(result(verdict="runtime_error", message=message))

    name_error = cause("On test case B=1 D=64: NameError: name 'x' is not defined.")
    assert name_error == cause("On import: NameError: name 'tl' is not defined.")
    assert name_error == "NameError: name … is not defined" != cause("On import: KeyError: 'x'.")
    assert cause("a.py, line 6: index 1,024 of [2, 3]") == cause("b.py, line 70: index 7 of [9]")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"speedup": 11}, "times as fast"),
        ({"floor_us": 20.0}, "under the floor"),
        ({"trivial_answers": ("zeros",)}, "zeros"),
        ({"failed_draws": ("signs",)}, "another draw"),
        ({"own_kernel_percent": 0.0}, "own kernels"),
        ({"findings": (Finding(NOT_CONFIRMED, "warning", ""),)}, "clock"),
    ],
)
def test_what_deserves_a_second_look(fields, said):
    ordinary = {"speedup": 3, "floor_us": 10.5, "own_kernel_percent": 90.0}
    (doubt,) = doubts_about(result(**ordinary | fields))
    assert said in doubt and not list(doubts_about(result(**ordinary)))


def test_a_file_that_is_cut_short_is_read_up_to_the_cut(report, kh_here):
    write("r.jsonl", ({}, result()), ({}, wrong()))
    Path("r.jsonl").write_bytes(cut := Path("r.jsonl").read_bytes()[:-40])
    (message,) = kh_here("report", "r.jsonl").stderr.splitlines()
    assert "cut short after result 1" in message and report("r.jsonl")["groups"][0]["jobs"] == 1
    assert Path("r.jsonl").read_bytes() == cut


@pytest.mark.parametrize(
    ("contents", "said"),
    [
        (b"", "is empty"),
        (b'{"id": 1, "no', "cut short in its first result"),
        (b'{"id": 1, "problem": "p", "reply": ""}\n', "not a batch's result"),
        (b'{\n  "1": []\n}', "not a batch's result"),
        (b"\x1f\x8b\x08\x00", "not a batch's result"),
        (b'{"id": 1, "schema": 2}', "not of schema 1"),
        (b'{"id": 1, ' + result(score_us=-1.0).to_json()[1:].encode(), "impossible time"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_file_of_another_kind_gets_one_message_and_nothing_is_written(kh_here, contents, said):
    Path("r.jsonl").write_bytes(contents)
    finished = kh_here("report", "r.jsonl", "--html", "site", "--csv", "r.csv")
    (message,) = finished.stderr.splitlines()
    assert finished.returncode == 2 and said in message and "r.jsonl" in message
    assert not Path("site").exists() and not Path("r.csv").exists()


def test_results_are_neither_overwritten_nor_counted_twice(kh_here):
    write("r.jsonl", ({}, result()))
    before = Path("r.jsonl").read_bytes()
    for words in (["--csv", "./r.jsonl"], [Path("r.jsonl").resolve()], ["missing.jsonl"]):
        assert kh_here("report", "r.jsonl", *words).returncode == 2
    assert Path("r.jsonl").read_bytes() == before


@pytest.mark.parametrize("most_coloured", [0, 10**6])
def test_users_text_stays_text(kh_here, monkeypatch, most_coloured):
    monkeypatch.setattr("harness.contest.site.report_pages._MOST_COLOURED_CHARACTERS", most_coloured)
    notes = {"model": HOSTILE, "name": HOSTILE, HOSTILE: " \t@SUM(A1)", "verdict": -1}
    failed = result(HOSTILE, verdict="runtime_error", message=HOSTILE, replay=HOSTILE)
    write("r.jsonl", (notes, failed), ({"model": "+1"}, result(HOSTILE, 20)), code=HOSTILE)
    finished = kh_here("report", "r.jsonl", "--html", "site", "--csv", "r.csv")
    assert finished.returncode == 0 and "<script>" in finished.stdout and "\x1b" not in finished.stdout
    for page in Path("site").iterdir():
        assert "<script" not in page.read_text() and "&lt;script&gt;" in page.read_text()
    with open("r.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert not [it for row in rows for it in row if isinstance(it, str) and re.match(r"\s*[-=+@]", it)]
    first = dict(zip(*rows[:2], strict=True))
    assert (first["verdict"], first["notes.verdict"], first["model"][:5]) == ("runtime_error", -1, "'=cmd")


def test_each_entry_is_on_one_page_and_each_link_leads_somewhere(kh_here, monkeypatch):
    monkeypatch.setattr("harness.contest.site.report_pages._ENTRIES_PER_PAGE", 2)
    write(
        "r.jsonl", *(({}, it) for it in (result("p", 2), wrong(), result("q", 50), wrong("q"), result("r")))
    )
    kh_here("report", "r.jsonl", "--html", "site")
    pages = {it.name: it.read_text() for it in Path("site").iterdir()}
    assert sorted(re.findall(r'id="r(\d)"', "".join(pages.values()))) == list("01234")
    links = re.findall(r'<a [^>]*href="([^"#]+)#?([^"]*)"', "".join(pages.values()))
    assert links and all(name in pages and (not at or f'id="{at}"' in pages[name]) for name, at in links)
    write("short.jsonl", ({}, result()))
    kh_here("report", "short.jsonl", "--html", "site")
    assert len(list(Path("site").iterdir())) == 2
