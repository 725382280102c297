"""The MCP server."""

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

from harness.mcp.tools import Tools

_INSTRUCTIONS = (
    "A judge for GPU kernels. Choose among `problems`, and read its `prompt`. Send your entry's whole text "
    "to `check` until it is accepted, then to `benchmark` or `profile` as you speed it up. `submit` the best."
)


def server_for(tools: Tools) -> MCPServer[None]:
    server: MCPServer[None] = MCPServer("kernel-harness", instructions=_INSTRUCTIONS, log_level="WARNING")
    for lookup in (tools.problems, tools.prompt, tools.gpu, tools.lint):
        server.add_tool(lookup, annotations=ToolAnnotations(read_only_hint=True))
    # These run code, so a client should not take them for read-only.
    for action in (tools.compile, tools.check, tools.benchmark, tools.profile, tools.submit):
        server.add_tool(action)
    return server
