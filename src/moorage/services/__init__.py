"""One function for each thing that a user can ask for. The CLI, HTTP API, dashboard and MCP server call these."""
