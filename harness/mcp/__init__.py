"""The loop of an agent as MCP tools (docs/agents.md). Only this package imports the MCP SDK."""
