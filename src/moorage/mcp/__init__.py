"""The Model Context Protocol server, which lets agents read history with credentials masked."""
