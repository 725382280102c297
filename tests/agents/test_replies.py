import pytest
from agent_support import KERNEL, MODEL, PROBLEM, RIGHT, WRONG, fenced

from harness.formats.kernelbench import from_text
from harness.run.reply import entry_in_reply

DESCRIBED = from_text(PROBLEM)
USAGE = "width = 4\nprint(ModelNew(width))\n"
WITH_DOCSTRING = f'"""Use it so:\n```python\nModelNew(3)\n```\n"""\n{RIGHT}'
SAME = {
    "bare": RIGHT,
    "prose around": f"Here it is:\n\n{fenced(RIGHT)}\n\nIt uses `tl.load`.",
    "no language": fenced(RIGHT, ""),
    "another language": fenced(RIGHT, "cuda"),
    "a title": fenced(RIGHT, 'Python title="a.py"'),
    "tildes": f"~~~py\n{RIGHT}~~~",
    "four backticks": f"````python\n{RIGHT}````",
    "crlf": fenced(RIGHT).replace("\n", "\r\n"),
    "fences that share lines": f"Here: ```python\n{RIGHT.rstrip()}```\nDone.",
    "in a list": "1. Code:\n" + "".join(f"   {line}\n" for line in fenced(RIGHT).splitlines()),
    "never closed": f"```python\n{RIGHT}",
    "half closed": f"```python\n{RIGHT}``",
    "opened by the prompt": f"{RIGHT}```\n\nThat is all.",
    "unfenced, with prose": f"Sure, here it is.\n\n{RIGHT}\nThis doubles x, and adds the bias.",
    "tags": f"<triton>\n{RIGHT}</triton>",
    "a fence in tags": f"<answer>\nSo:\n{fenced(RIGHT, '')}\n</answer>",
    "reasoning": f"<think>\n{fenced(WRONG)}\nNo.\n```python\nx = (\n</think>\n{fenced(RIGHT)}",
    "reasoning opened by the template": f"Try\n{fenced(WRONG)}\n</think>{fenced(RIGHT)}",
    "reasoning that ends in a fence": f"<think>\n{fenced(WRONG)}</think>So:\n{fenced(RIGHT)}",
    "reasoning that ends in inline code": f"<think>Use `tl.load`</think>{fenced(RIGHT)}",
    "reasoning that ends in a quote": f'<think>It says "double"</think>\n{fenced(RIGHT)}',
    "a tag that is spoken of": f"<think>Hm.</think>{fenced(RIGHT)}\nIt follows `</think>` as asked.",
    "a long word after a fence": f"```{' ' * 10**5}{'a' * 10**6}`\n{fenced(RIGHT)}",
    "a stray closing tag": f"{fenced(RIGHT)}\n</think>\nDone.",
    "a correction": f"{fenced(WRONG)}\nWait:\n{fenced(RIGHT)}",
    "begun again": f"```python\n{WRONG[:300]}\n{fenced(RIGHT)}",
    "the problem first": f"{fenced(PROBLEM.replace('width', 'w'))}\nbecomes\n{fenced(RIGHT)}",
    "usage after": f"{fenced('pip install triton' + chr(10), 'bash')}\n{fenced(RIGHT)}\n{fenced(USAGE)}",
    "an outline after": fenced(RIGHT) + "\nNote:\n" + fenced("class ModelNew(Model):\n    ...\n"),
    "a second try cut short": f"{fenced(RIGHT)}\nFaster:\n```python\n{WRONG[:-40]}",
    "a chat": [{"role": "user", "content": fenced(WRONG)}, {"role": "assistant", "content": fenced(RIGHT)}],
    "parts": {
        "role": "assistant",
        "content": [{"type": "thinking"}, {"type": "text", "text": fenced(RIGHT)}],
    },
}


@pytest.mark.parametrize("reply", SAME.values(), ids=SAME)
def test_the_code_is_found_as_it_was_written(reply):
    assert entry_in_reply(reply, DESCRIBED).source.strip() == RIGHT.strip()


@pytest.mark.parametrize("code", [WITH_DOCSTRING, f"# ~~~~~~\n{RIGHT}", f"TAG = '</think>'\n{RIGHT}"])
@pytest.mark.parametrize("wrap", [str, fenced])
def test_code_may_hold_what_looks_like_markup(code, wrap):
    assert entry_in_reply(wrap(code), DESCRIBED).source == code


@pytest.mark.parametrize("blocks", [(KERNEL, MODEL), (MODEL, KERNEL), (KERNEL, USAGE, MODEL)])
def test_an_entry_in_several_blocks_is_joined(blocks):
    source = entry_in_reply("\nThen:\n".join(map(fenced, blocks)), DESCRIBED).source
    assert source.split() == RIGHT.split()


def test_only_the_imports_are_taken_from_a_draft():
    last = "class ModelNew(torch.nn.Module):\n    pass\n"
    assert entry_in_reply(f"{fenced(WRONG)}\n{fenced(last)}", DESCRIBED).source == f"import torch\n\n{last}"


def test_a_broken_answer_is_not_swapped_for_a_draft():
    broken = RIGHT.replace("return out", "return out)")
    assert entry_in_reply(f"{fenced(WRONG)}\n{fenced(broken)}", DESCRIBED).source == broken


def test_plain_cuda():
    code = 'extern "C" int custom_kernel(const float* x, float* out) { return 0; }\n'
    assert entry_in_reply(fenced(code, "cuda"), DESCRIBED).files == {"submission.cu": code}


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ("", "it is empty"),
        (None, "not text"),
        (b"\xff", "not text"),
        ([{"role": "assistant", "content": None}], "it is empty"),
        ("Sorry", "holds no code"),
        ("I cannot write class ModelNew.", "holds no code"),
        (fenced("ls\n", "bash"), "holds no code"),
        (f"<think>{fenced(RIGHT)}", "reasoning, which was cut short"),
        (f"<think>\n{fenced(RIGHT)}\n</think>\nI give up.", "holds no code"),
        (f"```python\n{RIGHT[:-40]}", "cut short"),
        (f"```python\n{KERNEL}", "cut short"),
        ("x" * (9 << 20), "larger than the limit"),
        ("```\n" * 50_000, "holds no code"),
        (fenced(RIGHT + "\0\n"), "binary"),
        (fenced(RIGHT + "# \ud800\n"), "not valid Unicode"),
    ],
    ids=lambda it: ascii(it)[:30],
)
def test_a_reply_with_no_entry_says_why(reply, said):
    assert said in entry_in_reply(reply, DESCRIBED).defect
