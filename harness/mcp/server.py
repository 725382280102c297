"""The MCP server. Each tool runs in a thread, reports its progress, and stops if its call is cancelled."""

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ToolAnnotations

from harness.core.errors import HarnessError
from harness.core.feedback import without_paths
from harness.core.tasks import OnProgress, Progress
from harness.mcp.tools import Tools
from harness.run.cancellation import Cancellation, Cancelled

_INSTRUCTIONS = (
    "A judge for GPU kernels. Choose among `problems`, and read its `prompt`. Send your entry's whole text "
    "to `check` until it is accepted, then to `benchmark` or `profile` as you speed it up. `submit` the best."
)


def server_for(tools: Tools) -> MCPServer[None]:
    server: MCPServer[None] = MCPServer("kernel-harness", instructions=_INSTRUCTIONS, log_level="WARNING")
    for lookup in (tools.problems, tools.prompt, tools.gpu, tools.lint):
        server.add_tool(_as_tool(lookup), annotations=ToolAnnotations(read_only_hint=True))
    # These run code, so a client should not take them for read-only.
    for action in (tools.compile, tools.check, tools.benchmark, tools.profile, tools.submit):
        server.add_tool(_as_tool(action, has_hidden_cases=action == tools.submit))
    return server


def _as_tool(action: Callable[..., CallToolResult], *, has_hidden_cases: bool = False) -> Any:
    @functools.wraps(action)
    async def tool(tell: Context[Any, Any], **arguments: Any) -> CallToolResult:
        return await _run(tell, functools.partial(action, **arguments), has_hidden_cases)

    # The SDK passes its context to the parameter that has this type, and does not show that one to the model.
    tool.__annotations__ = action.__annotations__ | {"tell": Context}
    return tool


async def _run(
    context: Context[Any, Any], action: Callable[[OnProgress], CallToolResult], has_hidden_cases: bool
) -> CallToolResult:
    cancellation, steps = Cancellation(), itertools.count(1)

    def on_progress(step: Progress) -> None:
        cancellation.check()
        # A step's text names the current case, which must not be revealed if it is hidden.
        text = "judging" if has_hidden_cases and step.kind == "step" else without_paths(step.text)
        # MCP's progress number must always rise, but our counts restart in each phase, so they go in the
        # text.
        message = f"{text} ({step.done}/{step.total})" if step.total and not has_hidden_cases else text
        with contextlib.suppress(RuntimeError, anyio.ClosedResourceError, anyio.BrokenResourceError):
            anyio.from_thread.run(context.report_progress, next(steps), None, message)

    def work() -> CallToolResult:
        try:
            with cancellation.applied():
                return action(on_progress)
        except HarnessError as error:
            raise ToolError(without_paths(str(error))) from None
        except Cancelled:
            raise ToolError("Cancelled.") from None

    try:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    except anyio.get_cancelled_exc_class():
        # Cancelling on a server is a blocking request, which must not hold up the other calls.
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(cancellation.cancel, limiter=anyio.CapacityLimiter(1))
        raise
