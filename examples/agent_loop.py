"""An agent's loop over MCP: read the problem, then try again with the judge's feedback until it is right.

python examples/agent_loop.py causal_conv1d examples/completions.jsonl
"""

import asyncio
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from mcp import Client, StdioServerParameters

MOST_TURNS = 8


def ask_the_model(messages: list[dict[str, str]], recorded: Iterator[str]) -> str:
    """YOUR MODEL GOES HERE: send it `messages`, and return its whole reply. This one replays a file."""
    return next(recorded, "")


async def main(problem: str, completions: str, *judge_options: str) -> int:
    recorded = (json.loads(line)["completion"] for line in Path(completions).read_text().splitlines())
    arguments = ["-m", "harness", "mcp", "--require-kernel", *judge_options]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    async with Client(server) as judge:

        async def call(tool: str, **arguments: str) -> str:
            answer = await judge.call_tool(tool, {"problem": problem, **arguments})
            return "".join(part.text for part in answer.content if part.type == "text")

        messages = [{"role": "user", "content": await call("prompt")}]
        for turn in range(1, MOST_TURNS + 1):
            reply = ask_the_model(messages, recorded)
            feedback = await call("benchmark", source=reply)
            print(f"Turn {turn}: {feedback}\n")
            if feedback.startswith("accepted"):
                return 0
            messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": feedback}]
    return 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
