"""What a person, a model and a record get of the counters."""

import json
from dataclasses import replace

import pytest
from counters_support import profiled

from harness.cli.place import Place
from harness.contest.store.workspace import Store
from harness.core.counters import CostlyLine, Counters
from harness.core.entry import Entry
from harness.core.feedback import MOST_CHARS


@pytest.fixture
def evaluate(kh_here, tmp_path, monkeypatch):
    """`kh eval --counters`, with the result given in place of a GPU."""

    def run(result, *flags):
        class Backend:
            def run(self, task, on_progress):
                assert task.options.counters
                return result

        monkeypatch.setattr(Place, "open_backend", lambda place: Backend())
        (tmp_path / "k.py").write_text("")
        return kh_here("eval", "causal_conv1d", "k.py", "--counters", *flags)

    return run


def test_the_counters_are_shown_and_no_report_is_overwritten(evaluate, tmp_path):
    (tmp_path / "bank_conflicts.ncu-rep").write_text("earlier")
    shown = evaluate(profiled("bank_conflicts")).stdout
    expected = ("94%", "needs 536.9 MB", "Warps wait for", "Try first: Pad", "submission.py, line 22)")
    assert all(it in shown for it in expected) and "Wrote bank_conflicts-2.ncu-rep" in shown, shown
    assert (tmp_path / "bank_conflicts.ncu-rep").read_text() == "earlier"
    assert (tmp_path / "bank_conflicts-2.ncu-rep").read_text() == "the report"


def test_json_keeps_the_report_to_itself(evaluate, tmp_path):
    counters = json.loads(evaluate(profiled("spills"), "--json").stdout)["counters"]
    assert counters["report"] and counters["cases"][0]["advice"][0]["flaw"] == "spills"
    assert not list(tmp_path.glob("*.ncu-rep"))


def test_a_model_is_told_what_to_try_and_where():
    text = profiled("strided_loads").feedback()
    assert "Try first: Make neighbouring threads" in text and "submission.py, line 12" in text


def test_text_from_a_report_stays_text_and_feedback_stays_short(evaluate):
    result, text = profiled("spills"), "[bold]\x1b[2J\nforged" + "x" * 300
    (case,) = result.counters.cases
    figures = {"occupancy_limit": text, "stall_percents": {text: 9}, "lines": (CostlyLine(text, 1, 9, text),)}
    kernels = (replace(case.kernels[0], name=text, **figures),) * 32
    advice = (replace(case.advice[0], kernel=text, text=text, file=text),) * 4
    result = replace(result, counters=Counters((replace(case, kernels=kernels, advice=advice),)))
    shown = evaluate(result)
    for said in (shown.stdout, result.feedback()):
        assert "[bold] forged" in said and "\x1b" not in said and "\nforged" not in said
    assert len(result.feedback()) <= MOST_CHARS and "too large to keep" in shown.stderr


def test_a_record_holds_no_counters(tmp_path):
    path = Store(tmp_path).save_record(profiled("spills"), "ada", "held", Entry.from_text("pass"))
    assert json.loads(path.read_text())["counters"] is None
